"""Similarity queries against brute force on the reconstruction. Marked tests also run over processes."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dtn
from dtn.networks.alignment import on_group
from dtn.networks.core import Core
from dtn.networks.objective import FittedObjective
from dtn.parallel import launch
from dtn.scaling.random_tucker import random_tucker
from dtn.similarity import embedding, reduction, screening, search, slabs
from dtn.similarity.measures import MEASURES
from dtn.similarity.queries import Similarity
from dtn.similarity.summaries import summary_of
from dtn.tensors.axes import plain_axes

SIZES = dict(i=5, j=4, k=6, l=3, a=3, b=2, c=4, d=3, e=2)
NETWORKS = {
    "cp": "ia,ja,ka,la,a->ijkl",
    "tucker": "abcd,ia,jb,kc,ld->ijkl",
    "train": "ia,ajb,bkc,cl->ijkl",
    "ring": "dia,ajb,bkc,cld->ijkl",
    "tree": "ia,jb,abe,ecd,kc,ld->ijkl",
    "several modes on a core": "jaib,akc,lcb->ijkl",
    "three modes on a core": "kija,al->ijkl",
    "no bonds": "ij,ka,la->ijkl",
}
MODE_CHOICES = [modes for count in (1, 2, 3) for modes in itertools.combinations(range(4), count)] + [(3, 0)]


def random_model(name, seed=0, sizes=SIZES):
    """It has an empty slice in mode 0."""
    random = np.random.default_rng(seed)
    if name == "pitf":
        pairs = itertools.permutations(range(4), 2)
        return dtn.PITF({(a, b): random.normal(size=(sizes["ijkl"[a]], 2)) for a, b in pairs})
    terms = NETWORKS[name].split("->")[0].split(",")
    cores = [random.normal(0.3, 1, [sizes[letter] for letter in term]) for term in terms]
    for term, core in zip(terms, cores, strict=True):
        if "i" in term:
            np.moveaxis(core, term.index("i"), 0)[1] = 0
    return dtn.Network(NETWORKS[name], cores)


def random_cp(*sizes, rank=4, seed=0):
    random = np.random.default_rng(seed)
    return [random.normal(size=(size, rank)) for size in sizes]


def prepared(model, modes, group=None):
    return Similarity(on_group(model.factorization, group or launch.local()), modes)


def entities(model, modes):
    """Every key in order, and its substructure as a row."""
    dense = np.moveaxis(model.to_dense(), modes, range(len(modes)))
    keys = np.array(list(np.ndindex(dense.shape[: len(modes)])))
    return keys, dense.reshape(len(keys), -1)


def brute_force(a, b, measure):
    """Every score, and the size that its error is measured against."""
    if measure == "pearson":
        a, b = a - a.mean(axis=1, keepdims=True), b - b.mean(axis=1, keepdims=True)
    inner, of_a, of_b = a @ b.T, np.linalg.norm(a, axis=1)[:, None], np.linalg.norm(b, axis=1)
    if measure == "inner":
        return inner, of_a * of_b
    if measure == "euclidean":
        return np.array([np.linalg.norm(b - row, axis=1) for row in a]), of_a + of_b
    below = of_a**2 + of_b**2 - inner if measure == "tanimoto" else of_a * of_b
    return inner / np.where(below > 0, below, 1), np.ones(inner.shape)


def check_scores(model, modes, group=None, measures=MEASURES):
    (keys, rows), similarity = entities(model, modes), prepared(model, modes, group)
    others = np.random.default_rng(0).permutation(len(keys))
    for measure in measures:
        expected, scale = brute_force(rows, rows[others], measure)
        assert np.all(abs(similarity.matrix(keys, keys[others], measure) - expected) <= 1e-10 * scale)
        paired = similarity.pairs(keys, keys[others], measure)
        assert np.all(abs(paired - expected.diagonal()) <= 1e-10 * scale.diagonal())
    vectors, (expected, scale) = similarity.embed(keys), brute_force(rows, rows, "inner")
    assert np.all(abs(vectors @ vectors.T - expected) <= 1e-10 * scale)


def check_top(model, modes, measure, group=None, k=4, queries=6, same=()):
    keys, rows = entities(model, modes)
    live = np.flatnonzero(rows.any(axis=1))
    asked = np.random.default_rng(0).permutation(live)[:queries]
    found, scores = prepared(model, modes, group).top(keys[asked], k, measure, same)
    expected, held = brute_force(rows[asked], rows, measure)[0], [modes.index(mode) for mode in same]
    for n, query in enumerate(asked):
        allowed = live[(live != query) & (keys[live][:, held] == keys[query, held]).all(axis=1)]
        merits = expected[n, allowed] * (-1 if measure == "euclidean" else 1)
        best = allowed[np.argsort(-np.round(merits / abs(merits).max(), 11), kind="stable")[:k]]
        np.testing.assert_array_equal(found[n], keys[best])
        np.testing.assert_allclose(scores[n], expected[n, best], rtol=1e-9, atol=1e-10)


@pytest.fixture(params=["scanned", "indexed", "coded", "indexed by block"])
def search_path(request, monkeypatch):
    """Each way to search, in blocks and tiles small enough that a small model has many."""
    monkeypatch.setattr(search, "BATCH_ENTRIES", 1 << 11)
    monkeypatch.setattr(screening, "TILE_ENTRIES", 1 << 9)
    monkeypatch.setattr(search, "LEAST_INDEXED", math.inf if request.param == "scanned" else 1)
    if request.param == "coded":
        monkeypatch.setattr(screening, "CODED_ENTRIES", 1)
        monkeypatch.setattr(screening, "_CODED_QUERIES", 99)
    if request.param == "indexed by block":
        monkeypatch.setattr(search, "INDEX_BYTES", 0)
        monkeypatch.setattr(search, "_MANY_QUERIES", 1)


def test_the_posters_cp_example():
    columns, rows = [[1, 1, 0], [3, 1, 1], [0, 0, 1]], [[1, 0, 2], [1, 2, 3], [2, 1, 1]]
    check_poster(
        dtn.CP(None, [np.transpose(columns), np.transpose(rows)]), [[4, 6, 11], [2, 2, 5], [3, 3, 4]]
    )


def test_the_posters_tucker_example():
    factors = [[[1, 2], [0, 1], [2, 1]], [[1, 2], [0, 2], [0, 1]]]
    check_poster(dtn.Tucker([[1, 1], [1, 0]], factors), [[5, 2, 1], [1, 0, 0], [7, 4, 2]])


def test_the_posters_pitf_example():
    factors = {(0, 1): np.transpose([[1, 2, 1], [0, 1, 0]]), (1, 0): np.transpose([[1, 3, 0], [0, 1, 2]])}
    check_poster(dtn.PITF(factors), [[1, 3, 0], [2, 7, 2], [1, 3, 0]])


def check_poster(model, printed):
    np.testing.assert_array_equal(model.to_dense(), printed)
    keys = [[0], [1], [2]]
    for mode, fibers in enumerate([np.array(printed), np.transpose(printed)]):
        np.testing.assert_allclose(prepared(model, [mode]).matrix(keys, keys, "inner"), fibers @ fibers.T)


@pytest.mark.parametrize("name", [*NETWORKS, "pitf"])
def test_scores_for_every_choice_of_modes(name):
    for modes in MODE_CHOICES:
        check_scores(random_model(name), modes)


@pytest.mark.mpi
@pytest.mark.parametrize("name", ["cp", "tucker", "ring", "tree", "several modes on a core"])
def test_queries_over_processes(name, group, monkeypatch):
    monkeypatch.setattr(slabs, "LEAST_ENTRIES", 1)
    for modes in [(0,), (1,), (3, 0), (1, 2, 3)]:
        check_scores(random_model(name), modes, group, ["pearson"])
        check_top(random_model(name), modes, "euclidean", group, k=2, queries=2, same=modes[1:2])


@given(
    st.sampled_from(list(NETWORKS)),
    st.sampled_from(MODE_CHOICES),
    st.fixed_dictionaries({letter: st.integers(2 if letter in "ijkl" else 1, 5) for letter in SIZES}),
)
def test_scores_for_any_sizes_and_ranks(name, modes, sizes):
    check_scores(random_model(name, sizes=sizes), modes, measures=["inner", "euclidean", "tanimoto"])


def test_batches_and_chunked_merges_change_nothing(monkeypatch):
    monkeypatch.setattr(embedding, "_CACHED_ENTRIES", 64)
    monkeypatch.setattr(reduction, "BATCH_ENTRIES", 8)
    for name in ("cp", "tucker", "ring"):
        check_scores(random_model(name), (1,))
        check_scores(random_model(name), (0, 2))


@pytest.mark.mpi
def test_a_summary_has_the_gram_matrix_and_the_mean(group):
    rows = np.random.default_rng(0).normal(5, 1, (30_000, 6))
    mine = rows[:0] if group.process == 1 else rows[max(0, group.process - 1) :: max(1, group.size - 1)]
    summary = summary_of(mine, 40_000, group)
    np.testing.assert_allclose(summary.T @ summary, rows.T @ rows, rtol=1e-12)
    np.testing.assert_allclose(summary[0], rows.sum(axis=0) / 200, rtol=1e-12)


def test_embeddings_are_short():
    assert prepared(dtn.CP(None, random_cp(9, 8, 7, 6)), [0]).embed([[0]]).shape == (1, 4)
    tucker = random_model("tucker")
    assert [prepared(tucker, modes).embed([[0] * len(modes)]).shape[1] for modes in ([0], [0, 1, 3])] == [
        3,
        4,
    ]


def test_many_short_modes():
    factors = random_cp(*[2] * 24, rank=3)
    gram = math.prod(factor.T @ factor for factor in factors[1:])
    scores = prepared(dtn.CP(None, factors), [0]).matrix([0, 1], [0, 1], "inner")
    np.testing.assert_allclose(scores, factors[0] @ gram @ factors[0].T, rtol=1e-10)


def test_dependent_columns_that_cancel():
    a, b, c = random_cp(6, 7, 8)
    b[:, 1], c[:, 1] = b[:, 0], c[:, 0]
    a[:, :2] += [1e4, -1e4]  # a Gram matrix would lose eight digits here
    check_scores(dtn.CP(None, [a, b, c]), (0,))


def test_distances_of_nearly_equal_entities(search_path):
    a, b, c = random_cp(300, 7, 8)
    model = dtn.CP(None, [a[0] + 1e-9 * a, b, c])
    keys, rows = entities(model, (0,))
    expected, similarity = brute_force(rows, rows, "euclidean")[0], prepared(model, [0])
    np.testing.assert_allclose(similarity.matrix(keys, keys, "euclidean"), expected, rtol=1e-4, atol=1e-13)
    np.testing.assert_allclose(
        similarity.top(keys[:9], 3, "euclidean")[1], np.sort(expected)[:9, 1:4], rtol=1e-4
    )


def test_pearson_under_a_large_mean():
    factors = random_cp(6, 70, 80)
    plain = prepared(dtn.CP(None, factors), [0]).matrix(range(6), range(6), "pearson")
    lifted = dtn.CP([1, 1, 1, 1, 1e5], [np.c_[np.ones(len(f)), f][:, ::-1] for f in factors])
    np.testing.assert_allclose(prepared(lifted, [0]).matrix(range(6), range(6), "pearson"), plain, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scales(scale):
    plain, scaled = (prepared(dtn.CP([s] * 4, random_cp(6, 7, 8)), [0]) for s in (1, scale))
    np.testing.assert_allclose(scaled.top([0], 3)[1], plain.top([0], 3)[1])
    np.testing.assert_allclose(
        scaled.pairs([0], [1], "euclidean") / scale, plain.pairs([0], [1], "euclidean")
    )


@pytest.mark.parametrize("measure", MEASURES)
def test_top_is_exact(measure, search_path):
    a, b, c = random_cp(700, 9, 8)
    a *= np.random.default_rng(1).lognormal(0, 1.5, (700, 1))  # so that norms prune
    check_top(dtn.CP(None, [a, b, c]), (0,), measure, queries=20)
    check_top(dtn.CP(None, [a[:150], b, c]), (1, 0), measure)


@pytest.mark.parametrize("name", [*NETWORKS, "pitf"])
def test_top_in_every_network(name):
    for modes, same in [((2,), ()), ((0, 2), ()), ((3, 1, 0), (1,)), ((3, 1, 0), (0,)), ((0, 1, 2), (0, 1))]:
        check_top(random_model(name), modes, "euclidean", same=same)


@pytest.mark.mpi
def test_ties_go_to_the_smaller_key(group, search_path):
    a, b, c = random_cp(5, 9, 8)
    copies = np.tile(a, (80, 1))
    scaled = copies * np.random.default_rng(1).uniform(0.1, 9, (400, 1))
    for rows, measure in [
        (copies, "euclidean"),
        (copies, "tanimoto"),
        (scaled, "cosine"),
        (scaled, "pearson"),
    ]:
        found, _ = prepared(dtn.CP(None, [rows, b, c]), [0], group).top([5, 398], 4, measure)
        assert found[:, :, 0].tolist() == [[0, 10, 15, 20], [3, 8, 13, 18]]


@pytest.mark.mpi
@pytest.mark.parametrize("measure", MEASURES)
def test_zero_and_noise_are_never_neighbours(measure, group):
    a, b, c = random_cp(7, 9, 8)
    b[:, 1], c[:, 1] = b[:, 0] * 3, c[:, 0]
    a[1], a[2], a[3], a[4] = 0, 1e-17 * a[0], [0.3, -0.1, 0, 0], 1e-10 * a[4]  # only the last is real
    similarity = prepared(dtn.CP(None, [a, b, c]), [0], group)
    assert sorted(similarity.top([0], 10, measure)[0].ravel()) == [4, 5, 6]
    assert np.isfinite(similarity.matrix(range(7), range(7), measure)).all()
    for zero in (1, 2, 3):
        with pytest.raises(dtn.InputError, match=f"mode1='{zero}' is zero"):
            similarity.top([0, zero], 2, measure)


def test_a_fiber_of_light_rows_is_no_noise():
    a, b, c = random_cp(3, 3, 8)
    a[1], b[1], a[2] = 1e-9 * a[0], 1e-9 * b[0], 1e-17 * a[0]
    found, scores = prepared(dtn.CP(None, [a, b, c]), [0, 1]).top([[0, 0]], 10)
    assert found[0, :3].tolist() == [[0, 1], [1, 0], [1, 1]] and len(found[0]) == 5
    np.testing.assert_allclose(scores[0, :3], 1)


def test_a_constant_entity_has_no_correlation(caplog):
    a, b = random_cp(4, 50)
    a[0], b[:, 0] = [7, 0, 0, 0], 0.1
    similarity = prepared(dtn.CP(None, [a, b]), [0])
    assert similarity.pairs([0], [1], "pearson") == 0 and "constant" in caplog.text
    assert 0 not in similarity.top([1], 5, "pearson")[0] and 0 in similarity.top([1], 5, "cosine")[0]


@pytest.mark.mpi
def test_a_model_of_zeros(group):
    similarity = prepared(dtn.CP(None, [np.zeros((3, 2))] * 3), [0], group)
    assert [similarity.pairs([0], [1], measure)[0] for measure in MEASURES] == [0] * 5
    with pytest.raises(dtn.InputError, match="zero"):
        similarity.top([0])


def test_a_query_with_fewer_candidates_is_padded():
    model = dtn.CP(None, [[[1, 0], [1, 0], [1, 1], [2, 1]], [[1, 1], [0, 1]], [[1, 2], [3, 1]]])
    found, scores = prepared(model, [0, 1]).top([[2, 1], [2, 0]], 10**12, same=1)
    assert found[0].tolist() == [[3, 1], [-1, -1], [-1, -1]] and scores[0, 1] == -np.inf
    assert sorted(found[1, :, 0]) == [0, 1, 3]


def test_modes_of_any_size():
    a, b, c = random_cp(3, 4, 5)
    small = dtn.CP(None, [a, b, c]).factorization
    cores = [Core(core.values, core.positions << 58) for core in small.cores[:3]] + small.cores[3:]
    huge = Similarity(replace(small, cores=cores, axes=plain_axes([2**62] * 3)), [0, 1])
    expected, scores = Similarity(small, [0, 1]).top([[1, 2]], 5)
    for measure in ("cosine", "pearson"):  # among so many zeros the mean is zero
        found = huge.top([[1 << 58, 2 << 58]], 5, measure)
        np.testing.assert_array_equal(found[0], expected << 58)
        np.testing.assert_allclose(found[1], scores)


@pytest.mark.mpi
def test_a_search_too_large_is_refused_with_its_size(group):
    similarity = prepared(dtn.CP(None, random_cp(*[4000] * 4, 3)), range(4), group)
    with pytest.raises(dtn.InputError, match="256,000,000,000,000 candidates"):
        similarity.top([[0] * 4])
    assert similarity.top([[0] * 4], same=[0, 1, 3])[0].shape == (1, 10, 4)


def test_the_default_measure_follows_the_objective():
    model = dtn.CP(None, random_cp(4, 5, 6))
    for missing, measure in [(False, "cosine"), (True, "pearson")]:
        similarity = Similarity(replace(model.factorization, objective=FittedObjective(missing=missing)), [0])
        assert similarity.pairs([0], [1]) == similarity.pairs([0], [1], measure)


def test_no_keys():
    similarity = prepared(random_model("tucker"), [0, 1])
    assert similarity.pairs([], []).shape == (0,) and similarity.matrix([], [[0, 0]]).shape == (0, 1)
    assert len(similarity.embed([])) == len(similarity.top([], same=0)[0]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: prepared(model, []), "at least one"),
        (lambda model: prepared(model, range(4)), "leave one free"),
        (lambda model: prepared(model, [0, "mode1"]), "twice"),
        (lambda model: prepared(model, ["month"]), "unknown mode"),
        (lambda model: prepared(model, [0]).pairs([0], [5]), "outside"),
        (lambda model: prepared(model, [0]).pairs([0], [1, 2]), "equally many"),
        (lambda model: prepared(model, [0]).pairs([0], [2], "manhattan"), "choose from inner"),
        (lambda model: prepared(model, [0, 1]).embed([0, 1]), "must have shape"),
        (lambda model: prepared(model, [0]).top([0], 0), "at least 1"),
        (lambda model: prepared(model, [0]).top([0], same=0), "not all"),
        (lambda model: prepared(model, [0, 1]).top([[0, 0]], same=2), "fixed modes"),
        (lambda model: prepared(model, [0]).matrix(*np.zeros((2, 10**6), int)), "1,000,000 by"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(dtn.InputError, match=message):
        call(random_model("cp"))


@pytest.mark.mpi(min_size=2)
def test_keys_that_differ_between_processes_are_refused(group):
    with pytest.raises(dtn.InputError, match="same keys"):
        prepared(random_model("cp"), [0], group).pairs([0], [min(group.process, 1)])


@pytest.mark.mpi
@pytest.mark.parametrize("modes", [(0,), (2,), (1, 2), (0, 2, 3)])
def test_a_process_touches_only_its_slab_of_a_tucker_core(modes, group):
    random = np.random.default_rng(0)
    model = dtn.Tucker(
        random.normal(size=(17, 16, 15, 18)), [random.normal(size=(20, r)) for r in (17, 16, 15, 18)]
    )
    a, b = random.integers(20, size=(2, 30, len(modes)))
    expected = prepared(model, modes).pairs(a, b, "pearson")
    model.factorization.cores[0].values[np.setdiff1d(range(17), group.share(17))] = np.nan
    np.testing.assert_allclose(prepared(model, modes, group).pairs(a, b, "pearson"), expected, atol=1e-12)


@pytest.mark.mpi
def test_the_scaling_workload_is_the_same_on_any_number_of_processes(group):
    keys = np.random.default_rng(0).integers(30, size=(2, 20, 3))
    alone, together = (
        Similarity(random_tucker(16, 4, 30, 0, each), range(3)) for each in (launch.local(), group)
    )
    assert together.pairs(*keys) == pytest.approx(alone.pairs(*keys)) and together.group.size == group.size
