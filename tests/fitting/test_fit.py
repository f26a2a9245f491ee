import json

import numpy as np
import pytest
from explicit import NETWORKS, as_function, as_sparse, random_cores, true_fit

import dtn
from dtn.fitting import loop
from dtn.fitting.schedules import choice
from dtn.parallel import launch

RANKS = {"cp": 3, "tucker": (2, 4, 3), "tt": (2, 3), "tr": (2, 3, 2), "pitf": 2}


def noisy(shape=(9, 14, 7), noise=0.1):
    array = np.einsum("ia,ja,ka->ijk", *random_cores("ia,ja,ka->ijk", shape, {"a": 3}))
    return array + noise * array.std() * np.random.default_rng(5).normal(size=shape)


@pytest.mark.every_count
@pytest.mark.parametrize("model", RANKS)
def test_als_gives_one_model_on_any_processes_and_from_any_kind_of_tensor(model):
    array = noisy()
    options = dict(rank=RANKS[model], model=model, method="als", max_sweeps=4, tol=0)
    alone = dtn.fit(array, comm=launch.local(), **options)
    assert alone.run.fit == pytest.approx(true_fit(alone, array), abs=1e-9)
    for x in (array, as_sparse(array)):
        fitted = dtn.fit(x, **options)
        assert fitted.run.fit == pytest.approx(alone.run.fit, abs=1e-9)
        for core, expected in zip(fitted.cores, alone.cores, strict=True):
            assert np.allclose(core, expected, rtol=0, atol=1e-8 * abs(expected).max())


@pytest.mark.mpi
@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_finds_a_planted_model_from_nearby(name):
    expression, shape, ranks = NETWORKS[name]
    cores, errors = random_cores(*NETWORKS[name]), random_cores(*NETWORKS[name], seed=1)
    array = np.einsum(expression, *cores, optimize=True)
    start = dtn.Network(expression, [core + 0.1 * error for core, error in zip(cores, errors, strict=True)])
    for x, method in ((array, "als"), (as_sparse(array), "leverage"), (as_function(array), "product")):
        fitted = dtn.fit(
            x, init=start, method=method, max_sweeps=3, samples=None if method == "als" else 1500
        )
        assert 1 - true_fit(fitted, array) < 0.3 * (1 - true_fit(start, array))
        assert fitted.run.fit_is_exact == (method != "product")
        assert fitted.run.fit == pytest.approx(
            true_fit(fitted, array), abs=1e-6 if method != "product" else 0.01
        )


@pytest.mark.parametrize("method", ["als", "auto", "leverage", "product"])
def test_a_planted_cp_model_is_recovered(method):
    x, planted = dtn.generate((300, 200, 100), 5, 20_000, noise=0.05, seed=1)
    fitted = dtn.fit(x, 5, method=method, init="data")
    assert dtn.factor_match(fitted, planted) > 0.95
    assert fitted.run.fit == pytest.approx(fitted.score(x), abs=1e-9)


@pytest.mark.mpi
@pytest.mark.parametrize("seed", range(3))
def test_auto_leaves_the_local_minima_that_hold_als(seed):
    x, planted = dtn.generate((100,) * 5, 8, 20_000, seed=1)
    assert dtn.factor_match(dtn.fit(x, 8, seed=seed), planted) > 0.95
    assert dtn.factor_match(dtn.fit(x, 8, seed=seed, method="als", max_sweeps=20), planted) < 0.95


@pytest.mark.parametrize("model", RANKS)
def test_extrapolation_never_lowers_the_fit_that_it_reports_truly(model):
    array, fits = noisy(noise=1.0), []
    fitted = dtn.fit(
        array,
        RANKS[model],
        model,
        max_sweeps=8,
        tol=0,
        init="random",
        callback=lambda step: fits.append(true_fit(step.model(), array)),
    )
    assert np.allclose([step.fit for step in fitted.run.history], fits, atol=1e-9)
    assert np.all(np.diff(fits) > -1e-12)


@pytest.mark.every_count
@pytest.mark.parametrize("sweeps", [4, 60])
@pytest.mark.slow
def test_auto_samples_first_and_ends_exact(monkeypatch, sweeps):
    """The costs are set as if the tensor were large."""
    for module in (choice, loop):
        monkeypatch.setattr(module, "relative_cost", lambda source, network, stage, _: stage.samples / 4000)
    monkeypatch.setattr(choice, "FLOAT32_WORK", 0)
    array = noisy((40, 300, 20))
    array *= np.random.default_rng(0).random(array.shape) < 0.02
    fitted = dtn.fit(as_sparse(array), 3, samples=100, max_sweeps=sweeps)
    counts = [step.samples for step in fitted.run.history]
    assert counts[:2] == [None, 100] and counts[-2:] == [None, None]
    assert sweeps == 4 or max(filter(None, counts)) > 100
    assert fitted.run.fit_is_exact
    assert fitted.run.fit == pytest.approx(true_fit(fitted, array), abs=1e-9)
    for mode, factor in enumerate(fitted.factors):
        assert np.array_equal(factor.any(axis=1), np.moveaxis(array, mode, 0).any(axis=(1, 2)))


