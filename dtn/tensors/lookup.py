"""From the labels of a query to positions. An unknown label is refused with the closest known ones."""

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.parallel.group import Group
from dtn.tensors.axes import Axis, HasAxes
from dtn.tensors.labels import NumberedLabels
from dtn.tensors.texts import Texts

_COMPARED = 5000  # labels that an unknown one is compared with, however long the mode is
_MANY = 1 << 14  # labels in a query, from which it pays to look each distinct one up once
_LONGEST = 64  # characters of a label that are compared


def _misspellings(text: str, alphabet: str) -> list[str]:
    """The texts that are one slip away."""
    variants = [text.strip(), text.upper(), text.lower(), text.title(), text.lstrip("0")]
    for cut in range(min(len(text), _LONGEST) + 1):
        head, tail = text[:cut], text[cut:]
        variants += [head + tail[1:], head + tail[1:2] + tail[:1] + tail[2:]]
        variants += [head + letter + rest for letter in alphabet for rest in (tail, tail[1:])]
    return variants


def closest(axis: Axis, text: str) -> list[str]:
    """Up to five labels like `text`. Every process makes this call, with the same text."""
    text = text[: 4 * _LONGEST].encode(errors="replace").decode()
    positions = np.arange(min(axis.size, _COMPARED))
    if axis.size > _COMPARED:  # ten runs of neighbours, which are quick to read from a file
        positions += positions * 10 // _COMPARED * ((axis.size - _COMPARED) // 9)
    candidates = sample = axis.labels.texts(positions)
    if axis.size > _COMPARED:
        letters = Counter("".join(label[:_LONGEST] for label in sample)).most_common(64)
        variants = _misspellings(text, "".join(letter for letter, _ in letters))
        candidates = [variants[k] for k in np.flatnonzero(axis.labels.positions(variants) >= 0)] or sample
    matcher = difflib.SequenceMatcher(b=text[:_LONGEST].casefold())

    def likeness(label: str) -> float:
        matcher.set_seq1(label[:_LONGEST].casefold())
        return matcher.ratio()

    best = sorted(dict.fromkeys(candidates), key=likeness, reverse=True)[:5]
    return [label for label in best if likeness(label) >= 0.75 * likeness(best[0])]


def _unknown_label(axis: Axis, text: str) -> InputError:
    if not text:
        return InputError(f"a label of the mode {axis.name!r} is empty")
    if isinstance(axis.labels, NumberedLabels):
        known = f"its labels run from {axis.labels.first} to {axis.labels.first + axis.size - 1}"
    else:
        known = f"the closest are {', '.join(map(repr, closest(axis, text)))}"
    return InputError(f"the mode {axis.name!r} has no label {text!r}; {known}")


def _text(label: Any) -> str:
    """A label as a table's column of its type spells it."""
    return str(label).removesuffix(" 00:00:00") if isinstance(label, datetime) else str(label)


def find_labels(axis: Axis, labels: Sequence[Any]) -> Array:
    """The position of each label, or -1. Every process makes this call, and may pass different labels."""
    if not isinstance(labels, Texts) and set(map(type, labels)) != {str}:
        labels = list(map(_text, labels))
    if len(labels) < _MANY:
        return axis.labels.positions(labels)
    encoded = Texts.of(labels, errors="surrogatepass").to_arrow().dictionary_encode()
    codes = np.frombuffer(encoded.indices.buffers()[1], np.int32, len(labels))
    return axis.labels.positions(Texts.from_arrow(encoded.dictionary))[codes]


def require_labels(axis: Axis, labels: Sequence[Any], group: Group) -> Array:
    """As `find_labels`, but an unknown label on any process is refused on all of them."""
    positions = find_labels(axis, labels)
    strangers = np.flatnonzero(positions < 0)
    first = group.min(group.process if len(strangers) else group.size)
    if first < group.size:
        text = _text(labels[int(strangers[0])]) if first == group.process else ""
        raise _unknown_label(axis, group.broadcast(text, first))
    return positions


def key_positions(owner: HasAxes, key: Mapping[Any, Any]) -> dict[int, int]:
    """{mode: label} as {mode number: position}, in the key's order. Every process makes this call."""
    if not isinstance(key, Mapping):
        raise InputError(f"give the query as {{mode: label}}, not as {key!r}")
    labels = {owner.mode_number(mode): label for mode, label in key.items()}
    if len(labels) < len(key):
        raise InputError(f"a mode is given twice in {dict(key)}")
    return {n: int(require_labels(owner.axes[n], [label], owner.group)[0]) for n, label in labels.items()}
