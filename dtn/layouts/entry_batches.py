"""A sparse source's entries beside a model's slices at them. Every process makes every call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dtn.arrays import Array, padded_copy
from dtn.layouts import products
from dtn.layouts.copies import Copy
from dtn.layouts.sparse import SparseSource
from dtn.networks.contraction import BATCH, Operand, contract, plan
from dtn.networks.design import Design
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.parallel import threads


class Batch(NamedTuple):
    """Some entries. Contracted over their bonds, the `operands` give a row or a value for each."""

    operands: list[Operand]
    values: Array
    weights: Array | float = 1.0


Batches = Sequence[Callable[[], Batch]]  # each is made only when it is needed, and on any thread


def summed(batches: Batches, term: Callable[[Batch], Any], zero: Any = 0.0) -> Any:
    """The sum of a term over this process's batches, in a fixed order. Not collective."""

    def piece(share: slice) -> Any:
        return sum((term(batch()) for batch in batches[share]), zero)

    return sum(threads.each(piece, threads.shares(len(batches), 1)))


def fetched_rows(part: SparseSource, model: Factorization, mode: int) -> Array:
    """The padded rows of a mode's core that this process's entries touch."""
    return part.rooted(mode)[1][mode].fetch(model.cores[model.network.core_of(mode)])


def _slices(model: Factorization, mode: int, rows: Array, ids: Array) -> Operand:
    network, core = model.network, model.network.core_of(mode)
    taken = rows[:, : network.width(core)].take(ids, axis=0)
    return taken.reshape(len(ids), *network.bond_shape(network.bonds(core))), BATCH + network.bonds(core)


def entry_batches(parts: Sequence[SparseSource], model: Factorization, without: int | None = None) -> Batches:
    """This process's entries, with every core but `without`, which must have no data mode."""
    network, modes, cores = model.network, range(len(model.axes)), range(len(model.cores))
    terms = [BATCH * len(network.modes(core)) + network.bonds(core) for core in cores]
    widest = max(plan(terms, BATCH, {**network.ranks, BATCH: 1024}).largest // 1024, *network.ranks.values())
    whole = [
        (model.cores[c].values, network.bonds(c)) for c in cores if not network.modes(c) and c != without
    ]

    def batch(copy: Copy, rows: list[Array], roots: slice, starts: Array) -> Batch:
        span = slice(int(starts[0]), int(starts[-1]))
        first = np.repeat(np.arange(roots.start, roots.stop), np.diff(starts).astype(np.int64))
        ids = [first, *(column[span] for column in copy.ids)]
        slices = [_slices(model, mode, rows[mode], ids[mode]) for mode in modes]
        return Batch([*slices, *whole], copy.decoded(span))

    batches = []
    for part in parts:
        copy, rows = part.rooted(0)[0], [fetched_rows(part, model, mode) for mode in modes]
        pieces = copy.pieces(max(64, BATCH_ENTRIES // 2 // widest))
        batches += [partial(batch, copy, rows, *piece) for piece in pieces]
    return batches


def sum_over_entries(
    parts: Sequence[SparseSource], model: Factorization, term: Callable[[Array, Array], float]
) -> float:
    """The sum over all processes of term(some entries, the model's values at them)."""
    batches = entry_batches(parts, model)
    total = summed(batches, lambda batch: term(batch.values, contract(batch.operands, BATCH)))
    return model.group.sum(float(total))


def squared_error(parts: Sequence[SparseSource], model: Factorization) -> float:
    return sum_over_entries(parts, model, lambda values, fitted: float(np.square(values - fitted).sum()))


class DesignRows(NamedTuple):
    """Some entries as the kernels take them. Entry n's design row is the product of factors[k][ids[k][n]]."""

    starts: Array  # where each root's entries begin
    ids: tuple[Array, ...]
    values: Array
    table: Array
    factors: tuple[Array, ...]


def sum_by_root(
    design: Design, copy: Copy, fetched: Sequence[Array], out: Array, fill: Callable[..., None]
) -> Array:
    """Have `fill(DesignRows, roots, rows of out)` write a sum over the entries of each root. Not collective.

    `fetched` has the rows of the copy's later modes. Outside CP, design rows are first contracted from them.
    """
    model = design.model

    def from_factors(roots: slice, starts: Array, rows: Array) -> None:
        fill(DesignRows(starts, copy.ids, copy.values, copy.table, tuple(fetched)), roots, rows)

    def from_contraction(roots: slice, starts: Array, rows: Array) -> None:
        span = slice(int(starts[0]), int(starts[-1]))
        slices = {
            model.network.core_of(mode): _slices(model, mode, factor, column[span])
            for mode, factor, column in zip(copy.modes[1:], fetched, copy.ids, strict=True)
        }
        values = copy.values[span]
        ids = np.arange(len(values), dtype=np.uint32)
        contracted = padded_copy(design.contracted(slices, len(values)))
        fill(DesignRows(starts - starts[0], (ids,), values, copy.table, (contracted,)), roots, rows)

    if model.network.is_khatri_rao:
        return products.by_root(
            copy, max(1 << 15, len(copy.values) // (8 * threads.count())), out, from_factors
        )
    return products.by_root(copy, design.batch, out, from_contraction)
