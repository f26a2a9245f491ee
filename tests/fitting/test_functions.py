"""Fits of functions, judged on separate points and by the values that they asked for."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dtn
from dtn.parallel.routing import fingerprints


def hilbert(at):
    return 1 / (1 + at @ np.linspace(1, 2, at.shape[1]))


def wave(at):
    return np.cos(at @ np.linspace(0.1, 0.3, at.shape[1]))


def noisy_wave(at):
    return wave(at) + 0.007 * 12**0.5 * (fingerprints(list(at.T)) / 2.0**64 - 0.5)


class Counted(dtn.FunctionTensor):
    def __init__(self, f, shape, fails_after=np.inf):
        self.calls = [np.zeros((0, len(shape)), np.int64)]

        def values(at):
            if sum(map(len, self.calls)) > fails_after:
                raise OSError("the simulator is down")
            self.calls.append(at.copy())
            return f(at)

        super().__init__(values, shape)

    def asked(self):
        """How many values were asked for, over all processes. None may have been asked for twice."""
        coords = self.group.concatenate(np.concatenate(self.calls))
        assert len(np.unique(coords, axis=0)) == len(coords)
        return len(coords)


def error_of(model, f):
    points = np.random.default_rng(7).integers(model.shape, size=(3000, len(model.shape)))
    return np.linalg.norm(model.predict(points) - f(points)) / np.linalg.norm(f(points))


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["tt", "tucker"])
def test_an_error_bound_chooses_the_ranks(kind):
    x = Counted(hilbert, (30, 20, 40, 25))
    model = dtn.fit(x, model=kind, error=1e-6)
    assert 1e-8 < error_of(model, hilbert) < 1e-6 and model.run.stop == "converged"
    assert model.run.evaluations == x.asked() < 8000 and len(x.calls) < 150
    assert 0.3 < (1 - model.run.fit) / error_of(model, hilbert) < 3 and not model.run.fit_is_exact


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 4)), min_size=2, max_size=9), st.integers(0, 99))
def test_a_planted_train_is_found(sizes_and_ranks, seed):
    rng, ranks = np.random.default_rng(seed), [1, *(rank for _, rank in sizes_and_ranks[:-1]), 1]
    cores = [rng.normal(size=(ranks[k], size, ranks[k + 1])) for k, (size, _) in enumerate(sizes_and_ranks)]
    planted = dtn.TensorTrain(cores)
    model = dtn.fit(dtn.FunctionTensor(planted.predict, planted.shape), model="tt", error=1e-9, seed=seed)
    assert (model - planted).norm() < 1e-9 * planted.norm() and (np.array(model.rank) <= planted.rank).all()


def test_an_error_that_lies_on_the_fibers_through_a_corner_is_seen():
    x = dtn.FunctionTensor(hilbert, (20,) * 4)
    whole = hilbert(np.argwhere(np.ones(x.shape))).reshape(x.shape)
    models = [dtn.fit(x, model="tt", error=1e-6, seed=seed) for seed in range(5)]
    errors = sorted(np.linalg.norm(model.to_dense() - whole) / np.linalg.norm(whole) for model in models)
    assert errors[-2] < 1e-6 and errors[-1] < 3e-6


def test_distant_modes_and_a_narrow_peak_are_found():
    def distant(at):
        return np.sin(at[:, 0] * at[:, -1] / 30) + at[:, 4]

    assert error_of(dtn.fit(dtn.FunctionTensor(distant, (10,) * 9), model="tt", error=1e-6), distant) < 1e-6
    bumps = [np.exp(-20 * (np.linspace(0, 1, 16)[:, None] - [0.3, 0.6]) ** 2)] * 12
    peaks = dtn.CP(None, bumps)
    model = dtn.fit(dtn.FunctionTensor(peaks.predict, peaks.shape), model="tt", error=1e-6)
    assert model.sum() == pytest.approx(peaks.sum(), rel=1e-6)


@pytest.mark.mpi
def test_long_modes_cost_a_few_fibers_each():
    x = Counted(lambda at: hilbert(at / 10000), (10000,) * 3)
    model = dtn.fit(x, (11, 11), "tt", max_sweeps=1, tol=0)
    assert error_of(model, lambda at: hilbert(at / 10000)) < 1e-7 and model.run.evaluations < 45 * 10000


def test_a_quantized_train_of_order_50_and_its_integral():
    def f(bits):
        return 1 / (1 + 25 * (bits @ 0.5 ** np.arange(1, 51)) ** 2)

    model = dtn.fit(dtn.FunctionTensor(f, (2,) * 50), model="tt", error=1e-10)
    assert error_of(model, f) < 1e-10 and model.run.evaluations < 3000
    assert model.sum() / 2**50 == pytest.approx(np.arctan(5) / 5, rel=1e-10)


@pytest.mark.parametrize("kind", ["tt", "tr"])
@pytest.mark.slow
def test_a_chain_of_200_modes(kind):
    model = dtn.fit(dtn.FunctionTensor(wave, (2,) * 200), 2, kind, max_sweeps=1, tol=0)
    assert error_of(model, wave) < 1e-6 and model.run.sweeps == 1


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["tt", "tucker", "tr", "cp", "ia,jb,abc,kcd,ld->ijkl"])
def test_a_given_rank_is_as_good_as_als_on_every_value(kind):
    x = Counted(hilbert, (14, 12, 16, 13))
    whole = hilbert(np.argwhere(np.ones(x.shape))).reshape(x.shape)
    model, exact = dtn.fit(x, 2, kind, max_sweeps=10), dtn.fit(whole, 2, kind, method="als", max_sweeps=10)
    assert 1 - model.score(whole) < 1.2 * (1 - exact.run.fit)
    assert model.run.evaluations == x.asked() < whole.size / 10


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["tt", "tucker"])
def test_noise_is_averaged_away(kind):
    x = Counted(noisy_wave, (8, 9, 7, 8, 9, 6))
    model = dtn.fit(x, 2, kind, max_evaluations=12000)
    assert error_of(model, wave) < 0.002 and 1 - model.run.fit == pytest.approx(0.01, rel=0.2)
    assert 11000 < model.run.evaluations == x.asked() <= 12000


def test_an_error_below_the_noise_is_said_to_be_out_of_reach(caplog):
    x = dtn.FunctionTensor(noisy_wave, (8,) * 7)
    model = dtn.fit(x, model="tt", error=1e-4)
    assert model.run.stop == "noise" and "0.0001 was not reached" in caplog.text and "noisy" in caplog.text
    assert error_of(model, wave) < 0.003 and max(model.rank) <= 3
    caplog.clear()
    assert dtn.fit(x, model="tt", error=0.012).run.stop == "converged" and not caplog.text


@pytest.mark.mpi
def test_a_budget_is_kept(caplog, group):
    errors = []
    for budget in (400, 1500):
        x = Counted(hilbert, (30,) * 5)
        model = dtn.fit(x, model="tt", error=1e-9, max_evaluations=budget)
        assert model.run.stop == "max_evaluations" and budget / 2 < x.asked() <= budget
        errors.append(error_of(model, hilbert))
    assert errors[1] < errors[0] / 10 and ("allows no more values" in caplog.text) == (group.process == 0)
    x = Counted(hilbert, (30,) * 5)
    model = dtn.fit(x, 3, "tt", method="leverage", max_evaluations=20000)
    assert model.run.stop == "max_evaluations" and x.asked() <= 20000 and error_of(model, hilbert) < 0.02


@pytest.mark.mpi
@pytest.mark.parametrize("options", [{"error": 1e-6}, {"rank": 4}])
def test_a_checkpoint_keeps_the_values_that_were_paid_for(options, shared_path, group):
    shape, options = (20,) * 5, {"model": "tt", "checkpoint": shared_path / "state", **options}
    unbroken = dtn.fit(Counted(hilbert, shape), **(options | {"checkpoint": None}))
    first, second = Counted(hilbert, shape, fails_after=600 / group.size), Counted(hilbert, shape)
    with pytest.raises(OSError, match="is down"):
        dtn.fit(first, **options)
    resumed = dtn.fit(second, **options)
    assert first.asked() > 500 and second.asked() < unbroken.run.evaluations - 500
    assert resumed.run.evaluations == unbroken.run.evaluations
    assert (resumed - unbroken).norm() < 1e-12 * unbroken.norm()
    with pytest.raises(dtn.InputError, match="the values of the data differ"):
        dtn.fit(dtn.FunctionTensor(wave, shape), **options)


def test_a_fit_goes_on_from_a_time_limit_or_a_smaller_budget(tmp_path):
    x, options = dtn.FunctionTensor(hilbert, (20,) * 5), {"model": "tt", "checkpoint": tmp_path / "state"}
    stopped = dtn.fit(x, 5, time_limit=0, **options).run
    assert (stopped.stop, stopped.checkpoint) == ("time_limit", str(tmp_path / "state"))
    assert dtn.fit(x, 5, max_evaluations=900, **options).run.stop == "max_evaluations"
    assert dtn.fit(x, 5, **options).run.evaluations < 1.1 * dtn.fit(x, 5, "tt").run.evaluations


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (hilbert, {"max_evaluations": 50}, "at least 196"),
        (hilbert, {"model": "cp"}, "give a rank"),
        (hilbert, {"method": "tt-svd"}, "needs every value"),
        (hilbert, {"init": "random"}, "its own start"),
        (lambda at: np.zeros(len(at)), {}, "zero at 16384 random points"),
        (lambda at: np.where(at[:, 0] == 3, np.nan, 1.0), {}, r"gave nan at \(3,"),
    ],
)
def test_refusals(f, options, message):
    with pytest.raises(dtn.InputError, match=message):
        dtn.fit(dtn.FunctionTensor(f, (20,) * 5), **({"model": "tt", "error": 1e-3} | options))


def test_the_programs_in_the_docs(tmp_path, monkeypatch):
    docs, names = Path(__file__).parents[2] / "docs", {}
    monkeypatch.chdir(tmp_path)
    for page in ("functions.md", "guides/surrogate.md"):
        for block in re.findall(r"```python\n(.*?)```", (docs / page).read_text("utf-8"), re.S):
            exec(block, names)
    inputs = np.random.default_rng(0).uniform(names["low"], names["high"], (200_000, 7))
    assert names["mean"] == pytest.approx(names["simulator"](inputs).mean(), rel=3e-3)
    assert names["rounded"].rank == names["train"].rank
