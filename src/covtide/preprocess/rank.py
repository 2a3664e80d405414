"""How many dimensions the variables span, and how many rows a filter has left.

Band-passing and regressing out confounds leave the rows in a few directions of time. Held-out rows then lie in the
span of the others, and validation would reward a singular matrix. Those directions, taken in order of frequency, give
fewer rows that are nearly independent and have the same covariance. With gaps, they come from a complete block of the
table, or else from rows that were filled along time.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import fft

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.matrices.factorizations import is_definite
from covtide.moments.bands import STOP_BAND_POWER, Bands
from covtide.moments.columns import Columns, Index, derive, mean_observed, read
from covtide.moments.series import Series
from covtide.preprocess.dependence import MeasuredSeries
from covtide.preprocess.interpolation import interpolated

_ROUNDING = 1e-7  # an eigenvalue of the correlations below this is rounding, in single precision or in a text file
_SPECTRUM_COLUMNS = 10  # columns, which show the frequencies in use
_EIGENGAP = 16  # between neighbouring eigenvalues; a continuous spectrum has no such step short of its very end
_NEGLIGIBLE, _MINOR = 1e-3, 1e-2  # shares of the variance: what may be dropped, and what may lie below an eigengap
MOST_DIMENSIONS = 0.85  # of the rank that unfiltered rows would have. Losing less barely misleads cross-validation
_MOST_PASSED, _STEEP = 0.75, 1.5  # a filter passes under this share of the frequencies, and its edge is this steep
_EDGE = 0.1, 0.02  # shares of the power beyond that edge, large enough to be measured across gaps
_STRETCH, _MOST_STRETCHES = 8, 2**16  # consecutive cells of a column, which show a stop band; and how many to read
_GAP_SLACK, _BAND_SLACK = 4, 2  # the most frequencies in use for each dimension, with and without an eigengap
_AMPLE_ROWS = 8  # complete rows a column, beyond which dropping rows costs little (these three lines are empirical)
# The share of a gappy table's variance that may lie outside the directions found in its complete block, and the columns
# that measure it. Filtered scans leave up to 0.06, and blocks of dependent variables mostly 0.18 or more (empirical).
_MOST_OUTSIDE, _CHECKED_COLUMNS = 0.1, 64


class RankSpectrum:
    """The spectrum of a series' correlations, on a bounded sample of its columns and without its gaps."""

    def __init__(self, measured: MeasuredSeries) -> None:
        series, moments = measured.series, measured.moments
        self.series, self.scores, self.rows = series, measured.scores, np.ones(series.shape[0], dtype=bool)
        self.roots = np.sqrt(series.weights / series.weights.sum())[:, None]
        self._least_gappy = self._all_scores = self.scores
        if series.gappy:
            self.rows, columns = _complete_block(np.isnan(self.scores))
            self._least_gappy = self.scores[:, columns[:_SPECTRUM_COLUMNS]]
            block = self.scores[np.ix_(self.rows, columns)]
            self.scores = block - mean_observed(block)
        self.wide = len(self.scores) <= self.scores.shape[1]
        if measured.is_whole and not (self.wide or series.gappy):  # the fit will need this product too
            self.gram = moments.dense / np.outer(moments.scale, moments.scale)
        else:
            weighted = self.scores * self.roots[self.rows]
            self.gram = weighted @ weighted.T if self.wide else weighted.T @ weighted
        # Centring takes one dimension from wide rows, so one of them is left out of this quick test.
        well_conditioned = is_definite(self.gram[int(self.wide) :, int(self.wide) :], _MINOR)
        self.values = None if well_conditioned else np.maximum(np.linalg.eigvalsh(self.gram)[::-1], 0)

    def rank(self) -> int:
        """Return p, less any exact linear relations among the variables that the rows are enough to show."""
        p = self.series.shape[1]
        if self.values is None:
            return p
        rank, (n, sampled) = int(np.count_nonzero(self.values > _ROUNDING)), self.scores.shape
        if 2 * rank <= min(n, sampled):
            return rank
        return p - (sampled - rank) if sampled < n - self.series.n_regressors else p

    def time_basis(self) -> Array | None:
        """Return the orthonormal directions of time that a filter has left, as columns; None if there was none."""
        values, (n, p) = self.values, self.scores.shape
        if values is None or self.series.independent:
            return None
        most = int(MOST_DIMENSIONS * min(n - 1, p))
        steps = values[:most] / np.maximum(values[1 : most + 1], _ROUNDING)
        fewest = count_explaining(values, _MINOR)
        eigengaps = np.flatnonzero((steps > _EIGENGAP) & (np.arange(1, most + 1) >= fewest)) + 1
        count = min(count_explaining(values, _NEGLIGIBLE), eigengaps.min(initial=n))
        if count > most:
            return None

        # Variables can be dependent too. The cause is a filter only if the rank is near the count of used frequencies.
        bands = Bands.of(self.series.runs)
        power = np.sort(np.square(bands.coefficients(np.nan_to_num(self._least_gappy) * self.roots)).sum(axis=1))[::-1]
        passed = [count_explaining(power, share) for share in (_MINOR, _NEGLIGIBLE, _NEGLIGIBLE / 10)]
        stop_band = _has_edge(passed, len(power))
        used = float(passed[0])
        if self.series.runs[-1] and _has_local_stop_band(self._all_scores, self.series):
            # The ends of short runs, as between dropped rows, spread power over all frequencies.
            stop_band, used = True, min(used, self.series.n_rows / self.series.variance_inflation)
        if (_GAP_SLACK if len(eigengaps) else _BAND_SLACK * stop_band) * count < used:
            return None

        vectors = np.linalg.eigh(self.gram)[1][:, : -count - 1 : -1]
        basis = np.zeros((len(power), count))
        weighted = self.scores * self.roots[self.rows]
        basis[self.rows] = vectors if self.wide else weighted @ vectors / values[:count] ** 0.5
        # A filter acts on every column. The complete block may be a patch of neighbours, with a low rank of its own.
        if self.series.gappy and _share_outside(basis, self.roots, self._all_scores) > _MOST_OUTSIDE:
            return None
        # The singular vectors are fitted to these very rows. Sorting their span by frequency undoes that.
        waves = bands.coefficients(basis)
        return basis @ np.linalg.eigh((waves.T * self.series.frequencies()) @ waves)[1]


