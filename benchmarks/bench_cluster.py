"""Scale: Dask workers, input on disk, low-rank methods on wide data, and Ctrl-C."""

import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import xarray as xr

import covtide as ct
from benchmarks.harness import row, target, timed
from benchmarks.processes import alone, peak_gigabytes
from covtide.compute.tasks import run

PEERS = ["distributed"]
ROWS = 500


@contextmanager
def _cluster(workers: int) -> Iterator[Any]:
    """Start single-threaded worker processes on the loopback interface, with their kernels loaded."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        _threshold(ct.simulate.wide_chain(6000, ROWS, 100, 1), client=client)
        yield client


def _threshold(rows: np.ndarray, **settings: Any) -> Any:
    with ct.config(**settings):
        return ct.ThresholdedCovariance(0.3).fit(rows).sparse_covariance_


def _killer(client: Any) -> Callable[[str, int, int], None]:
    """Return a progress function that kills one of this cluster's workers halfway."""
    victims = [psutil.Process(min(client.run(os.getpid).values()))]

    def kill(label: str, done: int, total: int) -> None:
        if victims and label == "Thresholding" and done >= total / 2:
            victims.pop().kill()

    return kill


def workers() -> None:
    """Thresholding a wide chain of p = 50,000, n = 500 on one worker, on two, and on two of which one is killed."""
    rows = ct.simulate.wide_chain(50_000, ROWS, 100, 0)
    seconds, expected = timed(lambda: _threshold(rows, threads=2), repeats=1)
    row("two threads, no cluster", seconds=seconds)
    times, differences = {}, []
    for count in (1, 2):
        with _cluster(count) as client:
            cases = {f"{count} worker(s)": None} | ({"2 workers, one killed": _killer(client)} if count == 2 else {})
            for name, progress in cases.items():
                times[name], found = timed(lambda p=progress: _threshold(rows, client=client, progress=p), repeats=1)
                differences.append(abs(found - expected).max())
                row(name, seconds=times[name], difference=differences[-1])
    target("speed-up of two workers over one", times["1 worker(s)"] / times["2 worker(s)"], at_least=1.6)
    target("largest difference from the local result", max(differences), at_most=1e-12)


def _local_constants(rows: np.ndarray) -> tuple[float, float]:
    """Return one core's operations a second within the tiles, and its seconds for each cell outside them."""
    stamps = []

    def stamp(label: str, done: int, total: int) -> None:
        if label == "Thresholding":
            stamps.append(time.perf_counter())

    _threshold(rows[:, :6000], threads=1)
    seconds = timed(lambda: _threshold(rows, threads=1, progress=stamp), repeats=1)[0]
    tiles = stamps[-1] - stamps[0]
    return rows.size * rows.shape[1] / tiles, (seconds - tiles) / rows.size


def model() -> None:
    """Measure the constants of the cost model, and check it on two workers at other sizes."""
    rows = ct.simulate.wide_chain(80_000, ROWS, 100, 0)
    rate, serial = _local_constants(rows[:, :25_000])
    with _cluster(2) as client:

        def dispatch(items: list[Any]) -> None:
            with ct.config(client=client):
                run(len, items)

        latency = timed(lambda: dispatch([""] * 200), patience=1)[0] / 200
        bandwidth = rows.nbytes / timed(lambda: dispatch(np.array_split(rows, 10, axis=1)), patience=1)[0]
        row("work", gigaflops=rate / 1e9, serial_ns_a_cell=1e9 * serial)
        row("sending", ms_a_task=1e3 * latency, gigabytes_a_second=bandwidth / 1e9)

        def predicted(p: int, count: int) -> float:
            tasks = max(p * ROWS / 2**22, 4 * count**0.5) ** 2 / 2
            return serial * ROWS * p + max(ROWS * p**2 / (rate * count), 8 * ROWS * p / bandwidth + latency * tasks)

        for p in (40_000, 80_000):
            seconds = timed(lambda p=p: _threshold(rows[:, :p], client=client), repeats=1)[0]
            worker = max(client.run(peak_gigabytes).values())
            row(f"p={p:,}, 2 workers", predicted=predicted(p, 2), measured=seconds, worker_peak_gb=worker)
    row("p=1,000,000, 100 workers", predicted=predicted(10**6, 100))


