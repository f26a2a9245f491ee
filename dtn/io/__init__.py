"""Reading and writing: `tables` turns rows into tensors, and `formats` holds the tensor and model files."""
