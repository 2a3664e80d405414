"""A walk-forward test of minimum-variance portfolios."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from covtide.applications.estimates import fit_covariance, matrix_of, whole_number
from covtide.applications.portfolios.weights import describe_excluded, optimal_weights
from covtide.compute.arrays import Array
from covtide.compute.tasks import run
from covtide.data.containers import is_time, unpack
from covtide.data.inactive import FROZEN, STOPPED, inactive
from covtide.data.rounding import varies
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import ingest
from covtide.moments.columns import read
from covtide.preprocess.nonstationarity import are_prices

_RECENT = 5  # an asset with no return in this many rows has stopped trading
_HISTORY_DIVISOR = 4  # by default an asset needs a quarter of the window, so that new listings soon count


@dataclass(frozen=True, eq=False)
class Backtest:
    """The result of ``backtest``.

    The first three attributes are pandas objects if the returns had labels, and otherwise arrays.

    Attributes
    ----------
    returns : Series or ndarray of shape (n − window,)
        The portfolio's return in each row after the first window.
    weights : DataFrame or ndarray of shape (rebalancings, p)
        The weights, labelled by the first row for which they were held.
    trades : Series or ndarray of shape (rebalancings − 1,)
        The sum of the absolute changes of weight at each rebalancing after the first.
    excluded : DataFrame
        The ``time``, ``asset`` and ``reason``, for each inactive asset at each rebalancing.
    volatility : float
        The standard deviation of ``returns``, per period.
    turnover : float
        The mean of ``trades``.

    See Also
    --------
    covtide.backtest : Makes this result.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> ct.backtest(np.random.default_rng(0).normal(0, 0.01, (100, 5)), None, window=60).turnover
    0.0
    """

    returns: Any
    weights: Any
    trades: Any
    excluded: pd.DataFrame | None = None

    @property
    def volatility(self) -> float:
        """The standard deviation of the returns, per period."""
        return float(np.std(np.asarray(self.returns), ddof=min(1, len(self.returns) - 1)))

    @property
    def turnover(self) -> float:
        """The mean of ``trades``."""
        return float(np.mean(self.trades)) if len(self.trades) else 0.0


def backtest(
    returns: Any,
    estimator: Any,
    window: int = 252,
    step: int = 21,
    *,
    long_only: bool = False,
    min_history: int | None = None,
) -> Backtest:
    """Test minimum-variance portfolios by walking forward through the returns.

    It fits on the last ``window`` rows, holds the weights for ``step`` rows, and repeats. Every choice, including which
    assets to hold, is made from the window alone. A held asset earns nothing in a row where its return is missing, and
    with no asset to hold the portfolio is in cash. Trading costs are not charged.

    Parameters
    ----------
    returns : array-like, DataFrame or DataArray of shape (n, p)
        Returns, not prices. NaN marks an asset that is not listed.
    estimator : estimator or None
        The covariance estimator, of which a copy is fitted to each window. None gives equal weights.
    window : int, default=252
        The number of rows in each fit.
    step : int, default=21
        The number of rows between rebalancings.
    long_only : bool, default=False
        Allow no negative weight.
    min_history : int, optional
        The returns that an asset needs in the window to be held; by default a quarter of it, or all of it for an
        estimator that takes no missing values. It also needs one in the last five rows.

    Returns
    -------
    Backtest
        The ``returns``, ``weights``, ``trades``, ``excluded`` assets, ``volatility`` and ``turnover``.

    Warns
    -----
    UserWarning
        Names the assets that were not held because they stopped trading, had a frozen price or were nearly riskless.

    See Also
    --------
    covtide.minimum_variance : The weights for one fit.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> returns = np.random.default_rng(0).normal(0, 0.01, (100, 5))
    >>> result = ct.backtest(returns, ct.ShrinkageCovariance(), window=60, step=20)
    >>> result.returns.shape, result.weights.shape
    ((40,), (2, 5))
    """
    frame, labelled, resolution = _returns_frame(returns)
    n = len(frame)
    whole_number("window", window, 2, n - 1, f", since there are {n} rows and one must be left to test on")
    whole_number("step", step, 1)
    takes_gaps = not isinstance(estimator, BaseEstimator) or get_tags(estimator).input_tags.allow_nan
    least = (max(2, window // _HISTORY_DIVISOR) if takes_gaps else window) if min_history is None else min_history
    whole_number("min_history", least, 2, window)

    windows = [frame.iloc[start - window : start] for start in range(window, n, step)]
    chosen = run(_rebalance, windows, estimator, least, long_only, resolution, label="Walking forward")
    weights, reasons = np.array([each for each, _ in chosen]), [each for _, each in chosen]
    days = frame.index[window::step]
    records = [(day, frame.columns[j], why) for day, each in zip(days, reasons, strict=True) for j, why in each.items()]
    excluded = pd.DataFrame(records, columns=["time", "asset", "reason"])
    if not weights.any():
        raise ValueError(f"No asset ever has {least} varying returns in a window. Lower min_history.")
    if records:
        warnings.warn(f"Not held at times: {describe_excluded(excluded['asset'], excluded['reason'])}.", stacklevel=2)
    held = weights[np.arange(n - window) // step]
    earned = np.nansum(frame.to_numpy()[window:] * held, axis=1)
    trades = np.abs(np.diff(weights, axis=0)).sum(axis=1)
    if not labelled:
        return Backtest(earned, weights, trades, excluded)
    return Backtest(
        pd.Series(earned, frame.index[window:], name="return"),
        pd.DataFrame(weights, days, frame.columns),
        pd.Series(trades, days[1:], name="traded"),
        excluded,
    )


def _returns_frame(returns: Any) -> tuple[pd.DataFrame, bool, float]:
    """Return checked returns in time order, whether they came with labels, and their resolution."""
    table = ingest(returns)
    layout, values = table.layout, read(unpack(returns).values)[table.order]
    if layout.grid is not None:
        values = values[:, layout.grid.cells]
    if np.nanmin(values) > 0 and are_prices(table.series):
        raise ValueError('These look like prices, not returns. Convert them with covtide.transform(X, "returns").')
    warn_if_nonstationary(table)
    labelled = layout.columns is not None or layout.grid is not None
    return pd.DataFrame(values, table.index, layout.names()), labelled, table.source.resolution


def _rebalance(
    past: pd.DataFrame, estimator: Any, least: int, long_only: bool, resolution: float
) -> tuple[Array, dict[int, str]]:
    """Return the weights that one window calls for, and why assets are inactive. It cannot look ahead."""
    values = past.to_numpy()
    listed = ~np.isnan(values)
    enough, recent = listed.sum(axis=0) >= least, listed[-_RECENT:].any(axis=0)
    eligible = enough & recent & varies(values, resolution)
    reasons = {int(j): FROZEN for j in np.flatnonzero(enough & ~eligible)}
    reasons |= {int(j): STOPPED for j in np.flatnonzero(listed.any(axis=0) & ~recent)}
    candidates = np.flatnonzero(eligible)
    reasons |= {int(candidates[j]): why for j, why in inactive(values[:, candidates]).items()}
    eligible[list(reasons)] = False
    weights = np.zeros(len(eligible))
    if estimator is None or eligible.sum() < 2:
        weights[eligible] = 1 / max(1, eligible.sum())
        return weights, reasons
    # Blanking the others keeps the columns in place, for an estimator that has a setting for each.
    index = past.index if is_time(past.index) else None
    table = ingest(pd.DataFrame(np.where(eligible, values, np.nan), index, past.columns))
    # Likelihood scores the precision in every direction, and lets BestCovariance drop weak candidates early.
    fitted = fit_covariance(estimator, table, "likelihood")
    weights[eligible] = optimal_weights(matrix_of(fitted), long_only)
    return weights, reasons
