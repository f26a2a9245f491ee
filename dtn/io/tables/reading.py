"""From a table to a tensor: some columns become modes, and the rows are counted or give values."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtn.errors import InputError
from dtn.io import sources
from dtn.io.options import DIALECT_OPTIONS, Options, report_left_out, usual_for
from dtn.io.tables.cells import CellReader, Records
from dtn.io.tables.columns import Table, is_number
from dtn.io.tables.delimited import DelimitedTable
from dtn.io.tables.frames import FrameTable, ParquetTable
from dtn.io.tables.intervals import Binning, column_of, split_mode
from dtn.io.tables.modes import label_axis, mode_names, question_missing_words, time_axis
from dtn.io.tables.numbering import Vocabulary
from dtn.io.tables.totals import Totals
from dtn.parallel.group import Group
from dtn.parallel.launch import local
from dtn.tensors.axes import Axis
from dtn.tensors.entries import Entries
from dtn.tensors.ordering import ascends
from dtn.tensors.sparse import SparseTensor
from dtn.tensors.texts import Texts

WAITING_ROWS = 1 << 21  # whose labels are numbered together


def _open(group: Group, source: Any, wanted: Sequence[str | None], options: Options) -> Table:
    """`source` is `sources.Files`, or a table in memory."""
    allowed = {"modes", "value", "repeats", "na", "skip_bad_rows", "decimal", "day_first", "time_format"}
    if not isinstance(source, sources.Files):
        options.allow_only(allowed, "a table in memory")
        return FrameTable(group, source, wanted)
    if sources.is_parquet(source[0]):
        options.allow_only(allowed, "Parquet files")
        return ParquetTable(group, source, wanted)
    options.allow_only({*allowed, *DIALECT_OPTIONS}, "a table")
    return DelimitedTable(group, source, wanted, options)


class _Collector:
    """Gathers entries, whose positions are for now time bins and this process's numbers for labels."""

    def __init__(self, binnings: Sequence[Binning | None], repeats: str | None) -> None:
        self.entries = Entries(len(binnings), repeats)
        self.vocabularies = {mode: Vocabulary() for mode, binning in enumerate(binnings) if binning is None}
        self.left_out: Counter[str] = Counter()
        self._waiting: list[Records] = []
        self._count = 0

    def add(self, records: Records) -> None:
        self.left_out += records.left_out
        self._waiting.append(records)
        self._count += len(records.values) + sum(records.left_out.values())
        # Numbering passes over the known labels, so enough rows must wait to keep the total cost linear.
        known = max((len(vocabulary.labels) for vocabulary in self.vocabularies.values()), default=0)
        if self._count >= max(WAITING_ROWS, 4 * known):
            self.flush()
            self.entries.combine_if_due()

    def flush(self) -> None:
        waiting, self._waiting, self._count = self._waiting, [], 0
        for mode, vocabulary in self.vocabularies.items():
            numbered = vocabulary.numbers([records.labels[mode] for records in waiting])
            for records, numbers in zip(waiting, numbered, strict=True):
                records.codes[mode] = numbers.view(np.uint32).take(records.codes[mode])
                records.labels[mode] = None
            vocabulary.count([records.codes[mode] for records in waiting])
        if not self.entries.count:
            self.entries.reserve(sum(len(records.values) for records in waiting))
        for records in waiting:
            self.entries.add(records.codes, records.values, records.number)


def read_table(group: Group, source: sources.Files | Any, options: Options) -> SparseTensor:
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
    names = mode_names(table, [binning for _, binning in modes])
    binnings = [Binning(binning) if binning else None for _, binning in modes]
    if options.time_format and not any(binnings):
        raise InputError("--time-format applies only to a mode that is cut into intervals, such as time:1d")

    reader = CellReader(binnings, options)
    totals = Totals(reader)
    collector = _Collector(binnings, options.repeats if options.value else "sum")
    table.scan(group, totals.records, collector.add)
    for records in totals.others(group):
        collector.add(records)
    totals.question_middle_rows(group, names)
    collector.flush()
    report_left_out(group, collector.left_out)
    entries = collector.entries
    entries.trim()
    if not group.any(entries.count):
        raise InputError(f"{table.name} holds no usable rows")

    axes = []
    for mode, (name, binning) in enumerate(zip(names, binnings, strict=True)):
        if binning:
            calendars = [notation.calendars[mode] for notation in reader.notations.values()]
            axes.append(time_axis(group, name, entries.columns[mode], binning, calendars))
            continue
        vocabulary = collector.vocabularies.pop(mode)
        if options.na is None and options.usual is None and not table.marks_missing(mode):
            question_missing_words(group, table.name, name, vocabulary)
        axes.append(label_axis(group, name, entries, mode, vocabulary, options))
    entries.tidy = ascends(entries.columns)
    return SparseTensor.from_stream(entries, axes, group)


def scan_labels(
    source: Any,
    axes: Sequence[Axis],
    consume: Callable[[list[Texts]], None],
    fitted: Mapping[str, Any],
    options: Options | None = None,
) -> None:
    """Consume each batch of a table's rows, in order, as the labels for each axis. Not collective.

    `fitted` holds the keywords with which the axes' data was read, and `options` those for this table.
    If no mode is named, no header is needed: the columns are then those of the fit.
    """
    group = local()
    source = source if sources.is_frame(source) else sources.files(group, source)
    options = replace(options or Options(), usual=usual_for(axes, fitted))
    if options.modes and len(options.modes) != len(axes):
        raise InputError(f"--modes must give a column for each of {', '.join(axis.name for axis in axes)}")

    def opened(modes: Sequence[str]) -> Table:
        return _open(group, source, [split_mode(mode)[0] for mode in modes], options)

    try:
        table = opened(options.modes or [column_of(axis) for axis in axes])
    except InputError:
        if options.modes or any(axis.name != f"mode{number}" for number, axis in enumerate(axes, 1)):
            raise
        modes = fitted.get("modes", ())
        by_number = modes and all(is_number(split_mode(mode)[0]) for mode in modes)
        table = opened(modes if by_number else [str(number + 1) for number in range(len(axes))])
    reader = CellReader([Binning(axis.binning) if axis.binning else None for axis in axes], options)
    table.scan(group, reader.keys, consume)


def read_labels(source: Any, axes: Sequence[Axis], fitted: Mapping[str, Any]) -> list[Texts]:
    """All that `scan_labels` finds."""
    batches: list[list[Texts]] = []
    scan_labels(source, axes, batches.append, fitted)
    return [Texts.joined([batch[mode] for batch in batches]) for mode in range(len(axes))]
