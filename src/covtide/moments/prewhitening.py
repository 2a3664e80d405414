"""Taking the serial dependence out of the rows while keeping their covariance.

One filter for all series keeps the covariance only if they share their dynamics. So the filter is checked: the
covariances of the filtered and of the raw rows must agree to within sampling error. A weakened filter is no middle
way, since its bias falls on the many fast directions and its gain on the few slow ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import spsolve_triangular

from covtide.compute.arrays import Array
from covtide.moments.dependence import autocorrelation, memory_of, significant
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series

_MOST_LAGS = 4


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


def _useful_lags(correlations: Array, shape: tuple[float, int]) -> Array:
    """Keep the lags up to the last large partial autocorrelation, short of making the filter near singular."""
    n, p = shape
    order = 0
    for k in range(1, min(_MOST_LAGS, int(n) // 20 + 1, len(correlations) - 1) + 1):
        if np.linalg.eigvalsh(linalg.toeplitz(correlations[: k + 1]))[0] < 1e-3:
            break
        partial = linalg.solve_toeplitz(correlations[:k], correlations[1 : k + 1])[-1]
        if abs(partial) > max(0.1, 3 / np.sqrt(n * min(p, 10))):
            order = k
    return correlations[: order + 1]


class _Comparison:
    """Raw against filtered rows, along the principal components of the filtered ones."""

    def __init__(self, scores: Array, filtered: Array, whitener: Filter, weights: Array) -> None:
        if np.isnan(filtered).any():
            # Filter the zero-filled rows back, so that the gaps add the same noise to both sides.
            filtered = np.nan_to_num(filtered)
            scores = spsolve_triangular(whitener.matrix, filtered)
        raw, white = RowMoments(scores, weights), RowMoments(filtered, weights)
        self.by_series = raw.variances / white.variances
        self.values, vectors = white.spectrum
        self.raw, self.white = (moments.rows @ vectors / np.sqrt(self.values) for moments in (raw, white))
        self.by_component = np.einsum("ij,ij->j", self.raw, self.raw)

    def level(self) -> float:
        """Raw over filtered variance, without letting the noise of a few dominant components set it."""
        return float(np.average(self.by_component, weights=np.minimum(self.values, 2)))

    def is_distorted(self, noise: float) -> bool:
        """Whether the two differ by more than chance, and by enough to matter. `noise` is the variance of a ratio."""
        for ratios in (self.by_series, self.by_component):
            if np.var(np.log(np.maximum(ratios, 1e-6))) > noise * (1.5 + 3 * np.sqrt(2 / len(ratios))):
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
        return bool(agreement > max(3.5 * chance, count * noise))


def common_filter(series: Series, insist: bool = False) -> Filter | None:
    """Return one filter for all series, or None if they are white or, unless `insist`, differ in their dynamics."""
    scores, lags, n = series.probe(), series.lags(), series.n_rows
    correlations = autocorrelation(scores, series.runs, series.weights)
    lasting = significant(correlations, (n, series.shape[1]))
    # Centring took the variance of the mean out of every autocovariance.
    lost = 0.0 if series.centered else float(np.clip((2 * lasting.sum() - 1) / n, 0, 0.3))
    correlations = np.clip(correlations * (1 - lost) + lost, -1 + 2 / n, 1 - 2 / n)
    correlations[0] = 1
    correlations = _useful_lags(correlations, (n, series.shape[1]))
    if len(correlations) == 1:
        return None

    whitener = whitening_filter(correlations, lags)
    filtered = whitener.matrix @ scores
    if np.isfinite(filtered).sum(axis=0).min() < 2:  # some series is hardly ever seen in neighbouring rows
        return None
    comparison = _Comparison(scores, filtered, whitener, series.weights)
    counts = np.isfinite(scores).sum(axis=0) * (n / len(scores))
    noise = 2 * (max(memory_of(lasting), memory_of(correlations)) - 1) * np.mean(1 / counts)
    if not insist and comparison.is_distorted(noise):
        return None
    return Filter(whitener.coefficients, whitener.matrix * np.sqrt(comparison.level() / (1 - lost)))
