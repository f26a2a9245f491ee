"""The Tensor Toolbox's and GenTen's text for dense tensors and CP models. Labels count from 1."""

import math
from pathlib import Path

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io.formats.number_text import Cursor
from dtn.io.formats.parts import Block, own_block
from dtn.io.text_files import TextFile
from dtn.parallel import memory
from dtn.parallel.group import Group
from dtn.tensors.axes import plain_axes


def _shape(cursor: Cursor) -> list[int]:
    (order,) = cursor.sizes(1, "the number of modes")
    return [axis.size for axis in plain_axes(cursor.sizes(order, f"{order} sizes"))]


def _matrix(cursor: Cursor, shape: list[int], group: Group) -> Array:
    if len(shape) != 2:
        raise cursor.error(f"a matrix has 2 sizes, not {len(shape)}")
    memory.require(group, 16 * math.prod(shape), f"a dense matrix of shape {tuple(shape)}")
    first = cursor.words()
    if len(first) != shape[1] and 1 not in shape:
        raise cursor.error(
            f"expected a row of {shape[1]} numbers; with a value a line, some programs write a matrix by "
            "rows and others by columns, so save it as a tensor, or with a row a line"
        )
    cursor.step_back()
    values = cursor.numbers(math.prod(shape))
    cursor.require_end()
    return values.reshape(shape)


def read(path: Path, name: str | None, group: Group) -> Block:
    """Each process passes over all the values, and keeps a range of the last mode."""
    cursor = Cursor(TextFile(path))
    kind = cursor.words()[0].lower()
    if kind == "ktensor":
        raise InputError("it holds a model, not a tensor")
    shape = _shape(cursor)
    if kind in ("matrix", "facmatrix"):
        return own_block(_matrix(cursor, shape, group), group, 1)
    mine, step = group.share(shape[-1]), math.prod(shape[:-1])
    memory.require(group, 16 * step * max(1, len(mine)), f"a dense tensor of shape {tuple(shape)}")
    values = cursor.numbers(math.prod(shape), range(mine.start * step, mine.stop * step))
    cursor.require_end()
    block = values.reshape((*shape[:-1], len(mine)), order="F")
    return Block(block, [0] * (len(shape) - 1) + [mine.start], plain_axes(shape, 1))


def read_ktensor(path: Path, group: Group) -> tuple[Array, list[Array]]:
    """The weights and the factors."""
    cursor = Cursor(TextFile(path))
    cursor.words()
    shape, (rank,) = _shape(cursor), cursor.sizes(1, "the rank")
    memory.require(group, 32 * rank * sum(shape), f"a model of shape {tuple(shape)} and rank {rank}")
    weights, factors = cursor.numbers(rank), []
    for size in shape:
        if cursor.words()[:1] not in (["matrix"], ["facmatrix"]) or _shape(cursor) != [size, rank]:
            raise cursor.error(f"expected a matrix of {size} rows and {rank} columns")
        factors.append(cursor.numbers(size * rank).reshape(size, rank))
    cursor.require_end()
    return weights, factors
