import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from small_models import KINDS, SHAPE, small_model, sparse, spread

import dtn
from dtn.fitting.schedules.annealing import Annealing, Descended
from dtn.fitting.scoring import as_fitted
from dtn.fitting.softmax.passes import Pass
from dtn.layouts.fibers import Fibers, FiberSource
from dtn.networks.merging import mode_groups
from dtn.sampling.labels import LabelSampler

SOFTMAX = {"loss": "softmax", "target": 2, "threads": 1}


def planted(shape=(40, 6, 30), events=12, seed=0, rank=3):
    """Logits of low rank, and two independent draws of counts from them."""
    rng = np.random.default_rng(seed)
    logits = np.einsum("ia,ja,ka->ijk", *(rng.normal(size=(size, rank)) for size in shape))
    return logits, *(rng.multinomial(events, softmax(logits, 2)).astype(float) for _ in range(2))


def whole_pass(model, counts, target, draws=None, seed=0):
    working = as_fitted(model.factorization)
    source = FiberSource(sparse(counts), mode_groups(working.network))
    size, fibers = counts.shape[target], Fibers.of(source, target, 0, "float64")
    fibers = fibers.with_labels(np.arange(size), working.cores[working.network.core_of(target)].positions)
    sampler = LabelSampler(1.0 + np.arange(size), np.ones(size), draws or size, "float64")
    return Pass(working, fibers, sampler, [seed])


@pytest.mark.mpi
@pytest.mark.parametrize("kind", KINDS[:5])
def test_the_loss_its_slopes_and_the_ranks_equal_brute_force(kind, group):
    (model, dense), rng = small_model(kind), np.random.default_rng(1)
    counts = rng.poisson(0.8, SHAPE) * 1.0
    counts[2, 1] = counts[:, 3, 4] = 0
    weights = counts / counts[counts > 0].mean()
    for target in (0, 2):
        work = whole_pass(spread(model, group), counts, target)
        assert work.loss() == pytest.approx(-(weights * log_softmax(dense, target)).sum())
        along = weights.sum(target, keepdims=True) * softmax(dense, target) - weights
        network, cores = work.model.network, list(range(len(work.model.cores)))
        arrays, slopes = [work.model.whole(core) for core in cores], work.slopes(cores)[1]
        for core in cores:
            others = [(arrays[other], network.terms[other]) for other in cores if other != core]
            terms = ",".join([network.output, *(term for _, term in others)])
            stored = network.stored(core)
            wide = "".join(letter for letter in stored if letter in terms)
            expected = np.einsum(f"{terms}->{wide}", along, *(array for array, _ in others))
            rows = work.model.cores[core].positions
            expected = expected.reshape(-1, network.width(core))[[0] if rows is None else rows]
            np.testing.assert_allclose(slopes[core][:, : network.width(core)], expected, atol=1e-10)
        fibers, values = (np.moveaxis(a, target, -1).reshape(-1, SHAPE[target]) for a in (dense, weights))
        ahead = ((fibers[:, None] > fibers[:, :, None]) & (values == 0)[:, None]).sum(2)
        assert work.log_ranks() == pytest.approx((values * np.log1p(ahead)).sum())


@given(st.lists(st.floats(0.01, 1e4), min_size=2, max_size=30), st.integers(1, 35))
def test_each_label_is_drawn_as_often_as_its_weight_says(totals, count):
    sampler = LabelSampler(np.array(totals), np.ones(len(totals)), count, "float64")
    drawn = sampler.draw(sampler.offsets(2000, np.random.default_rng(0)))
    assert drawn.shape == (2000, min(count, len(totals))) and (np.diff(drawn.astype(int)) > 0).all()
    shares = np.bincount(drawn.ravel(), minlength=len(totals)) / 2000
    np.testing.assert_allclose(shares, np.exp(-sampler.log_weights), atol=1e-3)


