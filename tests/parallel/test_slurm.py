"""The job scripts, on a private SLURM cluster of two pretend nodes."""

import csv
import os
import pty
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import dtn

ROOT = Path(__file__).parents[2]
SMALL = ("--nodes", "2", "--ntasks-per-node", "1")
FIT = ("log.csv", "--modes", "a,b,c", "--rank", "3", "--method", "als", "--tol", "0")
OPEN_MPI = {"MPI4PY_MPIABI": "openmpi", "OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
LIBRARIES = {"mpich": {}, "openmpi": OPEN_MPI}

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(not shutil.which("slurmctld", path="/usr/sbin"), reason="SLURM is not installed"),
]


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)  # MUNGE wants its socket within everyone's reach
        subprocess.run([ROOT / "scripts/local-slurm", "start", folder], check=True, timeout=60)
        yield {
            **os.environ,
            "SLURM_CONF": f"{folder}/slurm.conf",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "DTN_SITE": str(ROOT / "slurm/site.sh"),
            "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
        }
        subprocess.run([ROOT / "scripts/local-slurm", "stop", folder], check=True, timeout=60)


def until(condition):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Job:
    def __init__(self, folder, environment, script, *arguments, options=(), shell=()):
        """With `shell`, it is submitted from the first task of that srun command."""
        self.folder, self.environment = folder, environment
        command = ["sbatch", "--parsable", *SMALL, *options, ROOT / "slurm" / script, *arguments]
        if shell:
            command = [*shell, "bash", "-c", '((SLURM_PROCID)) || "$@"', "bash", *command]
        self.number = self.run(*command)

    def run(self, *command):
        options = {"cwd": self.folder, "env": self.environment, "text": True, "timeout": 60}
        return subprocess.check_output(command, **options).strip()

    @property
    def log(self):
        path = self.folder / f"slurm-{self.number}.out"
        return path.read_text() if path.exists() else ""

    @property
    def state(self):
        return self.run("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", self.number)

    def reaches(self, state):
        until(lambda: self.state in (state, "COMPLETED", "FAILED", "CANCELLED"))
        assert self.state == state, self.log

    def prints(self, text):
        until(lambda: text in self.log or self.state in ("COMPLETED", "FAILED"))
        assert text in self.log


@pytest.fixture
def submit(cluster, tmp_path):
    rows = np.random.default_rng(0).integers((14, 11, 9), size=(600, 3))
    (tmp_path / "log.csv").write_text("a,b,c\n" + "".join(f"u{i},v{j},{k}\n" for i, j, k in rows))

    def job(*arguments, options=(), shell=(), **settings):
        return Job(tmp_path, cluster | settings, *arguments, options=options, shell=shell)

    return job


def test_a_fit_requeues_itself_on_the_warning_but_not_when_cancelled(submit, tmp_path):
    job = submit("fit.sbatch", *FIT, "--max-sweeps", "1000000")
    job.prints("sweep 2:")
    job.run("scancel", "--signal=USR1", job.number)  # what the script sends before the wall time
    job.reaches("PENDING")
    paused = dtn.load(tmp_path / "log.h5").run
    assert (paused.stop, paused.processes) == ("signal", 2)
    job.prints(f"sweep {paused.sweeps + 2}:")
    assert f"after sweep {paused.sweeps}\n" in job.log and "binary copy" in job.log
    job.run("scancel", job.number)
    job.reaches("CANCELLED")
    assert dtn.load(tmp_path / "log.h5").run.sweeps >= paused.sweeps + 2


def test_a_fit_and_a_search_under_open_mpi(submit, tmp_path):
    submit("fit.sbatch", *FIT, "--max-sweeps", "5", **OPEN_MPI).reaches("COMPLETED")
    model = dtn.load(tmp_path / "log.h5")
    assert model.run.processes == 2 and not list(tmp_path.glob("*checkpoint*"))
    search = submit("similar.sbatch", "log.h5", "a=u1", "--top", "1", **OPEN_MPI)
    search.reaches("COMPLETED")
    assert search.log.split().count(model.similar({"a": "u1"}, top=1)[0][0]["a"]) == 1


