"""`model.project`, and a model as `init`."""

import numpy as np
import pandas as pd
import pytest
from explicit import NETWORKS, random_cores, true_fit
from scipy.optimize import nnls

import dtn

MODES = ["user", "film", "day"]


def table(array, users=None):
    """The known entries of some users, in an order that gives the labels other positions."""
    coords = np.argwhere(~np.isnan(array))[::-1]
    coords = coords if users is None else coords[np.isin(coords[:, 0], users)]
    columns = {mode: [f"{mode[0]}{7 * n % 101}" for n in coords[:, k]] for k, mode in enumerate(MODES)}
    return pd.DataFrame({**columns, "value": array[tuple(coords.T)]})


def read(frame, modes=MODES):
    return dtn.read(frame, modes=modes, value="value")


def predicted(model, frame):
    return model.predict({mode: frame[mode].tolist() for mode in MODES})


def planted(shape=(20, 9, 7)):
    rng = np.random.default_rng(0)
    return dtn.CP(None, [rng.random((size, 2)) ** 2 + 0.1 for size in shape]).to_dense()


@pytest.mark.mpi
@pytest.mark.parametrize("kind", ["cp", "tucker", "tt"])
def test_new_labels_get_rows_and_old_ones_stay(kind, shared_path):
    array = planted()
    old, new = table(array, range(15)), table(array, range(13, 20))
    dtn.fit(read(old), 2, kind, tol=1e-9).save(shared_path / "model.h5")
    model = dtn.load(shared_path / "model.h5")
    grown = model.project(read(new, MODES[::-1]), "user")
    assert grown.shape == (20, 9, 7) and model.shape == (15, 9, 7) and type(grown) is type(model)
    assert np.array_equal(grown.to_dense()[:15], model.to_dense())
    assert np.allclose(predicted(grown, new), new.value, atol=1e-3)
    assert grown.similar({"user": new.user[0]}, top=19)[0][1] > 0.9


@pytest.mark.mpi
@pytest.mark.parametrize(
    "options",
    [
        {"ridge": 0.05},
        {"nonnegative": True},
        {"loss": "poisson"},
        {"missing": True},
        {"missing": True, "offsets": True},
        {"missing": True, "offsets": True, "model": "pitf"},
        {"missing": True, "offsets": True, "model": "tucker"},
        {"missing": True, "loss": "poisson", "model": "tucker"},
    ],
)
@pytest.mark.slow
def test_a_copy_of_a_user_is_projected_onto_that_user(options):
    rng = np.random.default_rng(1)
    array = rng.poisson(12 * planted()).astype(float)
    array[rng.random(array.shape) < 0.3] = np.nan
    frame = table(array)
    model = dtn.fit(read(frame), 2, max_sweeps=60, **options)
    first = frame[frame.user == "u7"]
    copy = first.assign(user="new")
    grown = model.project(read(copy), "user")
    assert np.allclose(predicted(grown, copy), predicted(model, first), rtol=0.03, atol=0.03)


def test_projection_solves_the_models_own_problem_over_all_its_labels():
    array, rng = planted(), np.random.default_rng(2)
    new = rng.normal(size=(3, 9, 7))
    new[:, 5:] = 0
    for options in ({"nonnegative": True}, {"ridge": 0.5}):
        model = dtn.fit(array, 2, **options)
        grown = model.project(new[:, :5], 0)  # absent slices count as zeros
        _, films, days = (factor * model.weights ** (1 / 3) for factor in model.factors)
        design = np.einsum("ja,ka->jka", films, days).reshape(-1, 2)
        for values, fitted in zip(new.reshape(3, -1), grown.to_dense()[20:], strict=True):
            ridged = np.linalg.solve(design.T @ design + 0.5 * np.eye(2), design.T @ values)
            row = ridged if "ridge" in options else nnls(design, values)[0]
            assert np.allclose(fitted.ravel(), design @ row, atol=1e-6)


