"""Turning labels into positions, in parallel.

Each process numbers the labels that it meets. At the end the labels are sorted across the processes,
so that each holds a range of them, and each learns the positions of those that it met.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import say
from dtn.io.tables.timestamps import Calendar
from dtn.parallel.group import Group
from dtn.parallel.routing import range_bounds
from dtn.tensors.labels import TextLabels


class Vocabulary:
    """The labels that this process has met, numbered in that order. Integers stay so while they can."""

    def __init__(self) -> None:
        self.labels: ArrowArray = arrow.from_numpy(np.empty(0, np.int64))

    def numbers(self, lists: Sequence[ArrowArray]) -> list[Array]:
        """The number of every label in each list. The cost includes a pass over the known labels."""
        chunks = [self.labels, *lists]
        if len({chunk.type for chunk in chunks}) > 1:
            chunks = [chunk.cast(pa.large_string()) for chunk in chunks]
        encoded = pc.dictionary_encode(pa.concat_arrays(chunks))
        self.labels = encoded.dictionary
        return np.split(arrow.to_numpy(encoded.indices), np.cumsum([len(chunk) for chunk in chunks]))[1:-1]


def sort_keys(group: Group, texts: ArrowArray, day_first: bool | None) -> Array | None:
    """The labels as numbers, if on all processes all are numbers, or all are dates that read one way.

    Every process makes this call.
    """
    texts = pc.ascii_trim_whitespace(texts)
    if not group.any(not arrow.matches(texts[:64], arrow.NUMBER).all()):
        numbers, _ = arrow.to_floats(texts)
        if not group.any(np.isnan(numbers).any()):
            return numbers
    if group.any(not arrow.matches(texts[:64], r"\d.*\d[-/.: ]|\d[-/., ].*\d\d").all()):
        return None  # the usual case, told quickly
    if group.any(arrow.matches(texts, arrow.NUMBER).any()):
        return None

    def dates(order: bool | None) -> Array | None:
        seconds = Calendar(order).seconds(texts)
        return None if group.any(np.isnan(seconds).any()) else seconds

    if (seconds := dates(day_first)) is not None or day_first is not None:
        return seconds
    readings = [seconds for order in (True, False) if (seconds := dates(order)) is not None]
    if len(readings) == 2:
        say(group, "dates such as 01/02/2024 sort as text, unless --day-first or --month-first is given")
    return readings[0] if len(readings) == 1 else None


def _order(texts: ArrowArray, keys: Array | None) -> Array:
    if keys is None:
        return arrow.to_numpy(pc.sort_indices(texts)).view(np.int64)
    order = np.argsort(keys)
    if (np.diff(keys[order]) > 0).all():
        return order
    # Equal keys come from 7 and 007, or from integers too long for a float.
    table = pa.table(
        [arrow.from_numpy(keys), pc.binary_length(texts), texts], names=["key", "length", "text"]
    )
    return arrow.to_numpy(pc.sort_indices(table, [(name, "ascending") for name in table.column_names])).view(
        np.int64
    )


def _shares(group: Group, texts: ArrowArray, keys: Array | None) -> Array:
    """How many of these sorted labels belong to each process."""
    if keys is not None:
        cuts = np.searchsorted(keys, range_bounds(group, keys)).tolist()
    else:
        step = max(1, group.sum(len(texts)) // (64 * group.size))
        mine = arrow.take(texts, np.arange(step * group.process // group.size, len(texts), step))
        picked = sorted(text for part in group.allgather(mine.to_pylist()) for text in part) or [""]
        bounds = [picked[p * len(picked) // group.size] for p in range(1, group.size)]
        cuts = [bisect_left(texts, bound, key=lambda text: text.as_py()) for bound in bounds]
    return np.diff([0, *cuts, len(texts)])


def sort_labels(group: Group, texts: ArrowArray, keys: Array | None) -> tuple[TextLabels, Array]:
    """All processes' labels in order, and the positions of this one's distinct `texts` among them.

    Every process makes this call. Labels sort by `keys`, and otherwise as text.
    """
    order = _order(texts, keys)
    texts, keys = arrow.take(texts, order), None if keys is None else keys[order]
    positions = np.empty(len(order), np.int64)
    if group.size == 1:
        positions[order] = np.arange(len(order))
        return TextLabels.from_arrow(texts, group), positions

    sent = _shares(group, texts, keys)
    arriving, mine = group.transpose(sent), TextLabels.from_arrow(texts, group)
    lengths = group.exchange(np.diff(mine.offsets), sent, arriving)
    sent_bytes = np.diff(mine.offsets[np.cumulative_sum(sent, include_initial=True)])
    data = group.exchange(mine.data, sent_bytes, group.transpose(sent_bytes))
    encoded = pc.dictionary_encode(arrow.from_bytes(data, np.cumulative_sum(lengths, include_initial=True)))
    distinct, codes = encoded.dictionary, arrow.to_numpy(encoded.indices)
    if keys is not None:
        arrived, keys = group.exchange(keys, sent, arriving), np.empty(len(distinct))
        keys[codes] = arrived
    owned = _order(distinct, keys)
    labels = TextLabels.from_arrow(arrow.take(distinct, owned), group)
    ranks = np.empty(len(owned), np.int64)
    ranks[owned] = labels.starts[group.process] + np.arange(len(owned))
    positions[order] = group.exchange(ranks[codes], arriving, sent)
    return labels, positions
