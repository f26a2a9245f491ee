"""Choosing a fit's schedule and its start, from the method and the counts of the tensor."""

import math
from dataclasses import replace

import numpy as np

from dtn.errors import InputError, unknown
from dtn.fitting.loop import Loop
from dtn.fitting.schedule import Adaptive, Sampled, Schedule, Stage
from dtn.fitting.starts import STARTS, Beginning, scaled
from dtn.layouts import SparseSource
from dtn.networks.factorization import Factorization

FLOAT32_WORK = 1 << 24  # nonzeros times rank, from which float32 sweeps repay their compilation
GROWTH = 16  # how far a sampled method may raise the sample count that it chose


def default_samples(loop: Loop, model: Factorization) -> int:
    """A sparse tensor needs many more, since most of its fibers are empty."""
    width = max(model.network.width(model.network.core_of(mode)) for mode in range(len(model.axes)))
    if isinstance(loop.source, SparseSource):
        return max(1 << 14, 1 << math.ceil(math.log2(512 * width)))
    return max(1024, 32 * width)


def schedule_for(loop: Loop, model: Factorization) -> Schedule:
    source, settings, method = loop.source, loop.settings, loop.method
    sparse_cp = isinstance(source, SparseSource) and model.network.is_khatri_rao
    # Only the sparse CP kernels gain from float32, whose range must also hold the tensor's squared norm.
    narrow = "float32" if sparse_cp and 1e-12 < source.norm < 1e12 else "float64"
    dtype = narrow if settings.dtype == "float32" else "float64"
    if method.sampler is None:
        return Schedule(dtype)
    samples = settings.samples or default_samples(loop, model)
    if not method.adaptive or not source.readable:
        return Sampled(
            dtype, samples=samples, most=settings.samples or GROWTH * samples, readable=source.readable
        )
    large = source.entries_stored * model.network.width(0) >= FLOAT32_WORK
    early = narrow if large and settings.dtype is None else dtype
    if isinstance(source, SparseSource):
        touched = source.entries_stored / 20 if sparse_cp and not loop.update.ones else math.inf
    else:
        touched = samples * sum(source.sizes)
    cheap = loop.relative_cost(model, Stage(samples, early), touched) < 0.2
    return Adaptive(early, final_dtype=dtype, samples=samples if cheap else None)


def fresh_start(loop: Loop, model: Factorization, sampled: bool) -> Factorization:
    """`model`, which has no cores yet, with those of the start that the user or the method names."""
    source, settings = loop.source, loop.settings
    name = settings.init if isinstance(settings.init, str) else loop.method.start or "data"
    if name not in STARTS:
        raise unknown("start", name, STARTS)
    beginning = Beginning(source, model, settings.seed, sampled and not loop.update.ones)
    if source.readable:
        norm = source.norm
    else:
        loop.probe = source.probe(settings.seed)
        squares = source.group.sum(np.array([loop.probe.values @ loop.probe.values, len(loop.probe.values)]))
        norm = math.sqrt(squares[0] / squares[1] * source.entries_stored) or 1.0
    if not 1e-140 < norm < 1e140:
        raise InputError(
            f"the tensor's norm is {norm:.3g}, but a fit needs 1e-140 to 1e140; rescale its values"
        )
    model = scaled(replace(model, cores=STARTS[name](beginning)), norm)
    for core, held in loop.update.ones.items():
        rows = model.cores[core].padded
        rows[:, np.flatnonzero(held)] = 1
        model.cores[core] = type(model.cores[core]).from_padded(rows, held.shape, model.cores[core].positions)
    return model
