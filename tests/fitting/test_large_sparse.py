"""What `auto` does with a large sparse tensor, on small ones that pretend to be."""

from dataclasses import replace

import numpy as np
import pytest
from virtual_cluster import share_of, simulate

import dtn
from dtn.fitting import first_model
from dtn.fitting.schedules.adaptive import Adaptive
from dtn.fitting.schedules.escaping import ESCAPE_EVERY
from dtn.fitting.schedules.exchange import _mixers
from dtn.kernels import sizes
from dtn.layouts import SparseSource
from dtn.layouts.slice_sample import MOST_SCALE, SHARE, slice_sample

MODES = [[0], [1], [2]]


@pytest.fixture
def large():
    with sizes.pretending(1 << 8, 1 << 16):
        yield


def blocks(comm=None):
    """Six half-filled blocks of unequal size and weight, with an empty slice between them."""
    rng, coords, values, at = np.random.default_rng(0), [], [], 0
    for side in range(12, 30, 3):
        coords.append(np.argwhere(rng.random((side, side + 1, side + 2)) < 0.5) + at)
        values.append(rng.integers(1, 4, len(coords[-1])) * (40 - side))
        at += side + 3
    return dtn.SparseTensor(np.concatenate(coords), np.concatenate(values), comm=comm)


@pytest.mark.mpi
def test_a_sample_is_the_tensor_at_its_slices_times_their_scales(group):
    x = blocks(group)
    source = SparseSource(x, MODES)
    sample, scales = slice_sample(source, source.probe(0).coords, 0)
    vectors = [scale.local_rows(np.arange(size)) for scale, size in zip(scales, x.shape, strict=True)]
    whole, factors = x.to_dense(), np.einsum("i,j,k->ijk", *vectors)
    assert np.allclose(sample.to_dense(), whole * factors)
    assert np.sum(whole[factors > 0] ** 2) / x.norm() ** 2 == pytest.approx(SHARE, abs=0.02)
    assert all(1 <= scale.values.min() <= scale.values.max() <= MOST_SCALE for scale in scales)


@pytest.mark.mpi
def test_the_first_sweep_is_nearly_the_last_and_the_fit_is_that_of_the_model(group, large):
    x = blocks(group)
    model, best = dtn.fit(x, 6), dtn.fit(x, 6, method="als", init="svd").run.fit
    whole = x.to_dense()
    assert model.run.history[0].fit > 0.97 * best and model.run.fit > 0.9999 * best
    assert model.run.fit_is_exact and not model.run.history[-1].fit_is_exact
    assert model.run.fit == pytest.approx(1 - np.linalg.norm(whole - model.to_dense()) / x.norm(), abs=1e-6)
    assert all(np.allclose(np.linalg.norm(factor, axis=0), 1, rtol=0, atol=1e-12) for factor in model.factors)


def test_an_exact_tensor_still_ends_in_float64(large):
    rng = np.random.default_rng(0)
    whole = np.einsum(
        "ir,jr,kr->ijk", *(rng.random((n, 3)) * (rng.random((n, 3)) < 0.4) for n in (60, 50, 40))
    )
    model = dtn.fit(dtn.SparseTensor(np.argwhere(whole), whole[whole > 0], whole.shape), 3)
    assert np.linalg.norm(whole - model.to_dense()) < 1e-7 * np.linalg.norm(whole)


@pytest.mark.parametrize("options", [{}, {"dtype": "float64"}, {"normalize": 0}, {"starts": 2}])
def test_it_works_with_other_options_where_a_process_has_little(large, monkeypatch, options):
    x, opened = blocks(), []
    monkeypatch.setattr(first_model, "slice_sample", lambda *given: opened.append(1) or slice_sample(*given))
    fits = simulate(lambda group: dtn.fit(share_of(x, group), 6, threads=1, **options).run.fit, 9).results
    assert opened and fits[0] > 0.99 * dtn.fit(x, 6, init="svd", **options).run.fit


def test_a_tensor_with_one_heavy_entry_or_no_pattern_is_fitted_as_usual(large):
    coords = np.random.default_rng(0).integers(5000, size=(9000, 3))
    for heaviest in (1e6, 1):
        x = dtn.SparseTensor(coords, np.append(heaviest, np.ones(8999)))
        assert 1 - dtn.fit(x, 2, max_sweeps=20).run.fit <= np.sqrt(8999) / x.norm() * 1.0001


@pytest.mark.parametrize("scale", [1e160, 1e-170])
def test_values_whose_squares_do_not_fit_are_refused(large, scale):
    with pytest.raises(dtn.InputError, match="rescale"):
        dtn.fit(blocks().mapped(lambda values: values * scale), 2)


def test_patterns_too_thin_to_survive_the_sampling_are_still_found(large):
    rng = np.random.default_rng(0)
    coords = 300 * rng.integers(3, size=(90_000, 1)) + rng.integers(300, size=(90_000, 3))
    x = dtn.SparseTensor(coords, np.ones(len(coords)))
    explained_by_blocks = 30_000 / 300**3  # a block's mean explains the share of it that is filled
    assert dtn.fit(x, 3).run.fit > 0.98 * explained_by_blocks / 2


def test_a_fit_leaves_the_tensor_as_it_was_but_smaller(large):
    x = blocks()
    before = [array.copy() for array in (*x.columns, x.values)]
    dtn.fit(x, 2, max_sweeps=1)
    assert x.coded_values.codes.itemsize == 2
    for old, new in zip(before, (*x.columns, x.values), strict=True):
        assert np.array_equal(old, new) and old.dtype == new.dtype
    x.values *= 2
    assert x.norm() == pytest.approx(2 * np.linalg.norm(before[-1]))


def test_an_exchange_takes_each_pattern_once_and_only_for_weaker_components():
    """Three components weigh 1, 2 and 9. Two candidates are one pattern, and two others weigh 4 and 3."""
    columns = np.eye(6)[:, [0, 1, 2, 3, 3, 4, 5]] * np.array([1, 2, 9, 1, 1, 1, 1]) ** (1 / 3)
    mixers = _mixers([columns.T @ columns] * 3, np.array([5.0, 5, 4, 3]), 4, 0)
    assert np.allclose(
        np.prod([columns @ mixer for mixer in mixers], axis=0), np.eye(6)[:, [3, 4, 2]] * [5, 4, 9]
    )


@pytest.mark.parametrize("seed", range(4))
def test_small_heavy_blocks_beside_a_large_one_all_get_a_component(large, seed):
    """A spare component tends to hide among others here, where no single core can take over its work."""
    rng, coords, values, at = np.random.default_rng(seed), [], [], 0
    for side, weight in [(24, 1), *((3, 8 * rng.uniform(0.3, 1.5)) for _ in range(24))]:
        block = weight * np.einsum("i,j,k->ijk", *(rng.random((3, side)) + 0.5))
        coords.append(np.argwhere(block) + at)
        values.append(block.ravel())
        at += side
    x = dtn.SparseTensor(np.concatenate(coords), np.concatenate(values))
    assert dtn.fit(x, 25, seed=seed).run.fit > 0.9999


def test_the_last_sweep_may_begin_with_an_exchange():
    schedule = Adaptive("float32", thrifty=True, exchanges=True, waited=ESCAPE_EVERY, fit=0.1)
    assert not replace(schedule, fit=0.95).stage(3, 0).moves
    assert schedule.stage(3, 0).moves
