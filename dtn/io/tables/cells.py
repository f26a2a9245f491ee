"""From the cells of a batch of rows to labels, time bins and values."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import SKIP_CURE, Options
from dtn.io.tables import decimals
from dtn.io.tables.columns import Batch, Notation, Table
from dtn.io.tables.timestamps import PER_SECOND, Binning, Calendar

_AMBIGUOUS = r"^\s*([+-]?[1-9]\d{0,2}[.,]\d{3}\s*$|(0?[1-9]|1[0-2])[-/ ](0?[1-9]|1[0-2])[-/ ]\d\d)"


@dataclass
class Rows:
    """The usable rows of a batch."""

    number: int
    codes: list[Array]  # for each mode: time bins, or places in its `labels`
    labels: list[ArrowArray | None]
    values: Array
    left_out: Counter[str]


def decoded(column: ArrowArray) -> ArrowArray:
    """The column in a type that Arrow's functions all take. Durations become seconds."""
    if pa.types.is_dictionary(column.type):
        return decoded(column.dictionary).take(column.indices)
    kind = column.type
    if pa.types.is_float16(kind):
        return column.cast(pa.float32())
    if pa.types.is_duration(kind):
        per_second = arrow.from_numpy(np.array([PER_SECOND[kind.unit]], np.float64))[0]
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_timestamp(kind):
        return column
    return column.cast(pa.large_string())


def _among(column: ArrowArray, texts: ArrowArray) -> Array:
    return arrow.to_numpy(pc.is_in(pc.ascii_trim_whitespace(arrow.to_texts(column)), value_set=texts))


class CellReader:
    """Reads batches. Whatever one cell cannot tell is settled here once, from the table's first rows."""

    def __init__(self, table: Table, binnings: Sequence[Binning | None], options: Options) -> None:
        self.binnings, self.options, self.delimiter = binnings, options, table.delimiter
        self.na = arrow.from_texts([text.strip() for text in options.na])
        self.na_numbers = arrow.to_floats(self.na)[0]  # so that -999 also stands for -999.0
        self.blank = arrow.from_texts(["", *(text.strip() for text in options.na)])
        sample = [decoded(c) for c in table.sample()] if options.value or any(binnings) else []
        self.calendars = {m: Calendar.of(sample[m], options.day_first) for m, b in enumerate(binnings) if b}
        self.mark = options.decimal
        if options.value and not self.mark and arrow.is_text(sample[-1].type):
            self.mark = decimals.decimal_mark(sample[-1], table.delimiter)

    def _notation(self, batch: Batch) -> Notation:
        """The decimal mark and the delimiter. A later file may have been saved with others than the first."""
        if batch.notation is None or self.options.decimal:
            return self.mark, self.delimiter
        mark, delimiter = batch.notation()
        return mark or (self.mark if delimiter == self.delimiter else None), delimiter

    def _missing(self, column: ArrowArray) -> Array:
        missing = arrow.to_numpy(column.is_null(nan_is_null=True))
        return missing | _among(column, self.blank) if len(self.na) or arrow.is_text(column.type) else missing

    def _labels(self, column: ArrowArray) -> tuple[Array, ArrowArray, Array]:
        """Codes, the labels that they stand for, and which rows have none."""
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        codes, labels = arrow.to_numpy(encoded.indices), encoded.dictionary
        missing = self._missing(labels)
        if pa.types.is_integer(labels.type) and labels.type != pa.uint64():
            labels = arrow.from_numpy(arrow.to_numpy(labels).astype(np.int64))
        else:
            labels = arrow.without_nulls(arrow.to_texts(labels))
        return codes, labels, missing[codes] if missing.any() else np.zeros(len(codes), bool)

    def _values(self, column: ArrowArray, notation: Notation) -> tuple[Array, Array, Array]:
        """Values, which rows `na` calls missing, and which have no number."""
        missing = _among(column, self.na) if len(self.na) else np.zeros(len(column), bool)
        null = arrow.to_numpy(column.is_null())
        if pa.types.is_timestamp(column.type):
            return np.zeros(len(column)), missing, ~null
        if arrow.is_text(column.type):
            values, bad = decimals.read_numbers(arrow.without_nulls(column), *notation)
        else:
            values, bad = arrow.to_numpy(column).astype(np.float64), np.zeros(len(column), bool)
        values = np.where(null, np.nan, values) if column.null_count else values
        if np.isfinite(self.na_numbers).any():
            missing = missing | (np.isin(values, self.na_numbers) & ~bad)
        return values, missing, (bad | np.isnan(values)) if self.options.skip_bad_rows else bad & ~null

    def __call__(self, batch: Batch) -> Rows:
        try:
            columns = [decoded(column) for column in batch.columns]
        except pa.ArrowException as error:
            raise batch.error(0, f"a column from here on cannot be read as text: {error}") from None
        count = len(columns[0])
        codes, labels, keyless = [], [], np.zeros(count, bool)
        faults: list[tuple[Array, ArrowArray, Callable[[str], str]]] = []
        for mode, binning in enumerate(self.binnings):
            if binning is None:
                found, names, missing = self._labels(columns[mode])
            else:
                seconds = self.calendars[mode].seconds(columns[mode])
                faults.append((np.isnan(seconds), columns[mode], self.calendars[mode].complaint))
                found, names, missing = (
                    binning.bins(np.nan_to_num(seconds)),
                    None,
                    self._missing(columns[mode]),
                )
            codes.append(found)
            labels.append(names)
            keyless |= missing

        values, valueless = np.ones(count), np.zeros(count, bool)
        if self.options.value:
            last = batch.columns[-1].cast(pa.uint8()) if batch.columns[-1].type == pa.bool_() else columns[-1]
            values, valueless, bad = self._values(last, self._notation(batch))
            faults.append((bad, last, decimals.complaint))
        kept = ~(keyless | valueless)
        bad = kept & np.logical_or.reduce([np.zeros(count, bool), *(fault[0] for fault in faults)])
        if bad.any():
            self._refuse(batch, bad, faults)
            kept &= ~bad
        left_out = {
            "with an empty key": int(keyless.sum()),
            "with a missing value": int((valueless & ~keyless).sum()),
            "that could not be read": batch.skipped + int(bad.sum()),
            "equal to the header": batch.headers,
        }
        if not kept.all():
            codes, values = [column[kept] for column in codes], values[kept]
        return Rows(batch.number, codes, labels, values, Counter(left_out))

    def _refuse(
        self, batch: Batch, bad: Array, faults: Sequence[tuple[Array, ArrowArray, Callable[[str], str]]]
    ) -> None:
        """Raise for the first bad row, unless it may be skipped. An ambiguous cell never may."""
        causes: list[tuple[int, str]] = []
        for rows, column, complaint in faults:
            rows = np.flatnonzero(rows & bad)
            texts = arrow.without_nulls(arrow.to_texts(arrow.take(column, rows)))
            if self.options.skip_bad_rows:
                ambiguous = arrow.matches(texts, _AMBIGUOUS)
                rows, texts = rows[ambiguous], texts.filter(arrow.from_numpy(ambiguous))
            if len(rows):
                causes.append((int(rows[0]), complaint(texts[0].as_py())))
        if causes:
            row, cause = min(causes)
            raise batch.error(row, cause if "--" in cause else cause + SKIP_CURE)