def test_a_sampled_sum_is_unbiased():
    model, counts = dtn.CP(None, [[[1.0]], np.linspace(-1, 1, 12)[:, None]]), np.zeros((1, 12))
    counts[0, [1, 7, 11]] = 1
    passes = [whole_pass(model, counts, 1, 5, seed) for seed in range(200)]
    sums = np.exp(np.array([work.loss() for work in passes]) / 3)
    assert sums.std() > 0.5
    assert sums.mean() == pytest.approx(np.exp(whole_pass(model, counts, 1).loss() / 3), rel=0.03)


@pytest.mark.parametrize(
    ("model", "rank"),
    [("cp", 3), ("cp", 24), ("tucker", 4), ("tt", 4), ("tr", 3), ("ija,ab,bk->ijk", 4)],
)
def test_a_planted_ranking_is_found_by_any_network_and_a_spare_rank_does_no_harm(model, rank):
    logits, train, test = planted()
    fitted = dtn.fit(train, rank, model, **SOFTMAX)
    best = dtn.Network("ija,ak->ijk", [logits, np.eye(30)]).evaluate(test, 2, 5)
    found = fitted.evaluate(test, top=5)
    assert found.recall > 0.93 * best.recall > 1.4 * found.baseline.recall
    assert fitted.run.held_out_error >= 1 and fitted.run.stop == "converged"
    np.testing.assert_allclose(fitted.to_dense().mean(2), 0, atol=1e-5)


def test_pitf_fits_only_the_pairs_that_the_loss_can_see():
    rng = np.random.default_rng(0)
    logits = sum(rng.normal(size=(*shape, 2)) @ rng.normal(size=(2, 30)) for shape in ((20, 1), (1, 12)))
    model = dtn.fit(rng.multinomial(30, softmax(logits, 2)), 2, "pitf", **SOFTMAX)
    assert np.corrcoef(softmax(model.to_dense(), 2).ravel(), softmax(logits, 2).ravel())[0, 1] > 0.97
    assert not model.factors[0, 1].any()


def test_large_counts_at_most_labels_are_hardly_shrunk():
    logits, train, _ = planted((40, 6, 8), events=10_000)
    model = dtn.fit(train, 8, **SOFTMAX)
    assert abs(softmax(model.to_dense(), 2) - softmax(logits, 2)).mean() < 0.01


def test_without_a_ridge_the_logits_give_each_fibers_shares():
    counts = np.array([[8.0, 1, 1], [2, 3, 5]])
    model = dtn.fit(counts, 2, loss="softmax", target=1, ridge=0, tol=0, max_sweeps=150)
    np.testing.assert_allclose(softmax(model.to_dense(), 1), counts / 10, atol=0.005)
    assert model.run.fit == pytest.approx(1, abs=1e-3) and model.run.fit_is_exact


@pytest.mark.mpi
def test_exact_fits_do_not_depend_on_the_processes_or_the_threads(group):
    from dtn.parallel.launch import local

    train = planted((12, 9, 2), events=3)[1]  # on three processes, one owns no label of the target
    options = SOFTMAX | {"max_sweeps": 5, "dtype": "float64"}
    alone = dtn.fit(train, 3, comm=local(), **options)
    together = dtn.fit(train, 3, **options | {"threads": 2})
    np.testing.assert_allclose(together.to_dense(), alone.to_dense(), atol=1e-7)


@pytest.mark.mpi
def test_a_sampled_fit_ranks_as_well_as_an_exact_one(group):
    _, train, test = planted((40, 6, 150))
    options = SOFTMAX | {"ridge": 0.05}
    exact, sampled = (dtn.fit(train, 6, samples=samples, **options) for samples in (None, 40))
    assert (exact.run.fit_is_exact, sampled.run.fit_is_exact) == (True, False)
    assert sampled.evaluate(test).ndcg > 0.93 * exact.evaluate(test).ndcg
    assert sampled.run.fit == pytest.approx(exact.run.fit, abs=0.05)


@pytest.mark.mpi
@pytest.mark.parametrize("samples", [None, 20])
def test_a_sweep_of_several_steps_reports_the_fit_of_its_model(samples):
    train = planted((50, 50, 40), events=2)[1]
    model = dtn.fit(train, 4, samples=samples, ridge=0.05, max_sweeps=3, **SOFTMAX)
    shares = np.log(np.where(train, train / 2, 1))
    lacking, most = (
        (train * (shares - logs)).sum() for logs in (log_softmax(model.to_dense(), 2), -np.log(40))
    )
    assert model.run.fit == pytest.approx(1 - lacking / most, abs=0.01 if samples else 1e-5)
    assert model.run.fit > 0.05


