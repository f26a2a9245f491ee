"""Malik's sampler for CP and rings: leverage, with the Gram matrix estimated from a recursive sketch."""

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, Operand, contract, only
from dtn.networks.design import Design
from dtn.networks.gram import whitener
from dtn.parallel.routing import part_of, scramble
from dtn.sampling import Draws, sequential

SKETCH_ROWS = 4096  # at least; the paper has 1,000 to 10,000


def _count_sketch(rows: Array, positions: Array, size: int, rng: np.random.Generator) -> Array:
    """Each row is added to a random bucket, with a random sign."""
    hashes = scramble(positions, int(rng.integers(2**63)))
    sketched = np.zeros((size, *rows.shape[1:]))
    np.add.at(sketched, part_of(hashes, size), (rows.T * (1 - 2.0 * (hashes & np.uint64(1)))).T)
    return sketched


def recursive_sketch(design: Design, size: int, seed: int) -> Array:
    """(size, width): CountSketch at the leaves of a binary tree, and TensorSketch at its nodes.

    Every process makes this call, with the same seed.
    """
    model, rng, nodes = design.model, np.random.default_rng(seed), list[Operand]()
    removed = min(set(range(len(model.cores))) - set(design.cores))
    for number in sorted(design.cores, key=lambda core: (core - removed) % len(model.cores)):
        core = model.cores[number]
        assert core.positions is not None
        leaf = model.group.sum(_count_sketch(core.values, core.positions, size, rng))
        nodes.append((leaf, BATCH + model.network.bonds(number)))

    def joined(first: int) -> Operand:
        pair, others = nodes[first : first + 2], nodes[:first] + nodes[first + 2 :]
        needed = BATCH + design.bonds + "".join(term for _, term in others)
        kept = only(dict.fromkeys("".join(term for _, term in pair)), needed)
        spectra = [(np.fft.rfft(_count_sketch(a, np.arange(size), size, rng), axis=0), t) for a, t in pair]
        return np.fft.irfft(contract(spectra, kept), size, axis=0), kept

    while len(nodes) > 1:
        nodes = [joined(first) for first in range(0, len(nodes), 2)]
    return contract(nodes, BATCH + design.bonds).reshape(size, design.width)


def estimated(design: Design, count: int, rng: np.random.Generator) -> Draws:
    """Rows m in proportion to m (SᵀS)⁺ mᵀ, for a fresh sketch S of the design matrix."""
    seed = design.model.group.broadcast(int(rng.integers(2**63)))
    sketched = recursive_sketch(design, max(SKETCH_ROWS, 16 * design.width), seed)
    return sequential.draw(design, whitener(sketched.T @ sketched), count, rng)
