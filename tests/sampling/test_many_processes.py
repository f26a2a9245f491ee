"""The samplers with copies of heavy rows and a tree of processes, on simulated ones."""

import numpy as np
import pytest
from explicit import design_matrix, follows, leverage_law, random_cores, spread
from virtual_cluster import one_sweep, share_of, simulate

import dtn
from dtn.sampling import gram_tree, rejection, sharing

CP, RING = "ia,ja,ka->ijk", "aib,bjc,cka->ijk"


@pytest.mark.parametrize(
    "expression, ranks, shape",
    [
        (CP, {"a": 3}, (2, 40, 3)),
        (RING, dict(a=2, b=2, c=1), (2, 40, 3)),
        (RING, dict(a=2, b=1, c=2), (2, 2, 3)),
    ],
)
def test_the_law_is_exact(monkeypatch, expression, ranks, shape):
    monkeypatch.setattr(sharing, "HEAVY_ROWS", 1)
    monkeypatch.setattr(gram_tree, "FAN_OUT", 3)
    monkeypatch.setattr(gram_tree, "LEVEL_BYTES", 1)
    monkeypatch.setattr(rejection, "ROUND_ENTRIES", 6000)
    cores = random_cores(expression, shape, ranks)
    cores[1] *= (np.arange(shape[1]) + 1.0)[:, None] ** -0.5
    model = dtn.Network(expression, cores)
    run = simulate(lambda group: dtn.sample_rows(spread(model, group), 0, 20_000), 11)
    (indices, probabilities), (matrix, sizes) = run.results[-1], design_matrix(expression, cores, 0)
    rows, law = np.ravel_multi_index(tuple(indices.T), sizes), leverage_law(matrix)
    assert len(rows) == 20_000 and follows(rows, law)
    assert np.allclose(probabilities, law[rows])


def low_rank():
    factors = [factor * (factor > 0.3) for factor in random_cores(CP, (30, 40, 20), {"a": 3})]
    array = np.einsum(CP, *factors)
    return dtn.SparseTensor(np.argwhere(array), array[array != 0], array.shape)


@pytest.mark.parametrize("method, model", [("leverage", "cp"), ("cp-arls-lev", "cp"), ("leverage", "tucker")])
def test_sampled_sweeps_recover_an_exact_model(method, model):
    x = low_rank()
    options = dict(model=model, method=method, samples=2000, max_sweeps=6, init="svd", threads=1)
    assert simulate(lambda group: dtn.fit(share_of(x, group), 3, **options).run.fit, 8).results[0] > 0.99


def test_a_sampled_sweep_makes_few_calls():
    x = low_rank()
    assert one_sweep(lambda group: share_of(x, group), 9, rank=3, method="leverage", samples=4000).calls <= 40
