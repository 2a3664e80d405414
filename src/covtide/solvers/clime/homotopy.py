"""The linear program of one CLIME column, followed from a large alpha down to the one wanted, and solved exactly there.

Primal: minimise |β|₁ subject to |e − Sβ|∞ ≤ alpha. Dual: maximise eᵀy − alpha·|y|₁ subject to |Sy|∞ ≤ 1.
A basis is k active variables, where β is nonzero, and k tight constraints, where y is. β is linear in the bounds until
a coefficient reaches zero or another constraint becomes tight; a step in y then finds the exchange that makes the
basis optimal again. This is the parametric dual simplex method, on S[tight, active] alone.

The path goes in stages, each on a working set of the variables and constraints that are nearest to their bounds. One
that passes its bound unseen gets a wider bound in the next stage, which keeps the basis optimal, and the path then
narrows it. The two programs have the same form, so the same steps narrow the bounds of the dual.
"""

from typing import NamedTuple

import numpy as np
from numba import uint64

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.solvers.lasso.columns import combine
from covtide.solvers.panels import PANEL, STRIP, combine_strip, multiply_panel, reduce_strip

_SLACK = 1e-11  # a bound may be broken by this much, so that a tie goes to the larger pivot
_ROUNDING = 1e-11  # a pivot this small, beside the terms that it is the sum of, is zero
_UNBOUNDED = 1e100  # a dual step of this length means that nothing limits it
_FEASIBLE = 1e-8  # a basis may break a constraint by this much
_WIDENED = 1 + 1e-4  # times a value beyond its bound: its new bound, with a margin that avoids ties
# These are empirical, and change only the time taken.
_WORKING, _WORKING_PER_BASIC = 128, 1.5  # the size of a working set
_PIVOTS, _PIVOTS_PER_BASIC = 16, 0.4  # in a stage
_BINS = 256  # of the share of its bound that a value has reached


class Side(NamedTuple):
    """The variables, or the constraints. The first five arrays describe the k basic ones, the rest the working set."""

    members: Array
    places: Array  # in the working set
    signs: Array
    values: Array  # β, or y
    rates: Array
    working: Array
    levels: Array  # Sy, or e − Sβ
    bounds: Array
    scale: Array


