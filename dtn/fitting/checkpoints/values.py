"""The values of a function that have been paid for, in a file. Every process makes every call."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from dtn.errors import InputError
from dtn.fitting.checkpoints.file import LEAST_INTERVAL, TIME_SHARE
from dtn.storage.atomic import check_output
from dtn.storage.hdf5 import expect, reading, writing
from dtn.storage.leftovers import remove_leftovers
from dtn.tensors.values import ValueCache

CONTENT = "function's values"
WITNESSES = 3  # values that are computed again, to see that the function is still the same


def _restore(path: Path, cache: ValueCache) -> None:
    x, group, words = cache.x, cache.group, len(cache.packing.firsts)

    def refusal(reason: str) -> InputError:
        return InputError(
            f"the checkpoint {path} is of another fit: {reason}. Remove it, or choose another name"
        )

    with group.agreed(), reading(path, CONTENT) as root:
        if (shape := tuple(root.record()["shape"])) != x.shape:
            raise refusal(f"the shape was {shape}, and is now {x.shape}")
        positions, values = root.lazy_array("positions"), root.lazy_array("values")
        expect(positions.shape == (len(values), words), "its positions do not suit its values")
        mine = slice(group.share(len(values)).start, group.share(len(values)).stop)
        witnesses = np.unique(np.linspace(0, len(values) - 1, WITNESSES).astype(int))
        coords, expected = cache.packing.unpacked(np.asarray(positions[witnesses])), values[witnesses]
        positions, values = np.array(positions[mine]), np.array(values[mine])
    with group.agreed():
        if group.process == 0 and not np.allclose(x.values_at(coords), expected, 1e-9, 0):
            raise refusal("the values of the data differ")
    cache.restore(positions, values)
    if group.process == 0:
        logging.getLogger("dtn").info(f"resuming from {path}, with {cache.evaluations:,} values")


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
            saved, now = cache.evaluations, time.monotonic()
            due = now + max(LEAST_INTERVAL, (now - began) / TIME_SHARE)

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
