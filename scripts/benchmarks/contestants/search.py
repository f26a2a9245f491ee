"""Time a fitter on whole calls, and judge its models by a loss that is computed here.

A fitter takes a problem and its own settings and returns `fit(sweeps)`. That call is timed. It
returns a function, not timed, that gives the model as an array, or as (weights, factors) for counts.
"""

import resource
import time
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import Any

import inputs
import numpy as np

Problem = dict[str, Any]
Fit = Callable[[int], Callable[[], Any]]
MOST_SWEEPS = 256


def best_time(call: Callable[[], Any], budget: float = 0.5) -> tuple[float, Any]:
    """The least time of up to five calls, within about `budget` seconds, and the last result."""
    times: list[float] = []
    while not times or (len(times) < 5 and sum(times) < budget):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def relative_error(problem: Problem) -> Callable[[np.ndarray], float]:
    plain = problem.keys().isdisjoint({"function", "hidden"}) and not inputs.is_sparse(problem)
    array = np.load(problem["path"], mmap_mode="r") if plain else inputs.as_array(problem)

    def loss(model: np.ndarray) -> float:
        squares = np.zeros(2)
        for data, guess in zip(array, model, strict=True):
            known = ~np.isnan(data) if "hidden" in problem else ...
            values = data[known].astype(float)
            squares += np.sum((values - guess[known]) ** 2), np.sum(values**2)
        return float(np.sqrt(squares[0] / squares[1]))

    return loss


def poisson_deviance(problem: Problem) -> Callable[[Any], float]:
    coords, values, _ = inputs.read_sparse(problem["path"])

    def loss(model: Any) -> float:
        weights, factors = model
        rates = (
            np.prod([factor[index] for factor, index in zip(factors, coords.T, strict=True)], axis=0)
            @ weights
        )
        total = np.prod([factor.sum(axis=0) for factor in factors], axis=0) @ weights
        return float(2 * (values @ np.log(values / (rates + 1e-10)) - values.sum() + total) / len(values))

    return loss


def prepared(fitter: str, problem: Problem, setting: dict[str, Any]) -> tuple[Fit, float]:
    """A fitter with its kernels loaded, and the seconds that a peer owes for computing a function's array."""
    fit = resolve_name(fitter)(problem, **setting)
    if fitter.startswith("ours."):
        fit(3)  # Later sweeps of `auto` load other kernels.
        return fit, 0.0
    return fit, best_time(lambda: inputs.as_array(problem))[0] if "function" in problem else 0.0


def whole_call(fitter: str, problem: Problem, setting: dict[str, Any]) -> dict[str, Any]:
    fit, owed = prepared(fitter, problem, setting)
    return {"seconds": owed + best_time(lambda: fit(problem["sweeps"]))[0]}


def fewest_sweeps(
    fitter: str,
    problem: Problem,
    setting: dict[str, Any],
    target: float | None,
    slack: float,
    limit: float | None,
) -> dict[str, Any]:
    """The shortest call that reaches `target`, giving up on calls longer than `limit` seconds.

    Without a target, it is this fitter's own loss after the problem's sweeps, plus the slack.
    """
    fit, owed = prepared(fitter, problem, setting)
    judge = cache(lambda: (poisson_deviance if problem.get("loss") == "poisson" else relative_error)(problem))
    peaks = []  # The first is from before any judging.

    def attempt(sweeps: int) -> dict[str, Any]:
        seconds, model = best_time(lambda: fit(sweeps), budget=0.2 if sweeps == 1 else 0)
        peaks.append(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        return {"sweeps": sweeps, "seconds": owed + seconds, "loss": judge()(model())}

    too_few = 0
    run = attempt(1 if target else problem["sweeps"])
    # Near an error of 1, as on sparse data, a share of the error would be much of the fit.
    scale = run["loss"] if "loss" in problem else min(run["loss"], abs(1 - run["loss"]))
    target = target or run["loss"] + slack * scale
    while not run["loss"] <= target and run["sweeps"] < MOST_SWEEPS and run["seconds"] < (limit or np.inf):
        previous, too_few = run, run["sweeps"]
        run = attempt(2 * too_few)
        if run["loss"] == previous["loss"]:  # It has stopped by itself, or has no sweeps.
            break
    reached = run["loss"] <= target
    while reached and run["sweeps"] - too_few > max(1, run["sweeps"] // 8):
        shorter = attempt((too_few + run["sweeps"]) // 2)
        if shorter["loss"] <= target:
            run = shorter
        else:
            too_few = shorter["sweeps"]
    if reached and run["seconds"] < 6:
        run["seconds"] = min(run["seconds"], owed + best_time(lambda: fit(run["sweeps"]))[0])
    return run | {"target": target, "reached": reached, "peak_memory": peaks[0]}
