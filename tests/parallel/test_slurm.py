"""The job scripts, on a private SLURM cluster of two pretend nodes."""

import csv
import os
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
            "SLURM_MPI_TYPE": "pmi2",
            "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
        }
        subprocess.run([ROOT / "scripts/local-slurm", "stop", folder], check=True, timeout=60)


def until(condition):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Job:
    def __init__(self, folder, environment, script, *arguments):
        self.folder, self.environment = folder, environment
        self.number = self.run("sbatch", "--parsable", *SMALL, ROOT / "slurm" / script, *arguments)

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
    return lambda *arguments, **settings: Job(tmp_path, cluster | settings, *arguments)


def test_a_fit_requeues_itself_on_the_warning_but_not_when_cancelled(submit, tmp_path):
    job = submit("fit.sbatch", *FIT, "--max-sweeps", "1000000")
    job.prints("sweep 2:")
    job.run("scancel", "--signal=USR1", job.number)  # what --signal sends before the wall time
    job.reaches("PENDING")
    paused = dtn.load(tmp_path / "log.h5").run
    assert (paused.stop, paused.processes) == ("signal", 2)
    job.prints(f"sweep {paused.sweeps + 2}:")
    assert f"after sweep {paused.sweeps}\n" in job.log and "binary copy" in job.log
    job.run("scancel", job.number)
    job.reaches("CANCELLED")
    assert dtn.load(tmp_path / "log.h5").run.sweeps >= paused.sweeps + 2


def test_a_fit_and_a_search_under_open_mpi(submit, tmp_path):
    site = {"SLURM_MPI_TYPE": "pmix", "MPI4PY_MPIABI": "openmpi", "OMPI_MCA_btl": "self,tcp"}
    site["OMPI_MCA_btl_tcp_if_include"] = "lo"
    submit("fit.sbatch", *FIT, "--max-sweeps", "5", **site).reaches("COMPLETED")
    model = dtn.load(tmp_path / "log.h5")
    assert model.run.processes == 2 and not list(tmp_path.glob("*checkpoint*"))
    search = submit("similar.sbatch", "log.h5", "a=u1", "--top", "1", **site)
    search.reaches("COMPLETED")
    assert search.log.split().count(model.similar({"a": "u1"}, top=1)[0][0]["a"]) == 1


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
