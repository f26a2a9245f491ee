"""Numba kernels: pure functions of local arrays."""
