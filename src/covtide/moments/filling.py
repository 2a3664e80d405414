"""Filling missing values with no model of the variables, where they are too many to repair pairwise moments.

This is EM under nonlinear shrinkage, on the shorter side of the table. In a wide table the columns are the sample, so
a cell is predicted from the rest of its column, by the covariance between rows. That keeps every mode of the variables.
"""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.matrices.conditioning import Conditional, Gaps
from covtide.matrices.eigenvalues import shrunk_eigenvalues
from covtide.matrices.pairwise import pairwise_mean
from covtide.moments.base import Moments
from covtide.moments.columns import blocks
from covtide.moments.rows import RowMoments

LEAST_VARIANCE = 0.02  # of the pairwise variance, as in `Series.moments`, so that EM cannot collapse a variable
_MOST_STEPS, _TOLERANCES = 12, (0.05, 0.01)  # EM ends once the logs of the mean and the largest eigenvalue move less
_SAMPLES_PER_DIMENSION = 15  # with so many, the error of the covariance adds little to that of a prediction
_ROWS_PER_VARIABLE = 1.5  # empirical, on factors and on smooth fields
_STRIP_CELLS = 2**16
_PRIOR_ROWS = 2  # with which a column's own level of noise is drawn towards the common one
_LEAST_EIGENVALUE = 1e-8  # which keeps exact copies invertible


def is_wide(n_rows: float, size: int) -> bool:
    """Whether the columns are the sample. Rows that barely outnumber the variables would each predict themselves."""
    return n_rows < _ROWS_PER_VARIABLE * size


def filled(moments: Moments) -> Moments:
    """Return the moments of completed rows. Their variances include those of the missing cells. O(np·min(n, p))."""
    if not moments.indefinite or moments.weights is None:
        return moments
    return moments.memo("filled", lambda: _filled(moments))


def _filled(moments: Moments) -> Moments:
    assert moments.weights is not None
    weights, scale, source = moments.weights, moments.scale, moments
    while not isinstance(source, RowMoments):  # standardised
        source = vars(source)["source"]
    rows = np.empty((len(weights), moments.size), order="F" if is_wide(len(weights), moments.size) else "C")
    for part in blocks(rows.shape):
        rows[:, part] = source.deviations(part) / source.scale[part]
    spread = fill(rows, weights, moments.variance_inflation, source.has_own_mean)
    rows *= scale
    rows += moments.location
    location = weights @ rows if source.has_own_mean else moments.location
    return with_spread(rows, weights, location, spread * moments.variances, moments)


def with_spread(rows: Array, weights: Array, location: Array, spread: Array, like: Moments) -> RowMoments:
    """Return the moments of complete rows, with `spread` added to the variances. Those of `like` bound them below."""
    weights = weights / weights.sum()
    squares = np.concatenate([weights @ np.square(rows[:, part] - location[part]) for part in blocks(rows.shape)])
    floor = np.maximum(squares + spread, LEAST_VARIANCE * like.variances)
    moments = RowMoments(rows, weights, location, False, like.variance_inflation, floor)
    moments.variances = floor
    return moments


