"""The samplers, against leverage from a QR factorization of the explicit design matrix."""

import numpy as np
import pytest
from explicit import NETWORKS, design_matrix, follows, leverage_law, random_cores, random_networks, spread
from hypothesis import given

import dtn
from dtn.fitting.scoring import as_fitted
from dtn.networks.design import Design
from dtn.sampling import leverage, rejection, sequential
from dtn.sampling.sketch import sketch

CP = "ia,ja,ka,la->ijkl"


def check_law(model, expression, cores, core, sampler="leverage", count=20_000, tolerance=1e-9):
    matrix, shape = design_matrix(expression, cores, core)
    indices, probabilities = dtn.sample_rows(model, core, count, sampler=sampler, seed=core)
    law, rows = leverage_law(matrix), np.ravel_multi_index(tuple(indices.T), shape)
    assert len(rows) == count
    assert follows(rows, law)
    assert np.allclose(probabilities, law[rows], rtol=0, atol=tolerance * law.max())


def test_the_chi_square_test_tells_product_from_leverage():
    cores = random_cores(*NETWORKS["cp"])
    indices, _ = dtn.sample_rows(dtn.CP(None, cores), 0, 20_000, sampler="product")
    matrix, shape = design_matrix(CP, cores, 0)
    assert not follows(np.ravel_multi_index(tuple(indices.T), shape), leverage_law(matrix))


@pytest.mark.mpi
@pytest.mark.parametrize("name", NETWORKS)
def test_exact_leverage(group, name):
    expression, cores = NETWORKS[name][0], random_cores(*NETWORKS[name])
    model = spread(dtn.Network(expression, cores), group)
    for core in range(len(cores)):
        check_law(model, expression, cores, core, count=10_000)


@given(random_networks())
def test_exact_leverage_in_random_networks(network):
    cores = random_cores(*network)
    for core in range(len(cores)):
        check_law(dtn.Network(network[0], cores), network[0], cores, core, count=5000, tolerance=1e-6)


def cp_factors(case):
    factors = random_cores(CP, (4, 2, 37, 5), {"a": 4})
    noise = random_cores(CP, (4, 2, 37, 5), {"a": 4}, seed=1)
    for factor, other in zip(factors, noise, strict=True):
        if case == "singular":
            factor[:, 3] = 2 * factor[:, 0]
        elif case == "nearly dependent":
            factor[:, 3] = factor[:, 0] + 1e-4 * other[:, 0]
        elif case == "correlated":
            factor += 1.5
        elif case == "badly scaled":
            factor *= [1, 1e-3, 1, 10]
    factors[2][[0, 5, 35, 36]] = 0
    return factors


@pytest.mark.mpi
@pytest.mark.parametrize("sampler", ["leverage", "tree"])
@pytest.mark.parametrize("case", ["plain", "correlated", "badly scaled", "nearly dependent", "singular"])
def test_khatri_rao_products(group, case, sampler):
    factors = cp_factors(case)
    tolerance = 1e-5 if case == "nearly dependent" else 1e-9
    check_law(
        spread(dtn.CP(None, factors), group),
        CP,
        [f / (abs(f).max(0)) for f in factors],
        0,
        sampler,
        tolerance=tolerance,
    )


@pytest.mark.parametrize(
    "case, used", [("correlated", rejection), ("singular", sequential), ("nearly dependent", sequential)]
)
def test_rejection_gives_way_to_the_tree(monkeypatch, case, used):
    monkeypatch.delattr(sequential if used is rejection else rejection, "draw")
    assert len(dtn.sample_rows(dtn.CP(None, cp_factors(case)), 0, 10)[0]) == 10


@pytest.mark.mpi
def test_the_product_law(group):
    factors = cp_factors("correlated")
    indices, probabilities = dtn.sample_rows(
        spread(dtn.CP(None, factors), group), 1, 20_000, sampler="product"
    )
    law = np.einsum("i,k,l->ikl", *(leverage_law(factors[mode]) for mode in (0, 2, 3)))
    assert follows(np.ravel_multi_index(tuple(indices.T), law.shape), law.ravel())
    assert np.allclose(probabilities, law[tuple(indices.T)])


def test_pitf_is_sampled_by_the_columns_that_it_solves_for():
    rng, shape = np.random.default_rng(0), (5, 7, 6)
    factors = {(a, b): rng.normal(size=(shape[a], 2)) for a in range(3) for b in range(3) if a != b}
    matrix = np.hstack([np.repeat(factors[1, 0], 6, axis=0), np.tile(factors[2, 0], (7, 1))])
    indices, probabilities = dtn.sample_rows(dtn.PITF(factors), 0, 20_000)
    rows = np.ravel_multi_index(tuple(indices.T), (7, 6))
    assert follows(rows, leverage_law(matrix))
    assert np.allclose(probabilities, leverage_law(matrix)[rows])


@pytest.mark.mpi
@pytest.mark.parametrize("by_inclusion", [False, True])
def test_merged_rows_are_distinct_and_stand_for_the_design_matrix(group, by_inclusion):
    design = Design.of(as_fitted(spread(dtn.CP(None, cp_factors("plain")), group).factorization), 0)
    drawn = sketch(leverage.leverage, design, 50_000, np.random.default_rng(group.process), 0, by_inclusion)
    indices, rows = group.concatenate(drawn.indices), design.rows(drawn.indices)
    assert len(np.unique(indices, axis=0)) == len(indices)
    root = np.linalg.cholesky(np.linalg.inv(design.gram_matrix))
    assert np.allclose(root.T @ group.sum(rows.T * drawn.weights @ rows) @ root, np.eye(4), atol=0.04)


def test_a_zero_design_matrix_is_refused():
    with pytest.raises(dtn.InputError, match="zero"):
        dtn.sample_rows(dtn.CP(None, [np.ones((3, 2)), np.zeros((4, 2))]), 0, 5)
