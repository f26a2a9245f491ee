"""CSV and TSV files, also as spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.options import SKIP_CURE, Options
from dtn.io.tables.columns import Batch, Notation, candidates, choose, is_number
from dtn.io.tables.decimals import decimal_mark
from dtn.io.text_files import MAX_LINE_BYTES, Block, TextFile, for_each_block
from dtn.parallel.group import Group

T = TypeVar("T")

# Commas and spaces come last, as they also turn up inside the cells of the other kinds.
_DELIMITERS = "\t;|, "
_TOP_ROWS = 100  # in which the header is looked for
_COMMENT = re.compile(rb"#\s")


@dataclass
class _Row:
    cells: list[str]
    start: int  # byte offsets
    stop: int


@dataclass
class _Layout:
    width: int
    chosen: list[int]
    names: list[str] | None
    padded: bool  # spaces around cells are layout, and no part of a label
    header: bytes = b""  # as typed, if no row of data would look the same


def _rows(data: bytes, delimiter: str, start: int = 0) -> Iterator[_Row]:
    """Records by Python's reader, which tells where they are. Arrow's does the bulk of the work."""
    stop = start

    def lines() -> Iterator[str]:
        nonlocal stop
        for line in io.TextIOWrapper(io.BytesIO(data[start:]), "utf-8", "surrogateescape", newline=""):
            stop += len(line.encode(errors="surrogateescape"))
            yield re.sub(r"(?<! ) ++(?=[\r\n]*$)", "", line) if delimiter == " " else line

    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
    previous = start
    for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter == " "):
        yield _Row(cells, previous, stop)
        previous = stop


def _is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The commonest number of cells above one, and how many rows have it."""
    return next(iter(Counter(len(row.cells) for row in rows if len(row.cells) > 1).most_common(1)), (1, 0))


def _looks_like_header(rows: Sequence[_Row]) -> bool:
    """Whether some column has a word above cells that all start with a digit or a sign."""
    below = [row.cells for row in rows[1:] if len(row.cells) == len(rows[0].cells)]
    return any(
        top.strip()[:1].isalpha() and any(cells) and all(c.strip()[:1] in "0123456789+-." for c in cells)
        for top, *cells in zip(rows[0].cells, *below, strict=True)
    )


def _likelihood(mark: str, rows: Sequence[_Row]) -> tuple[float, bool, int]:
    """How well a mark serves as the delimiter. Between `|` and a comma, the number of cells breaks a tie."""
    width, count = _usual_width(rows)
    return count / (1 + (mark == " ")), mark in "\t;", width if mark in "|," else 0


def _layout(file: TextFile, wanted: Sequence[str | None], header: bool | None) -> _Layout | None:
    """Find the delimiter and the header, and set `file` to the rows below. None for an empty file."""
    head, named = file.head, [name for name in wanted if name is not None]
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{file.path} is a workbook or an archive; save the table as CSV or Parquet")
    if b"\0" in head[:100]:
        raise InputError(
            f"{file.path} is not UTF-8 text, as it holds zero bytes, nor a format that dtn reads"
        )
    tops = {
        mark: list(
            islice((row for row in _rows(head, mark, file.body) if not _is_blank(row.cells)), _TOP_ROWS)
        )
        for mark in _DELIMITERS
        if mark == "," or mark.encode() in head
    }
    if not (tops := {mark: rows for mark, rows in tops.items() if rows}):
        return None
    delimiter = max(tops, key=lambda mark: _likelihood(mark, tops[mark]))
    width = _usual_width(tops[delimiter])[0]
    by_number = bool(named) and all(is_number(name) and int(name) <= width for name in named)

    if header is False or (by_number and header is None):
        rows = list(dropwhile(lambda row: _COMMENT.match(head, row.start), tops[delimiter]))
        if not rows:
            return None
        if not by_number or wanted[0] is None:
            raise InputError(
                f"without a header, --modes must give columns of {file.path} by number, 1 to {width}"
            )
        if header is None and _looks_like_header(rows):
            raise file.error(
                rows[0].start, "this looks like a header; name the columns, or give --header or --no-header"
            )
        file.delimiter, file.body = delimiter, rows[0].start
        padded = all(cell.startswith(" ") for row in rows for cell in row.cells[1:] if cell)
        return _Layout(width, [int(name) - 1 for name in named], None, padded)

    def merit(place: tuple[str, int]) -> tuple[Any, ...]:
        """The header has the wanted names; failing that, it is the first full row."""
        mark, cells = place[0], tops[place[0]][place[1]].cells
        found = 0 if by_number or len(cells) < 2 else sum(bool(candidates(name, cells)) for name in named)
        filled = sum(bool(cell.strip()) for cell in cells)
        return found, mark == delimiter, len(cells) == width, 2 * filled > width

    marks = [mark for mark in tops if mark != " " or delimiter == " "]  # a title's words are no columns
    places = [(mark, k) for mark in marks for k in range(len(tops[mark]))]
    file.delimiter, at = max(places, key=merit)
    top, *below = tops[file.delimiter][at:]
    Block(file, top.start, head[top.start : top.stop], 0).require_utf8()
    chosen = choose(wanted, top.cells, str(file.path))
    file.body, width = top.stop, len(top.cells)
    if below:  # either the header or the rows may end in extra delimiters
        common = min(width, usual := _usual_width(below)[0])
        if all(_is_blank(row.cells[common:]) for row in (top, *below)) and max(chosen) < usual:
            width = usual
    padded = any(cell != cell.strip() for cell in top.cells) and all(c != c.strip() for c in top.cells[1:-1])
    typed = head[top.start : top.stop].rstrip(b"\r\n") if any(map(str.isalpha, "".join(top.cells))) else b""
    return _Layout(width, chosen, [top.cells[k].strip(' #"') for k in chosen], padded, typed)


