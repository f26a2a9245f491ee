"""The simplest predictions from a tensor's entries, which a model has to beat.

Every process makes every call.
"""

import numpy as np

from dtn.analysis.candidates import Keys
from dtn.arrays import Array, distinct_and_places
from dtn.networks.core import Core
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, scattered_owners

PRIOR_ENTRIES = 5  # an offset is shrunk as if its label had this many more entries, all with no residual
PASSES = 10


def totals(group: Group, column: Array, amounts: Array | None = None) -> Core:
    """For each position, the sum of every process's amounts there; without amounts, its number of entries."""
    touched, ids = distinct_and_places(column)
    route = Route(group, scattered_owners(touched, group.size))
    owned, places = distinct_and_places(route.send(touched))
    mine = np.bincount(ids, amounts, len(touched)).astype(np.float64)
    return Core(np.bincount(places, route.send(mine), len(owned)).astype(np.float64), owned)


def offsets_alone(group: Group, columns: Keys, values: Array, wanted: Keys, count: int) -> Array:
    """The mean value plus an offset for each label, fitted to the entries, at `count` wanted positions."""
    mean = group.sum(float(values.sum())) / max(1, group.sum(len(values)))
    residuals, predictions = values - mean, np.full(count, mean)
    labels = {mode: distinct_and_places(column) for mode, column in columns.items()}
    counts = {mode: totals(group, column).values for mode, column in columns.items()}
    offsets = {mode: Core(np.zeros(0), np.zeros(0, np.int64)) for mode in columns}
    for _ in range(PASSES):
        for mode, (touched, ids) in labels.items():
            residuals += offsets[mode].rows(touched, group)[ids]
            sums = totals(group, touched, np.bincount(ids, residuals, len(touched)))
            shrunk = sums.values / (counts[mode] + PRIOR_ENTRIES)
            offsets[mode] = Core(np.where(sums.positions == -1, 0, shrunk), sums.positions)  # -1: no label
            residuals -= offsets[mode].rows(touched, group)[ids]
    return predictions + sum(offsets[mode].rows(wanted[mode], group) for mode in columns)
