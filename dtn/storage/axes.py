"""Modes in a file: their names, their labels, and an index that finds a label without reading the rest."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from dtn.arrays import Array
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.parallel.routing import Route, part_of
from dtn.storage.checked import CheckedArray
from dtn.storage.hdf5 import Reader, Writer, expect
from dtn.tensors.axes import Axis
from dtn.tensors.labels import Labels, NumberedLabels, TextLabels, decoded


def _hashes(data: Array, offsets: Array) -> Array:
    """The CRC-32 of each label."""
    hashes = np.empty(len(offsets) - 1, np.uint32)
    for span in threads.spans(len(hashes), 1 << 16):
        ends = offsets[span.start : span.stop + 1]
        raw, ends = data[ends[0] : ends[-1]].tobytes(), (ends - ends[0]).tolist()
        hashes[span] = [zlib.crc32(raw[start:stop]) for start, stop in pairwise(ends)]
    return hashes


class IndexedLabels(TextLabels):
    """Labels in a file. Every process sees them all, so no call is collective.

    `hashes` ascend, and the label at position `hashed[k]` has the hash `hashes[k]`.
    """

    def __init__(self, data: Array, offsets: Array, hashes: Array, hashed: Array) -> None:
        self.group, self.starts = local(), np.array([0, len(hashes)])
        self._data, self._offsets = data, offsets
        self.hashes, self.hashed = hashes, hashed

    # Whoever takes all the labels gets plain arrays, checked whole.
    @cached_property
    def data(self) -> Array:  # type: ignore[override]
        return np.asarray(self._data)

    @cached_property
    def offsets(self) -> Array:  # type: ignore[override]
        return np.asarray(self._offsets)

    def texts(self, positions: Array) -> list[str]:
        rows = positions.astype(np.int64)
        starts, stops = self._offsets[rows], self._offsets[rows + 1]
        data = self._data.spans(starts, stops) if isinstance(self._data, CheckedArray) else self._data
        return decoded(data, starts, stops)

    def _rows(self, texts: list[str]) -> Array:
        wanted = np.array([zlib.crc32(text.encode(errors="surrogatepass")) for text in texts], np.uint32)
        waiting = np.argsort(wanted)
        places, found = np.searchsorted(self.hashes, wanted[waiting]), np.full(len(texts), -1)
        asked = np.array(texts, object)
        while len(waiting):  # more than once only where labels share a hash
            hit = (places < len(self.hashes)) & (self.hashes.take(places, mode="clip") == wanted[waiting])
            waiting, places = waiting[hit], places[hit]
            rows = self.hashed[places]
            same = np.array(self.texts(rows), object) == asked[waiting]
            found[waiting[same]] = rows[same]
            waiting, places = waiting[~same], places[~same] + 1
        return found


def _own_block(axis: Axis, group: Group) -> tuple[Array, Array]:
    """The bytes of this process's share of the labels, and their offsets in those bytes."""
    labels, mine = axis.labels, group.share(axis.size)
    if not isinstance(labels, TextLabels):
        labels = TextLabels.from_texts(labels.texts(np.arange(mine.start, mine.stop)), group)
    offsets = (
        labels.offsets if labels.group.size == group.size else labels.offsets[mine.start : mine.stop + 1]
    )
    return labels.data[offsets[0] : offsets[-1]], offsets - offsets[0]


def _write_labels(node: Writer, axis: Axis) -> None:
    group = node.group
    data, offsets = _own_block(axis, group)
    node.rows("text", data)
    bytes_before = group.counts(len(data))[: group.process].sum()
    node.rows("offsets", offsets[bool(group.process) :].astype(np.int64) + bytes_before)
    hashes = _hashes(data, offsets)
    positions = np.arange(len(hashes)) + group.counts(len(hashes))[: group.process].sum()
    route = Route(group, part_of(hashes.astype(np.uint64) << np.uint64(32), group.size))
    hashes, positions = route.send(hashes), route.send(positions)
    # Sorting hash and place as one number is several times quicker than a stable argsort.
    order = np.sort(hashes.astype(np.uint64) << np.uint64(32) | np.arange(len(hashes), dtype=np.uint64))
    order = order.astype(np.uint32)
    node.rows("hashes", hashes[order])
    node.rows("hashed", positions[order])


def write_axes(parent: Writer, axes: Sequence[Axis]) -> None:
    """Write the group `modes`. Every process makes this call."""
    for number, axis in enumerate(axes):
        node = parent.child(f"modes/{number}")
        first = axis.labels.first if isinstance(axis.labels, NumberedLabels) else None
        facts = {name: getattr(axis, name) for name in ("name", "size", "ordered", "binning", "day_first")}
        node.record({**facts, "first": first})
        if first is None:
            _write_labels(node, axis)


def _read_labels(node: Reader, size: int) -> Labels:
    data, offsets = node.lazy_array("text"), node.lazy_array("offsets")
    hashes, hashed = node.lazy_array("hashes", probed=True), node.lazy_array("hashed", probed=True)
    expect(offsets.shape == (size + 1,) and hashes.shape == hashed.shape == (size,), "labels are missing")
    expect(data.shape == (offsets[-1],), "the labels' text is cut short")
    return IndexedLabels(data, offsets, hashes, hashed)


def read_axes(parent: Reader) -> tuple[Axis, ...]:
    """The modes that `write_axes` wrote, with labels that are read as they are used. Not collective."""
    axes: list[Axis] = []
    while f"modes/{len(axes)}" in parent:
        node = parent.child(f"modes/{len(axes)}")
        facts = node.record()
        size, first = facts["size"], facts["first"]
        labels = _read_labels(node, size) if first is None else NumberedLabels(size, first)
        axes.append(
            Axis(facts["name"], size, labels, facts["ordered"], facts["binning"], facts.get("day_first"))
        )
    expect(axes, "it has no modes")
    return tuple(axes)
