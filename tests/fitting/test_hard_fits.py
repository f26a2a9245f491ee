"""Degenerate and extreme tensors."""

import tracemalloc

import numpy as np
import pytest
from explicit import as_sparse, true_fit

import dtn

METHODS = ["auto", "als", "leverage", "product"]
ONE = pytest.approx(1, abs=1e-6)


def corners(size, order=3):
    return dtn.SparseTensor([[0] * order, [size - 1] * order], [3.0, 4.0], (size,) * order)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("model", ["cp", "tucker", "tt", "tr", "pitf"])
@pytest.mark.parametrize("value", [2.0, np.float32(1e20), 1e-30])
@pytest.mark.slow
def test_a_constant_tensor_has_singular_gram_matrices(model, method, value):
    array = np.full((3, 3, 3), value)
    for x in (array, as_sparse(array)):
        fitted = dtn.fit(x, 2, model, method=method, max_sweeps=10)
        assert true_fit(fitted, array.astype(float)) == ONE
        assert fitted.run.fit == ONE


@pytest.mark.mpi
def test_zeros_are_refused():
    for x in (np.zeros((3, 4, 2)), dtn.SparseTensor(np.zeros((0, 3), int), [], (3, 4, 2))):
        with pytest.raises(dtn.InputError, match="zero"):
            dtn.fit(x, 2)


@pytest.mark.parametrize("method", METHODS)
def test_a_rank_above_the_sizes(method):
    array = np.random.default_rng(0).normal(size=(2, 2, 2))
    assert true_fit(dtn.fit(array, 5, method=method), array) == ONE


def test_tucker_ranks_are_cut(caplog):
    fitted = dtn.fit(np.random.default_rng(0).normal(size=(6, 6, 2)), (3, 3, 4), "tucker")
    assert fitted.core.shape == (3, 3, 2)
    assert "cut to 3,3,2" in caplog.text


@pytest.mark.mpi
@pytest.mark.parametrize("method", ["auto", "als", "leverage"])
@pytest.mark.parametrize(
    "size, order", [(2, 3), (2**22, 3), (2**62, 3), pytest.param(1000, 10, marks=pytest.mark.slow)]
)
def test_two_entries(size, order, method):
    """From a random start, both components of a high order can settle on one entry."""
    fitted = dtn.fit(corners(size, order), 2, method=method, init="data" if order > 3 else None)
    assert fitted.run.fit == ONE
    assert fitted.predict([[size - 1] * order, [0] * order]) == pytest.approx([4, 3], abs=1e-5)


@pytest.mark.parametrize("model", ["tucker", "tt", "tr"])
def test_empty_slices_take_no_memory(model):
    dtn.fit(corners(3), 2, model)
    tracemalloc.start()
    fitted = dtn.fit(corners(100_000), 2, model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (fitted.run.fit, fitted.norm() / 5) == (ONE, ONE)
    assert peak < 30e6


@pytest.mark.mpi
def test_empty_slices_get_zero_rows():
    x = dtn.SparseTensor([[0, 0, 0], [4, 4, 4], [0, 4, 0]], [1.0, 2.0, 3.0], (6, 6, 6))
    for factor in dtn.fit(x, 2).factors:
        assert factor.shape == (6, 2)
        assert np.flatnonzero(factor.any(axis=1)).tolist() == [0, 4]


@pytest.mark.every_count
@pytest.mark.parametrize("model", ["cp", "tucker", "tt", "tr", "pitf"])
def test_one_nonzero(model):
    assert dtn.fit(dtn.SparseTensor([[2, 1, 3]], [-7.0]), 2, model).run.fit == ONE


@pytest.mark.mpi
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(bad):
    array = np.ones((3, 4, 5))
    array[2, 1, 3] = bad
    function = dtn.FunctionTensor(lambda coords: array[tuple(coords.T)], array.shape)
    for x in (array, as_sparse(array), function):
        with pytest.raises(dtn.InputError, match=r"2\D+1\D+3"):
            dtn.fit(x, 2)


def test_the_memory_layout_does_not_matter():
    strided = np.random.default_rng(0).normal(size=(8, 5, 12))[::2, :, ::-3]
    frozen = strided.copy()
    frozen.flags.writeable = False
    expected = dtn.fit(strided.copy(), 2, max_sweeps=3).to_dense()
    for array in (strided, np.asfortranarray(strided), frozen):
        assert np.array_equal(dtn.fit(array, 2, max_sweeps=3).to_dense(), expected)


@pytest.mark.parametrize("model", ["cp", "tucker", "tt", "tr", "pitf"])
def test_a_start_is_left_unchanged(model):
    array = np.random.default_rng(0).normal(size=(4, 5, 6))
    start = dtn.fit(array, 2, model, max_sweeps=1)
    before = start.to_dense()
    assert np.allclose(dtn.fit(array, init=start, max_sweeps=0).to_dense(), before)
    assert dtn.fit(array, init=start, max_sweeps=3).run.fit > start.run.fit
    assert np.array_equal(start.to_dense(), before)


@pytest.mark.slow
def test_many_more_processes_than_nonzeros(run_dtn, tmp_path):
    (tmp_path / "two.tns").write_text("1 1 1 3\n2 2 2 4\n")
    run_dtn("fit", "two.tns", "--rank", 2, "--method", "als", processes=8)
    alone = dtn.fit(dtn.read(tmp_path / "two.tns"), 2, method="als")
    assert np.allclose(dtn.load(tmp_path / "two.h5").to_dense(), alone.to_dense(), atol=1e-8)
