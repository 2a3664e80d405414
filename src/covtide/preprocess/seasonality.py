"""Finding a seasonal cycle: a spectral line of fixed phase. `scores` are z-scored columns, with missing values."""

import numpy as np
from scipy import fft, ndimage

from covtide.compute.arrays import Array

LEAST_VARIANCE = 0.05  # the share of a column's variance below which a trend or a cycle is not reported
_MOST_HARMONICS = 6  # that a year of months has
_MOST_DRIFT = 1.3  # the change over two cycles beside that over one: 1 for a fixed cycle, 1 + φ for an autoregression
_PEAK_IN_COLUMN = 30  # times the local median, which noise exceeds with probability 2⁻³⁰ if that median is exact
# The rest are empirical.
_POOLED_PEAK = 10  # times the local median, for a peak of the spectrum pooled over the columns
_FEWEST_CYCLES, _FEWEST_COLUMNS = 4, 0.01  # repeats in the record, and the share of the columns that must show them
_NEIGHBOURS = 10  # frequencies on each side that give the level under a spectral peak
_ADJACENT = 3  # frequencies on each side into which a cycle of drifting phase spreads
_SHARPNESS = 20  # how far the power of a fixed cycle exceeds theirs
_HARMONICS = (1, 2, 3)  # that are fitted
_ALIASED = 0.01  # a relative singular value below which two of their sinusoids coincide
_EXACT = 0.01  # of the variance; a smaller change may come from the error of the estimated period


def season(scores: Array, residuals: Array) -> tuple[float | None, Array, Array | float]:
    """Return the period of the strongest cycle in rows, the columns where it is strong, and its fitted values.

    A cycle is a peak in the spectrum of the `residuals`, which is flat enough that autocorrelation alone makes none.
    """
    n, p = scores.shape
    if n < 4 * _NEIGHBOURS + 8:
        return None, np.zeros(p, dtype=bool), 0.0
    filled = np.where(np.isnan(scores), 0, scores)
    length = fft.next_fast_len(n, real=True)
    raw, flat = (np.abs(fft.rfft(table, length, axis=0)) ** 2 for table in (filled, np.nan_to_num(residuals)))
    pooled = flat.mean(axis=1)
    heights = pooled / np.maximum(ndimage.median_filter(pooled, 2 * _NEIGHBOURS + 1, mode="mirror"), 1e-300)
    heights[:_FEWEST_CYCLES] = 0
    peak = int(np.argmax(raw.mean(axis=1) * (heights >= min(heights.max(), _POOLED_PEAK))))
    around = np.argsort(np.abs(np.arange(len(flat)) - peak), kind="stable")[1 : 2 * _NEIGHBOURS + 1]
    clear = flat[peak] > _PEAK_IN_COLUMN * np.median(flat[around], axis=0)
    if peak < _FEWEST_CYCLES or clear.mean() < _FEWEST_COLUMNS:
        return None, np.zeros(p, dtype=bool), 0.0

    frequencies = np.minimum((peak + np.linspace(-0.5, 0.5, 21)) / length, 0.5)
    power = [np.sum(np.abs(_sinusoids(frequency, n) @ filled[:, clear]) ** 2) for frequency in frequencies]
    line = frequencies[np.argmax(power)]
    # The strongest line may be a harmonic, as 3.5 days is of a working week.
    frequency = line / max(k for k in _HARMONICS if k == 1 or heights[round(line * length / k)] >= _POOLED_PEAK)
    wave = np.vstack([_sinusoids(k * frequency, n) for k in _HARMONICS]).T
    waves = _fitted(wave, filled)
    flagged = clear & (np.mean(waves**2, axis=0) > LEAST_VARIANCE) & _is_sharp(filled, line)
    if flagged.any():
        rest = residuals[:, flagged]
        flagged &= not _drifts(rest - _fitted(wave, np.nan_to_num(rest)), 1 / line)
    return (float(1 / frequency) if flagged.any() else None), flagged, waves * flagged


def _is_sharp(filled: Array, frequency: float) -> Array:
    """Flag the columns whose wave at a frequency keeps its phase, unlike that of a seasonal autoregression."""
    n = len(filled)
    wave = _sinusoids(frequency, n).T
    fitted = _fitted(wave, filled)
    steps = np.r_[-_ADJACENT:0, 1 : _ADJACENT + 1]
    adjacent = np.vstack([_sinusoids(frequency + step / n, n) for step in steps]) @ (filled - fitted)
    sides = np.square(adjacent).reshape(2, 2 * _ADJACENT, -1).sum(axis=1) / _ADJACENT  # a pass band may end on one
    return np.sum((wave.T @ fitted) ** 2, axis=0) > _SHARPNESS * sides.max(axis=0)


def _drifts(rest: Array, period: float) -> bool:
    """Whether rows differ more over two cycles than over one, as in a seasonal autoregression or a narrow band."""

    def change(lag: int) -> float:
        steps = rest[lag:] - rest[:-lag]
        return float(np.nansum(steps**2) / max(np.count_nonzero(steps == steps), 1))

    # The period may be that of a harmonic.
    lags = [lag for k in range(1, _MOST_HARMONICS + 1) if 3 * (lag := round(k * period)) < len(rest)]
    lag = min(lags, key=change)
    return change(2 * lag) > _MOST_DRIFT * change(lag) + _EXACT


def _fitted(design: Array, values: Array) -> Array:
    return design @ np.linalg.lstsq(design, values, rcond=_ALIASED)[0]


def _sinusoids(frequency: float, n: int) -> Array:
    angles = 2 * np.pi * frequency * np.arange(n)
    return np.array([np.cos(angles), np.sin(angles)])
