"""Leaving swamps and local minima: Gauss-Newton steps and fresh starts on a compressed copy of the tensor.

Each mode's basis spans its leading singular vectors and the present core. So the copy is small, holds the
present model exactly, and holds any model that fits exactly. Every process makes every call.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import TYPE_CHECKING

import numpy as np

from dtn.arrays import padded_copy
from dtn.fitting.gauss_newton import EXACT, Cores, SmallProblem, descend
from dtn.fitting.roles import Roles
from dtn.fitting.schedules.exact import NEARLY_EXACT
from dtn.fitting.spectral import svd
from dtn.fitting.spectral.subspaces import Cut
from dtn.layouts import DenseSource, Source, SparseSource
from dtn.layouts.known import KnownSource
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.families.general import Masks
from dtn.networks.network import Network
from dtn.parallel.tall_qr import tall_qr
from dtn.tensors.dense import DenseTensor

if TYPE_CHECKING:
    from dtn.fitting.parts import Parts, State

BUDGET = 0.6e9  # nanoseconds of one core for a search, as `step_cost` counts them
FEWEST_STEPS = 25  # a budget that pays for fewer is not worth the compression
MOST_MODES = 8
SMALL_ENTRIES = 1 << 20  # with the zeros, but without the empty slices
MOST_STARTS = 12
AGREEING = 3  # descents that end at the least loss, after which no other start is tried


def _sides(network: Network, sizes: Sequence[int], nonnegative: Sequence[int]) -> list[int]:
    """The sizes of the compressed tensor. A basis would hide the signs, so a nonnegative mode stays whole."""
    cores = map(network.core_of, range(len(sizes)))
    return [
        size if core in nonnegative else min(size, 2 * network.width(core))
        for core, size in zip(cores, sizes, strict=True)
    ]


def step_cost(network: Network, sides: Sequence[int]) -> float:
    """Nanoseconds for one step on a compressed tensor of these sizes."""
    cores = range(len(network.terms))
    widths = [float(network.width(core)) for core in cores]
    unknowns = sum(
        width * math.prod(sides[mode] for mode in network.modes(core))
        for core, width in zip(cores, widths, strict=True)
    )
    entries = math.prod(map(float, sides))
    return (
        3e4 * len(cores) ** 3
        + len(cores) * entries * (3 + max(widths) / 8)
        + unknowns**2 * (10 + unknowns / 50)
    )


def search_below(source: Source, network: Network, nonnegative: Sequence[int]) -> float:
    """The relative error below which a fit is worth a search.

    A small tensor always is. A large one is only if it is fitted so well that a baseline may hide its signal.
    """
    if not isinstance(source, SparseSource | DenseSource) or len(source.sizes) > MOST_MODES:
        return 0.0
    if FEWEST_STEPS * step_cost(network, _sides(network, source.sizes, nonnegative)) > BUDGET:
        return 0.0
    return math.inf if math.prod(source.sizes) <= SMALL_ENTRIES else NEARLY_EXACT


def _completed(source: KnownSource, model: Factorization, holds_out: bool) -> Source:
    """The known entries, and the model's values at the others. A better fit to this fits them better."""
    values, known = np.zeros((2, *model.shape))
    for part in source.fitted_parts(holds_out):
        values[tuple(part.columns)] = part.x.values
        known[tuple(part.columns)] = 1
    whole = np.where(model.group.sum(known) > 0, model.group.sum(values), model.to_dense())
    return DenseSource(
        DenseTensor.from_whole(whole, model.axes, model.group), [[n] for n in range(whole.ndim)]
    )


def _basis(source: Source, model: Factorization, mode: int, side: int, seed: int) -> Core:
    """Its first vector is the mode's leading singular vector."""
    own = source.conformed(model, model.network.core_of(mode))
    leading = svd.mode_vectors(source, mode, Cut(own.matrix.shape[1], quick=True, seed=seed + mode))
    spanned = np.hstack([leading.at(source.positions[mode]).values, own.matrix])
    return Core(np.ascontiguousarray(tall_qr(source.group, spanned)[0][:, :side]), own.positions)


def _identity(source: Source, mode: int) -> Core:
    owned = source.positions[mode]
    return Core(1.0 * (owned[:, None] == np.sort(source.group.concatenate(owned))), owned)


