"""The sparse tensor, and the sorting and combining behind it."""

import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sparse_samples import held

import dtn
from dtn.tensors import entries
from dtn.tensors.axes import plain_axes
from dtn.tensors.ordering import sorting_order

pytestmark = pytest.mark.mpi


@given(st.lists(st.sampled_from([1, 3, 2**20, 2**32, 2**62]), min_size=2, max_size=12), st.integers(0, 300))
def test_sorting_equals_lexsort(sizes, count):
    rng = np.random.default_rng(count)
    columns = [rng.choice(rng.integers(0, size, 4), count) for size in sizes]
    columns = [c.astype(entries.position_type(size)) for c, size in zip(columns, sizes, strict=True)]
    np.testing.assert_array_equal(sorting_order(columns), np.lexsort(columns[::-1]))


@pytest.mark.parametrize("repeats", [None, *entries.REPEATS])
@pytest.mark.parametrize("stride", [1, 1000, 2**40])
def test_streamed_repeats_equal_brute_force(group, monkeypatch, repeats, stride):
    monkeypatch.setattr(entries, "LOOSE_ENTRIES", 50)
    rng = np.random.default_rng(1)
    coords = (rng.random((600, 3)) ** 3 * (3, 4, 5)).astype(np.int64) * (1, stride, 1)
    values = np.where(rng.random(600) < 0.1, np.nan, rng.integers(-3, 4, 600))
    stream = entries.Entries(3, repeats)
    for batch in range(group.process, 30, group.size):
        rows = slice(20 * batch, 20 * batch + 20)
        stream.add(list(coords[rows].T), values[rows], batch)
        stream.combine_if_due()
    assert stream.count < 150
    x = dtn.SparseTensor.from_stream(stream, plain_axes((3, 4 * stride, 5)), group)

    runs = defaultdict(list)
    for key, value in zip(map(tuple, coords.tolist()), values, strict=True):
        runs[key].append(value)
    combine = {None: sum, "sum": sum, "mean": np.mean, "last": lambda run: run[-1]}[repeats]
    expected = {key: combine(run) for key, run in runs.items()}
    assert held(x) == pytest.approx(expected, nan_ok=True)
    assert x.repeats == 600 - len(runs)
    if repeats in (None, "mean"):
        expected = {key: np.nanmean(run) for key, run in runs.items() if not np.isnan(run).all()}
    assert held(x.known()) == pytest.approx({k: v for k, v in expected.items() if not math.isnan(v)})


def test_repeats_are_summed_but_averaged_as_observations():
    x = dtn.SparseTensor([[0, 0, 0], [1, 1, 1], [0, 0, 0], [0, 1, 0]], [1, 4, 2, 0])
    assert (x.norm(), x.nnz, x.repeats) == (5, 3, 1)
    assert held(x.known()) == {(0, 0, 0): 1.5, (0, 1, 0): 0, (1, 1, 1): 4}


def test_known_shares_the_arrays_when_nothing_repeats():
    x = dtn.SparseTensor([[1, 1], [0, 0], [0, 1], [1, 0]], [1.0, 2.0, 0.0, 3.0])
    assert x.observed is None
    assert x.known().values is x.values


def test_a_repeat_across_sorted_shares_is_combined(group):
    x = dtn.SparseTensor.from_parts([[group.process, 0], [group.process + 1, 0]], [1, 1], (9, 1))
    assert held(x) == {(row, 0): 1 + (0 < row < group.size) for row in range(group.size + 1)}


def test_sizes_whose_product_overflows():
    last = 2**22 - 1
    x = dtn.SparseTensor([[last] * 3, [0] * 3], np.array([4, 3], np.uint8))
    assert (x.shape, x.norm()) == ((2**22,) * 3, 5)


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_norm_survives_extreme_values(scale):
    assert dtn.SparseTensor([[0, 0], [1, 1]], [3 * scale, 4 * scale]).norm() / scale == pytest.approx(5)


def test_the_callers_arrays_are_not_changed():
    coords, values = np.array([[1, 1], [0, 0], [0, 0]]), np.array([1.0, np.nan, 2.0])
    coords.flags.writeable = values.flags.writeable = False
    assert held(dtn.SparseTensor(coords, values).known()) == {(0, 0): 2, (1, 1): 1}


def test_no_entries():
    x = dtn.SparseTensor([], [], (2, 3))
    assert (x.nnz, x.norm(), x.known().nnz, x.to_dense().any()) == (0, 0, 0, False)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_is_named(bad):
    x = dtn.SparseTensor([[0, 0], [2, 1], [3, 3]], [1, bad, bad])
    with pytest.raises(dtn.InputError, match=rf"\(2, 1\).* is {bad}"):
        x.require_finite()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([], []), "needs a shape"),
        (([[0, 0]], [1j]), "complex"),
        (([[0, 0]], [1, 2]), "1 coordinates"),
        (([[0, -1]], [1]), "outside"),
        (([[0, 2]], [1], (2, 2)), "outside"),
        (([[0, 0.5]], [1]), "whole numbers"),
        (([[0]], [1]), "2 to 32 modes"),
        (([[0, 0]], [1], 4), "sequence of sizes"),
        (([[0, 0]], [1], (2, 0)), "sizes must be"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(dtn.InputError, match=cause):
        dtn.SparseTensor(*arguments)


def test_processes_must_agree(group):
    if group.size == 1:
        pytest.skip("needs several processes")
    with pytest.raises(dtn.InputError, match="entries differ between processes"):
        dtn.SparseTensor([[0, 0]], [group.process])
    with pytest.raises(dtn.InputError, match="shape differs between processes"):
        dtn.SparseTensor.from_parts([[0, 0]], [1], (2, 2 + group.process))
    with pytest.raises(dtn.InputError, match="outside"):
        dtn.SparseTensor.from_parts([[0, group.process]], [1], (1, 1))
