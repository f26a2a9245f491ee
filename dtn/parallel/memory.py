"""How much memory a process may use, and has used."""

import ctypes
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dtn.errors import InputError
from dtn.parallel import cgroups
from dtn.parallel.group import Group


def format_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB", "PB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} EB"


def _status(name: str) -> int:
    return int(Path("/proc/self/status").read_text().split(f"{name}:")[1].split()[0]) * 1024


def _under_ulimits() -> Iterator[int]:
    """What `ulimit -v` and `-d` leave for data, after libraries, mapped files and reserved space."""
    for kind, counted in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            with suppress(OSError, IndexError):
                limit -= _status(counted) - _status("RssAnon")
            yield max(0, limit)


def allowance(group: Group) -> int:
    """This process's share of the machine, or of its cgroup or SLURM job, and no more than `ulimit` allows.

    It counts installed memory, not free memory, so that choices made from it repeat. It may differ
    between processes.
    """
    per_node = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) << 20
    per_core = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) << 20
    cores = int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    shared = min(filter(None, (installed, cgroups.memory_limit(), per_node, per_core * cores)))
    return min([int(shared) // group.neighbours, *_under_ulimits()])


def require(group: Group, needed: float, what: str, cure: str = "") -> None:
    """Refuse `what` if it needs more bytes than this process may have. Not collective."""
    if needed > (limit := allowance(group)):
        amounts = f"{format_bytes(min(needed, 10**300))} of memory, and a process has {format_bytes(limit)}"
        raise InputError(f"{what} needs {amounts}{'; ' + cure if cure else ''}")


def forget_peak() -> None:
    """Hand freed memory back to the system, and count the peak from now, where Linux allows it."""
    with suppress(OSError, AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak() -> int:
    """The most bytes that this process has held."""
    with suppress(OSError, IndexError):  # unlike getrusage, this forgets the parent's peak
        return _status("VmHWM")
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
