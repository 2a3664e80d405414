"""Many small ridge regressions at once: each variable on its own few neighbours.

A table of `members` has a row for each regression: the neighbours, −1 where one is lacking, and last the variable.
Their moments are held as (groups, m + 1, m + 1, LANES), lower triangles only, so that loops over a group vectorise.
"""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel

LANES = 32  # regressions that are solved side by side
_LEAST_PENALTY = 1e-10  # keeps the equations regular on exact copies
_LEAST_RESIDUAL = 1e-7  # of a variance: far below sampling error, and enough for a stable inverse
_MOST_LEVERAGE = 0.9  # of the rows; a regression that uses them all up would have an infinite predictive variance
_MOST_NUGGET = 1.0  # of a variance; a variable with so much already counts for little as a neighbour
_MOST_TAKEN = 0.5  # of a prediction's variance, by the inflation of its residual (empirical)
_PASSES = 2  # between the penalty and the residual variance to which it is proportional


@kernel
def gathered(values: Array, members: Array) -> Array:
    """Return the moments of each regression, from a matrix."""
    count, width = members.shape
    local = np.zeros((-(-count // LANES), width, width, LANES))
    for row in range(count):
        group, lane = divmod(row, LANES)
        for a in range(width):
            for b in range(a + 1):
                i, j = members[row, a], members[row, b]
                if min(i, j) >= 0:
                    local[group, a, b, lane] = values[i, j]
    return local


@kernel
def multiplied(vectors: Array, members: Array) -> Array:
    """Return the same, from vectors whose products are the moments. The last vector is zero, for lacking members."""
    count, width = members.shape
    local, padded = np.empty((-(-count // LANES), width, width, LANES)), np.full(width + 2, len(vectors) - 1)
    local[-1:] = 0
    products = np.empty((width + 2, width + 2))
    for row in range(count):
        for a in range(width):
            padded[a] = members[row, a] % len(vectors)
        for a in range(0, width, 3):  # nine products from each six vectors that are loaded
            u0, u1, u2 = vectors[padded[a]], vectors[padded[a + 1]], vectors[padded[a + 2]]
            for b in range(0, a + 1, 3):
                v0, v1, v2 = vectors[padded[b]], vectors[padded[b + 1]], vectors[padded[b + 2]]
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
                for t in range(len(u0)):
                    s00, s01, s02 = s00 + u0[t] * v0[t], s01 + u0[t] * v1[t], s02 + u0[t] * v2[t]
                    s10, s11, s12 = s10 + u1[t] * v0[t], s11 + u1[t] * v1[t], s12 + u1[t] * v2[t]
                    s20, s21, s22 = s20 + u2[t] * v0[t], s21 + u2[t] * v1[t], s22 + u2[t] * v2[t]
                products[a, b], products[a, b + 1], products[a, b + 2] = s00, s01, s02
                products[a + 1, b], products[a + 1, b + 1], products[a + 1, b + 2] = s10, s11, s12
                products[a + 2, b], products[a + 2, b + 1], products[a + 2, b + 2] = s20, s21, s22
        group, lane = divmod(row, LANES)
        for a in range(width):
            for b in range(a + 1):
                local[group, a, b, lane] = products[a, b]
    return local


@kernel
def _subtract_products(total: Array, left: Array, right: Array, start: int, stop: int) -> None:
    """Subtract Σ left[k]·right[k] in each lane, four terms at a time."""
    k = start
    while k + 4 <= stop:
        for lane in range(LANES):
            first = left[k, lane] * right[k, lane] + left[k + 1, lane] * right[k + 1, lane]
            total[lane] -= first + left[k + 2, lane] * right[k + 2, lane] + left[k + 3, lane] * right[k + 3, lane]
        k += 4
    for rest in range(k, stop):
        for lane in range(LANES):
            total[lane] -= left[rest, lane] * right[rest, lane]


@kernel
def _solve(
    gram: Array, diagonal: Array, ridge: Array, lower: Array, slopes: Array, least: Array, penalty: Array
) -> None:
    """Solve a group, with a `diagonal` in place of its own. `lower` gets the Cholesky factor, pivots inverted.

    `least` gets the penalised mean square at the solution, of which `penalty` is the ridge's part.
    """
    m, total = len(ridge), np.empty(LANES)
    for a in range(m + 1):
        own = a if a < m else len(gram) - 1
        for b in range(a + 1):
            for lane in range(LANES):
                total[lane] = gram[own, b, lane] if b < a else diagonal[own, lane]
            _subtract_products(total, lower[a], lower[b], 0, b)
            if b < a:
                for lane in range(LANES):
                    lower[a, b, lane] = total[lane] * lower[b, b, lane]
            elif a < m:
                for lane in range(LANES):
                    lower[a, a, lane] = 1 / np.sqrt(max(total[lane], 0.0) + ridge[a, lane])
    least[:], penalty[:] = total, 0.0
    for a in range(m - 1, -1, -1):
        for lane in range(LANES):
            total[lane] = lower[m, a, lane]
        for k in range(a + 1, m):
            for lane in range(LANES):
                total[lane] -= lower[k, a, lane] * slopes[k, lane]
        for lane in range(LANES):
            slopes[a, lane] = total[lane] * lower[a, a, lane]
            penalty[lane] += ridge[a, lane] * slopes[a, lane] ** 2


@kernel
def _freedom(lower: Array, ridge: Array, present: Array) -> Array:
    """Return the trace of each hat matrix: the neighbours `present`, less Σ ridge[k]·(penalised inverse)[k, k]."""
    m = len(ridge)
    freedom, column, total = np.zeros(LANES), np.empty((m, LANES)), np.empty(LANES)
    for k in range(m):
        for a in range(k, m):
            total[:] = 1.0 if a == k else 0.0
            _subtract_products(total, lower[a], column, k, a)
            for lane in range(LANES):
                column[a, lane] = total[lane] * lower[a, a, lane]
                freedom[lane] += present[k, lane] * ((a == k) - ridge[k, lane] * column[a, lane] ** 2)
    return freedom


@kernel
def regressions(local: Array, exposures: Array, nugget: float, penalties: Array, n_rows: float) -> tuple[Array, Array]:
    """Return the slopes, as (groups, m, LANES), and four variances of each regression, on the scale of correlations.

    Each member gets noise of variance `nugget` times its exposure, and neighbour k a ridge of `penalties[k]` times the
    residual variance. The variances are those of the variable, its prediction and its residual, and last that of the
    residual on new rows, by generalised cross-validation.
    """
    m, own = len(penalties), local.shape[1] - 1
    slopes, variances = np.empty((len(local), m, LANES)), np.ones((4, len(local), LANES))
    lower, ridge, present = np.empty((m + 1, m + 1, LANES)), np.empty((m, LANES)), np.empty((m, LANES))
    level, penalty = np.empty(LANES), np.empty(LANES)
    for group, gram in enumerate(local):
        diagonal = 1 + np.minimum(nugget * exposures[group], _MOST_NUGGET)
        level[:] = 1
        for k in range(m):
            for lane in range(LANES):
                present[k, lane] = gram[k, k, lane] > 0
                level[lane] = min(level[lane], max(diagonal[own, lane] - gram[own, k, lane] ** 2, _LEAST_RESIDUAL))
        for _ in range(_PASSES):
            for k in range(m):
                for lane in range(LANES):
                    ridge[k, lane] = penalties[k] * level[lane] + _LEAST_PENALTY
            _solve(gram, diagonal, ridge, lower, slopes[group], level, penalty)
            for lane in range(LANES):
                level[lane] = max(level[lane] - penalty[lane], 0.0) + _LEAST_RESIDUAL
        freedom = _freedom(lower, ridge, present)
        for lane in range(LANES):
            variances[0, group, lane], variances[2, group, lane] = diagonal[own, lane], level[lane]
            variances[1, group, lane] = max(diagonal[own, lane] - level[lane] - 2 * penalty[lane], _LEAST_RESIDUAL)
            variances[3, group, lane] = level[lane] / (1 - min(freedom[lane] / n_rows, _MOST_LEVERAGE)) ** 2
    return slopes, variances.reshape(4, -1)


@kernel
def predicted(local: Array, slopes: Array) -> Array:
    """Return the means, on other moments, of x², xy and y², for each variable x and its prediction y."""
    m, own = slopes.shape[1], local.shape[1] - 1
    sums, total = np.zeros((3, len(local), LANES)), np.empty(LANES)
    for group, gram in enumerate(local):
        sums[0, group] = gram[own, own]
        for a in range(m):
            for lane in range(LANES):
                total[lane] = -gram[a, a, lane] * slopes[group, a, lane] / 2
            _subtract_products(total, gram[a], slopes[group], 0, a)
            for lane in range(LANES):
                sums[1, group, lane] += slopes[group, a, lane] * gram[own, a, lane]
                sums[2, group, lane] -= 2 * slopes[group, a, lane] * total[lane]
    return sums.reshape(3, -1)


def inflated(variances: Array, inflation: Array | float) -> tuple[Array, Array]:
    """Return residual variances for new rows, and the factors on the slopes that leave each variable's variance as is.

    What a residual gains is taken from the prediction, and so from the correlations. The gain therefore saturates.
    """
    total, explained, fitted, expected = variances
    gain = np.maximum(inflation * expected - fitted, 0)
    residuals = fitted + gain / (1 + gain / (_MOST_TAKEN * explained))
    return residuals, np.sqrt(np.clip((total - residuals) / explained, 0, 1))
