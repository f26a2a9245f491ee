"""Passes over fibers that give a softmax model's loss, its slopes, or the ranks of some entries.

A fiber's logits are its vector, which is the rest of the network contracted at its labels, times each row
of the target's core. Every process makes every call.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array, padded_zeros
from dtn.kernels import softmax as kernels
from dtn.kernels.moves import move_rows
from dtn.layouts.fibers import Fibers
from dtn.networks.contraction import BATCH, Operand, contract
from dtn.networks.design import Design
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.sampling.labels import LabelSampler

BATCH_FIBERS = 32  # that share their drawn labels: enough for a quick matrix product
PIECE_NUMBERS = 1 << 18  # so that a piece stays in cache


class Piece(NamedTuple):
    """Consecutive fibers, in as many batches as there are offsets for the sampler."""

    fibers: slice
    offsets: Array


@dataclass
class Logits:
    """Of one piece. See `kernels.softmax` for the shapes."""

    starts: Array
    labels: Array
    values: Array
    slices: dict[int, Operand]  # of every core but the target's
    vectors: Array
    drawn: Array
    drawn_rows: Array
    of_drawn: Array
    own: Array

    @property
    def batches(self) -> Array:
        return self.vectors.reshape(len(self.drawn), -1, self.vectors.shape[1])


class Pass:
    """One model over some of this process's fibers."""

    def __init__(self, model: Factorization, fibers: Fibers, sampler: LabelSampler, seed: list[int]) -> None:
        self.model, self.fibers, self.sampler, network = model, fibers, sampler, model.network
        self.home = network.core_of(fibers.target)
        self.rows = {
            core: fibers.halos[modes[0]].fetch(model.cores[core])
            for core in range(len(model.cores))
            if (modes := network.modes(core))
        }
        numbers = sampler.count + 4 * network.width(self.home)  # for each fiber
        most = min(PIECE_NUMBERS // numbers, Design.of(model, self.home).batch)
        batches = max(1, most // BATCH_FIBERS)
        rng = np.random.default_rng([*seed, model.group.process])
        offsets = sampler.offsets(-(-len(fibers) // BATCH_FIBERS), rng)
        self.pieces = [
            Piece(
                slice(first, min(first + batches * BATCH_FIBERS, len(fibers))),
                np.array([0.5]) if sampler.takes_all else offsets[number * batches :][:batches],
            )
            for number, first in enumerate(range(0, len(fibers), batches * BATCH_FIBERS))
        ]

    def _slices(self, core: int, fibers: slice) -> Operand:
        network = self.model.network
        bonds, modes = network.bonds(core), network.modes(core)
        if not modes:
            return self.model.cores[core].values, bonds
        rows = self.rows[core].take(self.fibers.ids[modes[0]][fibers], axis=0)[:, : network.width(core)]
        return rows.reshape(-1, *network.bond_shape(bonds)), BATCH + bonds

    def _logits(self, piece: Piece) -> Logits:
        fibers, network, rows = self.fibers, self.model.network, self.rows[self.home]
        starts = fibers.starts[piece.fibers.start : piece.fibers.stop + 1]
        entries, count = slice(starts[0], starts[-1]), len(starts) - 1
        others = (core for core in range(len(network.terms)) if core != self.home)
        slices = {core: self._slices(core, piece.fibers) for core in others}
        room = count if self.sampler.takes_all else len(piece.offsets) * BATCH_FIBERS
        vectors = np.zeros((room, rows.shape[1]), rows.dtype)
        contracted = contract(list(slices.values()), BATCH + network.bonds(self.home))
        vectors[:count, : network.width(self.home)] = contracted.reshape(-1, network.width(self.home))
        drawn = self.sampler.draw(piece.offsets)
        drawn_rows = rows[None] if self.sampler.takes_all else rows.take(drawn, axis=0)
        of_drawn = vectors.reshape(len(drawn), -1, rows.shape[1]) @ drawn_rows.mT
        starts, labels = starts - starts[0], fibers.ids[fibers.target][entries]
        own = np.empty(len(labels), rows.dtype)
        draws = drawn, piece.offsets, self.sampler.begins
        kernels.own_logits(starts, labels, vectors, rows, draws, of_drawn, own)
        return Logits(
            starts, labels, fibers.values[entries], slices, vectors, drawn, drawn_rows, of_drawn, own
        )

    def _to_slopes(self, logits: Logits) -> float:
        """Replace the logits by the loss's slopes along them. Returns the loss."""
        kernels.shift(logits.starts, self.sampler.log_weights[logits.drawn], logits.of_drawn, logits.own)
        np.exp(logits.of_drawn, out=logits.of_drawn)
        return kernels.to_slopes(logits.starts, logits.values, logits.of_drawn, logits.own)

    def loss(self) -> float:
        """The negative log-likelihood of the values."""
        losses = threads.each(lambda piece: self._to_slopes(self._logits(piece)), self.pieces)
        return self.model.group.sum(float(sum(losses)))

    def log_ranks(self) -> float:
        """The sum of each value times the log of its label's rank. Its fiber's other labels do not count."""

        def work(piece: Piece) -> float:
            logits = self._logits(piece)
            weights = np.exp(self.sampler.log_weights[logits.drawn])
            return kernels.sum_log_ranks(logits.starts, logits.values, weights, logits.of_drawn, logits.own)

        return self.model.group.sum(float(sum(threads.each(work, self.pieces))))

    def _backward(self, cores: list[int], piece: Piece) -> tuple[float, Logits, dict[int, Array]]:
        """The loss, and its slopes along each core's slices; for the target, along the drawn rows."""
        network, logits = self.model.network, self._logits(piece)
        loss, bonds, slopes = self._to_slopes(logits), network.bonds(self.home), {}
        along = (logits.of_drawn @ logits.drawn_rows).reshape(logits.vectors.shape)
        kernels.add_by_entry(logits.starts, logits.labels, logits.own, self.rows[self.home], along, False)
        along = along[: len(logits.starts) - 1, : network.width(self.home)]
        for core in cores:
            if core == self.home:
                slopes[core] = (logits.of_drawn.mT @ logits.batches).reshape(logits.drawn.size, -1)
                continue
            operands = [operand for other, operand in logits.slices.items() if other != core]
            operands.append((along.reshape(-1, *network.bond_shape(bonds)), BATCH + bonds))
            slope = contract(operands, logits.slices[core][1])
            slopes[core] = np.ascontiguousarray(slope).reshape(-1, network.width(core))
        return loss, logits, slopes

    def _waves(self) -> Iterator[list[Piece]]:
        size = 1 if threads.count() == 1 else 2 * threads.count()
        return (self.pieces[first : first + size] for first in range(0, len(self.pieces), size))

    def slopes(self, cores: list[int]) -> tuple[float, dict[int, Array]]:
        """This process's part of the loss, and the whole loss's padded slopes at the cores' owned rows."""
        model, network, loss = self.model, self.model.network, 0.0
        dtype = self.rows[self.home].dtype
        sums = {
            core: padded_zeros(len(self.rows[core]) if core in self.rows else 1, network.width(core), dtype)
            for core in cores
        }

        def add(done: list[tuple[Piece, tuple[float, Logits, dict[int, Array]]]], core: int) -> None:
            for piece, (_, logits, slopes) in done:
                if core == self.home:
                    move_rows(slopes[core], None, sums[core], logits.drawn.ravel(), add=True)
                    kernels.add_by_entry(
                        logits.starts, logits.labels, logits.own, logits.vectors, sums[core], True
                    )
                else:
                    modes = network.modes(core)
                    ids = self.fibers.ids[modes[0]][piece.fibers] if modes else None
                    move_rows(slopes[core], None, sums[core], ids, add=True)

        # One thread adds up each core's slopes, in the pieces' order, so no thread needs sums of its own.
        for wave in self._waves():
            results = threads.each(partial(self._backward, cores), wave)
            threads.each(partial(add, list(zip(wave, results, strict=True))), cores)
            loss += sum(result[0] for result in results)
        for core in cores:
            modes, width = network.modes(core), network.width(core)
            sums[core] = (
                self.fibers.halos[modes[0]].reduce(sums[core], width)
                if modes
                else model.group.sum(sums[core])
            )
        for halo in self.fibers.halos.values():
            halo.release()
        return loss, sums
