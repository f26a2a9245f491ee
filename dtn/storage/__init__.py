"""The HDF5 files of models, tensors and checkpoints, and writing files without risk to earlier ones."""
