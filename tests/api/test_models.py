import numpy as np
import pytest
from small_models import KINDS, LABELS, SHAPE, labelled, small_model, sparse, spread

import dtn
from dtn.networks.factorization import Record
from dtn.networks.objective import FittedObjective

ONES = np.ones((3, 2))


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_is_its_dense_array(kind, group):
    local, dense = small_model(kind)
    model = spread(local, group)
    assert (model.shape, model.modes, model.labels, model.run) == (SHAPE, tuple(LABELS), LABELS, None)
    mine = np.argwhere(np.ones(SHAPE))[:: 1 + group.process][: 0 if group.process == 2 else None]
    np.testing.assert_allclose(model.predict(mine), dense[tuple(mine.T)], atol=1e-12)
    np.testing.assert_allclose(model.to_dense(), dense, atol=1e-12)
    assert model.norm() == pytest.approx(np.linalg.norm(dense))
    gathered = model.gather()
    if group.process == 0:
        np.testing.assert_allclose(gathered.to_dense(), dense, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "rebuild"), [("cp", "cp"), ("tucker", "tucker"), ("tt", "tt"), ("tr", "tr")]
)
def test_tensorly_takes_our_models(kind, rebuild):
    tensorly = pytest.importorskip("tensorly")
    model, dense = small_model(kind)
    np.testing.assert_allclose(getattr(tensorly, f"{rebuild}_to_tensor")(model), dense, atol=1e-12)


def test_we_take_tensorlys_models():
    tensorly = pytest.importorskip("tensorly")
    from tensorly import random

    for theirs, ours in [
        (cp := random.random_cp(SHAPE, 2, random_state=0), dtn.CP(*cp)),
        (tucker := random.random_tucker(SHAPE, [2, 3, 4], random_state=0), dtn.Tucker(*tucker)),
        (train := random.random_tt(SHAPE, [1, 2, 3, 1], random_state=0), dtn.TensorTrain(train)),
        (ring := random.random_tr(SHAPE, [2, 3, 4, 2], random_state=0), dtn.TensorRing(ring)),
    ]:
        np.testing.assert_allclose(ours.to_dense(), tensorly.to_numpy(theirs.to_tensor()), atol=1e-12)


def test_models_unpack_into_what_builds_them():
    rebuilders = {
        "cp": (lambda m: dtn.CP(*m), 3),
        "tucker": (lambda m: dtn.Tucker(*m), (2, 3, 4)),
        "tt": (dtn.TensorTrain, (2, 3)),
        "tr": (dtn.TensorRing, (2, 3, 4)),
        "pitf": (lambda m: dtn.PITF(m.factors), 2),
        "shared": (lambda m: dtn.Network(m.expression, m.cores), {"a": 2, "b": 3}),
    }
    for kind, (rebuild, rank) in rebuilders.items():
        model, dense = small_model(kind)
        np.testing.assert_allclose(rebuild(model).to_dense(), dense, atol=1e-12)
        assert model.rank == rank
    assert [core.shape for core in small_model("cp")[0].cores] == [(5, 3), (4, 3), (6, 3)]
    assert [core.shape for core in small_model("tucker")[0].cores] == [(2, 3, 4), (5, 2), (4, 3), (6, 4)]


