"""Compiled passes over lagged rows, which never hold a lagged copy of the table."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel


@kernel
def add_own_lags(values: Array, rows: Array, own: Array, out: Array) -> None:
    """Add to each row of `out` what each series' earlier values predict for it."""
    for at in range(len(rows)):
        total = out[at]
        for lag in range(len(own)):
            earlier, slopes = values[rows[at] - lag - 1], own[lag]
            for j in range(len(total)):
                total[j] += slopes[j] * earlier[j]


@kernel
def products_with_present(values: Array, rows: Array, depth: int) -> Array:
    """Return the sums over `rows` of each series times its own lags 0 to `depth`, as (depth + 1) × p."""
    sums = np.zeros((depth + 1, values.shape[1]))
    for row in rows:
        now = values[row]
        for lag in range(depth + 1):
            earlier, total = values[row - lag], sums[lag]
            for j in range(len(now)):
                total[j] += now[j] * earlier[j]
    return sums


@kernel
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += a[k] * b[k]
    return total


@kernel
def _solve_block(matrix: Array, members: Array, right: Array) -> None:
    """Solve in place with the block of a definite matrix that `members` picks, by its Cholesky factor."""
    count = len(members)
    root = np.empty((count, count))
    for i in range(count):
        for j in range(i + 1):
            left = matrix[members[i], members[j]] - _dot(root[i], root[j], j)
            root[i, j] = left / root[j, j] if j < i else np.sqrt(max(left, 1e-15 * matrix[members[i], members[i]]))
        right[i] = (right[i] - _dot(root[i], right, i)) / root[i, i]
    for i in range(count - 1, -1, -1):
        right[i] /= root[i, i]
        for j in range(i):
            right[j] -= root[i, j] * right[i]


@kernel
def fill_forward(
    values: Array, observed: Array, rows: Array, earlier: Array, parts: tuple[Array, ...], precision: Array
) -> None:
    """Set the missing cells of `rows`, in turn, to their prediction from the `earlier` rows of the run.

    `parts` are a transition's own lags, its links as CSR, its loadings and filters. Unless `precision` is empty, the
    cells also move with the errors of the rest of their row.
    """
    own, starts, columns, links, loadings, filters = parts
    lags, p = own.shape
    past, scores, expected, errors = np.empty(lags * p), np.empty(len(filters)), np.empty(p), np.empty(p)
    missing, pull = np.empty(p, np.int64), np.empty(p)
    for row in rows:
        for lag in range(lags):
            for j in range(p):
                past[lag * p + j] = values[row - lag - 1, j] if lag < earlier[row] else 0.0
        for k in range(len(filters)):
            scores[k] = _dot(filters[k], past, filters.shape[1])
        count = 0
        for j in range(p):
            total = _dot(loadings[j], scores, len(scores))
            for lag in range(lags):
                total += own[lag, j] * past[lag * p + j]
            for at in range(starts[j], starts[j + 1]):
                total += links[at] * past[columns[at]]
            expected[j], errors[j] = total, values[row, j] - total if observed[row, j] else 0.0
            if not observed[row, j]:
                missing[count], pull[count], count = j, 0.0, count + 1
        if len(precision) and count < p:
            for k in range(count):
                pull[k] = _dot(precision[missing[k]], errors, p)
            _solve_block(precision, missing[:count], pull)
        for k in range(count):
            values[row, missing[k]] = expected[missing[k]] - pull[k]
