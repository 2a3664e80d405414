"""The linear program of one CLIME column, followed exactly from a large alpha down to the one wanted.

Primal: minimise |β|₁ subject to |e − Sβ|∞ ≤ alpha. Dual: maximise eᵀy − alpha·|y|₁ subject to |Sy|∞ ≤ 1.
A basis is k `active` variables, where β is nonzero, and k `tight` constraints, where y is. β is linear in alpha until
a coefficient reaches zero or another constraint becomes tight; a step in y then finds the exchange that makes the
basis optimal again. This is the parametric dual simplex method, on S[tight, active] alone.
"""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.solvers.lasso.columns import combine

_SLACK = 1e-11  # a bound may be broken by this much, so that a tie goes to the larger pivot
_ROUNDING = 1e-11  # a pivot this small, beside the terms that it is the sum of, is zero
_UNBOUNDED = 1e100  # a dual step of this length means that nothing limits it
_FEASIBLE = 1e-8  # a recomputed basis may break a constraint by this much

Basis = tuple[Array, Array, Array, Array]  # positions, their signs, their values, and the rates at which those change


@kernel
def _invert(S: Array, active: Array, tight: Array, k: int, inverse: Array) -> bool:
    """Set `inverse` to that of S[tight, active], which reorders `tight`; False if it is singular."""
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
        tight[a], tight[best] = tight[best], tight[a]
        for c in range(k):
            inverse[a, c], inverse[best, c] = inverse[best, c], inverse[a, c]
        lead = inverse[a, :k]
        scale, lead[a] = 1.0 / lead[a], 1.0
        for c in range(k):
            lead[c] *= scale
        for t in range(k):
            if t != a:
                weight, inverse[t, a] = inverse[t, a], 0.0
                _axpy(inverse[t, :k], -weight, lead)
    return True


@kernel
def _axpy(x: Array, weight: float, step: Array) -> None:
    for c in range(len(x)):
        x[c] += weight * step[c]


@kernel
def _matvec(inverse: Array, x: Array, k: int, out: Array) -> None:
    for a in range(k):
        total = 0.0
        for t in range(k):
            total += inverse[a, t] * x[t]
        out[a] = total


@kernel
def _recompute(
    S: Array, j: int, alpha: float, k: int, primal: Basis, dual: Basis, inverse: Array, residual: Array, sy: Array
) -> bool:
    """Recompute β, y, `residual` = e − Sβ and `sy` = Sy from the basis; return whether both points are feasible."""
    active, signs, beta, _ = primal
    tight, sides, y, spare = dual
    for t in range(k):
        residual[tight[t]] = sides[t]
    if not _invert(S, active, tight, k, inverse):
        return False
    for t in range(k):
        sides[t], y[t] = residual[tight[t]], 0.0
        spare[t] = (tight[t] == j) - alpha * sides[t]
    _matvec(inverse, spare, k, beta)
    for a in range(k):
        _axpy(y[:k], signs[a], inverse[a])
    combine(S, active, beta, k, residual)
    combine(S, tight, y, k, sy)
    feasible = True
    for c in range(len(S)):
        residual[c] = (c == j) - residual[c]
        feasible &= abs(residual[c]) <= alpha + _FEASIBLE and abs(sy[c]) <= 1.0 + _FEASIBLE
    for m in range(k):
        feasible &= beta[m] * signs[m] * S[j, j] > -_FEASIBLE and y[m] * sides[m] * S[j, j] > -_FEASIBLE
    return feasible


@kernel
def _first_zero(side: Basis, k: int, length: float) -> tuple[float, int]:
    """Shorten a step to where the first value reaches zero; return it and that value's place, or -1."""
    _, signs, values, rates = side
    place = -1
    for m in range(k):
        if (values[m] + length * rates[m]) * signs[m] < 0.0 and rates[m] * signs[m] < 0.0:
            length, place = max(0.0, -values[m] / rates[m]), m
    return length, place


