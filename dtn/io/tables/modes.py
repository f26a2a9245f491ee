"""The modes of a table that has been read: their names, their labels and their intervals."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.io import arrow
from dtn.io.options import MISSING_WORDS, Options
from dtn.io.tables.columns import Table
from dtn.io.tables.intervals import Binning
from dtn.io.tables.numbering import Vocabulary, sort_keys, sort_labels
from dtn.io.tables.timestamps import Calendar
from dtn.parallel.group import Group
from dtn.tensors.axes import MAX_ORDER, Axis
from dtn.tensors.entries import Entries, position_type
from dtn.tensors.labels import TextLabels
from dtn.tensors.ordering import take

MAX_INTERVALS = 10**7
_COMMONEST = 10  # labels of a mode, among which one such as NA is questioned


def mode_names(table: Table, binnings: Sequence[str | None]) -> list[str]:
    """A mode is named after its column, with its binning if the column gives several modes."""
    columns = table.names[: len(binnings)] if table.names else [""] * len(binnings)
    names = [
        f"{column}:{binning}"
        if column and binning and columns.count(column) > 1
        else column or f"mode{number}"
        for number, (column, binning) in enumerate(zip(columns, binnings, strict=True), 1)
    ]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"the modes of {table.name} must differ, but two are called {twice[0]!r}")
    if not 2 <= len(names) <= MAX_ORDER:
        raise InputError(f"a tensor must have 2 to {MAX_ORDER} modes, not {len(names)}")
    return names


def question_missing_words(group: Group, table: str, name: str, vocabulary: Vocabulary) -> None:
    """Refuse a mode whose commonest labels include one such as NA. Every process makes this call."""
    met, counts = vocabulary.labels, vocabulary.counts
    suspects = (
        np.flatnonzero(arrow.among(met, MISSING_WORDS)) if arrow.is_text(met.type) else np.empty(0, int)
    )
    if not group.any(len(suspects)):
        return
    listed = np.union1d(suspects, np.argsort(-counts)[: 10 * _COMMONEST])
    mine = Counter(
        dict(zip(arrow.to_texts(arrow.take(met, listed)).to_pylist(), counts[listed], strict=True))
    )
    everyones = sum(group.allgather(mine), Counter[str]())
    commonest = sorted(everyones.values(), reverse=True)
    least = max(2, commonest[:_COMMONEST][-1], float(np.mean(commonest))) if commonest else 2
    for label, count in sorted(everyones.items()):
        if label.strip() in MISSING_WORDS and count >= least:
            raise InputError(
                f"{label!r} is among the commonest labels of {name} in {table}; if it means missing, give "
                f"--na {label.strip()!r}, and if it is a label, --na ''"
            )


def label_axis(
    group: Group, name: str, entries: Entries, mode: int, vocabulary: Vocabulary, options: Options
) -> Axis:
    """Sort the labels, and turn the mode's numbers into positions. Every process makes this call."""
    met = vocabulary.labels
    used = vocabulary.counts > 0  # a label that was only in rows left out gets no position
    texts = arrow.to_texts(met if used.all() else met.filter(arrow.from_numpy(used)))
    keys = sort_keys(group, texts, options.day_first)
    labels, positions = sort_labels(group, texts, keys)
    size = int(labels.starts[-1])
    by_number: Array = np.zeros(len(met), position_type(size))
    by_number[used] = positions
    entries.columns[mode] = take(by_number, entries.columns[mode])
    if group.any(b" " in arrow.joined(texts) and arrow.matches(texts, r"^ | $").any()):
        group.say(f"some labels of {name} start or end with a space, and are kept so")
    return Axis(name, size, labels, ordered=keys is not None)


def time_axis(group: Group, name: str, bins: Array, rule: Binning, calendars: Sequence[Calendar]) -> Axis:
    """Every interval from the first to the last gets a position, with rows or without.

    `bins` become positions. `calendars` are those of this process's files. Every process makes this call.
    """
    calendars = [calendar for part in group.allgather(set(calendars)) for calendar in part]
    first = group.min(int(bins.min()) if len(bins) else 2**62)
    last = group.max(int(bins.max(initial=0)))
    small = [calendar.least for calendar in calendars if calendar.least is not None]
    if small and (first == last or min(small) >= 1000):  # seconds since a start would begin near 0
        cause = f"every {name} falls in one interval" if first == last else f"every {name} is before 1974"
        raise InputError(
            f"numbers are read as seconds since 1970, so {cause}; leave out ':{rule.name}' to keep them as "
            "labels, or give --time-format: 'spreadsheet' for a spreadsheet's day numbers, a pattern such as "
            "'%y%m%d' or '%Y', or 'seconds'"
        )
    first, size = (0, rule.size) if rule.size else (first, last - first + 1)
    if size > MAX_INTERVALS:
        start, end = rule.labels(np.array([first, first + size - 1]))
        raise InputError(
            f"{name} runs from {start} to {end}, which is {size:,} intervals of {rule.name}; "
            f"the limit is {MAX_INTERVALS:,}, so choose wider ones"
        )
    if small:
        group.say(f"the numbers in {name} are small, but are read as seconds since 1970")
    if len(bins):
        bins -= first
    mine = group.share(size)
    labels = TextLabels.from_texts(rule.labels(first + np.arange(mine.start, mine.stop)), group)
    orders = {calendar.day_first for calendar in calendars} - {None}
    day_first = orders.pop() if len(orders) == 1 else None
    return Axis(name, size, labels, ordered=True, binning=rule.name, day_first=day_first)
