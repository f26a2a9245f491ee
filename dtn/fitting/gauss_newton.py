"""Damped Gauss-Newton steps for any network on a small array, on one process.

They move all the cores at once, and so cross the long flat valleys in which ALS crawls.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from dtn.arrays import Array
from dtn.fitting import cancelling
from dtn.networks.contraction import Operand, contract, primed
from dtn.networks.network import Network

MOST_STEPS = 40  # of one descent; those that end well seldom take more than 30
# Relative to the largest curvature, and to the share of the tensor that is not yet fitted.
FIRST_DAMPING = 1e-3
SETTLED = 1e-5  # a step that lowers the loss by a smaller share is a sign of a minimum
EXACT = 1e-24  # a smaller squared error, relative to the tensor's squared norm, is only rounding

Cores = list[Array]  # each with the axes of `Network.stored`


@dataclass(frozen=True)
class SmallProblem:
    """Least squares for `array`, the part of a tensor that lies in some basis of each mode."""

    network: Network
    array: Array
    outside: float  # the squared norm of the rest of the tensor
    free: list[Array]  # for each core, which of its entries may change
    nonnegative: list[int]  # cores
    deters_cancelling: bool

    @cached_property
    def squares(self) -> float:
        return float(np.vdot(self.array, self.array)) + self.outside

    @cached_property
    def _terms(self) -> list[str]:
        return [self.network.stored(core) for core in range(len(self.free))]

    def _operands(self, cores: Cores, but: int | None = None) -> list[Operand]:
        return [pair for number, pair in enumerate(zip(cores, self._terms, strict=True)) if number != but]

    def values(self, cores: Cores) -> Array:
        return contract(self._operands(cores), self.network.output)

    def residual(self, cores: Cores) -> Array:
        return self.array - self.values(cores)

    def _weight(self, error: float) -> float:
        return cancelling.weight_for(1 - math.sqrt((error + self.outside) / self.squares))

    def loss(self, cores: Cores, residual: Array) -> float:
        """The squared error within the basis, and the penalty."""
        error = float(np.vdot(residual, residual))
        if not self.deters_cancelling:
            return error
        grams = [core.T @ core for core in cores]
        return error + float(cancelling.column_ridges(grams, 0, self._weight(error)) @ grams[0].diagonal())

    def _mirrored(self, cores: Cores) -> list[list[Operand]]:
        """Each core times its mirror image, summed over its data mode."""
        pairs = []
        for number, (core, term) in enumerate(self._operands(cores)):
            bonds = self.network.bonds(number)
            both = [(core, term), (core, term.removesuffix(bonds) + primed(bonds))]
            pairs.append(
                [(contract(both, bonds + primed(bonds)), bonds + primed(bonds))] if term != bonds else both
            )
        return pairs

    def _curvature(self, cores: Cores) -> Array:
        """JᵀJ, for the Jacobian J of the model's values in all the cores' entries, without forming J."""
        network, terms, mirrored = self.network, self._terms, self._mirrored(cores)
        ends = np.cumsum([0, *(core.size for core in cores)])
        matrix = np.zeros((ends[-1], ends[-1]))

        def others(*removed: int) -> list[Operand]:
            return [each for number, pair in enumerate(mirrored) if number not in removed for each in pair]

        for a in range(len(cores)):
            bonds, width = network.bonds(a), network.width(a)
            gram = contract(others(a), bonds + primed(bonds)).reshape(width, width)
            for first in range(ends[a], ends[a + 1], width):
                matrix[first : first + width, first : first + width] = gram
        for a, b in combinations(range(len(cores)), 2):
            # The derivative in a's entries holds core b, and that in b's entries holds the mirror image of a.
            mode_a, mode_b = (terms[each].removesuffix(network.bonds(each)) for each in (a, b))
            crossed = [
                (cores[a], mode_a + primed(network.bonds(a))),
                (cores[b], primed(mode_b) + network.bonds(b)),
            ]
            block = contract([*others(a, b), *crossed], terms[a] + primed(terms[b]))
            rows, columns = slice(ends[a], ends[a + 1]), slice(ends[b], ends[b + 1])
            matrix[rows, columns] = block.reshape(cores[a].size, cores[b].size)
            matrix[columns, rows] = matrix[rows, columns].T
        return matrix

    def normal_equations(self, cores: Cores, residual: Array) -> tuple[Array, Array]:
        """The curvature and the downhill slope, in every entry of every core."""
        missed = (residual, self.network.output)
        slopes = [
            contract([missed, *self._operands(cores, but=n)], term) for n, term in enumerate(self._terms)
        ]
        matrix, slope = self._curvature(cores), _flat(slopes)
        if self.deters_cancelling:
            grams = [core.T @ core for core in cores]
            weight = self._weight(float(np.vdot(residual, residual)))
            ridges = _flat(
                [
                    np.tile(cancelling.column_ridges(grams, n, weight), len(core))
                    for n, core in enumerate(cores)
                ]
            )
            matrix[np.diag_indices(len(matrix))] += ridges
            slope -= ridges * _flat(cores)
        return matrix, slope

    def moved(self, cores: Cores, entries: Array, step: Array) -> Cores:
        values = _flat(cores)
        values[entries] += step
        pieces = np.split(values, np.cumsum([core.size for core in cores])[:-1])
        for number in self.nonnegative:
            np.maximum(pieces[number], 0, out=pieces[number])
        return [piece.reshape(core.shape) for piece, core in zip(pieces, cores, strict=True)]

    def movable(self, cores: Cores, slope: Array) -> Array:
        """The free entries, without the zeros that would have to go negative."""
        bound = _flat([(core <= 0) & (number in self.nonnegative) for number, core in enumerate(cores)])
        return np.flatnonzero(_flat(self.free) & ~(bound & (slope <= 0)))


def _flat(arrays: list[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays])


def descend(problem: SmallProblem, cores: Cores, most_steps: int) -> tuple[Cores, float, int]:
    """Levenberg-Marquardt: (the cores, their loss, the steps that were tried)."""
    residual = problem.residual(cores)
    loss = problem.loss(cores, residual)
    damping, growth = 0.0, 2.0
    steps = small_steps = 0
    is_new = True
    while steps < min(most_steps, MOST_STEPS) and small_steps < 2 and loss > EXACT * problem.squares:
        steps += 1
        if is_new:
            matrix, slope = problem.normal_equations(cores, residual)
            free = problem.movable(cores, slope)
            matrix, slope = matrix[np.ix_(free, free)], slope[free]
        if not (scale := matrix.diagonal().max(initial=0)) > 0:
            break
        # The model does not change along its gauges, so the matrix is singular without some damping.
        damping = max(damping or FIRST_DAMPING * scale * (loss / problem.squares), 1e-14 * scale)
        step = np.linalg.solve(matrix + damping * np.eye(len(free)), slope)
        trial = problem.moved(cores, free, step)
        with np.errstate(over="ignore", invalid="ignore"):  # such a step is turned down like any other
            trial_residual = problem.residual(trial)
            trial_loss = problem.loss(trial, trial_residual)
            expected = float(step @ (slope + damping * step))
        gain = loss - trial_loss
        small_steps = small_steps + 1 if max(gain, expected) < SETTLED * (loss + problem.outside / 100) else 0
        if is_new := gain > 0:
            cores, residual, loss = trial, trial_residual, trial_loss
            damping *= max(0.2, 1 - (2 * gain / expected - 1) ** 3)
            growth = 2.0
        else:
            damping *= growth
            growth *= 2
    return cores, loss, steps
