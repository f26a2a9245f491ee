"""Choosing a table's columns, and the form in which every kind of table hands them over."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from dtn.errors import InputError
from dtn.parallel.group import Group

T = TypeVar("T")

AROUND_NAMES = ' #"\ufeff'  # characters around a column's name that are no part of it
# What pandas and Dask call their column of row numbers.
_INDEX_NAME = re.compile(r"\s*|Unnamed: \d+|__index_level_\d+__|__null_dask_index__")


@dataclass
class Origin:
    """The file or table that a batch comes from."""

    name: str
    sample: Callable[[], list[Any]]  # its first rows, the same on every process
    delimiter: str | None = None


@dataclass
class Batch:
    """Consecutive rows of the chosen columns, each an Arrow array."""

    columns: list[Any]
    number: int  # rises through the table, whichever process reads the batch
    origin: Origin
    error: Callable[[int, str], InputError]  # for a row of the batch and a cause
    skipped: int = 0  # bad rows that are not among these
    headers: int = 0  # and copies of the header


class Table(Protocol):
    name: str
    names: list[str] | None  # of the chosen columns, as the table spells them; None without a header

    def marks_missing(self, column: int) -> bool:
        """Whether a missing cell of this chosen column can be told from a label such as NA."""

    def scan(self, group: Group, parse: Callable[[Batch], T], consume: Callable[[T], None]) -> None:
        """Consume `parse(batch)` for this process's batches, in order. Every process makes this call."""


def plain(name: str) -> str:
    """A column's name without the differences that people do not mean."""
    return (
        unicodedata.normalize("NFC", " ".join(name.replace("_", " ").split())).strip(AROUND_NAMES).casefold()
    )


def candidates(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns of this name or, if there is none, those that differ only in letter case and spaces."""
    if wanted not in names:
        wanted, names = plain(wanted), [plain(name).removeprefix("'") for name in names]
    return [k for k, name in enumerate(names) if name == wanted]


def is_number(wanted: str) -> bool:
    return bool(re.fullmatch("[1-9][0-9]{0,5}", wanted))


def listing(names: Sequence[str]) -> str:
    shown = [name[:40] if name.isprintable() else repr(name[:40]) for name in names if name.strip()]
    return ", ".join(shown[:100]) + ", ..." * (len(shown) > 100)


def choose(wanted: Sequence[str | None], names: Sequence[str], table: str) -> list[int]:
    """The column for each name or 1-based number. A leading None stands for all the other columns."""
    if not wanted:
        raise InputError(f"{table} is a table, so --modes must name some of its columns: {listing(names)}")
    chosen = []
    for name in (name for name in wanted if name is not None):
        found = candidates(name, names)
        if not found and is_number(name) and int(name) <= len(names):
            found = [int(name) - 1]
        if not found:
            raise InputError(f"{table} has no column {name!r}; its columns are {listing(names)}")
        if len(found) > 1:
            numbers = " and ".join(str(k + 1) for k in found)
            raise InputError(f"columns {numbers} of {table} are both called {name!r}; give one by its number")
        chosen += found
    if wanted[0] is not None:
        return chosen
    return [k for k, name in enumerate(names) if k not in chosen and not _INDEX_NAME.fullmatch(name)] + chosen
