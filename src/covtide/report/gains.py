"""How much better a fit predicts unseen rows than the usual estimates do."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.data.table import Table, without_empty_rows
from covtide.families.base import Family
from covtide.families.blend import Blend
from covtide.families.sample import Sample
from covtide.families.shrinkage import LinearShrinkage
from covtide.fitting.fit import Fit, fit
from covtide.matrices.base import Matrix, NotDefiniteError
from covtide.matrices.gaussian import log_likelihood
from covtide.moments.columns import blocks, read
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
from covtide.preprocess.outliers import find_outliers
from covtide.selection.folds import Fold, blocked_splits
from covtide.selection.losses import likelihood
from covtide.selection.sampling import on_sample
from covtide.selection.search import Search, Trial
from covtide.solvers.errors import ConvergenceError

MOST_COMPARED = 3000  # variables; the baselines cost O(p³)
FEWEST_COMPARED = 20  # rows, so that a held-out fifth has a few
_MOST_ROWS = 20_000  # bounds the time and memory of the second fit
# Larger data are tuned on one held-out block, at a fraction of the cost. A loss over so many values is steady enough.
_MOST_CROSS_VALIDATED, _MOST_CROSS_VALIDATED_CELLS = 40, 100_000
_MOST_COMPARED_CELLS = 2**22  # of a wider table, whose folds are still quick to score
_BASELINES: dict[str, Family] = {"the sample covariance": Sample(), "Ledoit–Wolf": LinearShrinkage(standardize=True)}


@dataclass(frozen=True)
class Gains:
    """The log-likelihood gained `over` each baseline, in nats for each value: infinite if the baseline is singular.

    With `n_folds`, it was measured on the folds that chose the settings, and otherwise on rows that chose nothing.
    """

    over: dict[str, float]
    n_fitted: int
    n_scored: int
    n_folds: int | None = None
    n_sampled: int | None = None  # the variables that were scored, if not all


@dataclass
class FoldComparison:
    """Observes a fit, and scores the baselines on its own folds. `gains` stays None unless its loss is comparable."""

    gains: Gains | None = None

    def __call__(self, search: Search, trial: Trial) -> None:
        p = search.whole.size
        if search.loss is likelihood and (p <= MOST_COMPARED or p * search.whole.n_rows <= _MOST_COMPARED_CELLS):
            with suppress(MemoryError):  # no reason to lose the fit
                self.gains = _fold_gains(search, trial)


def _fold_gains(search: Search, trial: Trial) -> Gains | None:
    recipes = trial.family.members.values() if isinstance(trial.family, Blend) else [trial.family]
    large = search.whole.size > cutoffs.MOST_FULLY_SEARCHED
    sampled = large and None in trial.estimates and any(recipe.policy.samples_variables for recipe in recipes)
    if sampled and search.whole.size > MOST_COMPARED and not isinstance(trial.family, Blend):
        search = on_sample(search)  # a blend takes out strong factors, but a graph alone may cost O(p³) again
    elif sampled:
        # Its loss is that of a sample of the variables, so score them all, on the latest fold.
        search = replace(search, folds=search.folds[-1:], curve=[])
        trial = search.attempt(trial.family, [None])
    if not np.isfinite(trial.loss):
        return None
    folds, scale = search.folds, search.scale(trial.family)
    n_fitted, over = round(min(fold.train.n_rows for fold in folds)), dict.fromkeys(_BASELINES, np.inf)
    seen = search.mean([_observed_share(fold.test) for fold in folds])
    for name, baseline in _BASELINES.items():
        if n_fitted > search.whole.size or not isinstance(baseline, Sample):
            with suppress(NotDefiniteError):
                over[name] = (search.mean([_fold_loss(baseline, fold, scale) for fold in folds]) - trial.loss) / seen
    n_scored, n_sampled = sum(len(fold.test.weights) for fold in folds), search.whole.size if search.sample_of else None
    return Gains(over, n_fitted, n_scored, len(folds), n_sampled)


def _fold_loss(baseline: Family, fold: Fold, scale: Array) -> float:
    return likelihood(baseline.estimate(fold.train).matrix, fold.test, scale if fold.scale is None else fold.scale)


def _observed_share(test: RowMoments) -> float:
    return float(test.weights @ np.isfinite(test.deviations()).mean(axis=1)) if test.indefinite else 1.0


def _score(matrix: Matrix, deviations: Array) -> float:
    """Return the log-likelihood of each value, or −∞ if the matrix is singular."""
    try:
        return float(log_likelihood(matrix, deviations).sum() / np.isfinite(deviations).sum())
    except NotDefiniteError:
        return -np.inf


def _refit(fitted: Any, table: Table, series: Series) -> Fit:
    """Fit some of a table's rows as the estimator would, choosing every setting again on those rows alone."""
    family = fitted._family(table.layout)
    options = fitted._options(family, table)
    n, p = series.shape
    if not isinstance(options.cv, str | int):  # its splits name rows that are not here
        options = replace(options, cv="auto")
    if options.cv != "random-split" and (p > _MOST_CROSS_VALIDATED or n * p > _MOST_CROSS_VALIDATED_CELLS):
        options = replace(options, cv=blocked_splits(series, 5)[-1:])
    return fit(family.rough(), series, options)


def held_out_gains(fitted: Any, table: Table) -> Gains | None:
    """Compare a fit that left no held-out likelihood with the baselines, or return None if that cannot be done.

    All three are tuned and fitted on the latest 20,000 rows less a fifth, and scored on that fifth without its
    outliers. Ledoit–Wolf gets standardised rows, so that units give no advantage.
    """
    if fitted.matrix_.size > MOST_COMPARED or "filtered_rows" in fitted.settings_:
        return None
    series = without_empty_rows(table).series
    if series.shape[0] < FEWEST_COMPARED:
        return None
    latest = slice(-_MOST_ROWS, None)
    values = np.hstack([read(series.values, part)[latest].copy() for part in blocks(series.shape)])
    series = replace(series, values=values, weights=series.weights[latest], runs=series.runs[latest])
    # The latest block will do, unless some variable moves only there.
    splits = blocked_splits(series, 5)
    usable = [each for each in splits if (np.fmax.reduce(values[each[0]]) > np.fmin.reduce(values[each[0]])).all()]
    if not usable:
        return None
    past, future = usable[-1]
    # In residuals, rare events would look like outliers.
    test = read(find_outliers(series).outside(series.event_columns).removed_from(values))[future]
    series = replace(series, values=values[past], weights=series.weights[past], runs=series.runs[past])
    moments = replace(series, independent=True).moments()
    try:
        result = _refit(fitted, table, series)
        own = _score(result.matrix, test - result.location)
        matrices = {name: baseline.estimate(moments).matrix for name, baseline in _BASELINES.items()}
        scores = {name: _score(matrix, test - moments.location) for name, matrix in matrices.items()}
    except (MemoryError, ConvergenceError, NotDefiniteError):
        return None
    if not np.isfinite(own):
        return None
    return Gains({name: own - score for name, score in scores.items()}, len(past), len(future))