@kernel
def _first_bound(
    x: Array, rate: Array, bound: float, shrink: float, length: float, rounding: float, scale: Array
) -> tuple[float, int, float]:
    """Shorten a step to where some |x + t·rate| first reaches bound − t·shrink; return it, which one, and its sign."""
    hit, sign = -1, 0.0
    for c in range(len(x)):
        end = x[c] + length * rate[c]
        if abs(end) > bound + _SLACK - length * shrink:
            towards = 1.0 if end > 0.0 else -1.0
            closing = towards * rate[c] + shrink
            if closing > rounding * scale[c]:
                length, hit, sign = max(0.0, (bound - towards * x[c]) / closing), c, towards
    return length, hit, sign


@kernel
def _rounding(side: Basis, k: int, scale: Array) -> float:
    total = 0.0
    for m in range(k):
        total += abs(side[3][m]) * scale[side[0][m]]
    return _ROUNDING * total


@kernel
def _border(S: Array, k: int, primal: Basis, dual: Basis, inverse: Array, row: Array, column: Array) -> None:
    """Border the inverse with the variable and the constraint in place k. `row` is S[tight[k], active] @ inverse."""
    active, tight = primal[0], dual[0]
    entering = S[active[k]]
    pivot = entering[tight[k]]
    for t in range(k):
        inverse[k, t] = entering[tight[t]]
        pivot -= row[t] * inverse[k, t]
    _matvec(inverse, inverse[k], k, column)
    for a in range(k):
        _axpy(inverse[a, :k], column[a] / pivot, row)
        inverse[a, k], inverse[k, a] = -column[a] / pivot, -row[a] / pivot
    inverse[k, k] = 1.0 / pivot


@kernel
def _swap_constraint(k: int, out: int, inverse: Array, row: Array) -> None:
    """Replace constraint `out` by one whose coefficients, times the inverse, are `row`."""
    for a in range(k):
        weight = inverse[a, out] / row[out]
        _axpy(inverse[a, :k], -weight, row)
        inverse[a, out] = weight


@kernel
def _swap_variable(k: int, out: int, inverse: Array, column: Array) -> None:
    """Replace variable `out` by one for which the inverse times its coefficients is `column`."""
    for t in range(k):
        inverse[out, t] /= column[out]
    for a in range(k):
        if a != out:
            _axpy(inverse[a, :k], -column[a], inverse[out])


@kernel
def _move(side: Basis, source: int, target: int) -> None:
    side[0][target], side[1][target], side[2][target] = side[0][source], side[1][source], side[2][source]


