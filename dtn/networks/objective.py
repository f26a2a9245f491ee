"""What a model was fitted to, and so what its values mean. It is saved with the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from dtn.errors import InputError


@dataclass(frozen=True)
class FittedObjective:
    """The defaults describe a model that was made elsewhere: least squares over every entry.

    Modes are given by name, so the record holds in any order of the modes.
    """

    loss: str = "squared"
    target: str | None = None  # the mode whose labels a softmax scores
    missing: bool = False  # absent entries were unknown, not zero
    offsets: bool = False  # the last columns hold an offset for each label
    nonnegative: bool | Sequence[str] = False
    ridge: float = 0.0
    offset_ridge: float = 0.0
    anchors: Sequence[str] = ()  # modes that were drawn towards their means, and not towards zero
    anchor_ridge: float = 0.0
    search: Sequence[float] | None = None  # where the search for a ridge ended; a refit goes on from there
    stiffness: float = 1.0  # how many times a softmax's penalty counted the variance in its minor modes
    # For each mode of a softmax model, the strength of the penalty on a new row.
    row_penalties: Mapping[str, float] | None = None

    def require_values(self, what: str) -> None:
        """For a computation that sets the model's values against the data's."""
        if self.target is not None:
            raise InputError(
                f"{what} cannot be found for a softmax model, whose values are scores for ranking "
                f"{self.target!r} and do not estimate the data; use evaluate"
            )

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "FittedObjective":
        """From a stored objective, or from the run of a version 1 file, whose fields have the same names."""
        names = [field.name for field in fields(cls)]
        return cls(**{name: record[name] for name in names if record.get(name) is not None})
