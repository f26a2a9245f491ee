"""NumPy's .npy files. They are memory-mapped, so nothing is read until it is used."""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as numpy_format

from dtn.arrays import real_array
from dtn.errors import InputError
from dtn.io.formats.parts import Block, own_block
from dtn.parallel.group import Group


def read_header(file: IO[bytes], file_size: int) -> tuple[tuple[int, ...], Any, Any]:
    """The shape, order and type of the array, which starts where this leaves the file."""
    first_version = numpy_format.read_magic(file) == (1, 0)
    read = numpy_format.read_array_header_1_0 if first_version else numpy_format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.hasobject:
        raise InputError("it holds pickled Python objects, which dtn never loads; save an array of numbers")
    require_length(file.tell() + math.prod(shape) * dtype.itemsize, file_size)
    return shape, "F" if fortran else "C", dtype


def require_length(promised: int, found: int) -> None:
    if promised > found:
        raise InputError(
            f"it is cut off or damaged: the header promises {promised} bytes, and there are {found}"
        )


def read(path: Path, name: str | None, group: Group) -> Block:
    with path.open("rb") as file:
        shape, order, dtype = read_header(file, path.stat().st_size)
        real_array(np.zeros(0, dtype), "the values")
        return own_block(np.memmap(file, dtype, "r", file.tell(), shape, order), group)
