"""The model that a fit's first sweep begins with, unless one is given. Every process makes every call."""

from dataclasses import replace

import numpy as np

from dtn.arrays import padded_zeros
from dtn.fitting import loop
from dtn.fitting.meter import Meter
from dtn.fitting.parts import Parts, State, parts_for
from dtn.fitting.schedules.choice import opens_on_slices
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.starts.fresh import fresh_start, start_name
from dtn.layouts import SparseSource
from dtn.layouts.slice_sample import slice_sample
from dtn.networks.core import Core, find
from dtn.networks.factorization import Factorization

SAMPLE_SWEEPS = 15
SAMPLE_TOL = 1e-4
LEAST_FIT = 0.005  # below it, a fit may have found only single entries, and thinning may hide the patterns
TRACE = 1e-3  # of the mean size of a column's entries


def first_model(parts: Parts, blank: Factorization, schedule: Schedule, number: int) -> Factorization:
    """For start `number`, counted from 0. `blank` has no cores."""
    objective, options = parts.objective, parts.objective.options
    if opens_on_slices(objective.source, options) and (
        model := _fitted_to_slices(parts, blank, schedule.dtype)
    ):
        return model
    sampled = schedule.always_samples and options.parts.samples_factors
    return fresh_start(objective, blank, start_name(objective, number), objective.seed, sampled)


def _fitted_to_slices(parts: Parts, blank: Factorization, dtype: str) -> Factorization | None:
    """The same fit, of a sample of the slices. None if that is not much smaller, or shows too little."""
    objective, whole = parts.objective, parts.objective.source
    assert isinstance(whole, SparseSource)
    x, scales = slice_sample(whole, objective.probe.coords, objective.seed)
    if not blank.network.width(0) ** 2 < x.nnz < whole.x.nnz / 2:
        return None
    source = SparseSource(x, whole.groups)
    source.own_touched_rows()
    sample_dtype = objective.options.dtype or "float32"
    options = replace(objective.options, max_sweeps=SAMPLE_SWEEPS, tol=SAMPLE_TOL, dtype=sample_dtype)
    parts = parts_for(source, options, parts.family, objective.roles, objective.seed + 1, Meter(x.group))
    schedule = parts.objective.schedule(blank.network)
    # A sample that is still large starts from a sample of its own.
    state = State(first_model(parts, source.adopted(blank), schedule, 0), schedule)
    loop.run(parts, state, options)  # never cut short, or a resumed fit would differ from an unbroken one
    if state.history[-1].fit < LEAST_FIT:
        return None
    model = state.model.released()
    cores = list(map(_unscaled, model.cores, scales))
    model = whole.adopted(replace(model, cores=cores))
    return replace(model, cores=[_with_every_row(model, mode, whole, dtype) for mode in range(len(cores))])


def _unscaled(core: Core, scales: Core) -> Core:
    assert core.positions is not None
    return Core(core.values / scales.local_rows(core.positions)[:, None], core.positions)


def _with_every_row(model: Factorization, mode: int, source: SparseSource, dtype: str) -> Core:
    """The other slices get a trace, since rows of zeros that share all their entries would stay so."""
    core, owned, rank = model.cores[mode], source.positions[mode], model.network.width(mode)
    assert core.positions is not None
    rows = padded_zeros(len(owned), rank, dtype)
    rows[:, :rank] = TRACE * np.sqrt(core.gram(model.group, rank).diagonal() / source.sizes[mode])
    rows[find(owned, core.positions)[0], :rank] = core.values
    return Core.from_padded(rows, (rank,), owned)
