"""The structured normal equations, against an explicit Jacobian."""

import numpy as np
import pytest
from explicit import NETWORKS

from dtn.fitting.gauss_newton import SmallProblem, descend
from dtn.fitting.structure import network_for
from dtn.networks.merging import merged_network


@pytest.mark.parametrize("name", NETWORKS)
def test_the_normal_equations_are_those_of_the_jacobian(name):
    expression, shape, ranks = NETWORKS[name]
    network, rng = merged_network(network_for(expression, ranks, len(shape))), np.random.default_rng(0)
    sizes = network.ranks | {letter: 2 + number % 3 for number, letter in enumerate(network.output)}
    cores = [rng.normal(size=[sizes[x] for x in network.stored(core)]) for core in range(len(network.terms))]
    array = rng.normal(size=[sizes[letter] for letter in network.output])
    problem = SmallProblem(network, array, 0.0, [np.ones(core.shape, bool) for core in cores], [], False)
    # The model is linear in each entry, so a unit step gives the exact derivative.
    entries = np.arange(sum(core.size for core in cores))
    moved = [problem.values(problem.moved(cores, entry, 1.0)) for entry in entries]
    jacobian = (np.array(moved) - problem.values(cores)).reshape(len(entries), -1)
    matrix, slope = problem.normal_equations(cores, problem.residual(cores))
    assert np.allclose(matrix, jacobian @ jacobian.T)
    assert np.allclose(slope, jacobian @ (array - problem.values(cores)).ravel())


def test_a_descent_works_where_the_squared_norm_is_near_the_largest_float():
    rng, network = np.random.default_rng(0), network_for("ia,ja,ka->ijk", 1, 3)
    cores = [1e40 * (1 + rng.random((size, 1))) for size in (3, 4, 5)]
    free = [np.ones(core.shape, bool) for core in cores]
    problem = SmallProblem(network, np.einsum("ia,ja,ka->ijk", *cores), 0.0, free, [], False)
    _, loss, _ = descend(problem, [core * rng.uniform(0.8, 1.2, core.shape) for core in cores], 20)
    assert loss < 1e-20 * problem.squares
