"""The variables of a MAT file of version 7.3, which is HDF5 with each array's modes in reverse."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtn.io.formats import hdf5
from dtn.io.formats.mat5 import COMPLEX, OPAQUE, Sparse
from dtn.io.formats.parts import FileArray


def _array(dataset: Any) -> Any:
    """In MATLAB's order of modes, and still on disk."""
    if isinstance(stored := hdf5.mapped(dataset), np.ndarray):
        return np.asarray(stored).T
    path = Path(dataset.file.filename)
    return FileArray(path, dataset.shape[::-1], dataset.dtype, lambda key: np.transpose(dataset[key[::-1]]))


def _value(node: Any) -> Any:
    """As `mat5.variables` gives it."""
    if node.attrs.get("MATLAB_object_decode") == 3:
        return OPAQUE
    if "MATLAB_sparse" in node.attrs:  # one with no entries has only its pointers
        rows, starts, values = (node.get(part, np.zeros(0)) for part in ("ir", "jc", "data"))
        shape = int(node.attrs["MATLAB_sparse"]), len(starts) - 1
        return COMPLEX if values.dtype.names else Sparse(shape, rows, starts[:].astype(np.int64), values)
    if isinstance(node, h5py.Group):
        return {field: _value(node[field]) for field in node}
    if node.attrs.get("MATLAB_empty"):
        return np.zeros((0, 0))
    if node.attrs.get("MATLAB_class") == b"cell":
        return [_value(node.file[reference]) for reference in node[...].ravel()]
    if node.dtype.names:
        return COMPLEX
    return _array(node) if node.dtype.kind in "biuf" and node.attrs.get("MATLAB_class") != b"char" else None


def variables(path: Path) -> Iterator[tuple[str, Any]]:
    file = hdf5.opened(path)
    return ((name, _value(file[name])) for name in file if not name.startswith("#"))
