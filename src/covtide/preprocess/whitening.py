"""Prewhitening: removing the autocorrelation of the rows while keeping their covariance.

One filter for all series keeps the covariance only if they share their dynamics. So the filter is checked: the
covariances of the filtered and of the raw rows must agree to within sampling error. A weakened filter is no middle
way, since its bias falls on the many fast directions and its gain on the few slow ones.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, sparse, special
from scipy.sparse.linalg import spsolve_triangular

from covtide.compute.arrays import Array
from covtide.moments.bands import Bands
from covtide.moments.columns import blocks
from covtide.moments.filling import fill
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
from covtide.preprocess.dependence import (
    FAR_LAG_ERRORS,
    LEAST_LAG,
    NEAR_LAG_ERRORS,
    MeasuredSeries,
    variance_inflation_of,
)

_NEAR_LAGS = 4  # taken in order; beyond, only lags that stand out, such as a season's
# The rest are empirical.
_MOST_FAR_LAGS = 4  # a seasonal autoregression needs the season's lag and its neighbours
_ROWS_PER_LAG, _LEAST_CYCLES = 20, 8  # that the record must hold: rows for each near lag, and cycles of a far one
_LEAST_INNOVATION = 1e-3  # of the variance; a filter that leaves less would amplify rounding error
_MOST_LOST = 0.3  # of the variance, that centring is taken to have removed; the correction is first-order
_MOST_COMPONENTS, _MOST_WAVES = 40, 64  # in which, and of which, directions are compared
_ALIGNMENT_LEVEL = 1e-4  # of Bingham's test, which is made at several numbers of waves
_MOST_WEIGHT = 2  # in variables, of one component in the overall gain
_RATIO_MARGIN, _RATIO_ERRORS = 0.5, 3  # a share and standard errors, added to the sampling variance of the log ratios
_SWAMPED = 1.5  # times the variance that zeros in the gaps add to a component
_AGREEMENT_ERRORS = 3.5  # standard errors beyond which two halves agree on a difference


@dataclass(frozen=True, eq=False)
class Filter:
    """An autoregression on some `lags`, for series with these `correlations`. `gain` scales its residuals."""

    correlations: Array
    lags: Array
    gain: float = 1.0

    def _regression(self, lags: Array) -> tuple[Array, float]:
        """Return the coefficients on some lags, and the variance that they leave."""
        slopes = np.linalg.solve(self._among(lags, lags), self.correlations[lags])
        return slopes, float(1 - slopes @ self.correlations[lags])

    def _among(self, left: Array, right: Array) -> Array:
        return self.correlations[np.abs(np.subtract.outer(left, right))]

    @property
    def coefficients(self) -> Array:
        """The coefficient of every lag from 1 to the last."""
        return np.bincount(self.lags, self._regression(self.lags)[0])[1:]

    def variance_inflation(self, n_rows: int) -> float:
        """Return the variance inflation of a series that this autoregression describes, over so many rows."""
        spectrum = np.abs(fft.fft(np.r_[1, -self.coefficients], min(n_rows, 8192))) ** -2
        return float(np.mean(spectrum**2) / np.mean(spectrum) ** 2)

    def is_singular(self) -> bool:
        """Whether a row is nearly a combination of the earlier ones, so that filtering would leave mere rounding."""
        lags = np.r_[0, self.lags]
        return bool(np.linalg.eigvalsh(self._among(lags, lags))[0] < _LEAST_INNOVATION)

    def partial_correlations(self, others: Array) -> Array:
        """Return the correlation of a row with each of some other lags, given the filter's own."""
        (slopes, left), cross = self._regression(self.lags), self._among(self.lags, others)
        unexplained = 1 - np.einsum("ij,ij->j", cross, np.linalg.solve(self._among(self.lags, self.lags), cross))
        return (self.correlations[others] - slopes @ cross) / np.sqrt(left * np.maximum(unexplained, _LEAST_INNOVATION))

    def matrix(self, earlier: Array) -> sparse.csr_array:
        """Return the filter for rows that each have so many `earlier` ones in their run. The first use fewer lags."""
        taps = np.zeros((len(self.lags) + 1,) * 2)
        for count in range(len(taps)):
            slopes, left = self._regression(self.lags[:count])
            taps[count, : count + 1] = np.r_[1, -slopes] * self.gain / np.sqrt(left)
        by_row, offsets = taps[np.searchsorted(self.lags, earlier, "right")], np.r_[0, self.lags]
        matrix = sparse.diags_array([by_row[lag:, k] for k, lag in enumerate(offsets)], offsets=-offsets, format="csr")
        matrix.eliminate_zeros()
        return matrix


