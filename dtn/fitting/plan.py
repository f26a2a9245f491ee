"""What all the starts of a fit share: the network, its family, and the cores' roles.

Every process makes every call.
"""

from dataclasses import asdict, dataclass, replace
from typing import Any

from dtn.fitting import structure
from dtn.fitting.normalizing import Normalization
from dtn.fitting.options import Options
from dtn.fitting.roles import Roles, roles_for
from dtn.fitting.schedules.exact import Schedule
from dtn.fitting.starts import direct
from dtn.fitting.starts.given import given_model
from dtn.layouts import Source, Tensor
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES, Family, recognised
from dtn.networks.merging import merged_axes, merged_network, unmerged
from dtn.networks.network import Network
from dtn.networks.objective import FittedObjective
from dtn.networks.renaming import renamed


@dataclass(frozen=True)
class Plan:
    """An expression that has a named model's structure is fitted as that model, and renamed at the end."""

    x: Tensor
    options: Options
    asked: Network  # in the user's letters
    family: Family
    network: Network  # in the family's letters
    roles: Roles
    normalization: Normalization | None

    @property
    def rank(self) -> Any:
        """As the user counts it: without the offsets."""
        family = FAMILIES[self.options.kind]
        return family.listed_ranks(family.with_offsets(self.asked, -self.roles.has_offsets))

    def blank(self) -> Factorization:
        """The model as the loop holds it, but with no cores."""
        x, network = self.x, self.network
        return Factorization(
            self.family.kind, merged_network(network), [], merged_axes(network, x.axes), x.group
        )

    def modes_of(self, cores: Any) -> list[str]:
        return [name for mode, name in enumerate(self.x.modes) if self.network.core_of(mode) in cores]

    def fitted_objective(self, schedule: Schedule) -> FittedObjective:
        roles, target = self.roles, self.options.target
        everywhere = len(roles.nonnegative) == len(self.network.terms)
        return FittedObjective.from_record(
            vars(self.options)
            | asdict(schedule.penalty)
            | schedule.findings()
            | {
                "target": None if target is None else self.x.modes[self.x.mode_number(target)],
                "offsets": roles.has_offsets,
                "nonnegative": everywhere or self.modes_of(roles.nonnegative) or False,
                "anchors": self.modes_of(roles.anchors),
            }
        )

    def presented(self, model: Factorization, schedule: Schedule) -> Factorization:
        """The public form of a working model, which is used up. Fixed modes keep their signs and order."""
        options, roles, family = self.options, self.roles, FAMILIES[self.options.kind]
        whole = options.objective.finished(unmerged(model, self.network, self.x.axes), options, roles)
        model.cores.clear()
        model = _renamed(whole, self.asked, options.kind)
        if self.normalization:
            model = self.normalization.scaled(model, 1)
        signed = [core for core in roles.free if core not in roles.nonnegative]
        components = self.rank if family.has_components and not options.fixed else 0  # offsets stay last
        model = family.public_form(model.released(), options.dtype or "float64", signed, components)
        return replace(model, objective=self.fitted_objective(schedule))


def _renamed(model: Factorization, network: Network, kind: str) -> Factorization:
    """It takes the cores out of `model`, so that they are not held twice."""
    result = renamed(model, network)
    assert result is not None
    model.cores.clear()
    return replace(result, kind=kind)


def planned(
    x: Tensor,
    source: Source,
    options: Options,
    normalization: Normalization | None,
    start: Factorization | None = None,
) -> tuple[Plan, Factorization | None]:
    """The plan, and the model to start from, if that is given or is a direct decomposition."""
    direct.require_readable(source, options)
    given, family = None, FAMILIES[options.kind]
    if direct.is_direct(options):
        given, has_offsets = direct.decomposition(x, source, options), False
    elif not options.is_fresh:
        given, has_offsets = given_model(x, source, options)
        given = normalization.scaled(given, -1) if normalization else given
    elif start is not None:
        given, has_offsets = given_model(x, source, replace(options, init=start, starts=1))
    if given is None:
        asked = structure.with_feasible_ranks(
            family, structure.asked_network(options, len(x.shape)), source.sizes, x.group
        )
        has_offsets = family.offset_columns(len(x.shape)) > 0 and options.objective.takes_offsets(
            source, options
        )
        asked = family.with_offsets(asked, has_offsets)
    else:
        asked = given.network
    family, network = recognised(options.kind, asked, source.sizes)
    if not direct.is_final(options):  # which has checked its own needs, and solves for no core
        structure.require_room(merged_network(network), source.sizes, x.group)
    plan = Plan(
        x, options, asked, family, network, roles_for(options, family, network, x, has_offsets), normalization
    )
    return plan, given and _renamed(given, network, family.kind)
