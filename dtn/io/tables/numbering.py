"""Turning labels into positions, in parallel.

Each process numbers the labels that it meets. At the end the labels are sorted across the processes,
so that each holds a range of them, and each learns the positions of those that it met.
"""

from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.tables.timestamps import Calendar
from dtn.parallel.group import Group
from dtn.parallel.routing import range_bounds, range_shares
from dtn.tensors.labels import TextLabels
from dtn.tensors.ordering import run_starts
from dtn.tensors.texts import Texts

_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)  # masks for so many of a word


def _words(texts: ArrowArray, exactly: bool) -> Array | None:
    """Numbers that sort as the texts do: their first eight bytes after any start that they all share.

    If `exactly`, None unless different texts get different numbers.
    """
    packed, shared = Texts.from_arrow(texts), 0
    lengths = packed.lengths
    longest = lengths.max(initial=0)
    if longest > 8 and (not exactly or longest - lengths.min() <= 8):
        shared = len(commonprefix([end.as_py().encode() for end in pc.min_max(texts).values()]))
    if exactly and (longest - shared > 8 or not packed.data.all()):
        return None
    data = np.concatenate([packed.data, np.zeros(8, np.uint8)])
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))[packed.offsets[:-1] + shared]
    words &= _FIRST_BYTES.take(lengths - shared, mode="clip")
    return words.byteswap(inplace=True)


class Vocabulary:
    """The labels that this process has met, each with a lasting number. Integers stay so while they can."""

    def __init__(self) -> None:
        self.labels: ArrowArray = arrow.from_numpy(np.empty(0, np.int64))
        self.counts: Array = np.empty(0, np.int64)  # of the rows that have each label

    def count(self, lists: Sequence[Array]) -> None:
        """Count rows whose labels have these numbers."""
        counts = np.zeros(len(self.labels), np.int64)
        counts[: len(self.counts)] = self.counts
        for numbers in lists:
            np.add.at(counts, numbers, 1)
        self.counts = counts

    def numbers(self, lists: Sequence[ArrowArray]) -> list[Array]:
        """The number of every label in each list. The cost includes a pass over the known labels."""
        chunks = [self.labels, *lists]
        if len({chunk.type for chunk in chunks}) > 1:
            chunks = [chunk.cast(pa.large_string()) for chunk in chunks]
        labels = pa.concat_arrays(chunks)
        if not arrow.is_text(labels.type) or (words := _words(labels, exactly=True)) is None:
            self.labels, numbers = arrow.distinct(labels)
        else:
            numbers, examples = _numbered_by_sorting(words, len(self.labels))
            self.labels = arrow.take(labels, examples)
        return np.split(numbers, np.cumsum([len(chunk) for chunk in chunks]))[1:-1]


def _numbered_by_sorting(words: Array, known: int) -> tuple[Array, Array]:
    """A number for each word, and a place that holds each number. The `known` first words keep their places.

    With many labels this is faster than a hash table, which outgrows the cache.
    """
    order = np.argsort(words)
    starts = run_starts([words.take(order)])
    runs = np.empty(len(words), np.int32)
    runs[order] = np.cumsum(starts, dtype=np.int32) - 1
    numbers = np.full(np.count_nonzero(starts), -1, np.int32)
    numbers[runs[:known]] = np.arange(known)
    new = np.flatnonzero(numbers < 0)
    numbers[new] = np.arange(known, len(numbers))
    return numbers.take(runs), np.append(np.arange(known), order.compress(starts).take(new))


def sort_keys(group: Group, texts: ArrowArray, day_first: bool | None) -> Array | None:
    """The labels as numbers, if on all processes all are numbers, or all are dates that read one way.

    Every process makes this call.
    """
    texts = pc.ascii_trim_whitespace(texts)
    if not group.any(not arrow.matches(texts[:64], arrow.NUMBER).all()):
        numbers, _ = arrow.to_floats(texts)
        if not group.any(np.isnan(numbers).any()):
            return numbers
    if group.any(not arrow.matches(texts[:64], r"\d.*\d[-/.: ]|[-/., ].*\d\d").all()):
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
        group.say("dates such as 01/02/2024 sort as text, unless --day-first or --month-first is given")
    return readings[0] if len(readings) == 1 else None


def _order(texts: ArrowArray, keys: Array | None) -> Array:
    """Numbers sort far faster than texts, so texts are compared only where their keys or first bytes tie."""
    ranks: Any = _words(texts, exactly=False) if keys is None else keys
    order = np.argsort(ranks)
    ranks = ranks[order]
    same = ranks[1:] == ranks[:-1]
    if len(tied := np.flatnonzero(np.append(same, False) | np.append(False, same))):
        texts = arrow.take(texts, order[tied])
        # Equal keys come from 7 and 007, or from integers too long for a float.
        leading = [] if keys is None else [arrow.from_numpy(ranks[tied]), pc.binary_length(texts)]
        table = pa.table([*leading, texts], names=["key", "length", "text"][-1 - len(leading) :])
        within = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
        order[tied] = order[tied][arrow.to_numpy(within)]
    return order


def _shares(group: Group, texts: ArrowArray, keys: Array | None) -> Array:
    """How many of these sorted labels belong to each process."""
    if keys is None:
        return range_shares(group, len(texts), lambda row: texts[row].as_py())
    return np.diff([0, *np.searchsorted(keys, range_bounds(group, keys)), len(texts)])


def sort_labels(group: Group, texts: ArrowArray, keys: Array | None) -> tuple[TextLabels, Array]:
    """All processes' labels in order, and the positions of this one's distinct `texts` among them.

    Every process makes this call. Labels sort by `keys`, and otherwise as text.
    """
    order = _order(texts, keys)
    texts, keys = arrow.take(texts, order), None if keys is None else keys[order]
    positions = np.empty(len(order), np.int64)
    if group.size == 1:
        positions[order] = np.arange(len(order))
        return TextLabels(Texts.from_arrow(texts), group), positions

    sent = _shares(group, texts, keys)
    arriving = group.transpose(sent)
    distinct, codes = arrow.distinct(Texts.from_arrow(texts).exchanged(group, sent, arriving).to_arrow())
    if keys is not None:
        arrived, keys = group.exchange(keys, sent, arriving), np.empty(len(distinct))
        keys[codes] = arrived
    owned = _order(distinct, keys)
    labels = TextLabels(Texts.from_arrow(arrow.take(distinct, owned)), group)
    ranks = np.empty(len(owned), np.int64)
    ranks[owned] = labels.starts[group.process] + np.arange(len(owned))
    positions[order] = group.exchange(ranks[codes], arriving, sent)
    return labels, positions
