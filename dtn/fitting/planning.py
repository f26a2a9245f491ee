"""Choosing a fit's network, loop, schedule and start, from its settings and the counts of the tensor."""

import math
from dataclasses import replace

import numpy as np

from dtn.errors import InputError, unknown
from dtn.fitting import continuing, structure
from dtn.fitting.constrained import scales
from dtn.fitting.constrained.completion import Completion
from dtn.fitting.constrained.constraints import WITH_OFFSETS, Constraints, widened
from dtn.fitting.constrained.held_out import HeldOutLoop, entry_size
from dtn.fitting.constrained.nonnegative import Nonnegative
from dtn.fitting.constrained.poisson import Likelihood, Poisson, PoissonLoop
from dtn.fitting.constrained.ridge_search import LOOSE, STIFF, Attempt, RidgeSearch
from dtn.fitting.constrained.steering import SteeredLoop
from dtn.fitting.loop import Loop
from dtn.fitting.meter import Meter
from dtn.fitting.schedule import CHECK_EVERY, Adaptive, Sampled, Schedule, Stage
from dtn.fitting.settings import Settings
from dtn.fitting.starts import STARTS, Beginning, scaled
from dtn.layouts import Source, SparseSource, Tensor
from dtn.layouts.known import KnownSource
from dtn.networks.alignment import aligned
from dtn.networks.factorization import Factorization
from dtn.networks.merging import merged
from dtn.networks.network import Network

FLOAT32_WORK = 1 << 24  # nonzeros times rank, from which float32 sweeps repay their compilation
FEWEST_SAMPLES = 1024
GROWTH = 16  # how far a sampled method may raise the sample count that it chose


def asked_network(x: Tensor, settings: Settings) -> Network:
    """With ranks of one, if they are still to come from `init` or an error bound."""
    return structure.network_for(
        str(settings.model), 1 if settings.rank is None else settings.rank, len(x.shape)
    )


def fresh_network(x: Tensor, source: Source, settings: Settings) -> tuple[Network, bool]:
    """The network to fit, and whether it has offsets."""
    network = structure.network_for(str(settings.model), settings.rank, len(x.shape))
    network = structure.with_feasible_ranks(settings.kind, network, source.sizes, x.group)
    has_offsets = settings.missing and settings.offsets and settings.kind in WITH_OFFSETS
    return (widened(settings.kind, network) if has_offsets else network), has_offsets


def given_model(x: Tensor, source: Source, settings: Settings) -> tuple[Factorization, bool]:
    """The model `settings.init` on x's labels and in the form asked for, and whether it has offsets."""
    init, kind, given = settings.init, settings.kind, aligned(settings.init, x)
    wanted = asked_network(x, settings)
    if init.kind in ("cp", "pitf") and len(given.cores) > len(wanted.terms):
        fixed = {given.network.core_of(x.mode_number(mode)) for mode in settings.fixed}
        given = continuing.without_weights(given, min(set(range(len(x.shape))) - fixed, default=0))
    given = continuing.on_structure(given, wanted)
    has_offsets = init.kind == kind and bool((init.run or {}).get("offsets"))
    plain = widened(kind, given.network, -has_offsets)
    differs = settings.rank is not None and wanted not in (given.network, plain)
    if differs and plain != structure.with_feasible_ranks(kind, wanted, source.sizes, x.group):
        raise continuing.mismatch()
    return replace(given, kind=kind, run=None), has_offsets and settings.missing and settings.offsets


def loop_for(source: Source, settings: Settings, constraints: Constraints, meter: Meter) -> SteeredLoop:
    method, ridge, ones = settings.parts, float(settings.ridge or 0), constraints.ones
    rest = constraints.free, settings, meter
    if isinstance(source, KnownSource):
        completion = Completion(
            ridge, ones, constraints.offsets, constraints.nonnegative, constraints.anchors
        )
        return HeldOutLoop(source, method, completion, *rest, constraints=constraints, restart=_restart)
    if settings.loss == "poisson":
        assert isinstance(source, SparseSource)
        return PoissonLoop(source, method, Poisson(ridge), *rest)
    if constraints.nonnegative:
        return SteeredLoop(source, method, Nonnegative(ridge, ones, constraints.nonnegative), *rest)
    return SteeredLoop(source, method, method.update(ridge, ones), *rest)


def default_samples(loop: Loop, model: Factorization) -> int:
    """A sparse tensor needs many more, since most of its fibers are empty."""
    width = max(model.network.width(model.network.core_of(mode)) for mode in range(len(model.axes)))
    if isinstance(loop.source, SparseSource):
        return max(1 << 14, 1 << math.ceil(math.log2(512 * width)))
    return max(FEWEST_SAMPLES, 32 * width)


def _attempts(settings: Settings) -> list[Attempt]:
    if not settings.is_fresh:  # a model goes on from where its own search ended
        return [Attempt(*(settings.init.run or {}).get("search") or LOOSE)]
    if settings.ridge is not None:
        return [LOOSE]
    if settings.kind == "pitf":  # its terms have two factors, which come back smoothly as the ridge falls
        return [STIFF]
    return [LOOSE, STIFF, *[LOOSE] * 4] if settings.kind == "cp" else [LOOSE, STIFF]


