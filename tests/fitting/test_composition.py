"""Losses, unknown entries and constraints, in combination and on every family."""

import numpy as np
import pytest
from explicit import as_sparse, true_fit

import dtn

SHAPE = (13, 9, 11)
MODELS = {
    "tucker": (2, 3, 2),
    "tt": (3, 2),
    "tr": (2, 1, 2),
    "pitf": 2,
    "ija,ka->ijk": 2,
    "ia,jab,kc,bc->ijk": {"a": 2, "b": 3, "c": 2},
}


def planted_rates(scale=20):
    rng = np.random.default_rng(0)
    return scale * dtn.CP(None, [rng.random((size, 2)) ** 2 + 0.05 for size in SHAPE]).to_dense()


def with_holes(array):
    return np.where(np.random.default_rng(2).random(array.shape) < 0.6, array, np.nan)


def deviance(counts, rates):
    seen = counts > 0
    return 2 * (counts[seen] @ np.log(counts[seen] / rates[seen]) + np.nansum(rates - counts))


def one_multiplicative_sweep(model, counts):
    """Expectation maximisation of each core in turn, by `einsum`. NaN is unknown."""
    inputs, output = model.expression.split("->")
    terms, cores = inputs.split(","), model.cores
    for number in sorted(
        range(len(terms)), key=lambda n: [*map(output.find, set(terms[n]) & set(output))] or [9]
    ):
        others = [*terms[:number], *terms[number + 1 :]]
        formula, rest = (
            f"{','.join([output, *others])}->{terms[number]}",
            [*cores[:number], *cores[number + 1 :]],
        )
        ratios = np.nan_to_num(counts) / np.einsum(model.expression, *cores)
        cores[number] = (
            cores[number]
            * np.einsum(formula, ratios, *rest)
            / np.einsum(formula, 1.0 - np.isnan(counts), *rest)
        )
    return np.einsum(model.expression, *cores)


@pytest.mark.mpi
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("model", ["tucker", "tr", "ia,jab,kc,bc->ijk"])
def test_a_poisson_sweep_is_one_step_of_expectation_maximisation(model, missing):
    counts = np.random.default_rng(1).poisson(planted_rates()).astype(float)
    counts = with_holes(counts) if missing else counts
    options = {"loss": "poisson", "missing": missing, "ridge": 0}
    start = dtn.fit(counts, MODELS[model], model, max_sweeps=0, **options)
    swept = dtn.fit(counts, init=start, max_sweeps=1, **options)
    rates = swept.to_dense()
    assert np.allclose(rates, one_multiplicative_sweep(start, counts), rtol=1e-6, atol=1e-8)
    stored = np.isfinite(counts).sum() if missing else np.count_nonzero(counts)
    assert swept.run.deviance == pytest.approx(deviance(counts, rates) / stored)


@pytest.mark.parametrize("model", MODELS)
def test_a_poisson_fit_of_any_network_keeps_each_slices_total(model):
    counts = np.random.default_rng(1).poisson(planted_rates()).astype(float)
    fitted = dtn.fit(as_sparse(counts), MODELS[model], model, loss="poisson")
    rates, independent = fitted.to_dense(), dtn.fit(counts, 1, loss="poisson").to_dense()
    assert min(core.min() for core in fitted.cores) >= 0
    assert fitted.run.fit == pytest.approx(true_fit(fitted, counts))
    if model == "pitf":  # a sum of pairs cannot hold a product of three, so only its form is checked
        assert np.allclose(dtn.PITF(fitted.factors).to_dense(), rates)
        assert rates.sum() == pytest.approx(counts.sum(), rel=0.01)
        return
    assert deviance(counts, rates) < 1.05 * deviance(counts, planted_rates()) < deviance(counts, independent)
    assert np.allclose(rates.sum((0, 1)), counts.sum((0, 1)), rtol=0.02)


@pytest.mark.parametrize("model", ["cp", "tucker", "tt"])
def test_unknown_counts_are_predicted(model):
    rates = planted_rates(100)
    counts = np.random.default_rng(1).poisson(rates).astype(float)
    seen = with_holes(counts)
    fitted = dtn.fit(seen, 2, model, loss="poisson", missing=True)
    unknown = np.isnan(seen)
    assert np.linalg.norm((fitted.to_dense() - rates)[unknown]) < 0.7 * np.linalg.norm(
        (counts - rates)[unknown]
    )
    assert fitted.run.held_out_error > 0 and fitted.run.fit == pytest.approx(fitted.score(seen))


@pytest.mark.mpi
def test_a_tucker_core_is_nonnegative_with_unknown_entries():
    array = planted_rates()
    fitted = dtn.fit(with_holes(array), 2, "tucker", missing=True, nonnegative=True, max_sweeps=40)
    assert min(core.min() for core in fitted.cores) >= 0
    assert true_fit(fitted, array) > 0.97


@pytest.mark.parametrize(
    ("expression", "name", "rank"),
    [("zi,jz,kz->ijk", "cp", 2), ("kc,ia,abc,jb->ijk", "tucker", 2), ("ia,ajb,bk->ijk", "tt", 2)],
)
def test_an_expression_is_fitted_as_the_model_that_it_spells(expression, name, rank):
    array = planted_rates() + np.random.default_rng(0).normal(size=SHAPE)
    spelled, named = (dtn.fit(array, rank, model, max_sweeps=3) for model in (expression, name))
    assert type(spelled) is dtn.Network and spelled.expression == expression
    assert np.allclose(np.einsum(expression, *spelled.cores), named.to_dense())


def test_watchers_see_the_closing_sweep():
    seen = []
    model = dtn.fit(
        with_holes(planted_rates()), 2, missing=True, callback=lambda step: seen.append(step) or True
    )
    assert [step.sweep for step in seen] == [1, 2] and (model.run.sweeps, model.run.stop) == (2, "callback")
    assert np.allclose(seen[-1].fit, model.run.fit)
