"""Alternating minimisation: the one loop, for every network, objective, constraint, sampler and schedule.

Every process makes every call.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from dtn.fitting.options import Options
from dtn.fitting.parts import Parts, State
from dtn.fitting.problems.base import Problem
from dtn.fitting.sketching import relative_cost
from dtn.fitting.stage import Progress, Stage
from dtn.networks.factorization import Factorization, Record

Watcher = Callable[[State], str | None]  # called after each sweep; all processes give the same reason to stop

EARLY_STOPS = ("signal", "time_limit", "callback")


def is_hurried(stop: str, options: Options) -> bool:
    """Whether a stop leaves no time for a closing sweep, or leaves it to the run that resumes."""
    return stop == "signal" or (stop in EARLY_STOPS and options.checkpoint is not None)


def run(parts: Parts, state: State, options: Options, watchers: Sequence[Watcher] = ()) -> str:
    """Sweep until there is a reason to stop, and return it."""
    schedule = state.schedule
    if schedule.judges_start and not state.history:
        _judge_start(parts, state)
    stop = "converged" if state.converged else None
    while True:
        left = options.max_sweeps - len(state.history)
        stop = stop or (None if left > 0 else "max_sweeps")
        if stop and (not schedule.unfinished or is_hurried(stop, options)):
            return stop
        if (stage := schedule.stage(len(state.history) + 1, 0 if stop else left - 1)) is None:
            return "converged"
        state.converged = sweep(parts, state, stage, options.tol)
        wish = next(filter(None, [watcher(state) for watcher in watchers]), None)
        if left == 1 and (wish != "callback" or options.checkpoint):
            wish = None  # this start is whole; a signal or a time limit will stop the next one
        stop = stop or ("converged" if state.converged else wish)


def _judge_start(parts: Parts, state: State) -> None:
    with parts.meter.phase("evaluate"):
        start = parts.objective.measure(state.model, state.schedule.start_stage())
    if state.schedule.begin(start):
        _keep(state, start.fit)


def _keep(state: State, fit: float | None) -> None:
    state.best = replace(state.model, cores=list(state.model.cores))
    state.best_fit = fit


def sweep(parts: Parts, state: State, stage: Stage, tol: float) -> bool:
    """Solve for each free core once, and tell the schedule. Returns whether the fit has converged."""
    source, meter, group = parts.objective.source, parts.meter, state.model.group
    bytes_before, work_before = meter.bytes["sweeps"], source.work
    with meter.phase("sweeps"):
        _prepare_model(parts, state, stage)
        progress = parts.objective.move_all_cores(state, stage) if parts.objective.moves_all_cores else None
        last = None if progress or not stage.solves else _solve_all(parts, state, stage)
    received, touched = meter.bytes["sweeps"] - bytes_before, source.work - work_before
    meter.count(touched, source.entries_held)
    # Where the fit steers the method, finding it is part of the sweep's time.
    with meter.phase("sweeps" if parts.sketcher.method.adaptive and source.readable else "evaluate"):
        progress = progress or parts.objective.measure(state.model, stage, last)
    seconds, received = group.max(np.array([meter.seconds["sweeps"], received])).tolist()
    state.history.append(
        Record(
            sweep=len(state.history) + 1,
            seconds=seconds,
            fit=progress.fit,
            samples=stage.samples,
            bytes=int(received),
            fit_is_exact=progress.fit_is_exact,
            ridge=stage.penalty.ridge,
            held_out_error=progress.held_out_error,
            deviance=progress.deviance,
        )
    )
    if progress.fit is None:
        return False
    if stage.samples is not None:
        progress = replace(
            progress, cost=relative_cost(source, state.model.network, stage, group.sum(touched))
        )
    verdict = state.schedule.observe(progress, tol)
    if verdict.keep:
        _keep(state, None if stage.holds_out else progress.fit)
    return verdict.converged


def _prepare_model(parts: Parts, state: State, stage: Stage) -> None:
    if stage.origin:
        stage.origin(parts, state)
    parts.objective.balance(state.model, stage)
    for move in stage.moves:
        move(parts, state)
    model = state.model
    for core in range(len(model.cores)):
        model.cores[core] = model.cores[core].astype(stage.dtype)


def _solve_all(parts: Parts, state: State, stage: Stage) -> Problem:
    """Returns the last problem, which may know the fit."""
    objective, meter, model, cores = parts.objective, parts.meter, state.model, list(parts.constraints)
    gauged = objective.keeps_gauge(stage) and len(cores) == len(model.cores)
    if gauged:
        parts.family.before_sweep(model)
    for core in cores:
        with meter.phase("sample" if stage.samples else "solve"):
            sketch = parts.sketcher.draw(model, core, stage, len(state.history) + 1)
            problem = objective.problem(model, core, stage, sketch)
        with meter.phase("solve"):
            model.cores[core] = problem.solve(parts.constraints[core], last=core == cores[-1])
            if gauged:
                parts.family.after_solve(model, core)
    return problem


def result(parts: Parts, state: State, estimate_will_do: bool) -> tuple[Factorization, Progress]:
    """The model that a run ends with, and how good it is."""
    readable = parts.objective.source.readable

    def measured(model: Factorization) -> tuple[Factorization, Progress]:
        with parts.meter.phase("evaluate"):
            wide = replace(model, cores=[core.astype("float64") for core in model.cores])
            return model, parts.objective.measure(wide, Stage(check="exact" if readable else "estimate"))

    if state.best is not None and state.best_fit is None:
        return measured(state.best)
    last = state.history[-1] if state.history else Record(fit=None)
    if last.fit is not None and (last.fit_is_exact or estimate_will_do or not readable):
        model, progress = state.model, Progress(last.fit, last.fit_is_exact, last.get("deviance"))
    else:
        model, progress = measured(state.model)
    assert progress.fit is not None
    if state.best is not None and state.best_fit is not None and state.best_fit > progress.fit:
        return state.best, Progress(state.best_fit, readable and state.schedule.dtype == "float64")
    return model, progress
