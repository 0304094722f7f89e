"""The checks of `batchgauge doctor`: those that a client can make, and those of a host."""
