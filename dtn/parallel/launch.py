"""Finding the processes that were launched, and the cores that each was given."""

import os
import sys
import time
from functools import cache
from typing import Any

from dtn.errors import InputError
from dtn.parallel.group import Group

# In order of trust: mpiexec inside a SLURM job also sets the last, to the number of nodes.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_NUMBER_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
_groups: list[tuple[Any, Group]] = []


def _first_setting(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), None)


def launched() -> bool:
    """Whether a launcher started this process."""
    return _first_setting((*_SIZE_VARIABLES, *_NUMBER_VARIABLES[:-1])) is not None


def library() -> str | None:
    """The name and version of the MPI library, if one is loaded."""
    if "mpi4py.MPI" not in sys.modules:
        return None
    name, version = sys.modules["mpi4py.MPI"].get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def launched_first() -> bool:
    """Whether the launcher numbered this process 0. It holds even when MPI cannot start."""
    return not _first_setting(_NUMBER_VARIABLES)


def visible_cores() -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def _fair_cores(neighbours: list[frozenset[int]]) -> int:
    mine = visible_cores()
    cores = max(1, len(mine) // sum(bool(mine & other) for other in neighbours))
    return min(cores, _first_setting(("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK")) or cores)


@cache
def local() -> Group:
    """This process by itself, without starting MPI or waiting for any other."""
    return Group(cores=_fair_cores([visible_cores()] * (_first_setting(_SIZE_VARIABLES) or 1)))


def world() -> Group:
    """Every process launched. Without a launcher, no MPI library is loaded or needed."""
    count = _first_setting(_SIZE_VARIABLES)
    if (count == 1 or not launched()) and "mpi4py.MPI" not in sys.modules:
        return local()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"no MPI library could be loaded ({str(error).splitlines()[0]}). Load your site's MPI "
            "module, or install dtn with its `mpich` extra"
        ) from None
    if MPI.COMM_WORLD.size == 1 and (count or 1) > 1:
        raise InputError(
            f"{count} processes were launched, but each is alone: the launcher does not match the "
            f"MPI library ({MPI.get_vendor()[0]}). Use that library's own mpiexec, or `srun --mpi=pmi2` "
            "for MPICH and `srun --mpi=pmix` for Open MPI"
        )
    return group_of(MPI.COMM_WORLD)


def group_of(comm: Any) -> Group:
    """The group of an mpi4py communicator, or of every process launched if it is None."""
    if comm is None:
        return world()
    if isinstance(comm, Group):
        return comm
    if comm.size == 1:
        return local()
    for known, group in _groups:
        if known is comm:
            return group
    from mpi4py import MPI

    machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
    neighbours = machine.allgather(visible_cores())
    machine.Free()
    # A private copy keeps our messages apart from the caller's.
    _groups.append((comm, Group(comm.Dup(), _fair_cores(neighbours), len(neighbours))))
    if len(_groups) == 1:
        _abort_on_uncaught_errors()
    return _groups[-1][1]


def all_failed(seconds: float = 3.0) -> bool:
    """After an error: whether every process makes this call within so many seconds."""
    if not _groups:
        if not launched_first():  # a launcher may end all when one exits, before process 0 has said why
            time.sleep(seconds / 2)
        return True
    from mpi4py import MPI

    # A group's own communicator is a copy, so nothing is under way on this one.
    arrival, deadline = MPI.COMM_WORLD.Ibarrier(), time.monotonic() + seconds
    while not (arrived := arrival.Test()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return bool(arrived)


def abort(status: int) -> None:
    """End every process: when one exits by itself, the others wait for it for ever."""
    sys.stdout.flush()
    sys.stderr.flush()
    if _groups:
        _groups[0][1].comm.Abort(status)


def _abort_on_uncaught_errors() -> None:
    report = sys.excepthook

    def report_and_abort(kind: type[BaseException], *details: Any) -> None:
        report(kind, *details)
        abort(2 if issubclass(kind, InputError) else 1)

    sys.excepthook = report_and_abort
