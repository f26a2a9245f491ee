"""The values of a function that have been paid for, in a file. Every process makes every call."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dtn.errors import InputError
from dtn.fitting.checkpoints.file import next_save, of_another_fit
from dtn.storage.atomic import check_output, remove_leftovers
from dtn.storage.hdf5 import expect, reading, writing
from dtn.tensors.values import ValueCache

CONTENT = "function's values"
WITNESSES = 3  # values that are computed again, to see that the function is still the same


def _restore(path: Path, cache: ValueCache) -> None:
    x, group, words = cache.x, cache.group, len(cache.packing.firsts)

    with group.agreed(), reading(path, CONTENT) as root:
        if (shape := tuple(root.record()["shape"])) != x.shape:
            raise of_another_fit(path, f"the shape was {shape}, and is now {x.shape}")
        positions, values = root.lazy_array("positions"), root.lazy_array("values")
        expect(positions.shape == (len(values), words), "its positions do not suit its values")
        mine = group.span(len(values))
        witnesses = np.unique(np.linspace(0, len(values) - 1, WITNESSES).astype(int))
        coords, expected = cache.packing.unpacked(np.asarray(positions[witnesses])), values[witnesses]
        positions, values = np.array(positions[mine]), np.array(values[mine])
    with group.agreed():
        if group.process == 0 and not np.allclose(x.values_at(coords), expected, 1e-9, 0):
            raise of_another_fit(path, "the values of the data differ")
    cache.restore(positions, values)
    group.say(f"resuming from {path}, with {cache.evaluations:,} values", logging.INFO)


@contextmanager
def keeping_values(path: Path, cache: ValueCache) -> Iterator[None]:
    """Restore the cache from the file; save it from time to time, and when the block ends or fails."""
    group = cache.group
    check_output(path, (), group)
    if group.broadcast(path.exists() and path.stat().st_size > 0):
        _restore(path, cache)
    remove_leftovers(path, group)
    saved, due = cache.evaluations, 0.0

    def save() -> None:
        nonlocal saved, due
        if cache.evaluations > saved:
            began, (positions, values) = time.monotonic(), cache.contents()
            with writing(path, group, CONTENT) as root:
                root.record({"shape": cache.x.shape})
                root.rows("positions", positions)
                root.rows("values", values)
            saved, due = cache.evaluations, next_save(began)

    def save_if_due() -> None:
        if group.any(time.monotonic() >= due):
            save()

    cache.after_batch = save_if_due
    try:
        yield
    except BaseException as error:
        if group.size == 1 or isinstance(error, InputError | OSError):  # these reach every process
            save()
        raise
    save()
