"""The error for bad input, and its common forms."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from dtn.terminal import inert


class InputError(ValueError):
    """Bad input or usage. A call that every process makes raises it on every process.

    >>> model.predict({"shop": "north", "item": "tea"})
    Traceback (most recent call last):
    dtn.errors.InputError: give labels for each of the modes shop, item, month, ...
    """

    def __str__(self) -> str:
        return inert(super().__str__())


class CutShort(Exception):
    """A signal ended a command early. What it had made is saved, and it must not exit with 0."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def unknown(what: str, name: object, choices: Iterable[object]) -> InputError:
    return InputError(f"unknown {what} {name!r}; choose from {', '.join(map(str, choices))}")


def require_number(name: str, value: Any, least: float, whole: bool = False, below: float = math.inf) -> Any:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not is_number or not least <= value < below:
        bounds = f"at least {least}" + (f" and below {below:g}" if below < math.inf else "")
        raise InputError(f"{name} must be a {'whole ' * whole}number, {bounds}, not {value!r}")
    return value


def require_count(count: Any, name: str = "top", least: int = 1) -> None:
    require_number(name, count, least, whole=True)


def flag(name: str) -> str:
    """A keyword as the command line spells it."""
    return "--" + name.replace("_", "-")
