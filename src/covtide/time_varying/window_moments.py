"""From the rows around a time to moments that a family can take."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import fft

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.matrices.factorizations import is_definite
from covtide.moments.base import GivenMoments, Moments
from covtide.moments.columns import mean_observed, over_root_mean_square, read
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
from covtide.preprocess.dependence import autocorrelation, effective_rows
from covtide.preprocess.preparation import FEWEST_ROWS
from covtide.preprocess.rank import MOST_DIMENSIONS, count_explaining
from covtide.time_varying.kernels import Smoothing, Timeline, Window
from covtide.time_varying.running_sums import Sums

AUTOCORRELATION_ROWS, _AUTOCORRELATION_COLUMNS = 128, 24  # an untuned window measures its autocorrelation on these
_AUTOCORRELATION_STEP = 16  # causal windows that share one such measurement, to save time
_FEWEST_TUNED_ROWS = 8  # a tuned window with fewer is widened, since its settings suit longer ones
_CONSTANT_VARIANCE = 0.02  # of its overall variance, for a variable that is constant in a window, as in a fold
_PRIOR_ROWS = 3  # the most weight that the overall variance gets for a variable that a window seldom observes
_MOST_VARIANCE_LOST = 0.9  # of the local-constant variance, by local-linear weights, so that it stays positive
_STOP_BAND_SHARE = 0.003  # the share of a window's variance that a filter may let through its stop band
_NARROWEST_BAND = 0.25  # of the rows; where no filter is known, fewer dimensions are put down to the variables


@dataclass(frozen=True, eq=False)
class WindowMoments:
    """The `moments` of the `varying` columns of a window, and the `means` of all: NaN for one that is unseen.

    The moments of filtered rows have fewer rows than the window's `n_rows`.
    """

    moments: Moments
    varying: Array
    means: Array
    n_rows: float


@dataclass(frozen=True, eq=False)
class WindowedSeries:
    """A series, and the kernel that weights its rows around any time.

    A tuned recipe needs every variable in every window, so `reference` gives overall variances to impute those that a
    window lacks. Without it such variables are left out, and nothing depends on rows outside the window.
    `filtered` says that the rows are band-passed, and is None where they are too few to tell.
    """

    series: Series
    timeline: Timeline
    smoothing: Smoothing
    reference: Array | None = None
    filtered: bool | None = False
    first: int = 0  # the rows that a stream has dropped
    completed: Array | None = None  # the rows with their gaps filled, of which the windows are then made
    _inflation_cache: dict[tuple[int, int], float] = field(default_factory=dict, init=False)

    @property
    def values(self) -> Array:
        return read(self.series.values) if self.completed is None else self.completed

    def whole(self) -> Moments:
        """Return the moments of all the rows."""
        gappy = self.series.gappy and bool(np.isnan(self.values).any())
        return replace(self.series, values=self.values, gappy=gappy).moments()

    def window(self, row: int, centre: float | None = None, held_out: slice = slice(0, 0)) -> Window:
        """Return the window at a row, widened if it has too few rows."""
        fewest = 2 if self.reference is None else _FEWEST_TUNED_ROWS
        return self.timeline.window(self.smoothing, row, centre, held_out, fewest)

    def stays_low_rank(self, window: Window) -> bool:
        """Whether the window is too wide for p × p sums, so that `local` keeps its rows."""
        return self.series.shape[1] > cutoffs.MOST_CUBIC_PER_TRIAL and window.weights.min() >= 0

    def local(self, row: int, window: Window, sums: Sums | None = None) -> WindowMoments:
        """Return the moments of a window, from its `sums` if they are at hand."""
        local = self._local(row, window, sums)
        if self.filtered is False or not local.varying.any():
            return local
        return replace(local, moments=_within_band(local.moments, 0 if self.filtered else _NARROWEST_BAND))

    def _local(self, row: int, window: Window, sums: Sums | None) -> WindowMoments:
        variance_inflation = self._variance_inflation(row) if self.reference is None else self.series.variance_inflation
        if sums is None and self.stays_low_rank(window):
            return self._from_rows(window, variance_inflation)
        sums = sums or Sums.of(self.values[window.rows], window.weights)
        means, values = sums.statistics(self.series.centered)
        coverage = sums.coverage
        indefinite = bool(len(sums.gappy)) and bool((np.abs(coverage[values.diagonal() > 0] - 1) > 1e-12).any())
        if window.weights.min() < 0 and not is_definite(values):
            means, values, coverage = self._shrink_slope(row, window, means, values)
            indefinite = True
        if self.reference is not None:
            _impute_variances(values, coverage, sums.n_rows, self.reference)
            means = np.where(coverage > 0, means, 0)
        varying = values.diagonal() > 0
        if not varying.all():
            values = values[np.ix_(varying, varying)]
        moments = GivenMoments(values, means[varying], sums.n_rows, variance_inflation, indefinite)
        return WindowMoments(moments, varying, np.where(coverage > 0, means, np.nan), moments.n_rows)

    def effective_fraction(self, window: Window, columns: Array, variance_inflation: float) -> float:
        """Return the effective sample size per row of a window, given its missing values in some `columns`."""
        series, (n, p) = self.series, self.series.shape
        if not series.gappy:
            return min(1 / variance_inflation, 1 - series.n_regressors / n)
        values, weights = read(series.values)[window.rows], np.abs(window.weights)
        values = values if len(columns) == p else values[:, columns]
        part = replace(series, values=values, weights=weights, variance_inflation=variance_inflation)
        part = replace(part, n_regressors=round(series.n_regressors * len(values) / n))
        return effective_rows(part) / part.n_rows

    def _from_rows(self, window: Window, variance_inflation: float) -> WindowMoments:
        block, weights = self.values[window.rows][window.weights > 0], window.weights[window.weights > 0]
        low, high = np.fmin.reduce(block), np.fmax.reduce(block)
        varying, floor = low < high, np.zeros(1)
        if self.reference is not None:
            floor = ~varying * np.where(np.isnan(low), 1, _CONSTANT_VARIANCE) * self.reference
            varying = np.ones_like(varying)
        block = block if varying.all() else block[:, varying]
        location = np.zeros(block.shape[1]) if self.series.centered else None
        moments = RowMoments(block, weights, location, bool(np.isnan(block).any()), variance_inflation, floor)
        return WindowMoments(moments, varying, low, moments.n_rows)

    def _shrink_slope(self, row: int, window: Window, means: Array, values: Array) -> tuple[Array, Array, Array]:
        """Move local-linear moments towards local-constant ones, just until every variance is safely positive."""
        level = Smoothing(window.bandwidth, self.smoothing.kernel, 0, self.smoothing.causal)
        weights = self.timeline.window(level, row, window.centre).weights * (window.weights != 0)
        sums = Sums.of(self.values[window.rows], weights)
        flat_means, flat = sums.statistics(self.series.centered)
        varying = flat.diagonal() > 0
        lost = 1 - values.diagonal()[varying] / flat.diagonal()[varying]
        share = _MOST_VARIANCE_LOST / lost.max(initial=_MOST_VARIANCE_LOST)
        values = (flat + share * (values - flat)) * np.outer(varying, varying)
        return flat_means + share * varying * (means - flat_means), values, sums.coverage

    def _variance_inflation(self, row: int) -> float:
        """Return the factor by which autocorrelation near `row` inflates the variance of a covariance."""
        if self.series.independent:
            return 1.0
        segment, stop = self.timeline.segment(row), row + 1
        if not self.smoothing.causal:  # neighbouring rows may then share one measurement
            stop = min(segment.stop, row - (row - segment.start) % AUTOCORRELATION_ROWS + AUTOCORRELATION_ROWS)
        rows = max(segment.start, stop - AUTOCORRELATION_ROWS), stop
        if self.smoothing.causal and stop - segment.start >= AUTOCORRELATION_ROWS:
            stop -= (self.first + stop) % _AUTOCORRELATION_STEP
            rows = stop - AUTOCORRELATION_ROWS + _AUTOCORRELATION_STEP, stop
        if (inflation := self._inflation_cache.get(rows)) is None:  # threads share the cache, so it is read only once
            self._inflation_cache.clear()
            inflation = self._inflation_cache[rows] = _variance_inflation_of_rows(self.values[slice(*rows)])
        return inflation


def _within_band(moments: Moments, narrowest: float) -> Moments:
    """Return the moments as one independent row for each dimension that a filter has left, with the same variances.

    The other eigenvalues are leakage, and an estimate that believed them would be nearly singular.
    """
    values, vectors = moments.standardized.spectrum
    count = count_explaining(values, _STOP_BAND_SHARE)
    if not max(2, narrowest * moments.n_rows) <= count <= MOST_DIMENSIONS * min(moments.n_rows - 1, moments.size):
        return moments
    rows = fft.idct(vectors[:, :count] * np.sqrt(values[:count]), norm="ortho").T  # so that all rows are alike
    return RowMoments(over_root_mean_square(rows) * moments.scale + moments.location, np.ones(count), moments.location)


def _variance_inflation_of_rows(block: Array) -> float:
    """Return the variance inflation of some consecutive rows, from a few of the columns that vary."""
    block = block[:, np.flatnonzero(np.fmin.reduce(block) < np.fmax.reduce(block))[:_AUTOCORRELATION_COLUMNS]]
    if len(block) < FEWEST_ROWS or not block.size:
        return 1.0
    scores = over_root_mean_square(block - mean_observed(block))
    return autocorrelation(scores, np.zeros(len(block), dtype=int)).variance_inflation


def _impute_variances(values: Array, coverage: Array, n_rows: float, reference: Array) -> None:
    """Give constant and rarely seen variables a usable variance, and damp the noisy covariances of the latter."""
    variances = np.where(values.diagonal() > 0, values.diagonal(), _CONSTANT_VARIANCE * reference)
    if coverage.min() < 0.5:
        damping = np.sqrt(np.minimum(2 * coverage, 1))
        values *= np.outer(damping, damping)
        seen, prior = np.maximum(coverage * n_rows - 1, 0), _PRIOR_ROWS * (1 - damping)
        pooled = (seen * variances + prior * reference) / np.maximum(seen + prior, 1e-9)
        variances = np.where(prior > 0, pooled, variances)
    np.fill_diagonal(values, variances)
