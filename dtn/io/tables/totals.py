"""Rows that add up the others, as spreadsheets and pivot tables have.

A first or last row is held back until its file's sum is known, and is left out if it is the total. Rows in
the middle are among the entries by then, so they are refused, with the option that leaves them out.
"""

import math
import re
import string
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import quoted
from dtn.io.tables.cells import CellReader, Records
from dtn.io.tables.columns import Batch
from dtn.parallel.group import Group

_WORDS = re.compile(
    r"\W*((grand|overall|sub)[ -]?)?"
    r"(all|overall|sum|totals?|total g.n.ral|totale|totaal|totalt|suma|soma|summa|summe|gesamt\w*|insgesamt"
    r"|razem|итого|всего|合计|总计|合計|総計|합계)\W*",
    re.IGNORECASE,
)
_INITIALS = "agiorstAGIORSTиИвВ合总総합" + string.punctuation + string.whitespace  # of those labels
_ROUNDING = 1e-3  # by which a total may differ from the sum of the rounded values
_NOTE_ROWS = 20  # that lack a key, and may lie between a total and the end of its table


@dataclass
class _Suspect:
    row: Batch
    ends: list[str]  # that it is at, in its batch: "first", "last" or both
    keys: list[str]
    value: float  # NaN if it has none

    @property
    def cure(self) -> str:
        return _cure(next(filter(_WORDS.fullmatch, self.keys)))


def _cure(label: str) -> str:
    return f"--na {quoted(label)} leaves out the rows with that label"


class _Labelled(NamedTuple):
    """The rows of a file that have one label such as Total."""

    rows: int
    total: float
    place: float  # of the batch that holds the first of them
    above: Array  # the number of rows before that row in its batch, and their sum


class _MiddleRows:
    """Tallies the rows that are kept, to tell whether those with a label such as Total add up the others."""

    def __init__(self) -> None:
        self.batches: dict[str, list[tuple[float, Array]]] = defaultdict(list)  # by file: place, rows and sum
        self.labelled: list[tuple[tuple[str, int, str], _Labelled]] = []  # by file, mode and label

    def add(self, name: str, records: Records, place: float) -> None:
        """`place` rises through the file."""
        values = np.where(np.isfinite(records.values), records.values, 0)
        self.batches[name].append((place, np.array([len(values), values.sum()])))
        for mode, (codes, labels) in enumerate(zip(records.codes, records.labels, strict=True)):
            for label, rows in _rows_by_total_word(codes, labels).items():
                above = np.array([rows[0], values[: rows[0]].sum()])
                found = _Labelled(len(rows), values[rows].sum(), place, above)
                self.labelled.append(((name, mode, label), found))

    def _sums(self, name: str, before: float) -> Array:
        """This process's rows and sum in the batches of a file that come before this place."""
        return sum((sums for place, sums in self.batches[name] if place < before), np.zeros(2))

    def totals(self, group: Group) -> list[tuple[str, str]]:
        """The file and label of each kind of row that adds up others. Every process makes this call."""
        labelled = _merged(pair for part in group.allgather(_merged(self.labelled)) for pair in part.items())
        mine = [
            [self._sums(key[0], before) for before in (its.place, math.inf)] for key, its in labelled.items()
        ]
        sums, found = group.sum(np.array(mine)), []
        of_mode: dict[tuple[str, int], float] = defaultdict(float)
        for (name, mode, _), its in labelled.items():
            of_mode[name, mode] += its.total
        for ((name, mode, label), its), (earlier, whole) in zip(labelled.items(), sums, strict=True):
            rest = whole - [its.rows, its.total]
            plain = whole[1] - of_mode[name, mode]  # with neither totals nor subtotals
            parts = [rest, (rest[0], plain)]
            if its.rows == 1:  # more rows may have been put after a total, or before one
                parts += [earlier + its.above, rest - earlier - its.above]
            else:  # subtotals may have the label of the total
                parts.append((rest[0], 2 * plain))
            if its.total and any(
                rows > 1 and math.isclose(its.total, total, rel_tol=_ROUNDING) for rows, total in parts
            ):
                found.append((name, label))
        return found


def _merged(pairs: Iterable[tuple[Any, _Labelled]]) -> dict[Any, _Labelled]:
    merged: dict[Any, _Labelled] = {}
    for key, its in pairs:
        if first := merged.get(key):
            its = first._replace(rows=first.rows + its.rows, total=first.total + its.total)
        merged[key] = its
    return merged


def _rows_by_total_word(codes: Array, labels: ArrowArray | None) -> dict[str, Array]:
    """The rows of each label such as Total. Row k has the label `labels[codes[k]]`."""
    if labels is None or not arrow.is_text(labels.type):
        return {}
    places = np.flatnonzero(arrow.may_start_with(labels, _INITIALS))
    places = places[arrow.matches(arrow.take(labels, places), f"(?i)^{_WORDS.pattern}$")]
    if not len(places):
        return {}
    words, numbers = arrow.distinct(arrow.take(labels, places))
    word_of = np.full(len(labels), -1)
    word_of[places] = numbers
    word_of = word_of[codes]
    # To Arrow's patterns, a letter of another alphabet is no part of a word.
    found = {
        word: np.flatnonzero(word_of == k)
        for k, word in enumerate(words.to_pylist())
        if _WORDS.fullmatch(word)
    }
    return {word: rows for word, rows in found.items() if len(rows)}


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
        self.middle = _MiddleRows()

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
            if any(map(_WORDS.fullmatch, keys)):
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

    def question_middle_rows(self, group: Group) -> None:
        """Once `others` has been called. Every process makes this call."""
        for name, label in self.middle.totals(group):
            cause = (
                f"{name} seems to hold totals, since its {quoted(label)} rows add up others; {_cure(label)}"
            )
            if "" not in self.reader.na:
                raise InputError(f"{cause}, and --na '' keeps them")
            group.say(cause)

    def _is_total(self, suspect: _Suspect, rest: float) -> bool:
        if not self.reader.options.value:  # rows are counted, so only the labels can tell
            return len(suspect.keys) == len(suspect.row.columns) and all(map(_WORDS.fullmatch, suspect.keys))
        if suspect.value and any(math.isclose(times * suspect.value, rest) for times in (2, 3)):
            raise suspect.row.error(
                0, f"this row looks like a total, and others like subtotals; {suspect.cure}"
            )
        return math.isclose(suspect.value, rest, rel_tol=_ROUNDING)
