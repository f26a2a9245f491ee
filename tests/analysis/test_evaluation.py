import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_models import KINDS, LABELS, SHAPE, labelled, small_model, sparse, spread

import dtn
from dtn.analysis import evaluation
from dtn.cli import evaluate
from dtn.cli.reading import Reader


def brute_force(scores, hits, seen, top):
    """The arrays have a row for each query. Ties go to the earlier label."""
    rows, reciprocals = [], []
    for values, wanted, excluded in zip(scores, hits, seen, strict=True):
        if wanted.any():
            order = [at for at in np.argsort(-values, kind="stable") if wanted[at] or not excluded[at]]
            found, gains = wanted[order], 1 / np.log2(2 + np.arange(top))
            ndcg = found[:top] @ gains[: len(found)] / gains[: wanted.sum()].sum()
            rows.append([found[:top].sum() / wanted.sum(), found[:top].sum() / top, ndcg])
            reciprocals += list(1 / (1 + np.cumsum(~found)[found]))
    return dict(zip(evaluation.METRICS, [*np.mean(rows, axis=0), np.mean(reciprocals)], strict=True))


def check(found, scores, hits, seen, top, popularity):
    for figures, values in ((found, scores), (found.baseline, np.broadcast_to(popularity, scores.shape))):
        expected = brute_force(values, hits, seen, top)
        assert {name: figures[name] for name in expected} == pytest.approx(expected)


def fibers(array, mode):
    return np.moveaxis(array, mode, -1).reshape(-1, array.shape[mode])


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS)
def test_rankings_equal_brute_force(kind, group, monkeypatch):
    monkeypatch.setattr(evaluation, "BATCH_NUMBERS", 200)
    monkeypatch.setattr(evaluation, "BLOCK_SCORES", 8)
    (model, dense), rng = small_model(kind), np.random.default_rng(1)
    hits, seen = rng.random((2, *SHAPE)) < 0.3
    for mode in range(3):
        found = spread(model, group).evaluate(sparse(1.0 * hits), mode, 2, seen=labelled(sparse(1.0 * seen)))
        check(found, *(fibers(array, mode) for array in (dense, hits, seen)), 2, fibers(seen, mode).sum(0))
        assert (found.entries, found.queries) == (hits.sum(), hits.any(mode).sum())


@given(st.integers(0, 1000), st.integers(1, 9))
def test_tied_scores_go_to_the_earlier_label(seed, top):
    rng = np.random.default_rng(seed)
    users, items = rng.integers(1, 3, (4, 2)), rng.integers(1, 3, (7, 2))
    hits, seen = rng.random((2, 4, 7)) < 0.4
    hits[0, 0] = True
    found = dtn.CP(None, [users / 3, items / 7]).evaluate(1.0 * hits, 1, top, seen=1.0 * seen)
    check(found, users @ items.T, hits, seen, top, seen.sum(0))


@pytest.mark.every_count
def test_a_mode_that_the_data_lacks_is_averaged(group):
    (model, dense), rng = small_model("tucker"), np.random.default_rng(2)
    model, hits, seen = spread(model, group), rng.random((5, 6)) < 0.3, rng.random(SHAPE) < 0.1
    seen[0], hits[0, 0] = False, True
    held = labelled(sparse(1.0 * hits.T), {"when": LABELS["when"], "who": LABELS["who"]})
    found = model.evaluate(held, "when", 3, seen=1.0 * seen)
    check(found, dense.mean(1), hits, seen.any(1), 3, seen.sum((0, 1)))

    # A softmax model averages over the labels that the query was seen with, if there are any.
    model.factorization.objective = replace(model.factorization.objective, loss="softmax", target="when")
    weights = np.where(seen.any((1, 2))[:, None], seen.sum(2), 1)
    scores = np.einsum("ijk,ij->ik", dense, weights / weights.sum(1, keepdims=True))
    check(model.evaluate(held, top=3, seen=1.0 * seen), scores, hits, seen.any(1), 3, seen.sum((0, 1)))
    for who in (0, 2):
        best = model.recommend({"who": LABELS["who"][who]}, "when", 1, seen=1.0 * seen)
        assert best[0][1] == pytest.approx(scores[who][~seen[who].any(0)].max())


