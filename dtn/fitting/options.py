"""The options of a fit. `dtn.fit`, `dtn fit` and `dtn ranks` all take theirs from here."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import Field, dataclass, field, fields
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dtn.errors import InputError, require_number, unknown

if TYPE_CHECKING:
    from dtn.fitting.methods import Method
    from dtn.fitting.objectives.base import Objective

Check = Callable[[str, Any], Any]  # from an option's name and value to its value in standard form


def _whole(least: int) -> Check:
    return partial(require_number, least=least, whole=True, below=2**63)


def _real(below: float = math.inf) -> Check:
    return partial(require_number, least=0, below=below)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _modes(name: str, modes: Any) -> list[str | int]:
    if modes is None or modes is False:
        return []
    listed = list(modes) if isinstance(modes, Iterable) and not isinstance(modes, str) else [modes]
    if not all(isinstance(mode, str | Integral) and not isinstance(mode, bool) for mode in listed):
        raise InputError(f"{name} must list the names or numbers of modes, not {modes!r}")
    return [mode if isinstance(mode, str) else int(mode) for mode in listed]


def _mode(name: str, mode: Any) -> str | int:
    if not isinstance(mode, str | Integral) or isinstance(mode, bool):
        raise InputError(f"{name} must be the name or number of one mode, not {mode!r}")
    return mode if isinstance(mode, str) else int(mode)


def _flag_or_modes(name: str, value: Any) -> bool | list[str | int]:
    return bool(value) if isinstance(value, bool | np.bool_) else _modes(name, value) or False


def _dtype(name: str, value: Any) -> str:
    if value not in ("float32", "float64", np.float32, np.float64):
        raise unknown(name, value, ("float32", "float64"))
    return np.dtype(value).name


def option(
    default: Any, typed: type | None, text: str, check: Check | None = None, free: bool = False
) -> Any:
    """`typed` is its type on the command line, if it is there. A resumed fit may change a `free` option."""
    return field(default=default, metadata={"typed": typed, "help": text, "check": check, "free": free})


@dataclass(frozen=True)
class Options:
    """They are checked as they are made, also by `dataclasses.replace`, so every instance is valid."""

    rank: Any = option(None, str, "One for every bond, a list, or by letter: 25, 30,30,10, a=8,b=6.")
    model: str | None = option(None, str, "cp (default), tucker, tt, tr, pitf, or an einsum expression.")
    method: str = option("auto", str, "auto, als, leverage, product, or a published name such as sts-cp.")
    samples: int | None = option(None, int, "Rows drawn for one solve. Default: the method's.", _whole(1))
    error: float | None = option(
        None, float, "In place of a rank, for tucker and tt: the relative error allowed.", _real(below=1)
    )
    max_evaluations: int | None = option(
        None, None, "For a FunctionTensor: the most values that may be computed.", _whole(1), free=True
    )
    max_sweeps: int = option(100, int, "The most sweeps.", _whole(0), free=True)
    tol: float = option(
        1e-5,
        float,
        "Stop when a sweep gains less; it shrinks near a fit of 0 or 1. 0 never stops.",
        _real(),
        free=True,
    )
    time_limit: float | None = option(
        None, float, "Stop after the sweep that passes so many seconds.", _real(), free=True
    )
    seed: int = option(0, int, "The same seed, processes and threads give the same model.", _whole(0))
    init: Any = option(None, str, "A named start, or a model, which is matched by label and left unchanged.")
    ridge: float | None = option(None, float, "The weight of the cores' squared norms.", _real())
    nonnegative: bool | Sequence[str | int] = option(
        False, bool, "Keep every core nonnegative; in Python, it may list modes.", _flag_or_modes
    )
    loss: str = option("squared", str, "squared, poisson or softmax.")
    target: str | int | None = option(None, str, "With softmax: the mode whose labels are ranked.", _mode)
    missing: bool = option(False, bool, "Absent entries and NaN are unknown, not zero.", _flag)
    offsets: bool | None = option(
        None, bool, "With unknown entries: fit an offset for each label too. Default: where they help.", _flag
    )
    normalize: str | int | None = option(
        None, str, "The mode whose slices all count alike in the fit.", _mode
    )
    fixed: Sequence[str | int] = option((), str, "The modes that keep the values of init.", _modes)
    starts: int = option(1, int, "Fit from so many starts, and keep the best.", _whole(1))
    dtype: Any = option(
        None, str, "float32 for a model in single precision; float64 keeps every sweep in double.", _dtype
    )
    threads: int | None = option(
        None, int, "Threads in each process. Default: the cores it was given.", _whole(1), free=True
    )
    checkpoint: Any = option(None, Path, "Save progress in this file; the same fit resumes.", free=True)
    callback: Callable[[Any], Any] | None = option(
        None, None, "Called with a `Step` after each sweep; returning True stops the fit.", free=True
    )
    progress: bool = option(False, bool, "Show each sweep on standard error.", free=True)
    comm: Any = option(None, None, "The mpi4py communicator over which to spread an array.", free=True)

    def __post_init__(self) -> None:
        # These load the kernels, which `dtn --help` must not wait for.
        from dtn.fitting.methods import model_named, require_honoured

        for declared in fields(self):
            value, check = getattr(self, declared.name), declared.metadata["check"]
            if check and not (value is None and declared.default is None):
                object.__setattr__(self, declared.name, check(declared.name, value))
        object.__setattr__(self, "model", model_named(self.model, self.method))
        if self.rank is not None and self.error is not None:
            raise InputError("give a rank or an error bound, not both")
        if self.rank is None and self.error is None and self.is_fresh:
            raise InputError("give a rank" + " or an error bound" * (self.model in ("tucker", "tt")))
        if self.fixed and self.is_fresh:
            raise InputError("fixed modes keep the values of init, so give a model as init")
        if self.starts > 1 and not self.is_fresh:
            raise InputError("starts cannot be combined with a model as init, which is one start")
        self._check_normalize()
        self.objective.require_supported(self)
        require_honoured(self)

    def _check_normalize(self) -> None:
        """Scaling a slice would break a constant column, a count or a bound on the error."""
        clashes = {
            "the model 'pitf'": self.model == "pitf",
            "offsets": self.offsets and self.missing,
            f"loss={self.loss!r}": self.loss != "squared",
            "an error bound": self.error is not None,
        }
        if self.normalize is not None and (named := [name for name, given in clashes.items() if given]):
            raise InputError(f"normalize cannot be combined with {named[0]}")

    @property
    def is_fresh(self) -> bool:
        """Whether the fit makes its own start."""
        return isinstance(self.init, str | None)

    @property
    def kind(self) -> str:
        """The model's name, or "network" for an expression."""
        return "network" if "->" in str(self.model) else str(self.model)

    @property
    def parts(self) -> "Method":
        from dtn.fitting.methods import method_named

        return method_named(self.method, str(self.model))

    @property
    def objective(self) -> type["Objective"]:
        from dtn.fitting.objectives import objective_named

        return objective_named(self.loss, self.missing)


DECLARED: dict[str, Field[Any]] = {declared.name: declared for declared in fields(Options)}
