"""The accuracy of the estimators with no settings, beside scikit-learn's."""

import warnings
from collections import defaultdict
from functools import cache

import numpy as np
from sklearn.covariance import OAS, GraphicalLassoCV, LedoitWolf

import covtide as ct
from benchmarks import real
from benchmarks.harness import geometric_mean, row, target
from covtide.norms import stein_loss

PEERS = ["scikit-learn"]
DESIGNS = ("chain", "er", "factor", "spatial")
DYNAMICS = (0.0, 0.5, 0.8, "mixed")
P, N = 100, 400
# The held-out likelihood of BestCovariance() in the first release, which later ones must keep.
RELEASED = {
    "stocks": 0.344,
    "industries": 0.055,
    "macro": 0.165,
    "HadISST": 0.528,
    "winter SST": 1.110,
    "wind": 0.246,
    "fMRI 31": 0.0366,
    "fMRI 94": 0.048,
    "calls": 0.944,
    "ozone": 0.357,
}


def problem(design: str, phi: float | str, seed: int, df: float | None = None) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, 2027])
    sigma = ct.simulate.design(design, P, rng)
    return ct.simulate.series(sigma, N, phi, df=df, random_state=rng), sigma


def fit_peers(rows: np.ndarray) -> dict:
    """Fit each peer, leaving out one that crashes."""
    fitted = {}
    for peer in (LedoitWolf, OAS, GraphicalLassoCV):
        try:
            with warnings.catch_warnings(action="ignore"):
                fitted[peer.__name__] = peer().fit(rows)
        except (FloatingPointError, ValueError, OverflowError):
            continue
    return fitted


@cache
def peer_losses(design: str, phi: float | str, seeds: int) -> dict[str, float]:
    losses = defaultdict(list)
    for seed in range(seeds):
        rows, sigma = problem(design, phi, seed)
        for name, peer in fit_peers(rows).items():
            losses[name].append(stein_loss(peer.precision_, sigma))
    return {name: float(np.mean(values)) for name, values in losses.items()}


def edge_f1(precision: np.ndarray, sigma: np.ndarray) -> float:
    found, true = np.triu(precision, 1) != 0, np.abs(np.triu(np.linalg.inv(sigma), 1)) > 1e-9
    return 2 * (found & true).sum() / (found.sum() + true.sum())


def glasso() -> None:
    """Stein loss and edge F1 of GraphicalLasso(), p = 100, n = 400, mean of five seeds."""
    ratios, chain_f1 = [], []
    for design in DESIGNS[:2]:
        for phi in DYNAMICS:
            fits = [
                (ct.GraphicalLasso().fit(rows), sigma) for rows, sigma in (problem(design, phi, s) for s in range(5))
            ]
            loss = np.mean([stein_loss(fit.precision_, sigma) for fit, sigma in fits])
            f1 = np.mean([edge_f1(fit.precision_, sigma) for fit, sigma in fits])
            peer = peer_losses(design, phi, 5)["GraphicalLassoCV"]
            ratios.append(peer / loss)
            chain_f1 += [f1] * (design == "chain")
            row(f"{design}, {phi}", covtide=loss, GraphicalLassoCV=peer, ratio=peer / loss, f1=f1)
    target("geometric mean of the ratios", geometric_mean(ratios), at_least=3)
    target("least ratio", min(ratios), at_least=1.3)
    target("least F1 on the chain", min(chain_f1), at_least=0.95)


def best_loss(rows: np.ndarray, sigma: np.ndarray, **settings) -> float:
    warnings.simplefilter("ignore", ct.OutlierWarning)
    return stein_loss(ct.BestCovariance(**settings).fit(rows).precision_, sigma)


def best() -> None:
    """Stein loss of BestCovariance() and of the best peer in each case, p = 100, n = 400, mean of five seeds."""
    ratios = []
    for design in DESIGNS:
        for phi in DYNAMICS:
            loss = np.mean([best_loss(*problem(design, phi, seed)) for seed in range(5)])
            name, peer = min(peer_losses(design, phi, 5).items(), key=lambda item: item[1])
            ratios.append(peer / loss)
            row(f"{design}, {phi}", covtide=loss, **{name: peer}, ratio=peer / loss)
    target("geometric mean of the ratios", geometric_mean(ratios), at_least=3)
    target("least ratio", min(ratios), at_least=1)


