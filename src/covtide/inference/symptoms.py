"""Quick measures of what makes rows unlike independent Gaussian ones. `scores` are z-scored columns, with gaps."""

from functools import cache

import numpy as np
from scipy import fft, ndimage, optimize, special

from covtide.compute.arrays import Array

_MOST_LAGS = 60
_SLOW_WAVES = 16
_NEIGHBOURS = 10  # frequencies on each side that give the level under a spectral peak


def innovations(scores: Array, runs: Array) -> tuple[Array, Array]:
    """Return each column's lag-1 autocorrelation, and what that leaves unexplained; NaN where a row follows none."""
    before = np.roll(scores, 1, axis=0)
    before[np.diff(runs, prepend=-1) != 0] = np.nan
    steps = scores - before
    seen = ~np.isnan(steps)
    steps[~seen] = 0
    pairs = seen.sum(axis=0)
    # From the size of the steps, which unlike a lagged product comes out near 1 for a trend or a random walk.
    phi = np.where(pairs >= 5, 1 - np.einsum("ij,ij->j", steps, steps) / (2 * np.maximum(pairs, 1)), 0).clip(-1, 1)
    return phi, scores - phi * before


def wandering(phi: Array, counts: Array) -> Array:
    """Flag the columns that cannot be told from a random walk."""
    return phi > np.maximum(0.93, 1 - 15 / counts)


def trends(scores: Array, times: Array, phi: Array) -> tuple[Array, Array]:
    """Flag the columns with a clear linear trend that holds 5% of their variance, and return those trends."""
    seen = ~np.isnan(scores)
    counts = seen.sum(axis=0)
    clock = (times[:, None] - times @ seen / counts) * seen
    spread = np.maximum(np.einsum("ij,ij->j", clock, clock), 1e-300)
    slopes = np.einsum("ij,ij->j", clock, np.where(seen, scores, 0)) / spread
    share = np.minimum(slopes**2 * spread / counts, 1 - 1e-9)
    # Memory mimics a trend. Judge the slope against the slow variation that remains, measured in two ways.
    left = np.clip((phi - share) / (1 - share), 0, 1 - 1e-9)
    slowest = fft.dct(np.where(seen, scores, 0) - clock * slopes, axis=0, norm="ortho")[2 : 2 + _SLOW_WAVES]
    noise = np.maximum((1 - share) * (1 + left) / (1 - left), np.mean(slowest**2, axis=0) * len(scores) / counts)
    chance = 2 * special.stdtr(_SLOW_WAVES, -np.sqrt(counts * share / noise))
    settles = left < np.maximum(0.6, 1 - 40 / counts)  # a random walk passes any test for a trend
    flagged = (share > 0.05) & (chance < 0.01 / len(share)) & settles
    return flagged, clock * (slopes * flagged)


def season(scores: Array, residuals: Array) -> tuple[float | None, Array, Array | float]:
    """Return the period of the strongest cycle in rows, the columns where it holds 5% of the variance, and its waves.

    A cycle is a peak in the spectrum of the `residuals`, which is flat enough that mere memory makes none.
    """
    n, p = scores.shape
    if n < 4 * _NEIGHBOURS + 8:
        return None, np.zeros(p, dtype=bool), 0.0
    filled = np.where(np.isnan(scores), 0, scores)
    length = fft.next_fast_len(n, real=True)
    raw, flat = (np.abs(fft.rfft(table, length, axis=0)) ** 2 for table in (filled, np.nan_to_num(residuals)))
    pooled = flat.mean(axis=1)
    heights = pooled / np.maximum(ndimage.median_filter(pooled, 2 * _NEIGHBOURS + 1, mode="mirror"), 1e-300)
    heights[:4] = 0  # a season repeats at least four times
    peak = int(np.argmax(raw.mean(axis=1) * (heights >= min(heights.max(), 10))))
    around = np.argsort(np.abs(np.arange(len(flat)) - peak), kind="stable")[1 : 2 * _NEIGHBOURS + 1]
    clear = flat[peak] > 30 * np.median(flat[around], axis=0)
    if peak < 4 or clear.mean() < 0.01:
        return None, np.zeros(p, dtype=bool), 0.0

    frequencies = np.minimum((peak + np.linspace(-0.5, 0.5, 21)) / length, 0.5)
    power = [np.sum(np.abs(_wave(frequency, n) @ filled[:, clear]) ** 2) for frequency in frequencies]
    frequency = frequencies[np.argmax(power)]
    # The strongest line may be a harmonic, as 3.5 days is of a working week.
    frequency /= max(k for k in (1, 2, 3) if k == 1 or heights[round(frequency * length / k)] >= 10)
    wave = np.vstack([_wave(k * frequency, n) for k in (1, 2, 3)]).T
    waves = wave @ np.linalg.lstsq(wave, filled, rcond=0.01)[0]
    flagged = clear & (np.mean(waves**2, axis=0) > 0.05)
    return (float(1 / frequency) if flagged.any() else None), flagged, waves * flagged


