"""Cutting delimited text into rows and cells. This is the only module that knows what a quote means.

Arrow's CSV reader takes no long delimiter, and tells neither where a row is nor whether a cell was quoted.
So the cells are found by array operations on the bytes, and then handed to Arrow.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from dtn.arrays import Array, joined_ranges
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.tensors.texts import Texts

_LF, _CR, _SPACE, _QUOTE = b'\n\r "'


def _runs(mask: Array) -> tuple[Array, Array]:
    """Where each run of true values starts and stops."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]


def _odd_so_far(mask: Array, initially: bool) -> Array:
    """`np.logical_xor.accumulate(mask) ^ initially`, ten times as fast by taking 64 places at a time."""
    packed = np.packbits(mask, bitorder="little")
    words = np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << shift
    odd = words >> 63
    words ^= -(np.bitwise_xor.accumulate(odd) ^ odd ^ initially)
    return np.unpackbits(words.view(np.uint8), count=len(mask), bitorder="little").view(bool)


def _past_spaces(text: Array, places: Array, forwards: bool) -> Array:
    """From each place, the nearest one that holds no space. It may be -1."""
    on_space = np.flatnonzero((text[places] == _SPACE) & (places >= 0))
    if len(on_space):
        starts, stops = _runs(text == _SPACE)
        run = np.searchsorted(stops, places[on_space], "right")
        places = places.copy()
        places[on_space] = stops[run] if forwards else starts[run] - 1
    return places


@dataclass(frozen=True)
class Syntax:
    delimiter: str  # a space stands for a run of spaces
    quotes: bool = True
    padded: bool = False  # spaces around a cell are no part of it

    def _delimiters(self, data: bytes, breaks: Array) -> Array:
        """Whether each byte is the last one of a delimiter."""
        mark = self.delimiter.encode()
        if len(mark) > 1:
            marked = data.replace(b"\0", b"\n").replace(mark, b"\0".rjust(len(mark)))
            return np.frombuffer(marked, np.uint8) == 0
        found = np.frombuffer(data, np.uint8) == mark[0]
        if mark == b" ":
            starts, stops = _runs(found)
            between_cells = (starts > 0) & ~breaks[starts - 1] & ~breaks.take(stops, mode="clip")
            found[:] = False
            found[stops[between_cells] - 1] = True
        return found

    def _quoted(self, text: Array, separators: Array, inside: bool) -> Array:
        """Whether each byte is inside quotes, counting the opening one and not the closing one."""
        quotes = text == _QUOTE
        quoted = _odd_so_far(quotes, inside)
        opening = quotes[1:] & quoted[1:]
        np.greater(opening, separators[:-1], out=opening)
        if not np.greater(opening, quotes[:-1], out=opening).any():  # each follows a separator or a quote
            return quoted

        # A quote that seemed to open a cell is within one, as in `5" disk`. Quotes in pairs change nothing.
        # A lone one at the start of a cell opens quotes, or closes those that are open. A lone one elsewhere
        # closes them or is a plain character, and either way what follows is outside.
        starts, stops = _runs(quotes)
        lone = starts[(stops - starts) % 2 == 1]
        before = _past_spaces(text, lone - 1, forwards=False) if self.padded else lone - 1
        starts_cell = separators[lone - 1] | separators[before] | (before < 0)
        switches = np.cumsum(starts_cell) + inside
        switches -= np.maximum.accumulate(switches * ~starts_cell)
        quotes[:] = False
        quotes[lone] = np.diff(switches % 2, prepend=inside) != 0
        return _odd_so_far(quotes, inside)

    def _scan(self, data: bytes, inside: bool) -> tuple[Array, Array, Array | None]:
        """Which bytes break a line, which would end a cell, and which are quoted, if any are."""
        text = np.frombuffer(data, np.uint8)
        breaks = text == _LF
        if b"\r" in data:
            breaks |= text == _CR
        separators = self._delimiters(data, breaks)
        separators |= breaks
        has_quotes = self.quotes and (b'"' in data or (inside and len(data) > 0))
        return breaks, separators, self._quoted(text, separators, inside) if has_quotes else None

    def row_ends(self, data: bytes, inside: bool) -> tuple[Array, bool]:
        """The offset after each row of text that starts a line, and whether the text ends inside quotes."""
        breaks, _, quoted = self._scan(data, inside)
        if quoted is None:
            return np.flatnonzero(breaks) + 1, False
        return np.flatnonzero(breaks & ~quoted) + 1, bool(quoted[-1])

    def split(self, data: bytes) -> "Rows":
        """The whole rows in `data`."""
        breaks, separators, quoted = self._scan(data, False)
        inner_breaks = np.empty(0, np.int64)
        if quoted is not None:
            np.greater(separators, quoted, out=separators)
            inner_breaks = np.flatnonzero(np.logical_and(breaks, quoted, out=quoted))
        return Rows(self, data, np.flatnonzero(separators), breaks, inner_breaks)


def _last_cells(ends: Array, breaks: Array, inner_breaks: int) -> Array:
    """Which cells end at a line break. Rows are usually of one width, which is quickly checked."""
    rows = int(np.count_nonzero(breaks)) - inner_breaks
    width, spare = divmod(len(ends), max(1, rows))
    if width and not spare and breaks.take(ends[width - 1 :: width]).all():
        return np.arange(width - 1, len(ends), width)
    return np.flatnonzero(breaks.take(ends))


