"""Tuning many candidates on a few of the folds, and scoring only the best of them on the others."""

from dataclasses import replace

import numpy as np

from covtide import cutoffs
from covtide.selection.search import Search, Trial

_SHARE, _FEWEST = 3, 2  # one fold in three tunes, since a loss is flat near its minimum; but one fold alone is a regime


def screening(search: Search) -> Search:
    """Return a quick search on some evenly spread folds. It writes to the same curve."""
    total = len(search.folds)
    large = search.whole.size > cutoffs.MOST_FULLY_SEARCHED  # the variables are sampled, and not the folds
    count = total if large else min(total, max(_FEWEST, total // _SHARE))
    chosen = ((np.arange(count) + 0.5) * total / count).astype(int)
    return replace(search, folds=[search.folds[k] for k in chosen], quick=True)


def with_estimates(search: Search, trial: Trial) -> Trial:
    """Fit a trial whose loss came from a whole path, or from a sample of the variables."""
    none = [None] * len(search.folds)
    return replace(search, curve=[]).attempt(trial.family, none) if None in trial.estimates else trial


def on_all_folds(search: Search, screen: Search, trial: Trial) -> Trial:
    """Complete a trial of the `screen` with the other folds, and with the estimates that a blend will need."""
    if None in trial.estimates and search.whole.size <= cutoffs.MOST_CUBIC_PER_FOLD:
        return with_estimates(search, trial)
    rest = replace(search, folds=[fold for fold in search.folds if fold not in screen.folds], curve=[])
    if not rest.folds:
        return trial
    other = rest.attempt(trial.family, [None] * len(rest.folds))
    estimates = dict(zip([*screen.folds, *rest.folds], [*trial.estimates, *other.estimates], strict=True))
    weights = [sum(fold.weight for fold in each.folds) for each in (screen, rest)]
    loss = float(np.average([trial.loss, other.loss], weights=weights))
    return Trial(trial.family, loss, [estimates[fold] for fold in search.folds])
