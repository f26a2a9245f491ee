"""A model against a tensor, outside a fit. Their axes are the same. Every process makes every call."""

from dataclasses import replace

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.layouts import Tensor, source_of
from dtn.layouts.known import KnownSource
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.merging import merged, mode_groups
from dtn.tensors.sparse import SparseTensor


def as_fitted(model: Factorization) -> Factorization:
    """The model as the loop holds it: float64, merged modes, and any weights inside its first factor."""
    network = model.network
    # CP keeps its weights when it is aligned with modes in another order, but its kind becomes "network".
    weighted = (
        not network.modes(len(model.cores) - 1) and replace(network, terms=network.terms[:-1]).is_khatri_rao
    )
    return merged(FAMILIES["cp" if weighted else model.kind].working_form(model))


def score(model: Factorization, x: Tensor) -> tuple[float, bool]:
    """The fit over the entries that the model's objective counts, and whether they could all be read."""
    model.objective.require_values("the fit to a tensor")
    groups = mode_groups(model.network)
    if not model.objective.missing:
        source = source_of(x, groups)
    elif isinstance(x, SparseTensor):
        source = KnownSource(x, groups, seed=None)
    else:
        raise InputError("the fit over known entries needs stored entries, not a FunctionTensor")
    model = as_fitted(model)
    if source.readable:
        return source.fit(model), True
    return source.estimate_fit(model, source.probe(seed=2**32)), False


def projected(model: Factorization, x: Tensor, core: int) -> Array:
    """The tensor contracted with every other core: the right-hand side of one core's least squares.

    A core with a data mode gets a row for each occupied slice that this process owns.
    """
    network = model.network
    rows = source_of(x, mode_groups(network)).project(
        merged(replace(model, cores=[c.astype(float) for c in model.cores])), core
    )
    shape = network.bond_shape(network.bonds(core))
    return rows[:, : network.width(core)].reshape((-1, *shape) if network.modes(core) else shape)
