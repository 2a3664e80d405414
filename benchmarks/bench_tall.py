"""The memory that long tables take."""

import contextlib
import io
import re
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from scipy.signal import lfilter

import covtide as ct
from benchmarks.bench_sweep import CLASSES, COMMANDS, FUNCTIONS
from benchmarks.harness import row, target
from benchmarks.processes import peak_gigabytes
from covtide.cli import main
from covtide.fitting.fit import bytes_for_rows
from covtide.io.results.writing import write_table

PEERS: list[str] = []
FIRST_LIMIT = 300e6
CALLS = (
    "BestCovariance PCAlgorithm TimeVarying VectorAutoregression CrossSpectrum Cohort EOF MCA CCA ICA SparsePCA "
    "SupervisedPCA LinearDiscriminant QuadraticDiscriminant edge_test lag_test group_test change_test diagnose gls "
    "impute"
)
FILES = {  # that each command reads
    "fit": (".csv", ".parquet", ".npy"),
    "edges": (".csv",),
    "eof": (".parquet",),
    "track": (".npy",),
    "lags": (".npy",),
    "fill": (".csv", ".npy"),
    "coherence": (".parquet",),
}


def _rows(n: int, p: int, missing: float = 0.0) -> np.ndarray:
    """Return autocorrelated, heavy-tailed rows with one outlier, which call for every step of the preparation."""
    rng = np.random.default_rng(0)
    shocks = rng.standard_normal((n, p)) @ (np.eye(p) + 0.4 * np.eye(p, k=1)) * rng.lognormal(0, 0.5, (n, 1))
    rows = np.ascontiguousarray(lfilter([1], [1, -0.6], shocks, axis=0))
    rows[rng.random((n, p)) < missing] = np.nan
    rows[n // 3, 1] = -9876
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


def _call(name: str, file: Path) -> Callable[[float], str]:
    """Return a function of the limit that runs an entry point, and returns the refusal if there is one."""
    if name.split()[0] in FILES:
        return partial(_command, name, file)
    rows = np.load(file)
    if name == "impute":
        work = partial(ct.ShrinkageCovariance().fit(rows[:900]).impute, return_std=True)
    else:
        work = (CLASSES | FUNCTIONS)[name]

    def call(limit: float) -> str:
        try:
            with ct.config(memory_limit=int(limit)):
                work(rows)
        except MemoryError as error:
            return str(error)
        return ""

    return call


def _command(name: str, file: Path, limit: float) -> str:
    said = io.StringIO()
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        options = [*COMMANDS.get(name, "").split(), "--out", out, "--memory-limit", f"{limit / 1e6:.0f}MB"]
        try:
            main([*name.split(), str(file), *options])
        except SystemExit:
            assert not any(Path(out).iterdir()), "a refusal left files behind"
            return said.getvalue()
    return ""


def _climb(name: str, small: Path, file: Path) -> dict[str, float]:
    """Raise the limit to what each refusal asks for, until the work is accepted. Every attempt must hold its limit."""
    warnings.simplefilter("ignore")
    _call(name, small)(1e10)  # loads the modules and kernels
    call, limit, share, waited = _call(name, file), FIRST_LIMIT, 0.0, 0.0
    before = psutil.Process().memory_info().rss
    while True:
        start, refusal = time.process_time(), call(limit)
        seconds, peak = time.process_time() - start, 1e9 * peak_gigabytes() - before
        share = max(share, peak / limit)
        if not refusal:
            sizes = {"least_limit_MB": limit / 1e6, "peak_MB": peak / 1e6, "share": share}
            return sizes | {"cpu": seconds, "cpu_to_refuse": waited}
        asked = re.search(r"needs about ([\d.]+) GB", refusal)
        assert asked, refusal
        limit, waited = 1.01e9 * float(asked[1]), max(waited, seconds)


def _written(folder: str, n: int, p: int, missing: float, suffix: str) -> Path:
    if not (file := Path(folder, f"{n}-{missing}{suffix}")).exists():
        frame = pd.DataFrame(_rows(n, p, missing)).add_prefix("x")
        if suffix == ".npy":
            np.save(file, np.ascontiguousarray(frame))
        else:
            write_table(frame.round(5), file) if suffix == ".csv" else frame.to_parquet(file)
    return file


def held(jobs: list[tuple[str, str]], n: int, p: int = 20, missing: float = 0.0) -> None:
    """Measure each entry point on its kind of file, in a process of its own."""
    shares = []
    with tempfile.TemporaryDirectory() as folder:
        for name, suffix in jobs:
            gaps = missing or 0.05 * (name.split()[0] in ("impute", "fill"))
            with get_context("spawn").Pool(1) as pool:
                found = pool.apply(_climb, (name, *(_written(folder, size, p, gaps, suffix) for size in (1000, n))))
            row(f"{name}, {suffix}, {n:,} × {p}", **found)
            shares.append(found["share"])
    target("largest peak over its limit", max(shares), at_most=1)


def calls() -> None:
    """The process's peak beyond X and the interpreter, under the least limit that each class or function accepts."""
    held([(name, ".npy") for name in CALLS.split()], 500_000)


def commands() -> None:
    """The same for the commands, from the file to the report. Here the table that was read counts too."""
    held([(name, suffix) for name, suffixes in FILES.items() for suffix in suffixes], 500_000)


CASES = [complete, gaps, calls, commands]
