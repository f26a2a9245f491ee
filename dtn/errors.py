"""The error for bad input, and its common forms."""

from collections.abc import Iterable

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
