"""The sizes that decide which version of a kernel runs.

`dtn compile` fits tiny tensors that pretend to be large, so every such decision asks here.
"""

from collections.abc import Iterator
from contextlib import contextmanager

_entries_factor = 1
_most_in_16_bits = 1 << 16


def at_least(entries: int, threshold: int) -> bool:
    return entries * _entries_factor >= threshold


def fits_16_bits(distinct: int) -> bool:
    return distinct <= _most_in_16_bits


@contextmanager
def pretending(entries_factor: int, most_in_16_bits: int) -> Iterator[None]:
    global _entries_factor, _most_in_16_bits
    before = _entries_factor, _most_in_16_bits
    _entries_factor, _most_in_16_bits = entries_factor, most_in_16_bits
    try:
        yield
    finally:
        _entries_factor, _most_in_16_bits = before
