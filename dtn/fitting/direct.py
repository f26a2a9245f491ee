"""Where a fit begins with a direct decomposition."""

from dtn.errors import InputError
from dtn.fitting.settings import Settings
from dtn.layouts import Source, Tensor
from dtn.networks.factorization import Factorization


def resolved(x: Tensor, source: Source, settings: Settings) -> Settings:
    """The settings for the loop, with any direct decomposition made and given as `init`."""
    if settings.error is not None:
        raise InputError("ranks from an error bound are not supported")
    return settings


def compression(model: Factorization, x: Tensor) -> float:
    """The tensor's stored values for each of the model's. Every process makes this call."""
    split = model.group.sum(sum(core.values.size for core in model.cores if core.positions is not None))
    return x.nnz / max(1, split + sum(core.values.size for core in model.cores if core.positions is None))
