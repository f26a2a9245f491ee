"""Selections, sums and products of models, against the same done to their dense arrays."""

from itertools import combinations, product

import numpy as np
import pytest
from small_models import KINDS, LABELS, SHAPE, small_model, spread

import dtn

pytestmark = pytest.mark.mpi


def entries(result):
    return result.to_dense() if isinstance(result, dtn.Model) else result


@pytest.mark.parametrize("kind", KINDS)
def test_select(kind, group, shared_path):
    model, dense = small_model(kind)
    model = spread(model, group)
    part = model.select({"who": ["éd", "ann"], "when": ["f", "b", "c"], "what": ["7"]})
    assert type(part) is type(model) and part.labels["who"] == ["éd", "ann"]
    np.testing.assert_allclose(part.to_dense(), dense[np.ix_([4, 0], [1], [5, 1, 2])])
    for mode, (name, labels) in enumerate(LABELS.items()):
        part = model.select({name: labels[2]})
        assert part.modes == tuple(other for other in LABELS if other != name)
        assert type(part) is (dtn.CP if kind == "pitf" else type(model))
        np.testing.assert_allclose(part.to_dense(), dense.take(2, mode))
    part.save(shared_path / "part.h5")
    np.testing.assert_allclose(dtn.load(shared_path / "part.h5").to_dense(), dense[:, :, 2])
    np.testing.assert_allclose(model.select({"who": "bo", 2: "a"}), dense[1, :, 0])
    assert model.select({"who": "bo", "what": 7, "when": "a"}) == pytest.approx(dense[1, 1, 0])


@pytest.mark.parametrize("kind", KINDS)
def test_sum(kind, group):
    model, dense = small_model(kind)
    model, weights = spread(model, group), [np.arange(size) - 1.5 for size in SHAPE]
    for choices in product(["keep", "sum", "weigh"], repeat=3):
        modes = [mode for mode in range(3) if choices[mode] != "keep"]
        given = {mode: weights[mode] for mode in modes if choices[mode] == "weigh"}
        vectors = [given.get(mode, np.ones(size)) for mode, size in enumerate(SHAPE)]
        expected = np.einsum("ijk,i,j,k->ijk", dense, *vectors).sum(axis=tuple(modes))
        np.testing.assert_allclose(entries(model.sum(modes, given)), expected, atol=1e-11)
    assert isinstance(model.sum(), float) and model.sum() == pytest.approx(dense.sum())


@pytest.mark.parametrize("kind", KINDS)
def test_sums_multiples_and_inner_products(kind, group):
    (a, x), (b, y) = small_model(kind), small_model(kind, seed=1)
    a, b = spread(a, group), b.select({"who": LABELS["who"][::-1]})
    np.testing.assert_allclose((np.float64(2) * a - b / 4 + a * 0.5).to_dense(), 2.5 * x - y / 4, atol=1e-11)
    assert (a - (1 + 1e-11) * a).norm() == pytest.approx(1e-11 * np.linalg.norm(x), rel=1e-3, abs=0)
    for other in KINDS:
        b, y = small_model(other, seed=2)
        assert a.inner(spread(b, group)) == pytest.approx(np.vdot(x, y))


def test_a_train_stays_a_train_and_with_a_ring_makes_a_ring():
    (train, x), (ring, y) = small_model("tt"), small_model("tr")
    assert isinstance(train + train, dtn.TensorTrain) and (train + train).rank == (4, 6)
    for total in (train + ring, ring + train):
        assert isinstance(total, dtn.TensorRing)
        np.testing.assert_allclose(total.to_dense(), x + y)


@pytest.mark.parametrize("ranks", [(1, 2, 3, 4, 3, 1), (1, 1, 3, 1, 2, 1), (2, 2, 3, 4, 3, 2)])
def test_a_chain_that_loses_modes_has_the_cores_of_a_chain(ranks):
    rng, build = np.random.default_rng(0), dtn.TensorTrain if ranks[0] == 1 else dtn.TensorRing
    model = build([rng.normal(size=(ranks[k], 2 + k % 3, ranks[k + 1])) for k in range(5)])
    for dropped in (modes for count in range(4) for modes in combinations(range(5), count)):
        rest = build(model.sum(list(dropped)).cores)
        np.testing.assert_allclose(rest.to_dense(), model.to_dense().sum(dropped), atol=1e-9)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: m.select({"who": "bob"}), "no label 'bob'"),
        (lambda m: m.select({"who": ["bo", "cy", "bo"]}), "'bo' of 'who' is given twice"),
        (lambda m: m.select({"who": []}), "one or more"),
        (lambda m: m.select(["who"]), "give the labels as"),
        (lambda m: m.sum("who", {"what": np.ones(4)}), "not summed over"),
        (lambda m: m.sum(weights={"what": np.ones(3)}), "must be 4 finite numbers"),
        (lambda m: m + small_model("tt")[0], "different structures"),
        (lambda m: m + m.select({"who": ["bo"]}), "size 5 in one model and 1"),
        (lambda m: m.select({"who": ["bo", "cy"]}).inner(m.select({0: ["cy", "di"]})), "different labels"),
        (lambda m: m * np.nan, "multiplied by nan"),
        (lambda m: m.inner(np.ones(SHAPE)), "another dtn model"),
    ],
)
def test_refusals(call, message, group):
    with pytest.raises(dtn.InputError, match=message):
        call(spread(small_model("cp")[0], group))


@pytest.mark.parametrize("kind", KINDS)
def test_restoring(kind, group, shared_path, monkeypatch):
    monkeypatch.setattr("dtn.storage.shared_file.CHUNK_BYTES", 100)
    model, dense = small_model(kind)
    spread(model, group).export(shared_path / "all.npy")
    np.testing.assert_allclose(np.load(shared_path / "all.npy"), dense)


def test_an_array_that_no_disk_holds_is_refused(group, shared_path):
    with pytest.raises(dtn.InputError, match="would take 8 EB"):
        spread(dtn.CP(None, [np.ones((1000, 1))] * 6), group).export(shared_path / "all.npy")
