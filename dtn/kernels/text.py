"""Scanning text, held as bytes."""

# ruff: noqa: SIM109  (`in` on a tuple compiles to a loop)

import numpy as np

from dtn.arrays import Array
from dtn.kernels.jit import kernel

_POWERS = 10.0 ** np.arange(23)  # those that float64 holds exactly
_ONE, _TEN, _ZERO = np.uint64(1), np.uint64(10), np.uint64(ord("0"))
_TAB, _LF, _CR, _SPACE, _HASH, _MINUS, _POINT = (np.uint8(byte) for byte in b"\t\n\r #-.")


@kernel
def parse_entries(
    text: Array, lowest: np.uint64, highest: Array, indices: Array, values: Array,
    spill: Array, spilled: Array, odd: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Parse lines of indices and a value; `text` ends with a line feed.

    Returns the numbers of rows, spilled values and odd lines. Row r is `indices[r]` and `values[r]`.
    A value that one division cannot give exactly is copied to `spill`: value k belongs to row
    `spilled[k, 0]` and ends at `spilled[k, 1]`. Any other line that is not plain, or has an index
    out of bounds, is left to the caller: `odd[k]` holds the row kept for it, and its offset.
    """
    rows = spills = spill_end = odds = 0
    at, end = np.uint64(0), np.uint64(len(text))  # unsigned, which spares a test for negative indices
    while at < end:
        byte = text[at]
        if byte == _SPACE or byte == _TAB or byte == _LF or byte == _CR:
            at += _ONE
            continue
        line = at
        plain = True
        for mode in range(len(highest)):
            start, number = at, np.uint64(0)
            while np.uint64(byte) - _ZERO < _TEN:
                number = number * _TEN + (np.uint64(byte) - _ZERO)
                at += _ONE
                byte = text[at]
            if (byte != _SPACE and byte != _TAB) or at - start > np.uint64(19):
                plain = False
                break
            plain &= (lowest <= number) & (number <= highest[mode])
            indices[rows, mode] = number
            while byte == _SPACE or byte == _TAB:
                at += _ONE
                byte = text[at]

        start, number, point = at, np.uint64(0), end
        if byte == _MINUS:
            at += _ONE
            byte = text[at]
        first_digit = at
        while True:
            while np.uint64(byte) - _ZERO < _TEN:
                number = number * _TEN + (np.uint64(byte) - _ZERO)
                at += _ONE
                byte = text[at]
            if byte != _POINT or point != end:
                break
            at += _ONE
            byte, point = text[at], at
        digits = np.int64(at - first_digit) - (point != end)
        exact = 0 < digits <= 15 and byte <= _SPACE
        while byte > _SPACE and byte != _HASH:
            at += _ONE
            byte = text[at]
        stop = at
        while byte == _SPACE or byte == _TAB:
            at += _ONE
            byte = text[at]
        plain &= bool(stop > start) and (byte == _LF or byte == _CR)
        while byte != _LF and byte != _CR:
            at += _ONE
            byte = text[at]
        at += _ONE

        if not plain:
            if text[line] == _HASH:
                continue
            odd[odds, 0], odd[odds, 1] = rows, line
            odds += 1
        elif exact:
            value = np.int64(number) / _POWERS[0 if point == end else np.int64(stop - point)]
            values[rows] = -value if text[start] == _MINUS else value
        else:
            for source in range(np.int64(start), np.int64(stop)):
                spill[spill_end] = text[source]
                spill_end += 1
            spilled[spills, 0], spilled[spills, 1] = rows, spill_end
            spills += 1
        rows += 1
    return rows, spills, odds


@kernel
def hash_texts(data: Array, offsets: Array, hashes: Array) -> None:
    """The 64-bit FNV-1a hash of each `data[offsets[k] : offsets[k + 1]]`."""
    for k in range(len(hashes)):
        mixed = np.uint64(0xCBF29CE484222325)
        for at in range(offsets[k], offsets[k + 1]):
            mixed = (mixed ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
        hashes[k] = mixed
