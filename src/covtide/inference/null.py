"""P-values of correlations between columns that are skewed or heavy-tailed.

If two columns are independent, the cumulants of their correlation are products of their own, as in a permutation
test. If they are only uncorrelated, as when they share their volatility, the variance is larger by the factor
mean(x²y²), their coincidence. That factor is too noisy to use as it stands: skewed columns mostly have too little of
it, just when their correlation is negative. So it counts as far as all pairs agree on it, or it exceeds chance.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from covtide.compute.arrays import Array

_CHANCE = 4.0  # standard errors within which a pair's own coincidence is taken for noise, whose tail is long
_LEAST_VARIANCE = 1e-16  # columns that vary in different runs have an estimate of zero, but for rounding
_MOST_HIDDEN = 0.5  # confounds seldom take a larger share of the degrees of freedom that a filter leaves
_LEAST_FREEDOM = 2.0  # that a t-test can have
_ROUNDS = 2  # in which the bulk widens to the variance that it shows; with more, it takes in weak real edges
_REAL = 2.5  # standard errors beyond which an estimate may well be real, and says little of the null
_LEAST_SKEWNESS = 0.005  # below this, its effects on the two tails cancel to 2% at six standard errors
_FAR = special.chdtri(1, 0.01)  # the squared score up to which variance and skewness describe the null well enough


@dataclass(frozen=True, eq=False)
class Margins:
    """The skewness and kurtosis of each column."""

    skewness: Array
    kurtosis: Array

    @classmethod
    def of(cls, rows: Array, counts: Array | int) -> "Margins":
        """For centred columns with so many observed cells, and zeros in the gaps."""
        squares = np.square(rows)
        variances = np.maximum(squares.sum(axis=0) / counts, 1e-100)
        third, fourth = (np.einsum("tj,tj->j", squares, other) / counts for other in (rows, squares))
        return cls(third / variances**1.5, np.maximum(fourth / variances**2, 1))


def p_values(
    estimate: Array, serial: Array, coincidence: Array, margins: Margins, pairs: tuple[Array, ...], gaussian: Array
) -> tuple[Array, Array]:
    """Return the two-sided p-value and the standard error of the estimate for each of the `pairs`.

    `serial` is its variance if the columns were Gaussian. Pairs marked `gaussian` get the plain t-test.
    """

    def product(values: Array) -> Array:
        return np.where(gaussian, 0, values[pairs[0]] * values[pairs[1]])

    serial = np.maximum(serial, _LEAST_VARIANCE)
    freedom = np.maximum(1 / serial - 1, 1)
    squared = estimate**2 / serial
    skewness, excess = abs(product(margins.skewness)) * np.sqrt(serial), product(margins.kurtosis - 3) * serial
    spread = np.sqrt(product(margins.kurtosis - 1))
    # A real correlation makes large values coincide by itself, which its own (1 − r²) allows for already.
    coincidence = np.where(gaussian, 1, coincidence / (1 + 2 * (estimate**2 - np.minimum(serial, estimate**2))))

    known = ~np.isnan(coincidence + serial)
    shared = (coincidence[known] - 1).sum() / max(spread[known].sum(), 1e-300)  # the correlation between squares
    usual = np.maximum(1 + shared * spread, np.minimum(coincidence, 1))
    beyond = np.maximum(coincidence - usual, 1e-300)
    certain = beyond - np.minimum(beyond, _CHANCE * spread * np.sqrt(serial)) ** 2 / beyond
    # Far out, a few large products make the estimate (the Cornish–Fisher term), if this pair has such products.
    far = np.minimum(excess * np.maximum(squared / usual - _FAR, 0) / 12 * usual, beyond)
    variance = usual + np.maximum(certain, far)

    # A perfect fit that rests on a few large products, such as one shared event, leaves doubt all the same.
    unexplained = np.maximum(1 - estimate**2 * usual / variance, np.maximum((variance - 1) * serial, _LEAST_VARIANCE))
    p_value = _both_tails(np.sqrt(freedom * estimate**2 / variance / unexplained), skewness / variance**1.5, freedom)
    error = (1 - estimate**2) * np.sqrt(serial * (usual + certain))
    return p_value, error


def hidden_inflation(squared: Array, freedom: float, conditioned: float) -> tuple[float, Array]:
    """Return how much more the bulk of the scores varies than it should: an empirical null (Efron 2004).

    Confounds that were removed from filtered rows show in nothing else. So do many weak real correlations, and the
    factor is therefore held to what confounds can do to an estimate that seems to have `freedom` degrees of freedom,
    after `conditioned` other variables took theirs.

    The second result is the factor for each pair. It counts that pair in the bulk, as its own null hypothesis says.
    Otherwise a few pairs could make one of them look large by being small.
    """
    most = max(freedom / max(freedom - _MOST_HIDDEN * (freedom + conditioned), _LEAST_FREEDOM), 1)
    inflation = 1.0
    for _ in range(_ROUNDS):
        bulk = squared < _REAL**2 * inflation
        total, count = squared[bulk].sum() / _kept(freedom / inflation), np.count_nonzero(bulk)
        inflation = float(np.clip(total / max(count, 1), 1, most))
    return inflation, np.where(bulk, inflation, np.fmin((total + squared) / (count + 1), most).clip(1))


def _kept(freedom: float) -> float:
    """Return the share of its variance that a chance correlation keeps when it is cut at `_REAL` standard errors."""
    shape, cut = max(freedom - 1, 1) / 2, min(_REAL**2 / freedom, 1)
    return float(special.betainc(1.5, shape, cut) / special.betainc(0.5, shape, cut))


def _both_tails(size: Array, skewness: Array, freedom: Array) -> Array:
    """Return the chance of a score at least this large, of either sign."""
    skewness = np.where(skewed := skewness > _LEAST_SKEWNESS, skewness, 0)
    long = special.stdtr(freedom, -_unskewed(size, skewness))
    short = long.copy()
    short[skewed] = special.stdtr(freedom[skewed], -_unskewed(size[skewed], -skewness[skewed]))
    return np.minimum(long + short, 1)


def _unskewed(score: Array, skewness: Array) -> Array:
    """Return the normal score of a standardised gamma variable (Wilson and Hilferty 1931)."""
    root = np.cbrt(1 + skewness * score / 2)
    return 3 * score / (1 + root + root**2) + skewness / 6
