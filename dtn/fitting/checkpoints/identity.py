"""What makes two runs the same fit, on any number of processes. Every process makes every call."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.fitting.options import DECLARED, Options
from dtn.layouts import DrawnTensor, ModelTensor, Tensor
from dtn.networks.factorization import Factorization
from dtn.parallel import threads
from dtn.parallel.group import Group
from dtn.parallel.routing import fingerprints, scramble
from dtn.storage.records import plain
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor

PIECE = 1 << 16


def _projection(group: Group, pieces: Iterable[tuple[Array, Array]]) -> list[float]:
    """From (hashes of places, values): the values' sum under random weights, and the size of its terms.

    Unlike a checksum, it survives the rounding of repeats that were summed in another order.
    """
    totals = np.zeros(2)
    for hashes, values in pieces:
        terms = np.nan_to_num(values, nan=-1.0, posinf=0, neginf=0) * (hashes.view(np.int64) * 2.0**-63)
        totals += terms.sum(), np.abs(terms).sum()
    return group.sum(totals).tolist()


def _grid(firsts: list[Array], values: Array) -> tuple[Array, Array]:
    """A box of values, with the positions along each of its sides."""
    hashes = sum(np.ix_(*(scramble(side, seed) for seed, side in enumerate(firsts))))
    return scramble(np.asarray(hashes)), values


def _entries(x: Tensor) -> Iterator[tuple[Array, Array]]:
    if isinstance(x, SparseTensor):
        for span in threads.spans(len(x.coded_values), PIECE):
            yield fingerprints([column[span] for column in x.coded_columns]), x.coded_values[span]
    elif isinstance(x, DenseTensor):
        for offset, slab in x.slabs(PIECE):
            yield _grid([np.arange(at, at + n) for at, n in zip(offset, slab.shape, strict=True)], slab)
    elif isinstance(x, ModelTensor):
        yield from _rows(x.model)
    elif isinstance(x, DrawnTensor):
        values = x.held_out.values.reshape(len(x.held_out.coords), -1 if x.held_out.values.size else 1)
        yield fingerprints(list(x.held_out.coords.T)), values.sum(axis=1)
    else:
        coords = np.random.default_rng(0).integers(x.shape, size=(1024, len(x.shape)))
        coords = coords[x.group.process :: x.group.size]
        yield fingerprints(list(coords.T)), x.fetched(coords)


def _rows(model: Factorization) -> Iterator[tuple[Array, Array]]:
    for number, core in enumerate(model.cores):
        if core.positions is None and model.group.process:
            continue
        positions, matrix = np.zeros(1) if core.positions is None else core.positions, core.matrix
        for span in threads.spans(len(matrix), PIECE // matrix.shape[1]):
            yield _grid([positions[span], np.arange(matrix.shape[1]) + (number << 32)], matrix[span])


def identity(x: Tensor, options: Options) -> dict[str, Any]:
    """Ready for JSON."""
    fixed = {
        name: getattr(options, name) for name, declared in DECLARED.items() if not declared.metadata["free"]
    }
    sums = {"data": _projection(x.group, _entries(x))}
    if isinstance(options.init, Factorization):
        fixed["init"] = "a model"
        sums["starting model"] = _projection(options.init.group, _rows(options.init))
    read = {f"the read option {name}": value for name, value in getattr(x, "read_options", {}).items()}
    return plain({"facts": {**read, "the shape": x.shape, "the entry count": x.nnz, **fixed}, "sums": sums})


def difference(saved: dict[str, Any], wanted: dict[str, Any]) -> str | None:
    """The first way in which two identities differ, in words. Not collective."""
    for name in {**saved["facts"], **wanted["facts"]}:
        if (then := saved["facts"].get(name)) != (now := wanted["facts"].get(name)):
            return f"{name} was {then!r}, and is now {now!r}"
    for name, (total, size) in saved["sums"].items():
        if abs(total - wanted["sums"][name][0]) > 1e-13 * size:
            return f"the values of the {name} differ"
    return None
