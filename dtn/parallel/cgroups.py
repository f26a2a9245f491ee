"""The limits of this process's control groups, as containers, batch systems and systemd set them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

PROC = Path("/proc/self")


def _folders(controller: str) -> Iterator[Path]:
    """The process's own group and every one above it, under both versions of cgroups."""
    try:
        memberships = [line.split(":", 2) for line in (PROC / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (PROC / "mountinfo").read_text().splitlines()]
    except OSError:  # not Linux
        return
    for _, _, _, mounted_group, mount_point, *_, kind, _, options in mounts:
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            wanted = "" if kind == "cgroup2" else controller
            for _, controllers, group in memberships:
                if wanted in controllers.split(","):
                    # A container sees only its own part of the tree.
                    inside = Path(group).is_relative_to(mounted_group)
                    own = Path(group).relative_to(mounted_group) if inside else Path()
                    yield from (mount_point / level for level in (own, *own.parents))


def _settings(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that sets a limit there; "max" and -1 mean none."""
    for folder in _folders(controller):
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if numbers and min(numbers) > 0:
                yield numbers


@cache
def memory_limit() -> float:
    """In bytes, or infinity."""
    limits = [*_settings("memory", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    return min((limit for (limit,) in limits), default=math.inf)


@cache
def cpu_quota() -> float:
    """In cores, or infinity."""
    quotas = [*_settings("cpu", "cpu.max"), *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota / period for quota, period in quotas), default=math.inf)
