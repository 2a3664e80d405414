"""The graphical lasso solver against glassoFast and huge."""

import math
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import covtide as ct
from benchmarks import r_peers
from benchmarks.harness import data_folder, geometric_mean, row, target, timed
from benchmarks.processes import alone
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.factorizations import factorize

PEERS: list[str] = []  # the R packages are installed by r_peers
DESIGNS = ("chain", "er", "factor", "spatial")
ACCURACY = 1e-6


def correlations(design: str, p: int, seed: int = 0) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.corrcoef(np.linalg.cholesky(ct.simulate.design(design, p, rng)) @ rng.standard_normal((p, 500)))


def _objective(S: np.ndarray, alpha: float, theta: np.ndarray) -> float:
    theta = (theta + theta.T) / 2
    try:
        log_det = factorize(sparse.csr_array(theta)).log_det
    except NotDefiniteError:
        return math.inf
    return float(np.vdot(S, theta) - log_det + alpha * (abs(theta).sum() - theta.trace()))


def _peers(S: np.ndarray, alpha: float, best: float, limit: float) -> dict[str, float]:
    """Return the seconds of each peer that finishes. A peer is stopped once it is slower than another or `limit`.

    glassoFast gets the loosest threshold that comes close enough to `best`. huge has no such setting, and counts
    either way.
    """
    times = {}
    if r_peers.rscript("huge") and (result := r_peers.glasso("huge", S, alpha, limit)):
        times["huge"] = limit = result[0]
    for threshold in 10 ** -np.arange(0.5, 8, 0.5) if r_peers.rscript("glassoFast") else []:
        result = r_peers.glasso("glassoFast", S, alpha, limit, threshold)
        if result is None or result[0] > limit:
            break
        if _objective(S, alpha, result[1]) - best <= ACCURACY * max(1, abs(best)):
            times["glassoFast"] = result[0]
            break
    return times


def _race(label: str, S: np.ndarray, alpha: float, limit: float = 20) -> tuple[float, float, float]:
    """Print and return the seconds of the faster peer, of covtide as shipped, and of covtide on one thread."""
    ct.graphical_lasso(S[:800, :800], alpha)  # compiles or loads the kernels
    time.sleep(0.2)  # BLAS threads spin for a while after their last job
    shipped, theta = timed(lambda: ct.graphical_lasso(S, alpha).precision, repeats=5)
    with ct.config(threads=1), threadpool_limits(1):
        single, _ = timed(lambda: ct.graphical_lasso(S, alpha).precision, repeats=5)
        peers = _peers(S, alpha, _objective(S, alpha, theta), limit)
    name = min(peers, key=peers.__getitem__, default=f"none within {limit} s")
    peer = peers.get(name, math.nan)
    figures = {"ours_s": shipped, "one_thread_s": single, "peer": name, "peer_s": peer}
    row(f"{label}, alpha = {alpha}", **figures, ratio=peer / single, all_threads_ratio=peer / shipped)
    return peer, shipped, single


def table() -> None:
    """p = 1000, n = 500, to a relative objective error of 1e-6, against the faster of glassoFast and huge."""
    races = [_race(design, correlations(design, 1000), alpha) for design in DESIGNS for alpha in (0.3, 0.1)]
    peer, shipped, single = np.array(races).T
    if np.isnan(peer).any():
        raise ModuleNotFoundError("the targets need an R peer in every case")
    target("geometric mean speed-up, one thread each", geometric_mean(peer / single), at_least=15)
    row("all our threads against their one", ratio=geometric_mean(peer / shipped))
    target("most seconds behind", float(np.max(np.maximum(shipped, single) - peer)), at_most=0.02)


def small() -> None:
    """The same at p = 50 and 200."""
    races = [_race(f"{design}, p = 50", correlations(design, 50), alpha) for design in DESIGNS for alpha in (0.3, 0.1)]
    for design, alpha in (("chain", 0.3), ("er", 0.1), ("factor", 0.1), ("spatial", 0.1)):
        _race(f"{design}, p = 200", correlations(design, 200), alpha)
    peer, _, single = np.array(races).T
    if np.isnan(peer).any():
        raise ModuleNotFoundError("the target needs an R peer in every case")
    target("least speed-up at p = 50, one thread each", float(np.min(peer / single)), at_least=1)


def large() -> None:
    """The same at p = 5000."""
    for design, alpha in (("chain", 0.3), ("factor", 0.15), ("spatial", 0.3)):
        _race(f"{design}, p = 5000", correlations(design, 5000), alpha, limit=6)


def real() -> None:
    """The same on stock returns and sea temperature anomalies, down to small penalties."""
    stocks = ct.transform(ct.read(data_folder() / "huge_stockdata_prices.csv"), "log-returns")
    sea = ct.transform(ct.read(data_folder() / "HadISST_sst_5x5.nc"), "anomalies").to_numpy()
    sea = sea.reshape(len(sea), -1)
    for name, rows in (("stocks", np.asarray(stocks)), ("HadISST", sea[:, np.isfinite(sea).all(axis=0)])):
        for alpha in (0.3, 0.1, 0.01):
            _race(name, np.corrcoef(rows.T), alpha, limit=8)


def hard() -> None:
    """Singular correlation matrices at p = 250 and alpha = 0.001."""
    rng = np.random.default_rng(0)
    inputs = {
        "2 rows": rng.standard_normal((2, 250)),
        "20 rows": rng.standard_normal((20, 250)),
        "150 rows": rng.standard_normal((150, 250)),
        "duplicate columns": np.tile(rng.standard_normal((300, 125)), 2),
        "duplicate columns, 60 rows": np.tile(rng.standard_normal((60, 125)), 2),
        "random walks": rng.standard_normal((100, 250)).cumsum(axis=0),
        "long random walks": rng.standard_normal((2000, 250)).cumsum(axis=0),
    }
    times = []
    for name, rows in inputs.items():
        seconds, fit = timed(lambda rows=rows: ct.graphical_lasso(np.corrcoef(rows.T), 0.001), repeats=2)
        row(name, seconds=seconds, sweeps=fit.n_iter, gap=fit.gap)
        times.append(seconds)
    target("slowest", max(times), at_most=2)


def _solve_saved(path: Path) -> float:
    S = np.load(path)
    ct.graphical_lasso(np.eye(800) + np.eye(800, k=1) / 2 + np.eye(800, k=-1) / 2, 0.3)  # loads the kernels
    with ct.config(threads=1), threadpool_limits(1):
        return timed(lambda: ct.graphical_lasso(S, 0.3).precision, repeats=1)[0]


def connected() -> None:
    """One chain of p = 10,000, n = 500, alpha = 0.3: time on one thread, and the peak memory of a whole process."""
    S = np.corrcoef(ct.simulate.wide_chain(10_000, 500, 10_000, 0).T)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "S.npy"), S)
        seconds, peak = alone(_solve_saved, path)
    row("covtide", seconds=seconds)
    target("peak GB", peak, at_most=3)
    best = ct.graphical_lasso(S, 0.3).objective
    for threshold in (0.3, 0.03, 0.003, 0.0003) if r_peers.rscript("glassoFast") else []:
        peer, theta = r_peers.glasso("glassoFast", S, 0.3, 3600, threshold)
        error = _objective(S, 0.3, theta) / best - 1
        row("glassoFast", threshold=threshold, seconds=peer, error=error)
        if error <= ACCURACY:
            target("speed-up, one thread each", peer / seconds, at_least=5)
            break


CASES = [table, small, large, real, hard, connected]
