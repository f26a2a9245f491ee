"""Distributed tensor network factorization, and similarity search in the result."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
    "Model": "dtn.api.model",
    "CP": "dtn.api.models",
    "Tucker": "dtn.api.models",
    "TensorTrain": "dtn.api.models",
    "TensorRing": "dtn.api.models",
    "PITF": "dtn.api.models",
    "Network": "dtn.api.models",
    "factor_match": "dtn.api.diagnostics",
    "core_consistency": "dtn.api.diagnostics",
    "ranks": "dtn.api.diagnostics",
}
__all__ = list(_HOMES)

# Type checkers and editors cannot follow `__getattr__`, so they get the same names as plain imports.
if TYPE_CHECKING:
    from dtn.api.diagnostics import core_consistency as core_consistency
    from dtn.api.diagnostics import factor_match as factor_match
    from dtn.api.diagnostics import ranks as ranks
    from dtn.api.fitting import fit as fit
    from dtn.api.fitting import sample_rows as sample_rows
    from dtn.api.generating import generate as generate
    from dtn.api.importing import import_model as import_model
    from dtn.api.model import Model as Model
    from dtn.api.models import CP as CP
    from dtn.api.models import PITF as PITF
    from dtn.api.models import Network as Network
    from dtn.api.models import TensorRing as TensorRing
    from dtn.api.models import TensorTrain as TensorTrain
    from dtn.api.models import Tucker as Tucker
    from dtn.api.models import load as load
    from dtn.errors import InputError as InputError
    from dtn.io.reading import read as read
    from dtn.io.writers import write as write
    from dtn.tensors.dense import DenseTensor as DenseTensor
    from dtn.tensors.function import FunctionTensor as FunctionTensor
    from dtn.tensors.sparse import SparseTensor as SparseTensor
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'dtn' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
