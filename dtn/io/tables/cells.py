"""From the cells of a batch of rows to labels, time bins and values."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import SKIP_CURE, Options
from dtn.io.tables import decimals
from dtn.io.tables.columns import Batch, Origin
from dtn.io.tables.intervals import Binning
from dtn.io.tables.timestamps import PER_SECOND, Calendar
from dtn.tensors.texts import Texts

_PROBED_ROWS = 8192  # that tell whether a column's labels repeat


@dataclass
class Records:
    """The usable rows of a batch."""

    number: int
    codes: list[Array]  # for each mode: time bins, or places in its `labels`
    labels: list[ArrowArray | None]
    values: Array
    left_out: Counter[str]
    total: float  # of the values, with those of the rows that have no key


@dataclass
class Notation:
    """What one cell cannot tell, as the first rows of its file show it."""

    calendars: dict[int, Calendar]  # of each mode that is cut into intervals
    decimal: str | None


class _Fault(NamedTuple):
    rows: Array
    column: ArrowArray
    complaint: Callable[[str], str]
    is_question: Callable[[ArrowArray], Array]  # for the texts that an option would settle


def _uuid_texts(column: ArrowArray) -> ArrowArray:
    encoded = pc.dictionary_encode(column.view(pa.binary(16)))
    texts = arrow.from_texts([str(UUID(bytes=raw)) for raw in encoded.dictionary.to_pylist()])
    return texts.take(encoded.indices)


def decoded(column: ArrowArray) -> ArrowArray:
    """The column as numbers, timestamps or texts, which Arrow's functions all take. Durations are seconds."""
    if pa.types.is_dictionary(column.type):
        return decoded(column.dictionary).take(column.indices)
    kind = column.type
    if getattr(kind, "storage_type", kind) == pa.binary(16):
        return _uuid_texts(column)
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if pa.types.is_duration(kind):
        per_second = arrow.from_numpy(np.array([PER_SECOND[kind.unit]], np.float64))[0]
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return column
    return column.cast(pa.large_string())


def label_texts(column: ArrowArray) -> ArrowArray:
    return arrow.composed(arrow.without_nulls(arrow.to_texts(column)))


def _decoded_columns(batch: Batch) -> list[ArrowArray]:
    try:
        return [decoded(column) for column in batch.columns]
    except pa.ArrowException as error:
        raise batch.error(0, f"a column from here on cannot be read as text: {error}") from None


