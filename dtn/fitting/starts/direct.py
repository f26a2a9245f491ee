"""Starts that are a whole decomposition, by SVDs. Every process makes every call."""

from dataclasses import replace

from dtn.errors import InputError
from dtn.fitting import structure
from dtn.fitting.options import Options
from dtn.fitting.spectral import svd
from dtn.fitting.starts.named import DECOMPOSITIONS
from dtn.fitting.starts.sizing import usable_norm
from dtn.layouts import FunctionSource, ModelSource, Source, Tensor
from dtn.networks import gauge
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.families import FAMILIES
from dtn.networks.network import Network

SINGLE_ROUNDING = 1e-6  # of the error bound is set aside for rounding a model to float32
FINEST_SWEEP = 1e-6  # normal equations could raise an error smaller than this


def is_direct(options: Options) -> bool:
    return options.parts.direct is not None or options.error is not None


def is_final(options: Options) -> bool:
    """Whether the decomposition is the result. Only plain exact sweeps are sure to keep an error bound."""
    method = options.parts
    return is_direct(options) and bool(
        method.direct or method.adaptive or (options.error or 0) < FINEST_SWEEP
    )


def _asker(options: Options) -> str:
    return (
        f"the method {options.method!r}"
        if options.parts.direct or options.error is None
        else "an error bound"
    )


def require_readable(source: Source, options: Options) -> None:
    method = options.parts
    if isinstance(source, FunctionSource) and (
        is_direct(options) or method.compresses or not method.samples_factors
    ):
        raise InputError(f"{_asker(options)} needs every value of a FunctionTensor; use the method 'auto'")


def require_own_start(options: Options) -> None:
    if options.init is not None:
        raise InputError(f"{_asker(options)} makes its own start, so it cannot honour init")


def _with_ranks_of(network: Network, cores: list[Core]) -> Network:
    sizes: dict[str, int] = {}
    for number, core in enumerate(cores):
        sizes.update(zip(network.stored(number), core.values.shape, strict=True))
    return replace(network, ranks={bond: sizes[bond] for bond in network.ranks})


def _within_error(x: Tensor, source: Source, options: Options, truncation: svd.Truncation) -> Factorization:
    assert options.error is not None
    if (error := options.error - SINGLE_ROUNDING * (options.dtype == "float32")) < 0:
        raise InputError(f"a float32 model cannot keep to an error below {SINGLE_ROUNDING:g}")
    if isinstance(source, ModelSource):
        cores = source.decomposed(options.kind, error)
    else:
        cores = (options.parts.direct or DECOMPOSITIONS[options.kind])(
            source, replace(truncation, error=error)
        )
    network = _with_ranks_of(structure.asked_network(options, len(x.shape)), cores)
    model = gauge.trimmed(Factorization(options.kind, network, cores, x.axes, x.group), source.sizes)
    if options.kind == "tucker":  # trimming may have left a factor that is not orthonormal
        FAMILIES["tucker"].before_sweep(model)
    return model


def decomposition(x: Tensor, source: Source, options: Options) -> Factorization:
    """By the method's SVDs at the ranks asked for, or with the ranks that the error bound needs."""
    require_own_start(options)
    usable_norm(source.norm)
    # A method that is asked for by name takes exact SVDs. Otherwise only the bound matters.
    truncation = svd.Truncation(None, seed=options.seed, quick=not options.parts.direct, name=_asker(options))
    if options.error is not None or options.parts.direct is None:
        return _within_error(x, source, options, truncation)
    network = structure.asked_network(options, len(x.shape))
    network = structure.with_feasible_ranks(FAMILIES[options.kind], network, source.sizes, x.group)
    structure.require_room(network, source.sizes, x.group)
    cores = options.parts.direct(source, replace(truncation, ranks=list(network.ranks.values())))
    return Factorization(options.kind, network, svd.padded_to_ranks(network, cores), x.axes, x.group)
