"""Every method, as a row that names its parts."""

from dataclasses import dataclass

from dtn.errors import InputError, unknown
from dtn.fitting.updates import LeastSquares
from dtn.sampling import Sampler, leverage


@dataclass(frozen=True)
class Method:
    model: str | None = None  # the only model that it fits
    sampler: Sampler | None = None  # None: every solve is exact
    start: str | None = None  # None: whichever suits the tensor
    update: type[LeastSquares] = LeastSquares
    adaptive: bool = False  # it chooses, sweep by sweep, between sampling and not
    samples_factors: bool = True  # False: only a core with no data mode is sampled


METHODS = {
    "auto": Method(sampler=leverage.leverage, adaptive=True),
    "als": Method(start="random"),
    "leverage": Method(sampler=leverage.leverage),
    "product": Method(sampler=leverage.product),
    "cp-als": Method("cp", start="random"),
    "spals": Method("cp", leverage.product),
    "tns-cp": Method("cp", leverage.tree),
    "sts-cp": Method("cp", leverage.tree),
    "tr-als": Method("tr", start="random"),
    "tr-als-sampled": Method("tr", leverage.product),
    "tns-tr": Method("tr", leverage.tree),
    "kronecker-ridge": Method("tucker", leverage.leverage, samples_factors=False),
}
SAMPLERS: dict[str, Sampler] = {
    "leverage": leverage.leverage,
    "tree": leverage.tree,
    "product": leverage.product,
}


def method_named(name: str, model: str) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    if (method := METHODS[name]).model not in (None, model):
        raise InputError(f"the method {name!r} fits the model {method.model!r}, not {model!r}")
    return method
