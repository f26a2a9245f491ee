"""The options of a fit, checked before any work is done."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from dtn.errors import InputError, unknown
from dtn.fitting.methods import METHODS, Method, method_named
from dtn.networks.network import NAMED_MODELS, parse


def require_number(name: str, value: Any, least: float, whole: bool = False, below: float = math.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral if whole else Real)
        or not least <= value < below
    ):  # type: ignore[operator]
        bounds = f"at least {least}" + (f" and below {below:g}" if below < math.inf else "")
        raise InputError(f"{name} must be a {'whole ' * whole}number, {bounds}, not {value!r}")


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
        for name in ("nonnegative", "loss", "missing", "fixed", "starts"):
            if getattr(self, name) not in (getattr(Settings, name), []):
                raise InputError(f"{name} is not supported")
        if self.parts.sampler is None and self.samples is not None:
            raise InputError(f"the method {self.method!r} is exact, so it takes no samples")
        if self.rank is not None and self.error is not None:
            raise InputError("give a rank or an error bound, not both")
        if self.rank is None and self.error is None and isinstance(self.init, str | None):
            raise InputError("give a rank" + " or an error bound" * (self.model in ("tucker", "tt")))

    @property
    def kind(self) -> str:
        return self.model if self.model in NAMED_MODELS else "network"

    @property
    def parts(self) -> Method:
        return method_named(self.method, str(self.model))
