"""Measuring how far the rows depend on each other."""

from dataclasses import replace

import numpy as np
from scipy import fft

from covtide.compute.arrays import Array
from covtide.moments.series import Series

_STRETCHES, _STRETCH = 8, 8192  # rows


def autocorrelation(scores: Array, runs: Array, weights: Array | None = None) -> Array:
    """Return the autocorrelation at lags 0, 1, ..., pooled over z-scored columns, within runs and across gaps."""
    roots = np.ones(len(scores)) if weights is None else np.sqrt(weights)
    if len(scores) > 2 * _STRETCHES * _STRETCH:  # evenly spread stretches tell as much, as runs of their own
        rows = (np.linspace(0, len(scores) - _STRETCH, _STRETCHES, dtype=int)[:, None] + np.arange(_STRETCH)).ravel()
        if (roots[rows] @ np.nan_to_num(scores[rows]) ** 2).any():
            scores, roots, runs = scores[rows], roots[rows], runs[rows] + np.arange(len(rows)) // _STRETCH
    longest = int(np.bincount(runs).max())
    lags = max(1, min(longest - 1, len(scores) // 4, 2000))
    # Zeros between the runs keep their rows from meeting.
    positions = np.arange(len(scores)) + lags * (runs - runs[0])
    length = fft.next_fast_len(int(positions[-1]) + lags + 1, real=True)

    def lagged_sums(table: Array) -> Array:
        padded = np.zeros((table.shape[1], length))
        padded[:, positions] = table.T * roots
        waves = fft.rfft(padded)
        return fft.irfft((waves.real**2 + waves.imag**2).mean(axis=0), length)[: lags + 1]

    observed = ~np.isnan(scores)
    pairs = lagged_sums(observed[:, :1] if observed.all() else observed)
    least = 1e-6 * np.max(roots) ** 2
    covariances = np.where(pairs > least, lagged_sums(np.where(observed, scores, 0)) / np.maximum(pairs, least), 0)
    return np.clip(covariances / covariances[0], -1, 1)


def significant(correlations: Array, shape: tuple[float, int]) -> Array:
    """Cut an autocorrelation where it has sunk into its own noise for two lags running."""
    n, p = shape
    small = np.abs(np.append(correlations, [0, 0])) < max(0.05, 3 / np.sqrt(n * min(p, 10)))
    return correlations[: max(1, np.argmax(small[:-1] & small[1:]))]


def memory_of(correlations: Array) -> float:
    """Return 1 + 2 Σ ρₖ², by which dependence inflates the variance of a covariance (Bartlett's formula)."""
    return float(2 * correlations @ correlations - 1)


def measured(series: Series) -> Series:
    """Return the series with its `memory` and `reach` filled in."""
    if series.independent:
        return series
    n, p = series.n_rows, series.shape[1]
    correlations = significant(autocorrelation(series.probe(), series.runs, series.weights), (n, p))
    reach = int(np.flatnonzero(np.abs(correlations) > 0.15)[-1])
    return replace(series, memory=min(memory_of(correlations), max(1, n / 3)), reach=reach)
