"""The paths that only large dense tensors take, on small ones with the thresholds lowered."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.fitting.spectral import dense_unfolding, lines, svd
from dtn.fitting.spectral.boxes import SpreadArray
from dtn.layouts import dense, tiles


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(dense_unfolding, "SMALL_ENTRIES", 0)
    monkeypatch.setattr(tiles, "FEWEST_ENTRIES", 0)
    monkeypatch.setattr(lines, "ROUND_BYTES", 1 << 14)
    for module in (lines, tiles):
        monkeypatch.setattr(module, "TILE_ENTRIES", 1 << 13)
    for module in (dense, svd):
        monkeypatch.setattr(module, "SPARE_BYTES", 0)


def planted(shape, rank, noise, seed=0):
    rng = np.random.default_rng(seed)
    array = rng.normal(size=[rank] * len(shape))
    for size in shape:
        array = np.tensordot(array, rng.normal(size=(rank, size)) * 0.7 ** np.arange(rank)[:, None], (0, 0))
    return array + noise * array.std() * rng.normal(size=shape)


def error_of(model, array):
    return np.linalg.norm(model.to_dense() - array) / np.linalg.norm(array.astype(float))


def ranks_by_svd(array, model, error):
    """Truncation in sequence, with NumPy's SVD."""
    rest, loss, ranks = array.astype(float), (error * np.linalg.norm(array.astype(float))) ** 2, []
    cuts = array.ndim - (model == "tt")
    for mode in range(cuts):
        rows = array.shape[mode] * (ranks[-1] if ranks and model == "tt" else 1)
        _, values, right = np.linalg.svd(rest.reshape(rows, -1), full_matrices=False)
        rank = max(1, int((np.cumsum(values[::-1] ** 2) > loss / (cuts - mode)).sum()))
        loss -= (values[rank:] ** 2).sum()
        rest = values[:rank, None] * right[:rank]
        rest = rest.T if model == "tucker" else rest
        ranks.append(rank)
    return ranks


@given(st.data())
def test_tiles_contract_as_einsum_does(data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=2, max_size=4))
    rng, term = np.random.default_rng(shape), "ijkl"[: len(shape)]
    layout = data.draw(st.permutations(range(len(shape))))
    array = rng.integers(200, size=np.take(shape, layout), dtype=np.uint8).transpose(np.argsort(layout))
    summed = data.draw(st.sets(st.sampled_from(term), min_size=1))
    others = [(rng.normal(size=(shape[term.index(x)], 3)), x + "r") for x in sorted(summed)]
    output = "r" + "".join(x for x in term if x not in summed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "TILE_ENTRIES", data.draw(st.integers(1, 30)))
        patch.setattr(tiles, "TILE_DEPTH", 4)
        found = tiles.contract_in_tiles((array, term), others, output)
    arrays, terms = zip((array.astype(float), term), *others, strict=True)
    np.testing.assert_allclose(found, np.einsum(f"{','.join(terms)}->{output}", *arrays), atol=1e-9)


@given(st.data())
def test_the_narrow_kernel_multiplies_any_view_as_blas_does(data):
    stack, rows, inner, columns = (data.draw(st.integers(1, most)) for most in (3, 14, 9, 75))
    rng, steps = np.random.default_rng([rows, columns]), st.sampled_from([1, 1, 1, 2, -1])
    a = rng.normal(size=(2 * rows, inner))[:: data.draw(steps)][:rows]
    b = rng.normal(size=(2 * stack, 2 * inner, 2 * columns))
    b = b[tuple(slice(None, None, data.draw(steps)) for _ in range(3))][:stack, :inner, :columns]
    b = b if data.draw(st.booleans()) else b[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "FEWEST_ENTRIES", 0)
        np.testing.assert_allclose(tiles.narrow_product(a, b), a @ b, atol=1e-12)


@pytest.mark.every_count
def test_boxes_move_and_give_the_same_sample_however_they_are_cut(group):
    array = np.arange(3 * 5 * 7.0).reshape(3, 5, 7)
    by_first = SpreadArray.from_whole(array, [0], group)  # the fourth process has nothing
    by_last = by_first.cut_along([1, 2])
    assert np.array_equal(by_last.values, array[by_last.box]) and np.array_equal(by_last.whole(), array)
    sample = by_first.sampled(1, 16, seed=3).whole()
    assert np.array_equal(sample, by_last.sampled(1, 16, seed=3).whole())
    assert np.array_equal(sample, array.reshape(3, -1)[:, sample[0].astype(int)])