def _autoregression(correlations: Array, significant: Array, n: int, noise: float) -> Filter:
    """Take the first lags up to the last large partial autocorrelation, then the far lags that explain most."""
    chosen = fewer = Filter(correlations, np.arange(0))
    for lag in range(1, min(_NEAR_LAGS, n // _ROWS_PER_LAG + 1, len(correlations) - 1) + 1):
        if (more := replace(fewer, lags=np.arange(1, lag + 1))).is_singular():
            break
        if abs(fewer.partial_correlations(more.lags[-1:])[0]) > max(LEAST_LAG, NEAR_LAG_ERRORS * noise):
            chosen = more
        fewer = more
    far = np.arange(_NEAR_LAGS + 1, min(len(significant) + _NEAR_LAGS, len(correlations), n // _LEAST_CYCLES + 1))
    for _ in range(_MOST_FAR_LAGS * (len(significant) > _NEAR_LAGS + 1 and len(far) > 0)):
        sizes = np.abs(chosen.partial_correlations(far))
        more = replace(chosen, lags=np.union1d(chosen.lags, far[np.argmax(sizes)]))
        if sizes.max() < max(2 * LEAST_LAG, FAR_LAG_ERRORS * noise) or more.is_singular():
            break
        chosen = more
    return chosen


class _Comparison:
    """Raw against filtered rows, along the principal components of the filtered ones.

    Gaps count as zero, or are `predicted` from the other series.
    """

    def __init__(self, measured: MeasuredSeries, matrix: sparse.csr_array, predicted: bool = False) -> None:
        # At most two arrays of rows exist at a time.
        weights, filtered = measured.series.weights, matrix @ measured.scores
        self.missing = float(np.isnan(filtered).mean())
        if (gappy := self.missing > 0) and predicted:
            fill(filtered, weights / weights.sum(), 1.0, False)
        white = RowMoments(np.nan_to_num(filtered, copy=False) if gappy else filtered, weights)
        # Filter the filled rows back, so that the gaps add the same noise to both sides.
        raw = RowMoments(spsolve_triangular(matrix, filtered), weights) if gappy else measured.score_moments()
        self.by_series = raw.variances / white.variances
        self.values, vectors = white.spectrum
        self.white = white.times(vectors / np.sqrt(self.values))
        del white, filtered
        self.raw = raw.times(vectors / np.sqrt(self.values))
        self.by_component = np.einsum("ij,ij->j", self.raw, self.raw)

    def is_swamped(self) -> bool:
        """Whether most components are mainly the noise of zeros in the gaps, which hides their own dynamics."""
        return bool(np.median(self.values) < _SWAMPED * self.missing * self.values.mean())

    def level(self) -> float:
        """Raw over filtered variance, without letting the noise of a few dominant components set it."""
        return float(np.average(self.by_component, weights=np.minimum(self.values, _MOST_WEIGHT)))

    def slow_waves_align(self, series: Series) -> bool:
        """Whether the slowest cosine waves point in like directions, by Bingham's test of uniformity.

        Under shared dynamics each has a direction of its own. A step or a trend gives them all the same one, and
        leaves too few independent rows for the other checks to see it.
        """
        p, frequencies = min(_MOST_COMPONENTS, len(self.white) // 8, self.white.shape[1]), series.frequencies()
        slowest = np.argsort(np.where(frequencies > 0, frequencies, 1), kind="stable")
        slowest = slowest[: min(_MOST_WAVES, len(frequencies) // 4)]
        bands, leading = Bands.of(series.runs), self.white[:, :p]
        waves = np.hstack([bands.coefficients(leading[:, part])[slowest] for part in blocks(leading.shape)])
        waves /= np.maximum(np.linalg.norm(waves, axis=1, keepdims=True), 1e-300)
        totals = np.tril(np.square(waves @ waves.T), -1).sum(axis=1).cumsum()
        counts = 2 ** np.arange(2, len(slowest).bit_length() * (p > 1))
        pairs = counts * (counts - 1) / 2
        freedom = np.minimum(pairs, (p - 1) * (p + 2) / 2)
        errors = (special.chdtri(freedom, _ALIGNMENT_LEVEL) - freedom) / np.sqrt(2 * freedom)
        return bool((totals[counts - 1] > (pairs + errors * np.sqrt(2 * pairs * (p - 1) / (p + 2))) / p).any())

    def is_distorted(self, noise: float) -> bool:
        """Whether the two differ by more than chance, and by enough to matter. `noise` is the variance of a ratio."""
        margin = 1 + _RATIO_MARGIN * (1 - self.missing) ** 2  # gaps hide a part of any difference
        for ratios in (self.by_series, self.by_component):
            allowed = noise * (margin + _RATIO_ERRORS * np.sqrt(2 / len(ratios)))
            if np.var(np.log(np.maximum(ratios, 1e-6))) > allowed:
                return True
        # Off the diagonal, a difference is real if the two halves of the record agree on it.
        n, count = len(self.raw), min(len(self.values), len(self.raw) // 4)
        differences = []
        for half in (slice(0, n * 9 // 20), slice(n * 11 // 20, n)):
            # Apart, and each about its own mean, or a slow swing would pass for agreement.
            raw, white = (np.atleast_2d(np.cov(rows[half, :count].T)) * n for rows in (self.raw, self.white))
            if not white.trace() > 0:  # this half is all gaps, or has no weight
                return False
            differences.append(raw - white * (raw.trace() / white.trace()))
        agreement = np.vdot(*differences)
        chance = np.prod(np.linalg.norm(differences, axis=(1, 2))) * np.sqrt(2 / (count * (count + 1)))
        return bool(agreement > max(_AGREEMENT_ERRORS * chance, count * noise))


def common_filter(measured: MeasuredSeries, force: bool = False) -> Filter | None:
    """Return one filter for all series, or None if they are white or, unless `force`, differ in their dynamics."""
    series, found = measured.series, measured.correlations
    if found is None or series.variance_inflation == 1:
        return None
    n = series.n_rows
    correlations, significant = found.values, found.significant
    # Centring took the variance of the mean out of every autocovariance.
    lost = 0.0 if series.centered else float(np.clip((2 * significant.sum() - 1) / n, 0, _MOST_LOST))
    correlations = np.clip(correlations * (1 - lost) + lost, -1 + 2 / n, 1 - 2 / n)
    correlations[0] = 1
    whitener = _autoregression(correlations, significant, int(n), found.error)
    if not len(whitener.lags):
        return None

    matrix = whitener.matrix(series.lags())
    length, counts = series.shape[0], np.array(n)
    if series.gappy:
        missing = np.isnan(measured.scores)
        # Gaps within a record thin its pairs of rows twice as fast as its rows, which leaves a ratio as precise.
        counts = (length - missing.argmin(axis=0) - missing[::-1].argmin(axis=0)) * (n / length)
        if ((matrix != 0) @ missing).sum(axis=0).max() > length - 2:  # hardly ever seen in neighbouring rows
            return None
    comparison = _Comparison(measured, matrix)
    # Dependence that the filter does not explain, such as a step's, must not widen the tolerance.
    variance_inflation = max(
        min(found.variance_inflation, whitener.variance_inflation(length)),
        variance_inflation_of(correlations[np.r_[0, whitener.lags]]),
    )
    noise = 2 * (variance_inflation - 1) * np.mean(1 / counts)

    def differ(compared: _Comparison) -> bool:
        return compared.is_distorted(noise) or compared.slow_waves_align(series)

    if not force and (differ(comparison) or (comparison.is_swamped() and differ(_Comparison(measured, matrix, True)))):
        return None
    return replace(whitener, gain=np.sqrt(comparison.level() / (1 - lost)))
