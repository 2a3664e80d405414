"""What missing values cost in time, memory and accuracy."""

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import covtide as ct
from benchmarks import real
from benchmarks.bench_defaults import fit
from benchmarks.harness import row, target, timed

PEERS: list[str] = []
_NAMES = [
    "SampleCovariance",
    "ShrinkageCovariance",
    "FactorCovariance",
    "ThresholdedCovariance",
    "TaperedCovariance",
    "GraphicalLasso",
    "CholeskyPrecision",
    "VecchiaPrecision",
    "Clime",
    "NeighborhoodSelection",
    "PCAlgorithm",
    "BestCovariance",
    "TimeVarying",
    "edge_test",
]


def _tables(n: int, p: int) -> tuple[np.ndarray, np.ndarray]:
    """Return autocorrelated rows of a chain with four factors, and the same with a tenth of the cells missing."""
    rng = np.random.default_rng(0)
    rows = lfilter([1], [1, -0.5], rng.standard_normal((n + 20, p)), axis=1)
    rows += rng.standard_normal((n + 20, 4)) @ rng.standard_normal((4, p)) / 2
    rows = np.ascontiguousarray(lfilter([1], [1, -0.3], rows, axis=0)[20:])
    return rows, np.where(rng.random(rows.shape) < 0.1, np.nan, rows)


def _call(name: str) -> Callable[[np.ndarray], Any]:
    return ct.edge_test if name == "edge_test" else getattr(ct, name)().fit


def _ratios(n: int, p: int, names: list[str]) -> None:
    tables, ratios = _tables(n, p), []
    for name in names:
        with ct.config(threads=1):
            for table in tables:  # loads the kernels
                _call(name)(table[:80, :12])
            whole, gappy = (timed(partial(_call(name), table))[0] for table in tables)
        ratios.append(gappy / whole)
        row(f"{name}, {n:,} × {p:,}", complete=whole, gaps=gappy, ratio=ratios[-1])
    target(f"most time with gaps over that without, {n:,} × {p:,}", max(ratios), at_most=3)


def tall() -> None:
    """Every method at 10,000 × 20."""
    _ratios(10_000, 20, _NAMES)


def square() -> None:
    """Every method at 500 × 500."""
    _ratios(500, 500, _NAMES)


def wide() -> None:
    """Every method at 100 × 4,000."""
    _ratios(100, 4000, _NAMES)


def memory() -> None:
    """The peak of wide shrinkage beyond its input, in copies of the table."""
    with ct.config(threads=1):
        for table, label, most in zip(_tables(100, 44_000), ("complete", "with gaps"), (9, 15), strict=True):
            ct.ShrinkageCovariance().fit(table[:30, :1100])
            tracemalloc.start()
            ct.ShrinkageCovariance().fit(table)
            target(f"copies, {label}", tracemalloc.get_traced_memory()[1] / table.nbytes, at_most=most)
            tracemalloc.stop()


def _patterns(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Masks of a tenth of the cells: scattered, in stretches of time, and in patches of neighbours."""
    noise = np.random.default_rng(0).standard_normal(shape)
    along_time, across = [shape[0] / 20] + [0] * (len(shape) - 1), [0] + [size / 30 for size in shape[1:]]
    fields = noise, gaussian_filter(noise, along_time, mode="wrap"), gaussian_filter(noise, across, mode="wrap")
    return {
        name: each < np.quantile(each, 0.1)
        for name, each in zip(("scattered", "outages", "patches"), fields, strict=True)
    }


def real_series() -> None:
    """The held-out log-likelihood that BestCovariance() loses to gaps, and its variance along the leading mode."""
    for name, rows in (real.series() | {"ERSST": real.ersst()}).items():
        cut = len(rows) * 2 // 3
        if isinstance(rows, np.ndarray):
            rows = rows[:, np.isfinite(rows[:cut]).mean(axis=0) > 0.9]
        train, test, whole = rows[:cut], rows[cut:], fit(ct.BestCovariance(), rows[:cut])
        scale = np.sqrt(whole.matrix_.diagonal())
        mode = whole.matrix_.scaled(1 / scale).eigenpairs(1)[1][:, 0] / scale
        figures = {}
        for pattern, missing in _patterns(train.shape).items():
            fitted = fit(ct.BestCovariance(), xr.where(missing, np.nan, train, keep_attrs=False))
            figures[pattern] = (fitted.score(test) - whole.score(test)) / len(scale)
            figures[f"{pattern}_mode"] = mode @ fitted.matrix_.dot(mode) / (mode @ whole.matrix_.dot(mode))
        row(name, **figures)


CASES = [tall, square, wide, memory, real_series]
