"""Contracting all but one link of a long row of operands, at a cost that does not grow with the row."""

from collections.abc import Callable, Sequence

from dtn.networks.contraction import BATCH, Operand, contract
from dtn.networks.core import Core
from dtn.networks.network import cuts

Link = Callable[[int], list[Operand]]  # the operands that a core contributes, by its number


class RunningContraction:
    """Keeps the contraction of the first k links, and of the last k, for as long as their cores stay.

    A sweep changes one core after another, so each solve extends one end by a single link.
    `terms[k]` has the letters of link k. `BATCH` is never summed over.
    """

    def __init__(self, terms: Sequence[str]) -> None:
        batch = BATCH if any(BATCH in term for term in terms) else ""
        self._open = [batch + cut.replace(BATCH, "") for cut in cuts(terms)]
        self._heads: list[tuple[Core, Operand]] = []
        self._tails: list[tuple[Core, Operand]] = []

    def outside(self, cores: Sequence[Core], gap: range, link: Link) -> list[Operand]:
        """The links before `gap` as one operand, and those after it as another."""
        before, after = range(gap.start), range(len(cores) - 1, gap.stop - 1, -1)
        return self._end(self._heads, before, cores, link) + self._end(self._tails, after, cores, link)

    def _end(
        self, kept: list[tuple[Core, Operand]], numbers: range, cores: Sequence[Core], link: Link
    ) -> list[Operand]:
        for place, ((core, _), number) in enumerate(zip(kept, numbers, strict=False)):
            if core is not cores[number]:
                del kept[place:]
                break
        for number in numbers[len(kept) :]:
            letters = self._open[number + (numbers.step > 0)]
            operands = [operand for _, operand in kept[-1:]] + link(number)
            kept.append((cores[number], (contract(operands, letters), letters)))
        return [kept[len(numbers) - 1][1]] if numbers else []
