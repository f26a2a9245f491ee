"""Contracting operands pair by pair, by a plan that is made once for each set of shapes.

An operand is (array, letters). Any character can be a letter, and a letter may be on many operands.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.parallel import threads

Operand = tuple[Array, str]

BATCH = "\u0a01"  # the letter that counts samples, entries or queries
_BLOCK_FLOPS = 1 << 22  # below this, a product is not worth a second thread
_MANY_OPERANDS = 24  # from here on, searching for an order can take longer than following it


def primed(letters: str) -> str:
    """The letters of a network's mirror image."""
    return "".join(letter if letter == BATCH else chr(ord(letter) + 0x4E00) for letter in letters)


def only(letters: Iterable[str], kept: Iterable[str]) -> str:
    return "".join(filter(set(kept).__contains__, letters))


def without(letters: Iterable[str], dropped: Iterable[str]) -> str:
    return "".join(filterfalse(set(dropped).__contains__, letters))


class Plan(NamedTuple):
    steps: list[tuple[int, int, frozenset[str]]]  # two operands' places, and the letters that stay
    work: int  # multiplications
    largest: int  # entries of the largest array made


def _follow(path: Iterable[Sequence[int]], terms: Sequence[str], output: str, sizes: dict[str, int]) -> Plan:
    live, steps, work, largest = [set(term) for term in terms], [], 0, 0
    uses = Counter("".join(terms) + output)
    for first, second in map(sorted, path):
        a, b = live.pop(second), live.pop(first)
        both = a | b
        for letter in a & b:
            uses[letter] -= 1
        live.append({letter for letter in both if uses[letter] > 1})
        steps.append((first, second, frozenset(live[-1])))
        work += math.prod(sizes[letter] for letter in both)
        largest = max(largest, math.prod(sizes[letter] for letter in live[-1]))
    return Plan(steps, work, largest)


@lru_cache(maxsize=4096)
def _plan(terms: tuple[str, ...], output: str, sized: tuple[tuple[str, int], ...]) -> Plan:
    sizes, count = dict(sized), len(terms)
    given = _follow([(0, 1 if k == count else k - 1) for k in range(count, 1, -1)], terms, output, sizes)
    # Along a row of cores, no intermediate has more letters than one core and its mirror image.
    along_a_row = count >= _MANY_OPERANDS and max(len(kept) for _, _, kept in given.steps) <= 4
    if count <= 2 or along_a_row:
        return given
    from opt_einsum import paths as search

    finder = search.optimal if count <= 4 else search.branch_1 if count <= 7 else search.greedy
    path = finder([frozenset(term) for term in terms], frozenset(output), sizes)  # type: ignore[operator]
    if any(len(pair) != 2 for pair in path):
        return given
    return min(given, _follow(path, terms, output, sizes), key=lambda option: option.work + option.largest)


def plan(terms: Sequence[str], output: str, sizes: dict[str, int]) -> Plan:
    """The cheaper of opt_einsum's order and the order given."""
    used = sorted(set("".join(terms)))
    # Batches of nearly the same length share a plan.
    rounded = {**sizes, BATCH: 1 << (max(1, sizes.get(BATCH, 1)) - 1).bit_length()}
    return _plan(tuple(terms), output, tuple((letter, max(1, rounded[letter])) for letter in used))


def contract(operands: Sequence[Operand], output: str) -> Array:
    """Like `numpy.einsum`. An output letter that no operand has gets size 1."""
    sizes = {letter: size for array, term in operands for letter, size in zip(term, array.shape, strict=True)}
    shape = [sizes.get(letter, 1) for letter in output]
    if 0 in sizes.values():
        return np.zeros(shape, operands[0][0].dtype)
    trivial = {letter for letter, size in sizes.items() if size == 1}
    live = [(array.squeeze(), without(term, trivial.intersection(term))) for array, term in operands] or [
        (np.ones(()), "")
    ]
    output = without(only(output, sizes), trivial)
    for first, second, kept in plan([term for _, term in live], output, sizes).steps:
        b, a = live.pop(second), live.pop(first)
        live.append(_pair(_summed(a, kept | set(b[1])), _summed(b, kept | set(a[1])), kept, sizes))
    return arranged(_summed(live[0], frozenset(output)), output).reshape(shape)


def arranged(operand: Operand, letters: str) -> Array:
    """A view of the operand with its axes in the order of `letters`."""
    return operand[0].transpose([operand[1].index(letter) for letter in letters])


def _summed(operand: Operand, kept: frozenset[str]) -> Operand:
    array, term = operand
    axes = tuple(k for k, letter in enumerate(term) if letter not in kept)
    return (np.asarray(array.sum(axes)), only(term, kept)) if axes else operand


def _pair(a: Operand, b: Operand, kept: frozenset[str], sizes: dict[str, int]) -> Operand:
    if a[0].size < b[0].size:
        a, b = b, a
    shared = only(a[1], b[1])
    batch, inner = only(shared, kept), without(shared, kept)
    left, right = without(a[1], shared), without(b[1], shared)

    def size(letters: str) -> int:
        return math.prod(sizes[letter] for letter in letters)

    def matrices(operand: Operand, *parts: str) -> Array:
        return arranged(operand, "".join(parts)).reshape([size(part) for part in parts])

    if not inner or (batch and not (left and right)):
        letters = without(a[1], inner) + right
        names = str.maketrans(dict(zip(a[1] + right, ascii_letters, strict=False)))
        return np.asarray(np.einsum(f"{a[1]},{b[1]}->{letters}".translate(names), a[0], b[0])), letters
    before, found, after = a[1].partition(inner)
    if batch:
        result = np.matmul(matrices(a, batch, left, inner), matrices(b, batch, inner, right))
        letters = batch + left + right
    elif found and before and size(after) >= 8:  # summing over the middle needs no copy of the large operand
        result = product(matrices(b, right, inner), matrices(a, before, inner, after))
        letters = before + right + after
    elif found and not before:
        result, letters = product(matrices(b, right, inner), matrices(a, inner, left)), right + left
    else:
        result, letters = product(matrices(a, left, inner), matrices(b, inner, right)), left + right
    return result.reshape([sizes[letter] for letter in letters]), letters


def product(a: Array, b: Array) -> Array:
    """`a @ b` on every thread, for a matrix `a` and a matrix or a stack of them `b`."""
    rows, inner, columns = *a.shape, b.shape[-1]
    work = rows * b.size
    if threads.count() == 1 or work < 2 * _BLOCK_FLOPS:
        return a @ b

    def shares(length: int) -> list[slice]:
        return threads.shares(length, max(1, length * _BLOCK_FLOPS // work))

    if b.ndim == 2 and inner > 4 * max(rows, columns):
        return sum(threads.each(lambda span: a[:, span] @ b[span], shares(inner)))  # type: ignore[return-value]
    out = np.empty((*b.shape[:-2], rows, columns), np.result_type(a, b))
    if b.ndim == 3:
        threads.each(lambda span: np.matmul(a, b[span], out=out[span]), shares(len(b)))
    elif rows >= columns:
        threads.each(lambda span: np.matmul(a[span], b, out=out[span]), shares(rows))
    else:
        threads.each(lambda span: np.matmul(a, b[:, span], out=out[:, span]), shares(columns))
    return out
