"""Ridge, nonnegative and fixed modes, counts, and several starts."""

import json
import logging

import numpy as np
import pytest
from explicit import as_function, as_sparse, true_fit

import dtn
from dtn.cli.ranks import parse_ranks

SHAPE = (13, 9, 11)


def planted(rank=3, seed=0, shape=SHAPE, signed=()):
    rng = np.random.default_rng(seed)
    factors = [
        rng.normal(size=(n, rank)) if m in signed else rng.random((n, rank)) ** 3 for m, n in enumerate(shape)
    ]
    return dtn.CP(None, factors)


def noisy(array, level=0.1):
    return array + level * array.std() * np.random.default_rng(9).normal(size=array.shape)


def slopes(array, factors):
    """Half the gradient of the squared error, for each factor."""
    residual = np.einsum("ia,ja,ka->ijk", *factors) - array
    formulas = "ijk,ja,ka->ia", "ijk,ia,ka->ja", "ijk,ia,ja->ka"
    return [np.einsum(f, residual, *factors[:n], *factors[n + 1 :]) for n, f in enumerate(formulas)]


def balanced(model):
    return [factor * model.weights ** (1 / 3) for factor in model.factors]


@pytest.mark.mpi
def test_a_ridge_fit_is_a_stationary_point_of_its_objective():
    array = noisy(planted().to_dense())
    model = dtn.fit(array, 2, ridge=0.2, method="als", tol=1e-13, max_sweeps=150)
    factors = balanced(model)
    assert model.run.ridge == 0.2 and model.weights.min() > 0.1
    for slope, factor in zip(slopes(array, factors), factors, strict=True):
        assert np.allclose(slope, -0.2 * factor, atol=1e-4)


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
def test_a_nonnegative_fit_meets_the_conditions_for_a_minimum(form):
    array = noisy(planted().to_dense(), 0.5)
    model = dtn.fit(form(array), 3, nonnegative=True, tol=1e-12, max_sweeps=120)
    factors = balanced(model)
    assert model.run.nonnegative is True and model.run.fit == pytest.approx(true_fit(model, array))
    assert any((factor == 0).any() for factor in factors)
    for slope, factor in zip(slopes(array, factors), factors, strict=True):
        assert factor.min() >= 0 and slope.min() > -1e-3 and abs(slope * factor).max() < 1e-3


@pytest.mark.parametrize("form", [np.asarray, as_sparse, as_function])
@pytest.mark.parametrize("method", ["leverage", "product"])
def test_sampled_sweeps_stay_nonnegative(form, method):
    array = planted().to_dense()
    model = dtn.fit(form(array), 3, nonnegative=True, method=method, samples=400, max_sweeps=40)
    assert min(factor.min() for factor in model.factors) >= 0 and true_fit(model, array) > 0.97


@pytest.mark.mpi
def test_only_the_named_modes_are_nonnegative():
    array = -planted(signed=[0]).to_dense()
    model = dtn.fit(array, 3, nonnegative=["mode2", 2])
    assert [factor.min() >= 0 for factor in model.factors] == [False, True, True]
    assert model.run.nonnegative == ["mode2", "mode3"] and true_fit(model, array) > 0.99


@pytest.mark.parametrize("method", ["auto", "leverage"])
@pytest.mark.parametrize("kind", ["tucker", "tt", "tr", "pitf"])
def test_other_models_can_be_nonnegative(kind, method):
    array = planted(rank=2).to_dense() + 0.1
    model = dtn.fit(array, 3, kind, nonnegative=True, method=method, max_sweeps=20)
    assert min(core.min() for core in model.cores) >= 0
    assert model.run.fit == pytest.approx(true_fit(model, array)) and model.run.fit > 0.7


def test_no_nonnegative_component_dies():
    array = np.zeros((8, 9, 10))
    array[(np.arange(8),) * 3] = np.arange(1, 9)
    for seed in range(5):
        model = dtn.fit(array, 6, nonnegative=True, init="random", seed=seed)
        assert model.weights.min() > 0.1


@pytest.mark.mpi
@pytest.mark.parametrize("options", [{}, {"method": "leverage"}, {"ridge": 1e-6}, {"missing": True}])
def test_fixed_modes_keep_their_values_and_order(options):
    truth, other = planted(signed=[0, 2]), planted(seed=1)
    start = dtn.CP(None, [truth.factors[0], other.factors[1], truth.factors[2]])
    model = dtn.fit(truth.to_dense(), init=start, fixed=[0, "mode3"], max_sweeps=10, **options)
    for mode in (0, 2):
        assert np.allclose(
            model.factors[mode], truth.factors[mode] / np.linalg.norm(truth.factors[mode], axis=0)
        )
    assert model.run.fixed == ["mode1", "mode3"] and model.run.fit > 0.999


def test_a_fixed_tucker_factor_is_untouched():
    array = noisy(planted().to_dense())
    start = dtn.fit(array, (2, 3, 2), "tucker", init="random", max_sweeps=0)
    model = dtn.fit(array, init=start, fixed=[1])
    assert np.array_equal(model.factors[1], start.factors[1]) and model.run.fit > start.run.fit


def counts(seed=0):
    return np.random.default_rng(seed).poisson(20 * planted().to_dense()).astype(float)


