"""Running on some of the launched processes, while the others sleep."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from dtn.errors import InputError
from dtn.parallel.group import Group
from dtn.parallel.launch import visible_cores


def _sleep_until_all_arrive(group: Group) -> None:
    """MPI's own waiting keeps a core busy."""
    arrival = group.comm.Ibarrier()
    while not arrival.Test():
        time.sleep(0.02)


@contextmanager
def first_processes(group: Group, count: int, threads: int) -> Iterator[Group | None]:
    """The group of the first `count` processes, and None on the others. Every process makes this call."""
    if group.size == 1:
        yield Group(cores=threads)
        return
    hosts, active = group.allgather(socket.gethostname()), group.process < count
    comm = group.comm.Split(int(active), group.process)
    with group.agreed():
        try:
            yield Group(comm, threads, hosts[:count].count(socket.gethostname())) if active else None
        except (InputError, OSError):
            _sleep_until_all_arrive(group)
            raise
        _sleep_until_all_arrive(group)
    comm.Free()


def hosts_and_crowding(group: Group) -> tuple[int, bool]:
    """How many hosts the group is on, and whether any runs more threads than it has cores for.

    Every process makes this call.
    """
    hosts: dict[str, list[frozenset[int]]] = {}
    for host, cores in group.allgather((socket.gethostname(), visible_cores())):
        hosts.setdefault(host, []).append(cores)
    return len(hosts), any(
        group.cores * sum(other <= cores for other in sets) > len(cores)
        for sets in hosts.values()
        for cores in {*sets, frozenset().union(*sets)}
    )
