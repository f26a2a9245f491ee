"""The rule for every output whose name dtn chose: it replaces only a file of its own kind."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from dtn.errors import InputError
from dtn.parallel.group import Group

_SIGNED_BYTES = 1 << 16


def chosen_name(names: Sequence[Path], kind: str, is_of_kind: Callable[[Path], bool], group: Group) -> Path:
    """The first of the names that is free, or holds an earlier `kind`. Every process makes this call."""
    usable = (name for name in names if not os.path.lexists(name) or (name.is_file() and is_of_kind(name)))
    with group.agreed():
        found = next(usable, None) if group.process == 0 else None
    if (found := group.broadcast(found)) is None:
        raise InputError(f"dtn would write {names[0]}, but that is there and is no {kind}; move it away")
    return found


def opens_with(opening: str) -> Callable[[Path], bool]:
    """A test of a file's kind by its first bytes."""

    def test(path: Path) -> bool:
        with open(path, "rb") as file:
            return file.read(len(opening.encode())) == opening.encode()

    return test


def is_figure(path: Path) -> bool:
    """Matplotlib signs its PNG and SVG files near the start, and its PDF files near the end."""
    with open(path, "rb") as file:
        start = file.read(_SIGNED_BYTES)
        file.seek(max(0, path.stat().st_size - _SIGNED_BYTES))
        return b"matplotlib.org" in start + file.read()


def is_model(path: Path) -> bool:
    from dtn.storage.hdf5 import content_of

    return content_of(path) == "model"


def _is_unfinished_model(path: Path) -> bool:
    from dtn.storage.hdf5 import reading

    with suppress(InputError), reading(path, "model") as root:
        run = root.record().get("run") or {}
        return run.get("stop") == "signal" or bool(run.get("checkpoint"))
    return False


def name_for_unfinished_model(output: Path, inputs: Sequence[Path], group: Group) -> Path:
    """Where a model goes whose fit was cut short: to `output`, unless something finished is there.

    Every process makes this call.
    """
    marks = ["", ".partial", *(f".partial-{number}" for number in range(2, 100))]
    names = [output.with_name(output.stem + mark + output.suffix) for mark in marks]
    names = [name for name in names if name.resolve() not in map(Path.resolve, inputs)]
    return chosen_name(names, "unfinished model", _is_unfinished_model, group)
