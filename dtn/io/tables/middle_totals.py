"""Totals and subtotals in the middle of a table.

By the time that its sums are known, such rows are among the entries. So they can only be refused.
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


def cure_for(label: str) -> str:
    return f"--na {quoted(label)} leaves out the rows with that label"


class _Labelled(NamedTuple):
    """The rows of a file that have one label such as Total."""

    rows: int
    total: float
    place: float  # of the batch that holds the first of them
    above: Array  # the number of rows before that row in its batch, and their sum

    def adds_up_others(self, all_labelled: float, earlier: Array, whole: Array) -> bool:
        """`earlier` and `whole` are the rows and the sum of the batches before `place`, and of the file.

        `all_labelled` is the sum of the rows with any such label in this mode.
        """
        rest, above = whole - [self.rows, self.total], earlier + self.above
        plain = whole[1] - all_labelled
        parts: list[Any] = [rest, (rest[0], plain)]
        if self.rows == 1:  # more rows may have been put after a total, or before one
            parts += [above, rest - above]
        else:  # the subtotals and the total may have one label
            parts.append((rest[0], 2 * plain))
        return bool(self.total) and any(
            rows > 1 and math.isclose(self.total, total, rel_tol=ROUNDING) for rows, total in parts
        )


class MiddleRows:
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
        earlier = group.sum(np.array([self._sums(key[0], its.place) for key, its in labelled.items()]))
        whole = group.sum(np.array([self._sums(key[0], math.inf) for key in labelled]))
        of_mode: dict[tuple[str, int], float] = defaultdict(float)
        for (name, mode, _), its in labelled.items():
            of_mode[name, mode] += its.total
        return [
            (name, label)
            for ((name, mode, label), its), *sums in zip(labelled.items(), earlier, whole, strict=True)
            if its.adds_up_others(of_mode[name, mode], *sums)
        ]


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
