"""Writing label files, with a label a line, beside a file that has no room for labels."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from dtn.errors import InputError
from dtn.io.formats.label_files import find, names_beside
from dtn.io.options import quoted
from dtn.io.sinks import ROWS, sink_at, uncompressed
from dtn.io.text_files import TextFile
from dtn.parallel.group import Group
from dtn.tensors.axes import Axis
from dtn.tensors.labels import NumberedLabels


def _lines(axis: Axis, group: Group) -> Iterator[bytes]:
    """The labels, for process 0. Every process takes every step."""
    for start in range(0, axis.size, ROWS):
        texts = axis.labels.texts(np.arange(start, start if group.process else min(axis.size, start + ROWS)))
        with group.agreed():
            if broken := [text for text in texts if "\n" in text or "\r" in text]:
                raise InputError(
                    f"the label {quoted(broken[0])} has a line break, which a label file cannot hold; "
                    "write a .h5 or .parquet file"
                )
        yield "".join(f"{text}\n" for text in texts).encode()


def _holds(path: Path, axis: Axis, group: Group) -> bool:
    """Whether the file has exactly these labels."""
    if isinstance(axis.labels, NumberedLabels):
        return False
    with group.agreed(), TextFile(path).open() as stream:
        same = [stream.read(len(lines)) == lines for lines in _lines(axis, group)]
        return group.broadcast(all(same) and not stream.read(1))


@contextmanager
def labels_beside(
    path: Path, axes: Sequence[Axis], group: Group, first: int, exact: bool = True
) -> Iterator[None]:
    """Label files that appear if the block writes `path`, whose format counts from `first`.

    They are named after the whole of `path` if `exact`, and otherwise after its stem. One that is there
    already may belong to another file, so it is never changed. Every process makes this call.
    """
    names = names_beside(path, group)
    with ExitStack() as stack:
        for mode, axis in enumerate(axes, 1):
            if (found := find(path, names, mode, exact)) is not None and _holds(found, axis, group):
                continue
            numbered = isinstance(axis.labels, NumberedLabels)
            if found is not None and (numbered or not found.name.startswith(f"mode-{mode}-")):
                raise InputError(
                    f"{found} would be taken for the labels of {path}, but holds others; "
                    "remove it, or choose another name"
                )
            if not numbered:
                name = f"{path.name if exact else uncompressed(path).stem}.mode{mode}.map"
                sink = stack.enter_context(sink_at(path.with_name(name), group))
                for lines in _lines(axis, group):
                    sink.once(lines)
        yield
    if shifted := [
        a.labels.first for a in axes if isinstance(a.labels, NumberedLabels) and a.labels.first != first
    ]:
        group.say(f"indices count from {first} in {path}, so the label {shifted[0]} is {first} there")
