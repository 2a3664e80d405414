"""Filling each row by itself, by whichever of the covariance and the precision gives the smaller system."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import Matrix, symmetrized
from covtide.matrices.factorizations import Cholesky
from covtide.matrices.imputation import conditional_mean, conditional_variance

# A row with so few values, as a share and as a count, is regressed on them. The ways agree, so this changes the cost.
_MOST_SHARE, _MOST_GIVEN = 0.1, 500


def fill_rows(matrix: Matrix, rows: Array, with_variances: bool = False) -> tuple[Array, Array]:
    """Return centred rows with each NaN at its expectation given its row, and the variances, or else zeros."""
    missing = np.isnan(rows)
    given = matrix.size - missing.sum(axis=1)
    most = min(_MOST_GIVEN, matrix.size - 1 if len(rows) == 1 else _MOST_SHARE * matrix.size)
    few, others = np.flatnonzero(given <= most), np.flatnonzero((given > most) & (given < matrix.size))
    filled, variances = rows.copy(), np.zeros(rows.shape)
    if len(others):
        filled[others] = conditional_mean(matrix, rows[others])
        if with_variances:
            variances[others] = conditional_variance(matrix, missing[others])
    alike: dict[bytes, list[int]] = {}
    for row in few.tolist():
        alike.setdefault(np.flatnonzero(~missing[row]).tobytes(), []).append(row)
    for members in alike.values():
        filled[members], explained = _regressed(matrix, rows[members])
        if with_variances:
            variances[members] = np.maximum(matrix.diagonal() - explained, 0) * missing[members[0]]
    return filled, variances


def _regressed(matrix: Matrix, rows: Array) -> tuple[Array, Array]:
    """Return rows that share a few given variables, filled, and the variance of each variable that those explain."""
    checkpoint()
    given = np.flatnonzero(~np.isnan(rows[0]))
    if not len(given):
        return np.zeros(rows.shape), np.zeros(matrix.size)
    require(32 * matrix.size * len(given), f"Regressing on {len(given)} given values", "Give fewer values.")
    picks = np.zeros((matrix.size, len(given)))
    picks[given, np.arange(len(given))] = 1
    cross = matrix.dot(picks).T
    slopes = Cholesky(symmetrized(cross[:, given])).solve(cross)
    return np.where(np.isnan(rows), rows[:, given] @ slopes, rows), np.einsum("kj,kj->j", cross, slopes)
