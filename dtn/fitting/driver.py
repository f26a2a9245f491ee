"""One fit, from a tensor and its settings to a model with the record of its run.

Every process makes every call.
"""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any

from dtn.errors import InputError
from dtn.fitting import continuing, direct, planning, structure
from dtn.fitting.checkpoints import EARLY_STOPS, Keeper
from dtn.fitting.constrained.constraints import Constraints, constraints_for, widened
from dtn.fitting.loop import State
from dtn.fitting.meter import Meter
from dtn.fitting.normal_form import normal_form
from dtn.fitting.running import Outcome, run_start
from dtn.fitting.schedule import Sampled
from dtn.fitting.settings import Settings
from dtn.layouts import Source, Tensor, source_of
from dtn.layouts.known import KnownSource
from dtn.networks.alignment import has_unknowns
from dtn.networks.factorization import Factorization, Record
from dtn.networks.merging import merged_axes, merged_network, mode_groups, unmerged
from dtn.networks.network import Network
from dtn.networks.objective import FittedObjective
from dtn.parallel import memory, signals, threads
from dtn.tensors.dense import DenseTensor
from dtn.tensors.function import FunctionTensor

SEED_STRIDE = 1 << 32  # from one start to the next, so that nearby seeds share no start
MOST_COMPUTED = 1 << 23  # values of a function that `auto` may keep
START_FIELDS = ("fit", "held_out_error", "deviance", "sweeps", "stop")


def entries_to_fit(x: Tensor, settings: Settings) -> Tensor:
    """The known entries, or the counts, as a sparse tensor; otherwise the tensor as it is."""
    if not settings.missing and settings.loss != "poisson":
        return x
    if isinstance(x, FunctionTensor):
        raise InputError(f"{settings.by_entry} needs stored entries, not a FunctionTensor")
    if settings.missing:
        return x.known()
    counts = x.entries_where(lambda slab: slab != 0) if isinstance(x, DenseTensor) else x
    if (least := x.group.min(float(counts.values.min(initial=0)))) < 0:
        raise InputError(f"loss='poisson' needs counts, but the tensor holds {least:g}")
    return counts


def _computed_if_small(x: Tensor, settings: Settings) -> Tensor:
    """`auto` computes a function once, if a few sampled sweeps would ask it for as many values."""
    if not isinstance(x, FunctionTensor) or not settings.parts.adaptive or settings.samples:
        return x
    small = x.nnz <= min(MOST_COMPUTED, 10 * planning.FEWEST_SAMPLES * sum(x.shape))
    return x.computed() if small and not settings.by_entry else x


def _source(x: Tensor, settings: Settings) -> Source:
    entries: Any = entries_to_fit(x, settings)
    network = planning.asked_network(x, settings)
    if settings.missing:
        source: Source = KnownSource(entries, mode_groups(network), settings.seed)
    else:
        source = source_of(entries, mode_groups(network))
    if source.readable and not math.isfinite(source.norm):
        entries.require_finite()
    if source.readable and not source.norm:
        which = "unknown or zero" if settings.missing else "zero"
        raise InputError(f"every entry of the tensor is {which}, so there is nothing to fit")
    return source


@dataclass(frozen=True)
class Plan:
    """What the starts of a fit share."""

    x: Tensor
    settings: Settings
    network: Network
    constraints: Constraints

    @property
    def rank(self) -> Any:
        """As the user counts it: without the offsets."""
        kind, network = self.settings.kind, self.network
        return structure.listed_ranks(kind, widened(kind, network, -self.constraints.has_offsets))

    def blank(self) -> Factorization:
        """The model as the loop holds it, but with no cores."""
        x, network = self.x, self.network
        return Factorization(
            self.settings.kind, merged_network(network), [], merged_axes(network, x.axes), x.group
        )

    def presented(self, model: Factorization) -> Factorization:
        """Fixed modes keep their signs and their order, and offsets stay last."""
        signed = [core for core in self.constraints.free if core not in self.constraints.nonnegative]
        sorted_columns = 0 if self.settings.fixed else self.rank if model.kind == "cp" else None
        model = normal_form(model, self.settings.dtype or "float64", signed, sorted_columns)
        model = model if model.kind != "network" else unmerged(model, self.network, self.x.axes)
        model.objective = FittedObjective(missing=self.settings.missing)
        return model


