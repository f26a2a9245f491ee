"""The record of a run, which docs/fitting.md describes. Every process makes every call."""

import logging
from dataclasses import asdict, dataclass

from dtn.fitting.loop import EARLY_STOPS
from dtn.fitting.meter import Meter
from dtn.fitting.plan import Plan
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.stage import Progress
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import memory, threads


@dataclass(frozen=True)
class Outcome:
    """Of one start."""

    model: Factorization  # as the loop holds it
    progress: Progress
    stop: str
    schedule: Schedule
    history: list[Record]

    @property
    def summary(self) -> Record:
        return Record(
            fit=self.progress.fit,
            held_out_error=self.schedule.findings().get("held_out_error"),
            deviance=self.progress.deviance,
            sweeps=len(self.history),
            stop=self.stop,
        )

    @property
    def loss(self) -> float:
        """What the starts are compared by."""
        run = self.summary
        return next(loss for loss in (run.held_out_error, run.deviance, 1 - run.fit) if loss is not None)


def best_start(plan: Plan, outcomes: list[Outcome]) -> tuple[Outcome, Record]:
    """The best start, and the fields of the record that say how it and the others went."""
    best = min(outcomes, key=lambda outcome: outcome.loss)
    run = Record(
        best.schedule.findings() | best.summary, fit_is_exact=best.progress.fit_is_exact, history=best.history
    )
    run.update(starts=[outcome.summary for outcome in outcomes], agreement=None, checkpoint=None)
    if outcomes[-1].stop in EARLY_STOPS:
        run["stop"] = outcomes[-1].stop
        run["checkpoint"] = plan.options.checkpoint and str(plan.options.checkpoint)
    if others := [outcome.model for outcome in outcomes if outcome is not best]:
        scores = [plan.family.agreement(best.model, other, plan.roles.has_offsets) for other in others]
        run["agreement"] = sum(scores) / len(scores)
        number = [outcome is best for outcome in outcomes].index(True) + 1
        fits = ", ".join(f"{start.fit:.6f}" for start in run.starts)
        message = f"kept start {number} of {len(outcomes)}; fits {fits}; agreement {run.agreement:.3f}"
        plan.x.group.say(message, logging.INFO)
    return best, run


def _stored_values(model: Factorization) -> int:
    split = model.group.sum(sum(core.values.size for core in model.cores if core.positions is not None))
    return split + sum(core.values.size for core in model.cores if core.positions is None)


def run_record(plan: Plan, model: Factorization, entries: int, meter: Meter, of_starts: Record) -> Record:
    x, options, phases = plan.x, plan.options, meter.spread()
    return Record(
        shape=list(x.shape),
        nnz=entries,
        model=options.model,
        rank=plan.rank,
        method=options.method,
        seed=options.seed,
        error=options.error,
        normalize=plan.normalization and x.modes[plan.normalization.mode],
        fixed=plan.modes_of(set(range(len(plan.network.terms))) - set(plan.roles.free)),
        **(asdict(model.objective) | of_starts),
        compression=x.nnz / max(1, _stored_values(model)),
        processes=x.group.size,
        threads=threads.count(),
        seconds=Record({"sweeps": 0.0} | {name: amounts["seconds"][2] for name, amounts in phases.items()}),
        peak_memory=x.group.max(memory.peak()),
        read=getattr(x, "read_options", {}),
        phases=phases,
    )
