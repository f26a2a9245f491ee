"""From timestamps, in their many spellings, to seconds. All times are UTC unless they carry an offset."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dtn.arrays import Array
from dtn.io import arrow
from dtn.io.arrow import ArrowArray
from dtn.io.options import TIME_UNITS, Options, quoted

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # Arrow's units
DAY = 86400
EARLIEST = -62135596800  # the start of the year 1
_LATEST = 253402300800  # the end of 9999
_LARGEST_COUNT = 10**11  # of seconds: it is in 5138, and milliseconds since 1973 exceed it
_SMALL_COUNT = 10**8  # of seconds: it is in 1973, and day numbers and dates such as 230301 are below it
_SPREADSHEET_1970 = 25569  # the day number of 1 January 1970
_DISPUTED_YEARS = range(30, 69)  # spreadsheets put these in the 1900s, and C's library in the 2000s
_MONTHS = "january february march april may june july august september october november december"
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)"
_SHORT_DATE = r"^(?P<first>\d\d)[/.](?P<middle>\d\d?)[/.](?P<last>\d\d?)\b"
_TIMESTAMP = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?P<mark>[-/. ]) ?(?P<b>\d{1,2}|[a-z]{3,9})(?:[-/., ] ?(?P<c>\d{1,4}))?"
    r"(?:[T ,:_]+(?P<hour>\d{1,2})(?::?(?P<minute>\d\d)(?::?(?P<second>\d\d)(?:[.,]\d+)?)?)?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?:Z|UTC|GMT)?"
    r"(?:(?P<sign>[+-])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)


def _numbers(texts: ArrowArray) -> Array:
    """Whole numbers; months' names give theirs, an empty text 0, and any other word 99."""
    distinct, codes = arrow.distinct(texts)
    months = {name[:n]: k for k, name in enumerate(_MONTHS.split(), 1) for n in (3, 4, None)}
    words = distinct.to_pylist()
    table = [months.get(word.lower(), 99) if word.isalpha() else int(word or 0) for word in words]
    return np.array(table, np.int64)[codes]


def _written_seconds(texts: ArrowArray, day_first: bool | None, any_century: bool) -> Array:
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
    good &= ~short_year | any_century | ~np.isin(c, _DISPUTED_YEARS)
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
    total = days.astype(np.int64) * DAY + (hour * 60 + minute - offset) * 60 + np.minimum(second, 59)
    seconds[rows] = np.where(good, total, np.nan)
    return seconds


def _patterned_seconds(texts: ArrowArray, pattern: str) -> Array:
    """Arrow's own strptime would take 30 February for a day in March."""
    seconds = np.full(len(texts), np.nan)
    for row, text in enumerate(texts.to_pylist()):
        with suppress(ValueError, re.error):
            time = datetime.strptime(text, pattern)
            seconds[row] = time.replace(tzinfo=time.tzinfo or UTC).timestamp() // 1
    return seconds


def _year_may_lead(texts: ArrowArray) -> bool:
    """Whether dates such as 24/03/01 also make sense as year, month and day."""
    found = pc.extract_regex(texts, _SHORT_DATE).drop_null()
    years, months, days = (np.unique(_numbers(found.field(name))) for name in ("first", "middle", "last"))
    if not len(found) or months[-1] > 12 or days[0] < 1 or days[-1] > 31:
        return False
    # A table seldom has more years than days of the month, unless every row is a month's first day.
    return not np.isin(years, _DISPUTED_YEARS).any() and (len(days) >= len(years) or days[-1] == 1)


