"""Reading files, and the command line as a whole process."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import covtide as ct
from benchmarks.harness import row, target, timed

PEERS: list[str] = []


def _table(n: int, p: int) -> pd.DataFrame:
    values = np.random.default_rng(0).standard_normal((n, p))
    return pd.DataFrame(values, pd.date_range("2000", periods=n, freq="D" if n < 1e5 else "h", name="date")).add_prefix(
        "v"
    )


def csv() -> None:
    """`read` against `pandas.read_csv`, which is told the file's dialect and date column."""
    table = _table(5000, 1000)
    cases = {
        "5000 × 1000, 17 digits": (table, {}),
        "5000 × 1000, 4 decimals": (table.round(4), {}),
        "5000 × 1000, prices, 10% missing": ((100 + 20 * table).round(2).mask(table.abs() < 0.125), {}),
        "5000 × 1000, decimal commas": (table.round(4), {"sep": ";", "decimal": ","}),
        "5000 × 1000, spaces": (table.round(4), {"sep": " "}),
        "100 × 50,000": (_table(100, 50_000).round(4), {}),
        "500,000 × 10": (_table(500_000, 10).round(4), {}),
    }
    ratios = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, (frame, dialect) in cases.items():
            frame.to_csv(path, **dialect)
            ours, got = timed(partial(ct.read, path))
            theirs, expected = timed(partial(pd.read_csv, path, index_col=0, parse_dates=True, **dialect))
            np.testing.assert_allclose(got, expected, rtol=1e-9)
            ratios[name] = ours / theirs
            row(name, covtide_s=ours, pandas_s=theirs, ratio=ratios[name])
    target("worst ratio at 5000 × 1000", max(ratios[name] for name in cases if name.startswith("5000 ×")), at_most=2)


def process() -> None:
    """A small `covtide fit` (300 × 30, with its report) as a whole process, with and without compiled kernels."""
    with tempfile.TemporaryDirectory() as folder:
        rows = ct.simulate.series(ct.simulate.design("chain", 30), 300, 0.5, random_state=0)
        pd.DataFrame(rows).add_prefix("v").to_csv(Path(folder, "small.csv"), index=False)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder, "cache"))}

        def covtide(*arguments: str) -> None:
            command = [sys.executable, "-m", "covtide", *arguments]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

        first = timed(partial(covtide, "fit", "small.csv"), repeats=1)[0]
        later = timed(partial(covtide, "fit", "small.csv"), patience=10)[0]
        row("covtide --help", seconds=timed(partial(covtide, "--help"))[0])
    target("seconds for the first fit, which compiles", first, at_most=30)
    target("seconds for a later fit", later, at_most=3)


CASES = [csv, process]
