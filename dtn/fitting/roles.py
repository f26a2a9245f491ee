"""What a fit's options ask of each core: to stay fixed or nonnegative, or to hold offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.fitting.options import Options
from dtn.networks.families.general import Family, Masks
from dtn.networks.network import Network
from dtn.parallel import memory
from dtn.tensors.axes import HasAxes


@dataclass(frozen=True)
class Roles:
    free: list[int]  # the cores to solve for, in order
    nonnegative: list[int]
    ones: Masks  # the columns that are held constant
    offsets: Masks  # the columns that hold an offset for each label
    has_offsets: bool
    anchors: list[int]  # the cores whose columns keep entries of about one, and are drawn towards their means
    centres: dict[int, Array] = field(default_factory=dict)  # what is drawn towards, if not the present means


def _cores(option: str, modes: Sequence[str | int], network: Network, x: HasAxes) -> list[int]:
    numbers = {x.mode_number(mode) for mode in modes}
    cores = sorted({network.core_of(mode) for mode in numbers})
    if others := [mode for core in cores for mode in network.modes(core) if mode not in numbers]:
        raise InputError(f"{option} must also name the mode {x.modes[others[0]]!r}, which shares a core")
    return cores


def roles_for(
    options: Options,
    family: Family,
    network: Network,
    x: HasAxes,
    has_offsets: bool,
    only: Sequence[int] | None = None,
) -> Roles:
    """With `only`, just those cores are solved for. Every process makes this call."""
    cores = sorted(range(len(network.terms)), key=lambda core: network.modes(core) or [len(x.shape)])
    fixed = _cores("fixed", options.fixed, network, x)
    if len(fixed) == len(cores):
        raise InputError("every mode is fixed, so there is nothing to fit")
    nonnegative = cores
    if options.nonnegative is not True and not options.objective.is_nonnegative:
        nonnegative = _cores("nonnegative", options.nonnegative or (), network, x)
    free = [core for core in only or cores if core not in fixed]
    if widths := [network.width(core) for core in free if core in nonnegative]:
        with x.group.agreed():
            memory.require(x.group, 32 * max(widths) ** 2, "a nonnegative core", "lower the rank")
    ones, offsets = family.held_columns(network, has_offsets)
    anchors = options.objective.anchors(options, family, x.shape)
    return Roles(free, nonnegative, ones, offsets, has_offsets, anchors)
