"""Filling missing values with no model of the variables, where they are too many to repair pairwise moments.

This is EM under nonlinear shrinkage, on the shorter side of the table. In a wide table the columns are the sample, so
a cell is predicted from the rest of its column, by the covariance between rows. That keeps every mode of the variables.
"""

from collections.abc import Iterator
from dataclasses import dataclass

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
_MOST_STEPS, _LEAST_GAIN = 15, 0.1  # EM ends once a step takes less than this share of the error in hidden cells
_LEFT = 0.05  # and so little is left of its first error
_HIDDEN, _MOST_HIDDEN_SHARE = 1000, 0.06  # observed cells that measure the error to 5%, and their most share
_SAMPLES_PER_DIMENSION = 15  # with so many, the error of the covariance adds little to that of a prediction
_ROWS_PER_VARIABLE = 1.5  # empirical, on factors and on smooth fields
_CHANCE = 3.5  # standard errors, by which the gappiest of many columns exceeds the mean share
_STRIP_CELLS = 2**16
_PRIOR_ROWS = 2  # with which a column's own level of noise is drawn towards the common one
_LEAST_EIGENVALUE = 1e-8  # which keeps exact copies invertible


def is_wide(n_rows: float, size: int) -> bool:
    """Whether the columns are the sample. Rows that barely outnumber the variables would each predict themselves."""
    return n_rows < _ROWS_PER_VARIABLE * size


def convergence_rate(shares: Array, n_rows: int) -> float:
    """Return about the factor by which a step of EM cuts its error, given the missing share of each column.

    That is the share of pairs that miss a value, for the gappiest column.
    """
    mean = shares.mean()
    share = max(mean, shares.max() - _CHANCE * np.sqrt(mean * (1 - mean) / n_rows))
    return float(1 - (1 - share) * (1 - mean))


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
    spread = fill(rows, weights, moments.variance_inflation, source.has_own_mean)[0]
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


@dataclass(frozen=True, eq=False)
class RowCovariance:
    """The covariance between the rows of a wide table, from every `step`-th column, without the `hidden` cells."""

    values: Array
    step: int
    hidden: Array

    def of_rows(self, rows: Array | slice) -> "RowCovariance":
        """Return it for some rows. It lets no other row's values into their gaps, so a fold may start from it."""
        return RowCovariance(self.values[rows][:, rows], self.step, self.hidden[:, rows])


