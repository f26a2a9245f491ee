"""Totals and subtotals in the middle of a table.

By the time that its sums are known, such rows are among the entries. So they can only be refused.
Real labels such as ALL add up others by chance, so a refusal needs a match that chance does not explain.
"""

import math
import re
import string
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import quoted
from dtn.io.tables.cells import Records
from dtn.parallel.group import Group

TOTAL_WORDS = re.compile(
    r"\W*((grand|overall|sub)[ -]?)?"
    r"(all|overall|sum|totals?|total g.n.ral|totale|totaal|totalt|suma|soma|summa|summe|gesamt\w*|insgesamt"
    r"|razem|итого|всего|合计|总计|合計|総計|합계)\W*",
    re.IGNORECASE,
)
_INITIALS = "agiorstAGIORSTиИвВ合总総합" + string.punctuation + string.whitespace  # of those labels
ROUNDING = 1e-3  # by which a total may differ from the sum of the rounded values
EVERYDAY_WORDS = re.compile(r"all|overall|sum|totals?|ALL|SUM|(?i:suma|soma)")  # common in real data too
_ROWS_FOR_EACH = 1.75  # a total adds up two rows or more, of which a few may be absent
_FEWEST_ROWS, _FEWEST_FOR_EVERYDAY = 3, 12  # that must add up
_RARE_SUM = 1000  # whole numbers seldom meet by chance from here on, however few they are


def cure_for(label: str) -> str:
    return f"--na {quoted(label)} leaves out every row with that label, in any column"


class Match(NamedTuple):
    """The rows of a file with one label in one mode, which add up others."""

    name: str
    mode: int
    label: str
    rows: int
    convincing: bool


class _Labelled(NamedTuple):
    """The rows of a file that have one label such as Total."""

    rows: int
    total: float
    place: float  # of the batch that holds the first of them
    above: Array  # the `_tally` of the rows before that row in its batch

    def _parts(self, all_labelled: float, earlier: Array, whole: Array) -> list[Any]:
        """The number and the sum of each set of rows that these might add up."""
        rest, above = whole[:2] - [self.rows, self.total], (earlier + self.above)[:2]
        plain = whole[1] - all_labelled
        parts: list[Any] = [rest, (rest[0], plain)]
        if self.rows == 1:  # more rows may have been put after a total, or before one
            return [*parts, above, rest - above]
        return [*parts, (rest[0], 2 * plain)]  # the subtotals and the total may have one label

    def rows_added_up(self, all_labelled: float, earlier: Array, whole: Array) -> int:
        """`earlier` and `whole` are the tallies of the batches before `place`, and of the file.

        `all_labelled` is the sum of the rows with any such label in this mode.
        """
        tolerance = ROUNDING if whole[2] else 1e-14  # whole numbers add up exactly
        counts = [
            int(rows)
            for rows, total in self._parts(all_labelled, earlier, whole)
            if self.total and math.isclose(self.total, total, rel_tol=tolerance)
        ]
        return max(counts, default=0)


def _tally(values: Array) -> Array:
    """The number of values, their sum, and how many have a fraction."""
    return np.array([len(values), values.sum(), np.count_nonzero(values != np.rint(values))])


class MiddleRows:
    """Tallies the rows that are kept, to tell whether those with a label such as Total add up the others."""

    def __init__(self) -> None:
        self.batches: dict[str, list[tuple[float, Array]]] = defaultdict(list)  # by file: place and tally
        self.labelled: list[tuple[tuple[str, int, str], _Labelled]] = []  # by file, mode and label

    def add(self, name: str, records: Records, place: float) -> None:
        """`place` rises through the file."""
        values = np.where(np.isfinite(records.values), records.values, 0)
        self.batches[name].append((place, _tally(values)))
        for mode, (codes, labels) in enumerate(zip(records.codes, records.labels, strict=True)):
            for label, rows in _rows_by_total_word(codes, labels).items():
                found = _Labelled(len(rows), values[rows].sum(), place, _tally(values[: rows[0]]))
                self.labelled.append(((name, mode, label), found))

    def _sums(self, name: str, before: float) -> Array:
        """This process's tally of the batches of a file that come before this place."""
        return sum((sums for place, sums in self.batches[name] if place < before), np.zeros(3))

    def matches(self, group: Group) -> tuple[list[Match], set[str]]:
        """The rows that add up others, and the labels that also have rows which do not.

        Every process makes this call.
        """
        labelled = _merged(pair for part in group.allgather(_merged(self.labelled)) for pair in part.items())
        earlier = group.sum(np.array([self._sums(key[0], its.place) for key, its in labelled.items()]))
        whole = group.sum(np.array([self._sums(key[0], math.inf) for key in labelled]))
        of_mode: dict[tuple[str, int], float] = defaultdict(float)
        for (name, mode, _), its in labelled.items():
            of_mode[name, mode] += its.total
        matches, in_data = [], set()
        for ((name, mode, label), its), before, tally in zip(labelled.items(), earlier, whole, strict=True):
            added = its.rows_added_up(of_mode[name, mode], before, tally)
            # Subtotals and their total, under one label, are one row more than the sets that they add up.
            if added < max(_ROWS_FOR_EACH * (its.rows - 1), its.rows + 1):
                in_data.add(label)
                continue
            rare = not tally[2] and abs(its.total) >= _RARE_SUM
            fewest = _FEWEST_FOR_EVERYDAY if EVERYDAY_WORDS.fullmatch(label) else _FEWEST_ROWS
            matches.append(Match(name, mode, label, its.rows, rare or added >= fewest))
        return matches, in_data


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
    places = places[arrow.matches(arrow.take(labels, places), f"(?i)^{TOTAL_WORDS.pattern}$")]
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
        if TOTAL_WORDS.fullmatch(word)
    }
    return {word: rows for word, rows in found.items() if len(rows)}
