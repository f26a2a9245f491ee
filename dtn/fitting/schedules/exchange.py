"""Leaving a local minimum of CP: the least useful component gives way to one found in the residual.

ALS often settles with two components on one pattern and none on another. Every process makes every call.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dtn.arrays import Array, padded_copy, padded_zeros
from dtn.layouts.source import Probe, Source
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.gram import inverse

if TYPE_CHECKING:
    from dtn.fitting.parts import Parts, State

CANDIDATES = 8  # one cache line, so that they cost what one would
PASSES = 3


def _seeds(model: Factorization, probe: Probe) -> Array:
    """Coordinates with large residuals, at even steps through their running sum of squares."""
    coords = model.group.concatenate(probe.coords)
    running = np.cumsum(model.group.concatenate(probe.values - model.predict(probe.coords)) ** 2)
    return coords[np.searchsorted(running[:-1], running[-1] * (np.arange(CANDIDATES) + 0.5) / CANDIDATES)]


def _candidates(source: Source, model: Factorization, seeds: Array) -> tuple[list[Core], Array]:
    """Rank-one terms of the residual, by power iteration from single entries: unit factors, and weights."""
    group, network, dtype = model.group, model.network, model.cores[0].values.dtype
    factors = [source.conformed(model, core).matrix for core in range(len(model.cores))]
    trial = replace(model, network=replace(network, ranks={network.bonds(0): CANDIDATES}), cores=[])
    for core in range(len(factors)):
        positions = source.positions[mode := network.modes(core)[0]]
        rows = padded_zeros(len(positions), CANDIDATES, dtype)
        rows[...] = positions[:, None] == seeds[:, mode]
        trial.cores.append(Core.from_padded(rows, (CANDIDATES,), positions))
    overlaps = [group.sum(factor.T @ core.values) for factor, core in zip(factors, trial.cores, strict=True)]
    for core in list(range(len(factors))) * PASSES:
        rows = source.project(trial, core)
        rows -= factors[core] @ np.prod(overlaps[:core] + overlaps[core + 1 :], axis=0)
        weights = np.sqrt(group.sum(np.einsum("ic,ic->c", rows, rows, dtype=float)))
        rows /= np.where(weights > 0, weights, 1).astype(dtype)
        trial.cores[core] = Core.from_padded(rows, (CANDIDATES,), trial.cores[core].positions)
        overlaps[core] = group.sum(factors[core].T @ rows)
    return trial.cores, weights


def _least_useful(model: Factorization) -> tuple[float, int, int, Array]:
    """(rise in squared error, core, column, its share in each other column), if that core alone makes up."""
    rank, options = model.network.width(0), []
    grams = [core.gram(model.group, rank) for core in model.cores]
    for core, own in enumerate(grams):
        others = np.prod(grams[:core] + grams[core + 1 :], axis=0)
        # The small ridge makes a column that the others span free to drop.
        root = inverse(others + np.diag(1e-9 * others.diagonal() + 1e-200))
        rises = own.diagonal() / root.diagonal()
        column = int(rises.argmin())
        options.append((float(rises[column]), core, column, -root[column] / root[column, column]))
    return min(options, key=lambda option: option[0])


def exchange_component(parts: "Parts", state: "State") -> None:
    """Change the model, if a new component would gain clearly more than the one that it replaces."""
    source, model = parts.objective.source, state.model
    candidates, weights = _candidates(source, model, _seeds(model, parts.objective.probe))
    best = int(weights.argmax())
    rise, absorber, column, shares = _least_useful(model)
    if weights[best] ** 2 <= max(1.2 * rise, 1e-10 * source.norm**2):
        return
    for number, candidate in enumerate(candidates):
        rows = padded_copy(source.conformed(model, number).matrix)
        if number == absorber:
            rows[:, : len(shares)] += np.outer(rows[:, column], shares.astype(rows.dtype))
        rows[:, column] = candidate.values[:, best] * weights[best] ** (1 / len(candidates))
        model.cores[number] = Core.from_padded(rows, shares.shape, candidate.positions)
