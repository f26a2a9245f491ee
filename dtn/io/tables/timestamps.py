"""Timestamps, and cutting them into intervals. All times are UTC unless they carry an offset."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import quoted
from dtn.tensors.axes import Axis

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # Arrow's units
_DAY = 86400
_EARLIEST, _LATEST = -62135596800, 10**11  # the year 1; and 5138, which milliseconds since 1973 exceed
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_PARTS = {"hour": list(map(str, range(24))), "weekday": _WEEKDAYS, "month": list(map(str, range(1, 13)))}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": _DAY, "w": 7 * _DAY}
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
_SHORT_DATE = r"^(?P<first>\d\d)[/.]\d\d?[/.](?P<last>\d\d?)\b"
_TIMESTAMP = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>\d{1,2}|[a-z]{3,9})(?:[-/., ] ?(?P<c>\d{1,4}))?"
    r"(?:[T ,:_]+(?P<hour>\d{1,2})(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)


def _numbers(texts: ArrowArray) -> Array:
    """Whole numbers; months' names give theirs, an empty text 0, and any other word 99."""
    encoded = pc.dictionary_encode(texts)
    months = {name[:n]: k for k, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, None)}
    words = encoded.dictionary.to_pylist()
    table = [months.get(word.lower(), 99) if word.isalpha() else int(word or 0) for word in words]
    return np.array(table, np.int64)[arrow.to_numpy(encoded.indices)]