def schedule_for(loop: Loop, model: Factorization) -> Schedule:
    source, settings, method = loop.source, loop.settings, loop.method
    if settings.missing:
        return RidgeSearch(plan=_attempts(settings), may_vary=settings.ridge is None)
    if settings.loss == "poisson":
        return Likelihood()
    sparse_cp = isinstance(source, SparseSource) and model.network.is_khatri_rao
    # Only the sparse CP kernels gain from float32, whose range must also hold the tensor's squared norm.
    narrow = "float32" if sparse_cp and 1e-12 < source.norm < 1e12 and not settings.fixed else "float64"
    dtype = narrow if settings.dtype == "float32" else "float64"
    if method.sampler is None:
        return Schedule(dtype)
    samples = settings.samples or default_samples(loop, model)
    if isinstance(source, SparseSource):
        touched = source.entries_stored / 20 if sparse_cp and not loop.update.ones else math.inf
    else:
        touched = samples * sum(source.sizes)
    if not method.adaptive or not source.readable:
        every, most = 1, settings.samples or GROWTH * samples
        if source.readable:  # so that the checks cost less than the sweeps between them
            every = int(np.clip(1 / loop.relative_cost(model, Stage(samples, dtype), touched), *CHECK_EVERY))
        return Sampled(dtype, samples=samples, most=most, readable=source.readable, check_every=every)
    large = source.entries_stored * model.network.width(0) >= FLOAT32_WORK
    early = narrow if large and settings.dtype is None else dtype
    cheap = loop.relative_cost(model, Stage(samples, early), touched) < 0.2
    # The noise of sampling would undo much of a model that is being continued.
    first = samples if cheap and settings.is_fresh else None
    plain = loop.update.is_plain and not loop.update.needs_old_core and not settings.fixed
    exchanges = plain and model.network.is_khatri_rao and settings.is_fresh
    return Adaptive(early, final_dtype=dtype, samples=first, opening=sparse_cp and cheap, exchanges=exchanges)


def _norm(loop: Loop) -> float:
    source = loop.source
    if source.readable:
        norm = source.norm
    else:
        loop.probe = source.probe(loop.settings.seed)
        squares = source.group.sum(np.array([loop.probe.values @ loop.probe.values, len(loop.probe.values)]))
        norm = math.sqrt(squares[0] / squares[1] * source.entries_stored) or 1.0
    if not 1e-140 < norm < 1e140:
        raise InputError(
            f"the tensor's norm is {norm:.3g}, but a fit needs 1e-140 to 1e140; rescale its values"
        )
    return norm


def _start_name(loop: Loop, constraints: Constraints, number: int) -> str:
    """Start `number` counts from 0; the later ones must differ from the first."""
    settings, sparse = loop.settings, isinstance(loop.source, SparseSource)
    name = settings.init or loop.method.start or "data"
    if name not in STARTS:
        raise unknown("start", name, STARTS)
    # In sparse CP, `auto` takes its start from the data by an exact sweep, which favours no slice.
    if settings.init is None and (
        settings.missing or (loop.method.adaptive and sparse and settings.kind == "cp")
    ):
        return "random"
    by_svd = name == "svd" or (name == "data" and not sparse and settings.kind in ("tucker", "tt"))
    return "random" if by_svd and (number or (constraints.nonnegative and not settings.init)) else name


def _with_entry_size(
    model: Factorization, size: float, constraints: Constraints, mean: float
) -> Factorization:
    """Entries of about this size, but held columns constant, and offsets that add up to the mean."""
    level = size if model.kind == "tucker" else 1.0  # so that all of Tucker's terms scale alike
    offsets = sum(int(mask.sum()) for mask in constraints.offsets.values())
    for number, core in enumerate(model.cores):
        rows = core.matrix
        totals = model.group.sum(np.array([np.vdot(rows, rows), rows.size]))
        rows = rows * (
            (1 if number in constraints.anchors else size) / (math.sqrt(totals[0] / totals[1]) or 1)
        )
        if number in constraints.ones:
            rows[:, constraints.ones[number]] = level
        if number in constraints.offsets:
            share = mean / offsets
            rows[:, constraints.offsets[number]] = (
                max(share, 0) if number in constraints.nonnegative else share
            )
        elif constraints.has_offsets and core.positions is None:
            rows[0, -1] = mean / level ** len(model.axes)
        model.cores[number] = scales.with_matrix(core, rows)
    return model


def fresh_start(
    loop: Loop, model: Factorization, constraints: Constraints, sampled: bool, number: int
) -> Factorization:
    """`model`, which has no cores yet, with those of the start that the user or the method names."""
    source, norm = loop.source, _norm(loop)
    beginning = Beginning(source, model, loop.settings.seed, sampled and not constraints.ones)
    model = replace(model, cores=STARTS[_start_name(loop, constraints, number)](beginning))
    for core in constraints.nonnegative:
        model.cores[core] = scales.with_matrix(model.cores[core], abs(model.cores[core].matrix))
    if isinstance(source, KnownSource):
        size = entry_size(model, source, constraints)
        return _with_entry_size(model, size, constraints, source.mean)
    if constraints.ones:  # in PITF a term is the product of two free entries
        size = math.sqrt(norm / math.prod(map(math.sqrt, source.sizes)) / model.network.width(0))
        return _with_entry_size(model, size, constraints, 0.0)
    return scaled(model, norm)


def _restart(loop: HeldOutLoop, model: Factorization, attempt: int) -> Factorization:
    """Every other attempt tries signed numbers. Stiff anchors need positive ones."""
    name = "centred" if attempt % 2 == 0 and not loop.constraints.nonnegative else "random"
    settings = loop.settings.changed(seed=loop.settings.seed + (attempt << 24), init=name)
    return fresh_start(replace(loop, settings=settings), model, loop.constraints, False, 0)


def continued_start(loop: Loop, given: Factorization, constraints: Constraints) -> Factorization:
    settings = loop.settings
    model = continuing.at_working_scale(merged(given), constraints, settings.missing or bool(settings.ridge))
    continuing.make_feasible(model, constraints)
    for core in constraints.free:
        if settings.max_sweeps and model.network.modes(core):
            typical = settings.missing or core in constraints.ones
            model.cores[core] = continuing.with_new_rows(model, core, loop.source, typical, settings.seed)
    return model
