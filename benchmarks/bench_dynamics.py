"""Vector autoregressions and tests of lagged links, beside statsmodels and tigramite."""

import time
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats

import covtide as ct
from benchmarks import real
from benchmarks.harness import data_folder, geometric_mean, row, target
from covtide.dynamics.transition import lagged

PEERS = ["statsmodels", "tigramite", "six"]
MARGINS = {
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "log-normal": lambda rng, shape: (rng.lognormal(size=shape) - np.exp(0.5)) / np.sqrt(np.e**2 - np.e),
    "Student": lambda rng, shape: rng.standard_normal(shape) / np.sqrt(rng.chisquare(4, (shape[0], 1)) / 2),
}
ORDINARY, NEAR_UNIT_ROOT = (0.2, 0.6), (0.97, 0.995)


def sparse_process(rng: np.random.Generator, p: int, lags: int, own: tuple = ORDINARY) -> np.ndarray:
    """Return stable coefficients, with two links of 0.1 to 0.3 into each series. Near unit roots, in no cycle."""
    while True:
        coef = np.zeros((lags, p, p))
        coef[0] = np.diag(rng.uniform(*own, p))
        for into in np.repeat(np.arange(p), 2):
            source = (into + rng.integers(1, p)) % p
            if own == ORDINARY or (into % 2 and not source % 2):
                coef[rng.integers(lags), into, source] = rng.choice([-1, 1]) * rng.uniform(0.1, 0.3)
        companion = np.vstack([np.hstack(coef), np.eye(p * (lags - 1), p * lags)])
        if abs(np.linalg.eigvals(companion)).max() < max(0.97, own[1]):
            return coef


def draw(
    rng: np.random.Generator, coef: np.ndarray, n: int, margin: str = "Gaussian", equal: bool = False
) -> np.ndarray:
    """Return rows whose innovations are correlated by 0.5 between neighbours, or if `equal` between all."""
    lags, p = coef.shape[:2]
    distances = abs(np.subtract.outer(np.arange(p), np.arange(p))).clip(0, 1 if equal else p)
    rows, stacked = MARGINS[margin](rng, (n + 300, p)) @ np.linalg.cholesky(0.5**distances).T, np.hstack(coef)
    for t in range(lags, len(rows)):
        rows[t] += stacked @ rows[t - lags : t][::-1].ravel()
    return rows[300:]


def _cpu(call: Callable) -> tuple:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        result = call()
    return time.process_time() - start, result


