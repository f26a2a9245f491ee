"""What the user asked of a reader, and the report of the rows that it left out."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dtn.errors import InputError, flag, unknown
from dtn.parallel.group import Group
from dtn.tensors.axes import Axis, plain_axes
from dtn.tensors.entries import REPEATS

SKIP_CURE = "; --skip-bad-rows leaves such rows out"
# As programs write a missing cell.
MISSING_WORDS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "\\N")
TIME_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds", "spreadsheet")
DIALECT_OPTIONS = ("header", "delimiter", "quotes", "encoding")


def _texts(items: Any) -> tuple[str, ...]:
    """One text is a list as the command line writes it."""
    items = items.split(",") if isinstance(items, str) else items
    return tuple(map(str, items if isinstance(items, Iterable) else [items]))


def _shape(shape: Any) -> tuple[int, ...]:
    if np.ndim(shape) != 1:
        raise InputError(f"the shape must be a sequence of sizes, not {shape!r}")
    return tuple(axis.size for axis in plain_axes(shape))


def _delimiter(text: Any) -> str:
    if not isinstance(text, str) or not re.fullmatch(r'[^"\r\n\0\ud800-\udfff]+', text):
        raise InputError(f"the delimiter must be some text with no quote or line break, not {text!r}")
    return "\t" if text in ("\\t", "tab") else text  # a tab is hard to type in a shell


def _encoding(name: Any) -> str:
    try:
        "a".encode(name)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"unknown encoding {name!r}; give one of Python's names, such as cp1252") from None
    return name


def _time_format(text: Any) -> str:
    if text not in TIME_UNITS and not (isinstance(text, str) and "%" in text):
        raise unknown("time format", text, [*TIME_UNITS, "or a pattern such as %y%m%d"])
    return text


_TIDIERS: dict[str, Callable[[Any], Any]] = {
    "modes": _texts,
    "value": str,
    "na": _texts,
    "skip_bad_rows": bool,
    "shape": _shape,
    "time_format": _time_format,
    "delimiter": _delimiter,
    "quotes": bool,
    "encoding": _encoding,
}


@dataclass(frozen=True)
class Options:
    """The keywords of `dtn.read`, with lists as tuples."""

    modes: tuple[str, ...] | None = None
    value: str | None = None
    repeats: str | None = None
    transform: str | None = None
    na: tuple[str, ...] | None = None
    skip_bad_rows: bool = False
    index_base: int | None = None
    shape: tuple[int, ...] | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None
    time_format: str | None = None
    delimiter: str | None = None
    quotes: bool | None = None
    encoding: str | None = None
    usual: Mapping[str, Any] | None = None  # if the data is for a model: the keywords of that model's data

    @classmethod
    def checked(cls, keywords: Mapping[str, Any], usual: Mapping[str, Any] | None = None) -> "Options":
        """From keywords as a user gives them."""
        given = {name: setting for name, setting in keywords.items() if setting is not None}
        for name, what, choices in (
            ("repeats", "way to combine repeats", REPEATS),
            ("index_base", "index base", (0, 1)),
            ("decimal", "decimal mark", (".", ",")),
        ):
            if name in given and given[name] not in choices:
                raise unknown(what, given[name], map(repr, choices))
        tidied = {name: _TIDIERS[name](given[name]) for name in given if name in _TIDIERS}
        return cls(**{**given, **tidied}, usual=usual)

    def given(self) -> dict[str, Any]:
        """The keywords that are not at their defaults."""
        names = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        return {name: getattr(self, name) for name in names if name != "usual"}

    def or_usual(self, name: str) -> Any:
        """The user's setting, or else the one with which the model's data was read."""
        own = getattr(self, name)
        return (self.usual or {}).get(name) if own is None else own

    def allow_only(self, names: set[str], kind: str) -> None:
        """Refuse options that would have no effect on this kind of input."""
        for name, setting in self.given().items():
            if name not in {*names, "transform"}:
                negation = "no_" if setting is False and name in DIALECT_OPTIONS else ""
                raise InputError(f"{flag(negation + name)} does not apply to {kind}")


def usual_for(axes: Sequence[Axis], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords with which a model's data was read, and the order of day and month that it proved."""
    orders = {axis.day_first for axis in axes} - {None}
    return {"day_first": orders.pop() if len(orders) == 1 else None, **fitted}


def report_left_out(group: Group, left_out: Counter[str]) -> None:
    """Say how many rows were left out for each reason. Every process makes this call."""
    for reason, count in sorted(sum(group.allgather(left_out), Counter[str]()).items()):
        group.say(f"left out {count:,} row{'s' * (count != 1)} {reason}")


def quoted(text: str) -> str:
    """The user's text for a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
