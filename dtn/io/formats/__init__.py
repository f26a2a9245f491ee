"""Tensors and models in files: a module for each format."""
