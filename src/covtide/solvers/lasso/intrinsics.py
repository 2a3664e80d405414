"""Machine operations that Numba lacks: prefetching, atomic counters and borrowed arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LINE_BITS = 512


def _slot(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, left: Any, right: Any) -> Any:
    """Start to bring `matrix[row, left:right]` into the cache. It never faults, even beyond the matrix."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, number = context.make_array(matrix)(context, builder, arguments[0]), ir.IntType(32)
        first = builder.mul(arguments[1], builder.extract_value(array.shape, 1))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        line = first.type(_LINE_BITS // matrix.dtype.bitwidth)
        with cgutils.for_range_slice(builder, arguments[2], arguments[3], line) as (column, _):
            address = builder.bitcast(builder.gep(array.data, [builder.add(first, column)]), cgutils.voidptr_t)
            builder.call(hint, [address, number(0), number(2), number(1)])  # a read, of data, into the second level
        return context.get_dummy_value()

    return types.void(matrix, types.intp, types.intp, types.intp), generate


@intrinsic
def atomic_read(_: Any, counters: Any, at: Any) -> Any:
    """Return `counters[at]`, an int64, and see all that was written before it was last advanced."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_slot(context, builder, signature, arguments), "acquire", 8)

    return types.int64(counters, types.intp), generate


@intrinsic
def atomic_advance(_: Any, counters: Any, at: Any, expected: Any) -> Any:
    """Add one to `counters[at]` if it equals `expected`; return whether it did."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        slot, old = _slot(context, builder, signature, arguments), arguments[2]
        return builder.extract_value(builder.cmpxchg(slot, old, builder.add(old, old.type(1)), "seq_cst"), 1)

    return types.boolean(counters, types.intp, types.int64), generate


@intrinsic
def borrowed(_: Any, arrays: Any) -> Any:
    """Return a tuple of arrays as views without a reference count, which threads would contend for at every slice.

    The arrays must be arguments that the caller keeps alive.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        views = []
        for kind, value in zip(arrays, cgutils.unpack_tuple(builder, arguments[0]), strict=True):
            view = context.make_array(kind)(context, builder, value)
            view.meminfo = view.meminfo.type(None)
            views.append(view._getvalue())
        return context.make_tuple(builder, arrays, views)

    return arrays(arrays), generate
