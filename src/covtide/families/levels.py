"""The noise levels, floors and grids of penalties that several families share."""

import numpy as np
from scipy import special

from covtide.compute.arrays import Array
from covtide.moments.base import Moments

_NUGGET = 1e-7  # of a variance: far below sampling error, and enough for a stable inverse in double precision
_LEAST_TOP = 1e-3  # of the least variance; keeps a grid of penalties positive where S is diagonal
_FALSE_LINKS = 4  # for each variable, about as many as a tuned graph has; weaker edges are lost in any case
_PERCOLATION = 2.2  # times log(p) / n: a little above the square of the largest chance correlation in a row of S
MOST_LEVEL = 0.9  # a correlation; with very few rows the formulas would exceed 1
_MOST_FLOOR = 0.25  # with very few rows, a higher floor would erase the correlations


def floored(residual_variances: Array, variances: Array) -> Array:
    """Return residual variances with a tiny nugget, so that duplicate columns leave an invertible estimate."""
    return np.maximum(residual_variances, 0) + _NUGGET * variances


def universal_threshold(moments: Moments) -> float:
    """Return √(log p / n), the order of the largest chance correlation."""
    return float(np.sqrt(np.log(moments.size + 1) / moments.n_effective))


def chance_level(size: int) -> float:
    """Return the standard errors that chance gives to a few entries in each row of S."""
    return float(-special.ndtri(min(_FALSE_LINKS / size, 0.5) / 2))


def percolation_errors(size: int) -> float:
    """Return the standard errors below which chance correlations join all variables in one component."""
    return float(np.sqrt(_PERCOLATION * np.log(size)))


def percolation_level(moments: Moments) -> float:
    """Return the same as a penalty."""
    chance = min(MOST_LEVEL, percolation_errors(moments.size) / np.sqrt(moments.n_effective))
    return float(chance * np.quantile(moments.variances, 0.9))


def equivalent_share(size: int, sampled: int) -> float:
    """Return the share of the rows with which `sampled` variables have as many false edges each as `size` have."""
    return (chance_level(sampled) / chance_level(size)) ** 2


def eigenvalue_floor(moments: Moments) -> float:
    """Return the standard error of a correlation. No smaller eigenvalue of a thresholded or banded S means anything."""
    return min(_MOST_FLOOR, moments.n_effective**-0.5)


def largest_covariance(moments: Moments, found: float | None = None) -> float:
    """Return the least penalty that leaves no edge. Where S is not formed, give the largest covariance `found`."""
    found = np.abs(moments.dense - np.diag(moments.variances)).max() if found is None else found
    return float(max(found, _LEAST_TOP * moments.variances.min()))


def penalty_grid(moments: Moments, top: float, ratio: float, depth: float) -> list[float]:
    """Return penalties that fall from `top` by a `ratio`, to `depth` times the lesser of it and a typical variance."""
    least = depth * min(top, np.median(moments.variances))
    return (top * ratio ** np.arange(np.log(least / top) / np.log(ratio))).tolist()
