"""The defaults: no cancelling, no false convergence, and the model that was asked for."""

import numpy as np
import pytest
from explicit import as_function, as_sparse, true_fit
from real_flights import flights
from tensorly import datasets

import dtn

SHAPE = (13, 9, 11)


def planted(kind, seed, shape=SHAPE, rank=3):
    normal = np.random.default_rng(seed).standard_normal
    if kind == "tr":
        return dtn.TensorRing([normal((rank, size, rank)) for size in shape]).to_dense()
    if kind == "pitf":
        first, second, third = (
            normal((shape[a], rank)) @ normal((rank, shape[b])) for a, b in ((0, 1), (0, 2), (1, 2))
        )
        return first[:, :, None] + second[:, None] + third[None]
    return dtn.CP(None, [normal((size, rank)) for size in shape]).to_dense()


def missed(model, array, signal):
    return np.linalg.norm(model.to_dense() - array) / np.linalg.norm(signal)


def with_holes(array, count, seed):
    holes = np.random.default_rng(seed).permutation(array.size)[:count]
    return np.where(np.isin(np.arange(array.size), holes).reshape(array.shape), np.nan, array)


def cancellation(model):
    return np.linalg.norm(model.weights) / model.norm()


@pytest.mark.parametrize("rank", [3, 4])
@pytest.mark.parametrize("form", ["dense", "sparse", "unknown"])
@pytest.mark.slow
def test_no_components_cancel_in_the_serology_data(rank, form):
    array = np.array(datasets.load_covid19_serology().tensor)
    x = {"dense": array, "sparse": as_sparse(array), "unknown": with_holes(array, 2000, 0)}[form]
    model = dtn.fit(x, rank, missing=form == "unknown")
    plain = dtn.fit(array, rank, method="als", max_sweeps=300, tol=0)
    assert cancellation(model) < 1.3 < cancellation(plain)
    assert true_fit(model, array) > 0.99 * plain.run.fit


def test_no_components_cancel_in_a_nearly_exact_fit_of_the_flights():
    model = dtn.fit(dtn.read(flights(), modes=["day", "carrier", "origin"]), 25)
    assert cancellation(model) < 1.3 and model.run.fit > 0.999


def test_exact_data_are_recovered_even_if_their_components_cancel():
    rng = np.random.default_rng(0)
    factors = [rng.normal(size=(size, 1)) + 0.3 * rng.normal(size=(size, 2)) for size in SHAPE]
    array = dtn.CP([1, -1], factors).to_dense()
    model = dtn.fit(array, 2)
    assert missed(model, array, array) < 1e-6 and cancellation(model) > 1.3


def test_components_that_do_not_cancel_are_not_shrunk():
    matrix = np.random.default_rng(0).normal(size=(20, 15))
    assert dtn.fit(matrix, 1).weights == pytest.approx(np.linalg.svd(matrix)[1][:1], rel=1e-4)


@pytest.mark.parametrize("baseline", [0, 288, 101325])
@pytest.mark.parametrize(("kind", "rank"), [("cp", 3), ("pitf", 2), ("tr", 2)])
def test_a_planted_model_is_recovered_under_a_baseline(kind, rank, baseline):
    for seed in range(3):
        signal = planted(kind, seed, rank=rank)
        model = dtn.fit(signal + baseline, rank + bool(baseline), kind, seed=seed)
        assert missed(model, signal + baseline, signal) < 1e-3 and model.run.stop == "converged"


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
def test_one_huge_entry_does_not_hide_the_rest(form):
    array = planted("cp", 0, (2, 9, 11), rank=2)
    signal = array.copy()
    array[1, 4, 5] += 1000
    assert missed(dtn.fit(form(array), 3), array, signal) < 1e-6


def test_a_large_noisy_array_gives_up_the_signal_under_its_baseline():
    signal = planted("cp", 0, (120, 100, 90))
    noise = 0.1 * np.random.default_rng(1).normal(size=signal.shape)
    assert missed(dtn.fit(signal + 288 + noise, 4), signal + 288, signal) < 0.01


def test_a_ring_of_positive_cores_is_recovered():
    rng, ranks = np.random.default_rng(0), [3, 4, 5, 3, 2]
    cores = [rng.random((ranks[k - 1], size, ranks[k])) for k, size in enumerate(range(10, 15))]
    array = dtn.TensorRing(cores).to_dense()
    assert missed(dtn.fit(array, ranks, "tr"), array, array) < 1e-7


@pytest.mark.slow
def test_the_kinetic_data_get_one_answer_of_the_rank_asked_for():
    data = datasets.load_kinetic()
    seen = np.where(data.missing_values_position, np.nan, data.tensor)
    free, nonnegative = (dtn.fit(seen, 4, missing=True, nonnegative=flag) for flag in (False, True))
    assert free.rank == 4 and free.run.fit > nonnegative.run.fit
    filled = np.where(np.isnan(seen), nonnegative.to_dense(), seen)
    assert dtn.factor_match(dtn.fit(filled, 4, nonnegative=True, seed=1), nonnegative) > 0.95


@pytest.mark.parametrize(("shape", "unknown"), [((4, 4, 4), 7), ((5, 5, 3), 41)])
def test_the_ridge_fades_on_a_few_exact_entries(shape, unknown):
    for seed in range(5):
        array = planted("cp", seed, shape, rank=1)
        assert missed(dtn.fit(with_holes(array, unknown, seed), 1, missing=True), array, array) < 1e-3


