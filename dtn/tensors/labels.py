"""Labels: the texts by which users know the positions of a mode.

Every process makes every call on labels that are spread over processes; each may ask about different ones.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.parallel.routing import Route
from dtn.tensors.texts import Texts

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0+)?")
_TIME = re.compile(r"([0-9]{4}-[0-9-]{5})(?:[T ]([0-9:]{5})(:[0-9]{2})?)?")


def _respellings(text: str) -> list[str]:
    """The same label as others write it: 4 as 4.0, a time without its seconds, é as e and an accent."""
    if number := _WHOLE_NUMBER.fullmatch(text):
        spellings = [number[1], f"{number[1]}.0"]
    elif time := _TIME.fullmatch(text):
        day, minutes, seconds = time[1], time[2] or "00:00", time[3] or ":00"
        clocks = [minutes + seconds, *[minutes] * (seconds == ":00")]
        spellings = [day + mark + clock for mark in "T " for clock in clocks]
        if clocks[0] == "00:00:00":
            spellings.append(day)
    else:
        spellings = [unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]
    return [spelling for spelling in spellings if spelling != text]


class Labels(ABC):
    @abstractmethod
    def texts(self, positions: Array) -> list[str]: ...

    def packed(self, positions: Array) -> Texts:
        """`texts`, in the form in which many are quick to look up, send or write."""
        return Texts.of(self.texts(positions))

    @abstractmethod
    def positions(self, texts: Sequence[str]) -> Array:
        """The position of each text, or else of another spelling of it, or -1."""

    @abstractmethod
    def gather(self) -> "Labels":
        """The same labels, whole on this process."""


@dataclass(frozen=True)
class NumberedLabels(Labels):
    """Position p has the label p + first. Nothing is stored, so the mode may have any size."""

    size: int
    first: int = 0

    def texts(self, positions: Array) -> list[str]:
        return [str(position + self.first) for position in positions.tolist()]

    def positions(self, texts: Sequence[str]) -> Array:
        digits = (text.removesuffix(".0") for text in texts)
        found = (int(text) - self.first if text.isdecimal() and len(text) < 21 else -1 for text in digits)
        return np.array([p if 0 <= p < self.size else -1 for p in found], np.int64)

    def gather(self) -> Labels:
        return self


class HashIndex(NamedTuple):
    """`hashes` ascend, and the text in row `rows[k]` has the hash `hashes[k]`."""

    hashes: Array
    rows: Array

    @classmethod
    def of(cls, hashes: Array) -> "HashIndex":
        # Sorting hash and row as one number is several times quicker than a stable argsort.
        pairs = np.empty((len(hashes), 2), "<u4")
        pairs[:, 0] = np.arange(len(hashes), dtype=np.uint32)
        pairs[:, 1] = hashes
        pairs.view("<u8").sort(axis=0)
        return cls(pairs[:, 1].copy(), pairs[:, 0].astype(np.int64))


class TextLabels(Labels):
    """Distinct texts, of which each process holds a consecutive `block`, in process order."""

    def __init__(self, block: Texts, group: Group) -> None:
        self.block, self.group = block, group
        self.starts = np.cumulative_sum(group.counts(len(block)), include_initial=True)

    @classmethod
    def from_texts(cls, texts: Sequence[str], group: Group | None = None) -> "TextLabels":
        """This process's block; without a group, all the labels."""
        return cls(Texts.of(texts), group or local())

    @cached_property
    def index(self) -> HashIndex:
        """Of this process's block."""
        return HashIndex.of(self.block.hashes())

    def _in_rows(self, rows: Array) -> Texts:
        return self.block.take(rows)

    def texts(self, positions: Array) -> list[str]:
        return list(self.packed(positions))

    def packed(self, positions: Array) -> Texts:
        group, positions = self.group, positions.astype(np.int64, copy=False)
        if group.size == 1:
            return self._in_rows(positions)
        route = Route(group, np.searchsorted(self.starts[1:-1], positions, "right"))
        found = self._in_rows(route.send(positions) - self.starts[group.process])
        arrived = found.exchanged(group, route.arriving, route.sent)
        return arrived.take(route.unsorted(np.arange(len(positions))))

    def positions(self, texts: Sequence[str]) -> Array:
        everyones = Texts.of(texts, errors="surrogatepass").gathered(self.group)
        found = self._shared_positions(everyones)
        unknown = np.flatnonzero(found < 0)
        strangers = zip(unknown.tolist(), everyones.take(unknown), strict=True)
        if others := [(row, spelling) for row, text in strangers for spelling in _respellings(text)]:
            rows, spellings = zip(*others, strict=True)
            np.maximum.at(found, list(rows), self._shared_positions(Texts.of(spellings, "surrogatepass")))
        first = self.group.counts(len(texts))[: self.group.process].sum()
        return found[first : first + len(texts)]

    def _shared_positions(self, texts: Texts) -> Array:
        """For texts that are the same on every process."""
        rows = self._rows(texts)
        return self.group.max(np.where(rows < 0, -1, rows + self.starts[self.group.process]))

    def _rows(self, texts: Texts) -> Array:
        """Where each text is in this process's block, or -1."""
        (hashes, hashed), found = self.index, np.full(len(texts), -1)
        wanted, waiting = HashIndex.of(texts.hashes())
        places = np.searchsorted(hashes, wanted)
        while len(waiting) and len(hashes):  # more than once only where labels share a hash
            hit = (places < len(hashes)) & (hashes.take(places, mode="clip") == wanted)
            wanted, waiting, places = wanted[hit], waiting[hit], places[hit]
            rows = hashed[places]
            same = self._in_rows(rows).matches(texts.take(waiting))
            found[waiting[same]] = rows[same]
            wanted, waiting, places = wanted[~same], waiting[~same], places[~same] + 1
        return found

    def gather(self) -> Labels:
        return self if self.group.size == 1 else TextLabels(self.block.gathered(self.group), local())
