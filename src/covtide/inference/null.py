"""P-values of correlations between columns that are skewed or heavy-tailed.

If two columns are independent, the cumulants of their correlation are products of their own, as in a permutation
test. If they are only uncorrelated, as when they share their volatility, the variance is larger by the factor
mean(x²y²), their cokurtosis. Its estimate is noisy, and for skewed columns is too low just when their correlation is
negative. So it is pooled over all pairs, and a pair's own excess is added only where it is significant.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from covtide.compute.arrays import Array
from covtide.compute.tasks import run_here
from covtide.inference.sampling import BLOCK_CELLS

_NOISE_SCORE = 4.0  # standard errors within which a pair's own cokurtosis is noise, which has a long tail
_LEAST_VARIANCE = 1e-16  # columns that vary in different runs have an estimate of zero, but for rounding
_MOST_CONFOUND_SHARE = 0.5  # confounds seldom take a larger share of the degrees of freedom that a filter leaves
_LEAST_DOF = 2.0  # that a t-test can have
_ROUNDS = 2  # of re-estimating the null variance and its truncation; more would take in weak real edges
_TRUNCATION = 2.5  # standard errors at which the empirical null is truncated, since larger estimates may be real
_LEAST_SKEWNESS = 0.005  # below this, its effects on the two tails cancel to 2% at six standard errors
_FAR_TAIL = special.chdtri(1, 0.01)  # the squared score up to which variance and skewness describe the null well enough


@dataclass(frozen=True, eq=False)
class Margins:
    """The skewness and kurtosis of each column."""

    skewness: Array
    kurtosis: Array

    @classmethod
    def of(cls, rows: Array, counts: Array | int) -> "Margins":
        """For centred columns with so many observed cells, and zeros for missing values."""
        squares = np.square(rows)
        variances = np.maximum(squares.sum(axis=0) / counts, 1e-100)
        third, fourth = (np.einsum("tj,tj->j", squares, other) / counts for other in (rows, squares))
        return cls(third / variances**1.5, np.maximum(fourth / variances**2, 1))


@dataclass(frozen=True, eq=False)
class Associations:
    """p × p tables, or their first rows, to be read above the diagonal, with NaN where nothing is known."""

    estimate: Array
    gaussian_variance: Array  # times the cokurtosis, about the variance of an estimate whose true value is zero
    cokurtosis: Array
    margins: Margins
    exact: Array  # for each column, whether the plain t-test is exact
    method: str
    n_factors: int = 0
    n_conditioned: float = 0.0  # the variables and factors that a pair is conditioned on, on average

    @property
    def pairs(self) -> tuple[Array, ...]:
        """The positions above the diagonal."""
        return np.triu_indices(len(self.estimate), 1, self.estimate.shape[1])


def pair_statistics(found: Associations, pairs: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    """Return the estimate, its two-sided p-value and its standard error, for each of the `pairs`."""
    results = np.empty((3, len(pairs[0])))
    parts = [slice(start, start + BLOCK_CELLS) for start in range(0, len(pairs[0]), BLOCK_CELLS)]

    def totals(part: slice) -> tuple[float, float]:
        terms = _terms(found, (pairs[0][part], pairs[1][part]))
        known = ~np.isnan(terms.cokurtosis + terms.base)
        return (terms.cokurtosis[known] - 1).sum(), terms.spread[known].sum()

    def fill(part: slice, shared: float) -> None:
        results[:, part] = _tested(_terms(found, (pairs[0][part], pairs[1][part])), shared)

    excess, spread = np.reshape(run_here(totals, parts), (-1, 2)).sum(axis=0)
    run_here(fill, parts, excess / max(spread, 1e-300))
    return results[0], results[1], results[2]


class _Terms(NamedTuple):
    """What the null distribution of each of some pairs depends on."""

    estimate: Array
    base: Array  # the Gaussian variance
    skewness: Array
    excess: Array  # kurtosis
    spread: Array  # the product of the standard deviations of the squares
    cokurtosis: Array


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _terms(found: Associations, pairs: tuple[Array, Array]) -> _Terms:
    estimate, margins = found.estimate[pairs].clip(-1, 1), found.margins
    gaussian = found.exact[pairs[0]] | found.exact[pairs[1]]

    def product(values: Array) -> Array:
        return np.where(gaussian, 0, values[pairs[0]] * values[pairs[1]])

    base = np.maximum(found.gaussian_variance[pairs], _LEAST_VARIANCE)
    skewness, excess = abs(product(margins.skewness)) * np.sqrt(base), product(margins.kurtosis - 3) * base
    spread = np.sqrt(product(margins.kurtosis - 1))
    # A correlation r alone gives Gaussian columns a cokurtosis of 1 + 2r², which is divided out.
    cokurtosis = np.where(gaussian, 1, found.cokurtosis[pairs] / (1 + 2 * np.maximum(estimate**2 - base, 0)))
    return _Terms(estimate, base, skewness, excess, spread, cokurtosis)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _tested(terms: _Terms, shared: float) -> tuple[Array, Array, Array]:
    """Like `pair_statistics`, given the correlation between squares that all pairs have `shared`."""
    estimate, base, skewness, excess, spread, cokurtosis = terms
    dof, squared = np.maximum(1 / base - 1, 1), estimate**2 / base
    pooled = np.maximum(1 + shared * spread, np.minimum(cokurtosis, 1))
    surplus = np.maximum(cokurtosis - pooled, 1e-300)
    significant = surplus - np.minimum(surplus, _NOISE_SCORE * spread * np.sqrt(base)) ** 2 / surplus
    # The Cornish–Fisher term for kurtosis widens the far tail, by no more than this pair's excess cokurtosis.
    far = np.minimum(excess * np.maximum(squared / pooled - _FAR_TAIL, 0) / 12 * pooled, surplus)
    variance = pooled + np.maximum(significant, far)

    # A correlation near 1 that rests on a few large products, such as one shared event, keeps a residual variance.
    unexplained = np.maximum(1 - estimate**2 * pooled / variance, np.maximum((variance - 1) * base, _LEAST_VARIANCE))
    p_value = _both_tails(np.sqrt(dof * estimate**2 / variance / unexplained), skewness / variance**1.5, dof)
    error = (1 - estimate**2) * np.sqrt(base * (pooled + significant))
    return estimate, p_value, error


def empirical_null(squared: Array, dof: float, conditioned: float) -> tuple[float, Array]:
    """Return the variance of the central scores, an empirical null (Efron 2004).

    Confounds that were removed from filtered rows can be detected only this way. Many weak real correlations also raise
    the variance, so it is capped at what confounds can do to an estimate with `dof` nominal degrees of freedom, after
    conditioning on `conditioned` variables.

    The second result is the factor for each pair. It counts that pair in the bulk, as its own null hypothesis says.
    Otherwise a few pairs could make one of them look large by being small.
    """
    most = max(dof / max(dof - _MOST_CONFOUND_SHARE * (dof + conditioned), _LEAST_DOF), 1)
    inflation = 1.0
    for _ in range(_ROUNDS):
        bulk = squared < _TRUNCATION**2 * inflation
        total, count = squared[bulk].sum() / _truncated_variance(dof / inflation), np.count_nonzero(bulk)
        inflation = float(np.clip(total / max(count, 1), 1, most))
    return inflation, np.where(bulk, inflation, np.fmin((total + squared) / (count + 1), most).clip(1))


def _truncated_variance(dof: float) -> float:
    """Return the share of its variance that a null correlation keeps when it is truncated."""
    shape, cut = max(dof - 1, 1) / 2, min(_TRUNCATION**2 / dof, 1)
    return float(special.betainc(1.5, shape, cut) / special.betainc(0.5, shape, cut))


def _both_tails(size: Array, skewness: Array, dof: Array) -> Array:
    """Return the chance of a score at least this large, of either sign."""
    skewness = np.where(skewed := skewness > _LEAST_SKEWNESS, skewness, 0)
    long = special.stdtr(dof, -_normal_score(size, skewness))
    short = long.copy()
    short[skewed] = special.stdtr(dof[skewed], -_normal_score(size[skewed], -skewness[skewed]))
    return np.minimum(long + short, 1)


def _normal_score(score: Array, skewness: Array) -> Array:
    """Return the normal score of a standardised gamma variable (Wilson and Hilferty 1931)."""
    root = np.cbrt(1 + skewness * score / 2)
    return 3 * score / (1 + root + root**2) + skewness / 6
