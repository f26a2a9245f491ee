"""SPLATT's binary tensors. Each process reads its own range of the entries."""

import struct
from pathlib import Path

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.formats.npy import require_length
from dtn.io.formats.parts import Scattered, checked_entries
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import MAX_ORDER, plain_axes

HEADER = struct.Struct("=iQQ")  # 0, then the bytes of an index and of a value
SIGNATURES = tuple(HEADER.pack(0, index, value) for index in (4, 8) for value in (4, 8))


def read(path: Path, name: str | None, group: Group) -> Scattered:
    """Labels count from 1, as in the text file that SPLATT made this one from."""
    _, index_width, value_width = HEADER.unpack(np.fromfile(path, np.uint8, HEADER.size).tobytes())
    file_size = path.stat().st_size

    def indices(start: int, count: int) -> Array:
        require_length(HEADER.size + (start + count) * index_width, file_size)
        return np.fromfile(path, f"u{index_width}", count, offset=HEADER.size + start * index_width)

    if not 2 <= (order := indices(0, 1).item()) <= MAX_ORDER:
        raise InputError(f"a tensor must have 2 to {MAX_ORDER} modes, not {order}")
    *shape, nnz = indices(1, order + 1).tolist()
    values_start = HEADER.size + (order + 2 + order * nnz) * index_width
    require_length(values_start + nnz * value_width, file_size)
    if extra := file_size - values_start - nnz * value_width:
        raise InputError(f"it is damaged: {extra} bytes follow its {nnz} entries")
    axes, mine = plain_axes(shape, 1), group.share(nnz)
    memory.require(group, 2 * len(mine) * (8 + order * index_width), f"a tensor of {nnz} nonzeros")
    columns = [indices(order + 2 + mode * nnz + mine.start, len(mine)) for mode in range(order)]
    values = np.fromfile(path, f"f{value_width}", len(mine), offset=values_start + mine.start * value_width)
    return checked_entries(columns, values, axes)
