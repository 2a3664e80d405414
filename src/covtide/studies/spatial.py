"""Figures 1 and 2 of Chen, Xu and Wu (2013): spatial covariances, and the thresholds that suit them."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from covtide import simulate, theory
from covtide.studies.drawing import Results, panels

FILES = ("figure-1.png", "figure-2.png", "figure-2-optima.csv")
P, N, Q = 200, 100, 4
ROOTS = (3, 6, 9)  # the range τ is P^(1/root)
ALPHAS = {"weak": 1.0, "strong": 1 / 8}


def study(quick: bool = False) -> Results:
    """Draw both figures for one set of sites, and tabulate the optimal thresholds over many."""
    sites, matrices = fields(0)
    return [_maps(sites, matrices), _crossings(matrices), optima(2 if quick else 20)]


def fields(seed: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return random sites, from west to east, and their rational quadratic covariance at each range."""
    sites = simulate.uniform_sites(P, random_state=seed)
    sites = sites[np.argsort(sites[:, 0])]
    return sites, [simulate.rational_quadratic(sites, P ** (1 / root), decay=4) for root in ROOTS]


def optima(draws: int) -> pd.DataFrame:
    """Return the smallness, the optimal threshold and its risk at each range, as means over draws of the sites."""
    records = []
    for seed in range(draws):
        for root, sigma in zip(ROOTS, fields(seed)[1], strict=True):
            record = {
                "tau": P ** (1 / root),
                "D(0.1)": theory.smallness(sigma, 0.1),
                "D(0.3)": theory.smallness(sigma, 0.3),
                "F(0.1)": theory.share_above(sigma, 0.1),
            }
            for name, alpha in ALPHAS.items():
                best = theory.optimal_threshold(sigma, N, Q, alpha)
                record |= {f"{name}_threshold": best.threshold, f"{name}_risk": best.risk}
            records.append(record)
    return pd.DataFrame(records).groupby("tau", sort=False, as_index=False).mean()


def _maps(sites: np.ndarray, matrices: list[np.ndarray]) -> Figure:
    figure, (plan, *heat_maps) = panels(1, 4, height=2.6)
    plan.scatter(*sites.T, s=8)
    plan.set(title=f"{P} sites")
    for axes, root, sigma in zip(heat_maps, ROOTS, matrices, strict=True):
        image = axes.imshow(sigma, vmin=0, vmax=1, cmap="Blues", aspect="auto")
        axes.set(title=f"$τ = p^{{1/{root}}}$", xlabel="site, west to east", yticks=[])
    figure.colorbar(image, ax=heat_maps, label="covariance", shrink=0.8)
    return figure


def _crossings(matrices: list[np.ndarray]) -> Figure:
    figure, both = panels(1, 2, height=3.8, sharey=True)
    grid = np.linspace(0.05, 0.5, 60)
    biases = [[theory.smallness(sigma, u) for u in grid] for sigma in matrices]
    for axes, alpha, title in zip(both, ALPHAS.values(), ("(a) α > 1/4", "(b) α = 1/8"), strict=True):
        regime = theory.Regime(N, Q, alpha)
        for root, sigma, bias in zip(ROOTS, matrices, biases, strict=True):
            best = theory.optimal_threshold(sigma, N, Q, alpha)
            (line,) = axes.plot(grid, bias, label=f"D, $τ = p^{{1/{root}}}$")
            axes.plot(best.threshold, best.risk, "o", color=line.get_color(), zorder=3)
        axes.plot(grid, regime.heavy_term(grid), "k--", label="H, heavy tails")
        axes.plot(grid, regime.gaussian_term(grid), "k-", label="G, Gaussian")
        if regime.name != "weak":
            axes.plot(grid, regime.moment_term(grid), "k:", label="P, moments")
        axes.set(title=title, xlabel="threshold u (dots: the optimum)", yscale="log", ylim=(3e-6, 0.3))
    both[0].set_ylabel("rate")
    figure.legend(*both[1].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
