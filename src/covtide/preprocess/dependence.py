"""The autocorrelation of the rows, and the effective sample size that follows from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.special import ndtri

from covtide.compute.arrays import Array
from covtide.moments.base import Moments, lazy_unless_tall
from covtide.moments.columns import Index, blocks, is_tall, mean_observed, read, sample
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series

_STRETCHES, _STRETCH = 8, 8192  # of a long record, in rows; they give an autocorrelation to about 0.004
_MOST_LAGS = 2000  # enough for a year of daily rows several times over
NEAR_LAG_ERRORS = 3  # standard errors beyond which one of the first lags is significant
_FEWEST_EFFECTIVE = 3  # rows, however strong the autocorrelation: two give only one difference
_MOST_INDEPENDENT = 10  # columns are correlated, so no more count towards a standard error
_NEARLY_INDEPENDENT = 0.15  # rows that correlate less than this share about 2% of their variance
LEAST_LAG = 0.1  # a lone autocorrelation below this inflates the variance of a covariance by under 2%
FAR_LAG_ERRORS = 4.5  # standard errors that one of up to 2,000 lags reaches by chance once in a hundred times


@dataclass(frozen=True, eq=False)
class Autocorrelation:
    """The `values` at lags 0, 1, ..., the share of `pairs` of rows behind each, and the standard `error` at lag 1."""

    values: Array
    pairs: Array
    error: float

    @cached_property
    def significant(self) -> Array:
        """The values up to the last lag beyond chance, with zero at the lags that are not.

        The first lags count until two running are small. Any later one, such as a season's, must stand out alone.
        """
        sizes = np.abs(self.values)
        small = np.append(sizes, [0, 0]) < max(LEAST_LAG / 2, NEAR_LAG_ERRORS * self.error)
        end = max(1, int(np.argmax(small[:-1] & small[1:])))
        kept = np.arange(len(sizes)) < end
        if (far := (scores := sizes * np.sqrt(self.pairs))[end:]).size and sizes[end:].max() > LEAST_LAG:
            # Most far lags are noise, so their median size shows its level, however alike the columns are.
            noise = max(np.median(far) / ndtri(0.75), self.error * variance_inflation_of(self.values[:end]) ** 0.5)
            kept |= (sizes > LEAST_LAG) & (scores > FAR_LAG_ERRORS * noise)
        return (self.values * kept)[: np.flatnonzero(kept)[-1] + 1]

    @property
    def variance_inflation(self) -> float:
        """The rows that are worth one independent row, for second moments."""
        return variance_inflation_of(self.significant)


def _spaced_runs(runs: Array, lags: int) -> Iterator[tuple[Index, Array, int]]:
    """Yield the rows of the runs of like length, their positions with zeros between the runs, and the lags they reach.

    The zeros keep the rows of two runs from meeting. They are at most twice as many as the rows.
    """
    lengths = np.bincount(runs)[runs]
    octaves = np.frexp(np.minimum(lengths, lags))[1]
    for octave in np.unique(octaves):
        rows = slice(None) if (alike := octaves == octave).all() else np.flatnonzero(alike)
        reach, starts = min(lags, int(lengths[rows].max()) - 1), np.diff(runs[rows], prepend=runs[rows][0]) > 0
        yield rows, np.arange(len(starts)) + reach * np.cumsum(starts), reach


def autocorrelation(scores: Array, runs: Array, weights: Array | None = None) -> Autocorrelation:
    """Return the autocorrelation, pooled over z-scored columns, within runs and across gaps."""
    n_rows = len(scores) if weights is None else weights.sum() ** 2 / (weights @ weights)
    error = float(n_rows * min(scores.shape[1], _MOST_INDEPENDENT)) ** -0.5
    roots = np.ones(len(scores)) if weights is None else np.sqrt(weights)
    if len(scores) > 2 * _STRETCHES * _STRETCH:  # evenly spread stretches tell as much, as runs of their own
        rows = (np.linspace(0, len(scores) - _STRETCH, _STRETCHES, dtype=int)[:, None] + np.arange(_STRETCH)).ravel()
        if (roots[rows] @ np.nan_to_num(scores[rows]) ** 2).any():
            scores, roots, runs = scores[rows], roots[rows], runs[rows] + np.arange(len(rows)) // _STRETCH
    longest = int(np.bincount(runs).max())
    lags = max(1, min(longest - 1, len(scores) // 4, _MOST_LAGS))

    def lagged_sums(table: Array) -> Array:
        sums = np.zeros(lags + 1)
        for rows, positions, reach in _spaced_runs(runs, lags):
            length = fft.next_fast_len(int(positions[-1]) + reach + 1, real=True)
            padded = np.zeros((table.shape[1], length))
            padded[:, positions if runs[0] != runs[-1] else slice(len(table))] = table[rows].T * roots[rows]
            waves = fft.rfft(padded)
            sums[: reach + 1] += fft.irfft((waves.real**2 + waves.imag**2).mean(axis=0), length)[: reach + 1]
        return sums

    observed = ~np.isnan(scores)
    if not observed.all():
        pairs, scores = lagged_sums(observed), np.where(observed, scores, 0)
    elif runs[0] == runs[-1] and (roots == 1).all():
        pairs = len(scores) - np.arange(lags + 1.0)
    else:
        pairs = lagged_sums(observed[:, :1])
    least = 1e-6 * np.max(roots) ** 2
    covariances = np.where(pairs > least, lagged_sums(scores) / np.maximum(pairs, least), 0)
    return Autocorrelation(np.clip(covariances / covariances[0], -1, 1), np.maximum(pairs / pairs[0], 0), error)


def lagged_correlations(scores: Array) -> Array:
    """Return each centred column's own lag-1 autocorrelation, over the pairs of rows in which it is observed."""
    columns = [scores[:, part] for part in blocks(scores.shape)]
    squares = np.concatenate([mean_observed(np.square(block)) for block in columns])
    products = np.concatenate([mean_observed(block[1:] * block[:-1]) for block in columns])
    return np.clip(products / np.maximum(squares, 1e-300), -1, 1)


