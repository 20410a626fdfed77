"""The fused paths for CPUs: kernels in Numba, between PyTorch's matrix products."""
