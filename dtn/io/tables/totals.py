"""Rows that add up the others, as spreadsheets and pivot tables have.

A first or last row is held back until its file's sum is known, and is left out if it is the total. Rows in
the middle are among the entries by then, so they are refused, with the option that leaves them out.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.options import quoted
from dtn.io.tables.cells import CellReader, Records
from dtn.io.tables.columns import Batch
from dtn.io.tables.middle_totals import EVERYDAY_WORDS, ROUNDING, TOTAL_WORDS, MiddleRows, cure_for
from dtn.parallel.group import Group

_NOTE_ROWS = 20  # that lack a key, and may lie between a total and the end of its table


@dataclass
class _Suspect:
    row: Batch
    ends: list[str]  # that it is at, in its batch: "first", "last" or both
    keys: list[str]
    value: float  # NaN if it has none

    @property
    def cure(self) -> str:
        return cure_for(next(filter(TOTAL_WORDS.fullmatch, self.keys)))


def _part(batch: Batch, rows: Array) -> Batch:
    """These ascending rows, by slices, which every type of column has."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []
    columns = [
        pa.concat_arrays([column[:0], *(column[run[0] : run[-1] + 1] for run in runs)])
        for column in batch.columns
    ]
    return replace(batch, columns=columns, error=lambda row, cause: batch.error(int(rows[row]), cause))


class Totals:
    """Reads batches, but holds back an outer row with a label such as Total until its file's sum is known."""

    def __init__(self, reader: CellReader) -> None:
        self.reader = reader
        self.suspects: list[_Suspect] = []
        self.sums: dict[str, dict[int, float]] = defaultdict(dict)  # of each batch's values, by file
        self.keyed: dict[str, list[int]] = defaultdict(list)  # the batches in which a row has all its keys
        self.middle = MiddleRows()

    def _outer_rows(self, batch: Batch) -> dict[int, tuple[list[str], list[str]]]:
        """The first and the last row that has all its keys: for each, its ends and the texts of its keys."""
        count = len(batch.columns[0])
        found: dict[int, tuple[list[str], list[str]]] = {}
        columns = batch.columns[: len(self.reader.binnings)]
        columns = [
            column for column in columns if arrow.is_text(getattr(column.type, "value_type", column.type))
        ]
        # A row that is held back comes in late, which must not make it the last of its repeats.
        firsts = range(count if self.reader.options.repeats != "last" else 0)
        for end, rows in (("first", firsts), ("last", range(count)[::-1])):
            for row in rows[:_NOTE_ROWS]:
                keys = [column[row].as_py() or "" for column in columns]
                if not any(key.strip() in ("", *self.reader.na) for key in keys):
                    found.setdefault(row, ([], keys))[0].append(end)
                    break
        return found

    def records(self, batch: Batch) -> Records:
        name, outer = batch.origin.name, self._outer_rows(batch)
        held = {}
        for row, (ends, keys) in outer.items():
            if any(map(TOTAL_WORDS.fullmatch, keys)):
                alone = replace(_part(batch, np.array([row])), skipped=0, headers=0)
                held[row] = _Suspect(alone, ends, keys, self._value(alone))
        if held:
            batch = _part(batch, np.delete(np.arange(len(batch.columns[0])), list(held)))
        records = self._kept(batch, batch.number)
        self.suspects.extend(held.values())
        self.sums[name][batch.number] = records.total + float(np.nansum([s.value for s in held.values()]))
        if outer:
            self.keyed[name].append(batch.number)
        return records

    def _kept(self, batch: Batch, place: float) -> Records:
        records = self.reader.records(batch)
        if self.reader.options.value:
            self.middle.add(batch.origin.name, records, place)
        return records

    def _value(self, row: Batch) -> float:
        if not self.reader.options.value:
            return math.nan
        values, missing, fault = self.reader.values(row)
        return math.nan if missing[0] or fault.rows[0] else float(values[0])

    def others(self, group: Group) -> list[Records]:
        """The rows held back that are no totals. Every process makes this call."""
        if not group.any(self.suspects):
            return []
        sums: dict[str, float] = defaultdict(float)
        numbers: dict[str, list[int]] = defaultdict(list)
        mine = [(name, sum(self.sums[name].values()), sorted(self.keyed[name])) for name in self.sums]
        mine = [(name, total, keyed[:1] + keyed[-1:]) for name, total, keyed in mine]
        for name, total, outer in (file for part in group.allgather(mine) for file in part):
            sums[name] += total
            numbers[name] += outer
        others, notes = [], []
        with group.agreed():
            for suspect in sorted(self.suspects, key=lambda suspect: suspect.row.number):
                name = suspect.row.origin.name
                outer_batches = {"first": min(numbers[name]), "last": max(numbers[name])}
                if ends := [end for end in suspect.ends if suspect.row.number == outer_batches[end]]:
                    place = f"the {ends[-1]} row of {name}"
                    if self._is_total(suspect, sums[name] - suspect.value):
                        notes.append(f"left out {place}, which is the total of the others")
                        continue
                    notes.append(f"kept {place}; if it is a total, {suspect.cure}")
                beside = 0.25 if "last" in suspect.ends else -0.25  # the rest of its batch
                others.append(self._kept(suspect.row, suspect.row.number + beside))
        for note in (note for part in group.allgather(notes) for note in part):
            group.say(note)
        return others

    def question_middle_rows(self, group: Group, modes: Sequence[str]) -> None:
        """Once `others` has been called. Every process makes this call."""
        matches, in_data = self.middle.matches(group)
        for name, mode, label, count, convincing in matches:
            rows = f"{count:,} row{'s' * (count != 1)} with {quoted(label)} as {modes[mode]}"
            cure = cure_for(label)
            if label in in_data:
                cure = "delete them from the file, as other rows have that label too"
            if convincing and "" not in self.reader.na:
                raise InputError(
                    f"{name} seems to hold totals: other rows add up to its {rows}. "
                    f"If such rows are totals, {cure}. If they are data, --na '' keeps them"
                )
            group.say(f"kept {rows} in {name}, to which others add up; if such rows are totals, {cure}")

    def _is_total(self, suspect: _Suspect, rest: float) -> bool:
        if not self.reader.options.value:  # rows are counted, so only the labels can tell
            return len(suspect.keys) == len(suspect.row.columns) and all(
                map(TOTAL_WORDS.fullmatch, suspect.keys)
            )
        words = list(filter(TOTAL_WORDS.fullmatch, suspect.keys))
        # A real label is often half or a third of a small table. If it has subtotals, their own sum tells.
        telling = len(words) > 1 or not EVERYDAY_WORDS.fullmatch(words[0])
        if telling and suspect.value and any(math.isclose(times * suspect.value, rest) for times in (2, 3)):
            raise suspect.row.error(
                0, f"this row looks like a total, and others like subtotals; {suspect.cure}"
            )
        return math.isclose(suspect.value, rest, rel_tol=ROUNDING)
