"""What sparse and dense tensors check and measure in the same way."""

import math
from collections.abc import Sequence

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.tensors.axes import HasAxes


def length(values: Array) -> float:
    """The Euclidean norm, also where the squares overflow or vanish."""
    if 1e-280 < (square := float(np.vdot(values, values))) < math.inf:
        return math.sqrt(square)
    scale = float(np.abs(values).max(initial=0))
    return scale * float(np.linalg.norm(values / scale)) if 0 < scale < math.inf else scale


def not_finite(tensor: HasAxes, entry: Sequence[int], value: float) -> InputError:
    """The error for a NaN or an infinity at a position. Every process makes this call."""
    labels = [axis.labels.texts(np.array([at]))[0] for axis, at in zip(tensor.axes, entry, strict=True)]
    where = ", ".join(f"{mode}={label}" for mode, label in zip(tensor.modes, labels, strict=True))
    cure = "; if NaN means unknown, fit with missing=True (--missing)" if math.isnan(value) else ""
    return InputError(f"the entry at position {tuple(entry)} ({where}) is {value}{cure}")
