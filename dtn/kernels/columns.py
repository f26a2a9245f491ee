"""Counting, recoding and sorting the columns of a sparse tensor.

NumPy would first widen each 32-bit column to 64 bits, which costs more memory than the result.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.kernels.registers import value_at
from dtn.parallel.routing import mix

_mix = register_jitable(inline="always")(mix)
ABSENT = np.uint32(2**32 - 1)  # in place of an id


@kernel
def tally(keys: Array, counts: Array) -> None:
    for n in range(len(keys)):
        counts[keys[n]] += 1


@kernel
def flag(keys: Array, seen: Array) -> None:
    for n in range(len(keys)):
        seen[keys[n]] = True


@kernel
def sift(keys: Array, is_kept: Array, entries: Array) -> int:
    """Move the entries whose key is kept to the front, in their order. Returns how many."""
    count = np.uint64(0)
    for entry in entries:
        entries[count] = entry
        count += np.uint64(is_kept[keys[entry]])
    return int(count)


@kernel
def recode(keys: Array, table: Array, out: Array) -> None:
    for n in range(len(keys)):
        out[n] = table[keys[n]]


@kernel
def scatter(keys: Array, cursors: Array, column: Array, out: Array) -> None:
    """One column's part of a stable counting sort; `cursors` holds where each key's run starts."""
    for n in range(len(keys)):
        out[cursors[keys[n]]] = column[n]
        cursors[keys[n]] += np.uint64(1)


@kernel
def partition_runs(fresh: Array, ids: Array, cut: int, places: Array) -> None:
    """Where each entry goes if, within each run, the ids from `cut` on move behind the others.

    `fresh` marks the first entry of each run.
    """
    place = 0
    for n in range(len(ids)):
        place = n if fresh[n] else place
        places[n] = place
        place += ids[n] < cut
    place = len(ids) - 1
    for n in range(len(ids) - 1, -1, -1):
        late = ids[n] >= cut
        places[n] = place if late else places[n]
        place = n - 1 if fresh[n] else place - late


@kernel
def put(places: Array, column: Array, out: Array) -> None:
    for n in range(len(places)):
        out[places[n]] = column[n]


@kernel
def encode(bits: Array, slots: Array, table: Array, codes: Array) -> int:
    """Give each distinct pattern a place in `table`. Returns how many, or -1 if they do not fit.

    `slots` is a hash table of -1, whose length is a power of two above the table's.
    """
    mask, used = np.uint64(len(slots) - 1), 0
    for n in range(len(bits)):
        slot = (bits[n] * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) & mask
        while slots[slot] >= 0 and table[slots[slot]] != bits[n]:
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] < 0:
            if used == len(table):
                return -1
            slots[slot], table[used] = used, bits[n]
            used += 1
        codes[n] = slots[slot]
    return used


@kernel
def sum_squares(values: Array, table: Array, length: int, out: Array) -> None:
    """out[k] = the sum of the squares in block k of so many values, which may be codes."""
    for k in range(len(out)):
        total = 0.0
        for n in range(np.uint64(k * length), np.uint64(min(len(values), (k + 1) * length))):
            total += value_at(values, table, n) ** 2
        out[k] = total


@kernel
def pass_squares(values: Array, table: Array, amounts: Array, places: Array) -> None:
    """Move each place on to the value at which the sum of the squares from there passes its amount."""
    for k in range(len(places)):
        left = amounts[k] - value_at(values, table, places[k]) ** 2
        while left >= 0 and places[k] + 1 < len(values):
            places[k] += 1
            left -= value_at(values, table, places[k]) ** 2


@register_jitable(inline="always")
def _slot(position: Any, positions: Array, slots: Array) -> Any:
    """Where a position's id is in the hash table `slots`, or where it would go."""
    mask = np.uint64(len(slots) - 1)
    slot = (np.uint64(position) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(30)) & mask
    while slots[slot] != ABSENT and positions[slots[slot]] != position:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def fill_slots(positions: Array, slots: Array) -> None:
    """`slots` starts as ABSENT. Its length is a power of two above the number of positions."""
    for k in range(len(positions)):
        slots[_slot(positions[k], positions, slots)] = k


@kernel
def find_in_slots(positions: Array, slots: Array, wanted: Array, ids: Array) -> None:
    for n in range(len(wanted)):
        ids[n] = slots[_slot(wanted[n], positions, slots)]


@kernel
def find_in_range(first: int, count: int, wanted: Array, ids: Array) -> None:
    for n in range(len(wanted)):
        place = np.int64(wanted[n]) - first
        ids[n] = np.uint32(place) if (place >= 0) & (place < count) else ABSENT


@kernel
def fill_uniform(positions: Array, seed: Any, width: int, low: float, out: Array) -> None:
    """Numbers in [low, 1) that depend on the seed, the position and the column alone."""
    for i in range(len(positions)):
        row = _mix(np.uint64(positions[i]), seed)
        for r in range(width):
            out[i, r] = low + (1 - low) * np.int64(_mix(row, np.uint64(r)) >> np.uint64(11)) * 2.0**-53
