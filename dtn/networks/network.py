"""The structure of a tensor network: which core has which data modes and bonds."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from string import ascii_letters

from dtn.errors import InputError
from dtn.networks.contraction import without

NAMED_MODELS = ("cp", "tucker", "tt", "tr", "pitf")
_LETTERS = ascii_letters + "αβγδεζηθικλμνξπρστυφχψω"
# For networks of high order: the other Latin, Greek and Cyrillic letters.
_MORE_LETTERS = without(filter(str.isalpha, map(chr, range(0xC0, 0x530))), _LETTERS)
_ALL_LETTERS = frozenset(_LETTERS + _MORE_LETTERS)
LONG = 12  # with fewer cores, a contraction is planned as a whole


def cuts(terms: Sequence[str]) -> list[str]:
    """Entry k has the letters that join the first k terms to the rest."""
    last = {letter: k for k, term in enumerate(terms) for letter in term}
    found = [""]
    for k, term in enumerate(terms):
        found.append("".join(letter for letter in dict.fromkeys(found[-1] + term) if last[letter] > k))
    return found


@dataclass(frozen=True)
class Network:
    """An einsum expression, with the rank of each bond. `output[n]` is the letter of mode n."""

    terms: tuple[str, ...]
    output: str
    ranks: dict[str, int]

    @property
    def expression(self) -> str:
        return f"{','.join(self.terms)}->{self.output}"

    @cached_property
    def _layouts(self) -> list[tuple[list[int], str]]:
        """Each core's data modes and bonds."""
        numbers = {letter: mode for mode, letter in enumerate(self.output)}
        return [
            ([numbers[x] for x in term if x in numbers], "".join(x for x in term if x not in numbers))
            for term in self.terms
        ]

    @cached_property
    def holders(self) -> dict[str, list[int]]:
        """The cores that each letter is on."""
        found: dict[str, list[int]] = {}
        for core, term in enumerate(self.terms):
            for letter in term:
                found.setdefault(letter, []).append(core)
        return found

    def modes(self, core: int) -> list[int]:
        """The data modes on a core. Its rows are split over processes by the first."""
        return list(self._layouts[core][0])

    def bonds(self, core: int) -> str:
        return self._layouts[core][1]

    def stored(self, core: int) -> str:
        """A core's letters in the order that it is stored: data modes, then bonds."""
        return "".join(self.output[mode] for mode in self.modes(core)) + self.bonds(core)

    def core_of(self, mode: int) -> int:
        return self.holders[self.output[mode]][0]

    def bond_shape(self, bonds: str) -> tuple[int, ...]:
        return tuple(self.ranks[bond] for bond in bonds)

    def width(self, core: int) -> int:
        """The unknowns in one row of a core."""
        return math.prod(self.bond_shape(self.bonds(core)))

    def unknowns(self, shape: Sequence[int]) -> int:
        """The numbers in all the cores."""
        cores = range(len(self.terms))
        return sum(self.width(core) * math.prod(shape[mode] for mode in self.modes(core)) for core in cores)

    @cached_property
    def is_row(self) -> bool:
        """Whether the cores follow one another with at most two bonds between, as in a train or a ring."""
        return max(map(len, cuts(self.terms))) <= 2

    @property
    def is_long_row(self) -> bool:
        return len(self.terms) >= LONG and self.is_row

    @cached_property
    def is_khatri_rao(self) -> bool:
        """Whether this is CP: one bond, on every core, and one data mode a core."""
        return len(self.ranks) == 1 and all(
            len(term) == 2 and len(self.modes(core)) == 1 for core, term in enumerate(self.terms)
        )


def unused_letters(network: Network) -> str:
    return without(_LETTERS + _MORE_LETTERS, network.holders)


def parse(expression: str) -> tuple[tuple[str, ...], str]:
    """The terms and the output of an einsum expression that describes a tensor network."""

    def malformed(reason: str) -> InputError:
        return InputError(f"the model {expression!r} is malformed: {reason}")

    if expression.count("->") != 1:
        raise malformed(f"give one of {', '.join(NAMED_MODELS)}, or an expression like 'ia,ajb,bk->ijk'")
    inputs, output = "".join(expression.split()).split("->")
    terms = tuple(inputs.split(","))
    for term in (*terms, output):
        if not term or not _ALL_LETTERS.issuperset(term):
            raise malformed(f"each core and the output must be one or more letters, not {term!r}")
        if len(set(term)) < len(term):
            raise malformed(f"{term!r} repeats a letter")
    if len(terms) < 2:
        raise malformed("it needs at least two cores")
    uses = Counter("".join(terms))
    for letter in output:
        if uses[letter] != 1:
            raise malformed(f"the data mode {letter!r} must be on exactly one core, not {uses[letter]}")
    for letter in without(uses, output):
        if uses[letter] == 1:
            raise malformed(f"the bond {letter!r} is on one core only, and not in the output")
    return terms, output


def named_terms(model: str, order: int) -> tuple[tuple[str, ...], str, str]:
    """The terms, output and bonds (in the order that ranks are listed) of a named model.

    A train is a ring whose last bond has rank 1. PITF is CP with some columns held at one.
    """
    output = (_LETTERS[8:] + _LETTERS[:8] + _MORE_LETTERS)[:order]
    bonds = without(_LETTERS + _MORE_LETTERS, output)[:order]
    if model in ("cp", "pitf"):
        return tuple(mode + bonds[0] for mode in output), output, bonds[0]
    if model == "tucker":
        return (bonds, *(mode + bond for mode, bond in zip(output, bonds, strict=True))), output, bonds
    return tuple(bonds[n - 1] + output[n] + bonds[n] for n in range(order)), output, bonds


def named_network(model: str, shapes: Sequence[Sequence[int]]) -> Network:
    """The network of a named model whose cores, as they are stored, have these shapes.

    CP may have its core of weights.
    """
    terms, output, bonds = named_terms(model, sum(len(shape) > 1 for shape in shapes) - (model == "tucker"))
    terms, ranks = (*terms, bonds)[: len(shapes)], dict.fromkeys(bonds, 1)
    for term, shape in zip(terms, shapes, strict=True):
        own = [letter for letter in term if letter in ranks]
        ranks.update(zip(own, shape[-len(own) :], strict=True))
    return Network(terms, output, ranks)


def pitf_columns(order: int, rank: int) -> dict[tuple[int, int], slice]:
    """Where the pair of modes (a, b), a < b, has its columns when PITF is written as CP.

    Every other mode holds ones in those columns, in each of its occupied rows.
    """
    return {pair: slice(k * rank, (k + 1) * rank) for k, pair in enumerate(combinations(range(order), 2))}
