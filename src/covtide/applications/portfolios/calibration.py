"""Forecasts of a portfolio's risk, from how its earlier returns compared with what was expected of them.

An optimiser picks the directions in which an estimate errs low, so the estimate's own figure is too small.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from covtide.compute.arrays import Array

BREACH_RATE = 0.01  # of the loss limit
# In rows. Volatility has a part that fades within weeks and one that lasts for months (Engle and Lee 1999). The
# Gaussian loss of the forecasts is flat around these values.
_HALF_LIVES = 5, 120


def calibrated(returns: Array, nominal: Array) -> tuple[Array, Array]:
    """Return each row's predicted volatility and loss limit, from its `nominal` volatility and the rows before it.

    The variance is the nominal one times the mean of two exponential averages of (return / nominal)². The limit is a
    quantile of the earlier losses, each over its own prediction, and never less than the Gaussian one.
    """
    squares = _over(returns, nominal) ** 2
    # One error of 1 comes first, so that the nominal figure holds until there are others.
    earlier = squares.shift(1, fill_value=1.0)
    factor = sum(earlier.ewm(halflife=half_life, ignore_na=True).mean() for half_life in _HALF_LIVES) / len(_HALF_LIVES)
    predicted = nominal * np.sqrt(np.asarray(factor))
    quantile = _over(-returns, predicted).shift(1).expanding().quantile(1 - BREACH_RATE).to_numpy()
    return predicted, predicted * np.fmax(quantile, ndtri(1 - BREACH_RATE))


def _over(values: Array, scales: Array) -> pd.Series:
    """Return the ratios, with NaN where the portfolio was in cash."""
    return pd.Series(values / np.where(scales > 0, scales, np.nan))
