"""Bringing a random start to the tensor's scale. Every process makes every call."""

import math
from dataclasses import replace

import numpy as np

from dtn.errors import InputError
from dtn.fitting.roles import Roles
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.scales import with_matrix


def usable_norm(norm: float) -> float:
    """Its square must be a float."""
    if not 1e-140 < norm < 1e140:
        raise InputError(
            f"the tensor's norm is {norm:.3g}, but a fit needs 1e-140 to 1e140; rescale its values"
        )
    return norm


def _times(model: Factorization, scales: list[float]) -> Factorization:
    """In place, but as new cores, since a core keeps what was derived from its values."""
    network, cores = model.network, []
    for number, (core, scale) in enumerate(zip(model.cores, scales, strict=True)):
        core.padded[...] *= scale
        cores.append(Core.from_padded(core.padded, network.bond_shape(network.bonds(number)), core.positions))
    return replace(model, cores=cores)


def with_norm(model: Factorization, norm: float) -> Factorization:
    """The model rescaled in place, so that its cores have equal norms and it has this one."""
    squares = np.array([np.vdot(core.padded, core.padded) for core in model.cores])
    squares = np.where([core.positions is None for core in model.cores], squares, model.group.sum(squares))
    model = _times(model, [1 / math.sqrt(total or 1) for total in squares])
    return _times(model, [(norm / (model.norm() or 1)) ** (1 / len(squares))] * len(squares))


def with_entry_size(model: Factorization, size: float, roles: Roles, mean: float) -> Factorization:
    """Entries of about this size, but held columns constant, and offsets that add up to the mean."""
    level = FAMILIES[model.kind].held_value(size)
    offsets = sum(int(mask.sum()) for mask in roles.offsets.values())
    for number, core in enumerate(model.cores):
        squares, count = model.group.sum(np.array([np.vdot(core.matrix, core.matrix), core.matrix.size]))
        rows = core.matrix * ((1 if number in roles.anchors else size) / (math.sqrt(squares / count) or 1))
        if number in roles.ones:
            rows[:, roles.ones[number]] = level
        if number in roles.offsets:
            rows[:, roles.offsets[number]] = (max(mean, 0) if number in roles.nonnegative else mean) / offsets
        elif roles.has_offsets and core.positions is None:  # the entry that meets every constant column
            rows[0, -1] = (max(mean, 0) if number in roles.nonnegative else mean) / level ** len(model.axes)
        model.cores[number] = with_matrix(core, rows)
    return model
