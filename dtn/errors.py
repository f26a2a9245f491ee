"""The error for bad input, and its common forms."""

from collections.abc import Iterable


class InputError(ValueError):
    """Bad input or usage. A call that every process makes raises it on every process.

    >>> model.predict({"shop": "north", "item": "tea"})
    Traceback (most recent call last):
    dtn.errors.InputError: give labels for each of the modes shop, item, month, ...
    """


def unknown(what: str, name: object, choices: Iterable[object]) -> InputError:
    return InputError(f"unknown {what} {name!r}; choose from {', '.join(map(str, choices))}")
