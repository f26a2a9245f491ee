import os
import signal

import numpy as np
import pytest

import dtn
from dtn.fitting.checkpoints import file as checkpoints
from dtn.fitting.schedules.adaptive import Adaptive
from dtn.io.kept_copy import KeptCopy
from dtn.parallel import group as groups
from dtn.parallel import launch

SHAPE = (14, 11, 9)


def entries(seed=0):
    rng = np.random.default_rng(seed)
    return rng.integers(SHAPE, size=(500, 3)), rng.random(500) + 0.1


def tensor(kind="sparse", comm=None):
    if kind == "function":
        return dtn.FunctionTensor(lambda at: 1 / (1 + at @ [1.0, 0.5, 2.0]), SHAPE, comm=comm)
    x = dtn.SparseTensor(*entries(), SHAPE, comm=comm)
    return x if kind == "sparse" else dtn.DenseTensor(x.to_dense(), comm=comm)


def stop_at(sweep):
    return lambda step: step.sweep == sweep


def assert_same(model, other, tolerance=1e-10):
    assert [(s.sweep, s.samples) for s in model.run.history] == [
        (s.sweep, s.samples) for s in other.run.history
    ]
    assert model.run.stop == other.run.stop
    np.testing.assert_allclose(model.to_dense(), other.to_dense(), atol=tolerance, rtol=0)


def check_resumes(path, kind, sweep=6, **options):
    x, options, seen = tensor(kind), {"rank": 3, "max_sweeps": 11, "tol": 0} | options, []
    paused = dtn.fit(x, **options, checkpoint=path, callback=stop_at(sweep))
    assert (paused.run.stop, paused.run.checkpoint) == ("callback", str(path))
    resumed = dtn.fit(x, **options, checkpoint=path, callback=lambda step: seen.append(step.sweep))
    assert seen[0] == sweep + 1 and resumed.run.checkpoint is None
    assert np.all(np.diff([step.seconds for step in resumed.run.history]) > 0)
    assert_same(resumed, dtn.fit(x, **options))


@pytest.mark.every_count
@pytest.mark.parametrize(
    ("kind", "options"),
    [("sparse", {"method": "leverage", "samples": 60}), ("dense", {"model": "tt", "method": "als"})],
)
def test_a_resumed_run_is_the_unbroken_one_on_any_processes(shared_path, kind, options):
    check_resumes(shared_path / "run", kind, sweep=5, **options, max_sweeps=7)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("sparse", {}),
        ("sparse", {"method": "product", "samples": 60}),
        ("sparse", {"model": "pitf", "rank": 2}),
        ("sparse", {"model": "tucker", "method": "leverage", "samples": 80}),
        ("sparse", {"nonnegative": True}),
        ("sparse", {"missing": True}),
        ("sparse", {"loss": "poisson"}),
        ("dense", {"model": "tr", "rank": 2, "method": "leverage", "samples": 60}),
        ("dense", {"model": "ija,ka->ijk"}),
        ("function", {"rank": 2, "samples": 40}),
    ],
    ids=str,
)
def test_a_resumed_run_is_the_unbroken_one(tmp_path, kind, options):
    check_resumes(tmp_path / "run", kind, **options)


def test_auto_resumes_among_its_sampled_sweeps(tmp_path, monkeypatch):
    monkeypatch.setattr("dtn.fitting.objectives.squared.schedule_for", lambda *_: Adaptive(samples=50))
    monkeypatch.setattr("dtn.fitting.loop.relative_cost", lambda *_: 0.1)
    check_resumes(tmp_path / "run", "sparse", sweep=3)


@pytest.mark.every_count
def test_it_resumes_on_other_processes(group, shared_path):
    options = {"rank": 3, "method": "als", "max_sweeps": 6, "tol": 0}
    alone, path = tensor(comm=launch.local()), shared_path / "run"
    if group.process == 0:
        dtn.fit(alone, **options, checkpoint=path, callback=stop_at(2))
    group.sum(0)
    dtn.fit(tensor(), **options, checkpoint=path, callback=stop_at(4))
    if group.process == 0:
        assert_same(dtn.fit(alone, **options, checkpoint=path), dtn.fit(alone, **options), 1e-8)


@pytest.mark.parametrize("method", ["als", "auto", "leverage"])
def test_a_higher_limit_goes_on_as_a_longer_run_would(tmp_path, method):
    x, options, seen = tensor(), {"rank": 3, "method": method, "tol": 0}, []
    short = dtn.fit(x, **options, max_sweeps=7, checkpoint=tmp_path / "run")
    assert_same(dtn.fit(x, **options, max_sweeps=7, checkpoint=tmp_path / "run"), short)
    long = dtn.fit(x, **options, max_sweeps=12, checkpoint=tmp_path / "run", callback=seen.append)
    assert seen[0].sweep >= 7
    assert_same(long, dtn.fit(x, **options, max_sweeps=12))


def test_a_converged_run_goes_on_only_with_a_lower_tolerance(tmp_path):
    x, path = tensor(), tmp_path / "run"
    first = dtn.fit(x, 2, method="als", tol=1e-2, checkpoint=path)
    assert first.run.stop == "converged"
    assert_same(dtn.fit(x, 2, method="als", tol=1e-2, checkpoint=path), first)
    assert_same(dtn.fit(x, 2, method="als", tol=1e-4, checkpoint=path), dtn.fit(x, 2, method="als", tol=1e-4))


