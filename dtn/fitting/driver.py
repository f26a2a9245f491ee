"""One fit, from a tensor and its settings to a model with the record of its run."""

import math
import time
from dataclasses import replace

from dtn.errors import InputError
from dtn.fitting import checkpoints, direct, planning, structure, watchers
from dtn.fitting.loop import Loop, State
from dtn.fitting.meter import Meter
from dtn.fitting.normal_form import normal_form
from dtn.fitting.scoring import as_fitted
from dtn.fitting.settings import Settings
from dtn.fitting.updates import pitf_ones
from dtn.layouts import Source, Tensor, source_of
from dtn.networks.factorization import Factorization, Record
from dtn.networks.merging import merged_axes, merged_network, mode_groups, unmerged
from dtn.parallel import memory, threads
from dtn.tensors.alignment import aligned


def _require_usable(x: Tensor, source: Source) -> None:
    if not source.readable:
        return
    if not math.isfinite(source.norm):
        x.require_finite()  # type: ignore[union-attr]
    if not source.norm:
        raise InputError("every entry of the tensor is zero, so there is nothing to fit")


def _given_start(x: Tensor, settings: Settings, blank: Factorization) -> Factorization:
    given = as_fitted(aligned(settings.init, x))
    if given.network.terms != blank.network.terms or given.network.ranks != blank.network.ranks:
        raise InputError("the model given as init has another structure or rank than the one asked for")
    return replace(blank, cores=given.cores)


def _finish(loop: Loop, state: State, hurried: bool) -> tuple[Factorization, float, bool]:
    """The model to return, its fit, and whether that fit is exact."""
    if state.schedule.unfinished and not hurried:
        loop.sweep(state, left=0)
    last, exact = state.history[-1] if state.history else Record(fit=None), loop.source.readable
    if last.fit is not None and (last.fit_is_exact or not exact or hurried):
        fit, exact = last.fit, last.fit_is_exact
    else:
        with loop.meter.phase("evaluate"):
            wide = replace(state.model, cores=[core.astype("float64") for core in state.model.cores])
            fit = loop.measure(wide, "exact" if exact else "estimate")
    if state.best is not None and state.best_fit is not None and state.best_fit > fit:
        return (
            state.best,
            state.best_fit,
            next(step.fit_is_exact for step in state.history if step.fit == state.best_fit),
        )
    return state.model, fit, exact


def fit(x: Tensor, settings: Settings) -> Factorization:
    """Every process makes this call."""
    with threads.using(settings.threads or x.group.cores):
        return _fit(x, settings)


def _fit(x: Tensor, settings: Settings) -> Factorization:
    group, meter, began = x.group, Meter(x.group), time.monotonic()
    meter.seconds["read"] = x.read_seconds
    network = structure.network_for(
        str(settings.model), 1 if settings.rank is None else settings.rank, len(x.shape)
    )
    with meter.phase("prepare"):
        source = source_of(x, mode_groups(network))
        _require_usable(x, source)
    keeper = checkpoints.Keeper(x, settings, meter)
    with meter.phase("start"):
        settings = direct.resolved(x, source, settings)
    with meter.phase("prepare"):
        network = structure.network_for(str(settings.model), settings.rank, len(x.shape))
        network = structure.with_feasible_ranks(settings.kind, network, source.sizes, group)
        blank = Factorization(settings.kind, merged_network(network), [], merged_axes(network, x.axes), group)
        structure.require_room(blank.network, source.sizes, group)
        update = settings.parts.update(
            settings.ridge or 0.0, pitf_ones(network) if settings.kind == "pitf" else {}
        )
        free = sorted(range(len(network.terms)), key=lambda core: blank.network.modes(core) or [math.inf])
        loop = Loop(source, settings.parts, update, free, settings, meter)
        schedule = planning.schedule_for(loop, blank)
        sampled = getattr(schedule, "samples", None) is not None and loop.method.samples_factors
        source.arrange(sampled)
    with meter.phase("start"):
        fresh = isinstance(settings.init, str | None)
        state = keeper.restored(blank, schedule) or State(
            planning.fresh_start(loop, blank, sampled) if fresh else _given_start(x, settings, blank),
            schedule,
        )

    def presented(model: Factorization) -> Factorization:
        model = normal_form(model, settings.dtype or "float64")
        return model if model.kind != "network" else unmerged(model, network, x.axes)

    def snapshot(state: State) -> Factorization:
        return presented(replace(state.model, cores=list(state.model.cores)))

    with (
        watchers.progress(settings.progress and group.process == 0, settings.max_sweeps) as show,
        keeper.watching() as watch,
    ):
        loop.watchers = [show, watch]
        if settings.callback:
            loop.watchers.append(watchers.calling(settings.callback, snapshot, group))
        if settings.time_limit is not None:
            loop.watchers.append(watchers.until(began - x.read_seconds + settings.time_limit, group))
        stop, sweeps = loop.run(state), len(state.history)
        paused = keeper.paused(state, stop)
        model, final_fit, exact = _finish(loop, state, hurried=paused or stop == "signal")
        if len(state.history) > sweeps:
            show(state)
    del loop, source  # the sorted copies make room for the finished model
    with meter.phase("finish"):
        model = presented(model)
    model.run = Record(
        shape=list(x.shape),
        nnz=x.nnz,
        model=settings.model,
        rank=structure.listed_ranks(settings.kind, network),
        method=settings.method,
        seed=settings.seed,
        processes=group.size,
        threads=threads.count(),
        fit=final_fit,
        fit_is_exact=exact,
        sweeps=len(state.history),
        stop=stop,
        seconds=Record({"sweeps": 0.0} | meter.slowest()),
        peak_memory=group.max(memory.peak()),
        history=state.history,
        read=getattr(x, "read_options", {}),
        phases=meter.spread(),
        checkpoint=str(settings.checkpoint) if paused else None,
        compression=direct.compression(model, x),
    )
    return model
