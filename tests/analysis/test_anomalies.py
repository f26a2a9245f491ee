import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import KINDS, LABELS, SHAPE, key_of, labelled, small_model, sparse, spread

import dtn
from dtn.analysis import peaks
from dtn.fitting import residuals
from dtn.networks.factorization import Record
from dtn.networks.objective import FittedObjective


def noisy(fitted, density=1.0, seed=1):
    rng = np.random.default_rng(seed)
    return (fitted + rng.normal(size=SHAPE)) * (rng.random(SHAPE) < density)


def check_entries(model, x, data, fitted, stored, counted, top=7):
    residual = np.abs(data - fitted)
    relative = residual / (np.abs(fitted) + np.sqrt(np.mean(residual[stored] ** 2)))
    for by, scores in (("absolute", residual), ("relative", relative)):
        worst = np.argsort(-np.where(counted, scores, -1), axis=None)[:top]
        found = model.anomalies(x, top=top, by=by)
        assert [r.key for r in found] == [key_of(np.unravel_index(at, SHAPE)) for at in worst]
        wanted = [array.flat[worst] for array in (scores, data, fitted, data - fitted, relative)]
        got = [[r.score, r.data, r.model, r.residual, r.relative] for r in found]
        np.testing.assert_allclose(got, np.transpose(wanted), atol=1e-12)


def check_slices(model, x, data, fitted):
    for mode, (name, labels) in enumerate(LABELS.items()):
        others = tuple(n for n in range(3) if n != mode)
        norms = [np.sqrt((array**2).sum(others)) for array in (data, fitted, data - fitted)]
        for by, scores in (("absolute", norms[2]), ("relative", norms[2] / np.maximum(*norms[:2]))):
            worst, found = np.argsort(-scores)[:3], model.anomalies(x, name, 3, by=by)
            assert [r.key for r in found] == [{name: labels[at]} for at in worst]
            got = [[r.score, r.data, r.model, r.residual] for r in found]
            np.testing.assert_allclose(got, np.transpose([scores, *norms])[worst], atol=1e-10)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dense", [False, True])
def test_anomalies_equal_brute_force(kind, dense, group, monkeypatch):
    monkeypatch.setattr(residuals, "ENTRIES_AT_ONCE", 20)
    model, fitted = small_model(kind)
    model, data = spread(model, group), noisy(fitted, 0.6)
    x, everywhere = labelled(dtn.DenseTensor(data) if dense else sparse(data)), np.ones(SHAPE, bool)
    check_entries(model, x, data, fitted, everywhere if dense else data != 0, everywhere)
    check_slices(model, x, data, fitted)


@given(st.sampled_from(KINDS), st.integers(0, 999), st.floats(0.1, 0.9), st.integers(1, 120))
def test_absent_entries_take_their_place_in_the_list(kind, seed, density, top):
    model, fitted = small_model(kind, seed)
    data = noisy(fitted, density, seed)
    check_entries(model, sparse(data), data, fitted, data != 0, np.ones(SHAPE, bool), top)


@pytest.mark.mpi
def test_unknown_entries_are_no_anomalies():
    model, fitted = small_model("tucker")
    model.factorization.objective = FittedObjective(missing=True)
    data = noisy(fitted, 0.6)
    for x in (sparse(data), dtn.DenseTensor(np.where(data != 0, data, np.nan))):
        check_entries(model, x, data, fitted, data != 0, data != 0)
        check_slices(model, x, data, fitted * (data != 0))


@pytest.mark.mpi
def test_data_is_matched_by_name_and_label():
    model, fitted = small_model("tt")
    data = noisy(fitted, 0.7)
    labels = {"when": LABELS["when"][::-1], "who": LABELS["who"], "what": LABELS["what"]}
    x = labelled(sparse(data.transpose(2, 0, 1)[::-1]), labels)
    check_entries(model, x, data, fitted, data != 0, np.ones(SHAPE, bool))
    check_slices(model, x, data, fitted)


@pytest.mark.mpi
def test_a_vast_tensor_with_one_entry_gone_is_never_made_dense(tmp_path):
    size = 1 << 40
    model = dtn.CP([3, 4], [np.eye(2)] * 3)
    x = dtn.SparseTensor([[0, 0, 0], [size - 1] * 3], [3, 0.5], (size,) * 3)
    assert [(r.key["mode1"], r.residual) for r in model.anomalies(x, top=2)] == [
        ("1", -4),
        (str(size - 1), 0.5),
    ]
    assert [r.score for r in model.anomalies(x, "mode2", by="relative")] == [1, 1, 0]


def test_the_relative_residual_finds_a_quiet_slice():
    traffic = np.array([1000.0, 500, 1, 2])
    model = dtn.CP(None, [traffic[:, None], np.ones((30, 1))])
    data = model.to_dense() * np.random.default_rng(0).uniform(0.9, 1.1, (4, 30))
    data[2, 5] += 60
    assert model.anomalies(data, 0)[0].key == {"mode1": "0"}
    assert model.anomalies(data, 0, by="relative")[0].key == {"mode1": "2"}
    assert model.anomalies(data, by="relative")[0].key == {"mode1": "2", "mode2": "5"}


def test_a_search_that_is_cut_short_says_so(monkeypatch, caplog):
    monkeypatch.setattr(peaks, "MOST_KEPT", 5)
    model, fitted = small_model("cp")
    assert len(model.anomalies(sparse(fitted * (noisy(fitted, 0.9) != 0)), top=20)) == 20
    assert "absent entries were searched only where" in caplog.text


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones(SHAPE), {"by": "size"}, "absolute, relative"),
        (np.ones(SHAPE), {"mode": "whom"}, "who, what, when"),
        (np.ones(SHAPE), {"top": 0}, "at least 1"),
        (np.ones((5, 4)), {}, "the model has who, what, when"),
        (np.full(SHAPE, np.nan), {}, "nan"),
    ],
)
def test_bad_requests_are_refused(x, options, message):
    with pytest.raises(dtn.InputError, match=message):
        small_model("cp")[0].anomalies(x, **options)


def test_the_command_reads_data_as_the_fit_did(run_dtn, tmp_path):
    model = dtn.CP(None, [[[1], [2]], [[1], [3]]], labels={"src": ["a", "b"], "dst": ["x", "y"]})
    model.factorization.run = Record(read={"value": "bytes", "transform": "sqrt"})
    model.save(tmp_path / "m.h5")
    (tmp_path / "log.csv").write_text("dst,src,bytes\nx,a,1\ny,a,9\nx,b,49\ny,b,36\n")
    (worst,) = json.loads(run_dtn("anomalies", "m.h5", "log.csv", "--top", 1, "--json", processes=2).stdout)
    assert (worst["key"], worst["data"], worst["model"]) == ({"src": "b", "dst": "x"}, 7, 2)
