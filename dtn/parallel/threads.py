"""Threads inside a process.

All threading is one pool that runs kernels and single-threaded BLAS calls on pieces of the work,
so BLAS and Numba never compete for cores, and a result never depends on a thread's timing.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

_state = threading.local()  # so the pool's own threads see a count of 1, and never wait on the pool


def count() -> int:
    return getattr(_state, "count", 1)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="dtn")


@cache
def _libraries() -> Any:
    import numpy as np
    from threadpoolctl import ThreadpoolController

    # Once it has freed a block this large, glibc stops returning each batch's arrays to the system.
    np.empty(30 << 20, np.uint8)
    return ThreadpoolController()


@contextmanager
def using(threads: int) -> Iterator[None]:
    """Let `each` use this many threads, and hold BLAS to one in each."""
    before, _state.count = count(), threads
    try:
        with _libraries().limit(limits=1, user_api="blas"):
            yield
    finally:
        _state.count = before


def each(work: Callable[[T], U], items: Iterable[T]) -> list[U]:
    """`work` on every item, in order. It must release the GIL to gain, and must not communicate."""
    items = list(items)
    if count() == 1 or len(items) < 2:
        return [work(item) for item in items]
    return list(_pool(count()).map(work, items))


def spans(length: int, most: int) -> list[slice]:
    """Equal consecutive slices of range(length), none longer than `most`, and at least one."""
    pieces = max(1, -(-length // max(1, most)))
    return [slice(length * k // pieces, length * (k + 1) // pieces) for k in range(pieces)]


def shares(length: int, least: int) -> list[slice]:
    """One slice of range(length) for each thread, or fewer if they would be shorter than `least`."""
    return spans(length, max(2 * least, -(-length // count())))