@kernel
def _follow_path(
    S: Array, j: int, alpha: float, goal: float, k: int, primal: Basis, dual: Basis, inverse: Array, work: Array
) -> int:
    """Take an optimal basis from `alpha` down to `goal`, and return its size. If there is no way on, y is a ray."""
    active, signs, beta, d_beta = primal
    tight, sides, y, d_y = dual
    residual, sy, rate, row, column, scale = work[0], work[1], work[2], work[3], work[4], work[5]
    updates = 0
    for _ in range(200 + 50 * len(S)):
        _matvec(inverse, sides, k, d_beta)
        for a in range(k):
            row[a] = -d_beta[a]
        combine(S, active, row, k, rate)
        for t in range(k):
            residual[tight[t]], rate[tight[t]] = alpha * sides[t], -sides[t]
        length, leaving = _first_zero(primal, k, alpha - goal)
        length, hit, side = _first_bound(residual, rate, alpha, 1.0, length, _rounding(primal, k, scale), scale)
        if hit < 0 and leaving < 0:
            _recompute(S, j, goal, k, primal, dual, inverse, residual, sy)
            return k
        alpha -= length
        _axpy(beta[:k], length, d_beta)
        _axpy(residual, length, rate)

        moving = k
        if hit >= 0:
            leaving, moving = -1, k + 1
            tight[k], sides[k], y[k], d_y[k] = hit, side, 0.0, side
            row[:k] = 0.0
            for a in range(k):
                _axpy(row[:k], S[hit, active[a]], inverse[a])
        for t in range(k):
            d_y[t] = -side * row[t] if hit >= 0 else -signs[leaving] * inverse[leaving, t]
        combine(S, tight, d_y, moving, rate)
        for a in range(k):
            sy[active[a]], rate[active[a]] = signs[a], -signs[a] * (a == leaving)
        rounding = _rounding(dual, moving, scale)
        for t in range(k):
            if abs(d_y[t]) * scale[tight[t]] < rounding:
                d_y[t] = 0.0
        length, released = _first_zero(dual, k, _UNBOUNDED)
        length, entering, sign = _first_bound(sy, rate, 1.0, 0.0, length, rounding, scale)
        if entering < 0 and released < 0:
            active[k], beta[k] = j, 0.0
            for t in range(moving):
                y[t] = d_y[t]
            return moving
        _axpy(y[:moving], length, d_y)
        _axpy(sy, length, rate)

        if hit >= 0 and entering >= 0:
            active[k], signs[k], beta[k] = entering, sign, 0.0
            _border(S, k, primal, dual, inverse, row, column)
            k += 1
        elif hit >= 0:
            _swap_constraint(k, released, inverse, row)
            _move(dual, k, released)
        elif entering >= 0:
            for t in range(k):
                row[t] = S[entering, tight[t]]
            _matvec(inverse, row, k, column)
            _swap_variable(k, leaving, inverse, column)
            active[leaving], signs[leaving], beta[leaving] = entering, sign, 0.0
        else:
            for a in range(k):
                column[a] = inverse[a, released]
            _swap_variable(k, leaving, inverse, column)
            k -= 1
            for t in range(k + 1):
                inverse[leaving, t] = inverse[k, t]
            for a in range(k):
                inverse[a, released] = inverse[a, k]
            _move(primal, k, leaving)
            _move(dual, k, released)
        updates += 1
        if updates > 100 + 4 * k:  # rounding error accumulates in the updated inverse
            updates = 0
            _recompute(S, j, alpha, k, primal, dual, inverse, residual, sy)
    return k


@kernel
def _unpack(values: Array, side: Basis) -> int:
    k = 0
    for c in range(len(values)):
        if values[c] != 0.0:
            side[0][k], side[1][k] = c, 1.0 if values[c] > 0.0 else -1.0
            k += 1
    return k


@kernel
def solve_columns(S: Array, first: int, start: float, goal: float, betas: Array, ys: Array) -> None:
    """Solve for the columns from `first` on, one to a row of `betas` and `ys`. The caller checks the results.

    On entry the rows hold solutions at the larger alpha `start`. Any that are not optimal for this S begin afresh.
    """
    p = len(S)
    places, numbers = np.zeros((2, p + 1), np.uint32), np.zeros((6, p + 1))
    primal, dual = (places[0], numbers[0], numbers[1], numbers[2]), (places[1], numbers[3], numbers[4], numbers[5])
    inverse, work = np.empty((p, p | 1)), np.empty((6, p))
    for c in range(p):
        work[5, c] = np.sqrt(abs(S[c, c]))
    for i in range(len(betas)):
        j, alpha, k = first + i, start, _unpack(betas[i], primal)
        if k != _unpack(ys[i], dual) or not _recompute(S, j, alpha, k, primal, dual, inverse, work[0], work[1]):
            alpha, k = max(1.0, goal), np.int64(0)
            _recompute(S, j, alpha, k, primal, dual, inverse, work[0], work[1])
        k = _follow_path(S, j, alpha, goal, k, primal, dual, inverse, work)
        betas[i], ys[i] = 0.0, 0.0
        for m in range(k):
            betas[i, primal[0][m]] += primal[2][m]
            ys[i, dual[0][m]] += dual[2][m]
