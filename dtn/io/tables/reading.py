"""From a table to a tensor: some columns become modes, and the rows are counted or give values."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io import arrow, sources
from dtn.io.options import Options, report_left_out, say
from dtn.io.tables.cells import CellReader, Rows, decoded
from dtn.io.tables.columns import Table, is_number
from dtn.io.tables.delimited import DelimitedTable
from dtn.io.tables.frames import FrameTable, ParquetTable
from dtn.io.tables.numbering import Vocabulary, sort_keys, sort_labels
from dtn.io.tables.timestamps import Binning, bin_labels, column_of, split_mode
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.tensors.axes import MAX_ORDER, Axis
from dtn.tensors.entries import Entries, position_type
from dtn.tensors.labels import TextLabels
from dtn.tensors.ordering import ascends, take
from dtn.tensors.sparse import SparseTensor

MAX_INTERVALS = 10**7
WAITING_ROWS = 1 << 21  # whose labels are numbered together


def _open(group: Group, source: Any, wanted: Sequence[str | None], options: Options) -> Table:
    """`source` is a list of files, or a table in memory."""
    allowed = {"modes", "value", "repeats", "na", "skip_bad_rows", "decimal", "day_first"}
    if not isinstance(source, list):
        options.allow_only(allowed, "a table in memory")
        return FrameTable(group, source, wanted)
    if sources.is_parquet(source[0]):
        options.allow_only(allowed, "Parquet files")
        return ParquetTable(group, source, wanted)
    options.allow_only({*allowed, "header"}, "a table")
    return DelimitedTable(group, source, wanted, options)


class _Collector:
    """Gathers entries, whose positions are for now time bins and this process's numbers for labels."""

    def __init__(self, binnings: Sequence[Binning | None], repeats: str | None) -> None:
        self.entries = Entries(len(binnings), repeats)
        self.vocabularies = {mode: Vocabulary() for mode, binning in enumerate(binnings) if binning is None}
        self.left_out: Counter[str] = Counter()
        self._waiting: list[Rows] = []
        self._count = 0

    def add(self, rows: Rows) -> None:
        self.left_out += rows.left_out
        self._waiting.append(rows)
        self._count += len(rows.values) + sum(rows.left_out.values())
        # Numbering passes over the known labels, so enough rows must wait to keep the total cost linear.
        known = max((len(vocabulary.labels) for vocabulary in self.vocabularies.values()), default=0)
        if self._count >= max(WAITING_ROWS, 4 * known):
            self.flush()
            self.entries.combine_if_due()

    def flush(self) -> None:
        waiting, self._waiting, self._count = self._waiting, [], 0
        for mode, vocabulary in self.vocabularies.items():
            for rows, numbers in zip(
                waiting, vocabulary.numbers([r.labels[mode] for r in waiting]), strict=True
            ):
                rows.codes[mode], rows.labels[mode] = numbers.view(np.uint32).take(rows.codes[mode]), None
        for rows in waiting:
            self.entries.add(rows.codes, rows.values, rows.number)


def _label_axis(group: Group, name: str, entries: Entries, mode: int, met: Any, options: Options) -> Axis:
    """Sort the labels, and turn the mode's numbers into positions."""
    used = np.zeros(len(met), bool)  # a label that was only in rows left out gets no position
    for span in threads.spans(entries.count, 1 << 16):
        used[entries.columns[mode][span]] = True
    texts = arrow.to_texts(met.filter(arrow.from_numpy(used)))
    keys = sort_keys(group, texts, options.day_first)
    labels, positions = sort_labels(group, texts, keys)
    size = int(labels.starts[-1])
    by_number: Array = np.zeros(len(met), position_type(size))
    by_number[used] = positions
    entries.columns[mode] = take(by_number, entries.columns[mode])
    if group.any(arrow.matches(texts, r"^ | $").any()):
        say(group, f"some labels of {name} start or end with a space, and are kept so")
    return Axis(name, size, labels, ordered=keys is not None)


def _time_axis(group: Group, name: str, entries: Entries, mode: int, binning: str, small: bool) -> Axis:
    """Every interval from the first to the last gets a position, with rows or without."""
    rule, bins = Binning(binning), entries.columns[mode]
    first, last = group.min(int(bins.min()) if len(bins) else 2**62), group.max(int(bins.max(initial=0)))
    if small and first == last:
        raise InputError(
            f"numbers are read as seconds since 1970, so every {name} falls in one interval; leave out "
            f"':{binning}' to keep them as labels, or save a spreadsheet's day numbers as dates"
        )
    first, size = (0, rule.size) if rule.size else (first, last - first + 1)
    if size > MAX_INTERVALS:
        start, end = rule.labels(np.array([first, first + size - 1]))
        raise InputError(
            f"{name} runs from {start} to {end}, which is {size:,} intervals of {binning}; "
            f"the limit is {MAX_INTERVALS:,}, so choose wider ones"
        )
    if small:
        say(group, f"the numbers in {name} are small, but are read as seconds since 1970")
    if len(bins):
        bins -= first
    mine = group.share(size)
    labels = TextLabels.from_texts(rule.labels(first + np.arange(mine.start, mine.stop)), group)
    return Axis(name, size, labels, ordered=True, binning=binning)


