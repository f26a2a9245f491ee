"""Neighbours that are ranked by the data, against brute force on the dense array."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import LABELS, SHAPE, labelled, small_model, sparse, spread

import dtn
from dtn.networks.objective import FittedObjective
from dtn.similarity import overlaps, rescoring
from dtn.similarity.measures import MEASURES


def entities(array, fixed):
    return np.moveaxis(array, fixed, range(len(fixed))).reshape(np.prod([SHAPE[m] for m in fixed]), -1)


def scores_of(rows, measure):
    rows = rows - rows.mean(axis=1, keepdims=True) if measure == "pearson" else rows
    inner = rows @ rows.T
    a, b = inner.diagonal()[:, None], inner.diagonal()
    with np.errstate(invalid="ignore"):
        if measure == "euclidean":
            return np.linalg.norm(rows[:, None] - rows, axis=2)
        if measure == "inner":
            return inner
        return inner / (a + b - inner if measure == "tanimoto" else np.sqrt(a * b))


def check(model, x, rows, fixed, measure, shortlist=None, by=None):
    """`rows` are the entities in the data, and `by` is the measure that gives their scores."""
    sizes = [SHAPE[mode] for mode in fixed]
    keys, similarity = np.array(list(np.ndindex(*sizes))), model.similarity(*fixed)
    best, scores = similarity.top(keys, 2, measure, data=x, shortlist=shortlist)
    proposed = np.ravel_multi_index(similarity.top(keys, shortlist or 99, measure)[0].T, sizes).T
    exact, live = scores_of(rows, by or measure), rows.any(axis=1)
    for query, candidates in enumerate(proposed):
        wanted = np.sort(exact[query, candidates[live[candidates]]])[:: 1 if measure == "euclidean" else -1]
        found = best[query, :, 0] >= 0
        np.testing.assert_allclose(scores[query, found], wanted[: 2 * live[query]], atol=1e-9)
        chosen = np.ravel_multi_index(best[query, found].T, sizes)
        np.testing.assert_allclose(exact[query, chosen], scores[query, found], atol=1e-9)


def noisy(fitted, density=0.6, seed=1):
    rng = np.random.default_rng(seed)
    return (fitted + rng.normal(size=SHAPE)) * (rng.random(SHAPE) < density)


@pytest.mark.mpi
@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("fixed", [(0,), (2,), (2, 1)])
def test_every_measure_equals_brute_force(dense, fixed, group, monkeypatch):
    monkeypatch.setattr(overlaps, "QUERY_ENTRIES", 30)
    monkeypatch.setattr(overlaps, "PIECE", 7)
    monkeypatch.setattr(rescoring, "PAIRS_AT_ONCE", 60)
    model, fitted = small_model("cp")
    data = noisy(fitted)
    x = labelled(dtn.DenseTensor(data) if dense else sparse(data))
    for measure in MEASURES:
        check(spread(model, group), x, entities(data, fixed), fixed, measure)
    monkeypatch.setattr(rescoring, "PAIRS_AT_ONCE", 1)  # so that no query borrows another's shortlist
    check(spread(model, group), x, entities(data, fixed), fixed, "cosine", shortlist=3)


@given(
    st.integers(0, 999), st.floats(0.05, 1), st.sampled_from([(1,), (0, 2)]), st.sampled_from(list(MEASURES))
)
def test_any_pattern_of_entries(seed, density, fixed, measure):
    model, fitted = small_model("tucker", seed)
    data = noisy(fitted, density, seed)
    check(model, sparse(data), entities(data, fixed), fixed, measure)


@pytest.mark.mpi
def test_known_entries_lose_their_own_mean():
    model, fitted = small_model("cp")
    model.factorization.objective = FittedObjective(missing=True)
    data = noisy(fitted + 5, 0.7)
    rows = entities(np.where(data != 0, data, np.nan), (1,))
    centred = np.nan_to_num(rows - np.nanmean(rows, axis=1, keepdims=True))
    for x in (sparse(data), dtn.DenseTensor(np.where(data != 0, data, np.nan))):
        check(model, x, centred, (1,), "pearson", by="cosine")


@pytest.mark.mpi
def test_the_data_is_matched_by_label_and_may_lack_some(group):
    model, fitted = small_model("tt")
    data = noisy(fitted, 0.8)
    labels = {"when": LABELS["when"][::-1], "who": LABELS["who"][1:], "what": LABELS["what"]}
    x = labelled(sparse(data[1:].transpose(2, 0, 1)[::-1]), labels)
    data[0] = 0
    model = spread(model, group)
    check(model, x, entities(data, (0,)), (0,), "cosine")
    twice = model.similarity("who").top([2, 3, 2], 2, data=x)[1]
    np.testing.assert_array_equal(twice[0], twice[2])
    held = model.similar({"who": "bo", "when": "c"}, same=["when"], data=x)
    assert len(held) == 3 and {key["when"] for key, _ in held} == {"c"}
    with pytest.raises(dtn.InputError, match="who='ann' .* absent"):
        model.similar({"who": "ann"}, data=x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shortlist": 50}, "needs `data`"),
        ({"data": np.ones(SHAPE), "shortlist": 3}, "at least 10"),
        ({"data": np.ones((5, 4))}, "the model has who, what, when"),
        ({"data": np.full(SHAPE, np.nan)}, "nan"),
        ({"data": dtn.FunctionTensor(lambda at: at[:, 0], SHAPE)}, "sparse or a dense"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(dtn.InputError, match=message):
        small_model("cp")[0].similar({"who": "ann"}, **options)


def test_too_many_entities_get_shortlists_from_the_model(monkeypatch):
    rng = np.random.default_rng(0)
    model = dtn.CP(None, [rng.normal(size=(size, 4)) for size in (3000, 5, 6)])
    data = model.to_dense() + 0.3 * rng.normal(size=model.shape)
    everyone = model.similarity(0).top(range(20), data=data)
    monkeypatch.setattr(rescoring, "MOST_CANDIDATES", 1000)
    assert model.similarity(0).rescorer(data, None, 10, 20).shortlist == 500
    shortlisted = model.similarity(0).top(range(20), data=data)
    assert (
        np.mean(shortlisted[0] == everyone[0])
        > 0.99
        > np.mean(model.similarity(0).top(range(20))[0] == everyone[0])
    )


def test_a_slice_that_the_model_lost_has_neighbours_in_the_data(tmp_path):
    data = np.array([[1.0, 1, 0], [0, 1, 3], [0, 0, 2], [2, 2, 0]])
    model = dtn.CP(None, [[[1], [1], [1e-20], [2]], [[1], [1], [0]]])
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for x in (data, sparse(data), dtn.DenseTensor(file.create_dataset("x", data=data))):
            found = model.similar({0: 2}, data=x)
            assert [key["mode1"] for key, _ in found] == ["1", "0", "3"]  # the last two are tied at 0
            assert found[0][1] == pytest.approx(3 / np.sqrt(10))


def test_too_many_passes_are_refused(monkeypatch):
    monkeypatch.setattr(rescoring, "MOST_WORK_PER_CORE", 1)
    monkeypatch.setattr(rescoring, "PAIRS_AT_ONCE", 5)
    model, fitted = small_model("cp")
    with pytest.raises(dtn.InputError, match="neighbours of 5 entities by 120 entries is too large"):
        model.similarity("who").top(range(5), data=sparse(fitted))
