"""A CP model's rates at the nonzeros of a tensor of counts. `lanes` spans a whole padded row."""

# mypy does not know that Numba supplies the first argument of an intrinsic.
# mypy: disable-error-code="call-arg, var-annotated"

from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from dtn.arrays import Array
from dtn.kernels.jit import kernel
from dtn.kernels.mttkrp import distance
from dtn.kernels.registers import fma, load, prefetch, product, store, value_at, zeros

LEAST_RATE = 1e-150  # so that a count where the model is zero gives no infinity


@intrinsic
def dot(_: Any, first: Any, second: Any) -> Any:
    """The inner product of two rows."""

    def emit(context: Any, builder: Any, signature: Any, rows: Any) -> Any:
        lines = zip(*(cgutils.unpack_tuple(builder, row, first.lines) for row in rows), strict=True)
        terms = reduce(builder.fadd, (builder.fmul(*pair) for pair in lines))
        number = terms.type.element
        name = f"llvm.vector.reduce.fadd.v{terms.type.count}f{first.dtype.bitwidth}"
        total = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(number, [number, terms.type]), name
        )
        return builder.call(total, [number(0), terms], fastmath=("reassoc", "nsz"))

    return first.dtype(first, second), emit


@kernel
def count_ratios(
    starts: Array, ids: Any, values: Array, table: Array, factors: Any, own: Array, out: Array, lanes: Any
) -> None:
    """out[i] = the sum, over root i's counts, of the design row times the count over the model's rate."""
    last = np.uint64(len(values) - 1)
    for i in range(len(starts) - 1):
        total, mine = zeros(out, lanes), load(own, i, 0, lanes)
        for n in range(starts[i], starts[i + 1]):
            prefetch(factors, ids, min(n + distance(factors[0], lanes), last), 0, lanes)
            row = product(factors, ids, n, 0, lanes)
            total = fma(value_at(values, table, n) / max(dot(row, mine), LEAST_RATE), row, total)
        store(out, i, 0, total)


@kernel
def count_rates(starts: Array, ids: Any, factors: Any, own: Array, out: Array, lanes: Any) -> None:
    """The model's value at each nonzero."""
    for i in range(len(starts) - 1):
        mine = load(own, i, 0, lanes)
        for n in range(starts[i], starts[i + 1]):
            out[n] = max(dot(product(factors, ids, n, 0, lanes), mine), LEAST_RATE)
