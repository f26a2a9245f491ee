"""Treating the data modes that share a core as one longer mode, so that a fit meets one a core."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network
from dtn.parallel.routing import Route, scattered_owners
from dtn.tensors.axes import Axis
from dtn.tensors.labels import NumberedLabels


def mode_groups(network: Network) -> list[list[int]]:
    """The modes that make each merged mode; the last runs fastest."""
    return sorted(modes for core in range(len(network.terms)) if (modes := network.modes(core)))


def merged_network(network: Network) -> Network:
    output = "".join(network.output[modes[0]] for modes in mode_groups(network))
    kept = set(output) | set(network.ranks)
    terms = tuple("".join(letter for letter in term if letter in kept) for term in network.terms)
    return Network(terms, output, network.ranks)


def merged_axes(network: Network, axes: Sequence[Axis]) -> tuple[Axis, ...]:
    def axis(modes: list[int]) -> Axis:
        size = math.prod(axes[mode].size for mode in modes)
        return Axis("+".join(axes[mode].name for mode in modes), size, NumberedLabels(size))

    return tuple(axis(modes) if len(modes) > 1 else axes[modes[0]] for modes in mode_groups(network))


def merged(model: Factorization) -> Factorization:
    """The model as a fit holds it: merged modes, and rows scattered. Every process makes this call."""
    network, cores = model.network, []
    for number, core in enumerate(model.cores):
        if core.positions is not None and len(modes := network.modes(number)) > 1:
            inner = math.prod(model.shape[mode] for mode in modes[1:])
            positions = (core.positions[:, None] * inner + np.arange(inner)).ravel()
            values = core.values.reshape(len(positions), *network.bond_shape(network.bonds(number)))
            core = Core(values, positions).moved(model.group, None)
        cores.append(core if core.bounds is None else core.moved(model.group, None))
    return replace(model, network=merged_network(network), cores=cores, axes=merged_axes(network, model.axes))


def unmerged(model: Factorization, network: Network, axes: tuple[Axis, ...]) -> Factorization:
    """The inverse of `merged`, given the original network and axes. Every process makes this call."""
    cores = []
    for number, core in enumerate(model.cores):
        if core.positions is not None and len(modes := network.modes(number)) > 1:
            inner = [axes[mode].size for mode in modes[1:]]
            route = Route(model.group, scattered_owners(core.positions // math.prod(inner), model.group.size))
            first, rest = np.divmod(route.send(core.positions), math.prod(inner))
            positions, rows = np.unique(first, return_inverse=True)
            values = np.zeros((len(positions), math.prod(inner), *core.values.shape[1:]), core.values.dtype)
            values[rows, rest] = route.send(core.values)
            core = Core(values.reshape(len(positions), *inner, *core.values.shape[1:]), positions)
        cores.append(core)
    return replace(model, network=network, cores=cores, axes=axes)
