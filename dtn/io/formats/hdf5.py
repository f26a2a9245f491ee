"""Dense data sets in other programs' HDF5 files. Nothing is read until it is used."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtn.io.formats.parts import Block, chosen, own_block
from dtn.parallel.group import Group

CACHE_BYTES = 1 << 26  # of decompressed chunks, which neighbouring fibers share


def read(path: Path, name: str | None, group: Group) -> Block:
    file = h5py.File(path, "r", locking=False, rdcc_nbytes=CACHE_BYTES, rdcc_nslots=10007)
    names: list[str] = []
    file.visititems(lambda key, node: names.append(key) if getattr(node, "ndim", 0) > 1 else None)
    dataset = file[chosen(names, name and name.strip("/"))]
    return own_block(_mapped(path, dataset), group)


def _mapped(path: Path, dataset: Any) -> Any:
    """A memory map if the values lie in the file as NumPy would lay them out; otherwise the data set."""
    if dataset.dtype.kind not in "iuf" or dataset.id.get_storage_size() != dataset.nbytes:
        return dataset
    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
        return dataset
    return np.memmap(path, dataset.dtype, "r", offset, dataset.shape)
