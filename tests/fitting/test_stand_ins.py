"""Fits of models, and of files that are larger than memory."""

import h5py
import numpy as np
import pytest
from small_models import KINDS, LABELS, small_model, spread

import dtn
from dtn.networks import running
from dtn.parallel import memory


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wanted", ["tt", "tucker"])
def test_any_model_is_rounded_to_an_error(kind, wanted, group):
    model, dense = small_model(kind)
    for error in (0.5, 1e-12):
        rounded = dtn.fit(spread(model, group), model=wanted, error=error)
        made = np.linalg.norm(rounded.to_dense() - dense) / np.linalg.norm(dense)
        assert made <= error and 1 - rounded.run.fit == pytest.approx(made, abs=1e-13)
    assert rounded.labels == LABELS


@pytest.mark.mpi
@pytest.mark.parametrize("given", ["cp", "tr", "shared"])
@pytest.mark.parametrize("kind", ["cp", "tucker", "tr", "pitf", "ika,aj->ijk"])
def test_a_sweep_over_a_model_is_the_sweep_over_its_entries(given, kind, group):
    model, dense = small_model(given)
    start = dtn.fit(dense, 2, kind, max_sweeps=1)
    ours, theirs = (dtn.fit(x, init=start, method="als", max_sweeps=2) for x in (spread(model, group), dense))
    np.testing.assert_allclose(ours.to_dense(), theirs.to_dense(), atol=1e-7)
    assert ours.run.fit == pytest.approx(theirs.run.fit)


@pytest.mark.mpi
def test_a_model_can_be_sampled(group):
    model, _ = small_model("tucker")
    fitted = dtn.fit(
        spread(model, group), (2, 3, 4), "tucker", method="leverage", init="random", max_sweeps=3
    )
    assert (fitted - model).norm() < 1e-6 * model.norm()


def test_a_sweep_over_a_long_train_costs_a_few_links_a_core(monkeypatch):
    rng, ranks = np.random.default_rng(0), [1, *[3] * 39, 1]
    train = dtn.TensorTrain([rng.normal(size=(ranks[k], 4, ranks[k + 1])) for k in range(40)])
    assert dtn.fit(train + train, model="tt", error=1e-12).rank == train.rank
    links, contract = [], running.contract
    monkeypatch.setattr(running, "contract", lambda *given: links.append(1) or contract(*given))
    lower = dtn.fit(train, 2, "tt", max_sweeps=2, tol=0)
    assert 1 - lower.run.fit == pytest.approx((train - lower).norm() / train.norm())
    assert 2 * 40 < len(links) <= 2 * 6 * 40


def test_the_command_fits_a_model(run_dtn, tmp_path):
    model, dense = small_model("tr")
    model.save(tmp_path / "ring.h5")
    run_dtn("fit", "ring.h5", "--model", "tt", "--error", "1e-9")
    np.testing.assert_allclose(dtn.load(tmp_path / "ring.model.h5").to_dense(), dense, atol=1e-8)


def test_only_a_function_has_a_budget():
    with pytest.raises(dtn.InputError, match="values of a FunctionTensor"):
        dtn.fit(np.ones((3, 3)), 1, max_evaluations=5)


@pytest.fixture
def little_memory(monkeypatch):
    """Less than the interpreter itself is thought to need, so that no file fits."""
    monkeypatch.setattr(memory, "allowance", lambda group: 100 << 20)


def planted(kind, shape=(90, 100, 110)):
    normal = np.random.default_rng(0).standard_normal
    if kind in ("cp", "tucker"):
        factors = [normal((size, 3)) for size in shape]
        model = dtn.CP(None, factors) if kind == "cp" else dtn.Tucker(normal((3, 3, 3)), factors)
    else:
        ranks = [1, 3, 2, 1] if kind == "tt" else [2, 2, 2, 2]
        model = dtn.TensorRing([normal((ranks[k], size, ranks[k + 1])) for k, size in enumerate(shape)])
    clean = model.to_dense()
    return clean + 0.1 * clean.std() * normal(shape)


