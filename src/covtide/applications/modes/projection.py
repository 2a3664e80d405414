"""A few linear modes of a table: finding them, measuring them, and projecting rows that may have gaps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.applications.modes.anomalies import Anomalies
from covtide.compute.arrays import Array
from covtide.data.table import Table
from covtide.estimators.parameters import whole_number
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal
from covtide.matrices.imputation import conditional_mean
from covtide.matrices.low_rank import LowRank
from covtide.matrices.products import squared_norms
from covtide.moments.rows import RowMoments

_LEAST_RESIDUAL = 1e-4  # of each variance, which keeps the model for imputing well conditioned


@dataclass(frozen=True, eq=False)
class Projection:
    """Scores are (x − location) @ filters, and x is about location + scores @ patternsᵀ; both have shape (p, k).

    `model` is the covariance under which the missing values of a row are imputed first.
    """

    location: Array
    filters: Array
    patterns: Array
    model: LowRank

    def scores(self, rows: Array) -> Array:
        return conditional_mean(self.model, rows - self.location) @ self.filters

    def rows(self, scores: Array) -> Array:
        return scores @ self.patterns.T + self.location


def factor_model(data: Anomalies, scores: Array) -> LowRank:
    """Return the covariance of the data as its regression on some scores, plus independent residuals."""
    basis, sizes, _ = np.linalg.svd(scores, full_matrices=False)
    factors = data.transposed_times(basis * (sizes > 1e-10 * sizes[0])) / np.sqrt(len(scores))
    residual = data.variances - squared_norms(factors)
    return LowRank(factors, Diagonal(np.maximum(residual, _LEAST_RESIDUAL * data.variances)))


@dataclass(frozen=True, eq=False)
class UnexplainedVarianceLoss:
    """A loss: the share of weighted held-out variance that the leading modes miss.

    It is averaged over 1 to twice `count` modes, since with one cut it would jump whenever a mode crossed it.
    """

    count: int
    weights: Array
    __name__ = "missed variance"

    def __call__(self, matrix: Matrix, test: RowMoments, scale: Array) -> float:
        vectors = matrix.scaled(self.weights).eigenpairs(2 * self.count)[1]
        rows = test.rows * self.weights
        explained = np.square(rows @ vectors).sum(axis=0).cumsum()
        return float(1 - explained.mean() / (np.vdot(rows, rows) + 1e-300))


def principal_axes(
    table: Table, data: Anomalies, count: int, covariance: Any, weights: Array, extra: int = 0
) -> tuple[Array, Any]:
    """Return the leading eigenvectors of the weighted covariance, and the fitted estimator (None for the plain one).

    The estimator is tuned for `count` of them, and `extra` more are returned.
    """
    if covariance is None:
        return data.axes(count + extra, weights), None
    weights = np.maximum(weights, 1e-12 * weights.max())  # an estimate held as a precision cannot be scaled by zero
    # Never likelihood: it attends to the smallest eigenvalues, and a matrix tuned by it has poor leading vectors.
    direct = 2 * count <= len(weights) <= cutoffs.MOST_CUBIC_PER_FOLD
    fitted = fit_covariance(covariance, table, UnexplainedVarianceLoss(count, weights) if direct else "frobenius")
    return matrix_of(fitted).scaled(weights).eigenpairs(count + extra)[1], fitted


def signs(vectors: Array) -> Array:
    """Return the sign for each column that makes its largest entry positive; of near ties, the first."""
    sizes = np.abs(vectors)
    largest = np.argmax(sizes >= (1 - 1e-9) * sizes.max(axis=0), axis=0)
    return np.where(vectors[largest, np.arange(vectors.shape[1])] < 0, -1.0, 1.0)


def checked_count(value: Any, n: int, p: int, name: str = "n_components", most: int | None = None) -> int:
    """Return a number of modes, if it is within `most`, which is by default the rank of a centred n × p table."""
    return whole_number(name, value, 1, most or min(n - 1, p), f" for {n} rows and {p} feature(s) that vary")


def subset_sizes(least: int, most: int, step: float) -> Array:
    """Return numbers of variables to try, rising by about a factor of `step`."""
    return np.unique(np.geomspace(least, most, int(np.log(most / least) / np.log(step)) + 2).round().astype(int))