def test_projection_refuses_what_it_cannot_place():
    frame = table(planted())
    model = dtn.fit(read(frame), 2)
    with pytest.raises(dtn.InputError, match="none of the data's labels in the mode 'film'"):
        model.project(read(frame.assign(user="new", film="other")), "user")
    with pytest.raises(dtn.InputError, match="need labels"):
        model.project(planted(), "user")
    assert model.project(read(frame), "user").shape == model.shape


@pytest.mark.mpi
@pytest.mark.parametrize("options", [{}, {"loss": "poisson"}, {"missing": True}, {"nonnegative": True}])
@pytest.mark.slow
def test_a_fit_goes_on_over_data_that_has_grown(options):
    array = planted()
    old, whole = table(array[:14, :, :5]), table(array)
    start = dtn.fit(read(old), 2, **options)
    before = start.to_dense()
    same = dtn.fit(read(whole), 2, init=start, max_sweeps=0, **options)
    assert np.allclose(predicted(same, old), predicted(start, old))
    model = dtn.fit(read(whole, MODES if "missing" in options else MODES[::-1]), init=start, **options)
    assert np.allclose(predicted(model, whole), whole.value, atol=0.03) and model.run.rank == 2
    assert np.array_equal(start.to_dense(), before)


def test_labels_that_meet_only_each_other_do_not_stay_zero():
    array = np.full((4, 4, 4), np.nan)
    array[:3, :3, :3], array[3, 3, 3] = 0.1, 5
    start = dtn.fit(array[:3, :3, :3], 1, missing=True, offsets=False)
    assert dtn.fit(array, init=start, missing=True, ridge=0).to_dense()[3, 3, 3] == pytest.approx(5)


@pytest.mark.parametrize(
    ("name", "model"),
    [("train", "tt"), ("ring", "tr"), ("tucker", "tucker"), ("cp", "cp"), ("train", "wz,xuy,yv,xzs->wsuv")],
)
def test_init_may_have_other_letters(name, model):
    expression, shape, ranks = NETWORKS[name]
    start = dtn.Network(expression, random_cores(expression, shape, ranks))
    array = start.to_dense()
    assert np.allclose(dtn.fit(array, None, model, init=start, max_sweeps=0).to_dense(), array)
    assert true_fit(dtn.fit(array, None, model, init=start, max_sweeps=1), array) > 0.9999


@pytest.mark.parametrize("mode", [0, 2])
def test_projection_keeps_the_sign_of_offsets_that_lean_negative(mode):
    array = planted()
    array[0] -= 9
    array[:, 0] -= 9
    model = dtn.fit(array, 2, missing=True, offsets=True, max_sweeps=15)
    assert model.factors[2][0, 2] < 0
    grown = model.project(array.take([1], mode), mode)
    assert np.allclose(grown.to_dense().take(-1, mode), model.to_dense().take(1, mode), atol=0.1)
    dtn.fit(array, init=grown, missing=True, max_sweeps=0)


def test_a_core_of_two_modes_goes_on_over_modes_in_another_order():
    frame = table(planted())
    start = dtn.fit(read(frame), 2, "ija,ka->ijk", max_sweeps=3)
    model = dtn.fit(read(frame, MODES[::-1]), init=start, max_sweeps=1)
    assert np.allclose(predicted(model, frame), frame.value) and model.run.model == "ija,ka->kji"


def test_offsets_held_at_zero_can_be_continued(caplog):
    array = planted() - 0.3
    start = dtn.fit(array, 2, missing=True, nonnegative=True, offsets=True, max_sweeps=3)
    assert start.weights[2:].min() < 1e-4
    same = dtn.fit(array, init=start, missing=True, nonnegative=True, max_sweeps=0)
    assert np.allclose(same.to_dense(), start.to_dense()) and not caplog.text
    dtn.fit(array, init=start, max_sweeps=0)
    assert "takes absent entries as zero" in caplog.text
