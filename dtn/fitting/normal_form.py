"""From the model as the loop holds it, to the model that users get."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.networks.core import BLOCK_ENTRIES, Core
from dtn.networks.factorization import Factorization
from dtn.parallel import threads


def _blocks(matrix: Array) -> list[slice]:
    return threads.spans(len(matrix), max(64, BLOCK_ENTRIES // matrix.shape[1]))


def _signs(model: Factorization, core: int, norms: Array) -> Array:
    """Each column's sum of cubes, which its large entries decide, as 1 or -1."""
    matrix = model.cores[core].matrix

    def cubes(span: slice) -> Array:
        unit = matrix[span] / norms
        return np.einsum("ir,ir->r", unit * unit, unit)

    return np.where(model.group.sum(np.sum(threads.each(cubes, _blocks(matrix)), axis=0)) < 0, -1.0, 1.0)


def _unit_columns(
    model: Factorization, dtype: str, signed: Sequence[int], sorted_columns: int | None
) -> Array:
    """Give CP unit columns by falling weight, positive in signed modes but the last. Returns weights."""
    cores, rank = range(len(model.cores)), model.network.width(0)
    norms = np.sqrt([model.cores[core].gram(model.group, rank).diagonal() for core in cores])
    weights, divisors, signs = norms.prod(axis=0), np.where(norms > 0, norms, np.inf), np.ones(norms.shape)
    for core in signed[:-1]:
        signs[core] = _signs(model, core, divisors[core])
        signs[signed[-1]] *= signs[core]
    order = np.arange(rank)
    order[:sorted_columns] = np.argsort(-weights[:sorted_columns], kind="stable")
    for core, scales in zip(cores, signs / divisors, strict=True):
        model.cores[core] = _rearranged(model.cores[core], order, scales[order], dtype)
    return weights[order]


def _rearranged(core: Core, order: Array, scales: Array, dtype: str) -> Core:
    out = np.empty(core.matrix.shape, dtype)
    threads.each(
        lambda span: np.multiply(core.matrix[span].take(order, 1), scales, out=out[span]), _blocks(out)
    )
    return Core(out, core.positions)


def normal_form(
    model: Factorization, dtype: str, signed: Sequence[int] | None = None, sorted_columns: int | None = None
) -> Factorization:
    """It replaces `model`'s cores one by one, so that a large model is not held twice.

    In CP, only the `signed` modes may change sign, and only the first `sorted_columns` change places.
    Every process makes this call.
    """
    signed = range(len(model.cores)) if signed is None else signed
    weights = (
        _unit_columns(model, dtype, signed, sorted_columns)
        if model.kind == "cp"
        else np.ones(model.network.width(0))
    )
    for number, core in enumerate(model.cores):
        model.cores[number] = Core(np.ascontiguousarray(core.values, dtype), core.positions)
    if model.kind not in ("cp", "pitf"):
        return model
    network = replace(model.network, terms=(*model.network.terms, model.network.bonds(0)))
    return replace(model, network=network, cores=[*model.cores, Core(weights.astype(dtype))])