def fill(
    scores: Array, weights: Array, variance_inflation: float, own_mean: bool, known: RowCovariance | None = None
) -> tuple[Array, RowCovariance | None]:
    """Replace each NaN among z-scores by its conditional mean.

    Return the weighted variance of each column's gaps, and what a fill of some of these rows may take as `known`.
    """
    n, p = scores.shape
    if not (held := ~np.isnan(scores).all(axis=1)).all():  # an empty row is worth an average one
        rest, share, spread = scores[held], weights[~held].sum(), np.zeros(p)
        if held.any():
            spread = fill(rest, weights[held] / max(1 - share, 1e-300), variance_inflation, own_mean)[0]
        scores[held], scores[~held] = rest, 0
        return (1 - share) * spread + share, None
    wide = is_wide(n, p)
    values = scores.T if wide else scores
    step = known.step if known else max(1, p // (_SAMPLES_PER_DIMENSION * n)) if wide else 1
    hidden = known.hidden if known else _some_observed(values[::step])
    sample = _Table(np.where(hidden, np.nan, values[::step]), weights, wide, own_mean)
    count, inflation = (len(hidden), 1.0) if wide else (1 / (weights @ weights), variance_inflation)
    covariance = _at_unit_variance(known.values, weights) if known else sample.first_covariance()
    truth, least, rate = values[::step][hidden], np.inf, convergence_rate(np.isnan(scores).mean(axis=0), n)
    paired = max((1 - sample.missing.mean()) ** 2, 1 / count)  # the share of the samples that two cells have in common
    for steps in range(1, 2 if known else _MOST_STEPS + 1):
        precision = _shrunk_inverse(covariance, count, inflation / paired, wide)
        predicted, variances, products, spread = sample.expected(precision, hidden, moments=not known)
        error = np.square(predicted - truth).sum()
        # In a table that is about square, each sample seems to predict itself. Unchecked, EM would collapse on that.
        understatement = max(1.0, error / max(variances.sum(), 1e-300))
        covariance = products + understatement * spread
        # An error in a mode hardly shows in single cells.
        if not error < (1 - _LEAST_GAIN) * least and rate**steps < _LEFT:
            break
        least = min(least, error)
    mean, sample = sample.mean, _Table(values, weights, wide, own_mean)
    sample.mean = mean
    spread = understatement * sample.complete(precision)
    return spread, RowCovariance(covariance, step, hidden) if wide else None


def _some_observed(values: Array) -> Array:
    """Return a random few of the observed cells, on which to measure the error of a prediction."""
    share = min(_MOST_HIDDEN_SHARE, _HIDDEN / values.size)
    hidden = np.zeros(values.shape, bool)
    hidden.flat[np.random.default_rng(0).integers(values.size, size=round(share * values.size))] = True
    return hidden & ~np.isnan(values)


def _double_centred(covariance: Array) -> Array:
    covariance = covariance - covariance.mean(axis=0)
    covariance -= covariance.mean(axis=1, keepdims=True)
    return covariance


def _at_unit_variance(covariance: Array, weights: Array) -> Array:
    """Scale a covariance between rows to that of z-scores."""
    covariance = _double_centred(covariance)
    return covariance / max(weights @ covariance.diagonal(), 1e-300)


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

    def _conditioned(self, precision: Array) -> Iterator[tuple[slice, Conditional, Array]]:
        """Yield each strip, with its centred rows at their conditional mean."""
        for strip, gaps in zip(self.strips, self.gaps, strict=True):
            checkpoint()
            conditional, rows = Conditional(gaps, precision), self.values[strip]
            yield strip, conditional, conditional.mean(rows - self.mean if self.mean.any() else rows)

    def expected(self, precision: Array, cells: Array, moments: bool) -> tuple[Array, Array, Array, Array]:
        """Take an E-step. Return the means and variances of some missing `cells`.

        If the `moments` are wanted, those of the conditional means follow, and the mean conditional covariance.
        """
        (products, spread), mean = np.zeros((2, *precision.shape)), np.zeros(len(precision))
        predicted, variances = [], []
        for strip, conditional, rows in self._conditioned(precision):
            wanted = np.nonzero(cells[strip])
            predicted.append(rows[wanted] + self.mean[wanted[1]])
            variances.append(conditional.variances()[cells[strip].take(conditional.gaps.cells)])
            if moments:
                products += _gram(rows, self.shares[strip])
                spread += conditional.total(self.shares[strip])
                mean += self.shares[strip] @ rows
        if self.own_mean and not self.wide:
            products -= np.outer(mean, mean)
            self.mean += mean
        return np.concatenate(predicted), np.concatenate(variances), products, spread

    def complete(self, precision: Array) -> Array:
        """Fill the gaps, and return the spread of each variable."""
        spreads, levels = [], []
        for strip, conditional, rows in self._conditioned(precision):
            rows += self.mean
            self.values[strip] = rows
            variances = conditional.gaps.table(conditional.variances())
            spreads.append(variances @ self.weights if self.wide else self.shares[strip] @ variances)
            if self.wide:
                freedom = np.maximum(len(precision) - 1 - np.diff(conditional.gaps.starts), 0)
                levels.append((np.einsum("jt,jt->j", rows, rows @ precision), freedom))
        if not self.wide:
            return np.sum(spreads, axis=0)
        squares, freedom = np.hstack(levels)
        squares *= freedom.sum() / max(squares.sum(), 1e-300)
        return np.concatenate(spreads) * (squares + _PRIOR_ROWS) / (freedom + _PRIOR_ROWS)


def _gram(rows: Array, shares: Array) -> Array:
    rows = rows * np.sqrt(shares)[:, None]
    return rows.T @ rows


def _shrunk_inverse(covariance: Array, count: float, inflation: float, wide: bool) -> Array:
    """Return a precision from the covariance of so many samples.

    Between rows, it leaves the mean of each column free, with a variance of one.
    """
    size = len(covariance)
    values, vectors = np.linalg.eigh(_double_centred(covariance) if wide else covariance)
    values = np.maximum(values, -values[0])  # pairwise moments are at least as noisy as they are negative
    if wide:  # less the direction of the mean
        values[np.abs(vectors.sum(axis=0)).argmax()] = 0
    kept = np.flatnonzero(values > _LEAST_EIGENVALUE * max(values[-1], 1))[::-1]
    if not len(kept):
        return np.eye(size)
    # Expected moments have full rank however few the samples, so any lack of them counts as dependence.
    enough = max(count - 1, size + 2)
    shrunk = shrunk_eigenvalues(values[kept], size - wide, enough, inflation * enough / max(count - 1, 1))[0]
    shrunk, vectors = shrunk * covariance.trace() / shrunk.sum(), vectors[:, kept]
    shrunk = np.maximum(shrunk, _LEAST_EIGENVALUE)
    rest = shrunk[-1]
    precision = (vectors * (1 / shrunk - 1 / rest)) @ vectors.T + np.eye(size) / rest
    if wide:
        precision += (1 / size - 1 / rest) / size
    return precision