def _wave(frequency: float, n: int) -> Array:
    angles = 2 * np.pi * frequency * np.arange(n)
    return np.array([np.cos(angles), np.sin(angles)])


def tail_index(residuals: Array) -> float:
    """Return the order below which moments exist, pooled over columns; infinite if the tails may be Gaussian.

    Hill's estimator alone gives about 7 for Gaussian data, so it is read against its expected value for Student's t.
    """
    sizes = np.abs(residuals)
    seen = sizes > 1e-9  # leaves out gaps, and steps that repeat a value
    sizes /= np.maximum(np.where(seen, sizes, 0).sum(axis=0), 1e-300) / np.maximum(seen.sum(axis=0), 1)
    pool = sizes[seen]
    count = int(min(0.05 * len(pool), 8 * np.sqrt(len(pool))))
    if count < 10:
        return np.inf
    top = np.partition(pool, -count - 1)[-count - 1 :]
    hill = np.log(top[1:] / top[0]).mean()
    freedoms = np.geomspace(30, 0.5, 25)
    nodes, weights = np.polynomial.laguerre.laggauss(8)
    quantiles = -special.stdtrit(freedoms[:, None], count / len(pool) / 2 * np.exp(-np.r_[0, nodes]))
    expected = np.log(quantiles[:, 1:] / quantiles[:, :1]) @ weights
    if hill < expected[0] * (1 + 2 / np.sqrt(count)):
        return np.inf
    return float(1 / np.interp(hill, expected, 1 / freedoms))


def memory_exponent(correlations: Array) -> float:
    """Return the α of a linear process with weights m^(−1−α) that has this autocorrelation.

    It is infinite unless such a process fits far better than geometric decay does, and at most 0 for long memory.
    """
    observed = correlations[1 : _MOST_LAGS + 1]
    if len(observed) < 10:
        return np.inf
    alphas, polynomial = _polynomial_correlations()
    geometric = np.tanh(np.linspace(-3, 3, 240))[:, None] ** np.arange(len(observed))
    misfits = [_misfits(observed, shapes) for shapes in (polynomial[:, : len(observed)], geometric)]
    return float(alphas[np.argmin(misfits[0])]) if misfits[0].min() < 0.5 * misfits[1].min() else np.inf


def _misfits(observed: Array, shapes: Array) -> Array:
    """Fit each shape with a positive size, less the constant that centring takes from every lag."""
    fits = [optimize.nnls(np.column_stack([shape, -np.ones(len(shape))]), observed)[1] for shape in shapes]
    return np.square(fits)


@cache
def _polynomial_correlations() -> tuple[Array, Array]:
    alphas = np.r_[np.arange(-45, 60, 2.5), np.arange(60, 201, 10)] / 100
    weights = np.arange(1.0, 1001 + _MOST_LAGS) ** (-1 - alphas[:, None])
    return alphas, np.array([np.correlate(row, row[:1000])[1:] for row in weights])
