"""The commands convert, info and generate."""

import json

import numpy as np
import pytest

import dtn
from dtn import cli
from dtn.tensors.statistics import describe


@pytest.mark.mpi
@pytest.mark.parametrize("dense", [False, True])
def test_the_facts_of_a_tensor(dense):
    x = dtn.SparseTensor([[0, 0], [4, 0], [4, 1], [4, 2], [4, 2]], [1, 2, 3, 1, 3], (6, 3))
    facts = describe(dtn.DenseTensor(x.to_dense()) if dense else x)
    assert (facts["nnz"], facts["repeats"]) == ((18, 0) if dense else (4, 1))
    assert (facts["sum"], facts["norm"], facts["density"]) == pytest.approx((10, 30**0.5, 4 / 18))
    assert [list(mode.values()) for mode in facts["slices"]] == [
        ["mode1", 6, 4, "4", 3, 0.75, 1.5],
        ["mode2", 3, 0, "0", 2, 0.5, 1.5],
    ]
    assert describe(dtn.SparseTensor([], [], (2**62,) * 3))["slices"][0]["empty"] == 2**62


def test_a_table_is_converted_and_described_alike_on_one_and_three_processes(run_dtn, tmp_path):
    (tmp_path / "t.csv").write_text("a,b\nx,007\ny,7\nx,007\nz,7\n")
    run_dtn("convert", "t.csv", "t.h5", "--modes", "a,b", processes=3)
    arguments = ("info", "t.h5", "--json", "--rank", 5, "--processes", 4)
    facts = json.loads(run_dtn(*arguments).stdout)
    assert json.loads(run_dtn(*arguments, processes=3).stdout) == {**facts, "norm": pytest.approx(6**0.5)}
    assert [facts[key] for key in ("shape", "modes", "nnz", "sum", "repeats")] == [
        [3, 2],
        ["a", "b"],
        3,
        4,
        1,
    ]
    assert facts["fit_memory"]["bytes_per_process"] > 0


def test_a_generated_tensor_and_its_model_agree_by_label(run_dtn, tmp_path):
    run_dtn("generate", "x.tns", "--shape", "90,80,70", "--rank", 3, "--nnz", "5e3", "--planted", "m.h5")
    run_dtn("convert", "m.h5", "m.txt")
    x, model = dtn.read(tmp_path / "x.tns"), dtn.import_model(tmp_path / "m.txt")
    assert x.labels == dtn.load(tmp_path / "m.h5").labels == model.labels
    assert np.linalg.norm(x.to_dense() - model.to_dense()) / x.norm() == pytest.approx(0.1, rel=0.2)
    lines = [line.split(maxsplit=1) for line in run_dtn("info", "m.txt").stdout.splitlines()]
    assert ["shape", "90 x 80 x 70"] in lines and ["rank", "3"] in lines


def test_an_input_is_never_written_over(run_dtn, tmp_path):
    np.savez(tmp_path / "x.npz", a=np.eye(2))
    dtn.CP(None, [np.eye(2)] * 2).export(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for source, out in (("x.npz:a", "./x.npz"), ("lambda.mat", "mode2.mat")):
        assert "also an input" in run_dtn("convert", source, out, status=2).stderr
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "fit x.npz:a --rank 1 -o x.npz",
        "fit logs --rank 1 -o logs/a.csv",
        "fit logs/*.csv --rank 1 --checkpoint logs/a.csv -o m.h5",
        "convert logs/*.csv logs/a.csv",
        "predict m.h5 logs -o logs/a.csv",
    ],
)
def test_nor_is_one_that_is_named_by_its_folder_a_pattern_or_an_array(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", a=np.eye(2))
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.csv").write_text("i,j\na,b\n")
    with pytest.raises(dtn.InputError, match="also an input"):
        cli._application(line.split()[0])(line.split())