def _outcome(
    plan: Plan, source: Source, given: Factorization | None, number: int, meter: Meter, deadline: float | None
) -> Outcome:
    """Run start `number`, counted from 0."""
    keeper = Keeper(plan.x, plan.settings, meter, part=f"start {number + 1}" if number else "")
    settings, blank = plan.settings.changed(seed=plan.settings.seed + number * SEED_STRIDE), plan.blank()
    with meter.phase("prepare"):
        loop = planning.loop_for(source, settings, plan.constraints, meter)
        schedule = planning.schedule_for(loop, blank)
        sampled = isinstance(schedule, Sampled) and loop.method.samples_factors
        source.arrange(sampled)
    with meter.phase("start"):
        state = keeper.restored(blank, schedule) or State(
            planning.fresh_start(loop, blank, plan.constraints, sampled, number)
            if given is None
            else planning.continued_start(loop, given, plan.constraints),
            schedule,
        )
    return run_start(loop, state, keeper, plan.presented, deadline)


def _best(plan: Plan, outcomes: list[Outcome]) -> Outcome:
    """The best start, whose record also says how the others compare."""
    best = min(outcomes, key=lambda outcome: outcome.loss)
    starts = [Record({name: outcome.run[name] for name in START_FIELDS}) for outcome in outcomes]
    best.run.update(starts=starts, agreement=None, checkpoint=outcomes[-1].run.checkpoint)
    if outcomes[-1].run.stop in EARLY_STOPS:
        best.run["stop"] = outcomes[-1].run.stop
    if len(outcomes) > 1:
        from dtn.fitting.agreement import agreement

        components = plan.rank if plan.settings.kind == "cp" else None
        scores = [agreement(best.model, other.model, components) for other in outcomes if other is not best]
        best.run["agreement"] = sum(scores) / len(scores)
        if plan.x.group.process == 0:
            fits = ", ".join(f"{start.fit:.6f}" for start in starts)
            logging.getLogger("dtn").info(
                f"kept start {outcomes.index(best) + 1} of {len(outcomes)}; "
                f"fits {fits}; agreement {best.run.agreement:.3f}"
            )
    return best


def _record(plan: Plan, asked: Settings, entries: int, meter: Meter) -> Record:
    x, settings, network, constraints = plan.x, plan.settings, plan.network, plan.constraints

    def modes(cores: Any) -> list[str]:
        return [name for mode, name in enumerate(x.modes) if network.core_of(mode) in cores]

    everywhere = len(constraints.nonnegative) == len(network.terms)
    return Record(
        shape=list(x.shape),
        nnz=entries,
        model=settings.model,
        rank=plan.rank,
        method=settings.method,
        seed=settings.seed,
        error=asked.error,
        loss=settings.loss,
        missing=settings.missing,
        offsets=constraints.has_offsets,
        anchors=modes(constraints.anchors),
        nonnegative=everywhere or modes(constraints.nonnegative) or False,
        fixed=modes(set(range(len(network.terms))) - set(constraints.free)),
        processes=x.group.size,
        threads=threads.count(),
        seconds=Record({"sweeps": 0.0} | meter.slowest()),
        peak_memory=x.group.max(memory.peak()),
        read=getattr(x, "read_options", {}),
        phases=meter.spread(),
    )


def _fit(x: Tensor, asked: Settings) -> Factorization:
    meter = Meter(x.group)
    meter.seconds["read"] = x.read_seconds
    deadline = None if asked.time_limit is None else time.monotonic() - x.read_seconds + asked.time_limit
    with meter.phase("prepare"):
        source = _source(x, asked)
    with meter.phase("start"):
        settings, entries = direct.resolved(x, source, asked), source.entries_stored
        source, given = direct.narrowed(source, settings), None
        if settings.is_fresh:
            network, has_offsets = planning.fresh_network(x, source, settings)
        else:
            given, has_offsets = planning.given_model(x, source, settings)
            network = given.network
            if has_unknowns(settings.init) and not settings.missing and x.group.process == 0:
                logging.getLogger("dtn").warning(
                    "init was fitted with missing=True, but this fit takes absent entries as zero"
                )
        structure.require_room(merged_network(network), source.sizes, x.group)
        plan = Plan(x, settings, network, constraints_for(settings, network, x, has_offsets))
    outcomes: list[Outcome] = []
    with signals.deferred():  # one that comes as a start ends must stop the next
        for number in range(settings.starts):
            outcomes.append(_outcome(plan, source, given, number, meter, deadline))
            if outcomes[-1].run.stop in EARLY_STOPS:
                break
    del source, given  # the sorted copies make room for the finished model
    with meter.phase("finish"):
        best = _best(plan, outcomes)
        del outcomes
        model = plan.presented(best.model)
    if asked.max_sweeps and not settings.max_sweeps:  # a direct method
        best.run["stop"] = "converged"
    model.run = Record(
        _record(plan, asked, entries, meter) | best.run, compression=direct.compression(model, x)
    )
    model.objective = FittedObjective.from_record(model.run)
    return model


def fit(x: Tensor, settings: Settings) -> Factorization:
    with threads.using(settings.threads or x.group.cores):
        return _fit(_computed_if_small(x, settings), continuing.in_data_order(settings, x))
