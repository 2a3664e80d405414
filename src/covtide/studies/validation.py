"""The threshold that validation picks, against the oracle's and that of shuffled folds."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.model_selection import KFold

from covtide import norms, simulate
from covtide.compute.tasks import run
from covtide.data.table import ingest
from covtide.estimators.threshold import ThresholdedCovariance
from covtide.moments.base import GivenMoments
from covtide.preprocess.preparation import prepare
from covtide.studies.drawing import Results, panels

FILES = ("validation.png", "validation.csv")
MEMORIES: dict[str, float | str] = {"none": 0.0, "AR 0.5": 0.5, "AR 0.8": 0.8, "mixed": "mixed"}
ALPHAS = {"α = 1": 1.0, "α = 1/8": 1 / 8}
TAILS = {"Gaussian": None, "t9": 9, "t5": 5}
# "textbook" thresholds the sample covariance itself, so that validation alone has to cope with memory and tails.
SETUPS: dict[str, dict[str, Any]] = {
    "default": {},
    "textbook": {"prewhiten": False, "robust": False, "adaptive": False, "standardize": False, "repair": None},
}
_CHOOSERS = ("oracle", "validated", "shuffled")


def study(quick: bool = False) -> Results:
    """Compare the three thresholds across memory and tails, for the covariance 0.5^|i−j|."""
    table = compare(simulate.ar1(10, 0.5), 60, seeds=1) if quick else compare(simulate.ar1(40, 0.5), 200, seeds=20)
    return [_draw(table), table]


def compare(sigma: np.ndarray, n: int, seeds: int) -> pd.DataFrame:
    """Return each chooser's mean threshold and squared Frobenius loss, and that loss over the oracle's."""
    cells = list(product(SETUPS, TAILS, [*MEMORIES, *ALPHAS]))
    means = run(_cell, cells, sigma, n, seeds, label="Validated thresholds")
    columns = [f"{chooser}_{measure}" for chooser in _CHOOSERS for measure in ("threshold", "loss")]
    table = pd.DataFrame(cells, columns=["setup", "tails", "memory"]).join(pd.DataFrame(means, columns=columns))
    return table.assign(**{f"{name}_ratio": table[f"{name}_loss"] / table["oracle_loss"] for name in _CHOOSERS[1:]})


def _cell(cell: tuple[str, str, str], sigma: np.ndarray, n: int, seeds: int) -> np.ndarray:
    setup, tails, memory = cell
    records = []
    for seed in range(seeds):
        if memory in ALPHAS:
            rows = simulate.polynomial_memory(sigma, ALPHAS[memory], 10 * n, df=TAILS[tails]).sample(n, seed)
        else:
            rows = simulate.series(sigma, n, MEMORIES[memory], df=TAILS[tails], random_state=seed)
        fits = [
            ThresholdedCovariance(cv=cv, **SETUPS[setup]).fit(rows)
            for cv in ("auto", KFold(6, shuffle=True, random_state=seed))
        ]
        chosen = [(fitted.threshold_, norms.frobenius_loss(fitted, sigma)) for fitted in fits]
        records.append(np.ravel([oracle(fits[0], rows, sigma), *chosen]))
    return np.mean(records, axis=0)


def oracle(fitted: ThresholdedCovariance, rows: np.ndarray, sigma: np.ndarray) -> tuple[float, float]:
    """Return the best threshold for the moments and rule that a fit used, and its squared Frobenius loss."""
    table, p = ingest(rows), len(sigma)
    whole = prepare(table.series, fitted.prewhiten, fitted.robust, entrywise=True).series.moments()
    family: Any = fitted._family(table.layout)
    family = replace(family, adaptive=fitted.settings_["adaptive"], floor=fitted.settings_.get("floor"))
    grid = family.scorable_path(whole, "frobenius")
    unrepaired = family.path_losses(grid, whole, GivenMoments(sigma, np.zeros(p), len(rows)), np.ones(p), "frobenius")
    # Repair moves the best threshold a little, so the whole neighbourhood of the best one is fitted in full.
    best = int(np.argmin(unrepaired))
    reach = 0 if family.repair is None else 8
    candidates = [*grid[max(0, best - reach) : best + reach + 1], replace(family, value=fitted.threshold_)]
    losses = [norms.frobenius_loss(recipe.estimate(whole).matrix, sigma) for recipe in candidates]
    return candidates[np.argmin(losses)].value, min(losses)


def _draw(table: pd.DataFrame) -> Figure:
    figure, grid = panels(len(SETUPS), len(TAILS), height=2.7, sharex=True, sharey=True)
    for axes, (key, cells) in zip(grid.flat, table.groupby(["setup", "tails"], sort=False), strict=True):
        axes.plot(cells["memory"], cells["validated_ratio"], "o", label="blocked folds (the default)", zorder=3)
        axes.plot(cells["memory"], cells["shuffled_ratio"], "x", label="shuffled folds")
        axes.axhspan(1, 1.15, color="C2", alpha=0.15, label="within 1.15× of the oracle")
        axes.set_title("{} estimator, {}".format(*key), fontsize="medium")
        axes.tick_params("x", labelrotation=30)
    figure.supylabel("loss over the oracle's", fontsize="medium")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
