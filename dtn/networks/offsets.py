"""Which of a model's columns hold offsets, and which hold components."""

from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.matching import some_terms


def offset_modes(model: Factorization) -> dict[int, int]:
    """For each term of CP or PITF that is an offset: the mode whose labels it is for."""
    if not model.objective.offsets:
        return {}
    _, offsets = FAMILIES[model.kind].held_columns(model.network, has_offsets=True)
    return dict(sorted((int(term), mode) for mode, mask in offsets.items() for term in mask.nonzero()[0]))


def components_only(model: Factorization) -> Factorization:
    """A CP model without its offsets, which are its last terms."""
    offsets = offset_modes(model) if model.kind == "cp" else {}
    return some_terms(model, list(range(min(offsets)))) if offsets else model


def column_names(model: Factorization, core: int) -> list[int | str]:
    """A core's columns by number, but by name where they serve the offsets."""
    names: list[int | str] = list(range(model.network.width(core)))
    for term, mode in offset_modes(model).items():
        names[term] = f"{model.modes[mode]} offset"
    if model.objective.offsets and not FAMILIES[model.kind].has_components:
        names[-1] = "constant"
    return names
