"""Passing arrays between NumPy and Arrow.

PyArrow's own conversions, and any Python scalar given to its functions, import pandas if it is
installed. That takes longer than a small fit, so these go by the buffers.
"""

import string
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.tensors.texts import Texts

ArrowArray = Any

NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$"


def to_numpy(array: ArrowArray) -> Array:
    """A read-only view of numbers, or a copy of booleans. What lies under a null is arbitrary."""
    if pa.types.is_boolean(array.type):
        return to_numpy(array.cast(pa.uint8())).view(bool)
    letter = "f" if pa.types.is_floating(array.type) else "ui"[pa.types.is_signed_integer(array.type)]
    dtype = np.dtype(f"{letter}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def from_numpy(array: Array) -> ArrowArray:
    if array.dtype == bool:
        return from_numpy(array.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(array))
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [None, buffer])


def from_texts(texts: Sequence[str]) -> ArrowArray:
    return Texts.of(texts).to_arrow()


def take(array: ArrowArray, rows: Array) -> ArrowArray:
    return array.take(from_numpy(rows))


def distinct(array: ArrowArray) -> tuple[ArrowArray, Array]:
    """The distinct values, among which null may be, and the place of each given one among them."""
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    return encoded.dictionary, to_numpy(encoded.indices)


def matches(texts: ArrowArray, pattern: str) -> Array:
    return to_numpy(pc.match_substring_regex(texts, pattern))


def to_floats(texts: ArrowArray) -> tuple[Array, Array]:
    """The number that each text spells (nan and inf too), and whether it spells none."""
    try:
        return to_numpy(texts.cast(pa.float64())), np.zeros(len(texts), bool)
    except pa.ArrowInvalid:
        good = matches(texts, NUMBER + r"|(?i:^[+-]?(nan|inf|infinity)$)")
        numbers = np.full(len(texts), np.nan)
        numbers[good] = to_numpy(texts.filter(from_numpy(good)).cast(pa.float64()))
        return numbers, ~good


def joined(texts: ArrowArray) -> bytes:
    """All the texts end to end, in which a character is looked for much faster than in each."""
    return Texts.from_arrow(texts).data.tobytes()


def holds(texts: ArrowArray, byte: int) -> Array:
    """Whether each text holds this byte, which few do."""
    packed, found = Texts.from_arrow(texts), np.zeros(len(texts), bool)
    found[packed.rows_of(np.flatnonzero(packed.data == byte))] = True
    return found


def replaced(array: ArrowArray, rows: Array, others: ArrowArray) -> ArrowArray:
    """The array with `others` in these rows."""
    places = np.arange(len(array))
    places[rows] = len(array) + np.arange(len(rows))
    return take(pa.concat_arrays([array, others]), places)


def is_one_of(data: Array, characters: str) -> Array:
    """Whether each byte is in one of these characters."""
    table = np.bincount(np.frombuffer(characters.encode(), np.uint8), minlength=256).astype(bool)
    return np.frombuffer(bytearray(data).translate(table.tobytes()), bool)


def may_start_with(texts: ArrowArray, characters: str) -> Array:
    """Whether each text is empty, or has a first byte from these characters. This rules most out cheaply."""
    packed = Texts.from_arrow(texts)
    found = packed.offsets[1:] == packed.offsets[:-1]
    if len(packed.data):
        found |= is_one_of(packed.data.take(packed.offsets[:-1], mode="clip"), characters)
    return found


def among(texts: ArrowArray, words: Sequence[str]) -> Array:
    """Whether each text is one of the words, but for white space around it."""
    found = may_start_with(texts, string.whitespace + "".join(word[:1] for word in words))
    if len(rows := np.flatnonzero(found)):
        trimmed = pc.ascii_trim_whitespace(take(texts, rows))
        found[rows] = to_numpy(pc.is_in(trimmed, value_set=from_texts(words)))
    return found


def composed(texts: ArrowArray) -> ArrowArray:
    """Texts with no nulls in Unicode's composed form (NFC), in which an accented letter has one spelling."""
    whole = joined(texts)
    if whole.isascii() or unicodedata.is_normalized("NFC", whole.decode()):
        return texts
    rows = np.flatnonzero(~to_numpy(pc.string_is_ascii(texts)))
    mended = [unicodedata.normalize("NFC", text) for text in take(texts, rows).to_pylist()]
    return replaced(texts, rows, from_texts(mended))


def with_nulls(texts: ArrowArray, missing: Array) -> ArrowArray:
    return pc.if_else(from_numpy(missing), pa.nulls(1, texts.type)[0], texts) if missing.any() else texts


def without_nulls(texts: ArrowArray) -> ArrowArray:
    """Texts in which the empty one stands for null."""
    return pc.coalesce(texts, from_texts([""])[0]) if texts.null_count else texts


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def to_texts(column: ArrowArray) -> ArrowArray:
    """Values of any plain type, as a CSV file would spell them."""
    texts = column.cast(pa.large_string())
    if pa.types.is_timestamp(column.type):
        return pc.replace_substring_regex(
            pc.replace_substring_regex(texts, r"\.0+\b|\.0+(Z)", r"\1"), " 00:00:00$", ""
        )
    if pa.types.is_floating(column.type):  # whole numbers, which a missing one made floats, keep their digits
        numbers = to_numpy(column)
        with np.errstate(invalid="ignore"):
            whole = numbers.astype(np.int64)
        exact = from_numpy((whole == numbers) & to_numpy(column.is_valid()))
        return pc.if_else(exact, from_numpy(whole).cast(pa.large_string()), texts)
    return texts


def whole(column: Any) -> ArrowArray:
    """One array from a column of a table, which may be in chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