def hindsight(scores: np.ndarray, split: int) -> dict[str, float]:
    """Return the least error after `split` of each plain model, over its lags and settings. Gaps count as the mean."""
    filled, (n, p) = np.nan_to_num(scores), scores.shape
    later, patterns = np.arange(split, n), np.linalg.svd(filled[:split], full_matrices=False)[2]
    found: dict[str, list] = {"separate": [], "ridge": [], "EOFs": []}
    for lags in (lags for lags in (1, 2, 3, 4, 6, 8, 12) if lags <= split // 6):
        rows, back = np.arange(lags, split), range(1, lags + 1)
        past, new = lagged(filled, rows, back), lagged(filled, later, back)
        own = np.ascontiguousarray(past.reshape(-1, lags, p).T)
        slopes = np.linalg.solve(own @ own.transpose(0, 2, 1) + 1e-9 * np.eye(lags), own @ filled[rows].T[:, :, None])
        found["separate"].append(np.einsum("tkj,jk->tj", new.reshape(-1, lags, p), slopes[..., 0]))
        tall = len(past) > lags * p
        values, vectors = np.linalg.eigh(past.T @ past if tall else past @ past.T)
        left, right = (new, past.T @ filled[rows]) if tall else (new @ past.T, filled[rows])
        left, right = left @ vectors, vectors.T @ right
        found["ridge"] += [left / (values + ridge * split) @ right for ridge in 10 ** np.arange(-4, 3.1, 0.5)]
        for rank in (1, 2, 3, 5, 8, 12, 20, 30, 50):
            if rank <= len(patterns) and rank * lags < 0.8 * len(rows):
                modes = filled @ patterns[:rank].T
                slopes = np.linalg.lstsq(lagged(modes, rows, back), modes[rows])[0]
                found["EOFs"].append(lagged(modes, later, back) @ slopes @ patterns[:rank])
        found = {
            name: [min(each, key=lambda made: np.nanmean((scores[later] - made) ** 2))] for name, each in found.items()
        }
    return {name: float(np.nanmean((scores[later] - each[0]) ** 2)) for name, each in found.items()}


def one_step() -> None:
    """Error on the last quarter of each standardised real series, over the best plain model in hindsight."""
    from statsmodels.tsa.api import VAR

    wind = np.sqrt(pd.read_csv(data_folder() / "irish_wind.csv").iloc[:, -12:].to_numpy())
    ratios = []
    for name, given in (real.series() | real.more_series() | {"Irish wind": wind, "ERSST": real.ersst()}).items():
        rows = real.as_table(given)
        split = len(rows) * 3 // 4
        rows = rows[:, np.nanstd(rows[:split], axis=0) > 1e-9]
        scores = (rows - np.nanmean(rows[:split], axis=0)) / np.nanstd(rows[:split], axis=0)
        model = ct.VectorAutoregression(innovations=ct.ShrinkageCovariance())
        _cpu(lambda: model.fit(scores[:split]))  # noqa: B023
        best, figures = min(hindsight(scores, split).values()), {}
        ratios.append(float(np.nanmean((scores - model.predict(scores))[split:] ** 2) / best))
        if (most := min(12, split // (3 * scores.shape[1]))) and not name.startswith("cni"):
            filled = np.nan_to_num(scores)
            peer = VAR(filled[:split]).fit(max(VAR(filled[:split]).select_order(most).aic, 1))
            made = (
                lagged(filled, np.arange(split, len(rows)), range(1, peer.k_ar + 1)) @ peer.params[1:] + peer.params[0]
            )
            figures["statsmodels"] = float(np.nanmean((scores[split:] - made) ** 2) / best)
        row(name, ratio=ratios[-1], **figures, structure=model.settings_["structure"], lags=model.lags_)
    target("worst ratio", max(ratios), at_most=1.02)
    target("geometric mean", geometric_mean(ratios), at_most=1)


def coverage() -> None:
    """The share of 95% forecast intervals that hold the value, 1 and 10 rows ahead."""
    for p, n, own, draws in ((20, 500, ORDINARY, 18), (150, 100, ORDINARY, 3), (20, 500, NEAR_UNIT_ROOT, 18)):
        rng, inside = np.random.default_rng([p, n]), []
        for index in range(draws):
            rows = draw(rng, sparse_process(rng, p, 1 + index % 3, own), n + 10)
            mean, std = _cpu(lambda: ct.VectorAutoregression().fit(rows[:n]).forecast(10, True))[1]  # noqa: B023
            inside.append((abs(rows[n:] - mean) < 1.96 * std).mean(axis=1))
        for step in (1, 10):
            target(f"p={p} n={n} own={own} step {step}", np.mean(inside, axis=0)[step - 1], at_least=0.92, at_most=0.98)


def p_values(rows: np.ndarray, lags: int) -> np.ndarray:
    """Return those of `lag_test`, laid out as the coefficients are."""
    return ct.lag_test(rows, lags)["p_value"].to_numpy().reshape(rows.shape[1], -1, lags).T


def _pcmci(rows: np.ndarray, lags: int) -> np.ndarray:
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    return PCMCI(DataFrame(rows), ParCorr()).run_pcmci(tau_min=1, tau_max=lags, pc_alpha=0.05)["p_matrix"][..., 1:].T


def f1(found: np.ndarray, coef: np.ndarray) -> float:
    """Return the F1 score of the links between different series, at a false discovery rate of 5%."""
    cross = ~np.eye(coef.shape[1], dtype=bool)
    chosen, true = (
        (stats.false_discovery_control(found, axis=None).reshape(coef.shape) < 0.05)[:, cross],
        coef[:, cross] != 0,
    )
    return 2 * (chosen & true).sum() / (chosen.sum() + true.sum())


def against_pcmci() -> None:
    """F1 and CPU time of `lag_test` and of PCMCI with partial correlations, at n = 500."""
    p_values(np.random.default_rng(0).standard_normal((50, 3)), 1)
    for p, cases in ((20, [(1, 0), (2, 0), (3, 0), (3, 1), (2, 1), (1, 1), (3, 0), (2, 0)]), (100, [(3, 0)])):
        figures = []
        for seed, (lags, equal) in enumerate(cases):
            rng = np.random.default_rng([p, lags, seed])
            rows = draw(rng, coef := sparse_process(rng, p, lags), 500, equal=bool(equal))
            runs = [_cpu(lambda: method(rows, lags)) for method in (p_values, _pcmci)]  # noqa: B023
            figures.append([[seconds, f1(found, coef)] for seconds, found in runs])
        (ours, our_score), (theirs, their_score) = np.mean(figures, axis=0)
        row(f"p={p}", seconds=ours, F1=our_score, pcmci_seconds=theirs, pcmci_F1=their_score)
        target(f"p={p}: F1 over PCMCI's", our_score / their_score, at_least=1)
        target(f"p={p}: times faster", theirs / ours, at_least=50)


def level() -> None:
    """The share of absent links that are rejected at 5%."""
    for p, draws in ((20, 24), (100, 12)):
        for own in (ORDINARY, NEAR_UNIT_ROOT):
            for margin in MARGINS:
                rng, rates = np.random.default_rng([p, 1]), []
                for index in range(draws):
                    rows = draw(rng, coef := sparse_process(rng, p, 1 + index % 3, own), 500, margin, index % 2 == 1)
                    rates.append(np.mean(_cpu(lambda: p_values(rows, len(coef)))[1][coef == 0] < 0.05))  # noqa: B023
                target(f"p={p} own={own} {margin}", np.mean(rates), at_least=0.03, at_most=0.07)


def large() -> None:
    """CPU seconds of a default fit at p = 1000 and n = 500."""
    rng = np.random.default_rng(0)
    rows = draw(rng, sparse_process(rng, 1000, 1), 500)
    ct.VectorAutoregression().fit(rows[:, :20])
    seconds, model = _cpu(lambda: ct.VectorAutoregression().fit(rows))
    row("p=1000", **model.settings_)
    target("seconds", seconds, at_most=12)


def ersst() -> None:
    """CPU seconds of a default fit to 128 months of 10,988 cells."""
    field = real.ersst()
    seconds, model = _cpu(lambda: ct.VectorAutoregression().fit(field))
    row("ERSST", **model.settings_)
    target("seconds", seconds, at_most=36)


def time_zones() -> None:
    """The ten-row variance of a hedge between two halves, of which one sees a share of the news a row late."""
    for p, n, late in ((20, 2500, 1.0), (20, 2500, 0.5), (100, 2500, 0.5), (100, 1000, 1.0)):
        rng, half, ratios = np.random.default_rng([p, n]), p // 2, []
        hedge = np.repeat([1, -1], half) / half
        truth = 2 * late**2 + 10 * hedge @ hedge
        for _ in range(5):
            news, rows = rng.standard_normal((n + 1, 1)), rng.standard_normal((n, p))
            rows[:, :half] += news[1:]
            rows[:, half:] += (1 - late) * news[1:] + late * news[:-1]
            model = ct.VectorAutoregression().fit(rows)
            ratios.append(hedge @ model.sum_covariance(10) @ hedge / truth)
        label = f"p={p} n={n} late={late}"
        row(
            label,
            lowest=min(ratios),
            highest=max(ratios),
            times_ten=10 * np.var(rows @ hedge) / truth,
            **model.settings_,
        )
        target(f"{label}: mean error", np.mean(abs(np.subtract(ratios, 1))), at_most=0.1)


def two_markets() -> None:
    """The modelled ten-day variance of UK less US stocks from 2000, over that of all its ten-day sums."""
    uk, us = (
        pd.read_csv(data_folder() / name, index_col=0, parse_dates=True).loc["2000":]
        for name in ("ftse100_prices.csv.gz", "pypfopt_stock_prices.csv")
    )
    prices = pd.concat({"UK": uk.ffill().dropna(axis=1), "US": us.dropna(axis=1)}, axis=1, join="inner")
    stocks = np.log(prices).diff().iloc[1:]
    for name, rows in {"two baskets": stocks.T.groupby(level=0).mean().T, "stocks": stocks}.items():
        in_uk = rows.columns.get_level_values(0) == "UK"
        hedge = np.where(in_uk, 1 / in_uk.sum(), -1 / (~in_uk).sum())
        seen = (rows @ hedge).rolling(10).sum().var()
        model = _cpu(lambda: ct.VectorAutoregression().fit(rows))[1]  # noqa: B023
        ratio = hedge @ model.sum_covariance(10).to_numpy() @ hedge / seen
        row(name, columns=rows.shape[1], ratio=ratio, times_ten=10 * (rows @ hedge).var() / seen, lags=model.lags_)


CASES = [one_step, coverage, against_pcmci, level, large, ersst, time_zones, two_markets]
