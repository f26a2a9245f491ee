"""Every method, as a row that names its parts."""

from collections.abc import Callable
from dataclasses import dataclass

from dtn.errors import InputError, unknown
from dtn.fitting.constraints import Unconstrained
from dtn.fitting.options import DECLARED, Options
from dtn.fitting.spectral import svd
from dtn.fitting.spectral.hooi import OrthogonalIteration
from dtn.layouts import Source
from dtn.networks.core import Core
from dtn.networks.network import NAMED_MODELS, parse
from dtn.sampling import Sampler, leverage
from dtn.sampling.estimated import estimated
from dtn.sampling.hybrid import hybrid

CONSTRAINTS = ("nonnegative", "loss", "missing", "fixed")
NEED_SWEEPS = (*CONSTRAINTS, "ridge", "starts")  # the options that a decomposition by SVDs cannot honour


@dataclass(frozen=True)
class Method:
    model: str | None = None  # the only model that it fits
    sampler: Sampler | None = None  # None: every solve is exact
    start: str | None = None  # None: whichever suits the tensor
    constraint: type[Unconstrained] = Unconstrained  # of the cores that need not be nonnegative
    adaptive: bool = False  # it chooses, sweep by sweep, between sampling and not
    averages: bool = False  # once sampled sweeps stall, it averages their solutions
    samples_factors: bool = True  # False: only a core with no data mode is sampled
    direct: Callable[[Source, svd.Truncation], list[Core]] | None = None  # in place of any sweeps
    compresses: bool = False  # it sweeps over the tensor projected on a randomized basis of each mode
    ridge: float = 0.0  # by default, for a tensor of norm 1
    refuses: tuple[str, ...] = ()  # options that it cannot honour


METHODS = {
    "auto": Method(sampler=leverage.leverage, adaptive=True, averages=True),
    "als": Method(start="random"),
    "leverage": Method(sampler=leverage.leverage, averages=True),
    "product": Method(sampler=leverage.product),
    "cp-als": Method("cp", start="random"),
    "spals": Method("cp", leverage.product),
    "cp-arls-lev": Method("cp", hybrid),
    "cp-als-es": Method("cp", estimated),
    "tns-cp": Method("cp", leverage.tree),
    "sts-cp": Method("cp", leverage.tree),
    "tr-als": Method("tr", start="random"),
    "rtr-als": Method("tr", start="random", compresses=True, refuses=CONSTRAINTS),
    "tr-svd": Method("tr", direct=svd.ring_svd, refuses=NEED_SWEEPS),
    "tr-svd-rand": Method("tr", direct=svd.randomized_ring_svd, refuses=NEED_SWEEPS),
    "tr-als-sampled": Method("tr", leverage.product),
    "tr-als-es": Method("tr", estimated),
    "tns-tr": Method("tr", leverage.tree),
    "hosvd": Method("tucker", direct=svd.hosvd, refuses=NEED_SWEEPS),
    "hooi": Method("tucker", start="svd", constraint=OrthogonalIteration, refuses=(*CONSTRAINTS, "ridge")),
    "kronecker-ridge": Method("tucker", leverage.leverage, samples_factors=False, ridge=1e-6),
    "tt-svd": Method("tt", direct=svd.ring_svd, refuses=NEED_SWEEPS),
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


def model_named(model: str | None, method: str) -> str:
    """The model's name in lower case, or its expression. A published method already says which it fits."""
    model = str(model or METHODS.get(method, Method()).model or "cp")
    if model.lower() in NAMED_MODELS:
        return model.lower()
    parse(model)
    return model


def require_honoured(options: Options) -> None:
    """Refuse the options that the method, or an error bound, would have to ignore."""
    name, method = options.method, options.parts
    if method.sampler is None and options.samples is not None:
        raise InputError(f"the method {name!r} is exact, so it takes no samples")
    given = [
        each for each in NEED_SWEEPS if (value := getattr(options, each)) and value != DECLARED[each].default
    ]
    if refused := [option for option in given if option in method.refuses]:
        raise InputError(f"the method {name!r} cannot honour {refused[0]}; use the method 'auto'")
    if options.error is None:
        return
    if options.model not in ("tucker", "tt"):
        raise InputError(f"only 'tucker' and 'tt' take an error bound; give a rank for {options.model!r}")
    if method.sampler and not method.adaptive:
        raise InputError(f"the method {name!r} samples, so it cannot keep to an error bound; give a rank")
    if refused := given + ["samples"] * (options.samples is not None):
        raise InputError(f"an error bound cannot be combined with {refused[0]}; give a rank")