@pytest.mark.mpi
@pytest.mark.parametrize(("kind", "rank", "order"), [("cp", 3, "C"), ("tucker", 3, "F"), ("tt", (3, 2), "C")])
def test_a_large_file_is_fitted_from_its_stored_fibers(kind, rank, order, shared_path, group, little_memory):
    array = planted(kind)
    if group.process == 0:
        np.save(shared_path / "x.npy", np.asarray(array, order=order))
    x = dtn.read(group.broadcast(shared_path / "x.npy"))
    model = dtn.fit(x, rank, kind, checkpoint=shared_path / "state", max_sweeps=25)
    error = np.linalg.norm(model.to_dense() - array) / np.linalg.norm(array)
    assert error < 1.02 * 0.0995 and 1 - model.run.fit == pytest.approx(error, rel=0.15)
    assert model.run.evaluations < 0.2 * array.size and not model.run.fit_is_exact
    assert 8 * model.run.evaluations < model.run.bytes_read < 8 * model.run.evaluations * 20


def test_entries_that_are_not_counted_are_not_read(tmp_path, little_memory, monkeypatch):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = planted("tr")
        sizes, read = [], h5py.Dataset.__getitem__
        monkeypatch.setattr(
            h5py.Dataset, "__getitem__", lambda *key: sizes.append((got := read(*key)).size) or got
        )
        options = {"checkpoint": tmp_path / "state", "tol": 0}
        stopped = dtn.fit(dtn.DenseTensor(file["x"]), 2, "tr", max_sweeps=7, **options)
        assert sum(sizes) == stopped.run.evaluations < 0.2 * file["x"].size
        resumed = dtn.fit(dtn.DenseTensor(file["x"]), 2, "tr", max_sweeps=10, **options)
        unbroken = dtn.fit(dtn.DenseTensor(file["x"]), 2, "tr", max_sweeps=10, tol=0)
    assert (resumed - unbroken).norm() < 1e-9 * unbroken.norm()


@pytest.mark.parametrize("init", ["data", "svd"])
@pytest.mark.parametrize("kind", ["tt", "tucker"])
def test_a_nonnegative_fit_of_a_model_can_start_from_its_svds(kind, init):
    rng = np.random.default_rng(0)
    given = dtn.CP(None, [rng.random((size, 2)) for size in (5, 4, 3)])
    model, dense = dtn.fit(given, 2, kind, nonnegative=True, init=init, max_sweeps=5), given.to_dense()
    assert min(core.min() for core in model.cores) >= 0
    assert model.run.fit == pytest.approx(1 - np.linalg.norm(model.to_dense() - dense) / given.norm())
    assert model.run.fit > 0.8


@pytest.mark.parametrize("scale", [1e-50, 1e40])
def test_a_sampled_function_beyond_float32_is_refused(scale):
    x = dtn.FunctionTensor(lambda coords: scale * (1 + coords.sum(axis=1)), (14, 13, 12))
    with pytest.raises(dtn.InputError, match="a float32 model needs"):
        dtn.fit(x, 1, "tt", method="leverage", dtype="float32", max_sweeps=1)


def test_a_large_file_whose_sampled_fibers_are_zero_is_refused_for_that(tmp_path, little_memory):
    array = np.zeros((40, 45, 50))
    array[-1, -1, -1] = 2
    np.save(tmp_path / "x.npy", array)
    with pytest.raises(dtn.InputError, match="every value that was sampled is zero"):
        dtn.fit(dtn.read(tmp_path / "x.npy"), 1)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["tr", "pitf"])
def test_a_file_of_noise_is_fitted_no_worse_than_by_zeros(kind, shared_path, group, little_memory):
    array = np.random.default_rng(0).normal(size=(60, 70, 2))
    if group.process == 0:
        np.save(shared_path / "x.npy", array)
    model = dtn.fit(dtn.read(group.broadcast(shared_path / "x.npy")), 3, kind, max_sweeps=10)
    fit = 1 - np.linalg.norm(model.to_dense() - array) / np.linalg.norm(array)
    assert model.run.evaluations < array.size and model.run.fit >= 0 and fit > -0.005
    assert model.run.fit == pytest.approx(fit, abs=0.025)


def test_a_normalized_fit_is_called_exact_only_if_it_is(tmp_path, little_memory):
    array = planted("cp", (30, 40, 50))
    np.save(tmp_path / "x.npy", array)
    for x, is_read_whole in (array, True), (dtn.read(tmp_path / "x.npy"), False):
        model = dtn.fit(x, 3, normalize=0, max_sweeps=5)
        fit = 1 - np.linalg.norm(model.to_dense() - array) / np.linalg.norm(array)
        assert model.run.fit_is_exact == is_read_whole == (abs(model.run.fit - fit) < 1e-10)
