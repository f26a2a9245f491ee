"""Networks with more modes than any stored tensor has."""

import numpy as np
import pytest
from small_models import spread

import dtn
from dtn.networks import running
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.tensors.axes import MAX_MODEL_ORDER


def chain(order, ends, seed=0):
    rng = np.random.default_rng(seed)
    ranks = [ends, *rng.integers(2, 4, order - 1), ends]
    cores = [rng.normal(size=(ranks[k], 2 + k % 2, ranks[k + 1])) / 2 for k in range(order)]
    return (dtn.TensorTrain if ends == 1 else dtn.TensorRing)(cores), cores


@pytest.mark.parametrize("ends", [1, 2])
@pytest.mark.slow
def test_a_chain_of_the_highest_order_predicts_and_is_saved(ends, tmp_path):
    model, cores = chain(MAX_MODEL_ORDER if ends == 1 else 60, ends)
    coords = np.random.default_rng(1).integers(model.shape, size=(1 if ends == 1 else 5, len(cores)))
    running_product = np.eye(ends)
    for core, i in zip(cores, coords[0], strict=True):
        running_product = running_product @ core[:, i]
    assert model.predict(coords)[0] == pytest.approx(np.trace(running_product), rel=1e-9, abs=0)
    doubled = np.eye(ends * ends)
    for core in cores:
        doubled = doubled @ np.einsum("aib,cid->acbd", core, core).reshape(len(core) ** 2, -1)
    assert model.norm() == pytest.approx(np.trace(doubled) ** 0.5)
    model.save(tmp_path / "long.h5")
    again = dtn.load(tmp_path / "long.h5")
    assert again.rank == model.rank and np.array_equal(again.predict(coords), model.predict(coords))
    assert dtn.Network(model.expression, cores).norm() == pytest.approx(model.norm())


def test_a_higher_order_is_refused():
    with pytest.raises(dtn.InputError, match="2 to 400 modes, not 401"):
        dtn.FunctionTensor(np.sum, (2,) * 401)


@pytest.mark.parametrize("ends", [1, 2])
def test_the_gram_matrices_of_a_sweep_are_right_and_cost_one_link_each(ends, monkeypatch):
    model, links, contract = chain(12, ends)[0].factorization, [], running.contract
    monkeypatch.setattr(running, "contract", lambda *given: links.append(1) or contract(*given))
    for number, core in enumerate(model.cores):
        design = Design.of(model, number)
        rows = design.rows(np.argwhere(np.ones(np.delete(model.shape, number))))
        np.testing.assert_allclose(design.gram.matrix, rows.T @ rows, atol=1e-10)
        model.cores[number] = Core(core.values + 0.1, core.positions)
    assert len(links) == 2 * 11


@pytest.mark.mpi
@pytest.mark.parametrize(("ends", "core"), [(1, 0), (1, 5), (2, 3)])
def test_a_long_chain_is_sampled_by_its_exact_leverage(ends, core, group):
    rng, ranks = np.random.default_rng(0), [ends, *[2, 3] * 5, 2, ends]
    sizes = [3, 1, 2, 1, 2, 2, 1, 1, 3, 1, 1, 2]
    cores = [rng.normal(size=(ranks[k], size, ranks[k + 1])) for k, size in enumerate(sizes)]
    model = (dtn.TensorTrain if ends == 1 else dtn.TensorRing)(cores)
    others = np.delete(sizes, core)
    rows = Design.of(model.factorization, core).rows(np.argwhere(np.ones(others)))
    law = np.diag(rows @ np.linalg.pinv(rows, 1e-9)) / np.linalg.matrix_rank(rows)
    indices, probabilities = dtn.sample_rows(spread(model, group), core, 20000)
    drawn = np.ravel_multi_index(indices.T, others)
    np.testing.assert_allclose(probabilities, law[drawn], rtol=1e-6)
    expected = 20000 * law
    misses = (np.bincount(drawn, minlength=len(law)) - expected)[expected > 3] ** 2 / expected[expected > 3]
    assert misses.mean() < 1 + 4 * (2 / len(misses)) ** 0.5
