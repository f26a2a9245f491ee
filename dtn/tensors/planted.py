"""Sparse tensors with a known CP model: each component is the full outer product of sparse columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.parallel import memory, threads
from dtn.parallel.group import Group
from dtn.parallel.routing import fingerprints, fractions, scramble
from dtn.tensors.axes import Axis, plain_axes
from dtn.tensors.entries import position_type
from dtn.tensors.sparse import SparseTensor

MAX_RANK = 100_000
PROBES = 4096  # entries drawn to estimate how much the components overlap


@dataclass(frozen=True)
class Component:
    """`weight` times the outer product of unit columns; column n has `values[n]` at `rows[n]`."""

    weight: float
    rows: list[Array]
    values: list[Array]

    @property
    def volume(self) -> int:
        return math.prod(map(len, self.rows))


def planted(
    shape: Sequence[int],
    rank: int,
    nnz: int,
    *,
    noise: float = 0.1,
    skew: float = 1.0,
    heaviest: float = 0.0,
    seed: int = 0,
    first_label: int = 0,
    group: Group,
) -> tuple[SparseTensor, list[Component]]:
    """The tensor, and its components by falling weight; `dtn.generate` describes the arguments.

    Every process makes this call, draws the same columns, and makes its share of their products.
    """
    axes = plain_axes(shape, first_label)
    shape = [axis.size for axis in axes]
    _check(shape, rank, nnz, noise, skew, heaviest, seed)
    with group.agreed():
        needed = 3 * (8 + 4 * len(shape)) * nnz / group.size
        memory.require(group, needed, f"a tensor of {nnz} nonzeros", "use more machines")
    random = np.random.default_rng([seed, 0])
    supports = _supports(shape, rank, nnz, skew, heaviest, seed)
    weights = np.sort(random.uniform(1, 2, rank))[::-1] * math.sqrt(nnz / rank)
    components = []
    for weight, rows in zip(weights.tolist(), supports, strict=True):
        columns = [0.1 + random.exponential(size=len(positions)) for positions in rows]
        components.append(Component(weight, rows, [c / math.sqrt(math.fsum(c * c)) for c in columns]))
    x = SparseTensor.from_entries(*_products(components, axes, group), axes, group)
    if noise:

        def disturb(span: slice) -> None:
            x.values[span] *= 1 + noise * _normal([column[span] for column in x.columns], seed)

        with threads.using(group.cores):
            threads.each(disturb, threads.spans(len(x.values), 1 << 16))
    return SparseTensor.from_sorted(x.columns, x.values, axes, group), components


def _check(
    shape: list[int], rank: int, nnz: int, noise: float, skew: float, heaviest: float, seed: int
) -> None:
    for name, count, least, most in (
        ("rank", rank, 1, MAX_RANK),
        ("nnz", nnz, rank, min(math.prod(shape), 2**53)),
        ("seed", seed, 0, 2**63 - 1),
    ):
        if not isinstance(count, int | np.integer) or not least <= count <= most:
            raise InputError(f"{name} must be a whole number from {least} to {most}, not {count}")
    for name, value, limit in (("noise", noise, 1000), ("skew", skew, 10), ("heaviest", heaviest, 1)):
        if not 0 <= value < limit:
            raise InputError(f"{name} must be at least 0 and less than {limit}, not {value}")
    if heaviest and min(rank, shape[0]) < 2:
        raise InputError("a heavy slice needs a rank of at least 2, and at least 2 slices in the first mode")
    if heaviest * nnz > (room := math.prod(shape[1:])):
        raise InputError(
            f"the heaviest slice would hold {heaviest * nnz:.0f} nonzeros, but has room for {room}"
        )


def _supports(
    shape: list[int], rank: int, nnz: int, skew: float, heaviest: float, seed: int
) -> list[list[Array]]:
    """The rows of every column. A heavy slice is the last component, and no other touches it."""
    if not heaviest:
        return _covering(shape, rank, nnz, skew, seed)
    light = _covering([shape[0] - 1, *shape[1:]], rank - 1, nnz * (1 - heaviest), skew, seed)
    heavy = _covering([1, *shape[1:]], 1, nnz * heaviest, skew, seed + 1)
    return [[rows[0] + 1, *rows[1:]] for rows in light] + heavy


def _covering(shape: list[int], rank: int, nnz: float, skew: float, seed: int) -> list[list[Array]]:
    """Supports that together cover about `nnz` entries, though they overlap."""
    volume, tries = nnz / rank, []
    for _ in range(8):
        random = np.random.default_rng([seed, 1])
        # Long and short sides give many light slices and a few heavy ones, even at a low rank.
        stretches = 1 + 0.6 * min(skew, 1) * random.uniform(-1, 1, (rank, len(shape)))
        sides = [_sides(shape, volume, stretch) for stretch in stretches.tolist()]
        supports = [[_rows(n, k, skew, random) for n, k in zip(shape, side, strict=True)] for side in sides]
        ratio = nnz / _union(supports, random)
        tries.append((abs(math.log(ratio)), supports))
        if abs(ratio - 1) < 0.01:
            break
        volume *= ratio
    return min(tries, key=lambda attempt: attempt[0])[1]


def _sides(shape: list[int], volume: float, stretch: list[float]) -> list[int]:
    """Sizes within `shape` whose product is about `volume`. The longest, set last, absorbs the rounding."""
    shares = [math.log(size) * factor + 1e-9 for size, factor in zip(shape, stretch, strict=True)]
    order, sides = sorted(range(len(shape)), key=shares.__getitem__), [1] * len(shape)
    for step, mode in enumerate(order):
        wanted = volume ** (shares[mode] / sum(shares[n] for n in order[step:]))
        least = math.ceil(volume / math.prod(float(shape[n]) for n in order[step + 1 :]) - 0.5)
        sides[mode] = min(shape[mode], max(1, round(wanted), least))
        volume /= sides[mode]
    return sides


def _rows(size: int, count: int, skew: float, random: np.random.Generator) -> Array:
    """Distinct ascending rows, of density about (row + 1) ** -skew, at a cost that ignores `size`."""
    room, quantiles = min(size - count, 2**62), np.sort(random.random(count))
    if abs(skew - 1) < 1e-6:
        draws = (room + 2.0) ** quantiles
    else:
        draws = (1 + quantiles * ((room + 2.0) ** (1 - skew) - 1)) ** (1 / (1 - skew))
    return np.clip(draws.astype(np.int64) - 1, 0, room) + np.arange(count)


def _union(supports: list[list[Array]], random: np.random.Generator) -> float:
    """An estimate of the entries covered: a probe that lies in m supports counts 1 / m."""
    volumes = np.array([math.prod(map(len, rows)) for rows in supports], np.float64)
    homes = list(zip(supports, random.multinomial(PROBES, volumes / volumes.sum()), strict=True))
    probes = [
        np.concatenate([random.choice(rows[mode], count) for rows, count in homes if count])
        for mode in range(len(supports[0]))
    ]
    covers = np.zeros(PROBES)
    for rows in supports:
        inside = np.arange(PROBES)
        for positions, probe in zip(rows, probes, strict=True):
            nearest = positions.take(positions.searchsorted(probe[inside]), mode="clip")
            inside = inside[nearest == probe[inside]]
        covers[inside] += 1
    return float(volumes.sum() * np.mean(1 / covers))


def _products(components: list[Component], axes: Sequence[Axis], group: Group) -> tuple[list[Array], Array]:
    """This process's share of the components' entries, laid end to end."""
    mine = group.share(sum(component.volume for component in components))
    with group.agreed():
        memory.require(group, 3 * (8 + 4 * len(axes)) * len(mine), "a tensor of such overlapping components")
    columns: list[Array] = [np.empty(len(mine), position_type(axis.size)) for axis in axes]
    values = np.empty(len(mine))
    # Multiples of this step add exactly, so overlaps sum alike on any number of processes.
    largest = sum(c.weight * math.prod(column.max() for column in c.values) for c in components)
    step = 2.0 ** (math.ceil(math.log2(largest)) - 51)

    def fill(task: tuple[Component, int, range]) -> None:
        component, start, entries = task
        span = slice(entries.start - mine.start, entries.stop - mine.start)
        picks = np.unravel_index(
            np.arange(entries.start, entries.stop) - start, list(map(len, component.rows))
        )
        product = np.full(len(entries), component.weight / step)
        for column, pick, rows, factor in zip(columns, picks, component.rows, component.values, strict=True):
            column[span] = rows[pick]
            product *= factor[pick]
        values[span] = np.ceil(product) * step

    tasks, start = [], 0
    for component in components:
        if entries := range(max(start, mine.start), min(start + component.volume, mine.stop)):
            tasks += [(component, start, entries[span]) for span in threads.spans(len(entries), 1 << 16)]
        start += component.volume
    with threads.using(group.cores):
        threads.each(fill, tasks)
    return columns, values


def _normal(columns: list[Array], seed: int) -> Array:
    """A standard normal number that depends only on the coordinates and the seed (Box and Muller)."""
    first = fingerprints(columns, seed)
    radius, angle = fractions(first), fractions(scramble(first))
    return np.sqrt(-2 * np.log(1 - radius)) * np.cos(2 * np.pi * angle)