@pytest.mark.mpi
def test_seen_data_with_fewer_modes_holds_for_every_label_of_the_others(group):
    (model, dense), rng = small_model("cp"), np.random.default_rng(3)
    hits, seen = rng.random(SHAPE) < 0.3, rng.random((5, 6)) < 0.3
    flat = labelled(sparse(1.0 * seen), {"who": LABELS["who"], "when": LABELS["when"]})
    found = spread(model, group).evaluate(1.0 * hits, "when", 2, seen=flat)
    check(found, fibers(dense, 2), fibers(hits, 2), np.repeat(seen, 4, 0), 2, seen.sum(0))


@pytest.mark.mpi
def test_an_unknown_query_is_skipped_and_an_unknown_answer_is_a_miss(group):
    model = spread(dtn.CP(None, [[[1]], [[2], [1]]], labels={"who": ["ann"], "what": ["a", "b"]}), group)
    found = model.evaluate(labelled(sparse(np.ones((2, 2))), {"who": ["ann", "bo"], "what": ["a", "z"]}), 1)
    assert (found.recall, found.mrr, found.entries, found.skipped) == (0.5, 0.5, 2, 2)
    assert found.baseline_from == "held-out"


@pytest.mark.mpi
def test_errors_stand_beside_those_of_offsets_alone(group):
    (model, dense), rng = small_model("tr"), np.random.default_rng(4)
    data, held = rng.normal(size=SHAPE) + np.arange(5)[:, None, None], rng.random(SHAPE) < 0.3
    found = spread(model, group).evaluate(sparse(data, held), seen=np.where(held, np.nan, data))
    assert found.rmse == pytest.approx(np.sqrt(np.mean((data - dense)[held] ** 2)))
    design = np.hstack([np.eye(size)[at.ravel()] for size, at in zip(SHAPE, np.indices(SHAPE), strict=True)])
    rows, mean = design[~held.ravel()], data[~held].mean()
    offsets = np.linalg.solve(rows.T @ rows + 5 * np.eye(15), rows.T @ (data[~held] - mean))
    errors = data[held] - mean - design[held.ravel()] @ offsets
    assert found.baseline.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.evaluate(np.ones(SHAPE), "where"), "unknown mode 'where'"),
        (lambda m: m.evaluate(np.ones(SHAPE), 0, top=0), "at least 1"),
        (lambda m: m.evaluate(-np.ones(SHAPE), 0), "no positive entry"),
        (lambda m: m.evaluate(np.full(SHAPE, np.inf)), "infinite"),
        (lambda m: m.evaluate(dtn.FunctionTensor(lambda at: at[:, 0], SHAPE)), "sparse or a dense"),
        (
            lambda m: m.evaluate(dtn.read({"who": ["bo"], "what": ["7"]}, modes="who,what"), "when"),
            "no mode 'when'",
        ),
        (lambda m: m.evaluate(dtn.read({"who": ["bo"], "what": ["7"]}, modes="who,what")), "no mode 'when'"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(dtn.InputError, match=message):
        call(small_model("cp")[0])


def test_the_command(tmp_path, capsys):
    model, dense = small_model("cp")
    model.save(tmp_path / "m.h5")
    first, second = (LABELS["when"][at] for at in np.argsort(-dense[1].mean(0))[:2])
    (tmp_path / "held.csv").write_text(f"who,when\nbo,{second}\nzed,a\n")
    (tmp_path / "seen.csv").write_text(f"who,what,when\nbo,7,{first}\n")
    run, files = evaluate.command.__wrapped__, (tmp_path / "m.h5", [tmp_path / "held.csv"], "when", 1)
    run(*files, [tmp_path / "seen.csv"], as_json=True, read=Reader({"modes": ["who", "when"]}))
    assert json.loads(capsys.readouterr().out)["recall"] == 1
    run(*files, read=Reader({"modes": ["who", "when"]}))
    printed = capsys.readouterr().out
    assert printed.splitlines()[1].split() == ["recall@1", "0", "1"]
    assert "Skipped 1" in printed and "flatters" in printed