def _has_edge(passed: list[int], total: int) -> bool:
    """Whether the counts of frequencies that hold ever more of the power stall, well short of the `total`."""
    return any(more <= min(_MOST_PASSED * total, _STEEP * fewer) for fewer, more in pairwise(passed))


def _has_local_stop_band(scores: Array, series: Series) -> bool:
    """Whether short stretches of rows have next to no power in some directions. Gaps and short runs do not hide it."""
    ends = np.flatnonzero(series.lags() >= _STRETCH - 1)
    ends = ends[:: max(1, len(ends) * scores.shape[1] // _MOST_STRETCHES)]
    stretches = scores[ends - np.arange(_STRETCH)[:, None]].reshape(_STRETCH, -1)
    stretches = stretches[:, ~np.isnan(stretches).any(axis=0)]
    power = np.linalg.eigvalsh(stretches @ stretches.T)
    return bool(stretches.shape[1] > _STRETCH**2 and power[: _STRETCH // 4].sum() < STOP_BAND_POWER * power.sum())


def _band_between_gaps(measured: MeasuredSeries) -> Array | None:
    """Return the autocorrelation of the band that a filter has passed; None if the observed cells show no filter."""
    series, found = measured.series, measured.correlations
    if found is None or series.n_rows > _BAND_SLACK * series.shape[1] * series.variance_inflation:
        return None  # the columns are too few to span the band
    n, lags = series.shape[0], len(found.values)
    power = np.maximum(fft.dct(found.values * np.hanning(2 * lags + 1)[lags:-1], 1, n), 0)
    falling = np.sort(power)[::-1]
    passed = [count_explaining(falling, share) for share in _EDGE]
    if not (_has_edge(passed, n) or _has_local_stop_band(measured.scores, series)):
        return None
    covariances = fft.dct(power * (power >= falling[passed[-1] - 1]), 1)
    return covariances / covariances[0]


def reduced(measured: MeasuredSeries, span: RankSpectrum) -> Series | None:
    """Return the fewer, independent rows that stand for filtered ones; None if there was no filter."""
    if (basis := span.time_basis()) is not None:
        return in_basis(measured.series, basis)
    band = _band_between_gaps(measured) if measured.series.gappy else None
    if band is None or (series := interpolated(measured, band)) is None:
        return None
    filled = MeasuredSeries(series)
    return reduced(filled, RankSpectrum(filled))


def _complete_block(missing: Array) -> tuple[Array, Array]:
    """Return a mask of rows, and columns from the least gappy on, that meet in no gap and can show the highest rank."""
    order = np.argsort(missing.sum(axis=0), kind="stable")
    complete = ~np.logical_or.accumulate(missing[:, order], axis=1)
    rows, columns = complete.sum(axis=0), np.arange(1, len(order) + 1)
    count = np.count_nonzero(rows == len(missing))
    if 3 * count < 2 * len(order):  # rows that are left out cost accuracy, unless plenty remain
        shares = np.maximum(rows / len(missing), rows / (_AMPLE_ROWS * columns)).clip(max=1)
        count = max(count, 1 + np.argmax(np.minimum(rows, columns) * shares**2))  # complete columns cost no row
    return complete[:, count - 1], order[:count]


def count_explaining(falling: Array, rest: float) -> int:
    """Return how many of some falling values hold all of their sum but the share `rest`."""
    return int(np.searchsorted(np.cumsum(falling), (1 - rest) * falling.sum())) + 1


def _regress(basis: Array, roots: Array, column: Array) -> tuple[Array, Array, int]:
    """Fit a weighted column's observed cells by the basis and a mean. Return the slopes, residuals and rank."""
    seen = ~np.isnan(column) & basis.any(axis=1)
    design = np.c_[basis, roots][seen]
    slopes, _, rank, _ = np.linalg.lstsq(design, column[seen], rcond=_MINOR)
    return slopes[:-1], column[seen] - design @ slopes, int(rank)


def _share_outside(basis: Array, roots: Array, scores: Array) -> float:
    """Return the share of the variance of some z-scores that the basis leaves, allowing for the fitted slopes."""
    columns = np.random.default_rng(0).permutation(scores.shape[1])[:_CHECKED_COLUMNS]
    fits = [_regress(basis, roots, scores[:, column] * roots[:, 0]) for column in columns]
    squares = sum(residuals @ residuals for _, residuals, _ in fits)
    freedom = sum(len(residuals) - rank for _, residuals, rank in fits)
    return float(squares / max(freedom, 1) / np.square(roots[basis.any(axis=1)]).mean())


def _project(basis: Array, roots: Array, location: Array, table: Columns, columns: Index) -> Array:
    block = (read(table, columns) - location[columns]) * roots[:, None]
    rows = basis.T @ block
    for column in np.flatnonzero(np.isnan(rows[0])):  # its observed cells determine a column within the span
        rows[:, column] = _regress(basis, roots, block[:, column])[0]
    # What lay outside the span goes back in proportion, so that every variance is kept exactly.
    variances = np.nansum(np.square(block), axis=0) / (roots**2 @ ~np.isnan(block))
    return rows * np.sqrt(basis.shape[1] * variances / np.square(rows).sum(axis=0))


def in_basis(series: Series, basis: Array) -> Series:
    """Return one independent, centred row for each direction of time. They have the covariance of the series."""
    count, roots = basis.shape[1], np.sqrt(series.weights / series.weights.sum())
    values = derive(series.values, partial(_project, basis, roots, series.moments().location), (count, series.shape[1]))
    return Series(values, np.ones(count), np.zeros(count, dtype=int), independent=True, centered=True)


def _contrast(basis: Array, roots: Array, location: Array, table: Columns, columns: Index) -> Array:
    block, count = (read(table, columns) - location[columns]) * roots, basis.shape[1]
    left, _, right = np.linalg.svd(basis[:count])
    rows = block[count:] - basis[count:] @ np.linalg.solve(basis[:count] + left @ right, block[:count])
    return rows * (np.linalg.norm(roots[count:]) / roots[count:])


def uncorrelated_residuals(series: Series, confounds: Array) -> Series:
    """Return residuals on some orthonormal `confounds` as one row fewer for each, with the same covariance.

    Plain residuals partly predict each other. These (Theil's BLUS residuals) are the nearest to them that do not.
    """
    (n, p), count = series.shape, confounds.shape[1]
    roots = np.sqrt(series.weights / series.weights.sum())[:, None]
    values = derive(series.values, partial(_contrast, confounds, roots, series.moments().location), (n - count, p))
    kept = replace(series, weights=series.weights[count:], runs=series.runs[count:] - series.runs[count])
    return replace(kept, values=values, centered=True, n_regressors=series.n_regressors - count)


def null_space(series: Series, rank: int | None) -> Array | None:
    """Return the p − `rank` weightings of the variables with no variance, as columns; None if there are none.

    A fit keeps no rows, so it must find these at once for `to_mne`. At full rank that costs nothing.
    """
    p = series.shape[1]
    if rank is None or not 0 < rank < p <= cutoffs.MOST_CUBIC_PER_TRIAL:
        return None
    if series.gappy:  # pairs of different rows would blur an exact relation
        rows = read(series.values)
        rows = rows[~np.isnan(rows).any(axis=1)]
        if len(rows) <= rank:
            return None
        covariance = np.cov(rows, rowvar=False)
    else:
        covariance = series.moments().dense
    scale = np.sqrt(covariance.diagonal())
    if not scale.all():
        return None
    return np.linalg.eigh(covariance / np.outer(scale, scale))[1][:, : p - rank] / scale[:, None]