def test_every_line_is_as_likely_to_be_sampled(group):
    boxed = SpreadArray.from_whole(np.arange(15.0).reshape(1, 3, 5), [1], group)
    drawn = np.array([boxed.sampled(1, 8, seed).values.ravel() for seed in range(750)], int)
    assert np.abs(np.bincount(drawn.ravel()) - 400).max() < 70


@pytest.mark.every_count
@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("model", ["tucker", "tt"])
@pytest.mark.parametrize(
    ("shape", "dtype", "order", "error"),
    [
        ((70, 62, 55), "f8", "C", 0.1),
        ((70, 62, 55), "f4", "F", 0.021),  # the noise is cut, so the first rank is high
        ((3300, 8, 7), "f4", "C", 0.1),
        ((40, 9, 20, 19), "i2", "C", 0.3),
    ],
)
@pytest.mark.slow
def test_an_error_bound_gives_nearly_the_ranks_of_exact_svds(model, shape, dtype, order, error):
    array = np.asarray(100 * planted(shape, 6, noise=0.02), dtype, order)
    fitted = dtn.fit(array, model=model, error=error)
    assert 1 - fitted.run.fit == pytest.approx(error_of(fitted, array), rel=1e-4)
    assert error_of(fitted, array) <= error
    assert np.abs(np.subtract(fitted.rank, ranks_by_svd(array, model, error))).max() <= 1


@pytest.mark.every_count
@pytest.mark.usefixtures("as_if_large")
@pytest.mark.parametrize("model", ["tucker", "tt"])
@pytest.mark.parametrize("spikes", [0, 25])
def test_the_bound_holds_whatever_the_sample_misses(model, spikes, monkeypatch):
    array, read = planted((70, 100, 90), 4, noise=0.01), []
    array[tuple(np.random.default_rng(1).integers(array.shape, size=(spikes, 3)).T)] += 50 * array.std()
    exact = dense_unfolding._spectrum
    monkeypatch.setattr(dense_unfolding, "_spectrum", lambda *a: read.append(a[0].count) or exact(*a))
    assert error_of(dtn.fit(array, model=model, error=0.05), array) <= 0.05
    assert (9000 in read) == bool(spikes)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "options",
    [
        dict(rank=12, max_sweeps=2),
        dict(rank=6, model="tr", method="als", max_sweeps=1),
        dict(rank=8, method="hosvd"),
        dict(rank=8, method="hooi", max_sweeps=1),
        dict(model="tt", error=0.025),
        dict(model="tucker", error=0.025),
    ],
)
def test_a_fit_adds_at_most_one_and_a_half_times_the_block(dtype, options, monkeypatch):
    for module in (lines, tiles):
        monkeypatch.setattr(module, "TILE_ENTRIES", 1 << 16)
    for module in (dense, svd):
        monkeypatch.setattr(module, "SPARE_BYTES", 0)
    array = planted((120, 130, 140), 6, noise=0.02).astype(dtype)
    dtn.fit(array, threads=1, **options)  # kernels and modules load
    tracemalloc.start()
    dtn.fit(array, threads=1, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * array.nbytes


def test_a_projection_that_would_not_fit_is_refused(monkeypatch):
    array = np.random.default_rng(0).normal(size=(60, 70, 80))
    monkeypatch.setattr(dense.memory, "allowance", lambda _: dense.INTERPRETER_BYTES + 1.5 * array.nbytes)
    assert dtn.fit(array, 5, "tucker", max_sweeps=1).rank == (5, 5, 5)
    with pytest.raises(dtn.InputError, match=r"cut down to the shape \(60, 70, 80\) needs"):
        dtn.fit(array, model="tucker", error=0.01)


@pytest.mark.mpi
def test_a_wide_train_has_the_norm_of_its_array():
    train = dtn.fit(np.random.default_rng(0).normal(size=(20, 2, 19)), [18, 17], method="tt-svd")
    assert train.norm() == pytest.approx(np.linalg.norm(train.to_dense()))
