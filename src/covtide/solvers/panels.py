"""Operations on square panels of a matrix, held in vector registers.

The compiler vectorises long loops well, but keeps the sums of short ones in memory; a vector type holds them in
registers, on any processor. Arrays are in C order, with room for whole panels. A Cholesky factor is upper triangular
and float64, with its diagonal stored inverted.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

PANEL = 8
STRIP = 4 * PANEL  # columns that a pass down the rows takes at once
LANE_ROWS = 4  # that `eliminate_lanes` takes at once
_FAST = ("contract", "reassoc")


class _Access:
    """Emits the loads and stores of an array that is an argument of an intrinsic. A vector is its own row 0."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder, self.data, self.width = builder, array.data, builder.extract_value(array.shape, kind.ndim - 1)
        self.vector, self.align = ir.VectorType(context.get_data_type(kind.dtype), PANEL), kind.dtype.bitwidth // 8

    def entry(self, i: Any, j: Any) -> Any:
        return self.builder.gep(self.data, [j if i is None else self.builder.add(self.builder.mul(i, self.width), j)])

    def _as_vector(self, i: Any, j: Any) -> Any:
        return self.builder.bitcast(self.entry(i, j), self.vector.as_pointer())

    def load(self, i: Any, j: Any) -> Any:
        return self.builder.load(self._as_vector(i, j), align=self.align)

    def store(self, i: Any, j: Any, values: Any) -> None:
        self.builder.store(values, self._as_vector(i, j), align=self.align)

    def spread(self, value: Any) -> Any:
        """Return a vector that has one number in every lane."""
        first = self.builder.insert_element(self.vector(None), value, _lane(0))
        return _shuffle(self.builder, first, first, [0] * PANEL)

    def repeated(self, i: Any, j: Any) -> Any:
        return self.spread(self.builder.load(self.entry(i, j)))


def _lane(position: int) -> Any:
    return ir.IntType(32)(position)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), PANEL), lanes))


def _span(builder: Any, start: Any) -> list[Any]:
    return [builder.add(start, start.type(offset)) for offset in range(PANEL)]


