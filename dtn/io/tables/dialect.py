"""The one step that settles how a delimited file is written, from its first rows.

Each possible delimiter gives a reading. Evidence rules readings out, and if two are left, the user is asked.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.options import Options
from dtn.io.tables import formulas
from dtn.io.tables.columns import AROUND_NAMES, candidates, choose, is_number, plain
from dtn.io.tables.syntax import Cells, Syntax
from dtn.io.text_files import Block, TextFile

DELIMITERS = ("\t", ";", ",", "|", "::", " ")
HEADER_ROWS = 100  # among which the header is looked for

_FIRST_LINES = re.compile(rb"(?:#[^\r\n]*+[\r\n]++)*+(?:[^\r\n]*+[\r\n]++){0,1000}")
_COMMENT = re.compile(rb"#(\s|$)|sep=.$")
_NUMERIC = r"(?i)^\s*([-+.\d]|nan$|inf$|$)"  # loosely: a number, a date, or nothing


@dataclass(frozen=True)
class Dialect:
    syntax: Syntax
    body: int  # the offset from which the rows are data
    width: int  # of a row of data
    header: list[str] | None
    quoted_header: bool
    chosen: list[int]  # the wanted columns, counted in the header
    row_names: bool  # each row starts with a cell that the header has no name for, as R writes it
    bare_na: list[bool]  # for each wanted column: its texts are quoted, so an NA that is not means missing
    guarded: bool  # texts that a spreadsheet would run have an apostrophe before them, as dtn writes them

    @property
    def names(self) -> list[str] | None:
        return self.header and [formulas.restored(self.header[k].strip(AROUND_NAMES)) for k in self.chosen]


class _Reading:
    """The first rows as one delimiter cuts them."""

    def __init__(self, head: bytes, syntax: Syntax, wanted: Sequence[str], has_header: bool | None) -> None:
        self.syntax = syntax
        self.rows = syntax.split(head)
        self.width = self._usual_width(0)
        self.numbered = bool(wanted) and all(is_number(name) and int(name) <= self.width for name in wanted)
        self.header: list[str] | None = None
        self.row_names = False
        if has_header is False or (has_header is None and self.numbered) or not len(self.rows):
            data = (row for row in range(len(self.rows)) if not _COMMENT.match(self.rows.typed(row)))
            self.first = next(data, len(self.rows))
            self.width = self._usual_width(self.first)
        else:
            self._take_header(self._header_row([] if self.numbered else wanted))
        self.columns = [self._column_of(name) for name in wanted]
        self.fitting = self.first + np.flatnonzero(self.rows.widths[self.first :] == self.width)
        below = len(self.rows) - self.first
        self.regularity = (len(self.fitting) / below if below else 1.0) * (self.width > 1)

    def _usual_width(self, first: int) -> int:
        """The commonest number of cells above one, from this row on."""
        counts = Counter(width for width in self.rows.widths[first:].tolist() if width > 1)
        return max(counts, key=lambda width: (counts[width], width), default=1)

    def _header_row(self, names: Sequence[str]) -> int:
        """The first row with the most of these names; failing that, the first full row."""
        best, best_merit = 0, (-1, False)
        for row in range(min(len(self.rows), HEADER_ROWS)):
            width = self.rows.widths[row]
            typed = plain(self.rows.typed(row).decode(errors="replace").replace('""', '"'))
            at_most = sum(plain(name) in typed for name in names), self.width - width in (0, 1)
            if width == 1 or at_most <= best_merit:  # which spares cutting most rows into cells
                continue
            cells = self.rows.row(row)
            wide = width == self.width or (width == self.width - 1 and self._has_row_names(row + 1))
            full = bool(wide) and 2 * sum(bool(cell.strip()) for cell in cells) > width
            if (merit := (sum(bool(candidates(name, cells)) for name in names), full)) > best_merit:
                best, best_merit = row, merit
            if best_merit == (len(names), True):
                break
        return best

    def _below(self, first: int, width: int, column: int) -> Cells:
        return self.rows.column(first + np.flatnonzero(self.rows.widths[first:] == width), column)

    def _is_empty(self, first: int, width: int, column: int) -> bool:
        return not arrow.joined(self._below(first, width, column).texts).strip()

    def _has_row_names(self, first: int) -> bool:
        """Whether the first cells differ, and are as R writes them: quoted, numbers, or before a blank."""
        width = self._usual_width(first)
        names = self._below(first, width, 0)
        if len(names.texts.unique()) < 0.9 * len(names.texts) or self._is_empty(first, width, width - 1):
            return False
        numbers = arrow.matches(names.texts, r"^\d+$")
        return self.syntax.delimiter.isspace() or bool((names.quoted | numbers).all())

    def _take_header(self, row: int) -> None:
        self.header, self.first = self.rows.row(row), row + 1
        if self.header[0] == "#" and self.syntax.delimiter == " " and len(self.header) > self.width:
            del self.header[0]
        named, usual = len(self.header), self._usual_width(self.first)
        self.row_names = usual == named + 1 and self._has_row_names(self.first)
        # Either the header or the rows may end in extra delimiters.
        spare_names = "".join(self.header[usual:]).strip()
        spare_cells = not all(self._is_empty(self.first, usual, k) for k in range(named, usual))
        self.width = usual if self.row_names or not (spare_names or spare_cells or usual == 1) else named
        del self.header[self.width :]

    def _column_of(self, name: str) -> int | None:
        found = candidates(name, self.header or [])
        if not found and is_number(name) and int(name) <= self.width - self.row_names:
            return int(name) - 1
        return found[0] if found else None

    def column(self, column: int) -> Cells:
        return self.rows.column(self.fitting, column + self.row_names)

    def is_padded(self) -> bool:
        """Whether spaces follow the delimiters, as in `user, item, amount`."""
        if self.header:
            spaced = [cell != cell.strip() for cell in self.header]
            return any(spaced) and all(spaced[1:-1])
        cells = self.rows.cells_of(self.fitting).texts
        return bool(arrow.matches(cells, "^( |$)").reshape(-1, self.width)[:, 1:].all())

    def ends_in_numbers(self) -> bool:
        last = self.columns[-1]
        numbers = 0 if last is None else arrow.matches(self.column(last).texts, _NUMERIC).sum()
        return bool(2 * numbers > len(self.fitting))

    def error(self, file: TextFile, row: int, cause: str) -> InputError:
        return file.error(file.body + int(self.rows.offsets[row]), cause)

    def quoted_cells(self) -> int:
        return int(self.rows.cells_of(self.fitting).quoted.sum())


def _reading(head: bytes, delimiter: str, wanted: Sequence[str], options: Options) -> _Reading:
    syntax = Syntax(delimiter, options.or_usual("quotes") is not False, padded=delimiter == " ")
    has_header = options.or_usual("header") if all(map(is_number, wanted)) else options.header
    reading = _Reading(head, syntax, wanted, has_header)
    if not syntax.padded and reading.is_padded():
        return _Reading(head, replace(syntax, padded=True), wanted, has_header)
    return reading


def _survivor(file: TextFile, readings: list[_Reading], options: Options) -> _Reading:
    """The reading that the evidence leaves."""

    def keep_best(merit: Callable[[_Reading], float]) -> None:
        if len(readings) > 1:
            merits = list(map(merit, readings))
            readings[:] = [
                reading for reading, its in zip(readings, merits, strict=True) if its == max(merits)
            ]

    keep_best(lambda reading: sum(column is not None for column in reading.columns))
    keep_best(lambda reading: min(reading.regularity, 0.9))  # a few bad rows must not rule a reading out
    if None in readings[0].columns or not readings[0].columns or not len(readings[0].fitting):
        return readings[0]  # whose fault is reported in its own terms
    keep_best(lambda reading: options.value is None or reading.ends_in_numbers())
    keep_best(lambda reading: reading.syntax.delimiter == options.or_usual("delimiter"))
    keep_best(lambda reading: reading.syntax.delimiter == "\t")  # a cell seldom holds a tab
    if ".csv" in file.path.name.lower() or readings[0].syntax.padded:
        keep_best(lambda reading: reading.syntax.delimiter != " ")
    keep_best(_Reading.quoted_cells)
    if len(readings) > 1:
        marks = [repr(reading.syntax.delimiter) for reading in readings]
        raise InputError(
            f"the rows of {file.path} can be cut at {' or at '.join(marks)}; "
            f"say which, as in --delimiter {marks[-1]}"
        )
    return readings[0]


def _may_be_header(reading: _Reading, trusting: bool) -> bool:
    """Whether the first row is unlike those below it. If `trusting`, it needs no proof of being data."""
    rows, top = reading.rows, reading.rows.row(reading.first)
    if len(top) != reading.width:
        return len(top) == reading.width - 1 and not re.search(r"\d", top[-1][:1])
    typed = rows.typed(reading.first)
    others = np.array([row for row in reading.fitting.tolist() if rows.typed(row) != typed], np.int64)
    if not len(others):
        return not trusting and not re.search(rb"\d", typed)
    alike = trusting
    for column, cell in enumerate(top):
        if cell.strip():
            below = rows.column(others, column).texts
            numeric = arrow.matches(below, _NUMERIC)[arrow.matches(below, r"\S")]
            is_numeric = bool(re.match(_NUMERIC, cell))
            if len(numeric) > is_numeric and (numeric != is_numeric).all():
                return True
            pattern = r"\d+".join(rf"\Q{part}\E" for part in re.split(r"\d+", cell[:99].replace("\\", "")))
            alike |= is_numeric or bool(arrow.matches(below, f"^{pattern}$").any())
    return not alike


def _first_lines(file: TextFile) -> tuple[bytes, bool]:
    """Whole lines, and whether they are all that the file holds."""
    head = file.head
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{file.path} is a workbook or an archive; save the table as CSV or Parquet")
    if b"\0" in head[:100]:
        raise InputError(
            f"{file.path} is not UTF-8 text, as it holds zero bytes, nor a format that dtn reads; "
            "if it is text, name its encoding, as in --encoding utf-16-le"
        )
    found = _FIRST_LINES.match(head + b"\n", file.body)
    assert found  # it may be empty
    with file.open() as stream:
        return found[0], len(stream.read(found.end() + 1)) <= found.end()


def _chosen(file: TextFile, reading: _Reading, wanted: Sequence[str | None], options: Options) -> list[int]:
    if reading.header is not None:
        row = reading.first - 1
        Block(file, file.body + int(reading.rows.offsets[row]), reading.rows.typed(row), 0).require_utf8()
        return choose(wanted, reading.header, str(file.path))
    if not reading.numbered or wanted[0] is None:
        raise InputError(
            f"without a header, --modes must give columns of {file.path} by number, 1 to {reading.width}"
        )
    if options.or_usual("header") is None and _may_be_header(reading, trusting=options.usual is not None):
        cause = "this looks like a header; name the columns, or give --header or --no-header"
        raise reading.error(file, reading.first, cause)
    return [int(str(name)) - 1 for name in wanted]


def _question_stray_quotes(file: TextFile, reading: _Reading, columns: Sequence[Cells]) -> None:
    """A stray quote hints that the file quotes nothing, which matters only if some cell seems quoted."""
    stray = np.any([column.stray & ~arrow.matches(column.texts, r"[\r\n]") for column in columns], axis=0)
    if stray.any() and any(column.quoted.any() for column in columns):
        cause = "a quote closes inside a cell here, but other cells are quoted; give --quotes or --no-quotes"
        raise reading.error(file, reading.fitting[stray.argmax()], cause)


def _quotes_its_texts(column: Cells, quoted_header: bool) -> bool:
    needs_none = arrow.matches(column.texts, _NUMERIC) | arrow.among(column.texts, ["NA"])
    return bool((quoted_header or column.quoted.any()) and (column.quoted | needs_none).all())


def settle(file: TextFile, wanted: Sequence[str | None], options: Options) -> Dialect | None:
    """The dialect in which the file has the wanted columns, as `choose` takes them. None if it is empty."""
    head, is_whole = _first_lines(file)
    possible = [options.delimiter] if options.delimiter else [*DELIMITERS, options.or_usual("delimiter")]
    delimiters = [mark for mark in dict.fromkeys(possible) if mark and mark.encode() in head]
    names = [name for name in wanted if name is not None]
    readings = [_reading(head, mark, names, options) for mark in delimiters or [options.delimiter or ","]]
    reading = _survivor(file, readings, options)
    rows, first = reading.rows, reading.first
    if reading.header is None and first == len(rows):
        if reading.syntax.row_ends(head, False)[1]:
            raise file.error(file.body, "a quote opens here and never closes; --no-quotes keeps it as text")
        if not is_whole:
            raise InputError(f"{file.path} has no row in its first 1,000 lines, or its first MiB")
        return None

    chosen = _chosen(file, reading, wanted, options)
    columns = [reading.column(k) for k in chosen]
    if options.or_usual("quotes") is None:
        _question_stray_quotes(file, reading, columns)
    keys = columns[:-1] if options.value else columns
    quoted_header = reading.header is not None and rows.typed(first - 1).endswith(b'"')
    return Dialect(
        syntax=reading.syntax,
        body=file.body + int(rows.stops[first - 1] if reading.header else rows.offsets[first]),
        width=reading.width,
        header=reading.header,
        quoted_header=quoted_header,
        chosen=chosen,
        row_names=reading.row_names,
        bare_na=[_quotes_its_texts(column, quoted_header) for column in columns],
        guarded=not any((column.quoted & formulas.would_run(column.texts)).any() for column in keys),
    )
