"""Inner products of sparse slices, through hash tables of their coordinates.

A coordinate is known by a 64-bit code, which is never 0. A table is an array of codes, with 0 in the empty
slots and a length that is a power of two, beside an array of what each code stands for.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.parallel.routing import mix

_mix = register_jitable(inline="always")(mix)


@register_jitable(inline="always")
def _code(columns: Any, row: int) -> Any:
    code = np.uint64(0)
    for column in columns:
        code = _mix(code ^ np.uint64(column[row]), np.uint64(0))
    return code | np.uint64(1 << 63)


@register_jitable(inline="always")
def _slot(table: Array, code: Any) -> Any:
    """Where the code is, or the empty slot in which it would go."""
    mask = np.uint64(len(table) - 1)
    slot = code & mask
    while (table[slot] != code) & (table[slot] != 0):
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def fill_tables(
    columns: Any, values: Array, owners: Array, starts: Array, codes: Array, stored: Array
) -> None:
    """Put each row's value in the table of its owner, which is `starts[owner] : starts[owner + 1]`."""
    for row in range(len(values)):
        first, code = starts[owners[row]], _code(columns, row)
        slot = first + np.int64(_slot(codes[first : starts[owners[row] + 1]], code))
        codes[slot] = code
        stored[slot] = values[row]


@kernel
def look_up(columns: Any, codes: Array, stored: Array, found: Array) -> None:
    """What one table holds for each row of the columns. A run of equal rows is looked up once."""
    latest = 0
    for row in range(len(found)):
        changed = row == 0
        for column in columns:
            changed |= column[row] != column[max(row - 1, 0)]
        if changed:
            latest = int(stored[_slot(codes, _code(columns, row))])
        found[row] = latest


@kernel
def add_overlaps(
    columns: Any,
    values: Array,
    entities: Array,
    first_pairs: Array,
    queries: Array,
    starts: Array,
    codes: Array,
    stored: Array,
    entity_sums: Array,
    pair_sums: Array,
) -> None:
    """Add entries to the sums of their entities, and to those of the pairs that each entity is in.

    Entity e is in the pairs `first_pairs[e] : first_pairs[e + 1]`, whose other sides have the tables
    `queries[pair]`. An entity sums its squares, its values and its entries. A pair sums the products, and
    the query's values where the entity has an entry.
    """
    run_codes = np.empty(len(values), np.uint64)
    stop = 0
    while stop < len(values):
        start, entity = stop, entities[stop]
        while stop < len(values) and entities[stop] == entity:
            stop += 1
        if first_pairs[entity] == first_pairs[entity + 1]:
            continue
        run = values[start:stop]
        for k in range(len(run)):
            run_codes[k] = _code(columns, start + k)
            entity_sums[entity, 0] += run[k] * run[k]
            entity_sums[entity, 1] += run[k]
        entity_sums[entity, 2] += len(run)
        for pair in range(first_pairs[entity], first_pairs[entity + 1]):
            first, last = starts[queries[pair]], starts[queries[pair] + 1]
            table, held = codes[first:last], stored[first:last]
            inner, shared = 0.0, 0.0
            for k in range(len(run)):
                value = held[_slot(table, run_codes[k])]  # an empty slot holds 0
                inner += value * run[k]
                shared += value
            pair_sums[pair, 0] += inner
            pair_sums[pair, 1] += shared
