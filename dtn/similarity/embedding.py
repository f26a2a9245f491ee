"""Short vectors with the inner products of a model's substructures, for any network."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import NamedTuple, TypeVar

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, Plan, contract, plan
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.parallel import memory, threads
from dtn.similarity.fixed import FixedCore, fixed_core
from dtn.similarity.reduction import basis_letter, basis_letters, letter_sizes, reduced, shortened
from dtn.similarity.slabs import Slabs
from dtn.similarity.summaries import column_norms, summarise

T = TypeVar("T")

NOISE = 2.0**-45  # 128 rounding errors of float64
_FIRST_ROW_LETTER = 0x0B00
_CACHED_ENTRIES = 1 << 18
_SAFE_EXPONENT = 100  # a model whose size is within 2 to this power of 1 needs no scaling


class Vectors(NamedTuple):
    """Embedded entities. One that the model holds as zero, or as rounding noise, is not `live`."""

    values: Array
    norms: Array
    live: Array

    def at(self, index: Array | slice) -> "Vectors":
        if isinstance(index, slice):
            return Vectors(*(array[index] for array in self))
        return Vectors(*(array.take(index, axis=0) for array in self))

    @staticmethod
    def joined(parts: Sequence["Vectors"]) -> "Vectors":
        return Vectors(*map(np.concatenate, zip(*parts, strict=True)))


def emptiness(centred: bool) -> str:
    """What an entity is that is not live, for a message."""
    return "zero or constant" if centred else "zero"


def _magnitude(model: Factorization, slabs: Slabs) -> tuple[float, int]:
    """The norm that the model would have if its terms were orthogonal, as a fraction and a power of two.

    Rounding errors follow this, however much the terms cancel.
    """
    network, group = model.network, model.group
    operands = [(core.values, network.bonds(k)) for k, core in enumerate(model.cores)]
    for k, summary in enumerate(summarise(model)):
        if network.modes(k):
            operands[k] = column_norms(summary).reshape(network.bond_shape(network.bonds(k))), operands[k][1]
    largest = [max(array.max(initial=0), -array.min(initial=0)) for array, _ in slabs.mine(operands)]
    powers, total = np.frexp(group.max(np.array(largest, np.float64)))[1].tolist(), 0.0
    for piece in slabs.pieces(operands):
        scaled = zip(piece, powers, strict=True)
        squares = [(np.ldexp(array, -power, dtype=np.float64) ** 2, term) for (array, term), power in scaled]
        total += float(contract(squares, ""))
    fraction, power = math.frexp(math.sqrt(group.sum(total) if slabs.splits(operands) else total))
    return fraction, sum(powers) + power


def _noise(model: Factorization) -> float:
    """The rows of CP's factors are found one by one. Other models mix them, in their own precision."""
    if model.kind in ("cp", "pitf"):
        return NOISE
    return max(NOISE, *(float(np.finfo(core.values.dtype).eps) for core in model.cores))


def _leading(terms: list[str], sizes: dict[str, int], entries: int) -> int:
    """How many fixed cores' rows to multiply out before they meet a shared core with so many entries.

    Its matrix product is then nearly square, so arithmetic bounds it, and not memory.
    """
    widths = [math.prod(sizes[letter] for letter in set(letters)) for letters in accumulate(terms)]
    enough = next((width for width in widths if width * width >= entries), widths[-1])
    return sum(width <= enough for width in widths)


