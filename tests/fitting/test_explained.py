"""The share of each slice that a fit explains: against brute force, in the model file, and in `similar`."""

import json

import numpy as np
import pandas as pd
import pytest
from small_models import sparse

import dtn
from dtn.fitting import residuals, slice_sums

SHAPE = (7, 5, 6)


def counts():
    array = np.random.default_rng(0).poisson(1.5, SHAPE).astype(float)
    array[2] = 0
    return array


def check(model, array, atol=1e-10):
    """NaN in the array is unknown."""
    residual = array - model.to_dense()
    for mode in range(array.ndim):
        others = tuple(other for other in range(array.ndim) if other != mode)
        squares = np.nansum(array**2, others)
        expected = 1 - np.nansum(residual**2, others) / np.where(squares > 0, squares, np.nan)
        np.testing.assert_allclose(model.explained(mode), expected, atol=atol)


@pytest.mark.mpi
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("kind", ["cp", "tucker", "tr", "pitf", "kai,ab,bj->ijk"])
def test_the_shares_equal_brute_force(kind, dense, monkeypatch):
    monkeypatch.setattr(residuals, "ENTRIES_AT_ONCE", 20)
    x = np.asfortranarray(counts()) if dense else sparse(counts())
    check(dtn.fit(x, 2, kind, method="als", max_sweeps=2), counts())


@pytest.mark.mpi
@pytest.mark.parametrize(
    "options", [{"loss": "poisson"}, {"missing": True}, {"method": "leverage"}, {"normalize": 0}]
)
def test_other_objectives_and_sampled_sweeps(options):
    array = np.where(counts() > 0, counts(), np.nan) if "missing" in options else counts()
    check(dtn.fit(sparse(counts()), 2, max_sweeps=2, **options), array)


@pytest.mark.mpi
@pytest.mark.parametrize(("large", "atol"), [(1 << 20, 1e-10), (0, 1e-5)])
def test_the_paths_for_large_tensors(large, atol, monkeypatch):
    monkeypatch.setattr(residuals, "WORTH_COMPILING", 0)
    monkeypatch.setattr(slice_sums, "FLOAT32_ENTRIES", large)
    for x in (sparse(counts()), counts().astype(np.uint8)):
        check(dtn.fit(x, 3, method="als", max_sweeps=2), counts(), atol)


@pytest.mark.mpi
def test_the_shares_survive_saving_and_gathering(group, shared_path):
    model = dtn.fit(sparse(counts()), 2, method="als", max_sweeps=2)
    model.save(shared_path / "m.h5")
    for other in (model.gather(), dtn.load(shared_path / "m.h5"), dtn.load(shared_path / "m.h5", group)):
        check(other, counts())


def test_a_fit_that_reads_little_makes_no_extra_pass(monkeypatch):
    def has_shares(x, **options):
        return dtn.fit(x, 2, **options).factorization.explained is not None

    assert not has_shares(dtn.FunctionTensor(lambda at: np.sin(at.sum(axis=1)), (300,) * 4), max_sweeps=1)
    monkeypatch.setattr(slice_sums, "HUGE", 100)
    assert not has_shares(counts(), method="hosvd")
    assert has_shares(counts(), method="als", max_sweeps=10, tol=0)


def test_a_model_without_shares_says_so():
    with pytest.raises(dtn.InputError, match="does not say how well it explains"):
        dtn.CP(*dtn.fit(counts(), 1)).explained(0)


def test_similar_shows_the_shares_and_takes_the_data(run_dtn, tmp_path):
    rows = [
        ("a", "x", 90),
        ("a", "y", 10),
        ("b", "x", 80),
        ("rare", "x", 1),
        ("rare", "z", 9),
        ("twin", "z", 5),
    ]
    (tmp_path / "log.csv").write_text("src,dst,n\n" + "".join(f"{a},{b},{n}\n" for a, b, n in rows))
    model = dtn.fit(dtn.read(tmp_path / "log.csv", modes=["src", "dst"], value="n"), 1)
    model.save(tmp_path / "m.h5")
    done = run_dtn("similar", "m.h5", "src=rare", "--top", 1)
    assert "explains only 1.2% of src='rare'" in done.stderr
    assert done.stdout.split()[:3] == ["src", "cosine", "explained"]
    done = run_dtn("similar", "m.h5", "src=rare", "--top", 1, "--data", "log.csv", "--json", processes=2)
    expected = {"score": pytest.approx(9 / 82**0.5), "explained": model.explained("src")[3]}
    assert json.loads(done.stdout) == [{"key": {"src": "twin"}, **expected}] and not done.stderr
    run_dtn("similar", "m.h5", "src", "--all", "--top", 1, "--data", "log.csv", "-o", "all.csv")
    table = pd.read_csv(tmp_path / "all.csv")
    assert list(table.similar_src) == ["b", "a", "twin", "rare"]
    np.testing.assert_allclose(table.explained, model.explained("src"))
    np.testing.assert_allclose(table.similar_explained, model.explained("src")[[1, 0, 3, 2]])


@pytest.mark.parametrize("scale", [1e-28, 1e30])
def test_a_float32_train_whose_squares_are_out_of_range(scale):
    array = scale * counts()
    check(dtn.fit(sparse(array), 2, "tt", dtype="float32", max_sweeps=2), array, atol=1e-4)
