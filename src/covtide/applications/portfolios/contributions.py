"""A portfolio's volatility, and each asset's part in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from covtide.applications.estimates import latest, layout_for, matrix_of
from covtide.data.vectors import align_vectors, listed
from covtide.matrices.base import NotDefiniteError

_ROUNDING = 1e-10  # of the variance without diversification; a perfect hedge may come out this far below zero


@dataclass(frozen=True, eq=False)
class Risk:
    """The result of ``risk``. Vectors are Series if the assets or the weights had labels, and otherwise arrays.

    Attributes
    ----------
    volatility : float
        The standard deviation of the portfolio's return over one row.
    contributions : Series or ndarray of shape (p,)
        Each weight times its ``marginal``. They sum to ``volatility``, and a hedge has a negative one.
    marginal : Series or ndarray of shape (p,)
        The derivative of ``volatility`` with respect to each weight.

    See Also
    --------
    covtide.risk : Makes this result.

    Examples
    --------
    >>> import covtide as ct
    >>> ct.risk(ct.SampleCovariance().fit([[3, 4], [-3, 4], [3, -4], [-3, -4]]), [1, 1]).marginal.round(6)
    array([1.8, 3.2])
    """

    volatility: float
    contributions: Any
    marginal: Any


def risk(fitted: Any, weights: Any) -> Risk:
    """Return a portfolio's volatility under a fitted estimate, and each asset's contribution to it.

    The volatility is √(wᵀΣw). No p × p matrix is formed for a sparse or low-rank estimate.

    Parameters
    ----------
    fitted : estimator
        A fitted covariance estimator. ``TimeVarying`` gives its forecast.
    weights : array-like of shape (p,), Series or dict
        Weights or amounts of money, with any sum. Labels are matched to the assets, and one left out is not held.

    Returns
    -------
    Risk
        The ``volatility``, ``contributions`` and ``marginal`` risks.

    See Also
    --------
    covtide.backtest : Predicts the risk of an optimised portfolio.

    Notes
    -----
    For weights that were optimised on the same estimate, this figure is too low: the optimiser seeks out its errors.
    ``backtest`` measures by how much, as ``predicted / nominal``.

    Examples
    --------
    >>> import covtide as ct
    >>> result = ct.risk(ct.SampleCovariance().fit([[3, 4], [-3, 4], [3, -4], [-3, -4]]), [1, 1])
    >>> round(result.volatility, 6), result.contributions.round(6)
    (5.0, array([1.8, 3.2]))
    """
    fitted = latest(fitted)
    matrix = matrix_of(fitted)
    layout = layout_for(fitted, matrix.size)
    given = align_vectors(weights, layout, "weights", partial=True).like_fit()
    if given.values.ndim != 1:
        raise ValueError(f"weights must be one portfolio, of shape ({layout.size},); got {given.values.shape}.")
    if len(unknown := layout.unobserved[np.nan_to_num(given.values[layout.unobserved]) != 0]):
        raise ValueError(f"The fit saw no return of {listed(layout.names(unknown))}, so their weights must be 0.")
    covariances = matrix.dot(held := given.kept)
    variance = float(held @ covariances)
    if variance < 0 and variance < -_ROUNDING * (held**2 @ matrix.diagonal()):
        raise NotDefiniteError
    volatility = max(variance, 0.0) ** 0.5
    marginal = layout.expand(covariances / (volatility or np.inf))
    vectors = np.nan_to_num(given.values * marginal), marginal
    if given.kind == "array":
        return Risk(volatility, *vectors)
    return Risk(volatility, *(pd.Series(each, layout.names()) for each in vectors))
