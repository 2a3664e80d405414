"""A walk-forward test of minimum-variance portfolios."""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.applications.portfolios.calibration import calibrated
from covtide.applications.portfolios.results import Backtest
from covtide.applications.portfolios.weights import describe_excluded, optimal_weights
from covtide.compute.arrays import Array
from covtide.compute.tasks import run
from covtide.data.containers import is_time, unpack
from covtide.data.inactive import FROZEN, STOPPED, inactive
from covtide.data.rounding import varies
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import ingest
from covtide.estimators.parameters import one_of, whole_number
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal
from covtide.matrices.low_rank import LowRank
from covtide.moments.columns import mean_observed, read
from covtide.preprocess.nonstationarity import are_prices
from covtide.solvers.errors import ConvergenceError

_RECENT = 5  # an asset with no return in this many rows has stopped trading
_HISTORY_DIVISOR = 4  # by default an asset needs a quarter of the window, so that new listings soon count
_TRIAL_DIVISOR = 4  # the trial run holds out a quarter of the first window: enough errors, from a nearly full fit
_MOST_BELOW_TOTAL_LOSS = 0.002  # of the returns; a few log returns are below −1, at splits and failures


@dataclass(frozen=True)
class _Rules:
    """How to choose and hold the weights. An asset needs `least` returns in the window."""

    estimator: Any
    least: int
    long_only: bool
    drift: bool
    resolution: float


@dataclass(frozen=True, eq=False)
class _Holding:
    """One holding period: the weights at its start and end, and each row's return and nominal volatility."""

    bought: Array
    final: Array
    returns: Array
    nominal: Array
    reasons: dict[int, str]


