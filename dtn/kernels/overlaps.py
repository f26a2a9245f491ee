"""Inner products of sparse slices, through an index of the queries' coordinates.

A coordinate is known by its 64-bit fingerprint. An index holds fingerprints in ascending order, and `buckets`
says where those with the same leading bits start; `shift` drops the other bits. Its `sieve` has a bit
set for the trailing bits of each fingerprint, and is small enough to stay in the cache.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.parallel.routing import mix

_mix = register_jitable(inline="always")(mix)
ONE = np.uint64(1)


@register_jitable
def _fingerprints(columns: Any) -> Array:
    """As `routing.fingerprints`, without its temporary arrays."""
    found = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        for row in range(len(found)):
            found[row] = _mix(found[row] ^ np.uint64(column[row]), np.uint64(0))
    return found


@kernel
def number_entries(
    columns: Any, values: Array, index: Any, entities: Array, numbers: Array, totals: Array
) -> None:
    """numbers[n] = the entity that the index has for row n of the columns, or -1.

    Each entity's `totals` gain the squares of its values, the values, and their count.
    """
    codes, buckets, shift, _ = index
    wanted, stop = _fingerprints(columns), 0
    while stop < len(values):
        start, code, entity = stop, wanted[stop], -1
        for at in range(buckets[code >> shift], buckets[(code >> shift) + ONE]):
            entity = entities[at] if codes[at] == code else entity
        squares, total = 0.0, 0.0
        while stop < len(values) and wanted[stop] == code:
            squares += values[stop] * values[stop]
            total += values[stop]
            numbers[stop] = entity
            stop += 1
        if entity >= 0:
            totals[entity, 0] += squares
            totals[entity, 1] += total
            totals[entity, 2] += stop - start


@register_jitable
def _sifted(wanted: Array, numbers: Array, sieve: Array) -> Array:
    """The rows that belong to an entity, and whose fingerprints may be in the index."""
    rows, count, mask = np.empty(len(wanted), np.uint32), np.uint64(0), np.uint64(len(sieve) - 1)
    for row in range(len(wanted)):
        rows[count] = row
        word = sieve[(wanted[row] >> np.uint64(3)) & mask]
        count += np.uint64(numbers[row] >= 0) & (word >> (wanted[row] & np.uint64(7)))
    return rows[:count]


@kernel
def add_overlaps(
    columns: Any,
    values: Array,
    numbers: Array,
    means: Array,
    index: Any,
    queries: Array,
    query_values: Array,
    inner: Array,
) -> None:
    """inner[entity, query] += the products of their values at the same coordinates.

    The entities' values lose their `means` first. The index has one item for each entry of a query.
    """
    codes, buckets, shift, sieve = index
    wanted = _fingerprints(columns)
    rows = _sifted(wanted, numbers, sieve)
    # Most buckets hold at most one item. Two loops without a branch deal with those, so that their cache
    # misses overlap. Each leaves the rows that are not done, with what is left of their buckets.
    starts, stops = np.empty_like(rows), np.empty_like(rows)
    some = np.uint64(0)
    for k in range(len(rows)):
        bucket = wanted[rows[k]] >> shift
        rows[some], starts[some], stops[some] = rows[k], buckets[bucket], buckets[bucket + ONE]
        some += np.uint64(buckets[bucket] != buckets[bucket + ONE])
    several = np.uint64(0)
    for k in range(some):
        row, at, stop = rows[k], starts[k], stops[k]
        entity = np.uint64(numbers[row])
        value = values[row] - means[entity]
        inner[entity, queries[at]] += value * query_values[at] * (codes[at] == wanted[row])
        rows[several], starts[several], stops[several] = row, at + ONE, stop
        several += np.uint64(at + ONE < stop)
    for k in range(several):
        code, entity = wanted[rows[k]], np.uint64(numbers[rows[k]])
        value = values[rows[k]] - means[entity]
        for item in range(np.uint64(starts[k]), np.uint64(stops[k])):
            inner[entity, queries[item]] += value * query_values[item] * (codes[item] == code)
