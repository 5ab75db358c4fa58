"""The GPU back end: Triton kernels around cuBLAS products."""
