"""The default fit of large fields: a real ocean, and simulated ones of up to a million cells."""

import time

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import covtide as ct
from benchmarks import real
from benchmarks.harness import row, target
from benchmarks.processes import alone

PEERS: list[str] = []


def smooth_field(side: int, n: int = 100) -> xr.DataArray:
    """Smoothed noise of unit variance, 1% of white noise, and one mode that spans the field, as float32."""
    rng, values = np.random.default_rng(side), np.empty((n, side, side), np.float32)
    mode = np.sin(np.linspace(0, np.pi, side))[:, None]
    for t in range(n):
        smooth, white = rng.standard_normal((2, side, side), np.float32)
        smooth = gaussian_filter(smooth, 3, mode="wrap")
        values[t] = smooth / smooth.std() + 0.1 * white + rng.standard_normal() * mode
    return xr.DataArray(values, dims=("time", "y", "x"))


def _fit(side: int) -> tuple[float, float, float]:
    """Return the seconds of a fit, its CPU seconds, and its first mode over the sample's."""
    ct.BestCovariance().fit(smooth_field(50, 30))
    field = smooth_field(side)
    wall, cpu = time.perf_counter(), time.process_time()
    fitted = ct.BestCovariance().fit(field)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    rows = field.values.reshape(len(field), -1)
    rows -= rows.mean(axis=0)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    mode = vectors[:, -1] @ rows / np.sqrt(values[-1])
    return wall, cpu, mode @ fitted.matrix_.dot(mode) / (values[-1] / len(rows))


def million() -> None:
    """BestCovariance() on 100 rows of 100,000 and of 1,000,000 cells."""
    times = []
    for side in (316, 1000):
        (wall, cpu, mode), memory = alone(_fit, side)
        row(f"{side**2:,} cells", seconds=wall, cpu_seconds=cpu, gigabytes=memory, mode=mode)
        times.append(cpu)
    target("seconds", wall, at_most=60)
    target("gigabytes", memory, at_most=4)
    target("mode over the sample's", mode, at_least=0.8, at_most=1.2)
    target("cost of ten times the cells", times[1] / times[0], at_most=13)


def ocean() -> None:
    """BestCovariance() on ERSST anomalies: all 128 months, and the first 96 scored on the rest."""
    field = real.ersst()
    early = ct.BestCovariance().fit(field[:96])
    row("held out", log_likelihood=early.score(field[96:]) / early.matrix_.size)
    start = time.process_time()
    fitted = ct.BestCovariance().fit(field)
    target("CPU seconds", time.process_time() - start, at_most=6)
    box = (abs(field.lat) <= 5) & (field.lon >= 190) & (field.lon <= 240)
    index = (field * box).sum(("lat", "lon"))
    variance = (fitted.dot(box.astype(float)) * box).sum()
    target("variance of Niño 3.4 over the data's", float(variance / index.var()), at_least=0.9, at_most=1.1)


CASES = [million, ocean]
