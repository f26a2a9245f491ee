"""Labels: the texts by which users know the positions of a mode.

Every process makes every call on labels that are spread over processes; each may ask about different ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.parallel.routing import Route


class Labels(ABC):
    @abstractmethod
    def texts(self, positions: Array) -> list[str]: ...

    @abstractmethod
    def positions(self, texts: Sequence[str]) -> Array:
        """The position of each text, or -1."""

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
        found = (int(text) - self.first if text.isdecimal() and len(text) < 21 else -1 for text in texts)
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
        block = block.cast("large_string")
        if not len(block):
            return cls.from_texts([], group)
        _, offsets, data = block.buffers()
        offsets = np.frombuffer(offsets, np.int64)[block.offset : block.offset + len(block) + 1]
        return cls(np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0], group)

    def to_arrow(self) -> Any:
        """This process's block, without a copy."""
        import pyarrow as pa

        buffers = pa.py_buffer(self.offsets), pa.py_buffer(self.data)
        return pa.LargeStringArray.from_buffers(len(self.offsets) - 1, *buffers)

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
        rows = self._rows([text for part in asked for text in part])
        found = self.group.max(np.where(rows < 0, -1, rows + self.starts[self.group.process]))
        first = sum(map(len, asked[: self.group.process]))
        return found[first : first + len(texts)]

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
