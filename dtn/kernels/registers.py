"""Factor rows held in vector registers.

Numba vectorises a loop over the rank, but keeps its accumulator in memory. A `Row` is made of
LLVM vectors, so it stays in registers from one nonzero to the next, on whatever vector unit the CPU has.
Its width is the length of a tuple, `lanes`, which makes it part of a kernel's compiled signature.
"""

from functools import reduce
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

from dtn.arrays import CACHE_LINE

intrinsic: Any = extending.intrinsic  # Numba's annotation keeps the typing context as a parameter
_INT32 = ir.IntType(32)
_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = get_host_cpu_features() if _CHOSEN is None else _CHOSEN
REGISTER_LINES = 16 if "+avx512f" in _FEATURES else 7  # of a row, that one pass can keep in registers


class Row(types.Type):
    """One vector for each cache line: LLVM would break a single one of odd width into scalars."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.item_bytes = dtype, dtype.bitwidth // 8
        self.line = min(width, CACHE_LINE // self.item_bytes)
        self.lines = width // self.line
        super().__init__(f"Row({dtype}, {width})")


@register_model(Row)
class RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        line = ir.VectorType(manager.lookup(row.dtype).get_value_type(), row.line)
        super().__init__(manager, row, ir.ArrayType(line, row.lines))


class _Emitter:
    """An intrinsic's arguments as (type, value) pairs, and the instructions that rows need."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.arguments = list(zip(signature.args, values, strict=True))

    def items(self, collection: Any) -> list[Any]:
        return [(kind, self.builder.extract_value(collection[1], k)) for k, kind in enumerate(collection[0])]

    def index(self, number: Any) -> Any:
        return self.context.cast(self.builder, number[1], number[0], types.intp)

    def element(self, vector: Any, at: Any) -> Any:
        data = self.context.make_array(vector[0])(self.context, self.builder, vector[1]).data
        return vector[0].dtype, self.builder.load(self.builder.gep(data, [self.index(at)]))

    def lines(self, value: Any, row: Row) -> list[Any]:
        """A row's vectors; a number is spread over them."""
        if isinstance(value[0], Row):
            return cgutils.unpack_tuple(self.builder, value[1], row.lines)
        scalar = self.context.cast(self.builder, value[1], value[0], row.dtype)
        one = self.builder.insert_element(
            ir.VectorType(scalar.type, row.line)(ir.Undefined), scalar, _INT32(0)
        )
        return [self.builder.shuffle_vector(one, one, ir.VectorType(_INT32, row.line)(None))] * row.lines

    def addresses(self, matrix: Any, index: Any, column: Any, row: Row) -> list[Any]:
        """Where each vector of a matrix's row is."""
        builder = self.builder
        array = self.context.make_array(matrix[0])(self.context, builder, matrix[1])
        start = builder.mul(self.index(index), builder.extract_value(array.shape, 1))
        first = builder.gep(array.data, [builder.add(start, self.index(column))])
        first = builder.bitcast(first, self.context.get_value_type(row).element.as_pointer())
        return [builder.gep(first, [_INT32(line)]) for line in range(row.lines)]

    def gathered(self, row: Row) -> list[list[Any]]:
        """The addresses of `matrices[k][ids[k][at]]`, for each k."""
        matrices, ids, at, column = self.arguments[:4]
        pairs = zip(self.items(matrices), self.items(ids), strict=True)
        return [self.addresses(matrix, self.element(vector, at), column, row) for matrix, vector in pairs]

    def loaded(self, addresses: list[Any], row: Row) -> list[Any]:
        return [self.builder.load(address, align=row.item_bytes) for address in addresses]

    def multiplied(self, rows: list[list[Any]]) -> Any:
        lines = [reduce(self.builder.fmul, line) for line in zip(*rows, strict=True)]
        return cgutils.pack_array(self.builder, lines)


@intrinsic
def zeros(_: Any, like: Any, lanes: Any) -> Any:
    row = Row(like.dtype, len(lanes))
    return row(like, lanes), lambda context, *_: context.get_value_type(row)(None)


@intrinsic
def load(_: Any, matrix: Any, index: Any, column: Any, lanes: Any) -> Any:
    row = Row(matrix.dtype, len(lanes))

    def emit(*call: Any) -> Any:
        code = _Emitter(*call)
        matrix, index, column, _ = code.arguments
        return cgutils.pack_array(code.builder, code.loaded(code.addresses(matrix, index, column, row), row))

    return row(matrix, index, column, lanes), emit


@intrinsic
def store(_: Any, matrix: Any, index: Any, column: Any, row: Any) -> Any:
    def emit(*call: Any) -> None:
        code = _Emitter(*call)
        matrix, index, column, value = code.arguments
        for line, address in zip(
            code.lines(value, row), code.addresses(matrix, index, column, row), strict=True
        ):
            code.builder.store(line, address, align=row.item_bytes)

    return types.void(matrix, index, column, row), emit


@intrinsic
def fma(_: Any, scale: Any, row: Any, total: Any) -> Any:
    """scale * row + total, where scale is a number or a row."""

    def emit(*call: Any) -> Any:
        code = _Emitter(*call)
        builder, lines = code.builder, zip(*(code.lines(value, row) for value in code.arguments), strict=True)
        sums = [
            builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"]) for a, b, c in lines
        ]
        return cgutils.pack_array(builder, sums)

    return row(scale, row, total), emit


@intrinsic
def product(_: Any, matrices: Any, ids: Any, at: Any, column: Any, lanes: Any) -> Any:
    """The elementwise product of the rows `matrices[k][ids[k][at]]`."""
    row = Row(matrices[0].dtype, len(lanes))

    def emit(*call: Any) -> Any:
        code = _Emitter(*call)
        return code.multiplied([code.loaded(addresses, row) for addresses in code.gathered(row)])

    return row(matrices, ids, at, column, lanes), emit


@intrinsic
def times(_: Any, row: Any, matrices: Any, ids: Any, at: Any, column: Any) -> Any:
    """A row times the rows `matrices[k][ids[k][at]]`, of which there may be none."""

    def emit(*call: Any) -> Any:
        code = _Emitter(*call)
        first = code.lines(code.arguments.pop(0), row)
        return code.multiplied([first, *(code.loaded(addresses, row) for addresses in code.gathered(row))])

    return row(row, matrices, ids, at, column), emit


@intrinsic
def prefetch(_: Any, matrices: Any, ids: Any, at: Any, column: Any, lanes: Any) -> Any:
    """Start loading the rows that `product` will need."""
    row = Row(matrices[0].dtype, len(lanes))

    def emit(*call: Any) -> None:
        code, raw = _Emitter(*call), ir.IntType(8).as_pointer()
        signature = ir.FunctionType(ir.VoidType(), [raw, _INT32, _INT32, _INT32])
        hint = cgutils.get_or_insert_function(code.builder.module, signature, "llvm.prefetch.p0")
        for address in chain(*code.gathered(row)):
            code.builder.call(hint, [code.builder.bitcast(address, raw), _INT32(0), _INT32(3), _INT32(1)])

    return types.void(matrices, ids, at, column, lanes), emit


def value_at(values: Any, table: Any, at: Any) -> Any:
    """A nonzero's value: `values` holds either the numbers or their places in `table`."""
    return table[values[at]] if values.dtype.kind == "u" else values[at]


@overload(value_at, inline="always")
def _compiled_value_at(values, table, at):  # type: ignore[no-untyped-def]  # Numba compares the signatures
    if isinstance(values.dtype, types.Integer):
        return lambda values, table, at: table[values[at]]
    return lambda values, table, at: values[at]