@pytest.mark.parametrize("method", ["leverage", "product"])
def test_a_sampled_method_returns_the_best_model_that_it_saw(method):
    array, ended_worse = noisy(noise=1.0), []
    for seed in range(4):
        fitted = dtn.fit(array, 3, method=method, samples=8, max_sweeps=30, tol=0, seed=seed)
        seen = [step.fit for step in fitted.run.history if step.fit is not None]
        assert max(seen) == pytest.approx(true_fit(fitted, array))
        ended_worse.append(seen[-1] < max(seen))
    assert any(ended_worse) or method == "leverage"  # whose average of solutions keeps getting better


@pytest.mark.mpi
def test_samples_that_hit_nothing_leave_a_finite_model():
    coords = np.random.default_rng(0).integers(10**4, size=(300, 5))
    fitted = dtn.fit(
        dtn.SparseTensor(coords, np.ones(300)), 3, method="leverage", samples=50, init="random", max_sweeps=2
    )
    assert all(np.isfinite(factor).all() for factor in fitted.factors)
    assert np.isfinite(fitted.run.fit)


def test_a_wide_core_is_solved_from_sampled_entries():
    expression, ranks = "abc,ia,jb,kc->ijk", dict(a=7, b=8, c=6)
    array = np.einsum(expression, *random_cores(expression, (12, 14, 10), ranks), optimize=True)
    assert (
        true_fit(
            dtn.fit(as_function(array), (7, 8, 6), "tucker", method="leverage", init="random", max_sweeps=5),
            array,
        )
        > 0.9999
    )


@pytest.mark.mpi
def test_cp_comes_in_normal_form():
    weights, factors = dtn.fit(noisy(), 3, max_sweeps=5)
    assert np.all(np.diff(weights) <= 0) and weights[-1] > 0
    assert np.allclose([np.linalg.norm(factor, axis=0) for factor in factors], 1)
    assert all(((factor**3).sum(axis=0) > 0).all() for factor in factors[:-1])


@pytest.mark.mpi
@pytest.mark.parametrize("method", ["auto", "leverage", "product"])
def test_a_seed_repeats_and_leaves_numpy_alone(method):
    x, before = as_sparse(noisy()), np.random.get_state()[1].copy()
    first, again, other = (
        dtn.fit(x, 3, method=method, seed=seed, max_sweeps=2).to_dense() for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(np.random.get_state()[1], before)


@pytest.mark.mpi
def test_reasons_to_stop(group):
    array = noisy()
    assert dtn.fit(array, 3).run.stop == "converged"
    assert dtn.fit(array, 3, time_limit=0).run.stop == "time_limit"
    run = dtn.fit(array, 3, tol=0, max_sweeps=20).run
    assert (run.stop, run.sweeps) == ("max_sweeps", 20)
    run = dtn.fit(array, 3, callback=lambda step: step.sweep == 2 and group.process == group.size - 1).run
    assert (run.stop, run.sweeps) == ("callback", 2)


def test_a_sampled_fit_reads_only_its_fibers():
    asked = []

    def f(coords):
        asked.append(len(coords))
        return 1 / (1 + coords.sum(axis=1))

    fitted = dtn.fit(dtn.FunctionTensor(f, (50,) * 5), 3, "tt", samples=200, max_sweeps=4, tol=0)
    assert sum(asked) <= 4 * 5 * 200 * 50 + 2**14
    assert fitted.run.fit > 0.97 and not fitted.run.fit_is_exact


@pytest.mark.parametrize(
    "options, message",
    [
        (dict(model="ia,ja->ijk"), "exactly one core"),
        (dict(model="ia,jb,kb->ijk"), "one core only"),
        (dict(model="iaa,j,k->ijk"), "repeats a letter"),
        (dict(model="ia,ja,k a"), "malformed"),
        (dict(model="ia,ja->ij"), "2 data modes, but the tensor has 3"),
        (dict(model="iab,jbc,kca->ijk", rank=3000), "needs .* of memory"),
        (dict(model="tucker", rank=(2, 3)), "or 3, not 2"),
        (dict(model="ia,jab,kb->ijk", rank=dict(a=2)), "each of the bonds a, b"),
        (dict(rank=0), "at least 1"),
        (dict(rank=2.5), "whole number"),
        (dict(rank=10**12), "needs .* of memory"),
        (dict(method="fast"), "unknown method"),
        (dict(method="sts-cp", model="tt"), "fits the model 'cp'"),
        (dict(method="als", samples=10), "takes no samples"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(dtn.InputError, match=message):
        dtn.fit(noisy(), **{"rank": 2, **options})


def test_the_command_fits_a_table_on_three_processes(run_dtn, tmp_path):
    rows = np.random.default_rng(0).integers((30, 8, 2), size=(500, 3))
    (tmp_path / "log.csv").write_text("who,where,when\n" + "".join(f"u{a},p{b},{c}\n" for a, b, c in rows))
    done = run_dtn("fit", "log.csv", "--modes", "who,where,when", "--rank", 3, "--json", processes=3)
    run, model = json.loads(done.stdout), dtn.load(tmp_path / "log.h5")
    assert (run["shape"], run["processes"], run["fit_is_exact"]) == ([30, 8, 2], 3, True)
    assert done.stderr.count("sweep 1:") == 1
    assert model.score(dtn.read(tmp_path / "log.csv", modes=list(model.modes))) == pytest.approx(run["fit"])
