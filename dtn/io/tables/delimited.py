"""CSV and TSV files, each read in the dialect that was settled for it."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.options import SKIP_CURE, Options
from dtn.io.tables import formulas
from dtn.io.tables.columns import AROUND_NAMES, Batch, Origin, plain
from dtn.io.tables.dialect import Dialect, settle
from dtn.io.tables.syntax import Rows
from dtn.io.text_files import Block, TextFile, for_each_block
from dtn.parallel.group import Group

T = TypeVar("T")
RowError = Callable[[int, str], InputError]


class DelimitedTable:
    """Files that each have their own header. Every process makes every call."""

    def __init__(
        self, group: Group, paths: Sequence[Path], wanted: Sequence[str | None], options: Options
    ) -> None:
        self.name = str(paths[0])
        self.options = options
        with group.agreed():
            files = [TextFile(paths[k], options.or_usual("encoding")) for k in group.share(len(paths))]
            mine = [(file, settle(file, wanted, options)) for file in files]
        found = [(file, dialect) for part in group.allgather(mine) for file, dialect in part if dialect]
        if not found:
            raise InputError(f"{self.name} holds no rows")
        for file, dialect in found:
            file.body, file.row_ends = dialect.body, dialect.syntax.row_ends
        self.files = [file for file, _ in found]
        self.dialects = {file.path: dialect for file, dialect in found}
        self.names = found[0][1].names

    def marks_missing(self, column: int) -> bool:
        return all(dialect.bare_na[column] for dialect in self.dialects.values())

    def scan(self, group: Group, parse: Callable[[Batch], T], consume: Callable[[T], None]) -> None:
        skip = self.options.skip_bad_rows
        for_each_block(group, self.files, lambda block: parse(self._batch(block, skip)), consume)

    def _sample(self, file: TextFile) -> list[Any]:
        offset, data = next(file.records(file.body, None), (0, b"\n"))
        return self._batch(Block(file, offset, data, 0), skip_bad_rows=True).columns

    def _batch(self, block: Block, skip_bad_rows: bool) -> Batch:
        file, dialect = block.file, self.dialects[block.file.path]
        block.require_utf8()
        rows = dialect.syntax.split(block.data)
        offsets = block.offset + rows.offsets

        def error(row: int, cause: str) -> InputError:
            return file.error(int(offsets[row]), cause)

        _refuse_swallowed_rows(rows, dialect, self.options.or_usual("quotes"), error)
        headers = _later_headers(rows, dialect, error)
        misfits = (rows.widths != dialect.width) & ~headers
        if misfits.any() and not skip_bad_rows:
            row = int(misfits.argmax())
            raise error(row, f"expected {dialect.width} fields, but found {rows.widths[row]}{SKIP_CURE}")
        kept = np.flatnonzero(~(misfits | headers))
        columns = []
        for column, bare_na in zip(dialect.chosen, dialect.bare_na, strict=True):
            texts, quoted, _ = rows.column(kept, column + dialect.row_names)
            if dialect.guarded:
                texts = formulas.unguarded(texts, quoted)
            if bare_na:
                texts = arrow.with_nulls(texts, arrow.among(texts, ["NA"]) & ~quoted)
            columns.append(texts)
        origin = Origin(str(file.path), partial(self._sample, file), dialect.syntax.delimiter)
        skipped, repeated = int(misfits.sum()), int(headers.sum())
        return Batch(columns, block.number, origin, lambda row, why: error(kept[row], why), skipped, repeated)


def _refuse_swallowed_rows(rows: Rows, dialect: Dialect, quotes: bool | None, error: RowError) -> None:
    """A quote that starts a cell, but was not meant to quote it, swallows the rows up to the next one."""
    if not len(rows.tall):
        return
    cure = "; --no-quotes keeps quotes as text"
    if (stray := rows.cells(rows.tall).stray).any():
        row = int(rows.row_of(rows.tall[stray.argmax()]))
        raise error(row, "a quote opens here, and closes inside a cell of a later line" + cure)
    # Many programs write tabs and never quote. A file whose header is quoted is from none of them.
    if dialect.syntax.delimiter == "\t" and quotes is None and not dialect.quoted_header:
        for row in np.unique(rows.row_of(rows.tall)).tolist():
            if all(line.count(b"\t") == dialect.width - 1 for line in rows.typed(row).splitlines()):
                raise error(row, f"quotes here join lines that could each be a row{cure}, and --quotes joins")


def _later_headers(rows: Rows, dialect: Dialect, error: RowError) -> Array:
    """Which rows repeat the header, as files do that were joined."""
    found = np.zeros(len(rows), bool)
    if not dialect.header or not re.search(r"[^\W\d]", "".join(dialect.header)):
        return found
    names = list(map(plain, dialect.header))
    suspects = np.flatnonzero(rows.widths == len(names))
    spellings = [name for name in (*dialect.header, *names) if name.strip()]
    initials = "".join(name[0].lower() + name[0].upper() for name in spellings) + AROUND_NAMES
    for column in reversed(dialect.chosen):
        suspects = suspects.compress(arrow.is_one_of(rows.initials(suspects, column), initials))
        if not len(suspects):
            return found
    for column in reversed(dialect.chosen):
        texts = pc.utf8_lower(pc.utf8_trim(rows.column(suspects, column).texts, AROUND_NAMES))
        suspects = suspects[arrow.among(texts, [name.strip(AROUND_NAMES).lower() for name in spellings])]
    for row in suspects.tolist():
        cells = list(map(plain, rows.row(row)))
        found[row] = all(cells[column] == names[column] for column in dialect.chosen)
        if not found[row] and sorted(cells) == sorted(names):
            raise error(row, "the header comes again, in another order; give the joined files one by one")
    return found
