"""`dtn fit` as a job: how it stops, resumes and fails."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import dtn

FIT = ("fit", "log.csv", "--modes", "a,b,c", "--rank", "3", "--tol", "0", "--max-sweeps", "8")


@pytest.fixture(autouse=True)
def table(tmp_path):
    rows = np.random.default_rng(0).integers((14, 11, 9), size=(600, 3))
    (tmp_path / "log.csv").write_text("a,b,c\n" + "".join(f"u{i},v{j},{k}\n" for i, j, k in rows))


def after_sweep(sweep, action):
    """The command line, with the last process doing something in the middle of the fit."""
    return (
        "-c",
        f"""
import os, resource, signal
from dtn.cli import main
from dtn.fitting import loop
sweep = loop.sweep
def disturbed(parts, state, *rest):
    group = state.model.group
    if len(state.history) == {sweep} and group.process == group.size - 1:
        {action}
    return sweep(parts, state, *rest)
loop.sweep = disturbed
main()
""",
    )


def test_a_signalled_job_resumes_from_the_binary_copy(run_dtn, tmp_path):
    fit = (*FIT, "--method", "leverage", "--samples", "60")
    run_dtn(*fit, "-o", "unbroken.h5", processes=2)
    signalled = after_sweep(2, "os.kill(os.getpid(), signal.SIGTERM)")
    first = run_dtn(*fit, "--checkpoint", "run", processes=2, status=75, program=signalled)
    assert "after 3 sweeps (signal)" in first.stdout
    (tmp_path / "log.csv").unlink()
    second = run_dtn(*fit, "--checkpoint", "run", processes=2)
    assert second.stderr.count("resuming") == 1 and "sweep 3:" not in second.stderr
    resumed, unbroken = dtn.load(tmp_path / "log.h5"), dtn.load(tmp_path / "unbroken.h5")
    np.testing.assert_allclose(resumed.to_dense(), unbroken.to_dense(), atol=1e-12, rtol=0)
    assert resumed.labels == unbroken.labels and resumed.run.read == unbroken.run.read


def test_changed_data_and_read_options_are_refused(run_dtn, tmp_path):
    stopped = run_dtn(*FIT, "--checkpoint", "run", "--time-limit", "0", "--json", status=75)
    assert json.loads(stopped.stdout)["stop"] == "time_limit"
    copy = (tmp_path / "run.tensor").read_bytes()
    assert "transform" in run_dtn(*FIT, "--checkpoint", "run", "--transform", "sqrt", status=2).stderr
    with open(tmp_path / "log.csv", "a") as file:
        file.write("u1,v1,1\n")
    assert "another fit" in run_dtn(*FIT, "--checkpoint", "run", status=2).stderr
    assert (tmp_path / "run.tensor").read_bytes() == copy


@pytest.mark.parametrize("name", ["log.csv", "log.h5"])
def test_the_checkpoint_takes_no_other_file_of_the_job(run_dtn, name):
    assert "choose another name" in run_dtn(*FIT, "--checkpoint", name, status=2).stderr


def test_with_no_checkpoint_the_best_model_is_saved(run_dtn, tmp_path):
    interrupted = after_sweep(1, "os.kill(os.getpid(), signal.SIGINT)")
    done = run_dtn(*FIT, "--model", "tucker", status=130, program=interrupted)
    assert "best so far" in done.stderr and "ranks 3,3,3; compression" in done.stdout
    assert dtn.load(tmp_path / "log.h5").run.stop == "signal"


@pytest.mark.parametrize(
    ("options", "processes", "status"), [((), 2, 143), (("--checkpoint", "run"), None, 75)]
)
def test_a_cut_short_refit_leaves_the_finished_model(run_dtn, tmp_path, options, processes, status):
    dtn.CP(None, [[[1.0]]] * 2).save(tmp_path / "log.h5")
    finished, signalled = (tmp_path / "log.h5").read_bytes(), after_sweep(1, "os.kill(os.getpid(), 15)")
    done = run_dtn(*FIT, *options, processes=processes, status=status, program=signalled)
    assert (tmp_path / "log.h5").read_bytes() == finished and "wrote log.partial.h5" in done.stdout
    assert dtn.load(tmp_path / "log.partial.h5").run.sweeps == 2


def test_a_default_name_spares_the_users_file_and_a_time_limit_is_no_failure(run_dtn, tmp_path):
    dtn.write(np.ones((2, 2)), tmp_path / "log.h5")
    mine = (tmp_path / "log.h5").read_bytes()
    assert "(time_limit); wrote log.model.h5" in run_dtn(*FIT, "--time-limit", "0").stdout
    (tmp_path / "log.model.h5").write_text("notes")
    assert "is no dtn model" in run_dtn(*FIT, status=2).stderr
    assert (tmp_path / "log.h5").read_bytes() == mine and (tmp_path / "log.model.h5").read_text() == "notes"


def test_a_failed_write_ends_the_job_and_keeps_the_earlier_files(run_dtn, tmp_path):
    fit = (*FIT, "--method", "als", "--checkpoint", "run")
    run_dtn(*fit, "--time-limit", "0", status=75)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    no_room = after_sweep(1, "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))")
    assert "dtn: could not write run" in run_dtn(*fit, status=1, program=no_room).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"), [(("--value", "nowhere"), "nowhere"), (("--sweeps", "3"), "No such option")]
)
def test_bad_input_gives_one_message_and_2_on_every_process(run_dtn, tmp_path, arguments, message):
    noting = "import os, dtn.cli\ntry: dtn.cli.main()\n"
    noting += "except SystemExit as end: open(f'{os.getpid()}.exit{end.code}', 'w').close(); raise"
    done = run_dtn(*FIT, *arguments, processes=3, status=2, program=("-c", noting))
    assert done.stderr.count(message) == 1 and "Traceback" not in done.stderr and not done.stdout
    assert len(list(tmp_path.glob("*.exit2"))) == 3


def test_an_exception_on_one_process_ends_all(run_dtn):
    done = run_dtn(*FIT, processes=2, status=1, program=after_sweep(1, "1 / 0"), timeout=120)
    assert done.stderr.count("Traceback") == 1 and "ZeroDivisionError" in done.stderr


def test_lone_copies_are_refused_with_the_cure(run_dtn, tmp_path):
    done = run_dtn(*FIT, status=2, env={"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"})
    assert "srun --mpi=pmi2" in done.stderr and not (tmp_path / "log.h5").exists()


def test_a_terminal_gets_a_bar(tmp_path):
    screen, terminal = pty.openpty()
    command, environment = [sys.executable, "-m", "dtn", *FIT], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=terminal, stdout=subprocess.DEVNULL):
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as reader, pytest.raises(OSError):  # once the other end closes
            while chunk := reader.read(4096):
                shown += chunk
    assert b"8/8" in shown and b"sweep 1:" not in shown
