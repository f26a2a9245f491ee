"""Fits with missing=True."""

import numpy as np
import pytest
from explicit import NETWORKS, random_cores
from hypothesis import given
from hypothesis import strategies as st

import dtn


def with_holes(array, known=0.6, seed=0):
    return np.where(np.random.default_rng(seed).random(array.shape) < known, array, np.nan)


def known_entries(array):
    return dtn.SparseTensor(np.argwhere(~np.isnan(array)), array[~np.isnan(array)], array.shape)


def fit_over_known(model, array):
    return 1 - np.sqrt(np.nansum((model.to_dense() - array) ** 2) / np.nansum(array**2))


def low_rank(shape=(17, 12, 14), rank=3, seed=0):
    rng = np.random.default_rng(seed)
    return dtn.CP(None, [rng.normal(size=(size, rank)) for size in shape]).to_dense()


def ratings(seed=0, shape=(120, 90, 6)):
    """Offsets, two tastes and much noise: (the truth, what is seen)."""
    rng = np.random.default_rng(seed)
    users, films = (rng.normal(size=(size, 3)) for size in shape[:2])
    truth = 3.5 + 0.5 * (users[:, :1] + films[:, 0]) + 0.4 * users[:, 1:] @ films[:, 1:].T
    truth = np.repeat(truth[:, :, None], shape[2], 2)
    return truth, with_holes(truth + 0.7 * rng.normal(size=shape), 0.05, seed)


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, known_entries])
@pytest.mark.slow
def test_a_low_rank_tensor_is_recovered_by_default(form):
    array = low_rank()
    model = dtn.fit(form(seen := with_holes(array)), 3, missing=True)
    assert np.allclose(model.to_dense(), array, atol=1e-2)
    assert model.run.fit == pytest.approx(fit_over_known(model, seen), abs=1e-8)
    assert (model.run.rank, model.rank, model.run.nnz) == (3, 3, np.isfinite(seen).sum())


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
@pytest.mark.parametrize(("kind", "most"), [("cp", 0.85), ("pitf", 0.95), ("tucker", 1.15)])
def test_noisy_ratings_are_not_overfitted_at_any_scale(kind, most, scale):
    """The error is set against that of the true offsets, which no fit knows."""
    truth, seen = ratings()
    model = dtn.fit(scale * seen, 4, kind, missing=True)
    additive = truth.mean(0, keepdims=True) + truth.mean(1, keepdims=True) - truth.mean()
    assert np.std(model.to_dense() / scale - truth) < most * np.std(additive - truth)
    assert 0.65 < model.run.held_out_error / scale < 0.95 and model.run.ridge > 0
    assert model.run.fit == pytest.approx(fit_over_known(model, scale * seen)) == model.score(scale * seen)
    if kind == "pitf":
        assert np.allclose(dtn.PITF(model.factors).to_dense() / scale, model.to_dense() / scale)


@given(st.integers(1, 18), st.integers(2, 4), st.integers(0, 99))
def test_a_solve_equals_each_rows_own_least_squares(rank, order, seed):
    rng, shape = np.random.default_rng(seed), (5, 41, 4, 3)[:order]
    factors = [rng.normal(size=(size, rank)) for size in shape]
    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    seen = with_holes(rng.normal(size=shape), 0.8, seed)
    model = dtn.fit(
        seen, init=dtn.CP(None, factors), missing=True, ridge=0.3, fixed=range(1, order), max_sweeps=1
    )
    for row, values in zip(model.factors[0] * model.weights, seen, strict=True):
        known = np.nonzero(~np.isnan(values))
        design = np.prod([factor[index] for factor, index in zip(factors[1:], known, strict=True)], axis=0)
        assert np.allclose(
            row, np.linalg.solve(design.T @ design + 0.3 * np.eye(rank), design.T @ values[known])
        )


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["tucker", "train", "ring", "shared-modes"])
def test_any_network_is_completed_from_nearby(name):
    expression, shape, ranks = NETWORKS[name]
    cores, rng = random_cores(expression, shape, ranks), np.random.default_rng(0)
    array = dtn.Network(expression, cores).to_dense()
    start = dtn.Network(expression, [core + 0.05 * rng.normal(size=core.shape) for core in cores])
    model = dtn.fit(seen := with_holes(array, 0.9), init=start, missing=True, ridge=0, max_sweeps=20)
    assert np.linalg.norm(model.to_dense() - array) < 0.01 * np.linalg.norm(array)
    assert model.run.fit == pytest.approx(fit_over_known(model, seen), abs=1e-7)


