"""Refusing a number of samples that cannot fit in memory, before any work is done."""

from dtn.parallel import memory
from dtn.parallel.group import Group


def require_room_for_samples(samples: int, order: int, group: Group, gathered: bool = False) -> None:
    """Each process draws its share, and keeps all if they are `gathered`. Every process makes this call."""
    # A draw has an index for each other mode and a probability, and drawing and merging copy them.
    needed = 8 * order * samples * (8 / group.size + gathered)
    with group.agreed():
        memory.require(group, needed, f"drawing {samples:,} samples", "ask for fewer")
