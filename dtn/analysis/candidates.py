"""A model's values along one mode, as products of a vector for each query and a row for each label.

Every process makes every call.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.networks.alignment import matching_modes
from dtn.networks.contraction import BATCH, Operand, contract, product
from dtn.networks.factorization import Factorization
from dtn.parallel.routing import fingerprints
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

Keys = Mapping[int, Array]  # for some of a model's modes, equally many positions in each


def modes_of(model: Factorization, tensor: Any) -> list[int]:
    """For each mode of the tensor, the model's. A tensor whose modes have names may lack some."""
    names = [name.casefold() for name in model.modes]
    if all(name.casefold() in names for name in tensor.modes):
        return [model.mode_number(name) for name in tensor.modes]
    return matching_modes(model, tensor)


def as_sparse(model: Factorization, tensor: Any, what: str) -> Any:
    """The entries that stand for something that happened. In a dense tensor, a zero usually does not."""
    if isinstance(tensor, SparseTensor):
        return tensor
    if not isinstance(tensor, DenseTensor):
        raise InputError(f"{what} must be a sparse or a dense tensor")
    return tensor.known() if model.objective.missing else tensor.entries_where(lambda slab: slab != 0)


def _mean_slice(model: Factorization, core: int) -> Array:
    """A core, averaged over its first data mode."""
    values, modes = model.cores[core].values, model.network.modes(core)
    size = model.shape[modes[0]]
    if model.summaries and len(modes) == 1:  # stored with the model, which saves reading every row
        total = model.summaries[core][0].reshape(values.shape[1:]) * math.sqrt(size)
    else:
        total = model.group.sum(np.asarray(values.sum(axis=0, dtype=np.float64)))
    if model.objective.missing or model.objective.target is not None:  # such a fit ignores empty slices
        size = max(1, model.group.sum(len(values)))
    return total / size


class Candidates:
    """The labels of the mode `target` that this process scores, at the ascending `positions`."""

    def __init__(self, model: Factorization, target: int) -> None:
        self.model, self.target = model, target
        network, self._means = model.network, dict[int, Array]()
        home = network.core_of(target)
        if network.modes(home)[0] == target:
            core = model.cores[home]
            self.letters, self.positions = network.stored(home)[1:], np.asarray(core.positions)
            self.width = math.prod(core.values.shape[1:])
            self.rows: Array | None = np.asarray(core.values).reshape(-1, self.width)
        else:  # each row of the core holds the whole mode, so a query's vector is already its values
            self.letters, self.width = network.output[target], model.shape[target]
            self.positions, self.rows = np.array(model.group.share(self.width), np.int64), None

    def vectors(self, keys: Keys, count: int) -> Array:
        """(count, width), averaged over the modes without keys. Each process may pass different keys."""
        model, network = self.model, self.model.network
        operands: list[Operand] = [(np.ones(count), BATCH)]
        for number, core in enumerate(model.cores):
            modes, letters = network.modes(number), network.stored(number)
            if not modes:
                operands.append((np.asarray(core.values), letters))
            elif modes[0] in keys:
                operands.append((core.rows(keys[modes[0]], model.group), BATCH + letters[1:]))
            elif modes[0] != self.target:
                if number not in self._means:
                    self._means[number] = _mean_slice(model, number)
                operands.append((self._means[number], letters[1:]))
            for mode in (mode for mode in modes[1:] if mode != self.target):
                size, letter = model.shape[mode], network.output[mode]
                if mode in keys:
                    operands.append((1.0 * (keys[mode][:, None] == np.arange(size)), BATCH + letter))
                else:
                    operands.append((np.full(size, 1 / size), letter))
        return contract(operands, BATCH + self.letters).reshape(count, self.width)

    def habits(self, keys: Keys, seen_modes: list[int]) -> list[int]:
        """The modes to average over the query's own entries in the data that was seen, and not evenly.

        A softmax has learnt a user's taste only in the months in which that user was active.
        """
        if self.model.objective.target is None or not set(keys) & set(seen_modes):
            return []
        return [mode for mode in seen_modes if mode not in keys and mode != self.target]

    def summed_vectors(self, keys: Keys, count: int, queries: Array, habits: Keys) -> tuple[Array, Array]:
        """For each of `count` queries, the sum of the vectors at its entries, and their number.

        Entry n belongs to the query `queries[n]`, and has the further positions `habits[mode][n]`.
        """
        known = np.flatnonzero(np.all([column >= 0 for column in habits.values()], axis=0))
        names = fingerprints([queries, *habits.values()])[known]
        _, first, repeats = np.unique(names, return_index=True, return_counts=True)
        entries, queries = known[first], queries[known[first]]
        full = {mode: keys[mode][queries] for mode in keys} | {mode: habits[mode][entries] for mode in habits}
        sums = np.zeros((count, self.width))
        np.add.at(sums, queries, self.vectors(full, len(queries)) * repeats[:, None])
        return sums, np.bincount(queries, repeats, count).astype(np.float64)  # with no entries it is integer

    def values(self, vectors: Array, span: slice = slice(None)) -> Array:
        """(queries, labels) values at `positions[span]`. Not collective."""
        if self.rows is None:
            return vectors[:, self.positions[span]]
        return product(vectors, self.rows[span].T)

    def paired_values(self, vectors: Array, places: Array) -> Array:
        """The value of each vector at its own place in `positions`. Not collective."""
        if self.rows is None:
            return vectors[np.arange(len(places)), self.positions[places]]
        return np.einsum("nw,nw->n", vectors, self.rows[places])
