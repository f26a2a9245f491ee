"""A name that dtn chose replaces only a file of its own kind, and a cut-short run no finished one."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from small_models import small_model

import dtn
from dtn.cli import report
from dtn.io.kept_copy import KeptCopy
from dtn.networks.factorization import Record
from dtn.parallel.launch import local
from dtn.storage.names import name_for_unfinished_model


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(path, **run):
    model = small_model("cp")[0]
    model.factorization.run = Record(run) or None
    model.save(path)


def test_a_report_replaces_only_a_report():
    save("m.h5")
    Path("m.html").write_text(mine := "<!DOCTYPE html>\n<p>my own page")
    for _ in range(2):
        report.command(Path("m.h5"), components=1)
    assert Path("m.html").read_text() == mine and "Components" in Path("m.report.html").read_text()
    Path("m.report.html").write_text(mine)
    with pytest.raises(dtn.InputError, match="would write m.html, but that is there and is no report"):
        report.command(Path("m.h5"))


def test_splatts_names_replace_no_file_of_matlabs():
    model = small_model("cp")[0]
    for _ in range(2):
        model.export(".")
    scipy.io.savemat("mode2.mat", {"mine": np.ones(3)})
    with pytest.raises(dtn.InputError, match="mode2.mat"):
        model.export(".")
    assert scipy.io.loadmat("mode2.mat")["mine"].sum() == 3


@pytest.mark.parametrize(
    "make",
    [
        save,
        lambda path: Path(path).write_text("notes"),
        lambda path: h5py.File(path, "w").close(),
        lambda path: dtn.write(np.ones((2, 2)), "x.h5") or Path("x.h5").rename(path),
    ],
)
def test_a_checkpoints_copy_replaces_only_a_copy(make):
    Path("x.csv").write_text("a,b\nu,v\n")
    Path("run").touch()
    make("run.tensor")
    with pytest.raises(dtn.InputError, match="another file has"):
        KeptCopy(Path("run"), [Path("x.csv")], {"modes": ["a", "b"]}, local()).tensor()


def test_an_unfinished_model_replaces_only_an_unfinished_one():
    def name(*inputs):
        return name_for_unfinished_model(Path("m.h5"), inputs, local()).name

    assert name() == "m.h5"
    for run in ({"stop": "signal"}, {"stop": "time_limit", "checkpoint": "run"}):
        save("m.h5", **run)
        assert name() == "m.h5"
    for run in ({"stop": "converged"}, {"stop": "time_limit"}, {}):
        save("m.h5", **run)
        assert name() == "m.partial.h5"
    assert name(Path("m.partial.h5")) == "m.partial-2.h5"
    Path("m.partial.h5").write_text("notes")
    assert name() == "m.partial-2.h5"