@given(st.floats(0.003, 1), st.integers(1, 150))
@example(0.2597, 31)  # halfway between two rungs
def test_the_search_finds_the_best_ridge_and_leaves_room_for_all_the_entries(best, limit):
    schedule, stages = Annealing(ridge=0.05, trial_sweeps=2, last_sweeps=4, phase="ladder"), []
    for sweep in range(1, limit + 1):
        stages.append(schedule.stage(sweep, limit - sweep))
        error = 2 + np.log(stages[-1].penalty.ridge / best) ** 2
        if schedule.observe(Descended(0.5, held_out_error=error), 1e-5).converged:
            break
    assert not stages[-1].holds_out and stages[-1].rate(1) == 0
    if limit > 30:
        assert stages[-1].penalty.ridge == pytest.approx(best, rel=0.1)


def test_a_long_target_costs_what_its_entries_cost():
    coords = np.stack([np.arange(60_000) // 3, np.random.default_rng(0).integers(10**9, size=60_000)], 1)
    model = dtn.fit(dtn.SparseTensor(coords, np.ones(60_000)), 2, loss="softmax", target=1, max_sweeps=1)
    assert model.run.history[0].samples == 96


@pytest.mark.mpi
@pytest.mark.parametrize("stop", [4, 14])
def test_a_resumed_fit_ends_as_an_unbroken_one(stop, shared_path):
    train, options = planted((30, 6, 20))[1], SOFTMAX | {"max_sweeps": 34, "samples": 10}
    path = shared_path / "fit.checkpoint"
    first = dtn.fit(train, 3, checkpoint=path, callback=lambda step: step.sweep == stop, **options)
    resumed, unbroken = dtn.fit(train, 3, checkpoint=path, **options), dtn.fit(train, 3, **options)
    assert first.run.sweeps == stop and resumed.run.held_out_error == unbroken.run.held_out_error
    np.testing.assert_allclose(resumed.to_dense(), unbroken.to_dense(), atol=1e-6)


def test_a_fit_that_ran_out_of_sweeps_goes_on_when_it_gets_more(tmp_path):
    short, longer = (
        dtn.fit(planted()[1], 3, checkpoint=tmp_path / "c", max_sweeps=limit, **SOFTMAX).run
        for limit in (3, 60)
    )
    assert (short.stop, longer.stop) == ("max_sweeps", "converged") and longer.fit > short.fit + 0.1


@pytest.mark.mpi
@pytest.mark.parametrize("model", ["cp", "pitf", "tucker"])
def test_a_projected_slice_gets_about_the_row_that_a_fit_gives_it(model, shared_path):
    train = 7 * planted(events=6)[1]
    dtn.fit(train, 3, model, ridge=0.1, max_sweeps=20, **SOFTMAX).save(shared_path / "m.h5")
    fitted = dtn.load(shared_path / "m.h5")
    again = fitted.project(train[:4], 0).to_dense()
    np.testing.assert_allclose(again[:40], fitted.to_dense(), atol=1e-12)
    assert np.linalg.norm(again[40:] - again[:4]) < 0.15 * np.linalg.norm(again[:4])
    with pytest.raises(dtn.InputError, match="compete with the old ones"):
        fitted.project(train, 2)


def test_a_refit_keeps_the_ridge_and_the_fixed_modes_and_takes_new_labels():
    _, train, test = planted()
    first = dtn.fit(train[:30], 3, **SOFTMAX)
    second = dtn.fit(train, init=first, fixed=[1], **SOFTMAX)
    assert second.run.ridge == first.run.ridge and second.run.held_out_error is None
    np.testing.assert_allclose(second.factors[1], first.factors[1], atol=1e-6)
    assert second.run.row_penalties["mode2"] == first.run.row_penalties["mode2"]
    test[:30] = 0
    found = second.evaluate(test, top=5)
    assert found.recall > 0.9 * dtn.fit(train, 3, **SOFTMAX).evaluate(test, top=5).recall


def test_nonnegative_cores_stay_so():
    model = dtn.fit(planted()[1], 3, nonnegative=True, max_sweeps=10, **SOFTMAX)
    assert min(factor.min() for factor in model.factors) == 0 and model.run.fit > 0.05


def test_a_mode_that_only_adds_noise_is_held_stiff():
    rng = np.random.default_rng(0)
    chances = softmax(rng.normal(size=(150, 3)) @ rng.normal(size=(3, 80)), 1)
    counts = np.zeros((150, 40, 80))
    for _ in range(2):
        counts[np.arange(150), rng.integers(40, size=150)] += rng.multinomial(12, chances) > 0
    assert dtn.fit(counts, 6, **SOFTMAX).run.stiffness > 1


def test_neighbours_ignore_popularity():
    """Labels 0 and 1 suit the same users, but 0 is as common as label 2, which suits others."""
    rng = np.random.default_rng(0)
    tastes = rng.normal(size=(2, 12))
    tastes[:, 1], tastes[:, 2] = tastes[:, 0], [tastes[1, 0], -tastes[0, 0]]
    logits = rng.normal(size=(60, 2)) @ tastes + np.r_[2, -1, 2, np.zeros(9)]
    model = dtn.fit(rng.multinomial(300, softmax(logits, 1)), 3, loss="softmax", target=1, ridge=0.001)
    assert model.similar({1: 0}, 1)[0][0] == {"mode2": "1"}


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (1, {"target": None}, "needs a target"),
        (1, {"loss": "squared"}, "a target is for loss='softmax'"),
        (1, {"target": "item"}, "unknown mode 'item'"),
        (1, {"target": [0, 1]}, "one mode"),
        (1, {"missing": True}, "cannot be combined with missing"),
        (1, {"method": "leverage"}, "cannot be combined with the method"),
        (1, {"init": "svd"}, "starts from popularity"),
        (1, {"model": "ia,ajk->ijk"}, "a core of its own"),
        (1, {"ridge": 1e40}, "would shrink"),
        (-1, {}, "needs counts"),
        (0, {}, "nothing to fit"),
        (np.nan, {}, "NaN|nan"),
    ],
)
def test_bad_requests_are_refused(values, options, message):
    with pytest.raises(dtn.InputError, match=message):
        dtn.fit(np.full((3, 4, 5), values), 2, **SOFTMAX | options)


