"""One start of a fit, from its first model to its last. Every process makes every call."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from dtn.fitting import watchers
from dtn.fitting.checkpoints import Keeper
from dtn.fitting.constrained.steering import SteeredLoop
from dtn.fitting.loop import State
from dtn.networks.factorization import Factorization, Record


@dataclass
class Outcome:
    model: Factorization  # as the loop holds it
    run: Record  # the fields of the run's record that belong to this start

    @property
    def loss(self) -> float:
        """What the starts are compared by."""
        losses = self.run.held_out_error, self.run.deviance, 1 - self.run.fit
        return next(loss for loss in losses if loss is not None)


def _finish(loop: SteeredLoop, state: State, hurried: bool) -> tuple[Factorization, float, bool]:
    """The model to return, its fit, and whether that fit is exact."""
    if hurried and (result := loop.cut_short(state)):
        return *result, True
    if state.schedule.unfinished and not hurried:
        loop.sweep(state, left=0)
    last, exact = state.history[-1] if state.history else Record(fit=None), loop.source.readable
    if last.fit is not None and (last.fit_is_exact or not exact or hurried):
        fit, exact = last.fit, last.fit_is_exact
    else:
        with loop.meter.phase("evaluate"):
            wide = replace(state.model, cores=[core.astype("float64") for core in state.model.cores])
            fit = loop.measure(wide, "exact" if exact else "estimate")
    assert fit is not None
    if state.best is not None and state.best_fit is not None and state.best_fit > fit:
        exact = next(step.fit_is_exact for step in state.history if step.fit == state.best_fit)
        return state.best, state.best_fit, exact
    return state.model, fit, exact


def run_start(
    loop: SteeredLoop,
    state: State,
    keeper: Keeper,
    presented: Callable[[Factorization], Factorization],
    deadline: float | None,
) -> Outcome:
    settings, group = loop.settings, state.model.group

    def snapshot(state: State) -> Factorization:
        return presented(replace(state.model, cores=list(state.model.cores)))

    with watchers.progress(settings.progress and group.process == 0, settings.max_sweeps) as show:
        loop.watchers = [show, keeper.watch]
        if settings.callback:
            loop.watchers.append(watchers.calling(settings.callback, snapshot, group))
        if deadline is not None:
            loop.watchers.append(watchers.until(deadline, group))
        stop = keeper.settled or loop.run(state)
        sweeps = len(state.history)
        final = stop == "converged" or (stop == "callback" and not settings.checkpoint)
        if not final and sweeps >= settings.max_sweeps:
            stop = "max_sweeps"  # this start is whole, so a wish to stop is left to the next
        paused = keeper.paused(state, stop)
        model, fit, exact = _finish(loop, state, hurried=paused or stop == "signal")
        if len(state.history) > sweeps:
            show(state)
    run = Record(fit=fit, fit_is_exact=exact, sweeps=len(state.history), stop=stop, **loop.findings(state))
    run.update(history=state.history, checkpoint=str(settings.checkpoint) if paused else None)
    return Outcome(model, run)
