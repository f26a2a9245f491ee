"""A tensor arranged for a fit: what each process holds, and its products with a model's cores."""

from dtn.layouts.dense import DenseSource
from dtn.layouts.drawn import DrawnSource, DrawnTensor
from dtn.layouts.model import ModelSource, ModelTensor
from dtn.layouts.on_demand import FunctionSource
from dtn.layouts.source import Source
from dtn.layouts.sparse import SparseSource
from dtn.tensors.dense import DenseTensor
from dtn.tensors.function import FunctionTensor
from dtn.tensors.sparse import SparseTensor

Tensor = SparseTensor | DenseTensor | FunctionTensor | ModelTensor | DrawnTensor


def source_of(x: Tensor, groups: list[list[int]]) -> Source:
    """Every process makes this call."""
    if isinstance(x, SparseTensor):
        return SparseSource(x, groups)
    if isinstance(x, ModelTensor):
        return ModelSource(x)
    if isinstance(x, DrawnTensor):
        return DrawnSource(x)
    return DenseSource(x, groups) if isinstance(x, DenseTensor) else FunctionSource(x, groups)
