import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.parallel.launch import local
from dtn.tensors.ranges import in_ranges


@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.integers(1, 4), st.floats(0, 3), st.data())
def test_without_noise_the_tensor_is_the_model(shape, rank, skew, data):
    rank = min(rank, int(np.prod(shape)))
    x, model = dtn.generate(shape, rank, data.draw(st.integers(rank, np.prod(shape))), noise=0, skew=skew)
    assert np.allclose(x.to_dense(), model.to_dense(), rtol=0, atol=1e-12)
    assert x.nnz == np.count_nonzero(model.to_dense())
    assert np.allclose([np.linalg.norm(factor, axis=0) for factor in model.factors], 1)
    assert np.all(np.diff(model.weights) <= 0)


def test_noise_has_the_size_asked_for():
    x, model = dtn.generate((300, 200, 100), 5, 50_000, noise=0.2)
    errors = x.values / model.predict(np.column_stack(x.columns)) - 1
    assert abs(errors.mean()) < 0.005 and errors.std() == pytest.approx(0.2, rel=0.02)


@pytest.mark.parametrize("shape", [(1000, 2000, 500), (2**40, 10**6, 12, 3), (5000, 50_000)])
def test_the_nonzeros_and_the_heaviest_slice_are_as_asked(shape):
    x, _ = dtn.generate(shape, 8, 100_000, heaviest=0.2)
    assert x.shape == shape and x.nnz == pytest.approx(100_000, rel=0.03)
    assert np.mean(x.columns[0] == 0) == pytest.approx(0.2, rel=0.05)


def test_slices_follow_a_power_law():
    def slope(skew):
        x, _ = dtn.generate((2000, 2000, 2000), 100, 300_000, skew=skew)
        counts, edges = np.histogram(x.columns[1], [16, 64, 256, 1024])
        return np.polyfit(np.log(edges[:-1]), np.log(counts / np.diff(edges)), 1)[0]

    assert slope(0) == pytest.approx(0, abs=0.2) and slope(1) == pytest.approx(-1, abs=0.3)


@pytest.mark.mpi
@pytest.mark.parametrize(("shape", "rank", "nnz"), [((60, 50, 40), 9, 8000), ((2, 2, 2), 2, 2)])
def test_any_number_of_processes_makes_the_same_tensor(group, shape, rank, nnz):
    x, model = dtn.generate(shape, rank, nnz, heaviest=0.2, seed=3)
    alone, same = dtn.generate(shape, rank, nnz, heaviest=0.2, seed=3, comm=local())
    ordered = in_ranges(x)
    assert np.array_equal(group.concatenate(np.column_stack(ordered.columns)), np.column_stack(alone.columns))
    assert np.array_equal(group.concatenate(ordered.values), alone.values)
    assert all(map(np.array_equal, model.factors, same.factors))
    assert max(len(x.values), len(ordered.values)) <= 1.15 * x.nnz / group.size + 2
    assert dtn.generate(shape, rank, nnz, heaviest=0.2, seed=4)[0].sum() != x.sum()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"nnz": 1001}, "nnz must"),
        ({"rank": 0}, "rank must"),
        ({"noise": np.nan}, "noise must"),
        ({"heaviest": 20}, "less than 1"),
        ({"heaviest": 0.5}, "room for 100"),
        ({"heaviest": 0.1, "rank": 1}, "rank of at least 2"),
        ({"shape": (10**6,) * 3, "nnz": 10**15}, "PB of memory"),
    ],
)
def test_impossible_tensors_are_refused(options, cause):
    with pytest.raises(dtn.InputError, match=cause):
        dtn.generate(**{"shape": (10, 10, 10), "rank": 2, "nnz": 500, **options})


def test_a_fit_recovers_the_planted_model():
    x, model = dtn.generate((300, 200, 100), 4, 20_000, heaviest=0.2)
    best = max((dtn.fit(x, 4, seed=seed) for seed in range(3)), key=lambda fitted: fitted.run.fit)
    assert dtn.factor_match(best, model) > 0.95
