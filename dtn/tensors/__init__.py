"""Sparse, dense and on-demand tensors, and the names and labels of their modes."""