def test_a_crash_loses_only_the_sweeps_since_the_last_save(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LEAST_INTERVAL", 0)
    monkeypatch.setattr(checkpoints, "TIME_SHARE", np.inf)
    with pytest.raises(ZeroDivisionError):
        dtn.fit(tensor(), 3, checkpoint=tmp_path / "run", callback=lambda step: 0 / (step.sweep - 4))
    leftover, seen = tmp_path / ".run.0123abcd.part", []
    leftover.touch()
    dtn.fit(tensor(), 3, checkpoint=tmp_path / "run", callback=seen.append)
    assert seen[0].sweep == 5 and not leftover.exists()


@pytest.mark.mpi
def test_another_fit_is_refused_and_the_checkpoint_kept(shared_path):
    path, (coords, values) = shared_path / "run", entries()
    dtn.fit(tensor(), 3, max_sweeps=1, checkpoint=path)
    before, nudged = path.read_bytes(), values + 1e-6 * (np.arange(500) == 7)
    for x, options, reason in [
        (tensor(), {"rank": 4}, "rank was 3, and is now 4"),
        (tensor(), {"rank": 3, "model": "tucker"}, "model was 'cp'"),
        (tensor(), {"rank": 3, "seed": 1}, "seed"),
        (dtn.SparseTensor(coords, nudged, SHAPE), {"rank": 3}, "values of the data"),
        (dtn.SparseTensor(np.array(SHAPE) - 1 - coords, values, SHAPE), {"rank": 3}, "values of the data"),
    ]:
        with pytest.raises(dtn.InputError, match=reason):
            dtn.fit(x, **options, checkpoint=path)
    assert path.read_bytes() == before


def test_another_start_and_foreign_files_are_refused(tmp_path):
    x, path = tensor("dense"), tmp_path / "run"
    starts = [dtn.fit(x, 2, seed=seed, max_sweeps=1) for seed in (1, 2)]
    for _ in range(2):
        dtn.fit(x, init=starts[0], max_sweeps=2, checkpoint=path)
    with pytest.raises(dtn.InputError, match="starting model"):
        dtn.fit(x, init=starts[1], checkpoint=path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(dtn.InputError, match="damaged"):
        dtn.fit(x, init=starts[0], checkpoint=path)
    starts[0].save(path)
    with pytest.raises(dtn.InputError, match="it holds a model"):
        dtn.fit(x, 2, checkpoint=path)


@pytest.mark.mpi
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_one_process_stops_all_at_the_same_sweep(group, number):
    def send(step):
        if step.sweep == 2 and group.process == group.size - 1:
            os.kill(os.getpid(), number)

    handler = signal.getsignal(number)
    model = dtn.fit(tensor(), 2, method="als", tol=0, callback=send)
    assert (model.run.stop, model.run.sweeps, model.run.checkpoint) == ("signal", 3, None)
    assert signal.getsignal(number) == handler
    assert dtn.fit(tensor(), 2, method="als", max_sweeps=2).run.stop == "max_sweeps"


@pytest.mark.every_count
def test_the_binary_copy_gives_each_process_its_own_entries_back(group, shared_path):
    table, options = shared_path / "log.csv", {"modes": ["a", "b", "c"]}
    if group.process == 0:
        table.write_text("a,b,c\n" + "".join(f"u{i},v{j},{k}\n" for i, j, k in entries()[0]))
    parsed = KeptCopy(shared_path / "run", [table], options, group).tensor()
    if group.process == 0:
        table.unlink()
    copied = KeptCopy(shared_path / "run", [table], options, group).tensor()
    np.testing.assert_array_equal([*copied.columns, copied.values], [*parsed.columns, parsed.values])
    assert copied.labels == parsed.labels
    alone = KeptCopy(shared_path / "run", [table], options, launch.local()) if group.process == 0 else None
    whole = parsed.to_dense()
    if alone:
        np.testing.assert_array_equal(alone.tensor().to_dense(), whole)


@pytest.mark.mpi
def test_a_fit_through_tiny_messages_is_the_same(shared_path, monkeypatch):
    options = {"rank": 3, "method": "leverage", "samples": 60, "max_sweeps": 2}
    usual = dtn.fit(tensor(), **options)
    monkeypatch.setattr(groups, "MESSAGE_BYTES", 256)
    dtn.fit(tensor(), **options, checkpoint=shared_path / "run", callback=stop_at(1))
    assert_same(dtn.fit(tensor(), **options, checkpoint=shared_path / "run"), usual)


@pytest.mark.parametrize("limit", [{"time_limit": 0}, {"callback": lambda step: True}])
def test_a_stop_in_the_last_sweep_of_a_start_loses_no_other_start(tmp_path, limit):
    x, options = tensor(), {"rank": 2, "method": "als", "max_sweeps": 2, "starts": 2}
    for _ in range(4):
        model = dtn.fit(x, **options, **limit, checkpoint=tmp_path / "run")
        assert bool(model.run.checkpoint) == (sum(start.sweeps for start in model.run.starts) < 4)
    whole = dtn.fit(x, **options)
    np.testing.assert_allclose(model.to_dense(), whole.to_dense())


def test_a_signal_as_a_start_ends_stops_the_next():
    def send(step):
        if step.sweep == 3:
            os.kill(os.getpid(), signal.SIGUSR1)

    run = dtn.fit(tensor(), 2, method="als", max_sweeps=3, starts=3, callback=send).run
    assert run.stop == "signal" and [start.sweeps for start in run.starts] == [3, 1]
