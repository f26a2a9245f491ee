"""Shrinking the part of a network that all substructures share.

A basis letter counts the rows of a summary. Rotating it changes no inner product, so operands can be
contracted and their basis letters replaced by the one, shorter letter of a QR factor.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from dtn.arrays import Array
from dtn.networks.contraction import Operand, only, without
from dtn.networks.factorization import BATCH_ENTRIES
from dtn.parallel import threads
from dtn.parallel.tall_qr import local_triangle
from dtn.similarity.slabs import Slabs

_FIRST_BASIS_LETTER = 0x1000
_SMALL_ENTRIES = 1 << 16
_MOST_WORK = 10**12  # multiplications of one QR factorization


def basis_letter(core: int) -> str:
    return chr(_FIRST_BASIS_LETTER + core)


def basis_letters(letters: str) -> str:
    return "".join(letter for letter in letters if ord(letter) >= _FIRST_BASIS_LETTER)


def letter_sizes(operands: Sequence[Operand]) -> dict[str, int]:
    return {letter: size for array, term in operands for letter, size in zip(term, array.shape, strict=True)}


class _Merge(NamedTuple):
    members: tuple[int, ...]
    basis: str
    bonds: str  # those that lead out of the members
    rows: int
    width: int


def _merges(operands: list[Operand], outside: str) -> Iterator[_Merge]:
    """The merges that pay: of two joined summaries, of a plain core and its summaries, or of everything."""
    sizes, terms = letter_sizes(operands), [term for _, term in operands]
    summaries = [k for k, term in enumerate(terms) if basis_letters(term)]

    def merge(members: Sequence[int]) -> _Merge:
        letters = "".join(dict.fromkeys("".join(terms[k] for k in members)))
        others = outside + "".join(term for k, term in enumerate(terms) if k not in members)
        basis, bonds = basis_letters(letters), only(letters, others)
        rows, width = (math.prod(sizes[letter] for letter in part) for part in (basis, bonds))
        return _Merge(tuple(members), basis, bonds, rows, width)

    for pair in combinations(summaries, 2):
        if only(terms[pair[0]], terms[pair[1]]):
            option = merge(pair)
            if option.width <= option.rows or option.rows * option.width <= BATCH_ENTRIES:
                yield option
    plain = [k for k in range(len(terms)) if k not in summaries]
    stars = [[k, *(j for j in summaries if only(terms[j], terms[k]))] for k in plain]
    for option in map(merge, [*stars, range(len(terms))]):
        # A result about as large as Tucker's core would undo both its Kronecker form and its slabs.
        gain = 1 if option.width**2 < _SMALL_ENTRIES else 4
        if len(option.members) > 1 and option.basis and gain * option.width <= option.rows:
            yield option


def shortened(blocks: Iterator[Array], centred: bool) -> Array:
    """Fewer rows with the same Gram matrix. If `centred`, row 0, which is the mean, stays apart."""
    first = next(blocks)

    def others() -> Iterator[Array]:
        yield first[int(centred) :]
        yield from blocks

    return np.vstack([first[: int(centred)], local_triangle(others())])


def _merged(operands: list[Operand], merge: _Merge, centred: bool, slabs: Slabs) -> Operand:
    sizes, lead = letter_sizes(operands), merge.basis[0]
    step = BATCH_ENTRIES * sizes[lead] // max(1, merge.rows * merge.width)

    def block(span: slice) -> Array:
        part = [(array[span] if term.startswith(lead) else array, term) for array, term in operands]
        return slabs.contract(part, merge.basis + merge.bonds).reshape(-1, merge.width)

    rows = shortened(map(block, threads.spans(sizes[lead], step)), centred)
    return rows.reshape(len(rows), *(sizes[bond] for bond in merge.bonds)), lead + merge.bonds


def reduced(operands: list[Operand], outside: str, centred: bool, slabs: Slabs) -> list[Operand]:
    """Operands that give the same inner products when joined to a network with the letters `outside`.

    A summary has its basis letter first. Every process makes this call.
    """
    outside = without(outside, basis_letters(outside))
    while True:
        merge = min(_merges(operands, outside), key=lambda item: item.rows * item.width, default=None)
        if merge is None or merge.rows * merge.width * min(merge.rows, merge.width) > _MOST_WORK:
            return operands
        merged = _merged([operands[k] for k in merge.members], merge, centred, slabs)
        operands = [operand for k, operand in enumerate(operands) if k not in merge.members] + [merged]
