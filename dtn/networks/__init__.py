"""Tensor networks: their structure, their cores and their contraction."""