def _written_seconds(texts: ArrowArray, day_first: bool | None) -> Array:
    """The seconds of dates and times in the usual spellings; NaN for other and for ambiguous ones."""
    seconds, found = np.full(len(texts), np.nan), pc.extract_regex(texts, _TIMESTAMP)
    rows = arrow.to_numpy(found.is_valid())
    found = found.drop_null()
    a, b, c, hour, minute, second, zone_hours, zone_minutes = (
        _numbers(found.field(name))
        for name in ("a", "b", "c", "hour", "minute", "second", "zone_hours", "zone_minutes")
    )

    def has(field: str, pattern: str) -> Array:
        return arrow.matches(found.field(field), pattern)

    year_first, a_named, b_named = has("a", r"^\d{4}$"), has("a", r"^\D"), has("b", r"^\D")
    certain = year_first | a_named | b_named
    short_year = ~year_first & has("c", r"^\d\d$")
    good = year_first | has("c", r"^\d{4}$") | (short_year & (certain | ~has("mark", "-")))
    if day_first is None:
        dotted = has("mark", r"\.")
        leads = dotted | (a > 12)
        good &= certain | leads | (b > 12) | (a == b)
    else:
        leads = np.full(len(a), day_first)
    leads = ~a_named & (b_named | leads)
    year = np.where(year_first, a, np.where(short_year, c + np.where(c < 69, 2000, 1900), c))
    month = np.where(year_first | leads, b, a)
    day = np.where(year_first, np.where(has("c", "^$"), 1, c), np.where(leads, a, b))
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1)
    twelve = has("half", ".")
    good &= (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    good &= (hour <= np.where(twelve, 12, 23)) & (minute < 60) & (second <= 60)
    hour = np.where(twelve, hour % 12 + 12 * has("half", "[pP]"), hour)
    offset = (zone_hours * 60 + zone_minutes) * np.where(has("sign", "-"), -1, 1)
    total = days.astype(np.int64) * _DAY + (hour * 60 + minute - offset) * 60 + np.minimum(second, 59)
    seconds[rows] = np.where(good, total, np.nan)
    return seconds


def _changes_most_at_the_end(texts: ArrowArray) -> bool:
    found = pc.extract_regex(texts, _SHORT_DATE).drop_null()
    first, last = (np.unique(_numbers(found.field(name))) for name in ("first", "last"))
    return len(last) > len(first) and bool(last[0] >= 1 and last[-1] <= 31)


@dataclass(frozen=True)
class Calendar:
    """How a column writes its dates, where one value cannot tell."""

    day_first: bool | None = None  # in 01/02/2024
    compact: bool = False  # 20240201 is a date, and no count of seconds
    small: bool = False  # its numbers, as seconds, all fall in 1970, and so may be something else
    year_may_lead: bool = False  # in 24/03/01, whose last part changes as days do

    @classmethod
    def of(cls, sample: ArrowArray, day_first: bool | None = None) -> "Calendar":
        """Judge by some values of the column."""
        texts = pc.utf8_trim_whitespace(arrow.to_texts(pc.unique(sample).drop_null()))
        year_may_lead = day_first is None and _changes_most_at_the_end(texts)
        if day_first is None:
            leads = arrow.matches(texts, r"^(1[3-9]|[23]\d)[-/ ]\d\d?[-/ ]\d").any()
            follows = arrow.matches(texts, r"^\d\d?[-/. ](1[3-9]|[23]\d)[-/. ]\d").any()
            day_first = bool(leads) if leads != follows else None
        numbers, filled = arrow.matches(texts, arrow.NUMBER), arrow.matches(texts, r"\d")
        if not numbers.any():
            return cls(day_first, year_may_lead=year_may_lead)
        # Half of them is enough, as 0 or 99999999 may stand for an unknown date.
        compact = bool(
            arrow.matches(texts, _COMPACT + r"(([01]\d|2[0-3])([0-5]\d){0,2})?$")[numbers].mean() >= 0.5
        )
        small = not compact and bool((np.abs(arrow.to_floats(texts)[0]) < 365 * _DAY)[filled].all())
        return cls(day_first, compact, small, year_may_lead)

    def seconds(self, column: ArrowArray) -> Array:
        """Whole seconds since 1970, or NaN. What a null gives is arbitrary."""
        kind = column.type
        if pa.types.is_timestamp(kind):
            seconds = arrow.to_numpy(column.cast(pa.int64())) // PER_SECOND[kind.unit]
        elif (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and not self.compact:
            seconds = np.floor(arrow.to_numpy(column).astype(np.float64))
        else:
            seconds = self._text_seconds(arrow.to_texts(column))
        return np.where((seconds >= _EARLIEST) & (seconds < _LATEST), seconds, np.nan)

    def _text_seconds(self, texts: ArrowArray) -> Array:
        for kind in (
            pa.timestamp("us"),
            pa.timestamp("us", "UTC"),
            *([] if self.compact else [pa.float64()]),
        ):
            with suppress(pa.ArrowInvalid):
                texts[:16].cast(kind)  # a cast that fails is slow to say so
                return self.seconds(texts.cast(kind))
        encoded = pc.dictionary_encode(texts, null_encoding="encode")
        texts = pc.utf8_trim_whitespace(arrow.without_nulls(encoded.dictionary))
        texts = pc.replace_substring_regex(texts, _COMPACT + ("T?" if self.compact else "T"), r"\1-\2-\3 ")
        numbers, no_number = arrow.to_floats(texts)
        written = _written_seconds(pc.utf8_trim_whitespace(texts), self.day_first)
        if self.year_may_lead:
            written[arrow.matches(texts, _SHORT_DATE)] = np.nan
        seconds = np.where(no_number, written, np.nan if self.compact else np.floor(numbers))
        return seconds[arrow.to_numpy(encoded.indices)]

    def complaint(self, text: str) -> str:
        """Why `text` gave no time."""
        readings = [
            Calendar(first, self.compact).seconds(arrow.from_texts([text]))[0] for first in (True, False)
        ]
        if self.year_may_lead and re.match(_SHORT_DATE, text.strip()):
            cure = "write years in full, or give --day-first or --month-first"
            return f"the date {quoted(text)} may start with its year; {cure}"
        if not np.isnan(readings).all():
            return f"the date {quoted(text)} needs --day-first or --month-first, for the whole column"
        if re.fullmatch(r"\d{12,}(\.\d*)?", text):
            return f"{quoted(text)} is too large for seconds since 1970; divide milliseconds by 1000"
        return f"{quoted(text)} is not a time, such as 2024-02-01 13:45, or seconds since 1970"


class Binning:
    """A width such as `15min`, or a part of a time such as `weekday`. Bins are numbered from 0 up."""

    def __init__(self, name: str) -> None:
        self.part = name if name in _PARTS else None
        self.months = self.seconds = 0  # the width, in one or the other
        if found := re.fullmatch(r"([1-9][0-9]{0,8})?(s|min|h|d|w|mo|y)", name):
            count, unit = int(found[1] or 1), found[2]
            self.months = count * {"mo": 1, "y": 12}.get(unit, 0)
            self.seconds = count * _SECONDS.get(unit, 0)
        elif not self.part:
            raise InputError(
                f"unknown time interval {name!r}; give a number and one of s, min, h, d, w, mo, y, "
                f"or one of {', '.join(_PARTS)}"
            )
        width = self.seconds or 1
        # Bin 0 starts by the year 1, which began on a Monday as weeks do; other widths align with 1970.
        self._origin = _EARLIEST if name.endswith("w") else _EARLIEST // width * width

    @property
    def size(self) -> int | None:
        """The number of bins, if it does not depend on the data."""
        return len(_PARTS[self.part]) if self.part else None

    def bins(self, seconds: Array) -> Array:
        seconds = seconds.astype(np.int64)
        if self.seconds:
            return (seconds - self._origin) // self.seconds
        if self.part == "hour":
            return seconds // 3600 % 24
        if self.part == "weekday":
            return (seconds - _EARLIEST) // _DAY % 7
        months = seconds.astype("M8[s]").astype("M8[M]").astype(np.int64) + 1970 * 12
        return months % 12 if self.part else months // self.months

    def labels(self, bins: Array) -> list[str]:
        """An interval is labelled by its start."""
        if self.part:
            return [_PARTS[self.part][number] for number in bins.tolist()]
        if self.months:
            starts = (bins * self.months - 1970 * 12).astype("M8[M]")
            return starts.astype("M8[M]" if self.months % 12 else "M8[Y]").astype(str).tolist()
        unit = "s" if self.seconds % 60 else "m" if self.seconds % _DAY else "D"
        return (bins * self.seconds + self._origin).astype("M8[s]").astype(f"M8[{unit}]").astype(str).tolist()


def split_mode(mode: str) -> tuple[str, str | None]:
    """The column and the binning of an entry of `modes`, such as `time:1h`."""
    column, _, binning = mode.rpartition(":")
    if column and (binning in _PARTS or re.fullmatch(r"[0-9]+[a-zA-Z]+|s|min|h|d|w|mo|y", binning)):
        return column, binning
    return mode, None


def column_of(axis: Axis) -> str:
    """The entry of `modes` that gives this axis."""
    if axis.binning is None or axis.name.endswith(f":{axis.binning}"):
        return axis.name
    return f"{axis.name}:{axis.binning}"


def bin_labels(texts: Sequence[str], binning: str, day_first: bool | None = None) -> list[str | None]:
    """The label of each timestamp's bin, or None. A label of the binning is its own."""
    rule, column = Binning(binning), arrow.from_texts(texts)
    seconds = Calendar.of(column, day_first).seconds(column)
    bins, rows = np.unique(rule.bins(np.nan_to_num(seconds)), return_inverse=True)
    labels = np.where(np.isnan(seconds), None, np.array(rule.labels(bins), object)[rows])  # type: ignore[call-overload]
    if rule.part or rule.months:  # labels such as 7 and 2013 would pass for seconds
        own = {label.lower(): label for label in _PARTS.get(binning, ())}
        for row in np.flatnonzero(arrow.matches(column, "^.{1,4}$")).tolist():
            year = rule.months and not rule.months % 12 and re.fullmatch("[0-9]{4}", texts[row])
            labels[row] = (
                f"{int(year[0]) * 12 // rule.months * rule.months // 12:04}"
                if year
                else own.get(texts[row].lower())
            )
    return labels.tolist()
