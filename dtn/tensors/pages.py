"""What it costs to read fibers of an array that is on disk."""

import math
import mmap
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.tensors.blocks import Window


def _stored(block: Any) -> Any:
    return _stored(block.source) if isinstance(block, Window) else block


def stored_strides(block: Any) -> Array:
    """The bytes from one entry to the next along each mode. HDF5 stores its data sets in C order."""
    array = _stored(block)
    in_c_order = [
        array.dtype.itemsize * math.prod(array.shape[mode + 1 :]) for mode in range(len(array.shape))
    ]
    return np.abs(getattr(array, "strides", in_c_order))


def fiber_bytes(block: Any, mode: int | None) -> float:
    """The mean size of the pages or HDF5 chunks that one fiber lies in; without a mode, one entry."""
    array, length = _stored(block), 1 if mode is None else block.shape[mode]
    if chunks := getattr(array, "chunks", None):
        return math.ceil(length / chunks[mode or 0]) * math.prod(chunks) * array.dtype.itemsize
    span = (length - 1) * stored_strides(block)[mode or 0]
    return mmap.PAGESIZE * min(length, 1 + span / mmap.PAGESIZE)
