"""Putting a model on the modes, positions and processes of a tensor that it was not fitted to."""

from dataclasses import replace
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners
from dtn.tensors.axes import Axis, HasAxes
from dtn.tensors.labels import NumberedLabels, TextLabels

_LABELS_AT_ONCE = 1 << 21  # over all processes


def own_range(core: Core, group: Group) -> Core:
    """This process's even share of a core that is whole on every process."""
    if core.positions is None:
        return core
    count, mine = len(core.positions), group.share(len(core.positions))
    starts = count * np.arange(1, group.size) // group.size
    bounds = core.positions[starts] if count else starts
    return Core(core.values[mine.start : mine.stop], core.positions[mine.start : mine.stop], bounds)


def on_group(model: Factorization, group: Group) -> Factorization:
    """The model on these processes. Of a local model, each takes a range of rows, with no copy or message."""
    if model.group is group or model.group.size == group.size == 1:
        return model
    model = model.gather()
    if group.size == 1:
        return model
    shared = replace(model, cores=[own_range(core, group) for core in model.cores], group=group)
    shared.summaries = model.summaries
    shared.explained = model.explained and [own_range(shares, group) for shares in model.explained]
    return shared


def _unnamed(axis: Axis, number: int) -> bool:
    return axis.name == f"mode{number + 1}"


def matching_modes(model: HasAxes, tensor: HasAxes) -> list[int]:
    """For each mode of the tensor, the model's: by name, or in order where either has no names."""
    ours, theirs = ([name.casefold() for name in owner.modes] for owner in (model, tensor))
    if sorted(model.modes) == sorted(tensor.modes):
        return [model.modes.index(name) for name in tensor.modes]
    if sorted(set(ours)) == sorted(theirs) and len(ours) == len(theirs):
        return [ours.index(name) for name in theirs]
    if len(ours) == len(theirs) and all(
        ours[n] == theirs[n] or _unnamed(model.axes[n], n) or _unnamed(tensor.axes[n], n)
        for n in range(len(ours))
    ):
        return list(range(len(ours)))
    raise InputError(
        f"the data has the modes {', '.join(tensor.modes)}, but the model has {', '.join(model.modes)}"
    )


def is_unlabelled(axis: Axis) -> bool:
    """Whether the labels are just the positions, as an array's are."""
    return isinstance(axis.labels, NumberedLabels) and axis.labels.first == 0


def _by_position(source: Axis, target: Axis, group: Group) -> bool:
    """Whether a position means the same in both."""
    a, b = source.labels, target.labels
    if isinstance(a, TextLabels) and isinstance(b, TextLabels):
        alike = a is b or a.block == b.block
        return not group.any(not alike or source.size != target.size)
    if isinstance(a, NumberedLabels) and isinstance(b, NumberedLabels):
        return True
    if not (is_unlabelled(source) or is_unlabelled(target)):  # the indices of a coordinate file are labels
        return False
    if source.size != target.size:
        raise InputError(
            f"the mode {source.name!r} has labels on one side only, so it is matched by position, "
            f"but its sizes differ: {source.size} and {target.size}"
        )
    return True


def translate(positions: Array, source: Axis, target: Axis, group: Group) -> Array:
    """Where the labels at these positions of `source` are in `target`, or -1.

    Every process makes this call, and may pass different positions.
    """
    positions = positions.astype(np.int64, copy=False)
    if _by_position(source, target, group):
        return np.where(positions < target.size, positions, -1)
    parts = np.array_split(positions, 1 + group.sum(len(positions)) // _LABELS_AT_ONCE)
    return np.concatenate([target.labels.positions(source.labels.packed(part)) for part in parts])


def moved_core(core: Core, sources: list[Axis], targets: list[Axis], group: Group) -> Core:
    """A core whose data modes had the axes `sources`, on `targets`. Every process makes this call."""
    if core.positions is None:
        return core
    values, positions = core.values, translate(core.positions, sources[0], targets[0], group)
    for axis in range(1, len(sources)):  # a core's later data modes are whole
        taken = translate(np.arange(targets[axis].size), targets[axis], sources[axis], group)
        values = values.take(taken, axis)
        np.moveaxis(values, axis, 0)[taken < 0] = 0
    if not group.any(not np.array_equal(positions, core.positions)):
        return replace(core, values=values)
    kept = positions >= 0
    if not group.any(kept.any()):
        raise InputError(f"the model knows none of the data's labels in the mode {targets[0].name!r}")
    route = Route(group, scattered_owners(positions[kept], group.size))
    values, positions = route.send(values[kept]), route.send(positions[kept])
    order = np.argsort(positions)
    return Core(values[order], positions[order])


def aligned(model: Factorization, tensor: HasAxes) -> Factorization:
    """The model on the tensor's axes and processes, matched by label. Every process makes this call.

    It is zero at labels that it does not know, and loses the rows of labels that the tensor lacks.
    A mode with no label in common is refused. If the modes are in another order, the result's kind
    is "network".
    """
    model, group = on_group(model, tensor.group), tensor.group
    order = matching_modes(model, tensor)
    network = replace(model.network, output="".join(model.network.output[mode] for mode in order))
    cores = []
    for number, core in enumerate(model.cores):
        modes = network.modes(number)
        sources, targets = [model.axes[order[n]] for n in modes], [tensor.axes[n] for n in modes]
        cores.append(moved_core(core, sources, targets, group))
    kind = model.kind if order == sorted(order) else "network"
    return Factorization(kind, network, cores, tensor.axes, group, model.run, model.objective)


def has_unknowns(model: Factorization) -> bool:
    """Whether the model was fitted with absent entries taken as unknown, not as zero."""
    return model.objective.missing


def counted_entries(model: Factorization, tensor: Any) -> Any:
    """The tensor as the model's fit took data: its known entries, or all, which must be finite."""
    if not hasattr(tensor, "known"):
        return tensor
    tensor = tensor.known() if has_unknowns(model) else tensor
    tensor.require_finite()
    return tensor
