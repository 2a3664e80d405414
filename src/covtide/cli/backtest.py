"""`covtide backtest`."""

import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import covtide as ct
from covtide.cli.options import MACHINE, MODEL, OUTPUT, POSITIVE, READING, Flag, Machine, Output, Reading
from covtide.cli.terminal import say

Strategy = Literal[
    "best", "sample", "threshold", "taper", "shrinkage", "factor", "glasso", "clime", "cholesky", "ledoit-wolf",
    "equal", "time-varying", "time-varying-shrinkage", "time-varying-factor", "time-varying-glasso",
]  # fmt: skip
_TIME_VARYING = "time-varying"
_DEFAULT_METHODS: tuple[Strategy, ...] = ("best", "shrinkage", "ledoit-wolf", "sample", "equal")
_TRADING_DAYS = 252
_HOLIDAYS = 0.05  # the share by which a count of rows a year may differ from a conventional one


def backtest(
    file: Path,
    /,
    *,
    output: Output = OUTPUT,
    method: tuple[Strategy, ...] = (),
    window: int = _TRADING_DAYS,
    step: int = 21,
    long_only: Flag = False,
    cost: float = 0.0,
    fixed_weights: Flag = False,
    periods_per_year: Annotated[float | None, Parameter(validator=POSITIVE)] = None,
    reading: Reading = READING,
    machine: Machine = MACHINE,
) -> None:
    """Compare methods by the minimum-variance portfolios they would have held, walking forward through returns.

    Parameters
    ----------
    file
        Returns, or prices with --transform returns.
    method
        A method to compare; repeat it for more. By default: best, shrinkage, ledoit-wolf, sample and equal weights.
        The time-varying ones forecast the covariance of the next --step rows.
    window
        The past rows that each estimate is made from.
    step
        The rows for which each portfolio is held.
    long_only
        Allow no short positions.
    cost
        The cost of trading one unit of weight, in the units of the returns: 0.001 is ten basis points.
    fixed_weights
        Restore the weights in every row, at no cost, and do not let them drift with prices.
    periods_per_year
        For annualising; by default it is counted from the dates, or else 252.
    """
    import pandas as pd

    from covtide.cli.job import start
    from covtide.io.results.writing import write_table
    from covtide.io.wording import listing
    from covtide.matrices.base import NotDefiniteError

    if reading.groups is not None:
        raise ValueError("A backtest walks through one run of rows, so it has no use for --groups.")
    methods = list(dict.fromkeys(method or _DEFAULT_METHODS))
    if reading.independent and any(name.startswith(_TIME_VARYING) for name in methods):
        raise ValueError("A time-varying method follows rows in their order, so it has no use for --independent.")
    rules: dict[str, Any] = {"window": window, "step": step, "long_only": long_only, "cost": cost}
    outputs = [
        "comparison.csv",
        "returns.csv",
        "predicted.csv",
        "excluded.csv",
        *(f"weights_{name}.csv" for name in methods),
    ]
    with start("backtest", file, output, reading, machine, outputs) as job, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Not held")  # a note says so once, for all methods
        results, drift = {}, not fixed_weights and "auto"
        for name in methods:
            try:
                results[name] = ct.backtest(job.data, _estimator(name, reading.independent, step), drift=drift, **rules)
            except NotDefiniteError:
                if name == methods[-1] and not results:
                    raise
                job.notes.append(f"Left out {name}: its estimate is singular in a window, and so has no portfolio.")
        excluded = pd.concat([result.excluded for result in results.values()]).drop_duplicates()
        for reason, assets in excluded.groupby("reason")["asset"]:
            job.notes.append(f"Not held at times ({reason}): {listing(assets.unique().tolist())}.")
        returns = pd.DataFrame({name: result.returns for name, result in results.items()})
        periods = periods_per_year or _periods_per_year(returns.index)
        comparison = pd.DataFrame(
            {"method": name, "annual_volatility": each.volatility * periods**0.5}
            | {key: getattr(each, key) for key in ("volatility", "turnover", "bias", "breaches")}
            | {"annual_return": each.returns.mean() * periods}
            for name, each in results.items()
        ).sort_values("volatility")
        settings = rules | {"fixed_weights": fixed_weights, "periods_per_year": periods}
        job.summary |= {"method": list(results), "settings": settings, "comparison": comparison.to_dict("records")}
        say(f"Over {len(returns):,} rows, at {periods:.0f} a year, in the units of the returns:")
        say(comparison.to_string(index=False, float_format="{:.4g}".format))
        with job.writing() as folder:
            write_table(comparison, folder / "comparison.csv")
            write_table(returns, folder / "returns.csv", index=True)
            predicted = pd.DataFrame({name: result.predicted for name, result in results.items()})
            write_table(predicted, folder / "predicted.csv", index=True)
            if len(excluded):
                write_table(excluded, folder / "excluded.csv")
            for name, result in results.items():
                write_table(result.weights, folder / f"weights_{name}.csv", index=True)
            job.write_report("backtest_page", folder, results, comparison)


def _estimator(name: Strategy, independent: bool, step: int) -> Any:
    if name.startswith(_TIME_VARYING):
        inner = name.removeprefix(_TIME_VARYING).removeprefix("-")
        return ct.TimeVarying(MODEL.estimator(inner) if inner else None, horizon=step)
    if name == "ledoit-wolf":
        return ct.ShrinkageCovariance("linear", standardize=False, independent=True, robust=False)
    return None if name == "equal" else MODEL.estimator(name, independent)


def _periods_per_year(times: Any) -> float:
    if times.dtype.kind != "M" or len(times) < 2:
        return _TRADING_DAYS
    counted = (len(times) - 1) * 365.25 * 86400 / (times[-1] - times[0]).total_seconds()
    return next((n for n in (1, 4, 12, 52, _TRADING_DAYS, 365) if abs(counted / n - 1) < _HOLIDAYS), counted)