def _opened(path: Path) -> xr.DataArray:
    return xr.open_zarr(path, chunks=None, consolidated=False).field if path.is_dir() else xr.open_dataarray(path)


def _from_disk(path: Path) -> float:
    ct.TaperedCovariance(3).fit(np.eye(5, 3000) + np.arange(5)[:, None])
    with _opened(path) as field:
        return timed(lambda: ct.TaperedCovariance(2.5).fit(field), repeats=1)[0]


def _loading(path: Path) -> float:
    with _opened(path) as field:
        return timed(field.load, repeats=1)[0]


def on_disk() -> None:
    """Tapering 1 GB of float32 (1,000 maps of 500 × 500) from NetCDF and Zarr, chunked a map at a time."""
    values = np.random.default_rng(0).standard_normal((1000, 500, 500), np.float32)
    field = xr.DataArray(values, dims=("time", "y", "x"), name="field")
    with tempfile.TemporaryDirectory() as folder:
        netcdf, store = Path(folder, "field.nc"), Path(folder, "field.zarr")
        field.to_netcdf(netcdf, encoding={"field": {"chunksizes": (1, 500, 500)}})
        field.to_zarr(store, encoding={"field": {"chunks": (1, 500, 500)}}, consolidated=False)
        for path in (netcdf, store):
            seconds, peak = alone(_from_disk, path)
            row(path.suffix, seconds=seconds, peak_gb=peak, just_loading=alone(_loading, path)[0])


def _low_rank(name: str, p: int) -> float:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((100, 3)) @ rng.standard_normal((3, p))
    rows += rng.standard_normal(rows.shape)
    return timed(lambda: getattr(ct, name)().fit(rows).score(rows), repeats=1)[0]


def low_rank() -> None:
    """Fitting and scoring 100 rows of up to 200,000 variables (0.16 GB), with every setting automatic."""
    for name in ("ShrinkageCovariance", "FactorCovariance"):
        for p in (50_000, 200_000):
            seconds, peak = alone(_low_rank, name, p)
            row(f"{name}, p={p:,}", seconds=seconds, peak_gb=peak)


def _delay(estimator: Any, rows: np.ndarray) -> float:
    """Return the seconds from Ctrl-C, one second into a fit, until the fit and its threads have ended."""
    estimator.fit(rows[:, :300])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer, start = threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)), time.perf_counter()
    timer.start()
    try:
        estimator.fit(rows)
    except KeyboardInterrupt:
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()
        return time.perf_counter() - start - 1
    timer.cancel()
    return float("nan")


def interrupt() -> None:
    """Seconds from Ctrl-C until a long fit has stopped, on all its threads."""
    wide = ct.simulate.wide_chain(60_000, ROWS, 100, 0)
    dense = ct.simulate.series(ct.simulate.design("spatial", 1000, random_state=0), ROWS, 0, random_state=0)
    fits = [
        (ct.ThresholdedCovariance(0.3), wide),
        (ct.TaperedCovariance(400), wide),
        (ct.NeighborhoodSelection(0.3), wide),
        (ct.GraphicalLasso(), dense),
        (ct.Clime(0.05), dense),
        (ct.BestCovariance(), dense),
    ]
    delays = [_delay(*each) for each in fits]
    for (estimator, rows), delay in zip(fits, delays, strict=True):
        row(f"{type(estimator).__name__}, p={rows.shape[1]:,}", seconds=delay)
    target("slowest", np.max(delays), at_most=2)


CASES = [workers, model, on_disk, low_rank, interrupt]
