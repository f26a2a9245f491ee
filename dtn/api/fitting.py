"""Fitting a model, and drawing rows of its design matrices."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dtn.api.model import Model
from dtn.api.models import wrap
from dtn.arrays import Array
from dtn.errors import InputError, unknown
from dtn.fitting import driver
from dtn.fitting.methods import SAMPLERS
from dtn.fitting.scoring import as_fitted
from dtn.fitting.settings import Settings, require_number
from dtn.fitting.updates import pitf_ones
from dtn.io.objects import as_tensor
from dtn.networks.design import Design
from dtn.networks.merging import mode_groups
from dtn.parallel import threads


def fit(
    x: Any,
    rank: Any = None,
    model: str | None = None,
    *,
    method: str = "auto",
    samples: int | None = None,
    error: float | None = None,
    max_sweeps: int = 100,
    tol: float = 1e-5,
    time_limit: float | None = None,
    seed: int = 0,
    init: Any = None,
    ridge: float | None = None,
    nonnegative: bool | Sequence[str | int] = False,
    loss: str = "squared",
    missing: bool = False,
    offsets: bool = True,
    fixed: Sequence[str | int] = (),
    starts: int = 1,
    dtype: Any = None,
    threads: int | None = None,
    checkpoint: Any = None,
    callback: Callable[[Any], Any] | None = None,
    progress: bool = False,
    comm: Any = None,
) -> Any:
    """Fit a model to a dtn tensor, or to an array of NumPy, SciPy, pydata/sparse, pyttb or xarray.

    Every process makes this call.

    model: "cp" (the default), "tucker", "tt", "tr", "pitf", or an einsum expression.
    rank: one integer for every bond, a sequence, or a dict by bond letter.
    error: in place of `rank`, for Tucker and trains: the relative error allowed.
    method: "auto", "als", "leverage", "product", or a published name such as "sts-cp".
    samples: rows drawn for one solve; by default the method chooses, and grows, the number.
    max_sweeps, tol, time_limit: `tol` bounds the change in fit over a sweep; 0 runs every sweep.
    init: a named start, or a model, which is matched by label and left unchanged.
    ridge: the weight of the cores' squared norms in the objective.
    nonnegative, fixed: True or some modes; the modes that keep `init`'s values.
    loss: "squared" or "poisson".
    missing: absent entries and NaN are unknown, not zero. Held-out entries choose the ridge and when to stop.
    offsets: with `missing`, CP, Tucker and PITF get an offset for each label, in extra columns.
    starts: fit from so many starts, and keep the best.
    dtype: "float32" for a model in single precision; "float64" to keep every sweep in double.
    checkpoint: a file to save progress in, and to resume from.
    callback: called with a `Step` after each sweep; returning True stops the fit.

    >>> dtn.fit(x, rank=2, model="tucker")
    <dtn.Tucker of (shop=3, item=3, month=2), rank (2, 2, 2), fit 1.0000>
    """
    options = {name: value for name, value in locals().items() if name not in ("x", "comm")}
    if isinstance(init, Model):
        kind = init.factorization.kind
        options["model"] = model or (init.expression if kind == "network" else kind)
        options["init"] = init.factorization
    elif not isinstance(init, str | None):
        raise InputError(f"init must be the name of a start or a dtn model, not {type(init).__name__}")
    if callback is not None:
        options["callback"] = lambda step: callback(replace(step, model=lambda: wrap(step.model())))
    settings = Settings(**options)
    return wrap(driver.fit(as_tensor(x, comm), settings))


def sample_rows(
    model: Model, core: int, samples: int, *, sampler: str = "leverage", seed: int = 0
) -> tuple[Array, Array]:
    """Draw rows of the design matrix of core number `core`, with replacement: (indices, probabilities).

    `indices` is (samples, modes not on that core), in mode order. `sampler` is "leverage" (exact),
    "tree" (the same law, always through Gram trees) or "product".
    Every process makes this call, draws a share, and gets them all.

    >>> indices, probabilities = dtn.sample_rows(model, core=0, samples=5)
    >>> indices.shape, probabilities.shape
    ((5, 2), (5,))
    """
    if sampler not in SAMPLERS:
        raise unknown("sampler", sampler, SAMPLERS)
    group, groups = model.factorization.group, mode_groups(model.factorization.network)
    with threads.using(group.cores):
        held = as_fitted(model.factorization)
        require_number("core", core, 0, whole=True, below=len(held.cores))
        require_number("samples", samples, 0, whole=True)
        require_number("seed", seed, 0, whole=True)
        design = Design.of(held, core)
        if held.kind == "pitf":
            design = design.columns(np.flatnonzero(~pitf_ones(held.network)[core]))
        if not design.modes or not all(part.gram_matrix.any() for part in design.parts):
            raise InputError(
                f"the design matrix of core {core} is zero or has no data mode, so no row can be drawn"
            )
        rng = np.random.default_rng([seed, group.process])
        indices, probabilities = SAMPLERS[sampler](design, len(group.share(samples)), rng)
    columns: dict[int, Array] = {}
    for mode, column in zip(design.modes, group.concatenate(indices).T, strict=True):
        sizes = [model.shape[m] for m in groups[mode]]
        columns.update(
            zip(groups[mode], np.unravel_index(column, sizes) if len(sizes) > 1 else [column], strict=True)
        )
    return np.stack([columns[mode] for mode in sorted(columns)], axis=1), group.concatenate(probabilities)
