"""Matrix Market files. Each process parses its own stretch of a sparse one. Labels count from 1."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.formats.number_text import Cursor, offset_of_row, rows_of
from dtn.io.formats.parts import Part, checked_entries, own_block
from dtn.io.options import quoted
from dtn.io.text_files import Block, TextFile, for_each_block
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import plain_axes
from dtn.tensors.sparse import SparseTensor

_FIELDS = ("real", "double", "integer", "unsigned-integer", "pattern")
_MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}


@dataclass
class _Coordinates:
    file: TextFile
    shape: list[int]
    lines: int
    has_values: bool
    mirror: int  # entry (j, i) is this many times entry (i, j)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype([("at", np.int64, 2), *[("value", np.float64)] * self.has_values])

    def _parse(self, block: Block) -> Array:
        wanted = "two indices and a value" if self.has_values else "two indices"
        rows = rows_of(self.file, block.offset, block.data, self.dtype, wanted)
        if (outside := ((rows["at"] < 1) | (rows["at"] > self.shape)).any(axis=1)).any():
            row = int(outside.argmax())
            cause = f"{tuple(rows['at'][row].tolist())} is outside the shape {tuple(self.shape)}"
            raise self.file.error(block.offset + offset_of_row(block.data, row), cause)
        return rows

    def tensor(self, group: Group, repeats: str | None) -> SparseTensor:
        found = [np.empty(0, self.dtype)]
        for_each_block(group, [self.file], self._parse, found.append)
        rows = np.concatenate(found)
        found.clear()
        if (lines := group.sum(len(rows))) != self.lines:
            raise InputError(
                f"{self.file.path}: the header promises {self.lines:,} entries, but {lines:,} follow"
            )
        at, values = rows["at"], rows["value"] if self.has_values else np.ones(len(rows))
        if self.mirror:
            off = at[:, 0] != at[:, 1]
            at = np.concatenate([at, at[off, ::-1]])
            values = np.concatenate([values, self.mirror * values[off]])
        return checked_entries(list(at.T), values, plain_axes(self.shape, 1), 1).tensor(group, repeats)


def read(path: Path, name: str | None, group: Group) -> Part:
    file = TextFile(path)
    banner = file.head[file.body :].lstrip().splitlines()[0].decode(errors="replace")
    _, kind, layout, field, symmetry, *_ = [*banner.lower().split(), "", "", "", ""]
    if field == "complex":
        raise InputError("the values must be real numbers, not complex")
    if (
        kind != "matrix"
        or layout not in ("coordinate", "array")
        or field not in _FIELDS
        or symmetry not in _MIRRORS
    ):
        raise InputError(f"{quoted(banner)} is not like '%%MatrixMarket matrix coordinate real general'")
    cursor, mirror = Cursor(file), _MIRRORS[symmetry]
    sizes = cursor.sizes(2, "two sizes") if layout == "array" else cursor.sizes(3, "two sizes and a count")
    shape = [axis.size for axis in plain_axes(sizes[:2])]
    if mirror and shape[0] != shape[1]:
        raise cursor.error(f"a {symmetry} matrix must be square, not {shape[0]} by {shape[1]}")
    if layout == "array":
        return own_block(_array(cursor, shape, mirror, group), group, 1)
    memory.require(group, 64 * sizes[2] / group.size, f"a matrix of {sizes[2]:,} entries")
    file.body = cursor.offset
    return _Coordinates(file, shape, sizes[2], field != "pattern", mirror)


def _array(cursor: Cursor, shape: list[int], mirror: int, group: Group) -> Array:
    """The whole matrix, from its columns or those of its lower triangle."""
    memory.require(group, 24 * math.prod(shape), f"a dense matrix of shape {tuple(shape)}")
    values = cursor.numbers(shape[0] * (shape[0] + mirror) // 2 if mirror else math.prod(shape))
    cursor.require_end()
    if not mirror:
        return values.reshape(shape, order="F")
    matrix, (columns, rows) = np.zeros(shape), np.triu_indices(shape[0], mirror < 0)
    matrix[rows, columns], matrix[columns, rows] = values, mirror * values
    return matrix
