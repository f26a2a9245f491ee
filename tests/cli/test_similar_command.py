"""Searching a saved model by label, from Python and from the command line."""

import json

import numpy as np
import pandas as pd
import pytest

import dtn
from dtn.similarity import tables

DESTS, MONTHS = ["LAX", "SFO", "MCO", "=1+1", "007", "closed"], ["6", "7", "8"]


@pytest.fixture
def model(tmp_path):
    random = np.random.default_rng(0)
    planes, dests, months = (random.normal(size=(size, 4)) for size in (9, 6, 3))
    dests[1], dests[5] = dests[0] + 0.01, 1e-18
    model = dtn.CP(
        None, [planes, dests, months], modes=["plane", "dest", "month"], labels=[None, DESTS, MONTHS]
    )
    model.save(tmp_path / "m.h5")
    return model


def test_by_label(model):
    slices = model.to_dense().transpose(1, 0, 2).reshape(6, -1)
    found = model.similar({"dest": "LAX"}, top=9, measure="pearson")
    assert found[0] == ({"dest": "SFO"}, pytest.approx(np.corrcoef(slices[:2])[0, 1]))
    assert sorted(key["dest"] for key, _ in found) == sorted(DESTS[1:5])
    held = model.similar({"month": 7, "dest": "LAX"}, same=["month"])
    assert [list(key.items())[0] for key, _ in held] == [("month", "7")] * 4


def test_a_small_query_needs_neither_mpi_nor_numba_and_writes_nothing(model, run_dtn, tmp_path):
    program = "import sys; sys.modules.update(mpi4py=None, numba=None); from dtn.cli import main; main()"
    before = (tmp_path / "m.h5").read_bytes()
    done = run_dtn("similar", "m.h5", "dest=LAX", "month=7", "--top", 3, "--json", program=("-c", program))
    expected = model.similar({"dest": "LAX", "month": 7}, top=3)
    rows = [{"key": key, "score": pytest.approx(score), "explained": None} for key, score in expected]
    assert json.loads(done.stdout) == rows
    assert (tmp_path / "m.h5").read_bytes() == before


def test_the_printed_table(model, run_dtn):
    lines = run_dtn("similar", "m.h5", "dest=LAX", "--top", 1, processes=2).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["dest", "SFO"] and lines[0].endswith("cosine")


@pytest.mark.parametrize("processes", [None, 3])
def test_all_neighbours(model, run_dtn, tmp_path, processes):
    words = ["dest", "month", "--all", "--same", "month", "--top", 2, "-o", "n.parquet"]
    assert "left out 3 of 18" in run_dtn("similar", "m.h5", *words, processes=processes).stderr
    table = pd.read_parquet(tmp_path / "n.parquet")
    assert list(table) == ["dest", "month", "similar_dest", "similar_month", "place", "score"]
    assert table.values.tolist() == [
        [dest, month, key["dest"], month, place, pytest.approx(score)]
        for month in MONTHS
        for dest in DESTS[:5]
        for place, (key, score) in enumerate(
            model.similar({"dest": dest, "month": month}, 2, same="month"), 1
        )
    ]


def test_embeddings_as_csv(model, run_dtn, tmp_path):
    run_dtn("similar", "m.h5", "dest", "--embeddings", "-o", "e.csv")
    table = pd.read_csv(tmp_path / "e.csv", dtype={"dest": str}).set_index("dest")
    assert list(table.index) == ["LAX", "SFO", "MCO", "'=1+1", "007"]
    slices = model.to_dense().transpose(1, 0, 2).reshape(6, -1)[:5]
    np.testing.assert_allclose(table.values @ table.values.T, slices @ slices.T)


def test_tables_in_batches_and_with_a_clashing_mode_name(monkeypatch):
    factors = np.random.default_rng(0).normal(size=(2, 30, 3))
    similarity = dtn.CP(None, factors, modes=["score", "other"]).similarity("score")
    monkeypatch.setattr(tables, "BATCH_ENTRIES", 16)
    table = pd.concat(map(pd.DataFrame, tables.neighbours(similarity, 2)))
    keys, scores = similarity.top(range(30), 2)
    assert table["similar_score"].astype(int).tolist() == keys.ravel().tolist()
    np.testing.assert_allclose(table["score_"], scores.ravel())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["dest=LAZ"], "'LAX'"),
        (["dest=closed"], "dest='closed' is zero"),
        (["dest=LAX", "--all"], "without labels"),
        (["dest=LAX", "-o", "n.csv"], "--output is for"),
    ],
)
def test_refusals(model, run_dtn, words, message):
    assert message in run_dtn("similar", "m.h5", *words, status=2).stderr
