"""What a fit minimises. Each loss has an objective over all entries, and may have one over known ones."""

from dtn.errors import InputError, unknown
from dtn.fitting.objectives.base import Objective
from dtn.fitting.objectives.known import SquaredOverKnown
from dtn.fitting.objectives.poisson import Poisson, PoissonOverKnown
from dtn.fitting.objectives.softmax import Softmax
from dtn.fitting.objectives.squared import Squared

OBJECTIVES: dict[tuple[str, bool], type[Objective]] = {
    ("squared", False): Squared,
    ("squared", True): SquaredOverKnown,
    ("poisson", False): Poisson,
    ("poisson", True): PoissonOverKnown,
    ("softmax", False): Softmax,
}


def objective_named(loss: str, missing: bool) -> type[Objective]:
    if loss not in (losses := list(dict.fromkeys(name for name, _ in OBJECTIVES))):
        raise unknown("loss", loss, losses)
    if (loss, missing) not in OBJECTIVES:
        raise InputError(f"loss={loss!r} cannot be combined with missing=True")
    return OBJECTIVES[loss, missing]
