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
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

import covtide as ct
from benchmarks.harness import row
from covtide.cli import main

PEERS: list[str] = []
SHAPES = ((300, 20), (3000, 20), (300, 500), (3000, 500), (300, 5000))
LIMIT = 45  # seconds
SUBJECTS = 6  # among whom the rows are divided
GAPS = 0.05  # the share of the values that are filled


def table(n: int, p: int) -> np.ndarray:
    """Shuffled chains of 50, two common factors, and an autocorrelation of 0.4."""
    rng = np.random.default_rng([n, p])
    rows = ct.simulate.wide_chain(p, n, 50, rng) + 0.4 * rng.standard_normal((n, 2)) @ rng.standard_normal((2, p))
    for t in range(1, n):
        rows[t] += 0.4 * rows[t - 1]
    return np.ascontiguousarray(0.01 * rows)


def field(n: int, p: int) -> np.ndarray:
    """A smooth field around a ring, with a little noise, and an autocorrelation of 0.7."""
    rng = np.random.default_rng([n, p])
    smooth = gaussian_filter1d(rng.standard_normal((n, p)), 4, mode="wrap")
    return lfilter([0.01], [1, -0.7], smooth / smooth.std() + 0.1 * rng.standard_normal((n, p)), axis=0)


def plain(name: str) -> Callable:
    return lambda rows: getattr(ct, name)().fit(rows)


def ensemble_update(rows: np.ndarray) -> np.ndarray:
    seen = np.arange(0, rows.shape[1], 2)
    return ct.enkf_update(rows[:40], rows[-1, seen], observe=seen, noise=1e-4, covariance=ct.TaperedCovariance(8))


def with_gaps(rows: np.ndarray) -> np.ndarray:
    return np.where(np.random.default_rng(0).random(rows.shape) < GAPS, np.nan, rows)


def subjects(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, SUBJECTS)


def fingerprint(rows: np.ndarray) -> object:
    """Regress the last row on two patterns, with the other rows as the control run."""
    patterns = np.random.default_rng(0).standard_normal((rows.shape[1], 2))
    return ct.gls(rows[-1] + patterns.sum(axis=1), patterns, rows[:-1])


UNSUPERVISED = (
    "SampleCovariance ShrinkageCovariance FactorCovariance TaperedCovariance ThresholdedCovariance CholeskyPrecision "
    "VecchiaPrecision GraphicalLasso Clime NeighborhoodSelection PCAlgorithm BestCovariance TimeVarying "
    "VectorAutoregression"
)
CLASSES = {name: plain(name) for name in UNSUPERVISED.split()} | {
    "Cohort": lambda rows: ct.Cohort().fit(subjects(rows)),
    "CrossSpectrum": lambda rows: ct.CrossSpectrum({"low": (0.05, 0.25)}).fit(rows),
    "EOF": lambda rows: ct.EOF(5).fit(rows),
    "EOF, varimax": lambda rows: ct.EOF(min(20, min(rows.shape) // 2), rotation="varimax").fit(rows),
    "MCA": lambda rows: ct.MCA().fit(rows[:, ::2], rows[:, 1::2]),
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
    "edge_test, against": lambda rows: ct.edge_test(rows[:, 1:], against=rows[:, 0]),
    "lag_test": lambda rows: ct.lag_test(rows),
    "group_test": lambda rows: ct.group_test(subjects(rows), np.arange(SUBJECTS) % 2),
    "change_test": lambda rows: ct.change_test(rows),
    "diagnose": lambda rows: ct.diagnose(rows),
    "impute, shrinkage": lambda rows: ct.ShrinkageCovariance().fit(rows).impute(with_gaps(rows), return_std=True),
    "gls": fingerprint,
    "minimum_variance, long only": lambda rows: ct.minimum_variance(ct.FactorCovariance().fit(rows), long_only=True),
    "stability, threshold": lambda rows: ct.stability(ct.ThresholdedCovariance(), rows),
    "enkf_update": ensemble_update,
    "backtest, shrinkage": lambda rows: ct.backtest(rows, ct.ShrinkageCovariance(), len(rows) // 2, len(rows) // 10),
}
COMMANDS = {  # and their options
    **dict.fromkeys(["fit", "fit --method glasso", "fit --method shrinkage"], ""),
    **dict.fromkeys(["track", "edges", "eof", "fill", "lags"], ""),
    "coherence": "--band low=0.05:0.25",
    "cohort": "--groups subject",
    "backtest": "--window {half} --step {tenth}",
}


def as_frame(name: str, rows: np.ndarray) -> pd.DataFrame:
    """Return the table that a command reads."""
    frame = pd.DataFrame(with_gaps(rows) if name == "fill" else rows).add_prefix("x")
    return frame.assign(subject=np.arange(len(rows)) * SUBJECTS // len(rows)) if name == "cohort" else frame


def call(name: str, shape: tuple[int, int], design: Callable[[int, int], np.ndarray] = table) -> float:
    rows = design(*shape)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        file = Path(folder) / "rows.csv"
        if name in COMMANDS:
            as_frame(name, rows).to_csv(file, index=False, float_format="%.6g")
        start = time.perf_counter()
        if name not in COMMANDS:
            (CLASSES | FUNCTIONS)[name](rows)
        else:
            options = COMMANDS[name].format(half=len(rows) // 2, tenth=len(rows) // 10).split()
            if main([*name.split(), str(file), *options, "--out", f"{folder}/out"]):
                raise ValueError(f"covtide {name} failed")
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