@pytest.mark.mpi
def test_with_nothing_unknown_the_fit_is_the_plain_one():
    array = np.random.default_rng(0).normal(size=(3, 3, 3))
    plain = dtn.fit(array, 2, "tucker")
    assert dtn.fit(array, 2, "tucker", missing=True).run.fit == pytest.approx(plain.run.fit, abs=1e-4)


@pytest.mark.mpi
def test_offsets_are_the_default_only_for_few_entries_with_means():
    signal = planted("cp", 0, (40, 30, 20))
    for array, known, expected in ((signal + 3, 0.1, True), (signal, 0.1, False), (signal + 3, 0.9, False)):
        seen = with_holes(array, int((1 - known) * array.size), 0)
        assert dtn.fit(seen, 3, missing=True, max_sweeps=0).run.offsets is expected


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
@pytest.mark.parametrize("kind", ["cp", "tucker"])
def test_normalize_fits_slices_of_one_norm_and_scales_them_back(kind, form):
    array = planted("cp", 0) * np.logspace(-3, 3, SHAPE[1])[:, None]
    array[:, 2] = 0
    norms = np.linalg.norm(array, axis=(0, 2), keepdims=True).clip(1e-300)
    options = {"method": "als", "max_sweeps": 3}
    model = dtn.fit(form(array), 2, kind, normalize="mode2", **options)
    by_hand = dtn.fit(form(array / norms), 2, kind, **options)
    assert np.allclose(model.to_dense(), by_hand.to_dense() * norms)
    assert model.run.fit == pytest.approx(true_fit(model, array)) and model.run.normalize == "mode2"
    same = dtn.fit(form(array), init=model, normalize=1, max_sweeps=0)
    assert np.allclose(same.to_dense(), model.to_dense())


def test_normalize_counts_only_the_known_entries():
    array = planted("cp", 0) * np.logspace(-3, 3, SHAPE[0])[:, None, None]
    model = dtn.fit(with_holes(array, 200, 0), 3, missing=True, normalize=0)
    assert np.allclose(model.to_dense()[0], array[0], atol=1e-3 * abs(array[0]).max())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "pitf"}, "normalize.*pitf"),
        ({"loss": "poisson"}, "normalize.*poisson"),
        ({"missing": True, "offsets": True}, "normalize.*offsets"),
        ({"model": "ija,ka->ijk"}, "shares its core"),
        ({"normalize": "town"}, "town"),
    ],
)
def test_what_normalize_cannot_do_is_refused(options, words):
    with pytest.raises(dtn.InputError, match=words):
        dtn.fit(planted("cp", 0), 2, **{"normalize": 0} | options)


@pytest.mark.parametrize("scale", [1e-50, 1e40])
@pytest.mark.parametrize("kind", ["cp", "tucker"])
def test_values_that_float32_cannot_hold_are_refused(scale, kind):
    with pytest.raises(dtn.InputError, match="float32"):
        dtn.fit(scale * planted("cp", 0), 2, kind, dtype="float32")


@pytest.mark.parametrize("form", [np.asarray, as_function])
def test_a_sampled_train_is_no_worse_than_its_start(form):
    array = planted("cp", 0, (20, 22, 24)) + np.random.default_rng(0).normal(size=(20, 22, 24))
    start = dtn.fit(array, 3, "tt")
    model = dtn.fit(form(array), init=start, method="leverage", samples=12, max_sweeps=2)
    assert np.allclose(model.to_dense(), start.to_dense())


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
@pytest.mark.slow
def test_averaging_removes_the_noise_of_sampling(form):
    array = 4 * planted("cp", 0, (20, 22, 24), 2) + np.random.default_rng(0).normal(size=(20, 22, 24))
    least = 1 - dtn.fit(array, 2, "tt").run.fit
    options = {"samples": 24, "max_sweeps": 24, "tol": 0, "init": "centred"}
    averaged, plain = (
        1 - dtn.fit(form(array), 2, "tt", method=name, **options).run.fit for name in ("leverage", "product")
    )
    assert averaged < 1.02 * least and 1.04 * least < plain


def test_a_start_of_another_shape_is_refused_where_its_modes_are_fixed():
    rng = np.random.default_rng(0)
    start = dtn.CP(None, [rng.random((size, 2)) for size in (2, 3, 4, 5)])
    with pytest.raises(dtn.InputError, match="fixed mode 'mode1'"):
        dtn.fit(rng.random((7, 2, 3, 4)), init=start, fixed=[0, 1])


@pytest.mark.parametrize("count", [3, 13, 30])
def test_a_projected_array_holds_only_new_slices_whatever_its_length(count):
    array = planted("cp", 0, (13 + count, 9, 11))
    grown = dtn.fit(array[:13], 3).project(array[13:], 0)
    assert np.allclose(grown.to_dense(), array, atol=1e-5)
    for x in (as_sparse(array[13:]), as_sparse(array * (np.arange(len(array)) >= 13)[:, None, None])):
        assert np.allclose(dtn.fit(array[:13], 3).project(x, 0).to_dense(), array, atol=1e-5)