def test_logits_are_not_compared_with_counts():
    model = small_model("cp")[0]
    model.factorization.objective = replace(model.factorization.objective, loss="softmax", target="when")
    for call in (model.score, model.anomalies, lambda x: dtn.core_consistency(model, x)):
        with pytest.raises(dtn.InputError, match="evaluate"):
            call(np.ones(SHAPE))
    with pytest.raises(dtn.InputError, match="give loss='softmax' and target='when'"):
        dtn.fit(np.ones(SHAPE), init=model)


def test_entries_with_no_values_cannot_be_completed():
    x = dtn.read(
        {"head": list("abca"), "relation": list("rrsr"), "tail": list("bcab")}, modes="head,relation,tail"
    )
    for tensor in (x, np.where(x.to_dense(), 1, np.nan)):
        with pytest.raises(dtn.InputError, match="loss='softmax'"):
            dtn.fit(tensor, 2, missing=True)


@pytest.mark.slow
def test_ranks_are_compared_by_their_held_out_places():
    low, high = dtn.ranks(planted()[1], [1, 4], **SOFTMAX)
    assert high["held_out_error"] < low["held_out_error"] and high["core_consistency"] is None


def test_the_command_names_the_target_as_the_data_does(run_dtn, tmp_path):
    (tmp_path / "facts.csv").write_text("head,relation,tail\na,r,b\nb,r,c\nc,s,a\na,r,b\n")
    words = "fit facts.csv --modes head,relation,tail --rank 2 --loss softmax --target TAIL --json"
    assert json.loads(run_dtn(*words.split()).stdout)["target"] == "tail"
