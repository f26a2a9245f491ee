"""Each schedule on made-up progress, with no tensor."""

import json
from copy import deepcopy

import pytest

from dtn.fitting.schedules.adaptive import WINDOW, Adaptive
from dtn.fitting.schedules.escaping import ESCAPE_EVERY
from dtn.fitting.schedules.exact import Finished, Schedule
from dtn.fitting.schedules.exchange import Exchange
from dtn.fitting.schedules.likelihood import Likelihood
from dtn.fitting.schedules.moves import Restart, return_to_best
from dtn.fitting.schedules.ridge_search import LAST_SWEEPS, LOOSE, STIFF, RidgeSearch
from dtn.fitting.schedules.sampled import Sampled
from dtn.fitting.stage import Penalty, Progress


def play(schedule, answer, sweeps=100, tol=1e-5):
    """The stages and verdicts, until it converges. `answer(sweep, stage)` gives a fit or a `Progress`."""
    stages, verdicts = [], []
    for sweep in range(1, sweeps + 1):
        stages.append(stage := schedule.stage(sweep, sweeps - sweep))
        if stage.check:
            progress = answer(sweep, stage)
            verdicts.append(
                schedule.observe(progress if isinstance(progress, Progress) else Progress(progress), tol)
            )
            if verdicts[-1].converged:
                break
    return stages, verdicts


@pytest.mark.parametrize(
    ("fit", "gain", "converges"),
    [
        (0.5, 9e-6, True),
        (0.5, 2e-5, False),
        (0.001, 1e-6, False),
        (0.9976, 1e-6, False),
        (0.9976, 1e-7, True),
    ],
)
def test_a_gain_is_judged_against_the_fit_and_the_error_that_is_left(fit, gain, converges):
    stages, _ = play(Schedule(), lambda sweep, _: fit + gain * sweep, sweeps=5)
    assert len(stages) == (2 if converges else 5)


def test_rounding_ends_an_exact_fit_but_no_tolerance_never_does():
    assert len(play(Schedule(), lambda sweep, _: 1 - 1e-8 * (sweep % 2))[0]) == 2
    assert len(play(Schedule(), lambda *_: 1.0, sweeps=7, tol=0)[0]) == 7


def test_a_decomposition_has_no_stage():
    assert Finished().stage(1, 99) is None


def test_samples_double_on_a_stall_up_to_their_limit_and_the_best_is_kept():
    schedule = Sampled(samples=100, most_samples=300, check_every=2)
    stages, verdicts = play(schedule, lambda sweep, _: min(0.1 * sweep, 0.4) - 0.01 * (sweep > 4))
    assert [stage.samples for stage in stages] == [100] * 6 + [200] * 2 + [300] * 2
    assert [verdict.keep for verdict in verdicts] == [True, True, False, False, False]
    assert not any(stage.relaxation for stage in stages)


def test_solutions_are_averaged_from_the_first_stall_and_with_a_bounded_memory():
    schedule = Sampled(samples=1000, most_samples=1000, check_every=25, unknowns=30)
    stages, _ = play(schedule, lambda *_: 0.5, sweeps=14)
    assert [round(1 / (1 + stage.relaxation)) for stage in stages] == [1] * 8 + [2, 3, 4, 4, 4, 4]


def test_a_start_that_no_sweep_beats_stays_the_best():
    schedule = Sampled(samples=10, most_samples=10)
    assert schedule.begin(Progress(0.9))
    assert not any(verdict.keep for verdict in play(schedule, lambda *_: 0.8)[1])


def test_auto_opens_exactly_triples_its_samples_and_closes_in_double_precision():
    schedule = Adaptive("float32", samples=100, opening=True)
    stages, _ = play(schedule, lambda _, stage: Progress(0.3, cost=(stage.samples or 0) / 2000))
    assert [stage.samples for stage in stages] == [None] + [100] * 2 * WINDOW + [300] * WINDOW + [None] * 3
    assert [stage.dtype for stage in stages[-2:]] == ["float32", "float64"]


