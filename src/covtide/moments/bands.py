"""The power of each series in bands of frequency, from which the variance of any correlation follows.

In the cosine basis a stationary series has nearly independent coefficients. So if two series are unrelated, their
correlation has variance Σ PQ / width, where P and Q are the shares of their power in each band. This is Bartlett's
formula with no model of the dynamics and no cut-off lag, and it holds however the dynamics of the two differ.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import fft, special

from covtide.compute.arrays import Array

_LAGS, _LEVEL = 4, 1e-4  # of each of the three tests of whiteness, so that white noise rarely fails
STOP_BAND_POWER = 1e-4  # the most in the weakest quarter of frequencies; an AR(1) of 0.99 has ten times as much


@dataclass(frozen=True, eq=False)
class Bands:
    """Band b holds coefficients `edges[b]` up to `edges[b + 1]`. Each run, from its row in `starts`, has its own."""

    starts: Array
    edges: Array

    @classmethod
    def of(cls, runs: Array, seasonal: bool = False) -> "Bands":
        """Use narrow bands at the lowest frequencies, where the spectrum of a persistent series is steep.

        That of a `seasonal` series has sharp peaks elsewhere too, so each coefficient is then a band.
        """
        frequency = np.arange(len(runs)) - np.searchsorted(runs, runs)
        width = np.select([seasonal | (frequency < 4), frequency < 16, frequency < 1024], [1, 2, 4], 16)
        return cls(np.flatnonzero(frequency == 0), np.append(np.flatnonzero(frequency % width == 0), len(runs)))

    @classmethod
    def single(cls, n_rows: int) -> "Bands":
        """One band, for rows that are known to be independent."""
        return cls(np.zeros(1, dtype=int), np.array([0, n_rows]))

    @property
    def widths(self) -> Array:
        return np.diff(self.edges)

    def coefficients(self, rows: Array) -> Array:
        """Return the cosine coefficients of each column, which have the same inner products as the columns."""
        if len(self.edges) == 2:
            return rows
        runs = pairwise([*self.starts, len(rows)])
        return np.concatenate([fft.dct(rows[start:stop], axis=0, norm="ortho") for start, stop in runs])

    def shares(self, rows: Array) -> Array:
        """Return the share of each column's sum of squares that lies in each band, as bands × columns."""
        power = np.add.reduceat(np.square(self.coefficients(rows)), self.edges[:-1])
        return power / np.maximum(power.sum(axis=0), 1e-300)


def has_stop_band(rows: Array, starts: Array) -> bool:
    """Whether centred columns of like size have next to no power at some frequencies, in their longest run."""
    run = max(np.split(rows, starts[1:]), key=len)
    power = np.square(abs(fft.rfft(run * np.hanning(len(run))[:, None], axis=0))).sum(axis=1)
    return bool(len(power) > 16 and np.sort(power)[: len(power) // 4].sum() < STOP_BAND_POWER * power.sum())


def is_white(rows: Array, correlations: Array) -> bool:
    """Whether centred columns show no autocorrelation, singly or together. White noise fails 3 times in 10,000."""
    n, p = rows.shape
    squares = np.square(rows)
    scores = np.zeros((_LAGS, p))
    for lag in range(1, min(_LAGS, n - 1) + 1):
        # Centring leaves each lag a mean of -1/n. Dividing by the products' own size allows for heavy tails and NaN.
        total = np.einsum("ij,ij->j", rows[lag:], rows[:-lag]) + squares.mean(axis=0)
        scores[lag - 1] = total**2 / np.maximum(np.einsum("ij,ij->j", squares[lag:], squares[:-lag]), 1e-300)
    if scores.max() > special.chdtri(1, _LEVEL / scores.size):
        return False
    dof = p**2 / np.square(np.square(correlations)).sum()  # Satterthwaite's, for correlated series
    pooled = scores[0].mean() * dof, scores.mean() * _LAGS * dof
    return bool((pooled < special.chdtri([dof, _LAGS * dof], _LEVEL)).all())