def contaminated() -> None:
    """Stein loss of BestCovariance() on contaminated rows, over that on clean ones; four seeds, dynamics 0 and 0.5."""
    limits = {
        "Student-t": 1.5,
        "outliers": 1.5,
        "cost of robustness": 1.05,
        "missing at random": 1.6,
        "late starts": 1.9,
    }
    for phi in (0.0, 0.5):
        ratios = defaultdict(list)
        for design in DESIGNS:
            losses = defaultdict(float)
            for seed in range(4):
                rows, sigma = problem(design, phi, seed)
                rng = np.random.default_rng(seed)
                late = (np.arange(N) < N // 2)[:, None] & (rng.permutation(P) < P // 2)
                outliers = rng.choice([-50.0, 50.0], rows.shape)
                losses["clean"] += best_loss(rows, sigma)
                losses["plain"] += best_loss(rows, sigma, robust=False)
                losses["Student-t"] += best_loss(*problem(design, phi, seed, df=5))
                losses["outliers"] += best_loss(np.where(rng.random(rows.shape) < 0.001, outliers, rows), sigma)
                losses["missing at random"] += best_loss(np.where(rng.random(rows.shape) < 0.2, np.nan, rows), sigma)
                losses["late starts"] += best_loss(np.where(late, np.nan, rows), sigma)
            clean, plain = losses.pop("clean"), losses.pop("plain")
            figures = {name: loss / clean for name, loss in losses.items()} | {"cost of robustness": clean / plain}
            row(f"{design}, {phi}", **{name.replace(" ", "_"): value for name, value in figures.items()})
            for name, value in figures.items():
                ratios[name].append(value)
        for name, limit in limits.items():
            target(f"{name}, dynamics {phi}", geometric_mean(ratios[name]), at_most=limit)


def held_out() -> None:
    """Log-likelihood of the last third of each real series, in nats for each variable above Ledoit–Wolf."""
    leads, regrets = [], []
    for name, rows in real.series().items():
        table, cut = real.as_table(rows), len(rows) * 2 // 3
        if isinstance(rows, np.ndarray):
            # In z-scores, since the peers depend on units; columns unseen in the training rows cannot be scored.
            table = table[:, np.isfinite(table[:cut]).any(axis=0)]
            rows = table = (table - np.nanmean(table[:cut], axis=0)) / np.nanstd(table[:cut], axis=0)
            test = filled_test = np.nan_to_num(table[cut:])
        else:
            test, filled_test = rows[cut:], table[cut:]
        peers = {peer: fit.score(filled_test) for peer, fit in fit_peers(np.nan_to_num(table[:cut])).items()}
        families = [
            ct.ShrinkageCovariance(),
            ct.FactorCovariance(),
            ct.FactorCovariance(residual=ct.GraphicalLasso()),
            ct.GraphicalLasso(),
            ct.CholeskyPrecision(),
            ct.TaperedCovariance(loss="likelihood"),
            ct.ThresholdedCovariance(loss="likelihood"),
        ]
        single = max(family.fit(rows[:cut]).score(test) for family in families)
        ours = ct.BestCovariance().fit(rows[:cut]).score(test)
        p, base = table.shape[1], peers["LedoitWolf"]
        leads.append((ours - max(peers.values())) / p)
        regrets.append((single - ours) / p)
        scores = {"covtide": ours, "best_family": single, **peers}
        row(f"{name} ({cut} × {p})", **{label: (score - base) / p for label, score in scores.items() if score != base})
        target(f"{name}, fall from the first release", RELEASED[name] - (ours - base) / p, at_most=0.01)
    target("least lead over the best peer", min(leads), at_least=0)
    target("largest lag behind the best family in hindsight", max(regrets), at_most=0.02)


CASES = [glasso, best, contaminated, held_out]
