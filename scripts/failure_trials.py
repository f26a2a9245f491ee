"""Break a checkpointed fit on three processes, and check that the job ends and its files stay whole.

    python scripts/failure_trials.py kill             SIGKILL to one process at 20 random moments
    python scripts/failure_trials.py full-disk FOLDER  FOLDER is on a small file system, which it fills
    python scripts/failure_trials.py signals          each stopping signal, sent to the launcher
    python scripts/failure_trials.py large            one exchange of more than 2^31 bytes; needs 5 GB

MPIEXEC names another launcher.
"""

import os
import random
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import dtn
from dtn.parallel import launch
from dtn.storage.factorizations import read_factorization
from dtn.storage.hdf5 import reading

LAUNCHER = shlex.split(os.environ.get("MPIEXEC", str(Path(sys.executable).with_name("mpiexec"))))
ENVIRONMENT = {**os.environ, "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_rmaps_base_oversubscribe": "1"}
# The command line, but saving after every sweep, and with each process's id on file.
EAGER = """
import os, pathlib
from dtn import cli
from dtn.fitting.checkpoints import file as checkpoints
from dtn.parallel import launch
checkpoints.LEAST_INTERVAL, checkpoints.TIME_SHARE = 0, float("inf")
pathlib.Path(f"{launch.world().process}.pid").write_text(str(os.getpid()))
cli.main()
"""
FIT = "fit x.tns --rank 20 --method leverage --samples 500 --tol 0 -o model.h5 --checkpoint run"


def start(folder, sweeps=10**6):
    command = [*LAUNCHER, "-n", "3", sys.executable, "-c", EAGER, *FIT.split(), "--max-sweeps", str(sweeps)]
    options = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, text=True, **options)


def sweeping(folder):
    job = start(folder)
    if not any(line.startswith("sweep") for line in job.stderr):
        sys.exit("the fit did not start")
    return job


def ended(job):
    """Its seconds from now, and what it said."""
    began = time.monotonic()
    try:
        said = job.communicate(timeout=60)[1]
    except subprocess.TimeoutExpired:
        job.kill()
        raise
    return time.monotonic() - began, said


def prepare(folder):
    dtn.write(dtn.generate((2000, 1500, 300), 40, 30_000)[0], folder / "x.tns")
    job = start(folder, sweeps=2)
    job.communicate()
    assert job.returncode == 0


def saved_sweeps(folder):
    """Opens the model and the checkpoint, and checks every array of each."""
    axes = dtn.load(folder / "model.h5", verify=True).factorization.axes
    with reading(folder / "run", "checkpoint", verify=True) as root:
        for name in ("model", "best"):
            if name in root:
                read_factorization(root.child(name), launch.local(), axes)
        return len(root.record()["history"])


def kill(folder):
    prepare(folder)
    moments = random.Random(0)
    for trial in range(20):
        job = sweeping(folder)
        time.sleep(moments.uniform(0, 0.4))
        victim = moments.randrange(3)
        os.kill(int((folder / f"{victim}.pid").read_text()), signal.SIGKILL)
        seconds, _ = ended(job)
        assert job.returncode
        when = "during a write" if any(folder.glob(".run.*.part")) else "between writes"
        saved = saved_sweeps(folder)
        print(f"{trial + 1}: process {victim} {when}; ended in {seconds:.2f} s; sweep {saved} saved")
    sweeps = saved_sweeps(folder) + 2
    start(folder, sweeps).communicate()
    resumed = dtn.load(folder / "model.h5")
    (folder / "run").unlink()
    start(folder, sweeps).communicate()
    pairs = zip(resumed.cores, dtn.load(folder / "model.h5").cores, strict=True)
    print(
        f"after {sweeps} sweeps, it differs from an unbroken run by", max(abs(a - b).max() for a, b in pairs)
    )


def full_disk(folder):
    if (space := os.statvfs(folder)).f_blocks * space.f_frsize > 1 << 28:
        sys.exit("give a folder on a file system of at most 256 MB, such as a small tmpfs")
    prepare(folder)
    job = sweeping(folder)
    with open(folder / "filler", "wb", buffering=0) as filler:
        while job.poll() is None:
            with suppress(OSError):
                filler.write(bytes(1 << 16))
                filled = time.monotonic()
            time.sleep(0.001)
    seconds, said = time.monotonic() - filled, ended(job)[1].splitlines()[-1]
    print(f"exit {job.returncode} after {seconds:.2f} s: {said}; sweep {saved_sweeps(folder)} saved")


def signals(folder):
    prepare(folder)
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        job = sweeping(folder)
        job.send_signal(number)
        seconds, said = ended(job)
        print(
            f"{number.name}: exit {job.returncode} in {seconds:.2f} s; sweep {saved_sweeps(folder)} saved;",
            end=" ",
        )
        print("it stopped in order" if "same command resumes" in said else "the launcher killed it")


def large():
    if not launch.launched():
        sys.exit(subprocess.call([*LAUNCHER, "-n", "2", sys.executable, *sys.argv], env=ENVIRONMENT))
    group, repeats = launch.world(), 2**31 // 251 + 1000
    pattern, count = np.arange(251, dtype=np.uint8), 251 * repeats
    mine = np.tile(pattern, 0 if group.process else repeats)
    arrived = group.exchange(mine, np.array([0, len(mine)]), np.array([count * group.process, 0]))
    del mine
    right = all((rows == pattern).all() for rows in np.array_split(arrived.reshape(-1, 251), 100))
    assert right and group.sum(len(arrived)) == count
    if group.process:
        print(f"{launch.library()}: {count:,} elements arrived as they were sent")


if __name__ == "__main__":
    trials = {"kill": kill, "full-disk": full_disk, "signals": signals}
    if sys.argv[1:] == ["large"]:
        large()
    elif len(sys.argv) in (2, 3) and sys.argv[1] in trials:
        with tempfile.TemporaryDirectory(dir=(sys.argv[2:] or [None])[0]) as scratch:
            trials[sys.argv[1]](Path(scratch).resolve())
    else:
        sys.exit(__doc__)
