"""How much better a fit predicts unseen rows than the usual estimates do."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.data.table import ingest
from covtide.families.sample import Sample
from covtide.families.shrinkage import LinearShrinkage
from covtide.fitting.fit import Options, fit
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.gaussian import log_likelihood
from covtide.moments.columns import blocks, read
from covtide.moments.robust import wild_cells
from covtide.moments.series import Series
from covtide.selection.folds import blocked_splits
from covtide.solvers.errors import ConvergenceError

MOST_COMPARED = 3000  # variables
FEWEST_COMPARED, _MOST_ROWS = 20, 20_000


@dataclass(frozen=True)
class Gains:
    """The log-likelihood gained `over` each rival, in nats for each value: infinite if the rival is singular."""

    over: dict[str, float]
    n_fitted: int
    n_scored: int


def _all_vary(rows: Array) -> bool:
    return bool((np.fmax.reduce(rows) > np.fmin.reduce(rows)).all())


def _rows(series: Series, values: Array, rows: Array | slice) -> Series:
    return replace(series, values=values, weights=series.weights[rows], runs=series.runs[rows])


def held_out_gains(fitted: Any, X: Any, groups: Any) -> Gains | None:
    """Compare a fit with the sample covariance and Ledoit–Wolf, or return None if that cannot be done.

    All three are fitted to the latest 20,000 rows less a fifth, and scored on that fifth with wild cells set aside.
    """
    if fitted.matrix_.size > MOST_COMPARED or fitted._recipe is None:
        return None
    series = ingest(X, None, groups, independent=fitted.independent, assume_centered=fitted.assume_centered).series
    if series.shape[0] < FEWEST_COMPARED:
        return None
    latest = slice(-_MOST_ROWS, None)
    values = np.hstack([read(series.values, part)[latest].copy() for part in blocks(series.shape)])
    series = _rows(series, values, latest)
    # The latest block will do, unless some variable moves only there.
    usable = [split for split in blocked_splits(series, 5) if _all_vary(values[split[0]])]
    if not usable:
        return None
    past, future = usable[-1]
    test = read(wild_cells(series).removed_from(values))[future]
    series = _rows(series, values[past], past)
    plain, textbook = Options(False, False), replace(series, independent=True)
    prewhiten, robust = (fitted.settings_[step] and "auto" for step in ("prewhiten", "robust"))
    contenders = {
        "fit": (fitted._recipe.rough(), series, Options(prewhiten, robust)),
        "the sample covariance": (Sample(), textbook, plain),
        "Ledoit–Wolf": (LinearShrinkage(standardize=False), textbook, plain),
    }
    scores = {}
    for name, (family, rows, options) in contenders.items():
        try:
            result = fit(family, rows, options)
            scores[name] = log_likelihood(result.matrix, test - result.location).sum() / np.isfinite(test).sum()
        except NotDefiniteError:
            scores[name] = -np.inf
        except (MemoryError, ConvergenceError):
            return None
    own = scores.pop("fit")
    if not np.isfinite(own):
        return None
    return Gains({name: float(own - score) for name, score in scores.items()}, len(past), len(future))