@dataclass(frozen=True)
class Calendar:
    """How a column writes its times, where one value cannot tell."""

    day_first: bool | None = None  # in 01/02/2024
    time_format: str | None = None  # a unit of numbers, or a pattern
    compact: bool = False  # 20240201 is a date, and no count of seconds
    least: float | None = None  # of its numbers, if they are so small that they may not be seconds
    year_may_lead: bool = False  # in 24/03/01
    any_century: bool = False  # for a year of two digits

    @classmethod
    def of(cls, sample: ArrowArray, options: Options) -> "Calendar":
        """Judge by some values of the column. Their proof yields to an option, but not to a usual one."""
        texts = pc.utf8_trim_whitespace(arrow.to_texts(pc.unique(sample).drop_null()))
        stated = cls(options.day_first, options.or_usual("time_format"))
        if options.time_format or (stated.time_format and not np.isnan(stated.seconds(texts)).all()):
            return stated
        day_first = options.day_first
        if day_first is None:
            leads = arrow.matches(texts, r"^(1[3-9]|[23]\d)[-/ ]\d\d?[-/ ]\d").any()
            follows = arrow.matches(texts, r"^\d\d?[-/. ](1[3-9]|[23]\d)[-/. ]\d").any()
            day_first = bool(leads) if leads != follows else options.or_usual("day_first")
        calendar = cls(
            day_first, year_may_lead=options.or_usual("day_first") is None and _year_may_lead(texts)
        )
        numbers = arrow.matches(texts, arrow.NUMBER)
        if not numbers.any():
            return calendar
        # Half of them is enough, as 0 or 99999999 may stand for an unknown date.
        if arrow.matches(texts, _COMPACT + r"(([01]\d|2[0-3])([0-5]\d){0,2})?$")[numbers].mean() >= 0.5:
            return replace(calendar, compact=True)
        sizes = np.abs(arrow.to_floats(texts)[0])[arrow.matches(texts, r"\d")]
        return replace(calendar, least=float(sizes.min())) if (sizes < _SMALL_COUNT).all() else calendar

    def seconds(self, column: ArrowArray) -> Array:
        """Whole seconds since 1970, or NaN. What a null gives is arbitrary."""
        kind = column.type
        if pa.types.is_timestamp(kind):
            seconds = arrow.to_numpy(column.cast(pa.int64())) // PER_SECOND[kind.unit]
        elif (pa.types.is_integer(kind) or pa.types.is_floating(kind)) and self._counts:
            seconds = self._counted_seconds(arrow.to_numpy(column))
        else:
            seconds = self._text_seconds(arrow.to_texts(column))
        return np.where((seconds >= EARLIEST) & (seconds < _LATEST), seconds, np.nan)

    @property
    def _counts(self) -> bool:
        """Whether a number counts some unit of time."""
        return not self.compact and self.time_format in (None, *TIME_UNITS)

    def _counted_seconds(self, numbers: Array) -> Array:
        if self.time_format == "spreadsheet":  # fractions of a day are saved with few digits
            return np.round((numbers.astype(np.float64) - _SPREADSHEET_1970) * DAY)
        seconds = np.floor(
            numbers.astype(np.float64) / 1000 ** TIME_UNITS.index(self.time_format or "seconds")
        )
        return np.where(seconds < _LARGEST_COUNT, seconds, np.nan)

    def _text_seconds(self, texts: ArrowArray) -> Array:
        has_pattern = self.time_format not in (None, *TIME_UNITS)
        kinds = [pa.timestamp("us"), pa.timestamp("us", "UTC"), *[pa.float64()] * self._counts]
        for kind in [] if has_pattern else kinds:
            with suppress(pa.ArrowInvalid):
                texts[:16].cast(kind)  # a cast that fails is slow to say so
                return self.seconds(texts.cast(kind))
        distinct, codes = arrow.distinct(texts)
        texts = pc.utf8_trim_whitespace(arrow.without_nulls(distinct))
        if has_pattern:
            return _patterned_seconds(texts, str(self.time_format))[codes]
        return self._spelt_seconds(texts)[codes]

    def _spelt_seconds(self, texts: ArrowArray) -> Array:
        for spelling, as_a_date in (
            (_COMPACT + ("T?" if self.compact else "T"), r"\1-\2-\3 "),
            (r"^([A-Za-z]{3,9}|\d\d?)(?:\.? |, |[-/])(\d{4})$", r"\2-\1"),  # a month: Mar 2024, 03/2024
        ):
            texts = pc.replace_substring_regex(texts, spelling, as_a_date)
        numbers, no_number = arrow.to_floats(texts)
        written = _written_seconds(pc.utf8_trim_whitespace(texts), self.day_first, self.any_century)
        if self.year_may_lead:
            written[arrow.matches(texts, _SHORT_DATE)] = np.nan
        return np.where(no_number, written, np.nan if self.compact else self._counted_seconds(numbers))

    def reads_otherwise(self, texts: ArrowArray) -> Array:
        """Whether each text is a date with its day or its month first, in some century."""
        calendars = [Calendar(first, None, self.compact, any_century=True) for first in (True, False)]
        readable = ~np.isnan([calendar.seconds(texts) for calendar in calendars]).all(axis=0)
        return np.logical_and(readable, self.time_format is None)

    def complaint(self, text: str) -> str:
        """Why `text` gave no time."""
        column = arrow.from_texts([text])
        if self.time_format:
            return f"{quoted(text)} is not a time in the format {self.time_format!r}"
        if self.year_may_lead and re.match(_SHORT_DATE, text.strip()):
            cure = "give --day-first or --month-first, or a pattern, as in --time-format %y/%m/%d"
            return f"the date {quoted(text)} may start with its year; {cure}"
        if not np.isnan(replace(self, any_century=True).seconds(column)[0]):
            cure = "write years in full (with a --time-format, %y runs from 1969 to 2068)"
            return f"the year of {quoted(text)} may be in the 1900s or the 2000s; {cure}"
        if self.reads_otherwise(column)[0]:
            return f"the date {quoted(text)} needs --day-first or --month-first, for the whole column"
        if re.fullmatch(r"\d{12,}(\.\d*)?", text):
            return f"{quoted(text)} is too large for seconds since 1970; try --time-format milliseconds"
        return f"{quoted(text)} is not a time, such as 2024-02-01 13:45, or seconds since 1970"
