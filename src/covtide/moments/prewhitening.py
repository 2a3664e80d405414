"""Taking the serial dependence out of the rows while keeping their covariance.

One filter for all series keeps the covariance only if they share their dynamics. So the filter is checked: along
each series and each principal component, the filtered and the raw variance must agree to within sampling error.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from covtide.compute.arrays import Array
from covtide.moments.dependence import autocorrelation, memory_of, significant
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series

_MOST_LAGS = 4
# Free parameters for each variable in a sparse model: what the filter saves, in the units of `_distortion`.
_SAVING = 2.0


@dataclass(frozen=True, eq=False)
class Filter:
    """An autoregressive filter. `matrix @ rows` has about the covariance of the centred rows."""

    coefficients: Array
    matrix: sparse.csr_array


def whitening_filter(correlations: Array, lags: Array) -> Filter:
    """Return the filter that whitens a series with these autocorrelations; a run's first rows use shorter ones."""
    order = len(correlations) - 1
    taps = np.zeros((order + 1, order + 1))
    coefficients = np.zeros(0)
    for k in range(order + 1):
        if k:
            coefficients = linalg.solve_toeplitz(correlations[:k], correlations[1 : k + 1])
        taps[k, : k + 1] = np.r_[1, -coefficients] / np.sqrt(1 - coefficients @ correlations[1 : k + 1])
    by_row = taps[np.minimum(lags, order)]
    matrix = sparse.diags_array([by_row[k:, k] for k in range(order + 1)], offsets=-np.arange(order + 1), format="csr")
    matrix.eliminate_zeros()
    return Filter(coefficients, matrix)


def _useful_lags(correlations: Array, shape: tuple[int, ...]) -> Array:
    """Keep the lags up to the last large partial autocorrelation, short of making the filter near singular."""
    n, p = shape
    order = 0
    for k in range(1, min(_MOST_LAGS, n // 20 + 1, len(correlations) - 1) + 1):
        if np.linalg.eigvalsh(linalg.toeplitz(correlations[: k + 1]))[0] < 1e-3:
            break
        partial = linalg.solve_toeplitz(correlations[:k], correlations[1 : k + 1])[-1]
        if abs(partial) > max(0.1, 3 / np.sqrt(n * min(p, 10))):
            order = k
    return correlations[: order + 1]


def _variance_ratios(scores: Array, whitener: Filter, weights: Array) -> tuple[Array, Array, Array]:
    """Return raw over filtered variance for each series and each component, and the components' variances."""
    filtered = whitener.matrix @ scores
    missing = np.isnan(filtered)
    raw, white = (RowMoments(np.where(missing, 0, table), weights) for table in (scores, filtered))
    values, vectors = white.spectrum
    return raw.variances / white.variances, np.square(raw.rows @ vectors).sum(axis=0) / values, values


def _distortion(ratios: Array, noise: float) -> float:
    """Return how far variance ratios spread beyond chance, in units of their sampling variance `noise`."""
    spread = np.var(np.log(np.maximum(ratios, 1e-6))) / noise
    return float(max(0.0, spread - 1 - 3 * np.sqrt(2 / len(ratios))))


def common_filter(series: Series, insist: bool = False) -> Filter | None:
    """Return the filter for all series: weakened where their dynamics differ, and None where it gains nothing."""
    scores, lags, n = series.probe(), series.lags(), series.shape[0]
    correlations = autocorrelation(scores, series.runs)
    lasting = significant(correlations, series.shape)
    # Centring took the variance of the mean out of every autocovariance.
    lost = 0.0 if series.centered else float(np.clip((2 * lasting.sum() - 1) / n, 0, 0.3))
    correlations = np.clip(correlations * (1 - lost) + lost, -1 + 2 / n, 1 - 2 / n)
    correlations[0] = 1
    correlations = _useful_lags(correlations, series.shape)
    if len(correlations) == 1:
        return None

    whitener = whitening_filter(correlations, lags)
    by_series, by_component, values = _variance_ratios(scores, whitener, series.weights)
    noise = 2 * (max(memory_of(lasting), memory_of(correlations)) - 1) / n
    distortion = 0.0 if insist else max(_distortion(by_series, noise), _distortion(by_component, noise))
    if distortion > 0.5:
        # Bias grows as the square of the strength s and the saving as 2s − s²; this s balances them.
        strength = _SAVING / (_SAVING + distortion)
        if strength < 0.25:
            return None
        whitener = whitening_filter(np.array([1, strength * correlations[1]]), lags)
        by_series, by_component, values = _variance_ratios(scores, whitener, series.weights)
    # Match the raw variance, without letting the noise of a few dominant components set the level.
    level = np.average(by_component, weights=np.minimum(values, 2)) / (1 - lost)
    return Filter(whitener.coefficients, whitener.matrix * np.sqrt(level))
