"""Covariance over time: accuracy, forecasts, speed, the change test; and the scaling of banded Cholesky."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterable
from itertools import product

import numpy as np
import pandas as pd
from sklearn.covariance import ledoit_wolf

import covtide as ct
from benchmarks.harness import data_folder, geometric_mean, row, target, timed
from covtide.norms import stein_loss
from covtide.simulate.cells import DYNAMICS, MARGINS, cell

PEERS = ["gglasso", "regain", "skfolio"]

N = 2000
TIMES = range(50, N, 100)
BLOCKS = 10  # of the fused peers; the jump then falls exactly between two
CELL_SIZES = ((200, 8, 1000), (200, 220, 400), (2000, 8, 400), (50_000, 8, 100))  # rows, variables and draws


def _judge(truth: Callable[[int], np.ndarray]) -> Callable[[Iterable[np.ndarray]], tuple[float, float]]:
    """Return the function that gives the mean Stein loss and edge F1 of a precision matrix for each of `TIMES`."""
    sigmas = [truth(t) for t in TIMES]
    pairs = np.triu_indices(len(sigmas[0]), 1)
    graphs = [np.abs(np.linalg.inv(sigma)[pairs]) > 1e-8 for sigma in sigmas]

    def judge(precisions: Iterable[np.ndarray]) -> tuple[float, float]:
        figures = []
        for precision, sigma, graph in zip(precisions, sigmas, graphs, strict=True):
            found = precision[pairs] != 0
            figures.append((stein_loss(precision, sigma), 2 * (found & graph).sum() / (found.sum() + graph.sum())))
        loss, f1 = np.mean(figures, axis=0)
        return float(loss), float(f1)

    return judge


def _rolling(X: np.ndarray, length: int) -> Iterable[np.ndarray]:
    """Ledoit–Wolf on a window centred on each time, which does better than a trailing one."""
    return (np.linalg.inv(ledoit_wolf(X[max(0, t - length // 2) : t + length // 2])[0]) for t in TIMES)


def _exponential(X: np.ndarray, half_life: int) -> Iterable[np.ndarray]:
    """Exponential weights on both sides of each time."""
    return (np.linalg.inv(np.cov(X.T, aweights=0.5 ** (np.abs(np.arange(N) - t) / half_life))) for t in TIMES)


def _fused(S: np.ndarray, sparsity: float, fusion: float) -> np.ndarray:
    from gglasso.solver.admm_solver import ADMM_MGL

    with contextlib.redirect_stdout(io.StringIO()):
        return ADMM_MGL(S, sparsity, fusion, "FGL", np.array([np.eye(S.shape[1])] * len(S)))[0]["Theta"]


def _regain(S: np.ndarray, sparsity: float, fusion: float) -> np.ndarray:
    from regain.covariance.time_graphical_lasso_ import time_graphical_lasso

    with warnings.catch_warnings(action="ignore"):
        return time_graphical_lasso(S, alpha=sparsity, beta=fusion, psi="l1", compute_objective=False)[0]


def accuracy() -> None:
    """Stein loss and edge F1 on drifting and jumping graphs, against peers with their best settings in hindsight."""
    gains: dict[str, list[float]] = {"rolling": [], "exponential": [], "GGLasso": [], "regain": []}
    leads = []
    for kind, p, phi in product(("drift", "jump"), (50, 200), (0.0, 0.5)):
        X, truth = ct.simulate.changing(kind, p, N, phi, random_state=p + int(10 * phi))
        judge = _judge(truth)
        loss, f1 = judge(estimate.precision_ for estimate in ct.TimeVarying().fit(X).path(TIMES))
        losses = {
            "rolling": min(judge(_rolling(X, length))[0] for length in (300, 450, 700, 1000, 1500, 2200, 4000)),
            "exponential": min(judge(_exponential(X, length))[0] for length in (70, 100, 150, 220, 330, 500, 1000)),
        }
        S, best_f1 = np.array([np.cov(block.T, bias=True) for block in np.split(X, BLOCKS)]), {}
        penalties = [(0.02, 0.1), (0.035, 0.1), (0.06, 0.3), (0.09, 0.15), (0.13, 0.15)]
        for name, solver in (("GGLasso", _fused), ("regain", _regain)):
            paths = (solver(S, *pair) for pair in penalties)
            figures = np.array([judge(path[t * BLOCKS // N] for t in TIMES) for path in paths])
            losses[name], best_f1[f"{name}_f1"] = float(figures[:, 0].min()), float(figures[:, 1].max())
        row(f"{kind}, p={p}, phi={phi}", loss=loss, **losses, f1=f1, **best_f1)
        for name, value in losses.items():
            gains[name].append(value / loss)
        leads.append(f1 - max(best_f1.values()))
    for name in ("rolling", "exponential"):
        target(f"gain over {name}, geometric mean", geometric_mean(gains[name]), at_least=3)
    target("least gain over GGLasso and regain", min(gains["GGLasso"] + gains["regain"]), at_least=1)
    target("least lead in F1", min(leads), at_least=0)


def stationary() -> None:
    """What tracking costs where nothing changes."""
    ratios = []
    for seed, (design, phi) in enumerate(product(("chain", "er", "factor", "spatial"), (0.0, 0.8, "mixed"))):
        sigma = ct.simulate.design(design, 50, random_state=seed)
        X = ct.simulate.series(sigma, N, phi, random_state=seed)
        model = ct.TimeVarying().fit(X)
        loss = float(np.mean([stein_loss(estimate.precision_, sigma) for estimate in model.path(TIMES)]))
        ratios.append(loss / stein_loss(ct.BestCovariance().fit(X).precision_, sigma))
        row(f"{design}, phi={phi}", ratio=ratios[-1], bandwidth=model.bandwidth_)
    target("worst loss over that of BestCovariance", max(ratios), at_most=1.1)


def _score(covariance: np.ndarray, deviation: np.ndarray) -> float:
    distance = deviation @ np.linalg.solve(covariance, deviation)
    return float(-(distance + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2 / len(deviation))


def forecasts() -> None:
    """Next-day log-likelihood of stock returns, in nats for each stock, over the last 500 days."""
    from skfolio.moments import EWCovariance, RegimeAdjustedEWCovariance

    prices = pd.read_csv(data_folder() / "huge_stockdata_prices.csv").to_numpy()
    returns = np.diff(np.log(prices), axis=0)
    returns[np.abs(returns) > 0.3] = 0
    peers = [EWCovariance(half_life) for half_life in (40, 120, 400, 1200)]
    peers += [RegimeAdjustedEWCovariance(*pair) for pair in product((20, 40, 80), (400, 1200))]
    for p, step in ((10, 1), (30, 1), (100, 2), (452, 10)):
        days = range(len(returns) - 500, len(returns), step)
        X = np.ascontiguousarray(returns[:, np.linspace(0, 451, p).astype(int)])
        estimates = ct.TimeVarying(causal=True).fit(X).forecasts(days)
        ours = float(np.mean([each.score(X[day : day + 1]) / p for day, each in estimates]))
        rolling = max(
            np.mean([_score(ledoit_wolf(past := X[day - length : day])[0], X[day] - past.mean(axis=0)) for day in days])
            for length in (125, 250, 500, 750)
        )
        scores = []
        for peer in peers:
            with warnings.catch_warnings(action="ignore"):
                peer.set_params(nearest=False).fit(X[: days[0] - days.step])
                fits = ((peer.partial_fit(X[day - days.step : day]), day) for day in days)
                scores.append(np.mean([_score(fit.covariance_, X[day]) for fit, day in fits]))
        row(f"{p} stocks", covtide=ours, skfolio=float(max(scores)), rolling_ledoit_wolf=float(rolling))
        target(f"lead on {p} stocks", ours - max(rolling, *scores), at_least=0)


def _tracked(X: np.ndarray, bandwidth: float, times: Iterable[int]) -> list:
    model = ct.TimeVarying(ct.GraphicalLasso(0.1), bandwidth=bandwidth).fit(X)
    return [estimate.sparse_precision_ for estimate in model.path(times)]


def _against_separate_fits(n: int, bandwidth: float) -> None:
    """Time 1000 graphs at p = 200 as one path, and a tenth of them one by one."""
    X, times = ct.simulate.changing("drift", 200, n, random_state=0)[0], range(0, n, n // 1000)
    ours, graphs = timed(lambda: _tracked(X, bandwidth, times))

    def cold(t: int) -> np.ndarray:
        weights = np.maximum(1 - ((np.arange(n) - t) / bandwidth) ** 2, 0)
        return ct.GraphicalLasso(0.1).fit(X, sample_weight=weights).sparse_precision_

    tenth, separate = timed(lambda: [cold(t) for t in times[::10]])
    model = ct.TimeVarying(ct.GraphicalLasso(0.1), bandwidth=bandwidth).fit(X)
    alone, _ = timed(lambda: [model.at(t) for t in times[::10]])
    difference = max(abs(warm - each).max() for warm, each in zip(graphs[::10], separate, strict=True))
    row(f"1000 times, p=200, n={n}", path=ours, separate_fits=10 * tenth, separate_at=10 * alone, difference=difference)
    target(f"speed-up over separate fits, n={n}", 10 * tenth / ours, at_least=3)


def speed() -> None:
    """Many graphs at given settings: against GGLasso, against separate fits, and as the series grows tenfold."""
    X = ct.simulate.changing("drift", 100, 5000, random_state=0)[0]
    blocks = np.split(X, 50)
    _tracked(X, 300, [0, 1, 2]), _fused(np.array([np.eye(3)] * 2), 0.1, 0.1)  # compile
    ours, _ = timed(lambda: _tracked(X, 300, range(50, 5000, 100)))
    S = np.array([np.cov(block.T, bias=True) for block in blocks])
    for fusion in (0.02, 0.1, 0.3):
        peer, _ = timed(lambda fusion=fusion: _fused(S, 0.1, fusion))
        row(f"50 graphs, p=100, fusion {fusion}", seconds=ours, gglasso=peer)
        target(f"speed-up over GGLasso, fusion {fusion}", peer / ours, at_least=10)

    for n in (N, 5 * N):
        _against_separate_fits(n, 0.15 * n)

    seconds = {}
    for n in (1000, 10_000):
        X = ct.simulate.changing("drift", 30, n, random_state=0)[0]
        path, _ = timed(lambda X=X, n=n: _tracked(X, n / 10, range(0, n, 2)))
        tuning, _ = timed(lambda X=X: ct.TimeVarying().fit(X))
        row(f"n={n}, p=30, bandwidth n/10", path=path, automatic_fit=tuning)
        seconds[n] = path
    target("cost of ten times the rows", seconds[10_000] / seconds[1000], at_most=13)


def change() -> None:
    """How often the change test rejects a constant covariance at the 5% level, and how well it places a jump."""
    rng = np.random.default_rng(0)
    cases = [("chain", 5, 200, 0.8, None), ("er", 20, 500, 0.8, None), ("chain", 100, 150, 0.8, None)]
    cases += [("er", 20, 500, 0.8, 5), ("factor", 20, 1000, "mixed", None)]
    for design, p, n, phi, df in cases:
        sigma = ct.simulate.design(design, p, rng)
        samples = (ct.simulate.series(sigma, n, phi, df=df, random_state=rng) for _ in range(600))
        rate = float(np.mean([ct.change_test(X, level=1e-6).p_value <= 0.05 for X in samples]))
        target(f"rejected: {design}, p={p}, n={n}, phi={phi}, df={df}", rate, at_least=0.03, at_most=0.08)
    found = [ct.change_test(ct.simulate.changing("jump", 20, 1000, 0.8, rng)[0]).rows for _ in range(20)]
    row("20 jumps, p=20, n=1000, phi=0.8", extra_jumps=sum(len(rows) - 1 for rows in found))
    target("worst error over n", max(np.abs(rows - 400).min(initial=1000) for rows in found) / 1000, at_most=0.02)


def _tested(margin: str, dynamics: str, n: int, p: int, draws: int, level: float) -> list:
    rng = np.random.default_rng([MARGINS.index(margin), DYNAMICS.index(dynamics), n, p, 1])
    cells = (cell(margin, dynamics, n, p, rng) for _ in range(draws))
    with warnings.catch_warnings(action="ignore"):
        return [ct.change_test(each.rows, groups=each.groups, level=level) for each in cells]


def change_cells(sizes: Iterable[tuple[int, int, int]] = CELL_SIZES) -> None:
    """False alarms of the change test for every margin and time structure: rejections, or dated jumps under GARCH."""
    for (n, p, draws), dynamics in product(sizes, DYNAMICS):
        garch, rates = dynamics == "garch", {}
        for margin in MARGINS:
            results = _tested(margin, dynamics, n, p, draws, 0.05 if garch else 1e-6)
            rates[margin] = float(np.mean([len(each.rows) > 0 if garch else each.p_value <= 0.05 for each in results]))
        row(f"{dynamics}, n={n}, p={p}", **rates)
        target(f"worst margin: {dynamics}, n={n}, p={p}", max(rates.values()), at_most=0.15 if garch else 0.08)


def change_scans(copies: int = 20) -> None:
    """How often the change test rejects copies of fMRI scans with random phases, which keep every cross-spectrum."""
    rng, rejected = np.random.default_rng(0), []
    for path in sorted((data_folder() / "cni").glob("*.csv")):
        scan = np.loadtxt(path, delimiter=",").T
        waves = np.fft.rfft(scan - scan.mean(axis=0), axis=0)
        for _ in range(copies):
            copy = np.fft.irfft(waves * np.exp(2j * np.pi * rng.random((len(waves), 1))), len(scan), axis=0)
            rejected.append(ct.change_test(copy, level=1e-6).p_value <= 0.05)
    target(f"rejected, of {len(rejected)} copies", float(np.mean(rejected)), at_most=0.08)


def cholesky() -> None:
    """Banded Cholesky at n = 200, as the variables grow tenfold."""
    seconds = {}
    for p in (10_000, 100_000):
        X = np.random.default_rng(0).standard_normal((200, p + 1))
        X = X[:, 1:] + 0.5 * X[:, :-1]
        seconds[p], _ = timed(lambda X=X: ct.CholeskyPrecision(5).fit(X))
        tuned, fitted = timed(lambda X=X: ct.CholeskyPrecision().fit(X), repeats=1)
        row(f"p={p}", band_5=seconds[p], automatic=tuned, chosen=fitted.band_)
    target("cost of ten times the variables", seconds[100_000] / seconds[10_000], at_most=13)


CASES = [accuracy, stationary, forecasts, speed, change, change_cells, change_scans, cholesky]
