"""The options of a fit, checked before any work is done."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from dtn.errors import InputError, unknown
from dtn.fitting.methods import METHODS, Method, method_named, require_honoured
from dtn.networks.network import NAMED_MODELS, parse

LOSSES = ("squared", "poisson")


def require_number(name: str, value: Any, least: float, whole: bool = False, below: float = math.inf) -> None:
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if not is_number or not least <= value < below:
        bounds = f"at least {least}" + (f" and below {below:g}" if below < math.inf else "")
        raise InputError(f"{name} must be a {'whole ' * whole}number, {bounds}, not {value!r}")


def _modes(name: str, modes: Any) -> list[str | int]:
    listed = list(modes) if isinstance(modes, Iterable) and not isinstance(modes, str) else [modes]
    if modes is None or modes is False:
        return []
    if not all(isinstance(mode, str | Integral) and not isinstance(mode, bool) for mode in listed):
        raise InputError(f"{name} must list the names or numbers of modes, not {modes!r}")
    return [mode if isinstance(mode, str) else int(mode) for mode in listed]


@dataclass
class Settings:
    """The keywords of `dtn.fit`, which describes them."""

    rank: Any = None
    model: str | None = None
    method: str = "auto"
    samples: int | None = None
    error: float | None = None
    max_sweeps: int = 100
    tol: float = 1e-5
    time_limit: float | None = None
    seed: int = 0
    init: Any = None
    ridge: float | None = None
    nonnegative: bool | Sequence[str | int] = False
    loss: str = "squared"
    missing: bool = False
    offsets: bool = True
    fixed: Sequence[str | int] = ()
    starts: int = 1
    dtype: Any = None
    threads: int | None = None
    checkpoint: Any = None
    callback: Callable[[Any], Any] | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        # A published method's name already says which model it fits.
        self.model = self.model or METHODS.get(self.method, Method()).model or "cp"
        if str(self.model).lower() in NAMED_MODELS:
            self.model = self.model.lower()
        else:
            parse(str(self.model))
        for name, least in (("max_sweeps", 0), ("seed", 0), ("starts", 1), ("samples", 1), ("threads", 1)):
            if getattr(self, name) is not None or name not in ("samples", "threads"):
                require_number(name, getattr(self, name), least, whole=True, below=2**63)
        for name in ("tol", "time_limit", "ridge", "error"):
            if getattr(self, name) is not None or name == "tol":
                require_number(name, getattr(self, name), 0, below=1 if name == "error" else math.inf)
        if self.dtype is not None:
            if self.dtype not in ("float32", "float64", np.float32, np.float64):
                raise unknown("dtype", self.dtype, ("float32", "float64"))
            self.dtype = np.dtype(self.dtype).name
        if self.parts.sampler is None and self.samples is not None:
            raise InputError(f"the method {self.method!r} is exact, so it takes no samples")
        if self.rank is not None and self.error is not None:
            raise InputError("give a rank or an error bound, not both")
        if self.rank is None and self.error is None and self.is_fresh:
            raise InputError("give a rank" + " or an error bound" * (self.model in ("tucker", "tt")))
        self._check_objective()
        require_honoured(self)

    def _check_objective(self) -> None:
        for name in ("missing", "offsets"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
            setattr(self, name, bool(getattr(self, name)))
        flag = isinstance(self.nonnegative, bool | np.bool_)
        self.nonnegative = (
            bool(self.nonnegative) if flag else _modes("nonnegative", self.nonnegative) or False
        )
        self.fixed = _modes("fixed", self.fixed)
        if self.loss not in LOSSES:
            raise unknown("loss", self.loss, LOSSES)
        if self.loss == "poisson" and self.model != "cp":
            raise InputError(f"loss='poisson' is supported for the model 'cp', not {self.model!r}")
        if self.loss == "poisson" and self.missing:
            raise InputError("loss='poisson' cannot be combined with missing=True")
        if self.by_entry and (self.samples or (self.parts.sampler and not self.parts.adaptive)):
            what = "samples" if self.parts.adaptive else f"the method {self.method!r}"
            raise InputError(f"{self.by_entry} needs exact sweeps, so it cannot be combined with {what}")
        if self.fixed and self.is_fresh:
            raise InputError("fixed modes keep the values of init, so give a model as init")
        if self.starts > 1 and not self.is_fresh:
            raise InputError("starts cannot be combined with a model as init, which is one start")

    def changed(self, **values: Any) -> "Settings":
        """Unlike `replace`, it does not check them as if the user had given them."""
        changed = copy.copy(self)
        vars(changed).update(values)
        return changed

    @property
    def is_fresh(self) -> bool:
        """Whether the fit makes its own start."""
        return isinstance(self.init, str | None)

    @property
    def by_entry(self) -> str | None:
        """The option, if any, under which the fit goes through the stored entries one by one."""
        return "missing=True" if self.missing else "loss='poisson'" if self.loss == "poisson" else None

    @property
    def kind(self) -> str:
        return self.model if self.model in NAMED_MODELS else "network"

    @property
    def parts(self) -> Method:
        return method_named(self.method, str(self.model))
