"""Contractions and the tensors' kernels, against `einsum`."""

import numpy as np
import pytest
from explicit import NETWORKS, as_function, as_sparse, design_matrix, random_cores, random_networks, spread
from hypothesis import given

import dtn
from dtn.arrays import padded_copy
from dtn.fitting.scoring import as_fitted
from dtn.kernels import sizes, tall
from dtn.layouts import products, source_of, sparse
from dtn.layouts.shared_sample import SharedSample
from dtn.networks import contraction
from dtn.networks.core import Core
from dtn.networks.design import Design
from dtn.networks.merging import mode_groups
from dtn.parallel import threads


def thinned(shape, share=0.4):
    rng = np.random.default_rng(1)
    array = rng.integers(1, 9, size=shape) * (rng.random(shape) < share) / 4
    array[1], array[(0,) * len(shape)] = 0, 1  # an empty slice
    return array


def whole_rows(group, positions, rows, size):
    whole = np.zeros((size, rows.shape[1]))
    whole[positions] = rows
    return group.sum(whole)


def check_projections(group, expression, cores, array, kinds, dtype=np.float64):
    model = as_fitted(spread(dtn.Network(expression, cores), group).factorization)
    model.cores[:] = [core.astype(dtype) for core in model.cores]
    original = dtn.Network(expression, cores).factorization.network
    for kind in kinds:
        source = source_of(kind(array), mode_groups(original))
        source.own_touched_rows()
        model = source.adopted(model.released())
        for core in range(len(cores)):
            own, matrix = original.modes(core), design_matrix(expression, cores, core)[0]
            expected = np.moveaxis(array, own, range(len(own))).reshape(-1, len(matrix)) @ matrix
            found = source.project(model, core)[:, : matrix.shape[1]]
            if modes := model.network.modes(core):
                found = whole_rows(group, source.positions[modes[0]], found, len(expected))
            assert np.allclose(found, expected, rtol=0, atol=1e4 * np.finfo(dtype).eps * abs(expected).max())


@pytest.mark.mpi
@pytest.mark.parametrize("name", NETWORKS)
def test_right_hand_sides(group, name):
    expression, shape, ranks = NETWORKS[name]
    check_projections(
        group, expression, random_cores(*NETWORKS[name]), thinned(shape), [as_sparse, dtn.DenseTensor]
    )


@given(random_networks())
def test_right_hand_sides_of_random_networks(network):
    group = dtn.DenseTensor(np.ones((1, 1))).group
    check_projections(
        group, network[0], random_cores(*network), thinned(network[1]), [as_sparse, dtn.DenseTensor]
    )


@given(random_networks())
def test_gram_matrices_of_random_networks(network):
    cores = random_cores(*network)
    model = as_fitted(dtn.Network(network[0], cores).factorization)
    for core in range(len(cores)):
        matrix, gram = design_matrix(network[0], cores, core)[0], Design.of(model, core).gram
        rows = np.arange(2.0 * matrix.shape[1]).reshape(2, -1)
        assert np.allclose(gram.matrix, matrix.T @ matrix)
        assert np.allclose(gram.times(gram.solve(rows, 0.5), 0.5), rows, atol=1e-5)


@pytest.mark.parametrize(
    "shape, rank, dtype",
    [
        ((9, 7), 1, float),
        ((2, 3, 4, 9), 7, float),
        ((3, 8, 40), 25, np.float32),
        pytest.param((3, 8, 40), 131, float, marks=pytest.mark.slow),
        ((40, 2, 9), 3, float),
        ((7, 9, 2), 3, float),
    ],
)
@pytest.mark.parametrize("entries_per_row", [0, 10**6], ids=["one copy", "a copy for each mode"])
@pytest.mark.mpi
def test_the_kernels_for_large_tensors(group, monkeypatch, shape, rank, dtype, entries_per_row):
    """Coded values, 16-bit ids, long and short fibers for every mode, column panels, and threads."""
    monkeypatch.setattr(sparse, "ENTRIES_PER_ROW", entries_per_row)
    monkeypatch.setattr(products, "PIECE", 13)
    modes = "ijkl"[: len(shape)]
    expression = f"{','.join(mode + 'a' for mode in modes)}->{modes}"
    cores = random_cores(expression, shape, {"a": rank})
    with threads.using(3), sizes.pretending(1 << 20, 1 << 16):
        check_projections(group, expression, cores, thinned(shape, 0.8), [as_sparse], dtype)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", [as_sparse, dtn.DenseTensor, as_function])
def test_sampled_fibers_and_entries(group, kind):
    array, rng = thinned((5, 11, 3, 4)), np.random.default_rng(0)
    source = source_of(kind(array), [[0], [1], [2], [3]])
    source.own_touched_rows()
    for mode in range(4):
        fibers = np.moveaxis(array, mode, -1)
        indices = np.unique(rng.integers(fibers.shape[:3], size=(30, 3)), axis=0)
        rows, mine = rng.normal(size=(len(indices), 3)), group.share(len(indices))
        sample = SharedSample.from_shares(group, indices[mine], rows[mine])
        found = whole_rows(group, *source.project_fibers(mode, sample), fibers.shape[3])
        assert np.allclose(found[:, :3], fibers[tuple(indices.T)].T @ rows)
    coords = rng.integers(array.shape, size=(50, 4))
    assert np.array_equal(source.entries(coords), array[tuple(coords.T)])


def test_sampled_fibers_on_threads(monkeypatch):
    monkeypatch.setattr(products, "HITS", 500)
    array = thinned((4, 3, 9000))
    indices, rows = np.argwhere(np.ones((4, 3))), np.random.default_rng(0).normal(size=(12, 3))
    with threads.using(3):
        source = source_of(as_sparse(array), [[0], [1], [2]])
        positions, found = source.project_fibers(2, SharedSample.from_shares(source.group, indices, rows))
    assert np.allclose(
        Core(found[:, :3], positions).local_rows(np.arange(9000)), array.reshape(12, -1).T @ rows
    )


@pytest.mark.parametrize(
    "formula", ["ijk,ja->iak", "ijk,ia->ajk", "ijk,ka->ija", "ijk,jka->ia", "ijk,kia->ja"]
)
def test_threaded_products(monkeypatch, formula):
    monkeypatch.setattr(contraction, "_BLOCK_FLOPS", 1)
    inputs, output = formula.split("->")
    arrays = random_cores(f"{inputs}->ijk", (7, 11, 9), {"a": 3})
    with threads.using(3):
        found = contraction.contract(list(zip(arrays, inputs.split(","), strict=True)), output)
    assert np.allclose(found, np.einsum(formula, *arrays))


@pytest.mark.parametrize("count, width, dtype", [(1, 1, float), (7, 25, np.float32), (10, 13, float)])
@pytest.mark.parametrize("together", [1, 2])
def test_a_tall_product_in_registers(count, width, dtype, together):
    rng = np.random.default_rng(0)
    before, matrix = rng.normal(size=(count, width)), rng.normal(size=(width, width))
    rows = padded_copy(before, dtype)
    inner = tall.multiply(rows, padded_copy(matrix, dtype), (0,) * together, (0,) * rows.shape[1])
    assert np.allclose(rows, padded_copy(before @ matrix, dtype), atol=1e-5)
    assert inner == pytest.approx(np.vdot(before, before @ matrix), rel=1e-4)
