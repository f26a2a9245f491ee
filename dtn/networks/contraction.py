"""Contracting operands pair by pair, by a plan that is made once for each set of shapes.

An operand is (array, letters). Any character can be a letter, and a letter may be on many operands.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import filterfalse
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.parallel import threads

Operand = tuple[Array, str]
Multiply = Callable[[Array, Array], Array]
_Pair = Callable[[Array, Array, Multiply], Array]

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


def contract(operands: Sequence[Operand], output: str, multiply: Multiply | None = None) -> Array:
    """Like `numpy.einsum`. An output letter that no operand has gets size 1.

    `multiply` takes the place of `product`.
    """
    steps, finish, shape = _program(tuple([(array.shape, term) for array, term in operands]), output)
    if finish is None:
        return np.zeros(shape, operands[0][0].dtype)
    live = [array.squeeze() for array, _ in operands] or [np.ones(())]
    for first, second, pair in steps:
        b, a = live.pop(second), live.pop(first)
        live.append(pair(a, b, multiply or product))
    return finish(live[0]).reshape(shape)


class _Program(NamedTuple):
    """All that follows from the operands' shapes, so that a small contraction spends its time in NumPy."""

    steps: list[tuple[int, int, _Pair]]
    finish: Callable[[Array], Array] | None  # None if an operand is empty
    shape: list[int]


@lru_cache(maxsize=1024)
def _program(shaped: tuple[tuple[tuple[int, ...], str], ...], output: str) -> _Program:
    sizes = {letter: size for shape, term in shaped for letter, size in zip(term, shape, strict=True)}
    shape = [sizes.get(letter, 1) for letter in output]
    if 0 in sizes.values():
        return _Program([], None, shape)
    trivial = {letter for letter, size in sizes.items() if size == 1}
    live = [without(term, trivial.intersection(term)) for _, term in shaped] or [""]
    output, steps = without(only(output, sizes), trivial), []
    for first, second, kept in plan(live, output, sizes).steps:
        b, a = live.pop(second), live.pop(first)
        pair, letters = _pair(a, b, kept, sizes, "" if live else output)
        steps.append((first, second, pair))
        live.append(letters)
    return _Program(steps, _grouping(live[0], output, sizes), shape)


def arranged(operand: Operand, letters: str) -> Array:
    """A view of the operand with its axes in the order of `letters`."""
    return operand[0].transpose([operand[1].index(letter) for letter in letters])


def _grouping(term: str, groups: Sequence[str], sizes: dict[str, int]) -> Callable[[Array], Array]:
    """A function that gives an operand one axis for each group of letters, and sums over the others."""
    letters = "".join(groups)
    summed = tuple(axis for axis, letter in enumerate(term) if letter not in letters)
    order = [only(term, letters).index(letter) for letter in letters]
    shape = [math.prod(sizes[letter] for letter in group) for group in groups]
    return lambda array: (np.asarray(array.sum(summed)) if summed else array).transpose(order).reshape(shape)


def _pair(
    whole_a: str, whole_b: str, kept: frozenset[str], sizes: dict[str, int], wanted: str
) -> tuple[_Pair, str]:
    """A function that contracts operands with these letters, and the letters of its result.

    A result that is larger than both operands gets the `wanted` order in memory, if one product can give it.
    """

    def size(letters: str) -> int:
        return math.prod(sizes[letter] for letter in letters)

    a, b = only(whole_a, kept.union(whole_b)), only(whole_b, kept.union(whole_a))
    if size(a) < size(b):
        swapped, letters = _pair(whole_b, whole_a, kept, sizes, wanted)
        return lambda x, y, multiply: swapped(y, x, multiply), letters
    shared = only(a, b)
    batch, inner = only(shared, kept), without(shared, kept)
    left, right = without(a, shared), without(b, shared)
    if inner and right and not batch and size(wanted) > size(a) and only(wanted, right) in wanted:
        right = only(wanted, right)
        a, left = wanted.replace(right, inner), without(wanted, right)
    before, found, after = a.partition(inner) if inner else ("", "", "")
    groups: tuple[Sequence[str], Sequence[str]]
    join: _Pair
    # Matrices times vectors repay a call of BLAS each only if they are contiguous and not tiny.
    is_contiguous = a in (batch + inner + left, batch + left + inner)
    by_blas = right or (is_contiguous and size(left + inner) >= 64)
    if not inner or (batch and not (left and by_blas)):
        groups, letters = (a, b), without(a, inner) + right
        names = str.maketrans(dict(zip(a + right, ascii_letters, strict=False)))
        expression = f"{a},{b}->{letters}".translate(names)
        join = lambda x, y, _: np.asarray(np.einsum(expression, x, y))  # noqa: E731
    elif batch and a == batch + inner + left:
        groups, letters = ([batch, inner, left], [batch, right, inner]), batch + right + left
        join = lambda x, y, _: y @ x  # noqa: E731
    elif batch:
        groups, letters = ([batch, left, inner], [batch, inner, right]), batch + left + right
        join = lambda x, y, _: x @ y  # noqa: E731
    elif found and (not before or size(after) >= 8):  # this needs no copy of the large operand
        groups, letters = ([before] * bool(before) + [inner, after], [right, inner]), before + right + after
        join = lambda x, y, multiply: multiply(y, x)  # noqa: E731
    else:
        groups, letters = ([left, inner], [inner, right]), left + right
        join = lambda x, y, multiply: multiply(x, y)  # noqa: E731
    of_a, of_b = _grouping(whole_a, groups[0], sizes), _grouping(whole_b, groups[1], sizes)
    shape = [sizes[letter] for letter in letters]
    return lambda x, y, multiply: join(of_a(x), of_b(y), multiply).reshape(shape), letters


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