def _fresh_starts(problem: SmallProblem, present: Cores, rng: np.random.Generator) -> Iterator[Cores]:
    """Random cores. In every other start, one term is the leading singular vectors and the rest avoid them.

    A large baseline then sits in that term alone. Shared among all, it would hide the signal from them.
    """
    network, corner = problem.network, float(problem.array.flat[0])
    depth = sum(bool(mask.flat[0]) for mask in problem.free)  # the free factors in one term
    for number in count():
        apart = number % 2 == 0 and not problem.nonnegative
        cores = [rng.standard_normal(core.shape) for core in present]
        for core, values in enumerate(cores):
            if core in problem.nonnegative:
                np.abs(values, out=values)
            elif network.modes(core):
                values[network.width(core) :] *= 0.1  # these directions came from the present model
                values[0] *= not apart
        size = math.sqrt(max(problem.squares - apart * corner**2, EXACT * problem.squares))
        scale = (size / (np.linalg.norm(problem.values(_with_held(problem, cores, present))) or 1)) ** (
            1 / depth
        )
        cores = [scale * values for values in cores]
        if apart:
            for core, values in enumerate(cores):
                values.reshape(-1, network.width(core))[:, 0] = 0
                values.flat[0] = 1
            cores = _with_held(problem, cores, present)
            needed = corner / math.prod(values.flat[0] for values in cores)
            free = [values for values, mask in zip(cores, problem.free, strict=True) if mask.flat[0]]
            for values in free:
                values.flat[0] = abs(needed) ** (1 / depth)
            free[0].flat[0] *= np.sign(needed)
        yield _with_held(problem, cores, present)


def _with_held(problem: SmallProblem, cores: Cores, present: Cores) -> Cores:
    return [np.where(free, new, old) for free, new, old in zip(problem.free, cores, present, strict=True)]


def _best_of_starts(problem: SmallProblem, present: Cores, others: Iterable[Cores], steps: int) -> Cores:
    best, least, used = descend(problem, present, max(FEWEST_STEPS, steps // 3))
    agreeing = 1
    for start in others:
        if least <= EXACT * problem.squares or agreeing >= AGREEING or used >= steps:
            break
        cores, loss, more = descend(problem, start, max(FEWEST_STEPS, steps - used))
        used += more
        margin = 1e-3 * least + 1e-5 * problem.outside
        if loss < least - margin:
            best, least, agreeing = cores, loss, 1
        elif loss < least + margin:
            agreeing += 1
    return best


@dataclass(frozen=True)
class _Compressed:
    """A basis of each mode, and so a small form of the tensor and of any model."""

    source: Source
    bases: list[Core]

    def shrunk(self, model: Factorization) -> Cores:
        cores = [
            self.source.conformed(model, core).values.astype(np.float64) for core in range(len(model.cores))
        ]
        for mode, basis in enumerate(self.bases):
            core = model.network.core_of(mode)
            cores[core] = model.group.sum(np.tensordot(basis.values, cores[core], (0, 0)))
        return cores

    def expanded(self, model: Factorization, cores: Cores, held: Masks) -> Factorization:
        whole = [Core(values) for values in cores]
        for mode, basis in enumerate(self.bases):
            values = cores[core := model.network.core_of(mode)]
            rows = basis.values @ values.reshape(len(values), -1)
            if core in held:
                rows[:, held[core]] = 1
            whole[core] = Core.from_padded(padded_copy(rows), values.shape[1:], basis.positions)
        return replace(model, cores=whole)


@dataclass(frozen=True)
class Search:
    """A move that never raises the loss. With `restarts`, it also tries other starts."""

    restarts: bool
    deters_cancelling: bool
    holds_out: bool

    def __call__(self, parts: "Parts", state: "State") -> None:
        source, roles, seed = parts.objective.source, parts.objective.roles, parts.objective.seed
        if isinstance(source, KnownSource):
            source = _completed(source, state.model, self.holds_out)
        hints = []
        if (
            roles.nonnegative and self.restarts
        ):  # without the signs a search is cheaper, and often ends nearby
            signed = self._searched(source, state.model, replace(roles, nonnegative=[]), seed, [])
            hints.append(
                replace(signed, cores=[replace(core, values=abs(core.values)) for core in signed.cores])
            )
        state.model = self._searched(source, state.model, roles, seed, hints)

    def _searched(
        self, source: Source, model: Factorization, roles: Roles, seed: int, hints: list[Factorization]
    ) -> Factorization:
        network, nonnegative = model.network, roles.nonnegative
        sides = _sides(network, source.sizes, nonnegative)
        bases = [
            _identity(source, mode)
            if network.core_of(mode) in nonnegative
            else _basis(source, model, mode, side, seed)
            for mode, side in enumerate(sides)
        ]
        compressed, array = _Compressed(source, bases), svd.tucker_from_factors(source, bases)[0].values
        cores, *hinted = map(compressed.shrunk, [model, *hints])
        outside = source.norm**2 - float(np.vdot(array, array))
        outside *= outside > 1e-14 * source.norm**2  # less is the rounding of that difference
        if model.group.process == 0:
            free = [
                np.broadcast_to(~roles.ones.get(n, np.False_), core.shape) for n, core in enumerate(cores)
            ]
            problem = SmallProblem(network, array, outside, free, nonnegative, self.deters_cancelling)
            fresh = islice(
                _fresh_starts(problem, cores, np.random.default_rng(seed)), MOST_STARTS * self.restarts
            )
            steps = int(BUDGET / step_cost(network, sides)) * self.restarts
            cores = _best_of_starts(problem, cores, chain(hinted, fresh), steps)
        return compressed.expanded(model, model.group.broadcast(cores), roles.ones)
