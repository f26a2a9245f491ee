"""Fitting one model to another. Every process makes every call."""

import math
from dataclasses import replace

import numpy as np

from dtn.errors import InputError
from dtn.fitting import structure
from dtn.fitting.fit import fitted
from dtn.fitting.loop import EARLY_STOPS
from dtn.fitting.options import Options
from dtn.fitting.starts.named import StartInputs
from dtn.layouts.model import ModelSource, ModelTensor
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.families import recognised
from dtn.networks.network import Network
from dtn.networks.renaming import renamed
from dtn.tensors.blocks import box_at

FINEST_SWEEP = 1e-7  # sweeps can neither measure nor lower a smaller error


def wanted_network(shape: tuple[int, ...], options: Options) -> tuple[str, Network]:
    """The kind that the model's structure has, and its network in that kind's letters."""
    asked = structure.asked_network(options, len(shape))
    if options.rank is None and not options.is_fresh:
        asked = options.init.network
    family, network = recognised(options.kind, asked, shape)
    return family.kind, family.feasible(network, shape)


def merges_modes(network: Network) -> bool:
    return any(len(network.modes(core)) > 1 for core in range(len(network.terms)))


def _widened(cores: list[Core], inputs: StartInputs) -> list[Core]:
    """The same tensor at the network's ranks. A bond's new part is zero on its first core, and random on
    the other, so that the first core's solve brings it into use."""
    network, widened = inputs.model.network, []
    for number, core in enumerate(cores):
        bonds, held = network.bonds(number), core.values.shape
        if held[-len(bonds) :] != network.bond_shape(bonds):
            squares, count = inputs.model.group.sum(
                np.array([np.vdot(core.values, core.values), core.values.size])
            )
            typical = math.sqrt(3 * squares / count * held[-1] / network.ranks[bonds[-1]])
            values = typical * inputs.noise(number, -1.0, core.positions).values
            for axis, bond in enumerate(bonds, len(held) - len(bonds)):
                if network.holders[bond][0] == number:
                    np.moveaxis(values, axis, 0)[held[axis] :] = 0
            values[box_at([0] * len(held), held)] = core.values
            core = Core(values, core.positions, core.bounds)
        widened.append(core)
    return widened


def rounded_start(x: ModelTensor, options: Options) -> tuple[Factorization | None, float]:
    """A train, a ring or a Tucker model from the SVDs of x, if that is the start to take, and its error."""
    kind, network = wanted_network(x.shape, options)
    is_own = options.init in (None, "data", "svd") if options.is_fresh else False
    if options.nonnegative and options.init is None:  # SVDs give both signs, so they must be asked for
        return None, math.inf
    if not is_own or options.error is not None or kind not in ("tt", "tr", "tucker"):
        return None, math.inf
    ranks = list(network.ranks.values())
    cores, error = x.train.decomposed(kind, ranks)
    blank = Factorization(kind, network, [], x.axes, x.group)
    start = replace(blank, cores=_widened(cores, StartInputs(ModelSource(x), blank, options.seed, False)))
    if options.nonnegative:  # the fit will drop the start's signs
        error = math.inf
    return renamed(start, structure.asked_network(options, len(x.shape))), error


def _needs_entries(x: ModelTensor, options: Options) -> str | None:
    """What, if anything, cannot work from the cores."""
    method, (kind, network) = options.parts, wanted_network(x.shape, options)
    if options.objective.by_entry:
        return options.objective.by_entry
    if options.normalize is not None:
        return "normalize"
    if method.direct or method.compresses or method.start == "svd":
        return f"the method {options.method!r}"
    if options.init == "range" or (options.init == "svd" and kind not in ("tt", "tucker")):
        return f"the start {options.init!r}"
    return "a core with two data modes" if merges_modes(network) else None


def _from_cores(x: ModelTensor, options: Options) -> Factorization:
    start, start_error = rounded_start(x, options)
    if start is None or not options.max_sweeps or options.ridge or options.dtype:
        return fitted(x, options, start)
    stop = "converged"
    if start_error >= FINEST_SWEEP or not options.tol:
        swept = fitted(x, options, start)
        assert swept.run is not None
        # A ring that has more rank than it needs has nearly singular solves, which can raise its error.
        if swept.run.stop in EARLY_STOPS or 1 - swept.run.fit <= start_error + FINEST_SWEEP:
            return swept
        stop = swept.run.stop
    model = fitted(x, replace(options, max_sweeps=0, starts=1, checkpoint=None), start)
    assert model.run is not None
    model.run.update(fit=1 - start_error, stop=stop)
    return model


def fit_model(x: ModelTensor, options: Options) -> Factorization:
    if reason := _needs_entries(x, options):
        try:
            return fitted(x.restored(), options)
        except InputError as error:
            raise InputError(f"{reason} works on the entries of a model: {error}") from None
    model = _from_cores(x, options)
    assert model.run is not None
    model.run["nnz"] = x.nnz
    if options.error is not None and x.error_made is not None and not model.run.sweeps and not options.dtype:
        model.run["fit"] = 1 - x.error_made
    return model
