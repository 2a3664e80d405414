"""A register-blocked inner loop for small Cholesky factors.

The compiler vectorises long loops well, but the rows of a factor are short, and it keeps their sums in memory.
Spelling the vector type out holds them in registers. LLVM maps it to whatever the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PANEL_ROWS = 4
PANEL_COLUMNS = 8


@intrinsic
def eliminate_panel(_: Any, factor: Any, row: Any, column: Any) -> Any:
    """Compute `factor[row:row + 4, column:column + 8] -= factor[:row, row:row + 4].T @ factor[:row, column:column + 8]`.

    `factor` is float64 in C order, with room for the whole panel.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        top, left = arguments[1:]
        width = builder.extract_value(array.shape, 1)
        vector = ir.VectorType(ir.DoubleType(), PANEL_COLUMNS)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), PANEL_COLUMNS), None)

        def entry(i: Any, j: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(i, width), j)])

        def strip(i: Any) -> Any:
            return builder.bitcast(entry(i, left), vector.as_pointer())

        rows = [builder.add(top, top.type(offset)) for offset in range(PANEL_ROWS)]
        sums = [cgutils.alloca_once_value(builder, builder.load(strip(i), align=8)) for i in rows]
        with cgutils.for_range(builder, top) as loop:
            above = builder.load(strip(loop.index), align=8)
            for i, total in zip(rows, sums, strict=True):
                weight = builder.insert_element(vector(None), builder.load(entry(loop.index, i)), ir.IntType(32)(0))
                product = builder.fmul(builder.shuffle_vector(weight, weight, first_lane), above, flags=["contract"])
                builder.store(builder.fsub(builder.load(total), product, flags=["contract"]), total)
        for i, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), strip(i), align=8)
        return context.get_dummy_value()

    return types.void(factor, types.intp, types.intp), generate
