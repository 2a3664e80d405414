"""The result of a backtest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Backtest:
    """The result of ``backtest``.

    Those with a shape are pandas objects if the returns had labels, and otherwise arrays. A result that was saved by
    covtide 0.1.0 has no predictions: they are None, and ``bias`` and ``breaches`` are NaN.

    Attributes
    ----------
    returns : Series or ndarray of shape (n − window,)
        The portfolio's return in each row after the first window, less costs.
    weights : DataFrame or ndarray of shape (rebalancings, p)
        The weights that were bought, labelled by the first row for which they were held.
    trades : Series or ndarray of shape (rebalancings − 1,)
        The sum of the absolute changes of weight at each rebalancing after the first.
    excluded : DataFrame
        The ``time``, ``asset`` and ``reason``, for each inactive asset at each rebalancing.
    predicted : Series or ndarray of shape (n − window,)
        The volatility of each row's return, as predicted from the rows before it.
    nominal : Series or ndarray of shape (n − window,)
        The volatility that the estimate itself gives to the weights held, which is too low for optimised weights.
    limits : Series or ndarray of shape (n − window,)
        The 99% loss limit (value at risk) of each row, as a positive number.
    volatility : float
        The standard deviation of ``returns``, per period.
    turnover : float
        The mean of ``trades``.
    bias : float
        Realised over predicted volatility: the standard deviation of ``returns / predicted``. It should be near 1.
    breaches : float
        The share of the rows whose loss was beyond its limit. It should be near 0.01.

    See Also
    --------
    covtide.backtest : Makes this result.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> result = ct.backtest(np.random.default_rng(0).normal(0, 0.01, (2000, 5)), None)
    >>> round(result.bias, 1), round(result.breaches, 2)
    (1.0, 0.01)
    """

    returns: Any
    weights: Any
    trades: Any
    excluded: pd.DataFrame | None = None
    predicted: Any = None
    nominal: Any = None
    limits: Any = None

    @property
    def volatility(self) -> float:
        """The standard deviation of the returns, per period."""
        return float(np.std(np.asarray(self.returns), ddof=min(1, len(self.returns) - 1)))

    @property
    def turnover(self) -> float:
        """The mean of ``trades``."""
        return float(np.mean(self.trades)) if len(self.trades) else 0.0

    @property
    def bias(self) -> float:
        """The standard deviation of the returns over their predicted volatilities."""
        return float(self._over(self.predicted).std())

    @property
    def breaches(self) -> float:
        """The share of the rows whose loss was beyond its limit."""
        return float((self._over(self.limits) < -1).mean())

    def _over(self, scales: Any) -> pd.Series:
        """Return the returns over their scales, without the rows that were spent in cash."""
        if scales is None:
            return pd.Series(dtype=float)
        invested = np.asarray(scales) > 0
        return pd.Series(np.asarray(self.returns)[invested] / np.asarray(scales)[invested])