def backtest(
    returns: Any,
    estimator: Any,
    window: int = 252,
    step: int = 21,
    *,
    long_only: bool = False,
    min_history: int | None = None,
    cost: float = 0.0,
    drift: bool | str = "auto",
) -> Backtest:
    """Test minimum-variance portfolios by walking forward through the returns.

    It fits on the last ``window`` rows, holds the weights for ``step`` rows, and repeats. Every choice, including which
    assets to hold, is made from the window alone. A held asset earns nothing in a row where its return is missing, and
    with no asset to hold the portfolio is in cash.

    Each row's risk is predicted from earlier rows alone: the estimate's own figure, times a factor learnt from the
    portfolio's earlier errors. The first errors come from a trial run over the last quarter of the first window.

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
    cost : float, default=0.0
        The cost of trading one unit of weight, in the units of the returns: 0.001 is ten basis points. It is taken from
        the first return after each rebalancing. The first purchase is free.
    drift : "auto" or bool, default="auto"
        Let the weights move with prices between rebalancings, which takes the returns as simple ones and as fractions.
        False restores the weights in every row, at no cost. "auto" is True unless returns below −1 are common in the
        first window, as they are in percentages.

    Returns
    -------
    Backtest
        The ``returns``, ``weights`` and ``trades``, the ``predicted`` volatility and loss ``limits``, and summaries of
        them: ``volatility``, ``turnover``, ``bias`` and ``breaches``.

    Warns
    -----
    UserWarning
        Names the assets that were not held because they stopped trading, had a frozen price or were nearly riskless.
        Also if the weights cannot drift.

    See Also
    --------
    covtide.minimum_variance : The weights for one fit.
    covtide.risk : Each asset's contribution to a portfolio's risk.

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

    if isinstance(cost, bool) or not isinstance(cost, Real) or not 0 <= cost < np.inf:
        raise ValueError(f"cost must be a number from 0, such as 0.001 for ten basis points; got {cost!r}.")
    rules = _Rules(estimator, least, long_only, _drifts(drift, frame.to_numpy()[:window]), resolution)

    periods = [
        (frame.iloc[start - window : start], frame.iloc[start : start + step]) for start in range(window, n, step)
    ]
    holdings = run(_hold, periods, rules, label="Walking forward")
    weights, days = np.array([each.bought for each in holdings]), frame.index[window::step]
    records = [
        (day, frame.columns[j], why)
        for day, each in zip(days, holdings, strict=True)
        for j, why in each.reasons.items()
    ]
    excluded = pd.DataFrame(records, columns=["time", "asset", "reason"])
    if not weights.any():
        raise ValueError(f"No asset ever has {least} varying returns in a window. Lower min_history.")
    if records:
        warnings.warn(f"Not held at times: {describe_excluded(excluded['asset'], excluded['reason'])}.", stacklevel=2)
    trades = np.abs(weights[1:] - np.array([each.final for each in holdings])[:-1]).sum(axis=1)

    holdings = [*_trial(frame.iloc[:window], rules), *holdings]
    earned, nominal = (np.concatenate([getattr(each, name) for each in holdings]) for name in ("returns", "nominal"))
    earned, nominal, predicted, limits = (
        each[window - n :] for each in (earned, nominal, *calibrated(earned, nominal))
    )
    earned[step::step] -= cost * trades
    rows = {"return": earned, "predicted": predicted, "nominal": nominal, "limit": limits}
    if not labelled:
        return Backtest(earned, weights, trades, excluded, predicted, nominal, limits)
    net, *risks = (pd.Series(values, frame.index[window:], name=name) for name, values in rows.items())
    traded = pd.Series(trades, days[1:], name="traded")
    return Backtest(net, pd.DataFrame(weights, days, frame.columns), traded, excluded, *risks)


def _drifts(drift: Any, first: Array) -> bool:
    """Whether weights drift. That needs returns as fractions, which "auto" judges from the `first` window."""
    if one_of("drift", drift, ("auto", True, False)) != "auto":
        return bool(drift)
    if np.count_nonzero(first < -1) <= _MOST_BELOW_TOTAL_LOSS * np.count_nonzero(~np.isnan(first)):
        return True
    warnings.warn(
        "Many returns are below −1, so they are not fractions, and the weights are held fixed between rebalancings. "
        "Divide percentages by 100 to let them drift, or pass drift=False.",
        stacklevel=3,
    )
    return False


def _trial(first: pd.DataFrame, rules: _Rules) -> list[_Holding]:
    """Return a holding period inside the first window, whose errors calibrate the first predictions.

    There is none if the estimator needs the whole window, on which it has succeeded already.
    """
    start = len(first) - len(first) // _TRIAL_DIVISOR
    if start < len(first):
        with suppress(ValueError, ArithmeticError, ConvergenceError):
            return [_hold((first.iloc[:start], first.iloc[start:]), replace(rules, least=min(rules.least, start)))]
    return []


def _hold(period: tuple[pd.DataFrame, pd.DataFrame], rules: _Rules) -> _Holding:
    """Choose weights from the first frame, and hold them through the second."""
    past, later = period[0], np.nan_to_num(period[1].to_numpy())
    eligible, reasons = _eligible(past.to_numpy(), rules)
    held, (weights, matrix) = np.zeros((len(later) + 1, len(eligible))), _choose(past, eligible, rules)
    held[:, eligible] = weights
    for row, returns in enumerate(later if rules.drift else ()):
        values = held[row] * np.maximum(1 + returns, 0)
        if (total := values.sum()) > 0:  # a portfolio that has lost everything starts again
            held[row + 1] = values / total
    positions = held[:-1, eligible].T
    nominal = np.sqrt(np.maximum((positions * matrix.dot(positions)).sum(axis=0), 0))
    return _Holding(held[0], held[-1], (held[:-1] * later).sum(axis=1), nominal, reasons)


def _returns_frame(returns: Any) -> tuple[pd.DataFrame, bool, float]:
    """Return checked returns in time order, whether they came with labels, and their resolution."""
    table = ingest(returns)
    layout, values = table.layout, read(unpack(returns).values)[table.order]
    if layout.grid is not None:
        values = values[:, layout.grid.cells]
    if np.nanmin(values) > 0 and are_prices(table.series):
        raise ValueError('These look like prices, not returns. Convert them with covtide.transform(X, "returns").')
    warn_if_nonstationary(table)
    labelled = layout.is_labelled
    return pd.DataFrame(values, table.index, layout.names()), labelled, table.source.resolution


def _eligible(values: Array, rules: _Rules) -> tuple[Array, dict[int, str]]:
    """Return which assets a window allows, and why the inactive ones are not held."""
    listed = ~np.isnan(values)
    enough, recent = listed.sum(axis=0) >= rules.least, listed[-_RECENT:].any(axis=0)
    eligible = enough & recent & varies(values, rules.resolution)
    reasons = {int(j): FROZEN for j in np.flatnonzero(enough & ~eligible)}
    reasons |= {int(j): STOPPED for j in np.flatnonzero(listed.any(axis=0) & ~recent)}
    candidates = np.flatnonzero(eligible)
    reasons |= {int(candidates[j]): why for j, why in inactive(values[:, candidates]).items()}
    eligible[list(reasons)] = False
    return eligible, reasons


def _choose(past: pd.DataFrame, eligible: Array, rules: _Rules) -> tuple[Array, Matrix]:
    """Return the weights and the covariance of the eligible assets. It cannot look ahead."""
    values, count = past.to_numpy(), int(eligible.sum())
    if rules.estimator is None or count < 2:
        rows = np.nan_to_num(values[:, eligible] - mean_observed(values[:, eligible]))
        return np.ones(count) / max(1, count), LowRank(rows.T / len(rows) ** 0.5, Diagonal(np.zeros(count)))
    # Blanking the others keeps the columns in place, for an estimator that has a setting for each.
    index = past.index if is_time(past.index) else None
    table = ingest(pd.DataFrame(np.where(eligible, values, np.nan), index, past.columns))
    # Likelihood scores the precision in every direction, and lets BestCovariance drop weak candidates early.
    matrix = matrix_of(fit_covariance(rules.estimator, table, "likelihood"))
    return optimal_weights(matrix, rules.long_only), matrix
