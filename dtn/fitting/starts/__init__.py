"""The models that a fit starts from."""
