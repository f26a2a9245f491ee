"""Modes in a file: their names, their labels, and an index that finds a label without reading the rest."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.parallel.routing import Route, part_of
from dtn.storage.checked import CheckedArray
from dtn.storage.hdf5 import Reader, Writer, expect
from dtn.tensors.axes import Axis
from dtn.tensors.labels import HashIndex, Labels, NumberedLabels, TextLabels
from dtn.tensors.texts import Texts


class IndexedLabels(TextLabels):
    """Labels in a file, with their index. Every process sees them all, so no call is collective."""

    def __init__(self, data: Array, offsets: Array, index: HashIndex) -> None:
        self.group, self.starts = local(), np.array([0, len(index.rows)])
        self._data, self._offsets, self.index = data, offsets, index

    @cached_property
    def block(self) -> Texts:  # type: ignore[override]
        """Whoever takes all the labels gets plain arrays, checked whole."""
        return Texts(np.asarray(self._data), np.asarray(self._offsets))

    def _in_rows(self, rows: Array) -> Texts:
        starts, stops = self._offsets[rows], self._offsets[rows + 1]
        data = self._data.spans(starts, stops) if isinstance(self._data, CheckedArray) else self._data
        return Texts.cut_from(data, starts, stops)


def _own_share(axis: Axis, group: Group) -> TextLabels:
    """The labels with a block on each of these processes."""
    labels, mine = axis.labels, group.share(axis.size)
    assert isinstance(labels, TextLabels)
    if labels.group.size == group.size:
        return labels
    return TextLabels(
        Texts.within(labels.block.data, labels.block.offsets[mine.start : mine.stop + 1]), group
    )


def _shared_index(labels: TextLabels) -> HashIndex:
    """This process's range of the index of all the labels."""
    group = labels.group
    if group.size == 1:
        return labels.index
    hashes = labels.block.hashes()
    route = Route(group, part_of(hashes.astype(np.uint64) << np.uint64(32), group.size))
    positions = route.send(np.arange(len(hashes)) + labels.starts[group.process])
    index = HashIndex.of(route.send(hashes))
    return HashIndex(index.hashes, positions[index.rows])


def _write_labels(node: Writer, axis: Axis) -> None:
    group, labels = node.group, _own_share(axis, node.group)
    node.rows("text", labels.block.data)
    bytes_before = group.counts(len(labels.block.data))[: group.process].sum()
    node.rows("offsets", labels.block.offsets[1:] + bytes_before if group.process else labels.block.offsets)
    index = _shared_index(labels)
    node.rows("hashes", index.hashes)
    node.rows("hashed", index.rows)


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
    return IndexedLabels(data, offsets, HashIndex(hashes, hashed))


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
