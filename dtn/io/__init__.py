"""Reading and writing tensors, tables and other tools' models: a module for each format."""