def fill(scores: Array, weights: Array, variance_inflation: float, own_mean: bool) -> Array:
    """Replace each NaN among z-scores by its conditional mean. Return the weighted variance of each column's gaps."""
    n, p = scores.shape
    if not (held := ~np.isnan(scores).all(axis=1)).all():  # an empty row is worth an average one
        rest, share = scores[held], weights[~held].sum()
        spread = fill(rest, weights[held] / max(1 - share, 1e-300), variance_inflation, own_mean) if held.any() else 0.0
        scores[held], scores[~held] = rest, 0
        return (1 - share) * spread + share * np.ones(p)
    wide = is_wide(n, p)
    table = _Table(scores.T if wide else scores, weights, wide, own_mean)
    sample = table
    if wide and (step := p // (_SAMPLES_PER_DIMENSION * n)) > 1:
        sample = _Table(np.where(table.missing[::step], np.nan, table.values[::step]), weights, wide, own_mean)
    count, inflation = (len(sample.values), 1.0) if wide else (1 / (weights @ weights), variance_inflation)
    precision, level = _shrunk_inverse(sample.first_covariance(), count, inflation, wide)
    for _ in range(_MOST_STEPS):
        precision, new_level = _shrunk_inverse(sample.complete(precision)[0], count, inflation, wide)
        change, level = np.abs(new_level - level), new_level
        if (change < _TOLERANCES).all():
            break
    return table.complete(precision, last=True)[1]


class _Table:
    """Samples as rows of `values`, which is completed in place. `weights` belong to the rows of the data."""

    def __init__(self, values: Array, weights: Array, wide: bool, own_mean: bool) -> None:
        self.values, self.weights, self.wide, self.own_mean = values, weights, wide, own_mean
        self.shares = np.full(len(values), 1 / len(values)) if wide else weights
        self.missing, self.mean = np.isnan(values), np.zeros(values.shape[1])
        np.copyto(values, 0, where=self.missing)
        step = max(values.shape[1], _STRIP_CELLS // values.shape[1])
        self.strips = [slice(start, start + step) for start in range(0, len(values), step)]
        self.gaps = [Gaps(self.missing[strip]) for strip in self.strips]

    def first_covariance(self) -> Array:
        """Return the pairwise covariance."""
        products = sum(_gram(self.values[strip], self.shares[strip]) for strip in self.strips)
        shared = sum(_gram(~self.missing[strip], self.shares[strip]) for strip in self.strips)
        return pairwise_mean(products, shared)

    def complete(self, precision: Array, last: bool = False) -> tuple[Array, Array]:
        """Take an E-step. Return the expected covariance or, if it is the `last`, the spread of each variable."""
        size = len(precision)
        covariance, mean, spreads, levels = np.zeros((size, size)), np.zeros(size), [], []
        for strip, gaps in zip(self.strips, self.gaps, strict=True):
            checkpoint()
            conditional, shares = Conditional(gaps, precision), self.shares[strip]
            rows = conditional.mean(self.values[strip] - self.mean if self.mean.any() else self.values[strip])
            if last:
                rows += self.mean
                self.values[strip] = rows
                variances = gaps.table(conditional.variances())
                spreads.append(variances @ self.weights if self.wide else shares @ variances)
                if self.wide:
                    freedom = np.maximum(size - 1 - np.diff(gaps.starts), 0)
                    levels.append((np.einsum("jt,jt->j", rows, rows @ precision), freedom))
            else:
                covariance += _gram(rows, shares) + conditional.total(shares)
                mean += shares @ rows
        if not last:
            if self.own_mean and not self.wide:
                covariance -= np.outer(mean, mean)
                self.mean += mean
            return covariance, mean
        if not self.wide:
            return covariance, np.sum(spreads, axis=0)
        squares, freedom = np.hstack(levels)
        squares *= freedom.sum() / max(squares.sum(), 1e-300)
        return covariance, np.concatenate(spreads) * (squares + _PRIOR_ROWS) / (freedom + _PRIOR_ROWS)


def _gram(rows: Array, shares: Array) -> Array:
    rows = rows * np.sqrt(shares)[:, None]
    return rows.T @ rows


def _shrunk_inverse(covariance: Array, count: float, inflation: float, wide: bool) -> tuple[Array, Array]:
    """Return a precision from the covariance of so many samples, and its mean and largest log eigenvalue.

    Between rows, it leaves the mean of each column free, with a variance of one.
    """
    size = len(covariance)
    if wide:
        covariance = covariance - covariance.mean(axis=0)
        covariance -= covariance.mean(axis=1, keepdims=True)
    values, vectors = np.linalg.eigh(covariance)
    values = np.maximum(values, -values[0])  # pairwise moments are at least as noisy as they are negative
    if wide:  # less the direction of the mean
        values[np.abs(vectors.sum(axis=0)).argmax()] = 0
    kept = np.flatnonzero(values > _LEAST_EIGENVALUE * max(values[-1], 1))[::-1]
    if not len(kept):
        return np.eye(size), np.zeros(2)
    # Expected moments have full rank however few the samples, so any lack of them counts as dependence.
    enough = max(count - 1, size + 2)
    shrunk = shrunk_eigenvalues(values[kept], size - wide, enough, inflation * enough / max(count - 1, 1))[0]
    shrunk, vectors = shrunk * covariance.trace() / shrunk.sum(), vectors[:, kept]
    shrunk = np.maximum(shrunk, _LEAST_EIGENVALUE)
    rest = shrunk[-1]
    precision = (vectors * (1 / shrunk - 1 / rest)) @ vectors.T + np.eye(size) / rest
    if wide:
        precision += (1 / size - 1 / rest) / size
    return precision, np.array([np.log(shrunk).mean(), np.log(shrunk[0])])