@pytest.mark.every_count
@pytest.mark.parametrize("kind", ["cp", "tucker", "pitf"])
def test_processes_and_rounds_do_not_change_the_model(kind, monkeypatch):
    from dtn.parallel.launch import local

    seen = ratings(shape=(70, 50, 2))[1]
    alone = dtn.fit(seen, 2, kind, missing=True, max_sweeps=5, comm=local())
    monkeypatch.setattr("dtn.fitting.problems.rows.ROUND_ENTRIES", 1)
    model = dtn.fit(seen, 2, kind, missing=True, max_sweeps=5)
    assert np.allclose(model.to_dense(), alone.to_dense(), atol=1e-6)
    assert model.run.held_out_error == pytest.approx(alone.run.held_out_error)


@pytest.mark.mpi
def test_zeros_are_known_and_repeats_are_averaged():
    x = dtn.SparseTensor([[0, 0], [0, 0], [1, 1], [0, 1]], [2.0, 4.0, 0.0, 1.0])
    model = dtn.fit(x, 2, missing=True, ridge=0)
    assert np.allclose(model.predict([[0, 0], [1, 1], [0, 1]]), [3, 0, 1], atol=1e-4)
    assert model.run.held_out_error is None


def test_unknown_entries_can_be_nonnegative_and_without_offsets():
    rng = np.random.default_rng(0)
    array = dtn.CP(None, [rng.random((size, 2)) ** 3 for size in (15, 12, 9)]).to_dense()
    model = dtn.fit(with_holes(array), 2, missing=True, nonnegative=True, offsets=False)
    assert model.rank == 2 and min(factor.min() for factor in model.factors) >= 0
    assert np.allclose(model.to_dense(), array, atol=1e-3)


def test_a_constant_tensor_and_bad_ones():
    assert np.allclose(dtn.fit(with_holes(np.full((6, 5, 7), 2.0)), 2, missing=True).to_dense(), 2, atol=1e-3)
    for array, words in ((np.full((3, 3), np.nan), "unknown"), (np.array([[1, np.inf], [np.nan, 1]]), "inf")):
        with pytest.raises(dtn.InputError, match=words):
            dtn.fit(array, 1, missing=True)


@pytest.mark.parametrize(
    "options", [{"missing": True}, {"loss": "poisson"}, {"nonnegative": True, "starts": 2}]
)
def test_a_resumed_fit_equals_an_unbroken_one(options, tmp_path):
    array = abs(ratings(shape=(40, 30, 6))[1])
    array = array if "missing" in options else np.nan_to_num(array)
    whole, path = dtn.fit(array, 2, **options), tmp_path / "state"
    dtn.fit(array, 2, checkpoint=path, callback=lambda step: step.sweep == 5, **options)
    assert np.allclose(dtn.fit(array, 2, checkpoint=path, **options).to_dense(), whole.to_dense())


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_units_do_not_change_the_model(scale):
    seen = with_holes(low_rank())
    model, scaled = (dtn.fit(each * seen, 3, missing=True, max_sweeps=6) for each in (1, scale))
    assert np.allclose(scaled.to_dense() / scale, model.to_dense(), atol=1e-6)


@pytest.mark.parametrize("start", ["svd", "range"])
def test_tucker_takes_a_start_that_projects_the_entries(start):
    assert dtn.fit(with_holes(low_rank()), 3, "tucker", missing=True, init=start, max_sweeps=6).run.fit > 0.8
