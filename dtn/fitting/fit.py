"""One fit, from a tensor and its options to a model. Every process makes every call."""

import math
import time
from dataclasses import replace

from dtn.errors import InputError
from dtn.fitting import loop, record, structure, watchers
from dtn.fitting.checkpoints.file import Checkpoint, as_resumed
from dtn.fitting.first_model import first_model
from dtn.fitting.meter import Meter
from dtn.fitting.normalizing import Normalization
from dtn.fitting.options import Options
from dtn.fitting.parts import State, parts_for
from dtn.fitting.plan import Plan, planned
from dtn.fitting.record import Outcome
from dtn.fitting.room import require_room_for_samples
from dtn.fitting.schedules.exact import Finished
from dtn.fitting.scoring import score
from dtn.fitting.slice_sums import explained
from dtn.fitting.spectral.compressed import compressed
from dtn.fitting.spectral.svd import projection_fit
from dtn.fitting.stage import Progress
from dtn.fitting.starts import direct
from dtn.fitting.starts.given import continued_start, in_data_order
from dtn.layouts import Source, Tensor
from dtn.networks.factorization import Factorization
from dtn.networks.merging import mode_groups
from dtn.parallel import launch, signals, threads
from dtn.tensors.values import OutOfValues

SEED_STRIDE = 1 << 32  # from one start to the next, so that nearby seeds share no start
SINGLE_RANGE = 1e-30, 1e36  # float32's own, with room for weights above and below the tensor's norm


def _require_single_range(norm: float) -> None:
    if not SINGLE_RANGE[0] < norm < SINGLE_RANGE[1]:
        raise InputError(
            f"the tensor's norm is {norm:.3g}, but a float32 model needs {SINGLE_RANGE[0]:g} to "
            f"{SINGLE_RANGE[1]:g}; rescale its values, or leave dtype out"
        )


def _source(x: Tensor, options: Options) -> tuple[Source, Normalization | None]:
    entries, network = options.objective.entries(x), structure.asked_network(options, len(x.shape))
    normalization = None
    if options.normalize is not None:
        mode = x.mode_number(options.normalize)
        if len(network.modes(network.core_of(mode))) > 1:
            raise InputError(
                f"the mode {x.modes[mode]!r} shares its core with another, so it cannot be normalized"
            )
        normalization = Normalization.of(entries, mode)
        entries = normalization.applied(entries)
    source = options.objective.source_of(entries, mode_groups(network), options.seed)
    if source.readable and not math.isfinite(source.norm):
        entries.require_finite()
    if source.readable and not source.norm:
        which = "unknown or zero" if options.missing else "zero"
        raise InputError(f"every entry of the tensor is {which}, so there is nothing to fit")
    if options.dtype == "float32" and source.readable:
        _require_single_range(source.norm)
    if options.objective.moves_rows:
        source.own_touched_rows()
    return source, normalization


def _with_default_ridge(options: Options, source: Source) -> Options:
    if not options.parts.ridge or options.ridge is not None or not source.readable:
        return options
    cores = len(source.sizes) + 1  # each has about that root of the tensor's norm
    return replace(options, ridge=options.parts.ridge * min(source.norm, 1e150) ** (2 - 2 / cores))


def _run_start(
    plan: Plan, source: Source, given: Factorization | None, number: int, meter: Meter, deadline: float | None
) -> Outcome:
    """Run start `number`, counted from 0."""
    options, blank, seed = (
        plan.options,
        source.adopted(plan.blank()),
        plan.options.seed + number * SEED_STRIDE,
    )
    checkpoint = Checkpoint(plan.x, options, meter, number)
    with meter.phase("prepare"):
        parts = parts_for(source, options, plan.family, plan.roles, seed, meter)
        if options.dtype == "float32" and not source.readable:  # only now is there an estimate of its norm
            _require_single_range(parts.objective.norm)
        schedule = Finished() if direct.is_final(options) else parts.objective.schedule(blank.network)
        by_rows = not parts.objective.by_entry and not schedule.is_sampling
        source.arrange(only_exact_cp=by_rows and blank.network.is_khatri_rao)
    with meter.phase("start"):
        state = checkpoint.restored(blank, schedule)
        if state is not None:
            state.model = source.adopted(state.model)
            state.best = state.best and source.adopted(state.best)
        elif given is not None:
            adds_rows = bool(options.max_sweeps) and not isinstance(schedule, Finished)
            state = State(continued_start(given, parts.objective, adds_rows), schedule)
        else:
            state = State(first_model(parts, blank, schedule, number), schedule)
    with watchers.watching(plan, checkpoint.watch, deadline) as watching:
        try:
            stop = loop.run(parts, state, options, watching)
        except OutOfValues:  # between two solves, so the model is whole
            stop = "max_evaluations"
    checkpoint.close(state, stop)
    if direct.is_final(options):
        with meter.phase("evaluate"):
            model, progress = state.model, Progress(projection_fit(source, state.model), fit_is_exact=True)
    else:
        estimate_will_do = loop.is_hurried(stop, options) or state.schedule.may_end_in_float32
        model, progress = loop.result(parts, state, estimate_will_do)
    return Outcome(model, progress, stop, state.schedule, state.history)


def _fit(x: Tensor, options: Options, start: Factorization | None) -> Factorization:
    meter = Meter(x.group)
    meter.seconds["read"] = x.read_seconds
    deadline = None if options.time_limit is None else time.monotonic() - x.read_seconds + options.time_limit
    with meter.phase("prepare"):
        source, normalization = _source(x, options)
    with meter.phase("start"):
        plan, given = planned(x, source, _with_default_ridge(options, source), normalization, start)
        if options.parts.compresses:
            source = compressed(source, plan.network, options.seed)
    outcomes: list[Outcome] = []
    with signals.deferred():  # one that comes as a start ends must stop the next
        for number in range(options.starts):
            outcomes.append(_run_start(plan, source, None if number else given, number, meter, deadline))
            if outcomes[-1].stop in loop.EARLY_STOPS:
                break
    entries = source.entries_stored
    norm = source.norm if source.readable and outcomes[-1].stop != "signal" else None
    exact_sweeps = sum(not sweep.samples for outcome in outcomes for sweep in outcome.history)
    del source, given  # the sorted copies make room for the finished model
    with meter.phase("finish"):
        best, of_starts = record.best_start(plan, outcomes)
        del outcomes
        model = plan.presented(best.model, best.schedule)
        if normalization:  # the sweeps measured the normalized tensor
            of_starts["fit"], of_starts["fit_is_exact"] = score(model, options.objective.entries(x))
        # With a norm, the data can be read once more, and there is time for it.
        if norm is not None and (found := explained(model, x, norm, exact_sweeps)):
            model.explained = found.shares
            if best.schedule.may_end_in_float32 and not of_starts["fit_is_exact"]:
                of_starts.update(fit=found.fit, fit_is_exact=True)
    model.run = record.run_record(plan, model, entries, meter, of_starts)
    return model


def fitted(x: Tensor, options: Options, start: Factorization | None = None) -> Factorization:
    """`start` takes the place of the first fresh start, and has the ranks that were asked for."""
    if not options.threads:
        launch.note_idle_cores()
    if options.samples:
        require_room_for_samples(options.samples, len(x.shape), x.group)
    with threads.using(options.threads or x.group.cores):
        return _fit(x, as_resumed(in_data_order(options, x), x.group), start)
