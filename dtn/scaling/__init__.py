"""Scaling studies: running them, and their tables and plots."""
