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
UNTANGLING_SWEEPS = 8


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
        rows, others = padded[:, :count], _others(overlaps, core)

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


def _inverse(gram: Array) -> Array:
    """The small ridge makes a column that the others span free to drop."""
    return inverse(gram + np.diag(1e-9 * gram.diagonal() + 1e-200))


def _others(matrices: list[Array], core: int) -> Array:
    return np.prod(matrices[:core] + matrices[core + 1 :], axis=0)


def _without(grams: list[Array], column: int, first: int, solves: int) -> tuple[float, list[Array]]:
    """The other components take over a column's work, by ALS within the model's own columns.

    Returns the rise in squared error, and for each core the matrix that makes its new columns from its old.
    """
    kept = np.delete(np.eye(len(grams[0])), column, axis=1)
    mixers, across = [kept] * len(grams), [gram @ kept for gram in grams]
    own = [kept.T @ each for each in across]
    for step in range(solves):
        core = (first + step) % len(grams)
        mixers[core] = _others(across, core) @ _inverse(_others(own, core))
        across[core] = grams[core] @ mixers[core]
        own[core] = mixers[core].T @ across[core]
    rise = np.prod(grams, axis=0).sum() - 2 * np.prod(across, axis=0).sum() + np.prod(own, axis=0).sum()
    return float(rise), [np.insert(mixer, column, 0, axis=1) for mixer in mixers]


def _dropping(grams: list[Array], limit: float, suspects: int) -> tuple[int, list[Array]] | None:
    """A column whose loss raises the squared error by less than `limit`, and its mixers from `_without`."""
    # What each column is worth if one core alone makes up for it.
    rises = np.array(
        [own.diagonal() / _inverse(_others(grams, core)).diagonal() for core, own in enumerate(grams)]
    )
    cores, least = rises.argmin(axis=0), rises.min(axis=0)
    if least[column := int(least.argmin())] < limit:
        return column, _without(grams, column, cores[column], 1)[1]
    # A spare component can be so entangled with others that only all the cores together can do without it.
    for column in np.argsort(least / (np.prod(grams, axis=0).diagonal() + 1e-200))[:suspects].tolist():
        rise, mixers = _without(grams, column, cores[column], UNTANGLING_SWEEPS * len(grams))
        if rise < limit:
            return column, mixers
    return None


def _mixers(grams: list[Array], weights: Array, most: int, least_gain: float) -> list[Array] | None:
    """For each core, the matrix that makes its new columns from its old ones and then the candidates'.

    `grams` are those of the same columns. None if no candidate gains clearly more than a component.
    """
    rank = len(grams[0]) - len(weights)
    mixers, likeness = [np.eye(len(gram), rank) for gram in grams], np.prod(grams, axis=0)[rank:, rank:]
    for made in range(most):
        best = int(weights.argmax())
        present = [mixer.T @ gram @ mixer for mixer, gram in zip(mixers, grams, strict=True)]
        worth = weights[best] ** 2
        if worth <= least_gain or not (dropped := _dropping(present, worth / 1.2, most // 2)):
            return mixers if made else None
        column, changes = dropped
        mixers = [mixer @ change for mixer, change in zip(mixers, changes, strict=True)]
        for mixer in mixers:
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