class Cells(NamedTuple):
    texts: ArrowArray
    quoted: Array
    # Starts with a quote that closes before the cell ends, as in `"big jo" smith`. It is kept as typed.
    stray: Array


class Rows:
    """Rows that are not blank. Row r starts at `offsets[r]`, and has `widths[r]` cells from `firsts[r]`."""

    def __init__(self, syntax: Syntax, data: bytes, ends: Array, breaks: Array, inner_breaks: Array) -> None:
        self.syntax = syntax
        self.data = data
        self._text = np.frombuffer(data, np.uint8)
        self._ends = ends  # of each cell: the offset of the last byte of its delimiter or line break
        self._breaks = breaks
        self._has_quotes = syntax.quotes and b'"' in data
        lasts = _last_cells(ends, breaks, len(inner_breaks))
        self.widths = np.diff(lasts, prepend=-1)
        self.firsts = lasts + 1 - self.widths
        self.stops = ends.take(lasts)
        self.offsets = np.append(-1, self.stops)[:-1] + 1
        self._keep(self.stops > self.offsets)
        self._keep(~self._blank())
        # The cells that hold a line break.
        self.tall = np.unique(np.searchsorted(ends, inner_breaks[inner_breaks < self.stops.max(initial=0)]))

    def __len__(self) -> int:
        return len(self.widths)

    def _keep(self, kept: Array) -> None:
        if not kept.all():
            rows = np.flatnonzero(kept)
            self.widths, self.firsts = self.widths[rows], self.firsts[rows]
            self.offsets, self.stops = self.offsets[rows], self.stops[rows]

    def _blank(self) -> Array:
        """Whether each row has only delimiters, spaces and empty quotes."""
        filler = ' \t\r\n"' + self.syntax.delimiter
        blank = arrow.is_one_of(self._text.take(self.offsets), filler)
        if blank.any():
            blank &= arrow.is_one_of(self._text[1:].take(self.offsets), filler)
        if len(rows := np.flatnonzero(blank)):
            lengths = pc.binary_length(pc.ascii_trim_whitespace(self.cells_of(rows).texts))
            starts = np.cumsum(self.widths[rows]) - self.widths[rows]
            blank[rows] = np.add.reduceat(arrow.to_numpy(lengths), starts) == 0
        return blank

    def _starts(self, numbers: Array) -> Array:
        starts = self._ends.take(numbers - 1)
        starts += 1
        starts[:1] *= numbers[:1] > 0
        return starts

    def _slices(self, starts: Array, stops: Array) -> ArrowArray:
        bounds = np.empty(2 * len(starts) + 1, np.int64)
        bounds[0], bounds[1::2], bounds[2::2] = 0, starts, stops
        cells_and_gaps = Texts.within(self._text, bounds).to_arrow()
        return pc.take(cells_and_gaps, arrow.from_numpy(np.arange(1, len(bounds), 2)), boundscheck=False)

    def cells(self, numbers: Array) -> Cells:
        """The cells with these ascending numbers."""
        text, syntax = self._text, self.syntax
        starts, stops = self._starts(numbers), self._ends.take(numbers)
        if (length := len(syntax.delimiter.encode())) > 1:
            stops -= (length - 1) * ~self._breaks[stops]
        if syntax.padded:
            starts = np.minimum(_past_spaces(text, starts, forwards=True), stops)
            stops = np.maximum(_past_spaces(text, stops - 1, forwards=False) + 1, starts)
        opens = text.take(starts) == _QUOTE if self._has_quotes else np.zeros(len(starts), bool)
        if not opens.any():
            return Cells(self._slices(starts, stops), opens, opens)

        closing = _past_spaces(text, stops - 1, forwards=False)
        quoted = opens & (text.take(closing) == _QUOTE) & (closing > starts)
        texts = self._slices(starts + quoted, np.where(quoted, closing, stops))
        if b'"' in arrow.joined(texts):
            rows = np.flatnonzero(quoted & arrow.holds(texts, _QUOTE))
            inner = arrow.take(texts, rows)
            quoted[rows] = ~arrow.matches(pc.replace_substring(inner, '""', ""), '"')
            typed = self._slices(starts[rows], stops[rows])
            mended = pc.if_else(arrow.from_numpy(quoted[rows]), pc.replace_substring(inner, '""', '"'), typed)
            texts = arrow.replaced(texts, rows, mended)
        return Cells(texts, quoted, opens & ~quoted)

    def column(self, rows: Array, column: int) -> Cells:
        return self.cells(self.firsts.take(rows) + column)

    def initials(self, rows: Array, column: int) -> Array:
        """The first byte of these cells as they are typed, which costs less than their texts."""
        return self._text.take(self._starts(self.firsts.take(rows) + column))

    def cells_of(self, rows: Array) -> Cells:
        """Every cell of these rows."""
        return self.cells(joined_ranges(self.firsts[rows], self.widths[rows]))

    def row(self, row: int) -> list[str]:
        cells = self.cells_of(np.array([row])).texts.cast("large_binary")
        return [cell.decode(errors="replace") for cell in cells.to_pylist()]

    def row_of(self, cell: Array) -> Array:
        return np.searchsorted(self.firsts, cell, "right") - 1

    def typed(self, row: int) -> bytes:
        return self.data[self.offsets[row] : self.stops[row]]
