"""A last row that adds up the others, as spreadsheets and pivot tables end."""

import math
import re
from collections import defaultdict
from dataclasses import replace

from dtn.io import arrow
from dtn.io.options import quoted, say
from dtn.io.tables.cells import CellReader, Records
from dtn.io.tables.columns import Batch
from dtn.parallel.group import Group

_WORDS = re.compile(
    r"\W*((grand|overall|sub)[ -]?)?"
    r"(all|overall|sum|totals?|total g.n.ral|totale|totaal|totalt|suma|soma|summa|summe|gesamt\w*|insgesamt"
    r"|razem|итого|всего|合计|总计|合計|総計|합계)\W*",
    re.IGNORECASE,
)
_ROUNDING = 1e-3  # by which a total may differ from the sum of the rounded values above it


class Totals:
    """Reads batches, but holds back a last row with a label such as Total until its file's sum is known."""

    def __init__(self, reader: CellReader) -> None:
        self.reader = reader
        self.held: list[tuple[Batch, list[str]]] = []
        self.sums: dict[str, dict[int, float]] = defaultdict(dict)  # of each batch with rows, by file

    def _last_keys(self, batch: Batch) -> list[str]:
        """The texts among the last row's keys; none if the row is left out anyway."""
        cells = [column[-1:] for column in batch.columns[: len(self.reader.binnings)]]
        cells = [cell.dictionary_decode() if hasattr(cell, "dictionary") else cell for cell in cells]
        cells = [cell for cell in cells if arrow.is_text(cell.type)]
        keys = [cell[0].as_py() or "" for cell in cells]
        return [] if any(key.strip() in ("", *self.reader.na) for key in keys) else keys

    def records(self, batch: Batch) -> Records:
        last = len(batch.columns[0]) - 1
        if last >= 0 and any(map(_WORDS.fullmatch, keys := self._last_keys(batch))):
            error, cells = batch.error, [column[last:] for column in batch.columns]
            self.held.append(
                (Batch(cells, batch.number, batch.origin, lambda _, why: error(last, why)), keys)
            )
            batch = replace(batch, columns=[column[:last] for column in batch.columns])
        records = self.reader.records(batch)
        if last >= 0:
            self.sums[batch.origin.name][batch.number] = records.total
        return records

    def _value(self, row: Batch) -> float:
        if not self.reader.options.value:
            return math.nan
        values, missing, fault = self.reader.values(row)
        return math.nan if missing[0] or fault.rows[0] else float(values[0])

    def others(self, group: Group) -> list[Records]:
        """The rows held back that are no totals. Every process makes this call."""
        if not group.any(self.held):
            return []
        with group.agreed():
            values = [self._value(row) for row, _ in self.held]
        mine = {name: (max(sums), sum(sums.values())) for name, sums in self.sums.items()}
        for (row, _), value in zip(self.held, values, strict=True):
            number, total = mine[row.origin.name]
            mine[row.origin.name] = number, total + (0 if math.isnan(value) else value)
        everyones = group.allgather(mine)
        others, notes = [], []
        with group.agreed():
            for (row, keys), value in zip(self.held, values, strict=True):
                numbers, sums = zip(
                    *(p[row.origin.name] for p in everyones if row.origin.name in p), strict=True
                )
                is_last = row.number == max(numbers)
                if is_last and self._is_total(row, keys, value, sum(sums) - value):
                    notes.append(
                        f"left out the last row of {row.origin.name}, which is the total of the others"
                    )
                    continue
                others.append(self.reader.records(row))
                if is_last:
                    word = quoted(next(filter(_WORDS.fullmatch, keys)))
                    notes.append(
                        f"kept the last row of {row.origin.name}; if it is a total, give --na {word}"
                    )
        for note in (note for part in group.allgather(notes) for note in part):
            say(group, note)
        return others

    def _is_total(self, row: Batch, keys: list[str], value: float, above: float) -> bool:
        if not self.reader.options.value:  # rows are counted, so only the labels can tell
            return len(keys) == len(row.columns) and all(map(_WORDS.fullmatch, keys))
        if value and any(math.isclose(times * value, above, rel_tol=1e-9) for times in (2, 3)):
            word = quoted(next(filter(_WORDS.fullmatch, keys)))
            cure = f"--na {word} leaves out the rows with that label"
            raise row.error(0, f"this row looks like a total, and rows above it like subtotals; {cure}")
        return math.isclose(value, above, rel_tol=_ROUNDING)
