"""A model against a tensor, outside a fit. Their axes are the same. Every process makes every call."""

from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.layouts import Source, Tensor, source_of
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.merging import merged, mode_groups


def as_fitted(model: Factorization) -> Factorization:
    """The model as the loop holds it: float64, merged modes, and CP's weights inside its first factor."""
    cores, network = [core.astype(np.float64) for core in model.cores], model.network
    if len(network.ranks) == 1 and model.kind != "tucker" and not network.modes(len(cores) - 1):
        weights = cores.pop().values
        cores[0] = Core(cores[0].values * weights, cores[0].positions, cores[0].bounds)
        network = replace(network, terms=network.terms[:-1])
    return merged(replace(model, network=network, cores=cores))


def _source(model: Factorization, x: Tensor) -> Source:
    return source_of(x, mode_groups(model.network))


def score(model: Factorization, x: Tensor) -> float:
    """The exact fit; for a tensor that cannot be read whole, an estimate from sampled entries."""
    source, model = _source(model, x), as_fitted(model)
    return source.fit(model) if source.readable else source.estimate_fit(model, source.probe(seed=2**32))


def projected(model: Factorization, x: Tensor, core: int) -> Array:
    """The tensor contracted with every other core: the right-hand side of one core's least squares.

    A core with a data mode gets a row for each occupied slice that this process owns.
    """
    network = model.network
    rows = _source(model, x).project(
        merged(replace(model, cores=[c.astype(float) for c in model.cores])), core
    )
    shape = network.bond_shape(network.bonds(core))
    return rows[:, : network.width(core)].reshape((-1, *shape) if network.modes(core) else shape)
