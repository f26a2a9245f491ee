"""Processes, threads and memory. The only package that imports mpi4py, and only under a launcher."""
