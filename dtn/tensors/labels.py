"""Labels: the texts by which users know the positions of a mode.

Every process makes every call on labels that are spread over processes; each may ask about different ones.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.parallel.routing import Route

_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(?:\.0+)?")
_TIME = re.compile(r"([0-9]{4}-[0-9-]{5})(?:[T ]([0-9:]{5})(:[0-9]{2})?)?")


def _respellings(text: str) -> list[str]:
    """The same label as others write it: 4 as 4.0, a time without its seconds, é as e and an accent."""
    if number := _WHOLE_NUMBER.fullmatch(text):
        spellings = [number[1], f"{number[1]}.0"]
    elif time := _TIME.fullmatch(text):
        day, minutes, seconds = time[1], time[2] or "00:00", time[3] or ":00"
        clocks = [minutes + seconds, *[minutes] * (seconds == ":00")]
        spellings = [day + mark + clock for mark in "T " for clock in clocks] + [day] * (
            clocks[0] == "00:00:00"
        )
    else:
        spellings = [unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]
    return [spelling for spelling in spellings if spelling != text]


def text_buffers(texts: Any) -> tuple[Array, Array]:
    """The bytes of an Arrow array of strings, and the offsets of the strings in them."""
    if not len(texts):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    texts = texts if str(texts.type) == "large_string" else texts.cast("large_string")
    _, offsets, data = texts.buffers()
    offsets = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    data = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]]
    return data, offsets - offsets[0] if offsets[0] else offsets


def text_array(data: Array, offsets: Array) -> Any:
    """The Arrow array of the texts `data[offsets[k] : offsets[k + 1]]`, without a copy."""
    import pyarrow as pa

    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


class Labels(ABC):
    @abstractmethod
    def texts(self, positions: Array) -> list[str]: ...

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


def decoded(data: Array, starts: Array, stops: Array) -> list[str]:
    raw = data.data
    return [
        str(raw[start:stop], "utf-8") for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
    ]


class TextLabels(Labels):
    """Distinct texts, of which each process holds a consecutive block, in process order.

    Local label k is the UTF-8 in `data[offsets[k] : offsets[k + 1]]`, which is Arrow's layout.
    """

    def __init__(self, data: Array, offsets: Array, group: Group) -> None:
        self.data, self.offsets, self.group = data, offsets, group
        self.starts = np.cumulative_sum(group.counts(len(offsets) - 1), include_initial=True)

    @classmethod
    def from_texts(cls, texts: Sequence[str], group: Group | None = None) -> "TextLabels":
        """This process's block; without a group, all the labels."""
        encoded = [text.encode() for text in texts]
        offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets, group or local())

    @classmethod
    def from_arrow(cls, block: Any, group: Group) -> "TextLabels":
        """This process's block, as an Arrow array of strings with no nulls."""
        return cls(*text_buffers(block), group)

    def to_arrow(self) -> Any:
        """This process's block, without a copy."""
        return text_array(self.data, self.offsets)

    def texts(self, positions: Array) -> list[str]:
        group = self.group
        route = Route(group, np.searchsorted(self.starts[1:-1], positions, "right"))
        rows = route.send(positions.astype(np.int64)) - self.starts[group.process]
        found = np.array(decoded(self.data, self.offsets[rows], self.offsets[rows + 1]), object)
        if route.order is None:
            return found.tolist()
        answers = group.exchange_objects(np.split(found, np.cumsum(route.arriving)[:-1]))
        return np.concatenate(answers)[np.argsort(route.order)].tolist()

    def positions(self, texts: Sequence[str]) -> Array:
        asked = self.group.allgather(list(texts))
        everyones = [text for part in asked for text in part]
        found = self._shared_positions(everyones)
        unknown = np.flatnonzero(found < 0).tolist()
        if others := [(row, spelling) for row in unknown for spelling in _respellings(everyones[row])]:
            rows, spellings = zip(*others, strict=True)
            np.maximum.at(found, list(rows), self._shared_positions(list(spellings)))
        first = sum(map(len, asked[: self.group.process]))
        return found[first : first + len(texts)]

    def _shared_positions(self, texts: list[str]) -> Array:
        """For texts that are the same on every process."""
        rows = self._rows(texts)
        return self.group.max(np.where(rows < 0, -1, rows + self.starts[self.group.process]))

    def _rows(self, texts: list[str]) -> Array:
        """Where each text is in this process's block, or -1."""
        import pyarrow.compute as pc

        found = pc.index_in(TextLabels.from_texts(texts).to_arrow(), value_set=self.to_arrow())
        return np.array([-1 if row is None else row for row in found.to_pylist()], np.int64)

    def gather(self) -> Labels:
        if self.group.size == 1:
            return self
        lengths = self.group.concatenate(np.diff(self.offsets))
        data = self.group.concatenate(self.data[self.offsets[0] : self.offsets[-1]])
        return TextLabels(data, np.cumulative_sum(lengths, include_initial=True), local())