def _without_headers(block: Block, header: bytes) -> tuple[Block, int]:
    """Files that were joined repeat their header. Empty lines take its place, which keeps the offsets."""
    if not header or header not in block.data:
        return block, 0
    pattern = rb"(?<![^\r\n])(?:\xef\xbb\xbf)?%s(?=[\r\n])" % re.escape(header)
    data, count = re.subn(pattern, lambda found: b"\n" * len(found[0]), block.data)
    return replace(block, data=data), count


def _squeezed(data: bytes) -> bytes:
    """Columns that are lined up with spaces, with one space between cells."""
    spares = b"  ", b"\n ", b"\r ", b" \n", b" \r"
    if not data.startswith(b" ") and not any(spare in data for spare in spares):
        return data
    return re.sub(rb'((?<![^ \r\n])"(?:[^"]|"")*+")|(?<![^\r\n]) ++| +(?=[ \r\n])', rb"\1", data)


def _refuse_stray_quotes(block: Block, delimiter: str) -> None:
    """A quote that starts a cell but was not meant to quote it swallows the rows up to the next one."""
    sound = (
        r'(?:[^"]++'
        r'|(?<=[^,\r\n])"'  # inside a cell
        r'|"(?:[^"\r\n]++|"")*+"'  # closed on its line
        r'|"(?:[^"]++|"")*+"(?= *+[,\r\n]))*+'  # closed at the end of a cell
    )
    found = re.match(sound.replace(",", delimiter).encode(), block.data)
    if found and found.end() < len(block.data):
        raise block.file.error(
            block.offset + found.end(),
            'a quote opens here, and closes inside a cell of a later line; write "x as """x"',
        )


class DelimitedTable:
    """Files that each have their own header. Every process makes every call but `sample`."""

    def __init__(
        self, group: Group, paths: Sequence[Path], wanted: Sequence[str | None], options: Options
    ) -> None:
        self.name, self.skip_bad_rows = str(paths[0]), options.skip_bad_rows
        with group.agreed():
            files = [TextFile(paths[k]) for k in group.share(len(paths))]
            mine = [(file, _layout(file, wanted, options.header)) for file in files]
        found = [(file, layout) for part in group.allgather(mine) for file, layout in part if layout]
        if not found:
            raise InputError(f"{self.name} holds no rows")
        self.files = [file for file, _ in found]
        self.layouts = {file.path: layout for file, layout in found}
        self.names, self.delimiter = found[0][1].names, self.files[0].delimiter

    def sample(self, file: TextFile | None = None) -> list[Any]:
        file = file or self.files[0]
        offset, data = next(file.records(file.body, None), (0, b"\n"))
        return self._batch(Block(file, offset, data, 0), skip_bad_rows=True).columns

    def scan(self, group: Group, parse: Callable[[Batch], T], consume: Callable[[T], None]) -> None:
        notations: dict[Path, Notation] = {}

        def notation(file: TextFile) -> Notation:
            if file.path not in notations:
                notations[file.path] = decimal_mark(self.sample(file)[-1], file.delimiter), file.delimiter
            return notations[file.path]

        def parse_block(block: Block) -> T:
            batch = self._batch(block, self.skip_bad_rows)
            if block.file.path != self.files[0].path:
                batch.notation = partial(notation, block.file)
            return parse(batch)

        for_each_block(group, self.files, parse_block, consume)

    def _batch(self, block: Block, skip_bad_rows: bool) -> Batch:
        layout, delimiter = self.layouts[block.file.path], block.file.delimiter or ","
        block.require_utf8()
        block, headers = _without_headers(block, layout.header)
        data = _squeezed(block.data) if delimiter == " " else block.data
        misfits = []

        def on_misfit(row: Any) -> str:
            if row.text.strip(f' \t"{delimiter}'):
                misfits.append(row.actual_columns)
            return "error" if misfits and not skip_bad_rows else "skip"

        names = [str(k) for k in range(layout.width)]
        chosen = [names[k] for k in sorted(set(layout.chosen))]
        try:
            table = pa.csv.read_csv(
                pa.BufferReader(b"\n" + data if data.startswith(b"\xef\xbb\xbf") else data),
                pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=names),
                pa.csv.ParseOptions(
                    delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_misfit
                ),
                pa.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(chosen, pa.large_string()),
                    include_columns=chosen,
                ),
            )
        except pa.ArrowInvalid as error:
            for row in _rows(block.data, delimiter):
                if len(row.cells) != layout.width and not _is_blank(row.cells):
                    cause = f"expected {layout.width} fields, but found {len(row.cells)}"
                    raise block.file.error(block.offset + row.start, cause + SKIP_CURE) from None
            raise block.file.error(block.offset, f"the rows from here on cannot be read: {error}") from None
        if b'"' in data and len(table) < (data.count(b"\n") or data.count(b"\r")):
            _refuse_stray_quotes(block, delimiter)
        columns = [arrow.whole(table[names[k]]) for k in layout.chosen]
        if layout.padded:
            columns = [pc.utf8_trim(pc.ascii_trim_whitespace(column), '"') for column in columns]
        return Batch(columns, block.number, partial(_error, block, layout.width), len(misfits), headers)


def _error(block: Block, width: int, row: int, cause: str) -> InputError:
    rows = (row for row in _rows(block.data, block.file.delimiter or ",") if len(row.cells) == width)
    return block.file.error(block.offset + next(islice(rows, row, None)).start, cause)
