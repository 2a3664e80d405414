"""Every estimator, function and command with no settings, from small input to large, to show where time goes."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import covtide as ct
from benchmarks.harness import row
from covtide.cli import main

PEERS: list[str] = []
SHAPES = ((300, 20), (3000, 20), (300, 500), (3000, 500), (300, 5000))
LIMIT = 45  # seconds


def table(n: int, p: int) -> np.ndarray:
    """Shuffled chains of 50, two common factors, and an autocorrelation of 0.4."""
    rng = np.random.default_rng([n, p])
    rows = ct.simulate.wide_chain(p, n, 50, rng) + 0.4 * rng.standard_normal((n, 2)) @ rng.standard_normal((2, p))
    for t in range(1, n):
        rows[t] += 0.4 * rows[t - 1]
    return np.ascontiguousarray(0.01 * rows)


def plain(name: str) -> Callable:
    return lambda rows: getattr(ct, name)().fit(rows)


def ensemble_update(rows: np.ndarray) -> np.ndarray:
    seen = np.arange(0, rows.shape[1], 2)
    return ct.enkf_update(rows[:40], rows[-1, seen], observe=seen, noise=1e-4, covariance=ct.TaperedCovariance(8))


UNSUPERVISED = (
    "SampleCovariance ShrinkageCovariance FactorCovariance TaperedCovariance ThresholdedCovariance CholeskyPrecision "
    "GraphicalLasso Clime NeighborhoodSelection PCAlgorithm BestCovariance TimeVarying"
)
CLASSES = {name: plain(name) for name in UNSUPERVISED.split()} | {
    "EOF": lambda rows: ct.EOF(5).fit(rows),
    "SparsePCA": lambda rows: ct.SparsePCA(3).fit(rows),
    "ICA": lambda rows: ct.ICA(3).fit(rows),
    "CCA": lambda rows: ct.CCA().fit(rows[:, ::2], rows[:, 1::2]),
    "SupervisedPCA": lambda rows: ct.SupervisedPCA().fit(rows[:, 1:], rows[:, 0]),
    "LinearDiscriminant": lambda rows: ct.LinearDiscriminant().fit(rows[:, 1:], rows[:, 0] > 0),
    "QuadraticDiscriminant": lambda rows: ct.QuadraticDiscriminant().fit(rows[:, 1:], rows[:, 0] > 0),
}
FUNCTIONS = {
    "graphical_lasso, 0.3": lambda rows: ct.graphical_lasso(np.corrcoef(rows.T), 0.3),
    "clime, 0.3": lambda rows: ct.clime(np.corrcoef(rows.T), 0.3),
    "edge_test": lambda rows: ct.edge_test(rows),
    "change_test": lambda rows: ct.change_test(rows),
    "diagnose": lambda rows: ct.diagnose(rows),
    "enkf_update": ensemble_update,
    "backtest, shrinkage": lambda rows: ct.backtest(rows, ct.ShrinkageCovariance(), len(rows) // 2, len(rows) // 10),
}
COMMANDS = ("fit", "fit --method glasso", "fit --method shrinkage", "track", "edges", "eof")


def call(name: str, shape: tuple[int, int]) -> float:
    rows = table(*shape)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        file = Path(folder) / "rows.csv"
        if name in COMMANDS:
            pd.DataFrame(rows).add_prefix("x").to_csv(file, index=False, float_format="%.6g")
        start = time.perf_counter()
        if name in COMMANDS:
            main([*name.split(), str(file), "--out", f"{folder}/out"])
        else:
            (CLASSES | FUNCTIONS)[name](rows)
        return time.perf_counter() - start


def sweep(names) -> None:
    """Time each in a worker process, which is replaced if a call passes the limit."""
    pool = get_context("spawn").Pool(1)
    for name in names:
        for shape in ((100, 12), (60, 120)):  # imports and compiles
            pool.apply(call, (name, shape))
        seconds: dict[str, float | str] = {}
        for shape in SHAPES:
            try:
                seconds["{}×{}".format(*shape)] = round(pool.apply_async(call, (name, shape)).get(LIMIT), 3)
            except Exception as error:
                seconds["{}×{}".format(*shape)] = f">{LIMIT}" if not str(error) else type(error).__name__
                pool.terminate()
                pool = get_context("spawn").Pool(1)
        row(name, **seconds)
    pool.terminate()


def classes() -> None:
    """Seconds to fit each class."""
    sweep(CLASSES)


def functions() -> None:
    """Seconds for each function."""
    sweep(FUNCTIONS)


def commands() -> None:
    """Seconds for each command, from the CSV file to the report, without starting Python."""
    sweep(COMMANDS)


CASES = [classes, functions, commands]
