"""The memory that long tables take."""

import tracemalloc

import numpy as np
from scipy.signal import lfilter

import covtide as ct
from benchmarks.harness import row, target
from covtide.fitting.fit import bytes_for_rows

PEERS: list[str] = []


def _rows(n: int, p: int, missing: float = 0.0) -> np.ndarray:
    """Return autocorrelated, heavy-tailed rows with one outlier, which call for every step of the preparation."""
    rng = np.random.default_rng(0)
    shocks = rng.standard_normal((n, p)) @ (np.eye(p) + 0.4 * np.eye(p, k=1)) * rng.lognormal(0, 0.5, (n, 1))
    rows = np.ascontiguousarray(lfilter([1], [1, -0.6], shocks, axis=0))
    rows[rng.random((n, p)) < missing] = np.nan
    rows[n // 3, 1] = -9999
    return rows


def _measure(estimator: ct.BestCovariance, rows: np.ndarray) -> tuple[float, float]:
    """Print and return the peak of a fit and the need that the memory limit is held to, in copies of the table."""
    with ct.config(threads=1):
        estimator.fit(rows[:1000])  # loads the kernels
        tracemalloc.start()
        estimator.fit(rows)
        peak = tracemalloc.get_traced_memory()[1] / rows.nbytes
        tracemalloc.stop()
        gappy = bool(np.isnan(rows).any())
        need = bytes_for_rows(estimator._family(estimator.layout_), *rows.shape, gappy) / rows.nbytes
    row(f"{estimator}, {len(rows):,} × {rows.shape[1]}{', gaps' * gappy}", copies=peak, counted=need)
    return peak, need


def complete() -> None:
    """The peak of a fit beyond its input, on one thread."""
    estimators = ct.BestCovariance(), ct.GraphicalLasso(), ct.ThresholdedCovariance(), ct.SampleCovariance()
    results = [_measure(estimator, _rows(500_000, 20)) for estimator in estimators]
    target("most copies at 500,000 × 20", max(peak for peak, _ in results), at_most=6.5)
    results += [_measure(ct.BestCovariance(), _rows(n, p)) for n, p in ((1_000_000, 4), (30_000, 100))]
    target("peak over the counted need", max(peak / need for peak, need in results), at_most=1)


def gaps() -> None:
    """The same with 5% of the values missing."""
    estimators = ct.ShrinkageCovariance(), ct.ThresholdedCovariance(), ct.SampleCovariance()
    results = [_measure(estimator, _rows(100_000, 20, 0.05)) for estimator in estimators]
    target("peak over the counted need", max(peak / need for peak, need in results), at_most=1)


CASES = [complete, gaps]
