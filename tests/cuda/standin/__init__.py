"""A stand-in for a GPU, on which torch's real CUDA build runs. docs/gpu.md says what it proves."""
