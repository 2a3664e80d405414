"""The noise levels, floors and grids of penalties that several families share."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.base import Moments

_NUGGET = 1e-7  # of a variance: far below sampling error, and enough for a stable inverse in double precision
_LEAST_TOP = 1e-3  # of the least variance; keeps a grid of penalties positive where S is diagonal
_MOST_FLOOR = 0.25  # with very few rows, a higher floor would erase the correlations


def floored(residual_variances: Array, variances: Array) -> Array:
    """Return residual variances with a tiny nugget, so that duplicate columns leave an invertible estimate."""
    return np.maximum(residual_variances, 0) + _NUGGET * variances


def universal_threshold(moments: Moments) -> float:
    """Return √(log p / n), the order of the largest chance correlation."""
    return float(np.sqrt(np.log(moments.size + 1) / moments.n_effective))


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
