"""The slices or the entries of a tensor that stand out, by label. Every process makes every call."""

from typing import Any

from dtn.analysis import odd_entries, odd_slices
from dtn.arrays import Array
from dtn.errors import InputError, require_count, unknown
from dtn.networks.alignment import aligned, counted_entries, is_unlabelled, matching_modes
from dtn.networks.factorization import Factorization, Record
from dtn.parallel import threads
from dtn.tensors.axes import Axis
from dtn.tensors.dense import DenseTensor
from dtn.tensors.sparse import SparseTensor


def checked_measure(by: str | None, of_slices: bool) -> str:
    """What to rank by. The first of the measures is the default."""
    measures = odd_slices.MEASURES if of_slices else odd_entries.MEASURES
    if by in odd_slices.MEASURES and by not in measures:
        raise InputError(f"{by!r} ranks the slices of a mode, so name one; or rank entries by their residual")
    if by is not None and by not in measures:
        raise unknown("way to rank anomalies", by, measures)
    return by or measures[0]


def _labels(ours: Axis, theirs: Axis, positions: Array) -> list[str]:
    """The data's labels; but an array has none of its own, so it borrows the model's."""
    return (ours if is_unlabelled(theirs) else theirs).labels.texts(positions)


def anomalies(
    model: Factorization, tensor: Any, mode: str | int | None = None, top: int = 10, by: str | None = None
) -> list[Record]:
    """The oddest slices of a mode or, without one, the oddest entries, as `Model.anomalies` has them."""
    require_count(top)
    model.objective.require_values("anomalies")
    by = checked_measure(by, of_slices=mode is not None)
    if not isinstance(tensor, SparseTensor | DenseTensor):
        raise InputError("anomalies need a sparse or a dense tensor, not one whose values are computed")
    modes = range(len(model.axes)) if mode is None else [model.mode_number(mode)]
    data_modes = [matching_modes(model, tensor).index(number) for number in modes]
    tensor = counted_entries(model, tensor)
    with threads.using(tensor.group.cores):
        fitted = aligned(model, tensor)
        if mode is None:
            worst = odd_entries.odd_entries(fitted, tensor, top, by)
            keys, fields = worst.keys[:, data_modes], odd_entries.FIELDS
        else:
            worst = odd_slices.odd_slices(fitted, tensor, data_modes[0], top, by)
            keys, fields = worst.keys, odd_slices.fields(by)
    labels = {
        model.modes[ours]: _labels(model.axes[ours], tensor.axes[theirs], positions)
        for ours, theirs, positions in zip(modes, data_modes, keys.T, strict=True)
    }
    rows = zip(worst.scores.tolist(), worst.details.tolist(), *labels.values(), strict=True)
    return [
        Record(key=dict(zip(labels, key, strict=True)), score=score, **dict(zip(fields, row, strict=True)))
        for score, row, *key in rows
    ]
