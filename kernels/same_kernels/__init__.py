"""Tensor operations behind one interface: Triton on a GPU, Numba on a CPU."""
