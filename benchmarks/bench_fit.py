"""The time of whole fits, tuning included, beside scikit-learn's."""

import time
import warnings

import numpy as np
from sklearn.covariance import GraphicalLassoCV, LedoitWolf

import covtide as ct
from benchmarks import real
from benchmarks.harness import row, target, timed
from benchmarks.processes import alone

PEERS = ["scikit-learn"]


def stocks() -> None:
    """Seconds for a tuned fit of 1257 daily returns. The peer gets z-scores, on which it does best."""
    returns = real.stock_returns()
    returns /= returns.std(axis=0)
    ct.GraphicalLasso().fit(returns[:, :20])
    with warnings.catch_warnings(action="ignore"):
        peer, _ = timed(lambda: GraphicalLassoCV().fit(returns[:, :200]))
    some, _ = timed(lambda: ct.GraphicalLasso().fit(returns[:, :200]))
    every, _ = timed(lambda: ct.GraphicalLasso().fit(returns))
    best, _ = timed(lambda: ct.BestCovariance().fit(returns))
    row("200 stocks", GraphicalLassoCV=peer, GraphicalLasso=some)
    row("452 stocks", GraphicalLasso=every, BestCovariance=best)
    target("speed-up on 200", peer / some, at_least=10)
    target("peer on 200 over GraphicalLasso on 452", peer / every, at_least=1)
    target("peer on 200 over BestCovariance on 452", peer / best, at_least=1)


def linear_shrinkage() -> None:
    """Milliseconds for linear shrinkage of independent rows, with the covariance built."""
    estimator = ct.ShrinkageCovariance("linear", independent=True, robust=False)
    excess = []
    for shape in ((20, 5), (400, 100), (100_000, 3), (100_000, 10), (20_000, 200), (50, 2000)):
        rows = np.random.default_rng(0).standard_normal(shape)
        ours, _ = timed(lambda rows=rows: estimator.fit(rows).covariance_, repeats=9)
        peer, _ = timed(lambda rows=rows: LedoitWolf().fit(rows), repeats=9)
        excess.append(1e3 * (ours - peer))
        row(f"{shape[0]} × {shape[1]}", covtide=1e3 * ours, LedoitWolf=1e3 * peer)
    target("largest excess in ms", max(excess), at_most=2)


def wide_fit(estimator, p: int) -> tuple[float, int]:
    rows = ct.simulate.wide_chain(p, 500, 2000, random_state=0)
    estimator.fit(rows[:, :6000])  # compiles
    seconds, fitted = timed(lambda: estimator.fit(rows), repeats=1)
    return seconds, fitted.settings_.get("largest_component", 0)


def components(p: int = 100_000) -> None:
    """The graphical lasso at 0.3 on shuffled chains 2000 long, 500 × 100,000, beside thresholding the same rows."""
    (ours, largest), peak = alone(wide_fit, ct.GraphicalLasso(0.3), p)
    (baseline, _), _ = alone(wide_fit, ct.ThresholdedCovariance(0.3), p)
    row("wide chain", seconds=ours, thresholding=baseline, largest_component=largest)
    target("time over thresholding", ours / baseline, at_most=4)
    target("peak memory in GB", peak, at_most=4)


def small() -> None:
    """Milliseconds of CPU for BestCovariance() on small tables, the best of two runs after a first."""
    scans = [rows for name, rows in real.more_series().items() if name.startswith("cni") and len(rows) == 156]
    series = real.series()
    tables = {
        "scan 1": scans[0],
        "scan 6": scans[5],
        "fMRI": series["fMRI 31"][:, 1:],
        "industries": series["industries"][-250:],
    }
    for design in ("factor", "chain"):
        for n, p in ((156, 116), (250, 30)):
            sigma = ct.simulate.design(design, p, random_state=0)
            tables[f"{design} {p}"] = ct.simulate.series(sigma, n, phi=0.5, random_state=1)
    for name, rows in tables.items():
        times = []
        for _ in range(3):
            start = time.process_time()
            ct.BestCovariance().fit(rows)
            times.append(time.process_time() - start)
        row(f"{name} ({len(rows)} × {rows.shape[1]})", milliseconds=1000 * min(times[1:]))


CASES = [stocks, small, linear_shrinkage, components]
