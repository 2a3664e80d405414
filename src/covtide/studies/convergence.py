"""How the measured error falls with n on each side of the critical memory, beside the rates of Chen, Xu and Wu."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from covtide import norms, simulate, theory
from covtide.compute.tasks import run
from covtide.solvers.glasso.solver import graphical_lasso_path
from covtide.studies.drawing import Results, panels

FILES = ("convergence.png", "convergence-errors.csv", "convergence-slopes.csv")
P, Q, DF = 50, 4, 9  # Student-t innovations have the 2q = 8 moments that q = 4 asks for
ALPHAS = (1.0, 1 / 8)  # the critical memory is 1/2 − 1/q = 1/4
SIZES = (100, 200, 400, 800, 1600, 3200, 6400, 12800)


def study(quick: bool = False) -> Results:
    """Measure both estimators at their best settings, and fit slopes on logarithmic axes."""
    sizes, seeds = (SIZES[:5:2], 2) if quick else (SIZES, 10)
    cells = [(alpha, n) for alpha in ALPHAS for n in sizes]
    records = [record for cell in run(_measure, cells, seeds, label="Error against n") for record in cell]
    errors = pd.DataFrame(records, columns=["method", "alpha", "n", "measured", "rate"])
    slopes = [
        (*key, _slope(curve, "rate"), _slope(curve, "measured"), _slope(curve.tail(3), "measured"))
        for key, curve in errors.groupby(["method", "alpha"], sort=False)
    ]
    table = pd.DataFrame(slopes, columns=["method", "alpha", "predicted", "measured", "measured_at_largest_n"])
    return [_draw(errors, table), errors, table]


def _slope(curve: pd.DataFrame, column: str) -> float:
    return float(np.polyfit(np.log(curve["n"]), np.log(curve[column]), 1)[0])


def _measure(cell: tuple[float, int], seeds: int) -> list[tuple[str, float, int, float, float]]:
    """Return the mean of p⁻²|error|_F² at the best setting of each sample, and its rate, for both methods."""
    alpha, n = cell
    sigma = simulate.ar1(P, 0.5)
    precision = np.linalg.inv(sigma)
    precision[np.abs(precision) < 1e-12] = 0
    process = simulate.polynomial_memory(sigma, alpha, lags=SIZES[-1], df=DF)
    settings = np.geomspace(6, 0.3, 20) / np.sqrt(n)
    losses = []
    for seed in range(seeds):
        rows = process.sample(n, random_state=seed)
        moments = rows.T @ rows / n  # the paper takes the mean as known
        thresholded = [norms.frobenius_loss(moments * (np.abs(moments) >= u), sigma) for u in settings]
        path = graphical_lasso_path(moments, settings, penalize_diagonal=True, tol=1e-5)
        losses.append((min(thresholded), min(norms.frobenius_loss(each.precision, precision) for each in path)))
    measured = np.mean(losses, axis=0) / P**2
    return [
        ("thresholding", alpha, n, measured[0], theory.optimal_threshold(sigma, n, Q, alpha).risk),
        ("graphical lasso", alpha, n, measured[1], theory.optimal_precision_threshold(precision, n, Q, alpha).risk),
    ]


def _draw(errors: pd.DataFrame, slopes: pd.DataFrame) -> Figure:
    figure, both = panels(1, 2, height=4, sharey=True)
    for axes, (method, fits) in zip(both, slopes.groupby("method", sort=False), strict=True):
        for fit in fits.itertuples():
            curve = errors[(errors["method"] == method) & (errors["alpha"] == fit.alpha)]
            label = f"α = {fit.alpha:.3g}: slope {fit.measured:.2f}, predicted {fit.predicted:.2f}"
            (line,) = axes.loglog(curve["n"], curve["measured"], "o-", label=label)
            axes.loglog(curve["n"], curve["rate"], "--", color=line.get_color())
        axes.set(title=method.capitalize(), xlabel="rows n (solid: measured; dashed: rate)")
        axes.legend(frameon=False, loc="lower left")
    both[0].set_ylabel("mean squared error of an entry")
    return figure
