"""Gaussian likelihood and conditioning, for rows that may have missing values."""

from collections import defaultdict

import numpy as np

from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal
from covtide.matrices.low_rank import LowRank


class Gaps:
    """The missing cells of a table, batched so that rows with one pattern share a factorisation."""

    def __init__(self, missing: Array) -> None:
        self.missing = missing
        by_pattern = defaultdict(list)
        for row in np.flatnonzero(missing.any(axis=1)):
            by_pattern[missing[row].tobytes()].append(row)
        by_shape = defaultdict(list)
        for rows in by_pattern.values():
            columns = np.flatnonzero(missing[rows[0]])
            by_shape[len(rows), len(columns)].append((rows, columns))
        # Each batch is rows (b, r) and columns (b, m): b patterns of m cells, each found in r rows.
        self.batches = [tuple(map(np.array, zip(*patterns, strict=True))) for patterns in by_shape.values()]

    def patterns(self) -> list[tuple[Array, Array]]:
        """Return the rows and the missing columns of each pattern."""
        return [pattern for batch in self.batches for pattern in zip(*batch, strict=True)]


class Conditional:
    """The covariance of each row's missing cells given its observed ones, under a precision matrix."""

    def __init__(self, gaps: Gaps, precision: Array) -> None:
        self.precision, self.missing, self.size = precision, gaps.missing, len(precision)
        self.batches = [
            (rows, columns, np.linalg.inv(precision[columns[:, :, None], columns[:, None, :]]))
            for rows, columns in gaps.batches
        ]

    def dot(self, table: Array) -> Array:
        """Multiply the missing cells of each row by their covariance; the other cells become zero."""
        result = np.zeros_like(table)
        for rows, columns, covariances in self.batches:
            cells = rows[:, :, None], columns[:, None, :]
            result[cells] = table[cells] @ covariances
        return result

    def mean(self, rows: Array) -> Array:
        """Return centred rows with each missing value replaced by its conditional mean."""
        filled = np.where(self.missing, 0, rows)
        filled -= self.dot(filled @ self.precision)
        return filled

    def variances(self) -> Array:
        """Return the variance of each missing cell; the other cells are zero."""
        result = np.zeros(self.missing.shape)
        for rows, columns, covariances in self.batches:
            result[rows[:, :, None], columns[:, None, :]] = covariances.diagonal(0, 1, 2)[:, None]
        return result

    def log_dets(self, n_rows: int) -> Array:
        """Return the log-determinant of each row's covariance."""
        result = np.zeros(n_rows)
        for rows, _, covariances in self.batches:
            result[rows] = np.linalg.slogdet(covariances)[1][:, None]
        return result

    def total(self, weights: Array) -> Array:
        """Return the weighted sum of the rows' covariances, as a p × p matrix."""
        result = np.zeros(self.size**2)
        for rows, columns, covariances in self.batches:
            cells = columns[:, :, None] * self.size + columns[:, None, :]
            np.add.at(result, cells.ravel(), (covariances * weights[rows].sum(axis=1)[:, None, None]).ravel())
        return result.reshape(self.size, self.size)


def marginal_terms(matrix: Matrix, rows: Array, gaps: Gaps | None = None) -> tuple[Array, Array]:
    """Return xᵀΣ⁻¹x and log det Σ for each centred row x, both over its observed cells alone."""
    log_dets = np.full(len(rows), matrix.log_det)
    gaps = gaps or Gaps(np.isnan(rows))
    if not gaps.batches:
        return matrix.quadratic(rows), log_dets
    if isinstance(matrix, Diagonal):
        return matrix.quadratic(np.where(gaps.missing, 0, rows)), ~gaps.missing @ np.log(matrix.variances)
    if isinstance(matrix, LowRank) and isinstance(matrix.base, Diagonal):
        p, rank = matrix.factors.shape
        if p * rank**2 < p**2 + np.mean(gaps.missing.sum(axis=1, dtype=float) ** 3):  # the work for one row, each way
            return _terms_of_factors(matrix, rows, gaps)
    precision = matrix.dense("precision")
    conditional = Conditional(gaps, precision)
    filled = conditional.mean(rows)
    return np.einsum("ij,ij->i", filled, filled @ precision), log_dets - conditional.log_dets(len(rows))


def _terms_of_factors(matrix: LowRank, rows: Array, gaps: Gaps) -> tuple[Array, Array]:
    """The same with no p × p matrix: the observed cells have the same factors, on their part of the diagonal."""
    distances, log_dets = np.zeros(len(rows)), np.zeros(len(rows))
    variances = matrix.base.diagonal()
    patterns = [members for batch, _ in gaps.batches for members in batch]
    complete = np.flatnonzero(~gaps.missing.any(axis=1))
    for members in [*patterns, complete] if len(complete) else patterns:
        if (seen := ~gaps.missing[members[0]]).any():
            part = LowRank(matrix.factors[seen], Diagonal(variances[seen]), matrix.signs)
            distances[members], log_dets[members] = part.quadratic(rows[members][:, seen]), part.log_det
    return distances, log_dets


def squared_distances(matrix: Matrix, rows: Array) -> Array:
    """Return xᵀΣ⁻¹x for each centred row x, over its observed cells. It needs no determinant."""
    return marginal_terms(matrix, rows)[0] if np.isnan(rows).any() else matrix.quadratic(rows)


def log_likelihood(matrix: Matrix, rows: Array) -> Array:
    """Return the Gaussian log-density of the observed cells of each centred row."""
    distances, log_dets = marginal_terms(matrix, rows)
    return -0.5 * (distances + log_dets + np.isfinite(rows).sum(axis=1) * np.log(2 * np.pi))
