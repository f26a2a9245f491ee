"""Installed outside the checkout, from a wheel or from a git URL, dtn runs its main job."""

import json
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent
# The build backend and the dependencies are those of the test environment, so no network is needed.
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*words, cwd, **variables):
    environment = dict(os.environ, **variables)
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def pip(*words, cwd):
    run(sys.executable, "-m", "pip", *words, *OFFLINE, cwd=cwd)


def built_wheel(source):
    pip("wheel", "--wheel-dir", "dist", ".", cwd=source)
    (wheel,) = (source / "dist").glob("dtn-*.whl")
    return str(wheel)


def git_url(source):
    isolated = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run("git", *words, cwd=source, **isolated)
    return f"git+{source.as_uri()}"


def install(requirement, site):
    source = site.with_name("source")
    shutil.copytree(CHECKOUT / "dtn", source / "dtn", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    pip("install", "--no-compile", "--target", site, requirement(source), cwd=site.parent)
    shutil.rmtree(source)
    # With the same place and times, the second copy finds the kernels that the first compiled.
    for module in site.rglob("*.py"):
        os.utime(module, (0, 0))


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.slow
def test_main_job_runs_from_a_wheel_and_from_a_git_url(tmp_path, run_dtn):
    # Aircraft k flies k times to each airport in each month: a tensor of rank 1.
    trips = product((1, 2, 3), ("LAX", "SFO"), (1, 2, 3, 4))
    rows = "".join(f"N{k},{dest},{month}\n" * k for k, dest, month in trips)
    (tmp_path / "flights.csv").write_text(f"tailnum,dest,month\n{rows}NA,LAX,1\n")
    job = "fit flights.csv --modes tailnum,dest,month --na NA --rank 1 -o flights.h5 --json"
    site = tmp_path / "site"
    outside = {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}

    for requirement in (built_wheel, git_url):
        install(requirement, site)
        where = run_dtn(program=["-c", "import dtn; print(dtn.__file__)"], env=outside).stdout
        assert Path(where.strip()).is_relative_to(site)
        done = run_dtn(*job.split(), processes=2, program=[site / "bin" / "dtn"], env=outside)
        result = json.loads(done.stdout)
        assert (result["processes"], result["shape"], result["nnz"]) == (2, [3, 2, 4], 24)
        assert result["fit"] == pytest.approx(1, abs=1e-6)
        (tmp_path / "flights.h5").unlink()
        shutil.rmtree(site)
