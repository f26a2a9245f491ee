"""Fitting a model, and drawing rows of its design matrices."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec

import numpy as np

from dtn.api.model import Model
from dtn.api.models import wrap
from dtn.arrays import Array
from dtn.errors import InputError, require_number, unknown
from dtn.fitting.methods import SAMPLERS
from dtn.fitting.options import DECLARED, Options
from dtn.fitting.room import require_room_for_samples
from dtn.fitting.scoring import as_fitted
from dtn.fitting.stand_ins import fit_tensor
from dtn.io.objects import as_tensor
from dtn.layouts.model import ModelTensor
from dtn.networks.alignment import on_group
from dtn.networks.design import Design
from dtn.networks.families import FAMILIES
from dtn.networks.merging import mode_groups
from dtn.parallel import threads
from dtn.parallel.launch import group_of, require_same_processes

P = ParamSpec("P")


def _taking(
    options: Callable[P, Options],
) -> Callable[[Callable[..., Any]], Callable[Concatenate[Any, P], Any]]:
    """Show the declared options in a function's signature and help, and to type checkers."""

    def decorate(function: Any) -> Any:
        x, rank, model, _ = inspect.signature(function).parameters.values()
        keywords = list(inspect.signature(options).parameters.values())[2:]
        keywords = [keyword.replace(kind=keyword.KEYWORD_ONLY) for keyword in keywords]
        function.__signature__ = inspect.Signature([x, rank, model, *keywords])
        lines = (f"{name}: {declared.metadata['help']}" for name, declared in DECLARED.items())
        function.__doc__ = (function.__doc__ or "").replace("{options}", "\n    ".join(lines))
        return function

    return decorate


def _tensor(x: Any, comm: Any) -> Any:
    """A local model stays local, unless it is given a `comm`."""
    if not isinstance(x, Model):
        return as_tensor(x, comm)
    model = x.factorization
    if model.group.size > 1:
        require_same_processes(comm, model.group, "the model")
    return ModelTensor(model if comm is None else on_group(model, group_of(comm)))


@_taking(Options)
def fit(x: Any, rank: Any = None, model: str | None = None, **options: Any) -> Any:
    """Fit a model to a dtn tensor or model, or to an array of NumPy, SciPy, pydata/sparse, pyttb or xarray.

    Every process makes this call. In Python, `rank` is an integer, a sequence, or a dict by bond letter.

    {options}

    >>> dtn.fit(x, rank=2, model="tucker")
    <dtn.Tucker of (shop=3, item=3, month=2), rank (2, 2, 2), fit 1.0000>
    """
    init, callback = options.get("init"), options.get("callback")
    if isinstance(init, Model):
        kind = init.factorization.kind
        model = model or (init.expression if kind == "network" else kind)
        options["init"] = init.factorization
    elif not isinstance(init, str | None):
        raise InputError(f"init must be the name of a start or a dtn model, not {type(init).__name__}")
    if callback is not None:
        options["callback"] = lambda step: callback(replace(step, model=lambda: wrap(step.model())))
    checked = Options(rank, model, **options)
    return wrap(fit_tensor(_tensor(x, checked.comm), checked))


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
        require_room_for_samples(samples, len(model.shape), group, gathered=True)
        require_number("seed", seed, 0, whole=True)
        design = Design.of(held, core)
        if core in (ones := FAMILIES[held.kind].held_columns(held.network, has_offsets=False)[0]):
            design = design.columns(np.flatnonzero(~ones[core]))
        if not design.modes or not all(part.gram_matrix.any() for part in design.parts):
            raise InputError(
                f"the design matrix of core {core} is zero or has no data mode, so no row can be drawn"
            )
        rng = np.random.default_rng([seed, group.process])
        indices, probabilities, _ = SAMPLERS[sampler](design, len(group.share(samples)), rng)
    columns: dict[int, Array] = {}
    for mode, column in zip(design.modes, group.concatenate(indices).T, strict=True):
        sizes = [model.shape[m] for m in groups[mode]]
        columns.update(
            zip(groups[mode], np.unravel_index(column, sizes) if len(sizes) > 1 else [column], strict=True)
        )
    return np.stack([columns[mode] for mode in sorted(columns)], axis=1), group.concatenate(probabilities)
