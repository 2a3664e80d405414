"""Thresholding and eigenproblems on a GPU. Times include the transfers, and leave out compilation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import signal

import covtide as ct
from benchmarks.harness import row, target, timed

PEERS: list[str] = []


def on_gpu(call: Callable[[], Any], repeats: int = 4) -> tuple[float, Any]:
    with ct.config(device="cuda"):
        return timed(call, repeats, patience=60)


def threshold() -> None:
    """A threshold of 0.3 on shuffled chains, repair included; 1000 × 100,000 from main memory."""
    on_gpu(lambda: None)
    rows = ct.simulate.wide_chain(100_000, 1000, 100, random_state=0)
    seconds, fitted = on_gpu(lambda: ct.ThresholdedCovariance(0.3).fit(rows))
    found = fitted.sparse_covariance_
    on_cpu, expected = timed(lambda: ct.ThresholdedCovariance(0.3).fit(rows).sparse_covariance_, repeats=1)
    row("100,000", gpu=seconds, cpu=on_cpu, entries=found.nnz, repaired=str(fitted.settings_["repaired"]))
    target("seconds", seconds, at_most=0.25)
    target("entries kept by only one device", ((found != 0) != (expected != 0)).nnz, at_most=0)
    target("largest difference from the CPU", abs(found - expected).max(), at_most=1e-9)


def million() -> None:
    """The same at 1000 × 1,000,000."""
    on_gpu(lambda: None)
    rows = ct.simulate.wide_chain(1_000_000, 1000, 100, random_state=0)
    seconds, fitted = on_gpu(lambda: ct.ThresholdedCovariance(0.3).fit(rows), repeats=2)
    row("1,000,000", gpu=seconds, entries=fitted.sparse_covariance_.nnz)
    target("seconds", seconds, at_most=15)


def spectra() -> None:
    """Tuned shrinkage and factor models on five factors; 3000 × 10,000."""
    on_gpu(lambda: None)
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((3000, 5)) @ rng.standard_normal((5, 10_000)) + rng.standard_normal((3000, 10_000))
    for estimator in (ct.ShrinkageCovariance(), ct.FactorCovariance()):

        def score(estimator: Any = estimator) -> float:
            return estimator.fit(rows).score(rows[:10])

        (seconds, found), (on_cpu, expected) = on_gpu(score, repeats=2), timed(score, repeats=1)
        row(type(estimator).__name__, gpu=seconds, cpu=on_cpu, score_difference=abs(found / expected - 1))


def prepared() -> None:
    """A tuned threshold on rows that need preparation; shuffled chains, 1000 × 50,000."""
    on_gpu(lambda: None)
    plain, rng = ct.simulate.wide_chain(50_000, 1000, 100, random_state=0), np.random.default_rng(0)
    groups = np.arange(1000) // 250
    cases = {
        "heavy-tailed": (plain / np.sqrt(rng.chisquare(4, (1000, 1)) / 2), None),
        "autocorrelated": (signal.lfilter([0.6], [1, -0.8], plain, axis=0), None),
        "grouped": (plain + 5 * rng.standard_normal((4, 50_000))[groups], groups),
    }
    for name, (rows, labels) in cases.items():

        def estimate(rows: Any = rows, labels: Any = labels) -> Any:
            return ct.ThresholdedCovariance().fit(rows, groups=labels).sparse_covariance_

        (seconds, found), (on_cpu, expected) = on_gpu(estimate, repeats=2), timed(estimate, repeats=1)
        row(name, gpu=seconds, cpu=on_cpu, difference=abs(found - expected).max())


CASES = [threshold, million, spectra, prepared]
