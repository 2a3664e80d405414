"""Whether an estimate with no settings is the covariance of the rows: its variances and modes as well as its loss."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse.linalg import LinearOperator, eigsh

import covtide as ct
from benchmarks import peers, problems, real
from benchmarks.harness import geometric_mean, row, target
from covtide.norms import scorecard
from covtide.simulate import Problem

PEERS = ["scikit-learn"]
RATIOS = ["variance", "leading_mode", "average"]
QUICK = (
    ct.ShrinkageCovariance,
    ct.FactorCovariance,
    ct.CholeskyPrecision,
    ct.TaperedCovariance,
    ct.ThresholdedCovariance,
)
SLOW = (ct.BestCovariance, ct.GraphicalLasso, ct.Clime)
LOCAL = (ct.TaperedCovariance, ct.CholeskyPrecision)  # a taper and a band exclude a mode that spans all variables


def fit(estimator, rows, groups=None):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ct.OutlierWarning)
        warnings.simplefilter("ignore", ct.NonstationaryWarning)
        return estimator.fit(rows, groups=groups)


def mean_scorecards(make: Callable[[np.random.Generator], Problem], seeds: int) -> pd.DataFrame:
    """Return a column for covtide and for each peer. A peer is averaged over the seeds on which it does not crash."""
    cards = []
    for seed in range(seeds):
        problem = make(np.random.default_rng([seed, 2027]))
        estimates = peers.covariances(problem.rows, problem.groups)
        estimates["covtide"] = fit(ct.BestCovariance(coords=problem.coords), problem.rows, problem.groups).covariance_
        cards.append(pd.DataFrame({name: scorecard(each, problem.covariance) for name, each in estimates.items()}))
    return pd.concat(cards).groupby(level=0).mean()


def against_peers(makers: dict[str, Callable[[np.random.Generator], Problem]], seeds: int) -> float:
    """Check each problem's targets, and return the geometric mean of the best peer's Stein loss over covtide's."""
    gains = []
    for name, make in makers.items():
        cards = mean_scorecards(make, seeds)
        ours, sample, losses = cards.pop("covtide"), cards["sample"], cards.loc["stein"]
        gains.append(losses.min() / ours.stein)
        ratios = {ratio: f"{ours[ratio]:.2f}({sample[ratio]:.2f})" for ratio in RATIOS}
        row(name, covtide=ours.stein, **{losses.idxmin(): losses.min()}, **ratios)
        target(f"{name}, the best peer's Stein loss over ours", gains[-1], at_least=1)
        target(f"{name}, Frobenius error over the sample's", ours.frobenius / sample.frobenius, at_most=1.25)
        further_from_one = (ours[RATIOS] - 1).abs() > (sample[RATIOS] - 1).abs()
        departures = (ours[RATIOS] / sample[RATIOS] - 1).abs() * further_from_one
        target(f"{name}, departure of a ratio from the sample's", departures.max(), at_most=0.15)
    return geometric_mean(gains) if min(gains) > 0 else 0.0


def lifelike(seeds: int = 5, names: Iterable[str] = ct.simulate.LIFELIKE) -> None:
    """BestCovariance() and the best peer on simulate.lifelike, mean of five seeds; the sample's ratios in brackets."""
    gain = against_peers({name: partial(ct.simulate.lifelike, name) for name in names}, seeds)
    target("geometric mean of the best peer's Stein loss over ours", gain, at_least=3)


def further(seeds: int = 5) -> None:
    """The same on six more problems, written after the estimators were tuned."""
    row("geometric mean", ratio=against_peers({make.__name__: make for make in problems.FURTHER}, seeds))


def variance_ratios(estimator, rows: np.ndarray | xr.DataArray) -> dict[str, float]:
    """Return a fit's variances over the sample's, on the sample's correlation scale and without the outliers."""
    fitted, table = fit(estimator, rows), real.as_table(rows).copy()
    for cell in fitted.outliers_.itertuples():
        table[cell.row, table[cell.row] == cell.value] = np.nan
    table = table[:, fitted.layout_.kept]
    deviations, seen = np.nanstd(table, axis=0), np.isfinite(table).astype(float)
    scores, p = np.nan_to_num((table - np.nanmean(table, axis=0)) / deviations), table.shape[1]
    if seen.all():
        sample = LinearOperator((p, p), lambda v: scores.T @ (scores @ v) / len(scores), dtype=float)
    else:
        sample = scores.T @ scores / np.maximum(seen.T @ seen, 1)
    mode = eigsh(sample, 1, which="LA", v0=np.ones(p))[1][:, 0]

    def along(weights: np.ndarray) -> float:
        return (weights / deviations) @ fitted.matrix_.dot(weights / deviations) / (weights @ (sample @ weights))

    variance = np.median(fitted.matrix_.diagonal() / deviations**2)
    return {"variance": variance, "leading_mode": along(mode), "average": along(np.ones(p))}


def check_variances(data: dict[str, np.ndarray | xr.DataArray], methods: Iterable[type]) -> None:
    for name, rows in data.items():
        for method in methods:
            label, ratios = f"{name}, {method.__name__}", variance_ratios(method(), rows)
            target(f"{label}, median variance", ratios["variance"], at_least=0.95, at_most=1.05)
            if method not in LOCAL:
                target(f"{label}, leading mode", ratios["leading_mode"], at_least=0.8, at_most=1.2)
            if method is ct.BestCovariance:
                target(f"{label}, mean of all series", ratios["average"], at_least=0.8, at_most=1.2)
            else:
                row(label, **ratios)


def real_series() -> None:
    """Variances, leading mode and mean of all series, over the sample's, on real series of 30 or more variables."""
    check_variances(real.series() | real.more_series(), SLOW + QUICK)
    check_variances({"ERSST": real.ersst()}, QUICK)


def large_field() -> None:
    """The same for the slow methods on the 10,988 cells of ERSST."""
    check_variances({"ERSST": real.ersst()}, SLOW)


def nino() -> None:
    """The standard deviation of the Niño 3.4 mean of HadISST anomalies, by BestCovariance() and in the data."""
    sea = real.field("HadISST_sst_5x5.nc", "sst")
    inside = (abs(sea.lat) <= 5) & (sea.lon >= 190) & (sea.lon <= 240)
    weights = real.as_table(xr.ones_like(sea).where(sea.notnull()) * inside)[0]
    weights = weights / weights.sum()
    ours, data = np.sqrt(weights @ fit(ct.BestCovariance(), sea).covariance_ @ weights), real.as_table(sea) @ weights
    row("Niño 3.4", covtide=ours, data=data.std())
    target("Niño 3.4 standard deviation over the data's", ours / data.std(), at_least=0.9, at_most=1.1)


def tails(seeds: int = 3, n: int = 100_000) -> None:
    """Frobenius error over the sample's at 100,000 × 6, under tails, skew, mixtures and events; mean of three seeds."""
    for name, make in problems.TAILS.items():
        errors = []
        for seed in range(seeds):
            problem = make(np.random.default_rng([seed, 2027]), n)
            estimates = {method.__name__: fit(method(), problem.rows) for method in SLOW + QUICK}
            estimates["sample"] = np.cov(problem.rows.T)
            errors.append({key: scorecard(each, problem.covariance)["frobenius"] for key, each in estimates.items()})
        means = pd.DataFrame(errors).mean()
        ratios = means.drop("sample") / means["sample"]
        row(name, **ratios)
        target(f"{name}, the worst ({ratios.idxmax()})", ratios.max(), at_most=1.25)


CASES = [lifelike, further, real_series, large_field, nino, tails]
