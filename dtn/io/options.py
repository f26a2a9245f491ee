"""What the user asked of a reader, and the report of the rows that it left out."""

import logging
from collections import Counter
from dataclasses import dataclass, fields

from dtn.errors import InputError
from dtn.parallel.group import Group

SKIP_CURE = "; --skip-bad-rows leaves such rows out"


@dataclass(frozen=True)
class Options:
    """The keywords of `dtn.read`, with lists as tuples."""

    modes: tuple[str, ...] | None = None
    value: str | None = None
    repeats: str | None = None
    na: tuple[str, ...] = ()
    skip_bad_rows: bool = False
    index_base: int | None = None
    shape: tuple[int, ...] | None = None
    header: bool | None = None
    decimal: str | None = None
    day_first: bool | None = None

    def allow_only(self, names: set[str], kind: str) -> None:
        """Refuse options that would have no effect on this kind of input."""
        for field in fields(self):
            if field.name not in names and getattr(self, field.name) != field.default:
                raise InputError(f"--{field.name.replace('_', '-')} does not apply to {kind}")


def say(group: Group, message: str) -> None:
    if group.process == 0:
        logging.getLogger("dtn").warning(message)


def report_left_out(group: Group, left_out: Counter[str]) -> None:
    """Say how many rows were left out for each reason. Every process makes this call."""
    for reason, count in sorted(sum(group.allgather(left_out), Counter[str]()).items()):
        say(group, f"left out {count:,} row{'s' * (count != 1)} {reason}")


def quoted(text: str) -> str:
    """The user's text for a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