@pytest.mark.mpi
@pytest.mark.parametrize("form", [np.asarray, as_sparse])
def test_a_poisson_fit_maximises_the_likelihood(form):
    array = counts()
    model = dtn.fit(form(array), 3, loss="poisson", tol=1e-9, max_sweeps=150)
    rates, seen = model.to_dense(), array > 0

    def deviance(rates):
        return 2 * (array[seen] @ np.log(array[seen] / rates[seen]) - array.sum() + rates.sum()) / seen.sum()

    assert model.run.deviance == pytest.approx(deviance(rates))
    assert model.run.fit == pytest.approx(true_fit(model, array))
    assert model.run.deviance < deviance(20 * planted().to_dense())
    assert min(factor.min() for factor in model.factors) >= 0
    for axes in ((0, 1), (0, 2), (1, 2)):  # at a maximum, every slice has the data's total
        assert np.allclose(rates.sum(axes), array.sum(axes), rtol=1e-2)


def test_a_ridge_shrinks_a_poisson_model():
    plain, shrunk = (dtn.fit(counts(), 2, loss="poisson", ridge=ridge) for ridge in (0, 5))
    assert 0 < shrunk.to_dense().sum() < 0.95 * plain.to_dense().sum()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loss": "huber"}, "huber"),
        ({"loss": "poisson", "missing": True}, "needs counts"),
        ({"loss": "poisson", "method": "sts-cp"}, "poisson.*sts-cp"),
        ({"loss": "poisson"}, "needs counts"),
        ({"missing": True, "samples": 99}, "missing.*samples"),
        ({"missing": "yes"}, "missing"),
        ({"nonnegative": ["town"]}, "town"),
        ({"nonnegative": [0], "model": "ija,ak->ijk"}, "mode2"),
        ({"fixed": [0]}, "fixed.*init"),
        ({"fixed": True}, "fixed"),
        ({"fixed": [0, 1, 2], "init": planted(2)}, "every mode is fixed"),
        ({"fixed": [0], "nonnegative": True, "init": planted(2, signed=[0])}, "negative"),
        ({"starts": 2, "init": planted(2)}, "starts"),
        ({"init": planted(3)}, "rank"),
        ({"init": planted(2), "model": "tucker"}, "structure"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(options, words):
    with pytest.raises(dtn.InputError, match=words):
        dtn.fit(planted(signed=[0]).to_dense(), 2, **options)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["cp", "tucker"])
def test_the_best_start_is_kept(kind, caplog, group):
    array = noisy(planted(signed=[0, 1, 2]).to_dense())
    with caplog.at_level(logging.INFO, "dtn"):
        rough = dtn.fit(array, 3, kind, starts=3, max_sweeps=1)
    fits = [start.fit for start in rough.run.starts]
    assert len(set(fits)) == 3 and fits[0] == dtn.fit(array, 3, kind, max_sweeps=1).run.fit
    assert true_fit(rough, array) == pytest.approx(max(fits)) and rough.run.fit == max(fits)
    assert caplog.text.count("agreement") == (group.process == 0)
    assert rough.run.agreement < dtn.fit(array, 3, kind, starts=2).run.agreement > 0.99


def test_a_stop_ends_the_starts():
    run = dtn.fit(planted().to_dense(), 2, starts=4, callback=lambda step: True).run
    assert len(run.starts) == 1 and run.stop == "callback"


def test_ranks_are_lists_and_ranges():
    assert parse_ranks("2,5:15:5,3:4,2") == [2, 5, 10, 15, 3, 4]
    for text in ("", "0", "5:1", "1:5:0", "1:2:3:4", "a", "1:99999999999"):
        with pytest.raises(dtn.InputError, match="--ranks"):
            parse_ranks(text)


@pytest.mark.parametrize(("name", "processes"), [("x.npy", None), ("x.tns", 2)])
@pytest.mark.slow
def test_the_table_of_ranks_points_to_the_planted_one(run_dtn, tmp_path, name, processes):
    dtn.write(dtn.DenseTensor(noisy(planted(2, signed=[0, 1, 2]).to_dense())), tmp_path / name)
    low, right, high = json.loads(
        run_dtn("ranks", name, "--ranks", "1,2,6", "--json", processes=processes).stdout
    )
    assert [row["rank"] for row in (low, right, high)] == [1, 2, 6]
    assert low["fit"] < right["fit"] < high["fit"]
    assert right["held_out_error"] < min(low["held_out_error"], high["held_out_error"])
    assert high["agreement"] < 0.9 < right["agreement"]
    assert high["core_consistency"] < 90 < right["core_consistency"]


@pytest.mark.parametrize("method", ["leverage", "product"])
def test_a_ridge_that_leaves_nothing_to_sample_is_refused(method):
    with pytest.raises(dtn.InputError, match="shrunk the model to zero"):
        dtn.fit(np.full((3, 3, 3), 0.01), 2, method=method, ridge=0.1)


def test_nonnegative_pitf_does_not_depend_on_the_units():
    """Most columns fall to zero here, and the trace that they keep must be small beside the data."""
    array = np.zeros((3, 2, 4, 3))
    array[-1, -1, -1, -1] = 1
    fits = [
        dtn.fit(scale * array, 2, "pitf", nonnegative=True, method="als", max_sweeps=6).run.fit
        for scale in (1, 2.0**-100)
    ]
    assert fits[1] == pytest.approx(fits[0], abs=1e-6)
