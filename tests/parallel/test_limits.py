"""The limits of cgroups and of `ulimit`."""

import math
import resource

import numpy as np
import pytest

import dtn
from dtn.parallel import cgroups, launch, memory
from dtn.parallel.group import Group

VERSION_2 = ("0::/batch/job/task", "/ ROOT rw shared:4 - cgroup2 cgroup2 rw")
VERSION_1 = (
    "5:memory:/batch/job\n3:cpu,cpuacct:/batch\n2:cpuset:/\n0::/",
    "/ ROOT/memory rw - cgroup cgroup rw,memory\n1 1 0:1 / ROOT/cpu rw - cgroup cgroup rw,cpu,cpuacct",
)
CONTAINER = ("4:memory:/docker/abc", "/docker/abc ROOT rw - cgroup cgroup rw,memory")


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Put the process in pretend cgroups, which have these files."""

    def enter(layout, files):
        mounts = "1 1 0:1 " + layout[1].replace("ROOT", str(tmp_path))
        for name, text in {"cgroup": layout[0], "mountinfo": mounts, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(cgroups, "PROC", tmp_path)
        for name in ("memory_limit", "cpu_quota"):
            monkeypatch.setattr(cgroups, name, getattr(cgroups, name).__wrapped__)

    return enter


@pytest.mark.parametrize(
    ("layout", "files", "limit", "quota"),
    [
        (
            VERSION_2,
            {"batch/job/task/memory.max": "max", "batch/job/cpu.max": "max 100000"},
            math.inf,
            math.inf,
        ),
        (
            VERSION_2,
            {"batch/job/memory.max": "9000", "batch/memory.max": "8000", "other/memory.max": "1"},
            8000,
            math.inf,
        ),
        (VERSION_2, {"batch/job/task/cpu.max": "250000 100000"}, math.inf, 2.5),
        (VERSION_1, {"memory/batch/job/memory.limit_in_bytes": "7000"}, 7000, math.inf),
        (
            VERSION_1,
            {"cpu/batch/cpu.cfs_quota_us": "-1", "cpu/batch/cpu.cfs_period_us": "50"},
            math.inf,
            math.inf,
        ),
        (VERSION_1, {"cpu/batch/cpu.cfs_quota_us": "150", "cpu/batch/cpu.cfs_period_us": "50"}, math.inf, 3),
        (CONTAINER, {"memory.limit_in_bytes": "6000"}, 6000, math.inf),
    ],
)
def test_the_tightest_group_above_the_process_sets_its_limits(pretend, layout, files, limit, quota):
    pretend(layout, files)
    assert (cgroups.memory_limit(), cgroups.cpu_quota()) == (limit, quota)


def test_memory_and_threads_follow_the_cgroup(pretend, monkeypatch):
    pretend(VERSION_2, {"batch/job/memory.max": "8000", "batch/cpu.max": "400000 100000"})
    assert memory.allowance(Group(neighbours=2)) == 4000
    monkeypatch.setattr(launch, "visible_cores", lambda: frozenset(range(64)))
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)
    assert launch.local.__wrapped__().cores == 4


@pytest.mark.parametrize(
    ("kind", "counted"), [(resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")]
)
def test_what_a_ulimit_forbids_is_refused(kind, counted):
    model, before = dtn.CP(None, [[[1.0]] * 700] * 3), resource.getrlimit(kind)
    resource.setrlimit(kind, (memory._status(counted) + 10**9, before[1]))
    try:
        with pytest.raises(dtn.InputError, match="needs 5.49 GB of memory"):
            model.to_dense()
        samples = {"rank": 2, "method": "leverage", "samples": 10**8}
        for large in ({"rank": 10_000}, {"rank": 3000, "missing": True, "init": "random"}, samples):
            with pytest.raises(dtn.InputError, match="of memory"):
                dtn.fit(np.ones((3, 3, 3)), **large)
        with pytest.raises(dtn.InputError, match="drawing 100,000,000 samples needs"):
            dtn.sample_rows(model, 0, 10**8)
    finally:
        resource.setrlimit(kind, before)
