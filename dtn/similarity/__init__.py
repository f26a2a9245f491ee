"""Similarity of fibers, slices and higher substructures, from the cores alone."""
