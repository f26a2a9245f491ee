"""Choosing a table's columns, and the form in which every kind of table hands them over."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from dtn.errors import InputError
from dtn.parallel.group import Group

T = TypeVar("T")
Notation = tuple[str | None, str | None]  # a decimal mark and a delimiter


@dataclass
class Batch:
    """Consecutive rows of the chosen columns, each an Arrow array."""

    columns: list[Any]
    number: int  # rises through the table, whichever process reads the batch
    error: Callable[[int, str], InputError]  # for a row of the batch and a cause
    skipped: int = 0  # bad rows that are not among these
    headers: int = 0  # and copies of the header
    notation: Callable[[], Notation] | None = None  # of its own file


class Table(Protocol):
    name: str
    names: list[str] | None  # of the chosen columns, as the table spells them; None without a header
    delimiter: str | None

    def sample(self) -> list[Any]:
        """The first rows of the chosen columns, the same on every process."""

    def scan(self, group: Group, parse: Callable[[Batch], T], consume: Callable[[T], None]) -> None:
        """Consume `parse(batch)` for this process's batches, in order. Every process makes this call."""


def _plain(name: str) -> str:
    return re.sub(r"[\s_]+", " ", name).strip(' #"').casefold()


def candidates(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns of this name or, if there is none, those that differ only in letter case and spaces."""
    exact = [k for k, name in enumerate(names) if name == wanted]
    return exact or [k for k, name in enumerate(names) if _plain(name) == _plain(wanted)]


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
    others = [k for k, name in enumerate(names) if wanted[0] is None and name.strip() and k not in chosen]
    return others + chosen