class CellReader:
    """Reads the batches of a table, whose last column holds the values if the options name one."""

    def __init__(self, binnings: Sequence[Binning | None], options: Options) -> None:
        self.binnings = binnings
        self.options = options
        self.na = [text.strip() for text in options.na or ()]
        self.na_numbers = arrow.to_floats(arrow.from_texts(self.na))[0]  # -999 also stands for -999.0
        self.notations: dict[str, Notation] = {}  # of each file that this process has met
        self._repeats: dict[int, bool] = {}  # whether the first labels of each mode do

    def _notation(self, origin: Origin) -> Notation:
        if origin.name not in self.notations:
            sample = origin.sample()
            timed = [mode for mode, binning in enumerate(self.binnings) if binning]
            calendars = {
                mode: Calendar(time_format="seconds")
                if pa.types.is_duration(sample[mode].type)
                else Calendar.of(decoded(sample[mode]), self.options)
                for mode in timed
            }
            mark = None
            if self.options.value and arrow.is_text((values := decoded(sample[-1])).type):
                mark = decimals.decimal_mark(arrow.without_nulls(values), origin.delimiter)
            self.notations[origin.name] = Notation(calendars, mark)
        return self.notations[origin.name]

    def _decimal_mark(self, texts: ArrowArray, origin: Origin) -> str | None:
        if self.options.decimal or decimals.is_plain(texts):
            return self.options.decimal or "."
        proven = self._notation(origin).decimal or decimals.decimal_mark(texts, origin.delimiter)
        return proven or self.options.or_usual("decimal")

    def _is_na(self, column: ArrowArray) -> Array:
        return arrow.among(arrow.to_texts(column), self.na) if self.na else np.zeros(len(column), bool)

    def missing(self, column: ArrowArray) -> Array:
        """Which cells give no key."""
        missing = arrow.to_numpy(column.is_null(nan_is_null=True))
        if arrow.is_text(column.type):
            return missing | arrow.among(column, ["", *self.na])
        return missing | self._is_na(column)

    def _labels(self, column: ArrowArray, mode: int) -> tuple[Array, ArrowArray, Array]:
        """Codes, the labels that they stand for, and which rows have none."""
        is_whole = pa.types.is_integer(column.type) and column.type != pa.uint64()
        is_plain = arrow.is_text(column.type) or (is_whole and not self.na)
        if mode not in self._repeats:
            self._repeats[mode] = 2 * len(pc.unique(column[:_PROBED_ROWS])) <= _PROBED_ROWS
        # Labels are numbered again for the whole table, so numbering them here pays only if they repeat.
        if is_plain and not self._repeats[mode]:
            codes, labels, missing = np.arange(len(column), dtype=np.int32), column, self.missing(column)
        else:
            labels, codes = arrow.distinct(column)
            missing = self.missing(labels)
            missing = missing[codes] if missing.any() else np.zeros(len(codes), bool)
        if is_whole:
            return codes, arrow.from_numpy(arrow.to_numpy(labels).astype(np.int64)), missing
        return codes, label_texts(labels), missing

    def _times(self, column: ArrowArray, origin: Origin, mode: int) -> tuple[Array, _Fault]:
        calendar = self._notation(origin).calendars[mode]
        seconds = calendar.seconds(column)
        return seconds, _Fault(np.isnan(seconds), column, calendar.complaint, calendar.reads_otherwise)

    def values(self, batch: Batch) -> tuple[Array, Array, _Fault]:
        """The values, which rows `na` calls missing, and which have no number."""
        column, delimiter = batch.columns[-1], batch.origin.delimiter
        column = column.cast(pa.uint8()) if column.type == pa.bool_() else decoded(column)
        null, missing = arrow.to_numpy(column.is_null()), self._is_na(column)
        if pa.types.is_timestamp(column.type):
            values, bad = np.zeros(len(column)), ~null
        elif arrow.is_text(column.type):
            texts = arrow.without_nulls(column)
            values, bad = decimals.read_numbers(texts, self._decimal_mark(texts, batch.origin))
        else:
            values, bad = arrow.to_numpy(column).astype(np.float64), np.zeros(len(column), bool)
        values = np.where(null, np.nan, values) if column.null_count else values
        if delimiter is not None:  # in a text file, a null is R's NA
            missing |= null
        if np.isfinite(self.na_numbers).any():
            missing |= np.isin(values, self.na_numbers) & ~bad
        bad = (bad | np.isnan(values)) if self.options.skip_bad_rows else bad & ~null
        return values, missing, _Fault(bad, column, decimals.complaint, decimals.reads_two_ways)

    def records(self, batch: Batch) -> Records:
        columns = _decoded_columns(batch)
        count = len(columns[0])
        codes, labels, faults = [], [], []
        keyless = np.zeros(count, bool)
        for mode, (binning, column) in enumerate(zip(self.binnings, columns, strict=False)):
            if binning is None:
                found, names, missing = self._labels(column, mode)
            else:
                seconds, fault = self._times(column, batch.origin, mode)
                faults.append(fault)
                found, names, missing = binning.bins(np.nan_to_num(seconds)), None, self.missing(column)
            codes.append(found)
            labels.append(names)
            keyless |= missing

        values, valueless, total = np.ones(count), np.zeros(count, bool), 0.0
        if self.options.value:
            values, valueless, fault = self.values(batch)
            faults.append(fault)
            with np.errstate(over="ignore"):
                total = float(values.sum(where=np.isfinite(values) & ~(valueless | fault.rows)))
        kept = ~(keyless | valueless)
        bad = kept & np.logical_or.reduce([np.zeros(count, bool), *(fault.rows for fault in faults)])
        if bad.any():
            _refuse(batch, bad, faults, only_questions=self.options.skip_bad_rows)
            kept &= ~bad
        left_out = {
            "with an empty key": int(keyless.sum()),
            "with a missing value": int((valueless & ~keyless).sum()),
            "that could not be read": batch.skipped + int(bad.sum()),
            "equal to the header": batch.headers,
        }
        if not kept.all():
            codes, values = [column[kept] for column in codes], values[kept]
        return Records(batch.number, codes, labels, values, Counter(left_out), total)

    def keys(self, batch: Batch) -> list[Texts]:
        """Every row's label in each mode. An empty cell gives "", and a time the label of its interval."""
        keys = []
        for mode, (binning, column) in enumerate(zip(self.binnings, _decoded_columns(batch), strict=True)):
            texts = label_texts(column)
            if binning is not None:
                (seconds, fault), missing = self._times(column, batch.origin, mode), self.missing(column)
                _refuse(batch, ~missing, [fault], only_questions=True)
                texts = _intervals(binning, texts, np.where(missing, np.nan, seconds))
            keys.append(Texts.from_arrow(texts))
        return keys


def _intervals(binning: Binning, texts: ArrowArray, seconds: Array) -> ArrowArray:
    """The label of each time's interval. A text that is no time stays."""
    distinct, codes = arrow.distinct(texts)
    spellings, their_seconds = distinct.to_pylist(), np.empty(len(distinct))
    their_seconds[codes] = seconds
    found = binning.labels_of(spellings, their_seconds)
    labels = [label or text for label, text in zip(found, spellings, strict=True)]
    return arrow.take(arrow.from_texts(labels), codes)


def _refuse(batch: Batch, among: Array, faults: Sequence[_Fault], only_questions: bool) -> None:
    """Raise for the first faulty row among these. A cell that reads two ways may never be passed over."""
    causes: list[tuple[int, str]] = []
    for fault in faults:
        rows = np.flatnonzero(fault.rows & among)
        texts = arrow.without_nulls(arrow.to_texts(arrow.take(fault.column, rows)))
        refused = np.flatnonzero(fault.is_question(texts)) if only_questions else range(len(rows))
        if len(refused):
            causes.append((int(rows[refused[0]]), fault.complaint(texts[int(refused[0])].as_py())))
    if causes:
        row, cause = min(causes)
        raise batch.error(row, cause if only_questions or "--" in cause else cause + SKIP_CURE)
