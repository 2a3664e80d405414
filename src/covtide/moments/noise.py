"""How noisy each sample correlation is, for thresholds that adapt entry by entry.

The noise of an entry is the long-run standard deviation of the product of its two standardised series. That is the
plain standard deviation (Cai and Liu 2011) times the root of 1 + 2 Σ ρ_j(l) ρ_k(l) (Bartlett's formula). It is 1 for
independent Gaussian series. Both parts are inner products of vectors that belong to single variables.
"""

from dataclasses import dataclass

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, namespace_of, to_device, to_host
from covtide.matrices.products import Vectors, paired_products, squared_norms
from covtide.moments.base import Moments
from covtide.moments.columns import Index, sample

LEAST_NOISE = 0.7  # a lower estimate is mostly chance; the bound also lets tiles be screened before noise is computed
_MOST_LAGS = 24  # in Bartlett's formula, and at most an eighth of the rows: each lag adds noise
_KURTOSIS, _SPREAD = 3.5, 0.05  # empirical: from this mean kurtosis, or SD of log variance inflation, noise is unequal
_STRONG = 0.8  # beyond this, the noise of a correlation r falls as 1 − r², so that no near copy is taken for noise


@dataclass(frozen=True, eq=False)
class Noise:
    """Each variable's squares and its autocorrelations at lags 1, 2, ..., one variable to a row."""

    squares: Vectors
    autocorrelations: DeviceArray

    @classmethod
    def of(cls, vectors: Vectors, weights: Array, overwrite: bool = False) -> "Noise":
        """Measure standardised variables. With `overwrite`, their squares take their place."""
        rows, xp = vectors.rows, namespace_of(vectors.rows)
        lags = range(1, max(1, min(_MOST_LAGS, len(weights) // 8)) + 1)
        lagged = xp.stack([xp.einsum("jt,jt->j", rows[:, lag:], rows[:, :-lag]) for lag in lags], axis=1)
        autocorrelations = lagged / xp.maximum(squared_norms(rows), 1e-300)[:, None]
        squares = xp.multiply(rows, rows, out=rows if overwrite else None)
        squares *= to_device(weights**-0.5)
        return cls(Vectors(squares, vectors.masks), autocorrelations)

    def between(self, other: "Noise", values: DeviceArray, i: DeviceArray = None, j: DeviceArray = None) -> DeviceArray:
        """Return the noise of the correlations `values`: of the pairs (i, j), or else of them all."""
        variances = self.squares.products(other.squares, i, j) - values**2
        variances *= 1 + 2 * paired_products(self.autocorrelations, other.autocorrelations, i, j)
        variances *= ((1 - values**2) / (1 - _STRONG**2)).clip(0, 1) ** 2
        if self.squares.masks is not None:  # fewer rows have both variables
            variances /= paired_products(self.squares.masks, other.squares.masks, i, j).clip(1e-300)
        return variances.clip(LEAST_NOISE**2) ** 0.5


def noise_tile(moments: Moments, left: Index, right: Index, values: Array) -> Array:
    """Return the noise of a tile of standardised moments. Without rows, they are taken as Gaussian and independent."""
    if moments.weights is None:
        return np.sqrt(1 + values**2)
    a = Noise.of(moments.vectors(left), moments.weights, overwrite=True)
    b = a if right is left else Noise.of(moments.vectors(right), moments.weights, overwrite=True)
    return to_host(a.between(b, to_device(values)))


def has_unequal_noise(moments: Moments) -> bool:
    """Whether heavy tails, autocorrelation or missing values could make some correlations noisier than others."""
    if moments.weights is None or moments.indefinite:
        return moments.weights is not None
    noise = Noise.of(
        moments.vectors(sample((len(moments.weights), moments.size), 200)), moments.weights, overwrite=True
    )
    kurtosis = float(squared_norms(noise.squares.rows).mean())
    variance_inflation = to_host(1 + 2 * squared_norms(noise.autocorrelations))
    chance = np.sqrt(8 * noise.autocorrelations.shape[1]) / moments.n_rows
    return kurtosis > _KURTOSIS or float(np.std(np.log(variance_inflation))) > _SPREAD + chance
