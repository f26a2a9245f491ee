"""Many texts in two arrays, as Arrow lays them out. They are moved and compared with no object for each."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from dtn.arrays import Array, joined_ranges
from dtn.kernels import sizes
from dtn.parallel import threads
from dtn.parallel.group import Group

_PIECE = 1 << 14  # texts at a time, so that temporaries stay in the cache
_WORTH_A_KERNEL = 1 << 16  # texts to hash
_WORTH_LOADING_NUMBA = 1 << 21


@dataclass(frozen=True, eq=False)
class Texts(Sequence[str]):
    """Text k is the UTF-8 in `data[offsets[k] : offsets[k + 1]]`. The int64 offsets span all the data."""

    data: Array
    offsets: Array

    @classmethod
    def of(cls, texts: Sequence[str], errors: str = "strict") -> "Texts":
        """`errors` is as in `str.encode`."""
        if isinstance(texts, Texts):
            return texts
        raw = "".join(texts).encode(errors=errors)
        parts = texts if raw.isascii() else (text.encode(errors=errors) for text in texts)
        return cls.with_lengths(np.frombuffer(raw, np.uint8), np.fromiter(map(len, parts), int, len(texts)))

    @classmethod
    def with_lengths(cls, data: Array, lengths: Array) -> "Texts":
        return cls(data, np.cumulative_sum(lengths, dtype=np.int64, include_initial=True))

    @classmethod
    def joined(cls, parts: Sequence["Texts"]) -> "Texts":
        parts = parts or [cls.of([])]
        lengths = np.concatenate([part.lengths for part in parts])
        return cls.with_lengths(np.concatenate([part.data for part in parts]), lengths)

    @classmethod
    def cut_from(cls, data: Array, starts: Array, stops: Array) -> "Texts":
        """A copy of each `data[starts[k] : stops[k]]`."""
        lengths = stops - starts
        cut = cls.with_lengths(np.empty(lengths.sum(), np.uint8), lengths)
        for span in threads.spans(len(lengths), _PIECE):
            places = joined_ranges(starts[span], lengths[span])
            cut.data[cut.offsets[span.start] : cut.offsets[span.stop]] = data.take(places)
        return cut

    @classmethod
    def from_arrow(cls, texts: Any) -> "Texts":
        """From an Arrow array of strings. What lies under a null is arbitrary."""
        if not len(texts):
            return cls.of([])
        texts = texts if str(texts.type) == "large_string" else texts.cast("large_string")
        _, offsets, data = texts.buffers()
        offsets = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
        return cls.within(np.frombuffer(data, np.uint8), offsets)

    @classmethod
    def within(cls, data: Array, offsets: Array) -> "Texts":
        """From offsets that span only some of the data."""
        return cls(data[offsets[0] : offsets[-1]], offsets - offsets[0] if offsets[0] else offsets)

    def to_arrow(self) -> Any:
        """Without a copy."""
        import pyarrow as pa

        return pa.LargeStringArray.from_buffers(
            len(self), pa.py_buffer(self.offsets), pa.py_buffer(self.data)
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Texts):
            return NotImplemented
        return np.array_equal(self.offsets, other.offsets) and np.array_equal(self.data, other.data)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: Any) -> Any:
        (text,) = self.take(np.array([range(len(self))[row]]))
        return text

    def __iter__(self) -> Iterator[str]:
        raw, bounds = self.data.tobytes(), pairwise(self.offsets.tolist())
        return iter([raw[start:stop].decode(errors="surrogatepass") for start, stop in bounds])

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def take(self, rows: Array) -> "Texts":
        return self.cut_from(self.data, self.offsets[rows], self.offsets[rows + 1])

    def matches(self, other: "Texts") -> Array:
        """Whether each text equals the other's in the same row."""
        same = self.lengths == other.lengths
        rows = np.flatnonzero(same)
        ours, theirs = (self, other) if same.all() else (self.take(rows), other.take(rows))
        same[rows[ours.rows_of(np.flatnonzero(ours.data != theirs.data))]] = False
        return same

    def rows_of(self, places: Array) -> Array:
        """The text that holds each of these bytes."""
        return np.searchsorted(self.offsets, places, "right") - 1

    def hashes(self) -> Array:
        """The CRC-32 of each text."""
        hashes = np.empty(len(self), np.uint32)
        if sizes.at_least(len(self), _WORTH_A_KERNEL if "numba" in sys.modules else _WORTH_LOADING_NUMBA):
            from dtn.kernels.checksums import crc32_of_texts

            # Read-only views of any arrays, so that one version of the kernel serves them all.
            arrays = [np.broadcast_to(array, array.shape) for array in (self.data, self.offsets)]
            crc32_of_texts(*arrays, hashes)
            return hashes
        for span in threads.spans(len(self), _PIECE):
            part = self.within(self.data, self.offsets[span.start : span.stop + 1])
            raw = part.data.tobytes()
            hashes[span] = [crc32(raw[start:stop]) for start, stop in pairwise(part.offsets.tolist())]
        return hashes

    def gathered(self, group: Group) -> "Texts":
        """Every process's texts, in process order. Every process makes this call."""
        return self.with_lengths(group.concatenate(self.data), group.concatenate(self.lengths))

    def exchanged(self, group: Group, sent: Array, arriving: Array) -> "Texts":
        """As `Group.exchange`. Every process makes this call."""
        offsets = np.cumulative_sum(group.exchange(self.lengths, sent, arriving), include_initial=True)
        data = group.exchange(self.data, _bytes_in(self.offsets, sent), _bytes_in(offsets, arriving))
        return Texts(data, offsets)


def _bytes_in(offsets: Array, counts: Array) -> Array:
    """The bytes in consecutive runs of so many texts."""
    return np.diff(offsets[np.cumulative_sum(counts, include_initial=True)])
