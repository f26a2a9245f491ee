"""What the loop is given, and what it changes."""

from dataclasses import dataclass, field

from dtn.fitting.constraints import Nonnegative, Unconstrained
from dtn.fitting.meter import Meter
from dtn.fitting.objectives.base import Objective
from dtn.fitting.objectives.drawn import SquaredOverDraws
from dtn.fitting.options import Options
from dtn.fitting.roles import Roles
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.sketching import Sketcher
from dtn.layouts import DrawnSource, Source
from dtn.networks.factorization import Factorization, Record
from dtn.networks.families import Family


@dataclass(frozen=True)
class Parts:
    family: Family
    objective: Objective
    constraints: dict[int, Unconstrained]  # for each core that is solved for, in the order of a sweep
    sketcher: Sketcher
    meter: Meter


@dataclass
class State:
    """All that a run needs to go on, and so what a checkpoint stores."""

    model: Factorization
    schedule: Schedule
    history: list[Record] = field(default_factory=list)
    best: Factorization | None = None  # kept only where a later model can be worse
    best_fit: float | None = None  # None if that model was judged by held-out entries
    converged: bool = False
    moments: list[Factorization] = field(default_factory=list)  # what gradient steps remember of their slopes


def parts_for(
    source: Source, options: Options, family: Family, roles: Roles, seed: int, meter: Meter
) -> Parts:
    method = options.parts
    constraints = {
        core: (Nonnegative if core in roles.nonnegative else method.constraint)(roles.ones.get(core))
        for core in roles.free
    }
    objective = (SquaredOverDraws if isinstance(source, DrawnSource) else options.objective)(
        source, options, family, roles, seed
    )
    return Parts(family, objective, constraints, Sketcher(source, method, roles.ones, seed), meter)
