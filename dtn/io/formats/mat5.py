"""The variables of a MAT file of level 5, which MATLAB writes with -v6 and -v7.

SciPy's reader can crash the process on a damaged file. This one also leaves uncompressed arrays on disk.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.io.formats.npy import require_length
from dtn.parallel import memory
from dtn.parallel.group import Group

_NUMBERS = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_MATRIX, _COMPRESSED = 14, 15  # types of element
_CELL, _STRUCTURE, _OBJECT, _SPARSE, _OPAQUE = 1, 2, 3, 5, 17  # classes of array; 6 to 15 are numbers
_COMPLEX, _LOGICAL = 0x800, 0x200

Element = tuple[int, Array]  # its type and its bytes


@dataclass
class Sparse:
    """A matrix in compressed columns."""

    shape: tuple[int, ...]
    rows: Array
    starts: Array
    values: Array


@dataclass
class Unreadable:
    reason: str


OPAQUE = Unreadable("an object that only MATLAB can open; save struct(X)")
COMPLEX = Unreadable("complex, and the values must be real numbers")


@dataclass
class _Parser:
    order: str  # of bytes
    group: Group

    def elements(self, data: Array) -> Iterator[Element]:
        at = 0
        while at < len(data):
            kind, size = struct.unpack_from(f"{self.order}II", data.data, at)
            if kind >> 16:  # a small element shares its 8 bytes with its tag
                yield kind & 0xFFFF, data[at + 4 : at + 8][: kind >> 16]
                at += 8
                continue
            require_length(at + 8 + size, len(data))
            yield kind, data[at + 8 : at + 8 + size]
            at += 8 + size + (kind != _COMPRESSED) * (-size % 8)

    def numbers(self, element: Element) -> Array:
        if element[0] not in _NUMBERS:
            raise ValueError(f"numbers have the unknown type {element[0]}")
        return element[1].view(self.order + _NUMBERS[element[0]])

    def inflated(self, data: Array) -> Element:
        kind, size = struct.unpack(f"{self.order}II", zlib.decompressobj().decompress(data[:4096].data, 8))
        memory.require(self.group, 2 * size, "one of its variables")
        stream = zlib.decompressobj()
        whole = stream.decompress(data.data, size + 16)
        if not stream.eof:
            raise ValueError("a compressed variable does not end where it should")
        return kind, np.frombuffer(whole, np.uint8)[8:]

    def variable(self, element: Element) -> tuple[str, Any]:
        """A name, and an array, a list (of cells), a dict (of fields), a Sparse or an Unreadable."""
        if element[0] != _MATRIX:
            raise ValueError(f"an array has the type {element[0]}")
        if not len(element[1]):
            return "", np.zeros((0, 0))
        parts = self.elements(element[1])
        flags = int(self.numbers(next(parts))[0])
        if (kind := flags & 0xFF) == _OPAQUE:
            return _text(next(parts)[1]), OPAQUE
        shape, name = tuple(self.numbers(next(parts)).tolist()), _text(next(parts)[1])
        if flags & _COMPLEX:
            return name, COMPLEX
        if kind == _CELL:
            return name, [self.variable(part)[1] for part in parts]
        if kind == _SPARSE:
            rows, starts = self.numbers(next(parts)), self.numbers(next(parts))
            # MATLAB tags the bytes of a logical matrix as doubles.
            values = np.ones(len(rows), bool) if flags & _LOGICAL else self.numbers(next(parts))
            return name, Sparse(shape, rows, starts, values)
        if kind in (_STRUCTURE, _OBJECT) and math.prod(shape) == 1:
            if kind == _OBJECT:
                next(parts)  # the name of its class; the fields tell as much
            width, names = self.numbers(next(parts)).item(), next(parts)[1]
            fields = map(_text, names.reshape(-1, width) if len(names) else [])
            return name, {field: self.variable(part)[1] for field, part in zip(fields, parts, strict=True)}
        if 6 <= kind <= 15 and min(shape) >= 0:
            return name, self.numbers(next(parts)).reshape(shape, order="F")
        return name, None


def _text(data: Array) -> str:
    return data.tobytes().partition(b"\0")[0].decode()


def variables(path: Path, group: Group) -> Iterator[tuple[str, Any]]:
    """Names and values, one at a time; a value is None if it is of no use to us, such as text."""
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    require_length(128, len(data))
    parser = _Parser("<" if data[126] == ord("I") else ">", group)
    for element in parser.elements(data[128:]):
        yield parser.variable(parser.inflated(element[1]) if element[0] == _COMPRESSED else element)
