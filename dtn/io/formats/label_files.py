"""The label files beside coordinate text: `NAME.modeK.map` or `mode-K-*.map`, with a label a line."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dtn.errors import InputError
from dtn.io.text_files import Block, TextFile, for_each_block
from dtn.parallel.group import Group
from dtn.parallel.routing import Route, part_of, scramble
from dtn.tensors.axes import Axis
from dtn.tensors.labels import TextLabels
from dtn.tensors.texts import Texts

_COMPRESSED = r"(\.gz|\.bz2|\.zst)?"


def names_beside(tensor: Path, group: Group) -> list[str]:
    """The names in its folder that `find` chooses from. Every process makes this call."""
    return group.broadcast([] if group.process else sorted(p.name for p in tensor.parent.glob("*.map*")))


def find(tensor: Path, names: Sequence[str], mode: int, exact: bool = False) -> Path | None:
    """The label file of a mode, counted from 1. If `exact`, it must bear the tensor's whole name."""
    whole = re.sub(_COMPRESSED + "$", "", tensor.name, count=1)
    stems = [tensor.name] if exact else [tensor.name, whole, Path(whole).stem]
    patterns = [rf"{re.escape(stem)}\.mode{mode}\.map" for stem in stems]
    for pattern in patterns if exact else [*patterns, rf"mode-{mode}-.*\.map"]:
        if found := [name for name in names if re.fullmatch(pattern + _COMPRESSED, name)]:
            return tensor.with_name(found[0])
    return None


def _lines(block: Block) -> tuple[int, Texts]:
    """The block's number, and its lines."""
    block.require_utf8("save it as UTF-8")
    data = block.data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block.data else block.data
    text = np.frombuffer(data, np.uint8)
    breaks = text == ord("\n")
    return block.number, Texts.with_lengths(text[~breaks], np.diff(np.flatnonzero(breaks), prepend=-1) - 1)


def _read(group: Group, path: Path) -> Texts:
    """This process's consecutive lines."""
    with group.agreed():
        file = TextFile(path)
    blocks: list[tuple[int, Texts]] = []
    for_each_block(group, [file], _lines, blocks.append)
    if not file.seekable:  # its blocks were dealt out in turn
        numbers = np.sort(group.concatenate(np.array([block[0] for block in blocks], np.int64)))
        owners = [np.searchsorted(numbers, block[0]) * group.size // len(numbers) for block in blocks]
        hands = [
            [b for b, owner in zip(blocks, owners, strict=True) if owner == p] for p in range(group.size)
        ]
        blocks = sorted(
            (block for hand in group.exchange_objects(hands) for block in hand), key=lambda b: b[0]
        )
    return Texts.joined([lines for _, lines in blocks])


def _has_repeats(labels: TextLabels) -> bool:
    from dtn.kernels.text import hash_texts

    group, hashes = labels.group, np.empty(len(labels.block), np.uint64)
    hash_texts(labels.block.data, labels.block.offsets, hashes)
    hashes = np.sort(Route(group, part_of(scramble(hashes), group.size)).send(hashes))
    return group.any((hashes[1:] == hashes[:-1]).any())


def _is_ordered(labels: TextLabels) -> bool:
    """Whether the labels are numbers or dates that rise."""
    if labels.group.any(len(labels.block.data) and chr(labels.block.data[0]) not in "0123456789+-."):
        return False  # the usual case, told without loading Arrow
    from dtn.io.tables.numbering import sort_keys

    keys = sort_keys(labels.group, labels.block.to_arrow(), None)
    return keys is not None and not labels.group.any((np.diff(keys) < 0).any())


def labelled(
    group: Group, tensor: Path, axes: Sequence[Axis], may_grow: bool, exact: bool = False
) -> list[Axis]:
    """The axes with the labels of any files beside `tensor`. Every process makes this call.

    If `may_grow`, sizes were taken from the largest indices, and further labels are empty slices.
    """
    names, result = names_beside(tensor, group), list(axes)
    for mode, axis in enumerate(axes):
        if (path := find(tensor, names, mode + 1, exact)) is None:
            continue
        mine = _read(group, path)
        first = int(group.counts(len(mine))[: group.process].sum())
        filled, lines = np.flatnonzero(mine.lengths), group.sum(len(mine))
        size = max(group.max(first + int(filled[-1]) + 1 if len(filled) else 0), min(lines, axis.size))
        if size < axis.size or (size > axis.size and not may_grow):
            raise InputError(
                f"{path} has {size:,} labels, but mode {mode + 1} of {tensor} has size {axis.size:,}"
            )
        offsets = mine.offsets[: max(0, size - first) + 1]  # without blank lines at the end
        labels = TextLabels(Texts.within(mine.data, offsets), group)
        if _has_repeats(labels):
            group.say(f"{path} gives one label to several indices, so mode {mode + 1} is labelled by index")
        else:
            result[mode] = replace(axis, size=size, labels=labels, ordered=_is_ordered(labels))
    return result
