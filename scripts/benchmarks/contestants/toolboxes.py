"""pyttb and TensorLy as fitters (see search.py), with their own printing and stopping turned off."""

from functools import partial
from typing import Any

import inputs
import numpy as np
import pyttb
import tensorly
from search import Fit, Problem
from tensorly import decomposition


def pyttb_tensor(problem: Problem) -> Any:
    if inputs.is_sparse(problem):
        coords, values, shape = inputs.read_sparse(problem["path"])
        return pyttb.sptensor(coords, values[:, None], shape)
    return pyttb.tensor(np.asfortranarray(inputs.as_array(problem)), copy=False)


def pyttb_fitter(solve: Any, x: Any, rank: Any, unpack: Any = lambda model: model.full().data) -> Fit:
    def fit(sweeps: int) -> Any:
        np.random.seed(0)  # pyttb draws from the global generator.
        return partial(unpack, solve(x, rank, maxiters=sweeps, stoptol=0, printitn=0)[0])

    return fit


def pyttb_cp(problem: Problem) -> Fit:
    return pyttb_fitter(pyttb.cp_als, pyttb_tensor(problem), problem["rank"])


def pyttb_tucker(problem: Problem) -> Fit:
    return pyttb_fitter(pyttb.tucker_als, pyttb_tensor(problem), problem["rank"])


def pyttb_poisson(problem: Problem, algorithm: str) -> Fit:
    x, solve = pyttb_tensor(problem), partial(pyttb.cp_apr, algorithm=algorithm)
    return pyttb_fitter(solve, x, problem["rank"], lambda model: (model.weights, model.factor_matrices))


def tensorly_fitter(solve: Any, to_array: Any, array: np.ndarray, rank: Any, **options: Any) -> Fit:
    return lambda sweeps: partial(
        to_array, solve(array, rank, n_iter_max=sweeps, tol=0, random_state=0, **options)
    )


def tensorly_cp(problem: Problem, samples: int | None = None, linesearch: bool = False) -> Fit:
    array = inputs.as_array(problem)
    solve = partial(decomposition.parafac, init="random")
    if linesearch:  # it compares errors, which TensorLy computes only for a tolerance or on request

        def solve(*arguments: Any, **options: Any) -> Any:
            return decomposition.parafac(
                *arguments, init="random", linesearch=True, return_errors=True, **options
            )[0]

    if samples:
        solve = partial(decomposition.randomised_parafac, n_samples=samples, max_stagnation=0)
    if "hidden" in problem:
        known = ~np.isnan(array)
        array[~known] = array[known].mean()
        solve = partial(solve, mask=known.astype(float))
    return tensorly_fitter(solve, tensorly.cp_to_tensor, array, problem["rank"])


def tensorly_hals(problem: Problem, init: str) -> Fit:
    solve = partial(decomposition.non_negative_parafac_hals, init=init, svd="randomized_svd")
    return tensorly_fitter(solve, tensorly.cp_to_tensor, inputs.as_array(problem), problem["rank"])


def tensorly_tucker(problem: Problem, **options: Any) -> Fit:
    array = inputs.as_array(problem)
    rank = np.broadcast_to(problem["rank"], array.ndim).tolist()
    return tensorly_fitter(decomposition.tucker, tensorly.tucker_to_tensor, array, rank, **options)


def tensorly_train(problem: Problem, svd: str) -> Fit:
    array = inputs.as_array(problem)
    solve = partial(decomposition.tensor_train, array, problem["rank"], svd=svd, random_state=0)
    return lambda _: partial(tensorly.tt_to_tensor, solve())


def tensorly_ring(problem: Problem, samples: int | None = None) -> Fit:
    solve = partial(decomposition.tensor_ring_als, ls_solve="normal_eq")
    if samples:
        solve = partial(decomposition.tensor_ring_als_sampled, n_samples=samples, randomized_error=True)
    return tensorly_fitter(solve, tensorly.tr_to_tensor, inputs.as_array(problem), problem["rank"])
