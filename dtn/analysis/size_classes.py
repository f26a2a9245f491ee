"""Sorting a mode's slices by size, so that each is judged among its like. Every process makes every call.

In a mode of words or hosts, the heaviest slices are thousands of times the typical one. They differ from it
in every respect, and that is no news.
"""

import numpy as np

from dtn.arrays import Array
from dtn.parallel.group import Group
from dtn.parallel.routing import scramble

SAMPLED = 1 << 12  # slices from which a mode's typical values are taken
STEP = 4  # each class holds slices so many times as heavy as the one before
SMALLEST_CLASS = 32  # fewer heavy slices are exceptions, so they are judged with the class below

_MOST_CLASSES = 16


def sample_of(positions: Array, classes: Array, count: int, group: Group) -> Array:
    """Which positions belong to a sample that does not depend on the processes.

    It holds them all if there are at most `count`, and otherwise up to an equal part of that for each class.
    """
    members = group.sum(np.bincount(classes, minlength=_MOST_CLASSES))
    if members.sum() <= count:
        return np.ones(len(positions), bool)
    return scramble(positions) <= 2.0**64 * count / np.count_nonzero(members) / members[classes]


def size_classes(positions: Array, sizes: Array, group: Group) -> tuple[float, Array]:
    """The median of the sizes that are not zero, of which there must be some, and each slice's class."""
    occupied = np.flatnonzero(sizes)
    sample = occupied[sample_of(positions[occupied], np.zeros(len(occupied), np.int64), SAMPLED, group)]
    typical = float(np.median(group.concatenate(sizes[sample])))
    classes = np.searchsorted(float(STEP) ** np.arange(1, _MOST_CLASSES), sizes / typical)
    members = group.sum(np.bincount(classes, minlength=_MOST_CLASSES))
    for number in range(_MOST_CLASSES - 1, 0, -1):
        if 0 < members[number] < SMALLEST_CLASS:
            members[number - 1] += members[number]
            classes[classes == number] = number - 1
    return typical, classes