def _mode_names(table: Table, binnings: Sequence[str | None]) -> list[str]:
    """A mode is named after its column, with its binning if the column gives several modes."""
    columns = table.names[: len(binnings)] if table.names else [""] * len(binnings)
    names = [
        f"{column}:{binning}"
        if column and binning and columns.count(column) > 1
        else column or f"mode{number}"
        for number, (column, binning) in enumerate(zip(columns, binnings, strict=True), 1)
    ]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the modes of {table.name} must differ, but two are called {twice[0]!r}")
    if not 2 <= len(names) <= MAX_ORDER:
        raise InputError(f"a tensor must have 2 to {MAX_ORDER} modes, not {len(names)}")
    return names


def read_table(group: Group, source: list[Path] | Any, options: Options) -> SparseTensor:
    """Every process makes this call."""
    modes = [split_mode(mode) for mode in options.modes or ()]
    wanted: list[str | None] = [column for column, _ in modes]
    if options.value:
        wanted = [*(wanted or [None]), options.value]
    elif options.repeats not in (None, "sum"):
        raise InputError(f"--repeats {options.repeats} needs --value; without it, rows are counted")
    table = _open(group, source, wanted, options)
    if not modes:  # all columns but the value's; name them, as files may differ in their order
        modes = [(name, None) for name in (table.names or [])[:-1]]
        table = _open(group, source, [*(name for name, _ in modes), options.value], options)
    names = _mode_names(table, [binning for _, binning in modes])
    binnings = [Binning(binning) if binning else None for _, binning in modes]
    with group.agreed():
        reader = CellReader(table, binnings, options)
    collector = _Collector(binnings, options.repeats if options.value else "sum")
    table.scan(group, reader, collector.add)
    collector.flush()
    report_left_out(group, collector.left_out)

    entries = collector.entries
    entries.trim()
    if not group.any(entries.count):
        raise InputError(f"{table.name} holds no usable rows")
    axes = [
        _time_axis(group, name, entries, mode, binning, reader.calendars[mode].small)
        if binning
        else _label_axis(group, name, entries, mode, collector.vocabularies.pop(mode).labels, options)
        for mode, (name, (_, binning)) in enumerate(zip(names, modes, strict=True))
    ]
    entries.tidy = ascends(entries.columns)
    return SparseTensor.from_stream(entries, axes, group)


def scan_labels(
    source: Any,
    axes: Sequence[Axis],
    consume: Callable[[list[list[str]]], None],
    fitted: Mapping[str, Any],
) -> None:
    """Consume each batch of a table's rows, in order, as a list of labels for each axis. Not collective.

    An empty cell gives "", and a time the label of its bin. If no mode is named, no header is needed:
    the columns are then those of `fitted`, the options with which the axes' data was read.
    """
    group = local()
    source = source if sources.is_frame(source) else sources.files(group, source)
    try:
        columns = [split_mode(column_of(axis))[0] if axis.binning else axis.name for axis in axes]
        table = _open(group, source, columns, Options())
    except InputError:
        if any(axis.name != f"mode{number}" for number, axis in enumerate(axes, 1)):
            raise
        columns = [split_mode(mode)[0] for mode in fitted.get("modes", ())]
        if not columns or not all(map(is_number, columns)):
            columns = [str(number + 1) for number in range(len(axes))]
        table = _open(group, source, columns, Options())

    def labels(axis: Axis, column: Any) -> list[str]:
        texts = arrow.without_nulls(arrow.to_texts(decoded(column))).to_pylist()
        if axis.binning is None:
            return texts
        return [
            found or text
            for found, text in zip(
                bin_labels(texts, axis.binning, fitted.get("day_first")), texts, strict=True
            )
        ]

    table.scan(group, lambda batch: list(map(labels, axes, batch.columns)), consume)


def read_labels(source: Any, axes: Sequence[Axis], fitted: Mapping[str, Any]) -> list[list[str]]:
    """All that `scan_labels` finds."""
    batches: list[list[list[str]]] = []
    scan_labels(source, axes, batches.append, fitted)
    return [[label for batch in batches for label in batch[mode]] for mode in range(len(axes))]