def _less_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fsub(total, builder.fmul(a, b, flags=_FAST), flags=_FAST)


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    half = PANEL // 2
    low = [lane // 2 + PANEL * (lane % 2) for lane in range(PANEL)]
    for _ in range(PANEL.bit_length() - 1):  # perfect shuffles
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [_shuffle(builder, a, b, [lane + shift for lane in low]) for a, b in pairs for shift in (0, half)]
    return vectors


@intrinsic
def eliminate_panel(_: Any, factor: Any, begin: Any, top: Any, left: Any) -> Any:
    """Turn the panel at (`top`, `left`) into that of the factor, given those above it and the one on the diagonal.

    Rows before `begin` are zero here. A pivot that is not positive leaves NaN or infinity on the diagonal.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        f, (first, top, left) = _Access(context, builder, signature.args[0], arguments[0]), arguments[1:]
        rows, double = _span(builder, top), ir.DoubleType()
        sums = [cgutils.alloca_once_value(builder, f.load(i, left)) for i in rows]
        with cgutils.for_range(builder, top, start=first) as loop:
            above = f.load(loop.index, left)
            for i, total in zip(rows, sums, strict=True):
                builder.store(_less_product(builder, builder.load(total), f.repeated(loop.index, i), above), total)
        with builder.if_else(builder.icmp_signed("==", top, left)) as (on_diagonal, beside):
            with on_diagonal:
                rest = [builder.load(total) for total in sums]
                for at, i in enumerate(rows):
                    # The next pivot waits for the division alone, and not for the root.
                    inverse = builder.fdiv(double(1), builder.extract_element(rest[at], _lane(at)))
                    for later in range(at + 1, PANEL):
                        weight = builder.fmul(builder.extract_element(rest[at], _lane(later)), inverse)
                        rest[later] = _less_product(builder, rest[later], f.spread(weight), rest[at])
                    root = builder.call(builder.module.declare_intrinsic("llvm.sqrt", [double]), [inverse])
                    f.store(i, left, builder.insert_element(builder.fmul(rest[at], f.spread(root)), root, _lane(at)))
            with beside:
                rest = [builder.load(total) for total in sums]
                for at, i in enumerate(rows):
                    f.store(i, left, row := builder.fmul(rest[at], f.repeated(i, i)))
                    for later in range(at + 1, PANEL):
                        rest[later] = _less_product(builder, rest[later], f.repeated(i, rows[later]), row)
        return context.get_dummy_value()

    return types.void(factor, types.intp, types.intp, types.intp), generate


@intrinsic
def forward_panel(_: Any, factor: Any, x: Any, top: Any) -> Any:
    """Solve Uᵀy = x in place for the entries of the panel at `top`, given the earlier ones."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        f, x = (_Access(context, builder, signature.args[at], arguments[at]) for at in range(2))
        total = cgutils.alloca_once_value(builder, x.load(None, top := arguments[2]))
        with cgutils.for_range(builder, top) as loop:
            known, above = x.repeated(None, loop.index), f.load(loop.index, top)
            builder.store(_less_product(builder, builder.load(total), known, above), total)
        rest = builder.load(total)
        for at, i in enumerate(_span(builder, top)):
            value = builder.fmul(builder.extract_element(rest, _lane(at)), builder.load(f.entry(i, i)))
            builder.store(value, x.entry(None, i))
            rest = _less_product(builder, rest, f.spread(value), f.load(i, top))
        return context.get_dummy_value()

    return types.void(factor, x, types.intp), generate


@intrinsic
def backward_panel(_: Any, factor: Any, x: Any, top: Any, right: Any) -> Any:
    """Solve Uy = x in place for the entries of the panel at `top`, given the later ones up to `right`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        f, x = (_Access(context, builder, signature.args[at], arguments[at]) for at in range(2))
        top, right = arguments[2:]
        rows, step = _span(builder, top), top.type(PANEL)
        sums = [cgutils.alloca_once_value(builder, f.vector(None)) for _ in rows]
        with cgutils.for_range_slice(builder, builder.add(top, step), right, step) as (left, _):
            known = x.load(None, left)
            for i, total in zip(rows, sums, strict=True):
                builder.store(_less_product(builder, builder.load(total), f.load(i, left), known), total)
        rest = x.load(None, top)
        for part in _transposed(builder, [builder.load(total) for total in sums]):
            rest = builder.fadd(rest, part, flags=_FAST)
        columns = _transposed(builder, [f.load(i, top) for i in rows])
        for at, i in reversed(list(enumerate(rows))):
            value = builder.fmul(builder.extract_element(rest, _lane(at)), builder.load(f.entry(i, i)))
            builder.store(value, x.entry(None, i))
            rest = _less_product(builder, rest, f.spread(value), columns[at])
        return context.get_dummy_value()

    return types.void(factor, x, types.intp, types.intp), generate


@intrinsic
def transpose_panel(_: Any, source: Any, top: Any, left: Any, target: Any, row: Any, column: Any) -> Any:
    """Set the panel of `target` at (`row`, `column`) to the transpose of that of `source` at (`top`, `left`)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = (_Access(context, builder, signature.args[at], arguments[at]) for at in (0, 3))
        vectors = _transposed(builder, [a.load(i, arguments[2]) for i in _span(builder, arguments[1])])
        for i, values in zip(_span(builder, arguments[4]), vectors, strict=True):
            b.store(i, arguments[5], values)
        return context.get_dummy_value()

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


def _strip(builder: Any, left: Any) -> list[Any]:
    return [builder.add(left, left.type(offset)) for offset in range(0, STRIP, PANEL)]


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> None:
    builder.store(builder.fadd(builder.load(total), builder.fmul(a, b, flags=_FAST), flags=_FAST), total)


@intrinsic
def combine_strip(_: Any, matrix: Any, weights: Any, out: Any, count: Any, left: Any) -> Any:
    """Set the strip of `out` at `left` to the weighted sum of the first `count` rows of `matrix`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        m, w, result = (_Access(context, builder, signature.args[at], arguments[at]) for at in range(3))
        sums = [(j, cgutils.alloca_once_value(builder, m.vector(None))) for j in _strip(builder, arguments[4])]
        with cgutils.for_range(builder, arguments[3]) as loop:
            weight = w.repeated(None, loop.index)
            for j, total in sums:
                _add_product(builder, total, weight, m.load(loop.index, j))
        for j, total in sums:
            result.store(None, j, builder.load(total))
        return context.get_dummy_value()

    return types.void(matrix, weights, out, types.intp, types.intp), generate


@intrinsic
def reduce_strip(_: Any, matrix: Any, weights: Any, row: Any, count: Any, left: Any) -> Any:
    """Subtract a multiple of `row` from each of the first `count` rows of `matrix`, in the strip at `left`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        m, w, r = (_Access(context, builder, signature.args[at], arguments[at]) for at in range(3))
        parts = [(j, r.load(None, j)) for j in _strip(builder, arguments[4])]
        with cgutils.for_range(builder, arguments[3]) as loop:
            weight = w.repeated(None, loop.index)
            for j, part in parts:
                m.store(loop.index, j, _less_product(builder, m.load(loop.index, j), weight, part))
        return context.get_dummy_value()

    return types.void(matrix, weights, row, types.intp, types.intp), generate


@intrinsic
def multiply_panel(_: Any, matrix: Any, x: Any, out: Any, top: Any, right: Any) -> Any:
    """Set the panel of `out` at `top` to that of matrix @ x, over the panels of columns that begin before `right`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        m, x, result = (_Access(context, builder, signature.args[at], arguments[at]) for at in range(3))
        top, right = arguments[3:]
        sums = [(i, cgutils.alloca_once_value(builder, m.vector(None))) for i in _span(builder, top)]
        with cgutils.for_range_slice(builder, top.type(0), right, top.type(PANEL)) as (left, _):
            known = x.load(None, left)
            for i, total in sums:
                _add_product(builder, total, m.load(i, left), known)
        first, *others = _transposed(builder, [builder.load(total) for _, total in sums])
        for part in others:
            first = builder.fadd(first, part, flags=_FAST)
        result.store(None, top, first)
        return context.get_dummy_value()

    return types.void(matrix, x, out, types.intp, types.intp), generate


@intrinsic
def eliminate_lanes(_: Any, factors: Any, pivot: Any, top: Any, left: Any, least: Any) -> Any:
    """Finish the panel at `left` in `LANE_ROWS` rows from `top`, where each lane is a lower Cholesky factor of its own.

    The diagonal entry, in row `pivot`, is left as it is. Where it has no more than `least` left, the column is zero.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        f, (pivot, top, left, least) = _Access(context, builder, signature.args[0], arguments[0]), arguments[1:]
        sums = [
            (i, cgutils.alloca_once_value(builder, f.load(i, left))) for i in [pivot, *_span(builder, top)[:LANE_ROWS]]
        ]
        with cgutils.for_range_slice(builder, left.type(0), left, left.type(PANEL)) as (column, _):
            known = f.load(pivot, column)
            for i, total in sums:
                builder.store(_less_product(builder, builder.load(total), f.load(i, column), known), total)
        rest = builder.load(sums[0][1])
        root = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(f.vector, [f.vector]), f"llvm.sqrt.v{PANEL}f64"
        )
        inverse = builder.fdiv(f.spread(ir.DoubleType()(1)), builder.call(root, [rest]))
        scale = builder.select(builder.fcmp_ordered(">", rest, f.spread(least)), inverse, f.vector(None))
        for i, total in sums[1:]:
            f.store(i, left, builder.fmul(builder.load(total), scale))
        return context.get_dummy_value()

    return types.void(factors, types.intp, types.intp, types.intp, types.float64), generate
