"""Exact leverage sampling for any network, one index after another.

With W Wᵀ the inverse Gram matrix, leverage is a mixture: pick a column w of W, then a row in proportion
to (M w)². An undrawn core matters only through its Gram matrix, so a few stand-in rows with the same
Gram matrix can take its place. The first pass draws a stand-in row for each core, from conditional laws
of the doubled network, which are small and the same on every process. The second swaps each stand-in for
a real row. With every other core at one row, that law is (row . z)², which a Gram tree draws in log steps.
"""

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, Operand, contract, plan, primed
from dtn.networks.design import Design
from dtn.networks.factorization import BATCH_ENTRIES
from dtn.networks.gram import stand_in
from dtn.parallel import memory, threads
from dtn.sampling import Drawn, Draws
from dtn.sampling.gram_tree import GramTree

CHOICE = "\u0a03"  # the letter that counts stand-in rows
ROUND_ENTRIES = 1 << 22  # numbers in the slices that a process holds for one core in one round


def _batched(batch: list[Operand], fixed: list[Operand], output: str, design: Design) -> Array:
    """Contract a batch, in pieces that stay in cache."""
    operands = [*batch, *fixed]
    sizes = {x: n for array, term in operands for x, n in zip(term, array.shape, strict=True)} | {BATCH: 256}
    largest = plan([term for _, term in operands], BATCH + output, sizes).largest
    memory.require(design.model.group, largest // 8, "sampling this network")

    def piece(span: slice) -> Array:
        return contract([*((array[span], term) for array, term in batch), *fixed], BATCH + output)

    most = max(1, BATCH_ENTRIES * 256 // max(largest, 256))
    return np.concatenate(threads.each(piece, threads.spans(len(batch[0][0]), most)))


def _pick(weights: Array, laws: Array, rng: np.random.Generator) -> Array:
    """One choice for each draw, from row `laws[draw]` of the weights."""
    running = np.cumsum(np.maximum(weights, 0), axis=1)
    shares = running / np.maximum(running[:, -1:], 1e-300) + np.arange(len(running))[:, None]
    passed = np.searchsorted(shares.ravel(), laws + rng.random(len(laws)) * (1 - 1e-9), "right")
    return np.minimum(passed - laws * weights.shape[1], weights.shape[1] - 1)


def _draw_round(
    design: Design, root: Array, masses: Array, count: int, rng: np.random.Generator
) -> tuple[list[Drawn], Array]:
    model, network = design.model, design.model.network
    with_mode = [core for core in design.cores if network.modes(core)]
    fixed = [(model.cores[c].values, network.bonds(c)) for c in design.cores if c not in with_mode]

    def batch(matrix: Array, bonds: str, letter: str = BATCH) -> Operand:
        return matrix.reshape(len(matrix), *network.bond_shape(bonds)), letter + bonds

    def doubled(operands: list[Operand]) -> list[Operand]:
        return [
            *operands,
            *((array, primed(term).replace(primed(CHOICE), CHOICE)) for array, term in operands),
        ]

    prefixes = _pick(masses[None], np.zeros(count, np.int64), rng)
    column, slices = batch(root.T[prefixes], design.bonds), dict[int, Operand]()
    for done, core in enumerate(with_mode[:-1], 1):
        rows = stand_in(model.cores[core].gram(model.group, network.width(core)))
        # Draws that agree so far share their conditional law.
        _, first, laws = np.unique(prefixes, return_index=True, return_inverse=True)
        chosen = [(array[first], term) for array, term in (column, *slices.values())]
        undrawn = [operand for other in with_mode[done:] for operand in model.gram(other)]
        rest = doubled([*fixed, batch(rows, network.bonds(core), CHOICE)]) + undrawn
        picked = _pick(_batched(doubled(chosen), rest, CHOICE, design), laws, rng)
        slices[core], prefixes = batch(rows[picked], network.bonds(core)), laws * len(rows) + picked

    by_mode = {}
    for core in reversed(with_mode):
        others = [operand for other, operand in slices.items() if other != core]
        vectors = _batched([column, *others], fixed, network.bonds(core), design)
        tree, width = GramTree.of(model.cores[core], model.group), network.width(core)
        by_mode[network.modes(core)[0]] = drawn = tree.draw(vectors.reshape(count, width), rng)
        slices[core] = batch(drawn.matrix[drawn.rows, :width], network.bonds(core))
    whitened = design.contracted(slices, count) @ root
    return [by_mode[mode] for mode in design.modes], np.einsum("tk,tk->t", whitened, whitened) / masses.sum()


def draw(design: Design, root: Array, count: int, rng: np.random.Generator) -> Draws:
    """Rows m in proportion to ‖m root‖², which is their leverage if `root` whitens the design."""
    masses = np.einsum("rk,rk->k", root, design.gram_matrix @ root)
    widest = max(design.width, *(factor.matrix.shape[1] for factor in design.factors))
    rounds = design.model.group.max(1 + count * widest // ROUND_ENTRIES)
    counts = np.diff(np.arange(rounds + 1) * count // rounds)
    return Draws.from_rounds([_draw_round(design, root, masses, int(n), rng) for n in counts])