class Embedding:
    """The substructures with `modes` fixed, less their means if `centred`, divided by 2 ** `exponent`.

    Each core without a fixed mode is replaced by its summary, and what is left is contracted.
    Every process makes every call, with the same arguments, unless it says otherwise.
    """

    def __init__(self, model: Factorization, modes: tuple[int, ...], centred: bool) -> None:
        network, cores = model.network, range(len(model.cores))
        self.group, self.centred = model.group, centred
        self.fixed = [fixed_core(model, k, modes) for k in cores if set(network.modes(k)) & set(modes)]
        self.shared = [(model.cores[k].values, network.bonds(k)) for k in cores if not network.modes(k)]
        self.slabs = Slabs(self.shared, model.group)
        for k, summary in enumerate(summarise(model)):
            if network.modes(k) and not set(network.modes(k)) & set(modes):
                rows, bonds = summary if centred else shortened(iter([summary]), False), network.bonds(k)
                self.shared.append((rows.reshape(-1, *network.bond_shape(bonds)), basis_letter(k) + bonds))
        outside = "".join(core.letters for core in self.fixed)
        self.shared = sorted(
            reduced(self.shared, outside, centred, self.slabs), key=lambda item: -item[0].size
        )
        self._largest = self.shared[0][0].size if self.shared else 0

        fraction, exponent = _magnitude(model, self.slabs)
        self.exponent = max(-1000, min(exponent, 1000)) if abs(exponent) > _SAFE_EXPONENT else 0
        if self.exponent:
            self.shared.append((np.array(2.0**-self.exponent), ""))
        self.noise_norm = _noise(model) * math.ldexp(fraction, exponent - self.exponent)

        fixed_terms, sizes = [BATCH + core.letters for core in self.fixed], letter_sizes(self.shared)
        for core in self.fixed:
            sizes |= dict(zip(core.letters, core.row_shape, strict=True))
        self._leading = _leading([core.letters for core in self.fixed], sizes, self._largest)
        terms, sizes[BATCH] = self._ordered(fixed_terms, [term for _, term in self.shared]), 1024
        self._sizes = sizes
        self.basis = basis_letters("".join(terms))
        self.length = math.prod(sizes[letter] for letter in self.basis)
        # The most numbers that one key needs at any step.
        self.widest = max(
            self.length,
            plan(terms, BATCH + self.basis, sizes).largest // 1024,
            *(math.prod(core.core.values.shape[1:]) for core in self.fixed),
        )
        with self.group.agreed():
            what = f"an embedding of {self.length:,} numbers"
            memory.require(self.group, 64 * self.widest, what, "fix modes that are neighbours in the network")

    def _ordered(self, fixed: list[T], shared: list[T]) -> list[T]:
        """An order to contract in, which the planner weighs against its own."""
        return [*fixed[: self._leading], *shared[:1], *fixed[self._leading :], *shared[1:]]

    def _vectors(self, values: Array, shares: Callable[[], Sequence[Array]]) -> Vectors:
        """`shares` gives those of each fixed core's rows, in shapes that broadcast over the entities."""
        values = np.ascontiguousarray(values).reshape(-1, self.length)
        if self.centred:
            values[:, 0] = 0  # the coordinate along the constant vector
        norms = np.sqrt(np.einsum("ij,ij->i", values, values))
        live = norms > self.noise_norm
        if len(self.fixed) > 1 and not live.all():
            # Light rows make a light entity, which is noise only if one noisy row could account for it.
            parts = shares()
            least, product = reduce(np.minimum, parts).ravel(), reduce(np.multiply, parts).ravel()
            live |= norms * least > self.noise_norm * product
        return Vectors(values, norms, live)

    def _embedded(self, keys: Array) -> Vectors:
        rows = [core.rows(keys) for core in self.fixed]
        operands = [(part, BATCH + core.letters) for core, part in zip(self.fixed, rows, strict=True)]
        values = self.slabs.contract(self._ordered(operands, self.shared), BATCH + self.basis)
        return self._vectors(values, lambda: list(map(FixedCore.shares, self.fixed, rows)))

    def map(self, work: Callable[..., T], *keys: Array) -> list[T]:
        """`work` on the vectors of each of the equally long `keys`, a bounded batch at a time."""
        # A batch fits the cache, unless it has to pay for a pass over a large core.
        entries = max(_CACHED_ENTRIES, min(self._largest // 2, 8 * BATCH_ENTRIES))

        def batch(span: slice) -> T:
            count = span.stop - span.start
            vectors = self._embedded(np.concatenate([part[span] for part in keys]))
            return work(*(vectors.at(slice(k * count, (k + 1) * count)) for k in range(len(keys))))

        spans = threads.spans(len(keys[0]), entries // (self.widest * len(keys)))
        return threads.each(batch, spans) if self.group.size == 1 else [batch(span) for span in spans]

    def vectors(self, keys: Array) -> Vectors:
        with self.group.agreed():
            what = f"embedding {len(keys):,} keys in {self.length:,} numbers each"
            memory.require(self.group, 16 * len(keys) * self.length, what, "pass fewer at a time")
        return Vectors.joined(self.map(lambda vectors: vectors, keys))

    def _grid_terms(self, order: Sequence[int]) -> tuple[list[str], str]:
        """The terms of the fixed cores in this order, each with its own letter for rows, and the output."""
        rows = [chr(_FIRST_ROW_LETTER + k) for k in order]
        terms = [row + self.fixed[k].letters for row, k in zip(rows, order, strict=True)]
        return terms, "".join(rows) + self.basis

    def grid_plan(self, order: Sequence[int], counts: Sequence[int]) -> Plan:
        """What `grid` costs for so many rows of each core. Not collective."""
        terms, output = self._grid_terms(order)
        sizes = self._sizes | dict(zip(output, counts, strict=False))
        return plan(terms + [term for _, term in self.shared], output, sizes)

    def grid(self, order: Sequence[int], rows: Sequence[Array]) -> Vectors:
        """Every choice of one row from each of `rows`, which are of the cores in `order`. Not collective."""
        terms, output = self._grid_terms(order)
        operands = [(np.asarray(part, np.float64), term) for part, term in zip(rows, terms, strict=True)]

        def shares() -> Sequence[Array]:
            return np.ix_(*(self.fixed[k].shares(part) for k, part in zip(order, rows, strict=True)))

        return self._vectors(contract(operands + self.shared, output), shares)
