"""Finding a model's large entries without computing the rest.

No entry is larger than the norm of a slice or a fiber that holds it. So the search fixes one core's row
after another, and follows only the choices whose part of the model is still large enough.
"""

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import BATCH, Operand, contract, plan, primed, product
from dtn.networks.factorization import BATCH_ENTRIES, Factorization
from dtn.networks.slices import squared_norms
from dtn.parallel import threads

MOST_KEPT = 1 << 21  # choices that one search may follow at once
MOST_NUMBERS = 1 << 24  # in the rows that it takes from one core
MOST_WORK = 1 << 35  # multiplications for one core

_ROW = "\u0a02"  # the letter that counts a core's rows
_SLACK = 1 - 1e-3  # for rounding in the norms


class Peaks:
    """Every process makes every call, and gets the same result."""

    def __init__(self, model: Factorization) -> None:
        self.model = model
        network = model.network
        self.squares = {c: squared_norms(model, c) for c in range(len(model.cores)) if network.modes(c)}
        largest = [model.group.max(float(squares.max(initial=0))) for squares in self.squares.values()]
        self.bound = min(largest) ** 0.5  # on the size of every entry

    def above(self, least: float) -> tuple[Array, Array] | None:
        """The positions and values of all entries of at least this size; None if that is too much work."""
        model, group = self.model, self.model.group
        rows, keys = {}, {}
        for core, squares in self.squares.items():
            held, found = model.cores[core], np.nonzero(squares >= _SLACK * least**2)
            if group.sum(len(found[0])) * model.network.width(core) > MOST_NUMBERS:
                return None
            assert held.positions is not None
            rows[core] = group.concatenate(np.asarray(held.values[found], np.float64))
            keys[core] = group.concatenate(np.stack([held.positions[found[0]], *found[1:]], axis=1))
        rows = dict(sorted(rows.items(), key=lambda item: len(item[1])))
        result = group.broadcast(self._search(rows, least) if group.process == 0 else None)
        if result is None:
            return None
        chosen, values = result
        coords = np.empty((len(values), len(model.axes)), np.int64)
        for core, picks in zip(rows, chosen.T, strict=True):
            coords[:, model.network.modes(core)] = keys[core][picks]
        return coords, values

    def _search(self, rows: dict[int, Array], least: float) -> tuple[Array, Array] | None:
        """(count, cores) choices of a row from each core, in the order of `rows`, and their values."""
        network, cores = self.model.network, list(rows)
        small = [(c.values, network.bonds(n)) for n, c in enumerate(self.model.cores) if n not in rows]
        chosen, values = np.zeros((1, 0), np.int64), np.zeros(0)
        for depth, core in enumerate(cores):
            grams = [self._gram(rows[later], network.bonds(later)) for later in cores[depth + 1 :]]

            def operands(choices: Array, core: int = core, grams: list[Operand] = grams) -> list[Operand]:
                taken = [
                    (rows[c][k], BATCH + network.bonds(c)) for c, k in zip(cores, choices.T, strict=False)
                ]
                half = [*small, *taken, (rows[core], _ROW + network.bonds(core))]
                mirror = [(array, primed(term).replace(primed(_ROW), _ROW)) for array, term in half]
                return [*half, *grams, *mirror] if grams else half

            sizes = {**network.ranks, **{primed(bond): rank for bond, rank in network.ranks.items()}}
            terms = [term for _, term in operands(chosen[:0])]
            batch = max(1, min(len(chosen), 1024))
            cost = plan(terms, BATCH + _ROW, {**sizes, BATCH: batch, _ROW: len(rows[core])})
            if cost.work * len(chosen) > MOST_WORK * batch:
                return None
            followed, found, count = [], [], 0
            for span in threads.spans(len(chosen), min(batch, 8 * BATCH_ENTRIES * batch // cost.largest)):
                table = contract(operands(chosen[span]), BATCH + _ROW)
                which, row = np.nonzero(table >= _SLACK * least**2 if grams else np.abs(table) >= least)
                followed.append(np.column_stack([chosen[span][which], row]))
                found.append(table[which, row])
                if (count := count + len(row)) > MOST_KEPT:
                    return None
            chosen, values = np.concatenate(followed), np.concatenate(found)
        return chosen, values

    @staticmethod
    def _gram(rows: Array, bonds: str) -> Operand:
        flat = rows.reshape(len(rows), np.prod(rows.shape[1:], dtype=int))
        return product(flat.T, flat).reshape(rows.shape[1:] * 2), bonds + primed(bonds)