@kernel
def _aligned(cells: Array, height: int, width: int) -> Array:
    """Return a matrix in `cells` whose rows begin on cache lines."""
    skip = -(np.int64(cells.ctypes.data) // 8) % PANEL
    return cells[skip : skip + height * width].reshape(height, width)


@kernel
def _padded(width: int) -> int:
    """Return room for whole strips, in an odd number of cache lines, which avoids conflicts."""
    return width + -width % STRIP + PANEL


@kernel
def _combine(matrix: Array, weights: Array, count: int, width: int, out: Array) -> None:
    for left in range(0, width, STRIP):
        combine_strip(matrix, weights, out, count, left)


@kernel
def _reduce(inverse: Array, k: int, weights: Array, row: Array) -> None:
    """Subtract the outer product of `weights` and `row`. Here and below, `inverse` is zero beyond k × k."""
    for c in range(k, k + -k % STRIP):
        row[c] = 0.0
    for left in range(0, k, STRIP):
        reduce_strip(inverse, weights, row, k, left)


@kernel
def _matvec(inverse: Array, x: Array, k: int, out: Array) -> None:
    for top in range(0, k, PANEL):
        multiply_panel(inverse, x, out, top, k)


@kernel
def _axpy(x: Array, weight: float, step: Array, count: int) -> None:
    for c in range(uint64(count)):
        x[c] += weight * step[c]


@kernel
def _swap_variable(k: int, out: int, inverse: Array, column: Array, spare: Array) -> None:
    """Replace variable `out` by one for which the inverse times its coefficients is `column`."""
    for t in range(k):
        spare[t] = inverse[out, t] = inverse[out, t] / column[out]
    column[out] = 0.0
    _reduce(inverse, k, column, spare)


@kernel
def _swap_constraint(k: int, out: int, inverse: Array, row: Array, spare: Array) -> None:
    """Replace constraint `out` by one whose coefficients, times the inverse, are `row`."""
    for a in range(k):
        spare[a] = inverse[a, out] = inverse[a, out] / row[out]
    row[out] = 0.0
    _reduce(inverse, k, spare, row)


@kernel
def _border(k: int, inverse: Array, pivot: float, row: Array, column: Array) -> None:
    """Add a variable and a constraint, with `column` and `row` as in a swap, and the Schur complement `pivot`."""
    for a in range(k):
        column[a] /= -pivot
        inverse[a, k], inverse[k, a] = column[a], -row[a] / pivot
    inverse[k, k] = 1.0 / pivot
    _reduce(inverse, k, column, row)


@kernel
def _invert(S: Array, primal: Side, dual: Side, k: int, inverse: Array, work: Array) -> bool:
    """Set `inverse` to that of S[tight, active], which reorders the tight constraints; False if it is singular."""
    active, tight, sides, y, column, spare = primal.members, dual.members, dual.signs, dual.values, work[0], work[1]
    for t in range(k):
        for a in range(k):
            inverse[t, a] = S[tight[t], active[a]]
    for a in range(k):
        best = a
        for t in range(a + 1, k):
            if abs(inverse[t, a]) > abs(inverse[best, a]):
                best = t
        if inverse[best, a] == 0.0:
            return False
        tight[a], tight[best], sides[a], sides[best] = tight[best], tight[a], sides[best], sides[a]
        y[a], y[best] = y[best], y[a]
        for c in range(k):
            inverse[a, c], inverse[best, c] = inverse[best, c], inverse[a, c]
        for t in range(k):
            column[t], inverse[t, a] = inverse[t, a], t == a
        _swap_variable(k, a, inverse, column, spare)
    return True


@kernel
def _recompute(S: Array, j: int, alpha: float, k: int, primal: Side, dual: Side, inverse: Array, work: Array) -> bool:
    """Recompute the inverse, β and y from the basis; return whether they have the right signs."""
    if not _invert(S, primal, dual, k, inverse, work):
        return False
    for t in range(k):
        work[0, t] = (dual.members[t] == j) - alpha * dual.signs[t]
    _matvec(inverse, work[0], k, primal.values)
    _combine(inverse, primal.signs, k, k, dual.values)
    right = True
    for m in range(k):
        right &= min(primal.values[m] * primal.signs[m], dual.values[m] * dual.signs[m]) * S[j, j] > -_FEASIBLE
    return right


@kernel
def _first_zero(signs: Array, values: Array, rates: Array, k: int, length: float) -> tuple[float, int]:
    """Shorten a step to where the first value reaches zero; return it and that value's place, or -1."""
    place = -1
    for m in range(k):
        if (values[m] + length * rates[m]) * signs[m] < 0.0 and rates[m] * signs[m] < 0.0:
            length, place = max(0.0, -values[m] / rates[m]), m
    return length, place


@kernel
def _first_bound(
    x: Array, rate: Array, bounds: Array, shrink: Array, length: float, rounding: float, scale: Array
) -> tuple[float, int, float]:
    """Shorten a step to where some |x + t·rate| first reaches bounds − t·shrink; return it, which one, and its sign."""
    hit, sign = -1, 0.0
    for c in range(len(x)):
        end = x[c] + length * rate[c]
        if abs(end) > bounds[c] + _SLACK - length * shrink[c]:
            towards = 1.0 if end > 0.0 else -1.0
            closing = towards * rate[c] + shrink[c]
            if closing > rounding * scale[c]:
                length, hit, sign = max(0.0, (bounds[c] - towards * x[c]) / closing), c, towards
    return length, hit, sign


@kernel
def _rounding(rates: Array, places: Array, k: int, scale: Array) -> float:
    total = 0.0
    for m in range(k):
        total += abs(rates[m]) * scale[uint64(places[m])]
    return _ROUNDING * total


@kernel
def _gather(S: Array, member: int, working: Array, rows: Array, at: int) -> None:
    for c in range(len(working)):
        rows[uint64(at), c] = S[uint64(member), working[c]]


@kernel
def _move(side: Side, rows: Array, source: int, target: int) -> None:
    side.members[target], side.places[target] = side.members[source], side.places[source]
    side.signs[target], side.values[target] = side.signs[source], side.values[source]
    for c in range(rows.shape[1]):
        rows[uint64(target), c] = rows[uint64(source), c]


@kernel
def _follow_path(
    S: Array, goal: float, k: int, most: int, primal: Side, dual: Side, rows: Array, tight_rows: Array, inverse: Array,
    work: Array,
) -> tuple[int, float, int]:  # fmt: skip
    """Take an optimal basis towards the one with all bounds of the constraints at `goal`, in up to `most` pivots.

    `rows` and `tight_rows` hold the rows of S of the basic ones of each side, on the working set of the other.
    Returns the new k, the share of the way that is left, and the number of pivots. That is -1 if there is no way on,
    and the k + 1 rates of y are then a ray.
    """
    active, active_at, signs, beta, d_beta, variables, sy, costs, variable_scale = primal
    tight, tight_at, sides, y, d_y, constraints, residual, bounds, scale = dual
    row, column, spare, rate, shrink, still = work[0], work[1], work[2], work[3], work[4], work[5]
    height, width, left = len(constraints), len(variables), 1.0
    for c in range(height):
        shrink[c] = bounds[c] - goal
    for pivots in range(most):
        if k + PANEL >= len(inverse):
            return k, left, pivots
        for t in range(k):
            spare[t] = -sides[t] * shrink[tight_at[t]]
        _matvec(inverse, spare, k, row)
        _combine(rows, row, k, height, rate)
        for t in range(k):
            d_beta[t], at = -row[t], tight_at[t]
            residual[at], rate[at] = bounds[at] * sides[t], spare[t]
        length, leaving = _first_zero(signs, beta, d_beta, k, left)
        rounding = _rounding(d_beta, active_at, k, variable_scale)
        length, hit, side = _first_bound(residual, rate, bounds, shrink, length, rounding, scale)
        left -= length
        _axpy(beta, length, d_beta, k)
        _axpy(residual, length, rate, height)
        _axpy(bounds, -length, shrink, height)
        if hit < 0 and leaving < 0:
            return k, 0.0, pivots

        moving = k
        if hit >= 0:
            leaving, moving = -1, k + 1
            tight[k], tight_at[k], sides[k], y[k] = constraints[hit], hit, side, 0.0
            _gather(S, tight[k], variables, tight_rows, k)
            for a in range(k):
                spare[a] = tight_rows[k, active_at[a]]
            _combine(inverse, spare, k, k, row)
        for t in range(k):
            d_y[t] = -side * row[t] if hit >= 0 else -signs[leaving] * inverse[leaving, t]
        d_y[k] = side
        _combine(tight_rows, d_y, moving, width, rate)
        for a in range(k):
            at = active_at[a]
            sy[at], rate[at] = signs[a] * costs[at], -signs[a] * (a == leaving)
        rounding = _rounding(d_y, tight_at, moving, scale)
        for t in range(k):
            if abs(d_y[t]) * scale[tight_at[t]] < rounding:
                d_y[t] = 0.0
        length, released = _first_zero(sides, y, d_y, k, _UNBOUNDED)
        length, entering, sign = _first_bound(sy, rate, costs, still, length, rounding, variable_scale)
        if entering < 0 and released < 0:
            return k, left, -1
        _axpy(y, length, d_y, moving)
        _axpy(sy, length, rate, width)

        if entering >= 0:
            at = k if hit >= 0 else leaving
            active[at], active_at[at], signs[at], beta[at] = variables[entering], entering, sign, 0.0
            _gather(S, active[at], constraints, rows, at)
            for t in range(k):
                spare[t] = rows[at, tight_at[t]]
            _matvec(inverse, spare, k, column)
            if hit >= 0:
                pivot = rows[k, hit]
                for t in range(k):
                    pivot -= row[t] * spare[t]
                _border(k, inverse, pivot, row, column)
                k += 1
            else:
                _swap_variable(k, leaving, inverse, column, spare)
        elif hit >= 0:
            _swap_constraint(k, released, inverse, row, spare)
            _move(dual, tight_rows, k, released)
        else:
            for a in range(k):
                column[a] = inverse[a, released]
            _swap_variable(k, leaving, inverse, column, spare)
            k -= 1
            for t in range(k + 1):
                inverse[leaving, t], inverse[k, t] = inverse[k, t], 0.0
            for a in range(k):
                inverse[a, released], inverse[a, k] = inverse[a, k], 0.0
            _move(primal, rows, k, leaving)
            _move(dual, tight_rows, k, released)
    return k, left, most


@kernel
def _turn(dual: Side, k: int, inverse: Array) -> None:
    """Make the dual program a primal one, or turn it back."""
    for t in range(k):
        dual.signs[t], dual.values[t] = -dual.signs[t], -dual.values[t]
        for a in range(t):
            inverse[a, t], inverse[t, a] = inverse[t, a], inverse[a, t]
    for c in range(len(dual.levels)):
        dual.levels[c] = -dual.levels[c]


@kernel
def _measure(S: Array, j: int, k: int, primal: Side, dual: Side) -> tuple[float, float]:
    """Compute the levels of all the variables and constraints, and return the largest of each."""
    sy, residual, left = primal.levels, dual.levels, np.int64(0)
    combine(S, dual.members, dual.values, k, sy, left)
    combine(S, primal.members, primal.values, k, residual, left)
    residual[j] -= 1.0
    cost = bound = 0.0
    for c in range(len(S)):
        residual[c] = -residual[c]
        cost, bound = max(cost, abs(sy[c])), max(bound, abs(residual[c]))
    return cost, bound


@kernel
def _working_set(side: Side, k: int, bound: float, size: int, scale: Array, marks: Array) -> Side:
    """Return a side that has been measured, on at least `size` of its members: those nearest to the `bound`."""
    members, places, signs, values, rates, working, levels, bounds, scales = side
    p, least, kept = len(levels), 0, 0
    counts, per_level = np.zeros(_BINS + 1, np.int64), _BINS / (bound + _SLACK)
    for c in range(p):
        share = abs(levels[c]) * per_level
        marks[c] = np.int64(share if share < _BINS else _BINS)
    for m in range(k):
        marks[members[m]] = _BINS
    if 2 * size < p:
        for c in range(p):
            counts[uint64(marks[c])] += 1
        least, total = _BINS, counts[_BINS]
        while total < size:
            least -= 1
            total += counts[least]
    for c in range(p):
        working[uint64(kept)] = c
        kept += marks[c] >= least
    for at in range(kept):
        c = working[at]
        marks[c], levels[at], scales[at] = at, levels[c], scale[c]
        bounds[at] = bound if abs(levels[at]) <= bound + _FEASIBLE else _WIDENED * abs(levels[at])
    for m in range(k):
        places[m] = marks[members[m]]
        bounds[places[m]] = signs[m] * levels[places[m]]
    return Side(members, places, signs, values, rates, working[:kept], levels[:kept], bounds[:kept], scales[:kept])


@kernel
def _unpack(values: Array, side: Side) -> int:
    k = 0
    for c in range(len(values)):
        if values[c] != 0.0:
            side.members[k], side.signs[k] = c, 1.0 if values[c] > 0.0 else -1.0
            k += 1
    return k


@kernel
def _empty_side(p: int) -> Side:
    numbers, indices = np.zeros((6, p + STRIP)), np.zeros((3, p + 1), np.uint32)
    basic = indices[0], indices[1], numbers[0], numbers[1], numbers[2]
    return Side(*basic, indices[2], numbers[3][:p], numbers[4], numbers[5])


@kernel
def _with_room(inverse: Array, k: int) -> Array:
    """Return the inverse, in a larger array if it is nearly full."""
    if k + 2 * PANEL < len(inverse):
        return inverse
    room = 3 * k // 2 + STRIP
    larger = _aligned(np.zeros(room * _padded(room) + PANEL), room, _padded(room))
    for a in range(min(k, len(inverse))):
        for t in range(min(k, len(inverse))):
            larger[a, t] = inverse[a, t]
    return larger


@kernel
def solve_columns(S: Array, columns: Array, start: float, goal: float, betas: Array, ys: Array) -> None:
    """Solve for some `columns`, one to a row of `betas` and `ys`. The caller checks the results.

    On entry the rows hold solutions at the larger alpha `start`. Any that are not optimal for this S begin afresh.
    Where a column has no solution, y is a ray.
    """
    p = len(S)
    variables, constraints, marks, scale = _empty_side(p), _empty_side(p), np.empty(p, np.int64), np.empty(p)
    inverse, work, cells = np.zeros((0, 0)), np.zeros((6, p + STRIP)), np.empty((2, 0))
    for c in range(p):
        scale[c] = np.sqrt(abs(S[c, c]))
    for i in range(len(betas)):
        j, alpha, k = columns[i], start, _unpack(betas[i], variables)
        inverse = _with_room(inverse, k)
        inverse[:], work[:3] = 0.0, 0.0
        warm = k == _unpack(ys[i], constraints) and _recompute(S, j, alpha, k, variables, constraints, inverse, work)
        cost, bound = _measure(S, j, k * warm, variables, constraints)
        if not (warm and cost <= 1.0 + _FEASIBLE and bound <= alpha + _FEASIBLE):
            alpha, k, inverse[:], work[:3] = max(1.0, goal), np.int64(0), 0.0, 0.0
            cost, bound = _measure(S, j, k, variables, constraints)
        spent, updates, extra, has_ray = 0, 0, _WORKING, False
        while spent < 200 + 50 * p:
            inverse, size = _with_room(inverse, k), extra + int(_WORKING_PER_BASIC * k)
            primal = _working_set(variables, k, 1.0, size, scale, marks)
            dual = _working_set(constraints, k, alpha, size, scale, marks)
            height, width = len(dual.working), len(primal.working)
            whole = min(height, width) == p
            most = 100 + 4 * k if 2 * size >= p else _PIVOTS + int(_PIVOTS_PER_BASIC * k)
            room = min(len(inverse), k + 2 * most + 1)
            if cells.shape[1] < room * _padded(max(height, width)) + PANEL:
                cells = np.empty((2, 2 * room * _padded(max(height, width)) + PANEL))
            rows, tight_rows = _aligned(cells[0], room, _padded(height)), _aligned(cells[1], room, _padded(width))
            for m in range(k):
                _gather(S, primal.members[m], dual.working, rows, m)
                _gather(S, dual.members[m], primal.working, tight_rows, m)
            turned, unmet = 0, 0.0
            if cost > 1.0 + _FEASIBLE:
                _turn(dual, k, inverse)
                k, unmet, turned = _follow_path(S, 1.0, k, most, dual, primal, tight_rows, rows, inverse, work)
                _turn(dual, k, inverse)
            k, left, pivots = _follow_path(S, goal, k, most, primal, dual, rows, tight_rows, inverse, work)
            has_ray = pivots < 0 and width == p
            if has_ray or (whole and left == unmet == 0.0):
                break
            if pivots < 0 or alpha == goal:  # a set that keeps growing ends the search
                extra *= 2
            alpha = goal + left * (alpha - goal)
            spent, updates = spent + abs(turned) + abs(pivots) + 1, updates + turned + pivots
            if updates >= 100 + 4 * k:  # rounding error accumulates in the updated inverse
                updates = 0
                _invert(S, variables, constraints, k, inverse, work)
            cost, bound = _measure(S, j, k, variables, constraints)
            if left == unmet == 0.0 and not (cost > 1.0 + _FEASIBLE or bound > goal + _FEASIBLE):
                break
        if not has_ray:
            _recompute(S, j, goal, k, variables, constraints, inverse, work)
        betas[i], ys[i] = 0.0, 0.0
        for m in range(k):
            betas[i, variables.members[m]] += variables.values[m]
        for m in range(k + has_ray):
            ys[i, constraints.members[m]] += constraints.rates[m] if has_ray else constraints.values[m]
