"""How much better a fit predicts unseen rows than the usual estimates do."""

from dataclasses import replace
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.data.table import ingest
from covtide.families.sample import Sample
from covtide.families.shrinkage import LinearShrinkage
from covtide.fitting.fit import Options, fit
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.gaussian import log_likelihood
from covtide.moments.columns import read
from covtide.moments.robust import wild_cells
from covtide.selection.folds import blocked_splits

MOST_COMPARED = 3000  # variables
FEWEST_COMPARED = 20  # rows


def _all_vary(rows: Array) -> bool:
    return bool((np.fmax.reduce(rows) > np.fmin.reduce(rows)).all())


def held_out_gains(fitted: Any, X: Any, groups: Any) -> dict[str, float] | None:
    """Return the gain in log-likelihood over the sample covariance and Ledoit–Wolf, in nats for each value.

    All three are fitted again without a late fifth of the rows, and scored on it with wild cells set aside. The
    gain over a singular matrix is infinite. None means that the comparison cannot be made.
    """
    if fitted.matrix_.size > MOST_COMPARED or len(X) < FEWEST_COMPARED or fitted._recipe is None:
        return None
    series = ingest(X, None, groups, independent=fitted.independent, assume_centered=fitted.assume_centered).series
    values = read(series.values)
    # The latest block will do, unless some variable moves only there.
    usable = [split for split in blocked_splits(series, 5) if _all_vary(values[split[0]])]
    if not usable:
        return None
    past, future = usable[-1]
    test = read(wild_cells(series).removed_from(values))[future]
    series = replace(series, values=values[past], weights=series.weights[past], runs=series.runs[past])
    plain, textbook = Options(False, False), replace(series, independent=True)
    contenders = {
        "fit": (
            fitted._recipe.rough(),
            series,
            Options(*(bool(fitted.settings_[k]) and "auto" for k in ("prewhiten", "robust"))),
        ),
        "the sample covariance": (Sample(), textbook, plain),
        "Ledoit–Wolf": (LinearShrinkage(standardize=False), textbook, plain),
    }
    scores = {}
    for name, (family, rows, options) in contenders.items():
        result = fit(family, rows, options)
        try:
            scores[name] = log_likelihood(result.matrix, test - result.location).sum() / np.isfinite(test).sum()
        except NotDefiniteError:
            scores[name] = -np.inf
    own = scores.pop("fit")
    return {name: float(own - score) for name, score in scores.items()} if np.isfinite(own) else None
