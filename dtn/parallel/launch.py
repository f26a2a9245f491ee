"""Joining the processes that were launched, and finding the cores that each was given."""

import logging
import math
import os
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

from dtn.errors import InputError
from dtn.parallel import cgroups, signs
from dtn.parallel.group import Group

_LAUNCHERS = "that library's own mpiexec, or `srun --mpi=pmi2` for MPICH and `srun --mpi=pmix` for Open MPI"

_joined = False  # whether this process works with others, which would wait for it if it ended alone


@cache
def _signs() -> signs.Signs:
    return signs.read(os.environ)


def _setting(*names: str) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)


def launched() -> bool:
    """Whether a launcher started this process."""
    return _signs().launched


def launched_first() -> bool:
    """Whether the launcher numbered this process 0. It holds even when MPI cannot start."""
    return _signs().number == 0


def stay_alone_in_a_shell() -> None:
    """For light work: do not wait for the other tasks of a SLURM step, unless srun itself started dtn."""
    if signs.is_one_command_of_a_task(os.environ):
        for name in signs.launcher_variables(os.environ):
            del os.environ[name]
        _signs.cache_clear()


def library() -> str | None:
    """The name and version of the MPI library, if one is loaded."""
    if "mpi4py.MPI" not in sys.modules:
        return None
    name, version = sys.modules["mpi4py.MPI"].get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def visible_cores(process: int = 0) -> frozenset[int]:
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(process))
    return frozenset(range(os.cpu_count() or 1))


def _fair_cores(neighbours: list[frozenset[int]]) -> int:
    mine = visible_cores()
    share = len(mine) // sum(bool(mine & other) for other in neighbours)
    quota = cgroups.cpu_quota() / len(neighbours)
    return max(1, math.ceil(min(share, quota, _setting("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK") or share)))


@cache
def local() -> Group:
    """This process by itself, without starting MPI or waiting for any other."""
    return Group(cores=_fair_cores([visible_cores()] * _signs().least))


@cache  # so that it is said once
def note_idle_cores() -> None:
    """Say so if Open MPI's mpirun, which binds processes unasked, leaves cores of their share idle."""
    neighbours = _setting("OMPI_COMM_WORLD_LOCAL_SIZE")
    if neighbours and launched_first() and not _setting("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        with suppress(OSError):
            given, whole = len(visible_cores()), len(visible_cores(os.getppid()))
            if given < (share := min(whole, cgroups.cpu_quota()) // neighbours):
                logging.getLogger("dtn").warning(
                    f"using {given} thread{'s' * (given > 1)} in each process, because mpirun bound each to "
                    f"{given} of {whole} cores; with `mpirun --bind-to none` each would use {share:.0f}"
                )


def _mpi() -> Any:
    """mpi4py's module. If dtn is the first to import it, the library is not started yet."""
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc(initialize=False, finalize=True)
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"no MPI library could be loaded ({str(error).splitlines()[0]}). Load your site's MPI "
            "module, or install dtn with its `mpich` extra"
        ) from None
    return MPI


def srun_type() -> str:
    """The value of `srun --mpi` that starts the installed MPI library."""
    if "CRAY" in _mpi().Get_library_version():
        return "cray_shasta"
    return "pmix" if _mpi().get_vendor()[0] == "Open MPI" else "pmi2"


def _start(mpi: Any) -> None:
    for name in _signs().inherited:
        os.environ.pop(name, None)
    build = mpi.Get_library_version().lower()
    only_pmix = "PMIX_RANK" in os.environ and not os.environ.keys() & {"PMI_FD", "PMI_PORT"}
    if only_pmix and "--with-pm=hydra" in build and "pmix" not in build:  # it would abort without saying why
        raise InputError(f"the launcher speaks PMIx, and this MPICH does not. Use {_LAUNCHERS}")
    # Only one thread communicates. Asked for more, Open MPI drops networks that cannot give it.
    mpi.Init_thread(mpi.THREAD_FUNNELED)


def world() -> Group:
    """Every process launched. Without a launcher, no MPI library is loaded or needed."""
    if not _signs().needs_mpi and not ("mpi4py.MPI" in sys.modules and _mpi().Is_initialized()):
        return local()
    mpi = _mpi()
    if not mpi.Is_initialized():
        _start(mpi)
    if mpi.COMM_WORLD.size == 1 and (count := _signs().least) > 1:
        raise InputError(
            f"{count} processes were launched, but each is alone: the launcher does not match the "
            f"MPI library ({mpi.get_vendor()[0]}). Use {_LAUNCHERS}"
        )
    return group_of(mpi.COMM_WORLD)


def _new_group(comm: Any) -> Group:
    global _joined
    machine = comm.Split_type(_mpi().COMM_TYPE_SHARED)
    neighbours = machine.allgather(visible_cores())
    machine.Free()
    if not _joined:
        _abort_on_uncaught_errors()
    _joined = True
    return Group(comm, _fair_cores(neighbours), len(neighbours))


def group_of(comm: Any) -> Group:
    """The group of an mpi4py communicator, or of every process launched if it is None."""
    if comm is None:
        return world()
    if isinstance(comm, Group):
        return comm
    if not isinstance(comm, _mpi().Intracomm) or not comm:
        raise InputError("comm must be an mpi4py communicator that this process is in, and that is not freed")
    if comm.size == 1:
        return local()
    from dtn.parallel.communicators import private_group

    return private_group(comm, _new_group)


def require_same_processes(comm: Any, group: Group, what: str) -> None:
    """Refuse a user's `comm` that contradicts the processes of `what`. A `Group` is only a default."""
    if isinstance(comm, Group | None) or (asked := group_of(comm)) is group or asked.size == group.size == 1:
        return
    if asked.size != group.size or asked.comm.Compare(group.comm) != _mpi().CONGRUENT:
        raise InputError(
            f"{what} is on {group.size} process{'es' * (group.size > 1)}, and comm names "
            f"{'others' if asked.size == group.size else asked.size}; leave comm out, or make {what} on it"
        )


def all_failed(seconds: float = 3.0) -> bool:
    """After an error: whether every process makes this call within so many seconds."""
    if not _joined:
        if not launched_first():  # a launcher may end all when one exits, before process 0 has said why
            time.sleep(seconds / 2)
        return True
    # A group's own communicator is a copy, so nothing is under way on this one.
    arrival, deadline = _mpi().COMM_WORLD.Ibarrier(), time.monotonic() + seconds
    while not (arrived := arrival.Test()) and time.monotonic() < deadline:
        time.sleep(0.002)
    return bool(arrived)


def abort(status: int) -> None:
    """End every process: when one exits by itself, the others wait for it for ever."""
    sys.stdout.flush()
    sys.stderr.flush()
    if _joined:
        _mpi().COMM_WORLD.Abort(status)


def _abort_on_uncaught_errors() -> None:
    report = sys.excepthook

    def report_and_abort(kind: type[BaseException], *details: Any) -> None:
        report(kind, *details)
        abort(2 if issubclass(kind, InputError) else 1)

    sys.excepthook = report_and_abort
