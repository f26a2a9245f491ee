"""A fit to draws that held-out draws find no worse than zeros. Every process makes every call."""

import math
from dataclasses import replace

import numpy as np

from dtn.arrays import Array
from dtn.fitting.fit import fitted
from dtn.fitting.options import Options
from dtn.layouts.drawn import DrawnTensor
from dtn.networks.algebra import multiple
from dtn.networks.factorization import Factorization

POOR_FIT = 0.1


def _held_out_entries(x: DrawnTensor) -> tuple[Array, Array]:
    coords = x.held_out.coords.astype(np.int64)
    if x.along is not None:
        coords = np.repeat(coords, x.shape[x.along], axis=0)
        coords[:, x.along] = np.arange(len(coords)) % x.shape[x.along]
    return coords, x.held_out.values.ravel()


def fit_draws(x: DrawnTensor, options: Options, start: Factorization | None = None) -> Factorization:
    """A poor model may be mostly its draws' noise, so it is scaled down to what held-out draws support."""
    model = fitted(x, options, start)
    assert model.run is not None
    if model.run.fit >= POOR_FIT or options.fixed or not options.max_sweeps:
        return model
    coords, values = _held_out_entries(x)
    guesses = model.predict(coords)
    inner, squares, total = x.group.sum(np.array([values @ guesses, guesses @ guesses, values @ values]))
    factor = float(np.clip(inner / (squares or 1), 0, 1))
    model.run["fit"] = 1 - math.sqrt(max(0, 1 - factor * (2 * inner - factor * squares) / (total or 1)))
    return replace(model, cores=multiple(model, factor).cores)
