"""Cutting times into intervals, as a mode such as `time:1h` asks."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.options import Options
from dtn.io.tables.timestamps import DAY, EARLIEST, Calendar
from dtn.tensors.axes import Axis

_WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
_PARTS = {"hour": list(map(str, range(24))), "weekday": _WEEKDAYS, "month": list(map(str, range(1, 13)))}
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY}


class Binning:
    """A width such as `15min`, or a part of a time such as `weekday`. Bins are numbered from 0 up."""

    def __init__(self, name: str) -> None:
        self.name = name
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
        self._origin = EARLIEST if name.endswith("w") else EARLIEST // width * width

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
            return (seconds - EARLIEST) // DAY % 7
        months = seconds.astype("M8[s]").astype("M8[M]").astype(np.int64) + 1970 * 12
        return months % 12 if self.part else months // self.months

    def labels(self, bins: Array) -> list[str]:
        """An interval is labelled by its start."""
        if self.part:
            return [_PARTS[self.part][number] for number in bins.tolist()]
        if self.months:
            starts = (bins * self.months - 1970 * 12).astype("M8[M]")
            return starts.astype("M8[M]" if self.months % 12 else "M8[Y]").astype(str).tolist()
        unit = "s" if self.seconds % 60 else "m" if self.seconds % DAY else "D"
        return (bins * self.seconds + self._origin).astype("M8[s]").astype(f"M8[{unit}]").astype(str).tolist()

    def labels_of(self, texts: Sequence[str], seconds: Array) -> list[str | None]:
        """The label for each text of a query, which was read as these seconds; None for NaN."""
        bins, rows = np.unique(self.bins(np.nan_to_num(seconds)), return_inverse=True)
        labels = np.array(self.labels(bins), object)[rows]
        labels[np.isnan(seconds)] = None
        if self.part or self.months:  # their own labels, such as 7 and 2013, would pass for seconds
            own = {label.lower(): label for label in _PARTS.get(self.name, ())}
            years = 0 if self.months % 12 else self.months // 12
            for row in (row for row, text in enumerate(texts) if len(text) <= 4):
                is_year = years and re.fullmatch("[0-9]{4}", texts[row])
                labels[row] = (
                    f"{int(texts[row]) // years * years:04}" if is_year else own.get(texts[row].lower())
                )
        return labels.tolist()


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


def bin_labels(
    texts: Sequence[str], binning: str, usual: Mapping[str, Any] | None = None
) -> list[str | None]:
    """The label of each timestamp's interval, or None. `usual` is as in `Options`."""
    column = arrow.from_texts(texts)
    return Binning(binning).labels_of(texts, Calendar.of(column, Options(usual=usual)).seconds(column))
