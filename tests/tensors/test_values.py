"""The cache of a function's values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.tensors.values import OutOfValues, Packing, ValueCache


@given(st.lists(st.sampled_from([1, 2, 3, 100, 2**31, 2**63 - 1]), min_size=2, max_size=70))
def test_packing_loses_nothing(shape):
    coords = np.vstack(
        [np.random.default_rng(0).integers(shape, size=(9, len(shape))), np.subtract(shape, 1)]
    )
    packing = Packing(shape)
    assert np.array_equal(packing.unpacked(packing.packed(coords)), coords)


@pytest.mark.mpi
@pytest.mark.parametrize("shape", [(9, 7, 5), (2,) * 70])
def test_no_value_is_computed_twice_and_the_work_is_even(shape, group, monkeypatch):
    monkeypatch.setattr("dtn.tensors.values.BATCH", 50)
    asked, weights = [np.zeros((0, len(shape)))], np.sin(np.arange(1, len(shape) + 1))
    cache = ValueCache(dtn.FunctionTensor(lambda at: asked.append(at) or at @ weights, shape))
    pool = np.random.default_rng(0).integers(shape, size=(3000, len(shape)))
    rng = np.random.default_rng(group.process)
    for count in (0, 40, 1500, 1500, 3):
        coords = rng.choice(pool, count * (group.process != 1))
        np.testing.assert_allclose(cache.at(coords), coords @ weights)
    everything = group.concatenate(np.concatenate(asked))
    assert len(np.unique(everything, axis=0)) == len(everything) == cache.evaluations
    assert abs(sum(map(len, asked)) - len(everything) / group.size) < 20


@pytest.mark.mpi
def test_a_request_past_the_budget_computes_nothing():
    cache = ValueCache(dtn.FunctionTensor(lambda at: at.sum(axis=1), (9, 9)), budget=10)
    every = np.argwhere(np.ones((9, 9)))
    cache.at_shared(every[:8])
    with pytest.raises(OutOfValues):
        cache.at_shared(every[:11])
    assert cache.evaluations == 8 and np.array_equal(cache.at_shared(every[:10]), every[:10].sum(axis=1))
