"""Machine operations that Numba lacks: a vector type, atomic counters and borrowed arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PANEL_ROWS = 4
PANEL_COLUMNS = 8


@intrinsic
def eliminate_panel(_: Any, factor: Any, begin: Any, row: Any, column: Any) -> Any:
    """With a = begin:row, r = row:row + 4 and c = column:column + 8, do `f[r, c] -= f[a, r].T @ f[a, c]`.

    The compiler vectorises long loops well, but keeps the sums of short ones in memory; a vector type holds them in
    registers, on any processor. `factor` is float64 in C order, with room for the whole panel.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        first, top, left = arguments[1:]
        width = builder.extract_value(array.shape, 1)
        vector = ir.VectorType(ir.DoubleType(), PANEL_COLUMNS)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), PANEL_COLUMNS), None)

        def entry(i: Any, j: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(i, width), j)])

        def strip(i: Any) -> Any:
            return builder.bitcast(entry(i, left), vector.as_pointer())

        rows = [builder.add(top, top.type(offset)) for offset in range(PANEL_ROWS)]
        sums = [cgutils.alloca_once_value(builder, builder.load(strip(i), align=8)) for i in rows]
        with cgutils.for_range(builder, top, start=first) as loop:
            above = builder.load(strip(loop.index), align=8)
            for i, total in zip(rows, sums, strict=True):
                weight = builder.insert_element(vector(None), builder.load(entry(loop.index, i)), ir.IntType(32)(0))
                product = builder.fmul(builder.shuffle_vector(weight, weight, first_lane), above, flags=["contract"])
                builder.store(builder.fsub(builder.load(total), product, flags=["contract"]), total)
        for i, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), strip(i), align=8)
        return context.get_dummy_value()

    return types.void(factor, types.intp, types.intp, types.intp), generate


def _slot(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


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
