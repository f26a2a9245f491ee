import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from dtn.parallel import launch

settings.register_profile("dtn", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("dtn")

# These packages split data between processes, so a grid of 2 x 2 or an even count can take other paths.
SPLITTING = {"parallel", "tensors", "io", "storage", "layouts", "sampling", "similarity"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Choose the MPI tests that run on 2 and 4 processes, besides 1 and 3."""
    for item in items:
        if mpi := item.get_closest_marker("mpi"):
            if item.path.parent.name in SPLITTING or mpi.kwargs.get("min_size", 1) > 3:
                item.add_marker(pytest.mark.every_count)
        elif item.get_closest_marker("every_count"):
            item.add_marker(pytest.mark.mpi)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure on one process would leave the others waiting for it, so it ends them all."""
    report = yield
    if report.failed and launch.world().size > 1:
        print(f"{item.nodeid} failed:\n{report.longrepr}", file=sys.__stderr__, flush=True)
        item.config.pluginmanager.getplugin("capturemanager").stop_global_capturing()
        launch.abort(1)
    return report


@pytest.fixture
def group():
    """Every process launched: one, unless the test is marked `mpi` and run under mpiexec."""
    return launch.world()


@pytest.fixture
def shared_path(group, tmp_path):
    """One temporary folder for all processes."""
    return group.broadcast(tmp_path)


@pytest.fixture
def run_dtn(tmp_path):
    """Run the command line in `tmp_path`; with `processes`, under mpiexec. For unmarked tests."""

    def run(*arguments, processes=None, status=0, timeout=180, program=("-m", "dtn"), env=None):
        launcher = shlex.split(os.environ.get("MPIEXEC", str(Path(sys.executable).with_name("mpiexec"))))
        prefix = [*launcher, "-n", str(processes)] if processes else []
        command = [*prefix, sys.executable, *program, *map(str, arguments)]
        environment = {**os.environ, "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", **(env or {})}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=timeout
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
