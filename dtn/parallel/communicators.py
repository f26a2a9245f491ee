"""dtn's private copies of communicators, which keep its messages apart from the caller's.

MPI has room for about two thousand. So communicators of the same processes share one copy, and a copy is
freed once the caller has freed them all and no tensor or model is left on it.
"""

import gc
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from mpi4py import MPI

from dtn.parallel.group import Group

_COLLECT_EVERY = 128  # copies, because a model that is part of a cycle keeps its group until a collection


class _Copy(NamedTuple):
    comm: Any
    group: weakref.ref[Group]
    thread: int  # two threads may work on the same processes at once, so they share nothing


_copies: list[_Copy] = []
_GROUP = MPI.Comm.Create_keyval()  # an attribute that MPI drops when the communicator is freed


def _free_unused() -> None:
    if len(_copies) % _COLLECT_EVERY == _COLLECT_EVERY - 1:
        gc.collect()
    for copy in [copy for copy in _copies if copy.thread == threading.get_ident() and copy.group() is None]:
        _copies.remove(copy)
        copy.comm.Free()


def private_group(comm: Any, make: Callable[[Any], Group]) -> Group:
    """The group of a communicator; `make` gives one for a new copy. Every process makes this call."""
    if (group := comm.Get_attr(_GROUP)) is not None:
        return group
    _free_unused()
    mine = (copy for copy in reversed(_copies) if copy.thread == threading.get_ident())
    group = next((copy.group() for copy in mine if comm.Compare(copy.comm) == MPI.CONGRUENT), None)
    if not comm.allreduce(group is not None, MPI.LAND):  # one process may have dropped it before another
        group = make(comm.Dup())
        _copies.append(_Copy(group.comm, weakref.ref(group), threading.get_ident()))
    assert group is not None
    comm.Set_attr(_GROUP, group)
    return group
