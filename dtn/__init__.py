"""Distributed tensor network factorization, and similarity search in the result."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `dtn --help` and a small query do not wait for Numba.
_HOMES = {
    "InputError": "dtn.errors",
    "SparseTensor": "dtn.tensors.sparse",
    "DenseTensor": "dtn.tensors.dense",
    "FunctionTensor": "dtn.tensors.function",
    "read": "dtn.io.reading",
    "write": "dtn.io.writers",
    "generate": "dtn.api.generating",
    "import_model": "dtn.api.importing",
    "fit": "dtn.api.fitting",
    "sample_rows": "dtn.api.fitting",
    "load": "dtn.api.models",
    "CP": "dtn.api.models",
    "Tucker": "dtn.api.models",
    "TensorTrain": "dtn.api.models",
    "TensorRing": "dtn.api.models",
    "PITF": "dtn.api.models",
    "Network": "dtn.api.models",
    "factor_match": "dtn.api.diagnostics",
    "core_consistency": "dtn.api.diagnostics",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dtn' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
