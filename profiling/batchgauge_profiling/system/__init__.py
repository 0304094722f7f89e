"""The machine: its devices, its subprocesses and its software versions."""
