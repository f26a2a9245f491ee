"""Which variables count as signs of a launch, and what dtn does under a real launcher."""

import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest

import dtn
from dtn.parallel import launch, signs

STEP = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS"
SAY_SIZE = "from dtn.parallel import launch; group = launch.world(); print(group.size)"


@pytest.mark.parametrize(
    ("variables", "least", "number", "needs_mpi"),
    [
        ("SLURM_NTASKS=8 SLURM_PROCID=3", 1, 0, False),
        ("PMI_FD=OPEN PMI_SIZE=1 PMI_RANK=0", 1, 0, False),
        ("PMI_FD=OPEN PMI_SIZE=4 PMI_RANK=3 " + STEP + "=1 SLURM_PROCID=0", 4, 3, True),
        ("PMI_FD=999 PMI_SIZE=1 PMI_RANK=0 " + STEP + "=2 SLURM_PROCID=1", 2, 1, True),
        ("PMI_FD=999 PMI_SIZE=2 PMI_RANK=1 " + STEP + "=1 SLURM_PROCID=0", 1, 0, False),
        ("PMI_FD=999 PMI_SIZE=2 PMI_RANK=1", 2, 1, True),
        ("PMI_SIZE=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1", 2, 1, True),
        ("PMI_PORT=host:1 PMI_ID=0 MPI_LOCALNRANKS=1", 1, 0, True),
        ("PMI_PORT=host:1 PMI_ID=2 PMI_FD=OPEN PMI_SIZE=1 PMI_RANK=0", 3, 2, True),
        ("PMIX_NAMESPACE=slurm.pmix.6.0 PMIX_RANK=1 " + STEP + "=1 SLURM_PROCID=0", 1, 0, False),
        ("PMIX_NAMESPACE=other PMIX_RANK=0 " + STEP + "=1", 1, 0, True),
        ("PALS_RANKID=0", 1, 0, True),
    ],
)
def test_inherited_variables_are_told_from_a_launch(variables, least, number, needs_mpi):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        found = signs.read(dict(v.replace("OPEN", str(ours.fileno())).split("=") for v in variables.split()))
    assert (found.least, found.number, found.needs_mpi) == (least, number, needs_mpi)


@pytest.mark.skipif("MPIEXEC" in os.environ, reason="needs the mpich wheel's launcher")
def test_a_launch_through_a_port_is_one_job_with_one_communicating_thread():
    launcher = [shutil.which("mpiexec", path=os.path.dirname(sys.executable)), "-pmi-port", "-n", "2"]
    program = SAY_SIZE + "; from mpi4py import MPI; assert MPI.Query_thread() == MPI.THREAD_FUNNELED"
    inherited = {**os.environ, "PMI_SIZE": "1", "PMI_RANK": "0", "PMI_FD": "999"}
    said = subprocess.check_output([*launcher, sys.executable, "-c", program], env=inherited, timeout=60)
    assert b"".join(said.split()) == b"22"


def test_idle_cores_are_named(monkeypatch, caplog):
    monkeypatch.setattr(launch, "visible_cores", lambda process=0: range(8 if process else 1))
    monkeypatch.setattr(launch.cgroups, "cpu_quota", lambda: 64)
    for name in ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)
    for processes in ("8", "2"):
        monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_SIZE", processes)
        launch.note_idle_cores.__wrapped__()
    (said,) = caplog.messages
    assert "using 1 thread" in said and "--bind-to none` each would use 4" in said


@pytest.mark.mpi(min_size=2)
@pytest.mark.slow
def test_communicators_are_not_used_up(group):
    kept = []
    for _ in range(2050):  # more than MPICH has room for
        comm = group.comm.Dup()
        kept.append(launch.group_of(comm))
        comm.Free()
    assert kept[-1].sum(1) == group.size and len(set(kept)) == 1
    with pytest.raises(dtn.InputError, match="freed"):
        dtn.DenseTensor(np.ones((2, 2)), comm=comm)


@pytest.mark.mpi(min_size=2)
def test_a_private_communicator_lives_as_long_as_something_is_on_it(group):
    def backwards():
        comm = group.comm.Split(0, -group.process)
        x = dtn.DenseTensor(np.ones((4, 3)), comm=comm)
        comm.Free()
        return x

    first = backwards()
    private = first.group.comm
    assert backwards().group is first.group and first.sum() == 12
    first = first if group.process else None  # one process drops it before the others
    second = backwards()
    assert second.sum() == 12 and second.group.comm is not private
    first = None
    backwards()
    assert not private  # it is freed


@pytest.mark.mpi(min_size=2)
def test_a_comm_that_contradicts_the_tensor_is_refused(group, shared_path):
    from mpi4py import MPI

    x, backwards, same = (
        dtn.DenseTensor(np.ones((4, 3))),
        group.comm.Split(0, -group.process),
        group.comm.Dup(),
    )
    for comm in (MPI.COMM_SELF, backwards):
        with pytest.raises(dtn.InputError, match="the tensor is on . processes, and comm names"):
            dtn.fit(x, 1, comm=comm)
        with pytest.raises(dtn.InputError, match="comm names"):
            dtn.write(x, shared_path / "x.npy", comm=comm)
    dtn.write(x, shared_path / "x.npy", comm=same)
    backwards.Free()
    same.Free()
