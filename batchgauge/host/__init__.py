"""Facts about the machine: its CPU, its memory, and its GPUs through NVML."""
