"""Predicted risk, and forecasts for a horizon, on the FTSE and the 452 stocks."""

import warnings

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

import covtide as ct
from benchmarks import real
from benchmarks.harness import data_folder, row, target

PEERS: list[str] = []


def markets() -> dict[str, np.ndarray]:
    """Simple daily returns. A missing price stays at the last one."""
    prices = pd.read_csv(data_folder() / "ftse100_prices.csv.gz", index_col=0).ffill()
    return {"FTSE": prices.pct_change().to_numpy()[1:], "452 stocks": np.expm1(real.stock_returns())}


class ExponentialVolatilities(BaseEstimator):
    """Exponentially weighted variances, on the correlations of nonlinear shrinkage."""

    def __init__(self, half_life: float = 60) -> None:
        self.half_life = half_life

    def fit(self, X: np.ndarray) -> "ExponentialVolatilities":
        weights = 0.5 ** (np.arange(len(X))[::-1] / self.half_life)
        scales = np.sqrt(np.average((X - X.mean(axis=0)) ** 2, axis=0, weights=weights))
        self.covariance_ = ct.ShrinkageCovariance().fit(X).to_frame("correlation").to_numpy() * np.outer(scales, scales)
        return self


def _backtest(returns: np.ndarray, estimator: object, step: int):
    with warnings.catch_warnings(action="ignore"):
        return ct.backtest(returns, estimator, step=step)


def predicted_risk() -> None:
    """Realised over predicted volatility of minimum-variance portfolios, with a window of 252 days."""
    for market, returns in (markets() | {"452 stocks, with splits": np.expm1(real.stock_returns(False))}).items():
        for estimator, step in ((ct.ShrinkageCovariance(), 21), (ct.BestCovariance(), 63)):
            result, name = _backtest(returns, estimator, step), f"{market}, {type(estimator).__name__}"
            nominal, gaussian = result.returns / result.nominal, result.returns < -2.326 * result.predicted
            row(
                name,
                nominal=float(nominal.std()),
                bias=result.bias,
                breaches=100 * result.breaches,
                gaussian_breaches=float(100 * gaussian.mean()),
            )
            target(f"bias, {name}", result.bias, at_least=0.87, at_most=1.15)
            target(f"breaches in %, {name}", 100 * result.breaches, at_least=0.5, at_most=2)


def horizons(steps: tuple[int, ...] = (21, 63)) -> None:
    """Annual volatility in % of minimum-variance portfolios held for a horizon, with a window of 252 days."""
    for step in steps:
        for market, returns in markets().items():
            estimators = {"static": ct.ShrinkageCovariance()}
            estimators |= {f"half_life_{days}": ExponentialVolatilities(days) for days in (60, 120)}
            estimators |= {"covtide": ct.TimeVarying(ct.ShrinkageCovariance(), horizon=step)}
            found = {
                name: 100 * 252**0.5 * _backtest(returns, each, step).volatility for name, each in estimators.items()
            }
            row(name := f"{market}, {step} days", **found)
            target(f"over the best other, {name}", found.pop("covtide") / min(found.values()), at_most=1.01)


CASES = [predicted_risk, horizons]
