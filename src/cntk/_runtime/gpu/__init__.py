"""What running on a GPU adds to the kernels: float32 precision, work that stays on the host, and CUDA graphs."""
