"""What a fit's options ask of each core: to stay fixed or nonnegative, or to hold offsets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtn.arrays import Array
from dtn.errors import InputError
from dtn.fitting.settings import Settings
from dtn.fitting.updates import pitf_ones
from dtn.networks.network import Network, pitf_columns
from dtn.parallel import memory
from dtn.tensors.axes import HasAxes

WITH_OFFSETS = ("cp", "tucker", "pitf")

Masks = dict[int, Array]  # for some cores, a truth value for each column


@dataclass(frozen=True)
class Constraints:
    free: list[int]  # the cores to solve for, in order
    nonnegative: list[int]
    ones: Masks  # the columns that are held constant
    offsets: Masks  # the columns that hold an offset for each label
    has_offsets: bool
    anchors: list[int]  # see `_anchors`


def widened(kind: str, network: Network, times: int = 1) -> Network:
    """The network with room for offsets; with `times` = -1, without it again."""
    order = len(network.output)
    extra = {"cp": order, "tucker": 1, "pitf": max(2, math.comb(order, 2))}.get(kind, 0)
    return replace(network, ranks={bond: rank + times * extra for bond, rank in network.ranks.items()})


def held_columns(kind: str, network: Network, has_offsets: bool) -> tuple[Masks, Masks]:
    """(ones, offsets). An offset is a column that is free in one mode, and held at one in the others.

    They are the last columns of CP, and of each pair of PITF. Tucker needs no such columns: with a constant
    last column in each factor, its core holds the mean and every lower-order term.
    """
    order, width = len(network.output), network.width(0)
    ones = pitf_ones(network) if kind == "pitf" else {}
    if not has_offsets:
        return ones, {}
    if kind == "tucker":
        return {c: np.arange(network.width(c)) == network.width(c) - 1 for c in range(1, order + 1)}, {}
    owners = np.full(width, -1)
    if kind == "cp" or order == 2:
        owners[-order:] = range(order)
    else:
        for (a, b), columns in pitf_columns(order, width // math.comb(order, 2)).items():
            owners[columns.stop - 1] = b if (a, b) == (0, order - 1) else a
    held = {mode: ones.get(mode, False) | (owners >= 0) & (owners != mode) for mode in range(order)}
    return held, {mode: owners == mode for mode in range(order)}


def _cores(option: str, modes: Sequence[str | int], network: Network, x: HasAxes) -> list[int]:
    numbers = {x.mode_number(mode) for mode in modes}
    cores = sorted({network.core_of(mode) for mode in numbers})
    if others := [mode for core in cores for mode in network.modes(core) if mode not in numbers]:
        raise InputError(f"{option} must also name the mode {x.modes[others[0]]!r}, which shares a core")
    return cores


def _anchors(settings: Settings, x: HasAxes) -> list[int]:
    """The modes whose columns keep entries of about one, and are drawn towards their means like offsets.

    A ridge on three or more factors either kills a component or hardly shrinks it; on two, it shrinks
    smoothly. So where CP chooses its own ridge, only the two longest modes bear it.
    """
    if settings.kind != "cp" or not settings.missing or settings.ridge is not None or settings.fixed:
        return []
    return sorted(sorted(range(len(x.shape)), key=lambda mode: -x.shape[mode])[2:])


def constraints_for(
    settings: Settings, network: Network, x: HasAxes, has_offsets: bool, only: Sequence[int] | None = None
) -> Constraints:
    """With `only`, just those cores are solved for. Every process makes this call."""
    cores = sorted(range(len(network.terms)), key=lambda core: network.modes(core) or [len(x.shape)])
    fixed = _cores("fixed", settings.fixed, network, x)
    if len(fixed) == len(cores):
        raise InputError("every mode is fixed, so there is nothing to fit")
    nonnegative = cores
    if settings.nonnegative is not True and settings.loss != "poisson":
        nonnegative = _cores("nonnegative", settings.nonnegative or (), network, x)
    free = [core for core in only or cores if core not in fixed]
    for core in set(free) & set(nonnegative):
        if settings.missing and not network.modes(core):
            raise InputError(
                "with missing=True, a core with no data mode cannot be nonnegative; name the modes"
            )
        with x.group.agreed():
            memory.require(x.group, 32 * network.width(core) ** 2, "a nonnegative core", "lower the rank")
    ones, offsets = held_columns(settings.kind, network, has_offsets)
    return Constraints(free, nonnegative, ones, offsets, has_offsets, _anchors(settings, x))