def test_auto_that_is_stopped_among_samples_asks_for_an_exact_closing_sweep():
    schedule = Adaptive("float32", samples=100)
    schedule.stage(1, 99)
    assert schedule.unfinished
    closing = schedule.stage(2, 0)
    assert (closing.samples, closing.dtype, schedule.unfinished) == (None, "float64", False)


def test_auto_tries_to_escape_at_intervals_and_before_it_stops():
    stages, _ = play(Adaptive(exchanges=True), lambda sweep, _: min(0.01 * sweep, 0.15))
    tries = [number for number, stage in enumerate(stages, 1) if stage.moves == (Exchange(),)]
    assert tries == [ESCAPE_EVERY + 1, 17] and len(stages) == 17


def test_a_large_fit_does_not_repeat_an_exchange_that_gained_little():
    def stages(thrifty):
        gains = []

        def answer(sweep, stage):
            gains.append(2e-5 if stage.moves else 0.01 * (sweep < 5))
            return 0.3 + sum(gains)

        return play(Adaptive("float32", exchanges=True, thrifty=thrifty), answer, 40)[0]

    assert [bool(stage.moves) for stage in stages(True)] == [False] * 5 + [True, False]
    assert {stage.dtype for stage in stages(True)} == {"float32"}
    assert len(stages(False)) > 30


def test_only_the_first_search_restarts_and_the_penalty_follows_the_error():
    schedule = Adaptive(search_below=float("inf"), deters_cancelling=True)
    stages, _ = play(schedule, lambda sweep, _: min(0.04 * sweep, 0.9))
    searches = [stage for stage in stages if stage.moves]
    assert [stage.moves[0].restarts for stage in searches] == [True, False, False]
    assert not any(stage.solves for stage in searches)
    assert stages[-1].penalty.cancelling == pytest.approx(stages[1].penalty.cancelling * (0.1 / 0.96) ** 2)


def test_multiplicative_steps_overshoot_only_while_the_deviance_falls():
    deviances = [9, 8, 7, 6, 7, 6, 6]
    stages, _ = play(Likelihood(), lambda sweep, _: Progress(0.0, deviance=deviances[sweep - 1]))
    assert [stage.relaxation for stage in stages] == pytest.approx([0, 0.3, 0.6, 0.9, 0.9, 0, 0.3])


def overfitting(schedule, best):
    """The held-out error is least at this multiplier, and always above the fitted one."""
    return lambda sweep, _: Progress(
        sweep / 200, held_out_error=0.4 + 0.02 * abs(schedule.setting[0] - best), fitted_error=0.2
    )


def test_the_search_halves_its_ridge_restarts_and_returns_to_its_best_model():
    schedule = RidgeSearch(plan=[LOOSE, STIFF])
    stages, _ = play(schedule, overfitting(schedule, 0.5))
    assert schedule.findings() == {"held_out_error": 0.4, "search": [0.5, LOOSE.stiffness]}
    assert [stage.origin for stage in stages if stage.origin] == [Restart(1, signed=False), return_to_best]
    assert [stage.holds_out for stage in stages[-LAST_SWEEPS - 1 :]] == [True] + [False] * LAST_SWEEPS
    assert stages[-1].penalty.ridge == pytest.approx(0.5 * 0.4**2)


def test_a_given_ridge_is_never_varied():
    schedule = RidgeSearch(given=Penalty(0.7), plan=[LOOSE], may_vary=False)
    assert {stage.penalty.ridge for stage in play(schedule, overfitting(schedule, 0.5))[0]} == {0.7}


@pytest.mark.parametrize(
    "schedule", [Adaptive(samples=5), Sampled(samples=5, most_samples=9), Likelihood(), RidgeSearch()]
)
def test_a_schedule_goes_on_alike_from_its_stored_state(schedule):
    def answer(sweep, _):
        return Progress(
            0.5 - 0.4 / sweep,
            deviance=1 / sweep,
            held_out_error=0.5 + 0.1 / sweep,
            fitted_error=0.4,
            cost=0.1,
        )

    restored = deepcopy(schedule)
    for sweep in range(1, 8):
        schedule.observe(answer(sweep, schedule.stage(sweep, 90)), 1e-5)
    vars(restored).update(json.loads(json.dumps(schedule.state())))
    assert play(restored, answer, 30) == play(schedule, answer, 30)