def variance_inflation_of(correlations: Array) -> float:
    """Return 1 + 2 Σ ρₖ², by which dependence inflates the variance of a covariance (Bartlett's formula)."""
    return float(2 * correlations @ correlations - 1)


class MeasuredSeries:
    """A series with its dependence measured, and what was worked out on the way, for other steps to share.

    `scores` is its `probe`, and `correlations` their autocorrelation, unless the rows are independent.
    """

    def __init__(self, series: Series) -> None:
        self.moments = moments = series.moments()
        self.series, self.tall = series, is_tall(series.shape)
        self.is_whole = isinstance(series.values, np.ndarray) and isinstance(sample(series.shape), slice)
        self.correlations = None
        if not series.independent:
            self.correlations = found = autocorrelation(self.scores, series.runs, series.weights)
            reach = int(np.flatnonzero(np.abs(found.significant) > _NEARLY_INDEPENDENT)[-1])
            moments.variance_inflation = min(found.variance_inflation, max(1, series.n_rows / _FEWEST_EFFECTIVE))
            series = replace(series, variance_inflation=moments.variance_inflation, decorrelation_lag=reach)
        self.series = series

    @lazy_unless_tall
    def scores(self) -> Array:
        if not self.is_whole:
            return self.series.sampled_scores()
        scale, scores = self.moments.scale, self.moments.deviations()
        scores /= scale
        return scores

    def score_moments(self) -> Moments:
        """Return the moments of complete `scores` about their mean, without a copy of a tall table."""
        if self.tall and self.is_whole and not self.series.centered:
            return self.moments.standardized
        return RowMoments(self.scores, self.series.weights)


def with_dependence(series: Series) -> Series:
    """Return the series with its `variance_inflation` and `reach` filled in."""
    return series if series.independent else MeasuredSeries(series).series


def effective_rows(series: Series) -> float:
    """Return how many independent, complete rows would estimate a typical covariance as well."""
    share = 1.0  # of the rows, in which a pair of variables is observed
    if series.gappy:
        seen = ~np.isnan(read(series.values, sample(series.shape)))
        counts, p = seen.sum(axis=1), seen.shape[1]
        share = float(np.average(counts * (counts - 1) / (p * (p - 1)) if p > 1 else counts, weights=series.weights))
    # Gaps thin the rows out, which also weakens their dependence. Regressors cost rows, but that shows as dependence.
    kept = min(1 / (1 + (series.variance_inflation - 1) * share), 1 - series.n_regressors / series.shape[0])
    return series.n_rows * share * kept
