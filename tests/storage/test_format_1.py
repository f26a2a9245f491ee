"""Files that dtn 0.1.0 wrote still open whole. tests/data/format-1/README.md says how they were made."""

import json
import shutil

import h5py
import pytest
from format_1 import FOLDER, model_answers, options_of, plain, predictions, projection, tensor, tensor_answers

import dtn

TENSORS, MODELS, CHECKPOINTS = (
    json.loads((FOLDER / f"{kind}.json").read_text("utf-8")) for kind in ("tensors", "models", "checkpoints")
)
COMMAND = CHECKPOINTS.pop("command")
# These projections iterate to a tolerance, so another solver may end a little apart.
ITERATED = ("nonnegative", "nonnegative-mode", "poisson", "missing-ridge")


def assert_holds(now, then, tolerance=1e-9, place="the answers"):
    """Everything in `then` is in `now`, whose dicts may have gained keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{key} is gone from {place}"
            assert_holds(now[key], value, tolerance, f"{place}[{key!r}]")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for number, value in enumerate(then):
            assert_holds(now[number], value, tolerance, f"{place}[{number}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=tolerance, abs=tolerance, nan_ok=True), place
    else:
        assert now == then, place


def stored_record(path, name="record"):
    with h5py.File(path, "r") as file:
        return json.loads(file[name][0])


def copy_checkpoint(name, folder):
    for file in FOLDER.glob(f"{name}.checkpoint*"):
        shutil.copy(file, folder)
    return folder / f"{name}.checkpoint"


def assert_same_ending(model, ending):
    assert (model.run.stop, model.run.sweeps) == (ending["stop"], ending["sweeps"])
    assert_holds([model.run.fit, *predictions(model)], [ending["fit"], *ending["predictions"]], 1e-7)


@pytest.mark.parametrize("name", TENSORS)
def test_a_tensor_opens_whole(name):
    assert_holds(tensor_answers(tensor(name)), TENSORS[name])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_opens_whole_and_survives_another_save(name, tmp_path):
    case, path = MODELS[name], FOLDER / f"{name}.model"
    tolerance = 1e-5 if name == "float32" else 1e-8
    dtn.load(path).save(tmp_path / "again.h5")
    for model in (dtn.load(path, verify=True), dtn.load(tmp_path / "again.h5")):
        assert_holds(model_answers(model), case["answers"], tolerance)
        assert_holds(plain(model.run), stored_record(path)["run"], 0, "run")
        assert model.score(tensor(case["data"])) == pytest.approx(case["score"], abs=tolerance)
        grown = projection(model, tensor(case["new_data"]))
        assert_holds(grown, case["projection"], 2e-3 if name in ITERATED else 100 * tolerance)


@pytest.mark.mpi
def test_files_open_on_any_processes(group, shared_path):
    assert_holds(tensor_answers(tensor("trips")), TENSORS["trips"])
    for name in ("missing-cp", "network"):
        model = dtn.load(FOLDER / f"{name}.model", group)
        assert_holds(model_answers(model), MODELS[name]["answers"], 1e-8)
    path = group.broadcast(copy_checkpoint("als", shared_path) if group.process == 0 else None)
    case = CHECKPOINTS["als"]
    assert_same_ending(dtn.fit(tensor(case["data"]), **options_of(case), checkpoint=path), case["ending"])


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_resumes(name, tmp_path):
    case, steps = CHECKPOINTS[name], []
    path, ending = copy_checkpoint(name, tmp_path), case["ending"]
    histories = [stored_record(file)["history"] for file in sorted(tmp_path.iterdir())]
    model = dtn.fit(tensor(case["data"]), **options_of(case), checkpoint=path, callback=steps.append)

    assert (steps[0].sweep if steps else None) == case["next_sweep"]
    assert model.run.checkpoint is None and len(model.run.starts) == ending["starts"]
    for start, history in enumerate(histories):
        file = path.with_name(f"{path.name}.start-{start + 1}") if start else path
        assert_holds(stored_record(file)["history"][: len(history)], history, 0, "the saved history")
    if ending["starts"] == 1:
        assert_holds(plain(model.run.history[: len(histories[0])]), histories[0], 0, "the history")

    # A published method keeps its path. `auto` and `leverage` may improve, so they need only do as well.
    if case["options"].get("method", "auto") not in ("auto", "leverage"):
        assert_same_ending(model, ending)
    elif ending["held_out_error"] is not None:
        assert model.run.held_out_error < 1.15 * ending["held_out_error"]
        assert model.run.fit > ending["fit"] - 0.02
    elif ending["deviance"] is not None:
        assert model.run.deviance < 1.002 * ending["deviance"]
    else:
        assert model.run.fit > ending["fit"] - 0.005
        last = histories[0][-1]
        if last["samples"] is None:  # a fit that began again would fall back
            assert steps[0].fit > last["fit"] - 0.005


@pytest.mark.parametrize("name", ["als", "poisson", "missing-searching"])
def test_a_checkpoint_of_another_fit_is_still_refused(name, tmp_path):
    case, path = CHECKPOINTS[name], copy_checkpoint(name, tmp_path)
    with pytest.raises(dtn.InputError, match="seed"):
        dtn.fit(tensor(case["data"]), **options_of(case), seed=1, checkpoint=path)
    assert path.read_bytes() == (FOLDER / path.name).read_bytes()


def test_the_command_resumes_from_its_copy_of_data_that_are_gone(run_dtn, tmp_path):
    path = copy_checkpoint("command", tmp_path)
    (table,) = stored_record(f"{path}.tensor", "origin")["paths"]
    done = run_dtn("fit", table, *COMMAND["options"].split(), "--checkpoint", path, "-o", "out.h5")
    assert "after sweep 1" in done.stderr
    assert_same_ending(dtn.load(tmp_path / "out.h5"), COMMAND["ending"])