def test_a_model_shares_no_memory_with_its_user():
    weights, factor = np.ones(2), np.asfortranarray(ONES.copy())
    model = dtn.CP(weights, [factor, factor])
    for array in (weights, factor, model.weights, *model.factors):
        array[...] = 7
    assert (model.to_dense() == 2).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dtn.CP(None, [ONES, np.ones((3, 4))]), "axis 1 of factor 1 has size 4.*factor 0, of size 2"),
        (lambda: dtn.CP([1], [ONES, ONES]), "the weights has size 1"),
        (lambda: dtn.CP(None, [ONES]), "2 to 400 factors"),
        (lambda: dtn.CP(None, [ONES, ONES * 1j]), "not complex"),
        (lambda: dtn.CP([1, np.inf], [ONES, ONES]), r"inf at \(1,\)"),
        (lambda: dtn.CP(None, [ONES, ONES], modes=["a", "a"]), "distinct names"),
        (lambda: dtn.CP(None, [ONES, ONES], labels=["xyz", "xy"]), "size 3, but 2 labels"),
        (lambda: dtn.CP(None, [ONES, ONES], labels=[[7, "7", 8], None]), "repeats the label '7'"),
        (lambda: dtn.CP(None, [ONES, ONES], modes=["a", "b"], labels={"c": "xyz"}), "unknown mode 'c'"),
        (lambda: dtn.Tucker(np.ones((2, 2, 2)), [ONES, ONES]), "the core must have 2 axes"),
        (lambda: dtn.TensorTrain([np.ones((2, 3, 2))] * 2), "TensorRing"),
        (lambda: dtn.TensorRing([np.ones((2, 3, 1)), np.ones((1, 3, 3))]), "size 3.*of size 2"),
        (lambda: dtn.PITF({(0, 1): ONES}), "each ordered pair"),
        (lambda: dtn.PITF({(0, 1): ONES, (1, 0): ONES.T}), r"factor \(1, 0\) must have the shape"),
        (lambda: dtn.Network("ia,aj->ij", [ONES]), "2 cores, but 1"),
        (lambda: dtn.CP(None, [ONES, ONES]).predict([[0, 3]]), "outside the shape"),
        (lambda: dtn.CP(None, [np.ones((10**5, 1))] * 3).to_dense(), "needs 16 PB"),
    ],
)
def test_bad_models_are_refused(build, message):
    with pytest.raises(dtn.InputError, match=message):
        build()


def fit_of(data, fitted):
    return 1 - np.linalg.norm(data - fitted) / np.linalg.norm(data)


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS)
def test_score_matches_new_data_by_label(kind, group):
    model, dense = small_model(kind)
    labels = {"what": ["NA", "007", "new"], "when": LABELS["when"][::-1], "who": ["cy", "newer", "ann"]}
    fitted = np.pad(dense, 1)[np.ix_([3, 0, 1], [3, 1, 0], range(6, 0, -1))].transpose(1, 2, 0)
    data = np.round(fitted + np.random.default_rng(0).normal(size=fitted.shape))
    assert model.score(labelled(sparse(data), labels)) == pytest.approx(fit_of(data, fitted))
    model = spread(model, group)
    assert model.score(labelled(dtn.DenseTensor(data), labels)) == pytest.approx(fit_of(data, fitted))
    assert model.score(dense + 1) == pytest.approx(fit_of(dense + 1, dense))


@pytest.mark.mpi
def test_score_after_a_fit_with_unknowns_counts_the_known_entries():
    model, dense = small_model("cp")
    model.factorization.objective = FittedObjective(missing=True)
    data, known = np.round(dense), np.random.default_rng(0).random(SHAPE) < 0.5
    for x in (sparse(data, known), np.where(known, data, np.nan)):
        assert model.score(x) == pytest.approx(fit_of(data[known], dense[known]))


@pytest.mark.mpi
def test_data_about_other_things_is_refused():
    model, dense = small_model("cp")
    with pytest.raises(dtn.InputError, match="none of the data's labels in the mode 'when'"):
        model.score(labelled(sparse(dense), {**LABELS, "when": list("uvwxyz")}))
    with pytest.raises(dtn.InputError, match="the data has the modes x, y, z"):
        model.score(labelled(sparse(dense), dict(zip("xyz", LABELS.values(), strict=True))))
    with pytest.raises(dtn.InputError, match="sizes differ: 5 and 4"):
        model.score(dense[1:])


def test_summaries_are_short_and_show_names_as_text():
    model = dtn.CP(None, [ONES, ONES], modes=["<i>a", "b"])
    model.factorization.run = Record(fit=0.5, fit_is_exact=False)
    assert repr(model) == "<dtn.CP of (<i>a=3, b=3), rank 2, fit 0.5000>"
    assert "&lt;i&gt;a (3)" in model._repr_html_() and "0.50000 (an estimate)" in model._repr_html_()
