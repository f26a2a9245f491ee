"""Where a fit begins with a direct decomposition. Every process makes every call."""

from dataclasses import replace

from dtn.errors import InputError
from dtn.fitting import gauge, structure
from dtn.fitting.settings import Settings
from dtn.fitting.spectral import svd
from dtn.fitting.spectral.compressed import compressed
from dtn.layouts import FunctionSource, Source, Tensor
from dtn.networks.core import Core
from dtn.networks.factorization import Factorization
from dtn.networks.network import Network

SINGLE_ROUNDING = 1e-6  # of the error bound is set aside for rounding a model to float32
FINEST_SWEEP = 1e-6  # normal equations could raise an error smaller than this


def _with_ranks_of(network: Network, cores: list[Core]) -> Network:
    sizes = [
        pair
        for number, core in enumerate(cores)
        for pair in zip(network.stored(number), core.values.shape, strict=True)
    ]
    return replace(network, ranks={bond: dict(sizes)[bond] for bond in network.ranks})


def _within_error(x: Tensor, source: Source, settings: Settings, wanted: svd.Wanted) -> Factorization:
    assert settings.error is not None
    if (error := settings.error - SINGLE_ROUNDING * (settings.dtype == "float32")) < 0:
        raise InputError(f"a float32 model cannot keep to an error below {SINGLE_ROUNDING:g}")
    decompose = settings.parts.direct or (svd.ring_svd if settings.kind == "tt" else svd.sequential_hosvd)
    cores = decompose(source, replace(wanted, error=error))
    network = _with_ranks_of(structure.network_for(settings.kind, 1, len(x.shape)), cores)
    return gauge.trimmed(Factorization(settings.kind, network, cores, x.axes, x.group), source.sizes)


def resolved(x: Tensor, source: Source, settings: Settings) -> Settings:
    """The settings for the loop, with any direct decomposition made and given as `init`."""
    method, kind, error = settings.parts, settings.kind, settings.error
    name = f"the method {settings.method!r}" if method.direct or error is None else "an error bound"
    whole = method.direct or error is not None
    if isinstance(source, FunctionSource) and (whole or method.compresses or not method.samples_factors):
        raise InputError(f"{name} needs every value of a FunctionTensor; use a rank and a sampled method")
    if method.ridge and settings.ridge is None:
        # Each of the N + 1 cores has about the (N + 1)th root of the tensor's norm.
        return settings.changed(ridge=method.ridge * min(source.norm, 1e150) ** (2 - 2 / (len(x.shape) + 1)))
    if not whole:
        return settings
    if settings.init is not None:
        raise InputError(f"{name} makes its own start, so it cannot honour init")
    if not 1e-140 < source.norm < 1e140:
        raise InputError(f"the tensor's norm is {source.norm:.3g}, but a fit needs 1e-140 to 1e140")
    wanted = svd.Wanted(None, seed=settings.seed, name=name)
    if method.direct and error is None:
        network = structure.network_for(kind, settings.rank, len(x.shape))
        network = structure.with_feasible_ranks(kind, network, source.sizes, x.group)
        structure.require_room(network, source.sizes, x.group)
        cores = method.direct(source, replace(wanted, ranks=list(network.ranks.values())))
        model = Factorization(kind, network, svd.filled(network, cores), x.axes, x.group)
    else:
        model = _within_error(x, source, settings, wanted)
    # Only exact sweeps are sure to keep the bound.
    sweeps = not (method.direct or method.adaptive) and (error or 0) >= FINEST_SWEEP
    rank = structure.listed_ranks(kind, model.network)
    return settings.changed(init=model, rank=rank, error=None, max_sweeps=settings.max_sweeps * sweeps)


def narrowed(source: Source, settings: Settings) -> Source:
    """The tensor that the method sweeps over."""
    if not settings.parts.compresses:
        return source
    return compressed(source, structure.network_for("tr", settings.rank, len(source.sizes)), settings.seed)


def compression(model: Factorization, x: Tensor) -> float:
    """The tensor's stored values for each of the model's."""
    split = model.group.sum(sum(core.values.size for core in model.cores if core.positions is not None))
    return x.nnz / max(1, split + sum(core.values.size for core in model.cores if core.positions is None))
