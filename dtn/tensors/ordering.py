"""The lexicographic order of coordinates, held as one array for each mode."""

from collections.abc import Iterator, Sequence

import numpy as np

from dtn.arrays import Array
from dtn.parallel import threads

_PIECE = 1 << 16  # rows at a time, so that temporaries stay in the cache


def ascends(columns: Sequence[Array]) -> bool:
    """Whether each row comes strictly after the one before."""
    for span in threads.spans(max(0, len(columns[0]) - 1), _PIECE):
        following = slice(span.start + 1, span.stop + 1)
        later = columns[-1][following] > columns[-1][span]
        for column in columns[-2::-1]:
            later &= column[following] == column[span]
            later |= column[following] > column[span]
        if not later.all():
            return False
    return True


def run_starts(columns: Sequence[Array]) -> Array:
    """Whether each row differs from the one before."""
    differs = np.zeros(len(columns[0]), bool)
    differs[:1] = True
    for column in columns:
        differs[1:] |= column[1:] != column[:-1]
    return differs


def take(array: Array, rows: Array) -> Array:
    """`array[rows]`, on every thread."""
    taken = np.empty(len(rows), array.dtype)
    threads.each(lambda s: array.take(rows[s], out=taken[s], mode="clip"), threads.spans(len(rows), _PIECE))
    return taken


def _digits(widths: Sequence[int], room: int) -> Iterator[list[tuple[int, int, int, int]]]:
    """Cut the columns' bits, least significant first, into digits of `room` bits.

    A digit lists its fields as (mode, first bit in the column, bits, first bit in the digit).
    """
    fields, used = [], 0
    for mode in reversed(range(len(widths))):
        done = 0
        while done < widths[mode]:
            bits = min(widths[mode] - done, room - used)
            fields.append((mode, done, bits, used))
            done, used = done + bits, used + bits
            if used == room:
                yield fields
                fields, used = [], 0
    if fields:
        yield fields


def sorting_order(columns: Sequence[Array]) -> Array:
    """The stable order of rows of nonnegative integers: `np.lexsort(columns[::-1])`, but faster.

    NumPy sorts plain 64-bit words far faster than it finds their order. So each pass sorts words that
    hold a digit of the key above the row's number; most tensors need one pass or two.
    """
    count = len(columns[0])
    number_bits = count.bit_length()
    lows = [column.min() if count else 0 for column in columns]
    widths = [int(c.max(initial=low) - low).bit_length() for c, low in zip(columns, lows, strict=True)]

    def sort_by(fields: list[tuple[int, int, int, int]], order: Array | None) -> Array:
        words = np.arange(count, dtype=np.uint64)

        def pack(span: slice) -> None:
            for mode, first, bits, place in fields:
                field = columns[mode][span if order is None else order[span]] - lows[mode]
                field = (field.astype(np.uint64) >> first) & ((1 << bits) - 1)
                words[span] |= field << (place + number_bits)

        def unpack(span: slice) -> None:
            words[span] &= (1 << number_bits) - 1
            if order is not None:
                words[span] = order[words[span].view(np.int64)]

        threads.each(pack, threads.spans(count, _PIECE))
        words.sort()
        threads.each(unpack, threads.spans(count, _PIECE))
        return words.view(np.int64)

    order = None
    for fields in _digits(widths, 64 - number_bits):
        order = sort_by(fields, order)
    return np.arange(count) if order is None else order
