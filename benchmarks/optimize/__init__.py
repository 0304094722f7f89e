"""`batchgauge optimize` beside recipes by hand and Olive, on three pretrained models."""
