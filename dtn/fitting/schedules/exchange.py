"""Leaving a local minimum of CP: the least useful component gives way to one found in the residual.

ALS often settles with two components on one pattern and none on another. Every process makes every call.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.layouts.source import Probe, Source
from dtn.networks.core import Core, find, row_blocks
from dtn.networks.factorization import Factorization
from dtn.networks.gram import inverse
from dtn.parallel import threads

if TYPE_CHECKING:
    from dtn.fitting.parts import Parts, State

PASSES = 3


def _seeds(model: Factorization, probe: Probe, count: int) -> Array:
    """Coordinates with large residuals, at even steps through their running sum of squares."""
    group = model.group
    running = np.cumsum((probe.values - model.predict(probe.coords)) ** 2)
    totals = np.cumulative_sum(group.concatenate(running[-1:].sum(keepdims=True)), include_initial=True)
    targets = totals[-1] * (np.arange(count) + 0.5) / count
    mine = targets[(totals[group.process] <= targets) & (targets < totals[group.process + 1])]
    return group.concatenate(probe.coords[np.searchsorted(running[:-1], mine - totals[group.process])])


def _candidates(source: Source, model: Factorization, seeds: Array) -> tuple[list[Core], list[Array], Array]:
    """Rank-one terms of the residual, by power iteration from single entries.

    Returns their unit factors, the model's factors transposed times those, and their weights.
    """
    group, network, dtype, count = model.group, model.network, model.cores[0].values.dtype, len(seeds)
    factors = [source.conformed(model, core).matrix for core in range(len(model.cores))]
    trial, overlaps = replace(model, network=replace(network, ranks={network.bonds(0): count}), cores=[]), []
    for core, factor in enumerate(factors):
        positions = source.positions[mode := network.modes(core)[0]]
        (at, found), rows = find(positions, seeds[:, mode]), padded_zeros(len(positions), count, dtype)
        rows[at[found], np.flatnonzero(found)] = 1
        trial.cores.append(Core.from_padded(rows, (count,), positions))
        overlaps.append(group.sum(factor[at[found]].T @ rows[at[found], :count]))

    def iterate(core: int) -> Array:
        positions, trial.cores[core] = trial.cores[core].positions, trial.cores[core].emptied()
        padded, factor = source.project(trial, core), factors[core]
        rows, others = padded[:, :count], np.prod(overlaps[:core] + overlaps[core + 1 :], axis=0)

        def subtract_model(span: slice) -> Array:
            rows[span] -= factor[span] @ others
            return np.vstack([factor[span].T @ rows[span], np.einsum("ic,ic->c", rows[span], rows[span])])

        sums = group.sum(np.sum(threads.each(subtract_model, row_blocks(factor)), axis=0, dtype=np.float64))
        divisors = np.where(sums[-1] > 0, np.sqrt(sums[-1]), 1)
        rows *= (1 / divisors).astype(dtype)
        trial.cores[core], overlaps[core] = (
            Core.from_padded(padded, (count,), positions),
            (sums[:-1] / divisors).astype(dtype),
        )
        return np.sqrt(sums[-1])

    *_, weights = map(iterate, list(range(len(factors))) * PASSES)
    return trial.cores, overlaps, weights


def _least_useful(grams: list[Array]) -> tuple[float, int, int, Array]:
    """(rise in squared error, core, column, its share in each other column), if that core alone makes up."""
    options = []
    for core, own in enumerate(grams):
        others = np.prod(grams[:core] + grams[core + 1 :], axis=0)
        # The small ridge makes a column that the others span free to drop.
        root = inverse(others + np.diag(1e-9 * others.diagonal() + 1e-200))
        rises = own.diagonal() / root.diagonal()
        column = int(rises.argmin())
        options.append((float(rises[column]), core, column, -root[column] / root[column, column]))
    return min(options, key=lambda option: option[0])


def _mixers(grams: list[Array], weights: Array, most: int, least_gain: float) -> list[Array] | None:
    """For each core, the matrix that makes its new columns from its old ones and then the candidates'.

    `grams` are those of the same columns. None if no candidate gains clearly more than a component.
    """
    rank = len(grams[0]) - len(weights)
    mixers, likeness = [np.eye(len(gram), rank) for gram in grams], np.prod(grams, axis=0)[rank:, rank:]
    for made in range(most):
        best = int(weights.argmax())
        rise, absorber, column, shares = _least_useful(
            [m.T @ g @ m for m, g in zip(mixers, grams, strict=True)]
        )
        if weights[best] ** 2 <= max(1.2 * rise, least_gain):
            return mixers if made else None
        mixers[absorber] += np.outer(mixers[absorber][:, column], shares)
        for mixer in mixers:
            mixer[:, column] = 0
            mixer[rank + best, column] = weights[best] ** (1 / len(mixers))
        weights = np.maximum(weights - weights[best] * likeness[best], 0)  # several may find one pattern
    return mixers


def _mixed(old: Core, candidates: Core, mixer: Array) -> Core:
    rank, mixer = mixer.shape[1], mixer.astype(old.values.dtype)
    rows = padded_zeros(len(old.values), rank, mixer.dtype)

    def fill(span: slice) -> None:
        rows[span, :rank] = old.matrix[span] @ mixer[:rank] + candidates.matrix[span] @ mixer[rank:]

    threads.each(fill, row_blocks(rows))
    return Core.from_padded(rows, (rank,), old.positions)


@dataclass(frozen=True)
class Exchange:
    """A move that tries so many `candidates`, and lets the `most` best of them replace components."""

    candidates: int = 8  # one cache line in float64, so that they cost what one would
    most: int = 1

    def __call__(self, parts: "Parts", state: "State") -> None:
        source, model = parts.objective.source, state.model
        if not len(seeds := _seeds(model, parts.objective.probe, self.candidates)):
            return
        candidates, overlaps, weights = _candidates(source, model, seeds)
        grams = [
            np.block(
                [[old.gram(model.group, len(across)), across], [across.T, new.gram(model.group, len(seeds))]]
            )
            for old, new, across in zip(model.cores, candidates, overlaps, strict=True)
        ]
        for core, mixer in enumerate(_mixers(grams, weights, self.most, 1e-10 * source.norm**2) or ()):
            model.cores[core] = _mixed(source.conformed(model, core), candidates[core], mixer)
