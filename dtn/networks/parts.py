"""Parts of a model, as models: some labels of a mode, a weighted sum over a mode, a box of values.

Every process makes every call, with the same arguments unless the docstring says otherwise.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.networks.alignment import own_range
from dtn.networks.contraction import contract, only, without
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network, named_network
from dtn.tensors.blocks import Box
from dtn.tensors.labels import TextLabels


def _rebuilt(model: Factorization, terms: list[str], output: str, cores: list[Core]) -> Factorization:
    """A model of the modes in `output`. PITF becomes CP, since its columns no longer go by pairs."""
    ranks = {bond: rank for bond, rank in model.network.ranks.items() if bond in "".join(terms)}
    axes = tuple(model.axes[model.network.output.index(letter)] for letter in output)
    kind = "cp" if model.kind == "pitf" else model.kind
    return Factorization(kind, Network(tuple(terms), output, ranks), cores, axes, model.group)


def selected(model: Factorization, chosen: Mapping[int, Array]) -> Factorization:
    """The model at these distinct positions of these modes, in their order, with their labels."""
    network, group, cores, axes = model.network, model.group, list(model.cores), list(model.axes)
    for mode, positions in chosen.items():
        number = network.core_of(mode)
        core, place = cores[number], network.modes(number).index(mode)
        mine = np.array(group.share(len(positions)), np.int64)
        if place:
            cores[number] = replace(core, values=np.take(core.values, positions, place))
        else:
            bounds = len(positions) * np.arange(1, group.size) // group.size
            rows = core.rows(positions[mine], group)
            occupied = rows.any(axis=tuple(range(1, rows.ndim)))
            cores[number] = Core(rows[occupied], mine[occupied], bounds if group.size > 1 else None)
        labels = TextLabels.from_texts(axes[mode].labels.texts(positions[mine]), group)
        ordered = axes[mode].ordered and bool((np.diff(positions) > 0).all())
        axes[mode] = replace(axes[mode], size=len(positions), labels=labels, ordered=ordered)
    return Factorization(model.kind, network, cores, tuple(axes), group, objective=model.objective)


def _summed_core(model: Factorization, number: int, weights: Mapping[int, Array | None]) -> Core:
    core, modes = model.cores[number], model.network.modes(number)
    if core.positions is None or not weights.keys() & modes:
        return core
    values = np.asarray(core.values, np.float64)
    for place, mode in reversed(list(enumerate(modes))):
        if mode not in weights:
            continue
        if (vector := weights[mode]) is None:
            values = values.sum(axis=place)
        else:
            values = np.tensordot(vector if place else vector[np.asarray(core.positions)], values, (0, place))
    if modes[0] not in weights:
        return replace(core, values=values)
    values = np.asarray(model.group.sum(np.asarray(values)))
    if weights.keys() >= set(modes):
        return Core(values)
    whole = Core(values, np.arange(len(values)))
    return own_range(whole, model.group) if model.group.size > 1 else whole


def _absorb(terms: dict[int, str], cores: dict[int, Core], number: int, model: Factorization) -> None:
    """Multiply a core that has lost its modes into a neighbour: one with no mode, or else the nearest."""
    ranks, term = model.network.ranks, terms[number]
    others = [other for other in terms if other != number]
    # Across the bond that joins its two ends, a train would become a ring.
    links = without(term, model.network.terms[0][0]) if model.kind == "tt" else term
    host = min(
        others, key=lambda k: (not only(terms[k], links), cores[k].positions is not None, abs(k - number))
    )
    elsewhere = "".join(terms[other] for other in others if other != host)
    kept = without(terms[host], without(term, elsewhere))
    # The new bonds take the place of the one that is summed over, so that a chain keeps its direction.
    gained = without(term, terms[host])
    joined = kept + gained if host < number else gained + kept
    growth = math.prod(ranks[bond] for bond in gained) / math.prod(
        ranks[x] for x in without(terms[host], kept)
    )
    if model.kind == "network" and (len(others) == 1 or growth > 1) and term:
        return
    operands = [(np.asarray(cores[host].values), _stored(terms[host], ranks)), (cores[number].values, term)]
    cores[host] = replace(
        cores[host], values=np.ascontiguousarray(contract(operands, _stored(joined, ranks)))
    )
    terms[host] = joined
    del terms[number], cores[number]


def _stored(term: str, ranks: Mapping[str, int]) -> str:
    return without(term, ranks) + only(term, ranks)


def summed(model: Factorization, weights: Mapping[int, Array | None]) -> Factorization | Array:
    """The sum over these modes, each under its weights or none. An array, if under two modes are left."""
    network = model.network
    gone = [network.output[mode] for mode in weights]
    output = without(network.output, gone)
    terms = {number: without(term, gone) for number, term in enumerate(network.terms)}
    cores = {number: _summed_core(model, number, weights) for number in terms}
    if len(output) < 2:
        rest = _rebuilt(model, list(terms.values()), output, list(cores.values()))
        return rest.to_dense().reshape(rest.shape)
    for number, core in enumerate(model.cores):
        if core.positions is not None and cores[number].positions is None:
            _absorb(terms, cores, number, model)
    rest = _rebuilt(model, list(terms.values()), output, list(cores.values()))
    if rest.kind == "network":
        return rest
    return replace(rest, network=named_network(rest.kind, [core.values.shape for core in rest.cores]))


def values_in(model: Factorization, box: Box) -> Array:
    """The entries in a box of positions; each process may pass a different one."""
    network, operands = model.network, []
    for number, core in enumerate(model.cores):
        values, spans = core.values, [box[mode] for mode in network.modes(number)]
        if spans:
            values = core.rows(np.arange(spans[0].start, spans[0].stop), model.group)[:, *spans[1:]]
        operands.append((np.asarray(values), network.stored(number)))
    return contract(operands, network.output)
