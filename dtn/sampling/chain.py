"""Exact leverage sampling along a row of cores, as in a train or a ring, in one pass.

Leverage is a mixture: pick a column w of the whitener, then a row in proportion to (M w)². The cores that
are not yet drawn matter only through their joint Gram matrix, which is a sum of squares. Picking one of
those leaves the law (row . z)² for the next core, which its Gram tree draws.
"""

import math

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, Operand, contract, only, primed
from dtn.networks.design import Design
from dtn.networks.gram import stand_in
from dtn.networks.network import cuts
from dtn.sampling import Drawn, Draws
from dtn.sampling.gram_tree import GramTree
from dtn.sampling.sequential import CHOICE, ROUND_ENTRIES


def _steps(design: Design) -> list[tuple[int, Operand]]:
    """The cores from the open end on, each with rows that have the Gram matrix of all the later ones."""
    model, network = design.model, design.model.network
    cores = design.cores if only(design.bonds, network.bonds(design.cores[0])) else design.cores[::-1]
    open_bonds = cuts([design.bonds, *map(network.bonds, cores)])[2:]
    steps: list[tuple[int, Operand]] = []
    later: list[Operand] = []
    for core, bonds in zip(reversed(cores), reversed(open_bonds), strict=True):
        shape, doubled = network.bond_shape(bonds), bonds + primed(bonds)
        gram = contract(later, doubled).reshape(shape * 2)
        roots = stand_in(gram.reshape(math.prod(shape), -1))
        steps.append((core, (roots.reshape(-1, *shape), CHOICE + bonds)))
        later = [(gram, doubled), *model.gram(core)]
    return steps[::-1]


def _draw_round(
    design: Design, steps: list[tuple[int, Operand]], root: Array, count: int, rng: np.random.Generator
) -> tuple[list[Drawn], Array]:
    model, network = design.model, design.model.network
    columns = root.T[rng.integers(root.shape[1], size=count)]
    carried = columns.reshape(count, *network.bond_shape(design.bonds)), BATCH + design.bonds
    by_mode, slices = {}, {}
    for core, roots in steps:
        bonds, width = network.bonds(core), network.width(core)
        vectors = contract([carried, roots], BATCH + CHOICE + bonds).reshape(count, len(roots[0]), width)
        gram = model.cores[core].gram(model.group, width)
        sums = np.einsum("tsw,tsw->ts", vectors @ gram, vectors).clip(0).cumsum(axis=1)
        picked = (sums < rng.random((count, 1)) * sums[:, -1:]).sum(axis=1)
        drawn = GramTree.of(model.cores[core], model.group).draw(vectors[np.arange(count), picked], rng)
        by_mode[network.modes(core)[0]] = drawn
        slices[core] = (
            drawn.matrix[drawn.rows, :width].reshape(count, *network.bond_shape(bonds)),
            BATCH + bonds,
        )
        letters = roots[1].replace(CHOICE, BATCH)
        carried = contract([carried, slices[core]], letters), letters
    whitened = design.contracted(slices, count) @ root
    return [by_mode[mode] for mode in design.modes], np.einsum("tk,tk->t", whitened, whitened) / root.shape[1]


def draw(design: Design, root: Array, count: int, rng: np.random.Generator) -> Draws:
    """Rows by their leverage. `root` whitens the design, whose cores each have a data mode."""
    steps = _steps(design)
    largest = max(len(roots) * design.model.network.width(core) for core, (roots, _) in steps)
    rounds = design.model.group.max(1 + count * largest // ROUND_ENTRIES)
    counts = np.diff(np.arange(rounds + 1) * count // rounds)
    return Draws.from_rounds([_draw_round(design, steps, root, int(n), rng) for n in counts])
