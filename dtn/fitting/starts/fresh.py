"""A start that the fit makes itself. Every process makes every call."""

from dataclasses import replace
from typing import TYPE_CHECKING

from dtn.errors import unknown
from dtn.fitting.starts.named import STARTS, StartInputs
from dtn.layouts import SparseSource
from dtn.networks.factorization import Factorization
from dtn.networks.scales import with_matrix

if TYPE_CHECKING:
    from dtn.fitting.objectives.base import Objective


def start_name(objective: "Objective", number: int) -> str:
    """The name of start `number`, counted from 0."""
    asked = objective.options.init
    name = asked or objective.default_start
    if name not in STARTS:
        raise unknown("start", name, STARTS)
    dense_tree = objective.family.is_tree and not isinstance(objective.source, SparseSource)
    by_svd = name == "svd" or (name == "data" and dense_tree)
    # An SVD would give every start the same cores, and its vectors have both signs.
    return "random" if by_svd and (number or (objective.roles.nonnegative and not asked)) else name


def fresh_start(
    objective: "Objective", model: Factorization, name: str, seed: int, sampled: bool = False
) -> Factorization:
    """A model like this one, with the cores of a named start. `sampled` says that the first sweep will be."""
    roles, _ = objective.roles, objective.norm  # a norm out of range is refused before any work
    inputs = StartInputs(objective.source, model, seed, sampled and not roles.ones)
    model = replace(model, cores=STARTS[name](inputs))
    for core in roles.nonnegative:
        model.cores[core] = with_matrix(model.cores[core], abs(model.cores[core].matrix))
    return objective.sized(model)
