"""One entity's neighbours, by label, with how far the model can be trusted on them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtn.errors import InputError
from dtn.networks.explained import HARDLY_EXPLAINED, explained_at
from dtn.networks.factorization import Record
from dtn.similarity.embedding import emptiness
from dtn.similarity.queries import Modes, Similarity


def _warn_if_unexplained(similarity: Similarity, positions: Mapping[int, int]) -> None:
    """A fiber has no share of its own, so each slice that holds it is checked."""
    model = similarity.factorization
    for mode, position in positions.items():
        shares = explained_at(model, mode, np.array([position]))
        if shares is not None and shares[0] < HARDLY_EXPLAINED:
            (label,) = model.axes[mode].labels.texts(np.array([position]))
            model.group.say(
                f"the model explains only {max(shares[0], 0):.1%} of {model.modes[mode]}={label!r}, so "
                "these neighbours may not resemble it in the data; pass the data (--data) to rank them "
                f"by it, or refit with a higher rank or with --normalize {model.modes[mode]}"
            )


def neighbours(
    similarity: Similarity,
    positions: Mapping[int, int],
    top: int,
    measure: str | None,
    same: Modes,
    data: Any,
    shortlist: int | None,
) -> list[Record]:
    """The `key`, `score` and `explained` share of each entity most like {mode: position, ...}, best first.

    Every process makes this call.
    """
    query = np.array([positions[mode] for mode in similarity.numbers])
    (keys,), (scores,) = similarity.top([query], top, measure, same, data=data, shortlist=shortlist)
    if data is None:
        _warn_if_unexplained(similarity, positions)
    elif not len(keys):
        empty = emptiness(similarity.measure(measure).centred)
        raise InputError(f"{similarity.name(query)} or every candidate is absent, or {empty}, in the data")
    labels = similarity.labels(keys)
    shares = similarity.explained(keys)
    names = [similarity.factorization.modes[mode] for mode in positions]
    return [
        Record(
            key={name: labels[name][place] for name in names},
            score=score,
            explained=None if shares is None else float(shares[place]),
        )
        for place, score in enumerate(scores.tolist())
    ]
