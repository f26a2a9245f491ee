"""Dense data sets in other programs' HDF5 files. Nothing is read until it is used."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtn.io.formats import netcdf
from dtn.io.formats.parts import Part, chosen, own_block
from dtn.parallel.group import Group

CACHE_BYTES = 1 << 26  # of decompressed chunks, which neighbouring fibers share


def opened(path: Path) -> Any:
    """Without a lock, which parallel file systems often lack, unless this process already holds one."""
    for handle in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
        if Path(handle.name.decode(errors="surrogateescape")).resolve() == path.resolve():
            file = h5py.File(handle.reopen())
            file.flush()
            return file
    return h5py.File(path, "r", locking=False, rdcc_nbytes=CACHE_BYTES, rdcc_nslots=10007)


def _arrays(node: Any, prefix: str, seen: set[Any]) -> Iterator[str]:
    """A name for each data set of two or more modes, however many links lead to it."""
    for key in node:
        if (child := node.get(key)) is not None and child not in seen:
            seen.add(child)
            if isinstance(child, h5py.Group):
                yield from _arrays(child, f"{prefix}{key}/", seen)
            elif getattr(child, "ndim", 0) > 1:
                yield prefix + key


def read(path: Path, name: str | None, group: Group) -> Part:
    file = opened(path)
    if "_NCProperties" in file.attrs:
        return netcdf.read(path, name, group)
    if not (name and isinstance(file.get(name), h5py.Dataset)):
        name = chosen(list(_arrays(file, "", {file["/"]})), name and name.strip("/"))
    if netcdf.CONVENTIONS & set((dataset := file[name]).attrs):
        return netcdf.read(Path(dataset.file.filename), dataset.name, group)
    return own_block(mapped(dataset), group)


def mapped(dataset: Any) -> Any:
    """A memory map if the values lie in the file as NumPy would lay them out; otherwise the data set."""
    if dataset.dtype.kind not in "iuf" or dataset.id.get_storage_size() != dataset.nbytes:
        return dataset
    offset = dataset.id.get_offset()
    if offset is None or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
        return dataset
    return np.memmap(dataset.file.filename, dataset.dtype, "r", offset, dataset.shape)
