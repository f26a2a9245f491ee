"""Factor rows held in vector registers.

Numba vectorises a loop over the rank, but keeps its accumulator in memory. A `Row` is an LLVM
vector, so it stays in registers from one nonzero to the next, on whatever vector unit the CPU has.
Its width is the length of a tuple, `lanes`, which makes it part of a kernel's compiled signature.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from dtn.arrays import CACHE_LINE

_INT32 = ir.IntType(32)


class Row(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width, self.item_bytes = dtype, width, dtype.bitwidth // 8
        super().__init__(f"Row({dtype}, {width})")


@register_model(Row)
class RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, row: Row) -> None:
        super().__init__(manager, row, ir.VectorType(manager.lookup(row.dtype).get_value_type(), row.width))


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

    def address(self, matrix: Any, index: Any, column: Any, row: Row) -> Any:
        builder, array = (
            self.builder,
            self.context.make_array(matrix[0])(self.context, self.builder, matrix[1]),
        )
        first = builder.add(
            builder.mul(self.index(index), builder.extract_value(array.shape, 1)), self.index(column)
        )
        return builder.bitcast(
            builder.gep(array.data, [first]), self.context.get_value_type(row).as_pointer()
        )

    def addresses(self, row: Row) -> list[Any]:
        matrices, ids, at, column = self.arguments[:4]
        pairs = zip(self.items(matrices), self.items(ids), strict=True)
        return [self.address(matrix, self.element(vector, at), column, row) for matrix, vector in pairs]

    def spread(self, value: Any, row: Row) -> Any:
        if isinstance(value[0], Row):
            return value[1]
        scalar = self.context.cast(self.builder, value[1], value[0], row.dtype)
        one = self.builder.insert_element(self.context.get_value_type(row)(ir.Undefined), scalar, _INT32(0))
        return self.builder.shuffle_vector(one, one, ir.VectorType(_INT32, row.width)(None))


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
        return code.builder.load(code.address(matrix, index, column, row), align=row.item_bytes)

    return row(matrix, index, column, lanes), emit


@intrinsic
def store(_: Any, matrix: Any, index: Any, column: Any, row: Any) -> Any:
    def emit(*call: Any) -> None:
        code = _Emitter(*call)
        matrix, index, column, (_, value) = code.arguments
        code.builder.store(value, code.address(matrix, index, column, row), align=row.item_bytes)

    return types.void(matrix, index, column, row), emit


@intrinsic
def fma(_: Any, scale: Any, row: Any, total: Any) -> Any:
    """scale * row + total, where scale is a number or a row."""

    def emit(*call: Any) -> Any:
        code = _Emitter(*call)
        scale, (_, value), (_, total) = code.arguments
        term = code.builder.fmul(code.spread(scale, row), value, flags=["contract"])
        return code.builder.fadd(term, total, flags=["contract"])

    return row(scale, row, total), emit


@intrinsic
def product(_: Any, matrices: Any, ids: Any, at: Any, column: Any, lanes: Any) -> Any:
    """The elementwise product of the rows `matrices[k][ids[k][at]]`."""
    row = Row(matrices[0].dtype, len(lanes))

    def emit(*call: Any) -> Any:
        code = _Emitter(*call)
        total, *rest = (code.builder.load(address, align=row.item_bytes) for address in code.addresses(row))
        for value in rest:
            total = code.builder.fmul(total, value)
        return total

    return row(matrices, ids, at, column, lanes), emit


@intrinsic
def prefetch(_: Any, matrices: Any, ids: Any, at: Any, column: Any, lanes: Any) -> Any:
    """Start loading the rows that `product` will need."""
    row = Row(matrices[0].dtype, len(lanes))

    def emit(*call: Any) -> None:
        code, raw = _Emitter(*call), ir.IntType(8).as_pointer()
        signature = ir.FunctionType(ir.VoidType(), [raw, _INT32, _INT32, _INT32])
        hint = cgutils.get_or_insert_function(code.builder.module, signature, "llvm.prefetch.p0")
        for address in code.addresses(row):
            for offset in range(0, row.width * row.item_bytes, CACHE_LINE):
                line = code.builder.gep(code.builder.bitcast(address, raw), [_INT32(offset)])
                code.builder.call(hint, [line, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(matrices, ids, at, column, lanes), emit


@intrinsic
def differ(_: Any, ids: Any, first: Any, second: Any) -> Any:
    """Whether any of the arrays `ids` differs between two places."""

    def emit(*call: Any) -> Any:
        code, result = _Emitter(*call), cgutils.false_bit
        ids, *places = code.arguments
        for vector in code.items(ids):
            unequal = code.builder.icmp_unsigned("!=", *(code.element(vector, at)[1] for at in places))
            result = code.builder.or_(result, unequal)
        return result

    return types.boolean(ids, first, second), emit


def value_at(values: Any, table: Any, at: Any) -> Any:
    """A nonzero's value: `values` holds either the numbers or their places in `table`."""
    return table[values[at]] if values.dtype.kind == "u" else values[at]


@overload(value_at, inline="always")
def _compiled_value_at(values, table, at):  # type: ignore[no-untyped-def]  # Numba compares the signatures
    if isinstance(values.dtype, types.Integer):
        return lambda values, table, at: table[values[at]]
    return lambda values, table, at: values[at]