def test_a_short_job_runs_until_its_margin(submit):
    job = submit("fit.sbatch", *FIT, "--max-sweeps", "1000000", options=("--time", "1"), DTN_MARGIN="45")
    job.prints("sweep 2:")
    job.reaches("PENDING")
    job.run("scancel", job.number)
    assert "(signal)" in job.log


@pytest.mark.parametrize(
    ("library", "shell"),
    [
        ("mpich", "-n1 --mpi=pmix"),
        ("mpich", "-n1 --mpi=pmi2"),
        ("openmpi", "-n1 --mpi=pmi2"),
        ("openmpi", "-n2 --mpi=pmix"),
    ],
)
def test_a_job_from_an_srun_shell_is_one_fit(submit, tmp_path, library, shell):
    how = {"options": ("--time", "5:00"), "shell": ("srun", *shell.split()), **LIBRARIES[library]}
    job = submit("fit.sbatch", *FIT, "--max-sweeps", "2", **how)
    job.reaches("COMPLETED")
    assert dtn.load(tmp_path / "log.h5").run.processes == 2 and job.log.count("wrote log.h5") == 1


def test_a_batch_script_does_not_take_its_shell_for_its_launcher(submit, tmp_path):
    size = "python -c 'from dtn.parallel import launch; print(f\"size {launch.world().size}\")'"
    launchers = ("", "srun -n1 -N1 --mpi=none", "srun --mpi=pmi2", "mpiexec -pmi-port -n 2")
    script = tmp_path / "sizes.sbatch"
    script.write_text("#!/bin/bash -e\n" + "".join(f"{launcher} {size}\n" for launcher in launchers))
    job = submit(script, shell=("srun", "-n2", "--mpi=pmi2"))
    job.reaches("COMPLETED")
    assert (job.log.count("size 1"), job.log.count("size 2")) == (2, 4)


@pytest.mark.parametrize(("library", "kind"), [("mpich", "pmi2"), ("openmpi", "pmix")])
def test_commands_in_the_shell_of_a_step_with_two_tasks_just_run(submit, cluster, tmp_path, library, kind):
    step, environment = ["srun", "-n2", f"--mpi={kind}"], cluster | LIBRARIES[library]
    options = {"cwd": tmp_path, "env": environment, "timeout": 100}
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"dtn fit {shlex.join(FIT)} --max-sweeps 2 >fit.log 2>&1; exit\n".encode())
    subprocess.run([*step, "--pty", "bash", "--norc"], stdin=terminal, stdout=terminal, **options)
    os.close(keyboard)
    os.close(terminal)
    assert "wrote log.h5" in (tmp_path / "fit.log").read_text()
    query = "((SLURM_PROCID)) || { dtn similar log.h5 a=u1; true; }"
    assert b"cosine" in subprocess.check_output([*step, "bash", "-c", query], **options)


def test_a_launcher_that_would_abort_mpich_is_refused_with_the_cure(submit):
    job = submit("fit.sbatch", *FIT, SLURM_MPI_TYPE="pmix")
    job.reaches("FAILED")
    assert job.log.count("`srun --mpi=pmi2` for MPICH") == 1


def test_lone_copies_fail_the_job(submit):
    job = submit("fit.sbatch", *FIT, SLURM_MPI_TYPE="none")
    job.reaches("FAILED")
    assert job.log.count("each is alone") == 1


@pytest.mark.parametrize(("kind", "growth"), [("strong", 1), ("weak", 2)])
def test_a_study(submit, tmp_path, kind, growth):
    job = submit(f"{kind}-scaling.sbatch", "--nnz", "3000", "--rank", "3", "--sweeps", "2", "--runs", "1")
    job.reaches("COMPLETED")
    one, two = csv.DictReader((tmp_path / f"{kind}-{job.number}/scaling.csv").read_text().splitlines())
    assert int(two["nnz"]) == pytest.approx(growth * int(one["nnz"]), rel=0.03) and two["processes"] == "2"
