"""Tuning a family on a sample of the variables, where all of them would cost too much."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.families.base import Family
from covtide.families.factor import count_factors
from covtide.families.shrinkage import LinearShrinkage
from covtide.moments.base import Moments
from covtide.selection.folds import Fold
from covtide.selection.losses import likelihood
from covtide.selection.search import Search, Trial

_SAMPLED_SHARE = 0.4  # of the most variables that are searched in full
_GROUPS, _GROWTH = 10, 2  # groups from different parts of the data; each grows as a chain would, at both ends


def is_sampled(search: Search, family: Family) -> bool:
    """Whether to tune on a sample. Only the likelihood is a sum over variables, of which a sample has the same mean."""
    large = search.whole.size > cutoffs.MOST_FULLY_SEARCHED
    return large and not family.is_fixed and family.policy.samples_variables and search.loss is likelihood


def is_thinned(search: Search, family: Family) -> bool:
    """Whether to judge a family on random variables of a huge table: it reads the spectrum alone, which they share."""
    by_spectrum = family.spectral and not (family.policy.uses_places or family.policy.samples_variables)
    return by_spectrum and search.whole.size > cutoffs.MOST_CONTESTED and search.loss is likelihood


def on_sample(search: Search) -> Search:
    """Return the search on groups of linked variables.

    Each fold draws its own from its training rows, or else its held-out rows would confirm the links that chose them.
    """
    count = round(_SAMPLED_SHARE * cutoffs.MOST_FULLY_SEARCHED)
    return _on_columns(search, "linked sample", lambda moments: linked_variables(moments.standardized, count))


def on_random_sample(search: Search) -> Search:
    """Return the search on random variables: so many, that a low-rank estimate has the same loss on them as on all."""
    p = search.whole.size
    columns = np.sort(np.random.default_rng(0).choice(p, cutoffs.MOST_CONTESTED // 2, replace=False))
    return _on_columns(search, "random sample", lambda _: columns)


def _on_columns(search: Search, key: str, choose: Callable[[Moments], Array]) -> Search:
    """Return the search on the variables that `choose` picks, once for each fold. It writes to the same curve."""

    def part(moments: Moments) -> tuple[Array, Moments]:
        return moments.memo(key, lambda: (columns := choose(moments), moments.part(columns)))

    folds = []
    for fold in search.folds:
        columns, train = part(fold.train)
        folds.append(Fold(train, fold.test.part(columns), fold.weight, search.whole.scale[columns]))
    return replace(search, whole=part(search.whole)[1], folds=folds, sample_of=search.whole.size)


def tune_candidate(search: Search, family: Family, earlier: list[Trial], best_loss: float) -> Trial:
    """Tune on as few variables as the family allows. The loss compares with those of `earlier` trials on them all."""
    if is_sampled(search, family):
        offset = _sample_offset(search, earlier)
        trial = tune_on_sample(search, family, best_loss - offset)
        return replace(trial, loss=trial.loss + offset)
    if is_thinned(search, family):
        return replace(on_random_sample(search).tune(family, best_loss), estimates=[None] * len(search.folds))
    return search.tune(family, best_loss)


def tune_on_sample(search: Search, family: Family, best_loss: float = np.inf, for_graph: bool = False) -> Trial:
    """Like `Search.tune`. The recipe suits all the variables, but the losses are those of the sample."""
    sample = on_sample(search)
    trial = sample.tune(family, best_loss, for_graph)
    recipe = trial.family.for_all(search.whole, sample.whole)
    return Trial(recipe, trial.loss, [None] * len(search.folds))


def _sample_offset(search: Search, trials: list[Trial]) -> float:
    """Return what to add to a loss on the sample to compare it with these trials on all the variables.

    It is the difference for the best recipe that can run on both, which removes the luck of the draw.
    """
    sample = replace(on_sample(search), curve=[])
    usable = [each for each in trials if not (each.family.policy.uses_places or each.family.policy.samples_variables)]
    none = [None] * len(search.folds)
    for trial in sorted(usable, key=lambda each: each.loss):
        if np.isfinite(offset := trial.loss - sample.attempt(trial.family, none).loss):
            return offset
    return (
        replace(search, curve=[]).attempt(LinearShrinkage(), none).loss - sample.attempt(LinearShrinkage(), none).loss
    )


def linked_variables(correlations: Moments, count: int) -> Array:
    """Return about `count` variables, in groups that grow from random ones along their strongest correlations.

    A random sample would hold few of a sparse graph's edges. Common factors, which any sample has, are left out of
    the correlations.
    """
    order, every = np.random.default_rng(0).permutation(correlations.size), slice(None)
    some = np.sort(order[:count])
    values, vectors = np.linalg.eigh(correlations.tile(some, some))
    leading = len(values) - count_factors(values[::-1][: round(correlations.n_rows) - 1])
    loadings = correlations.tile(every, some) @ (vectors[:, leading:] / np.sqrt(values[leading:]))
    newest = order[: min(_GROUPS, count), None]
    chosen, links = list(newest.ravel()), np.zeros((len(newest), correlations.size))
    while len(chosen) < count:
        rows = newest.ravel()
        sizes = np.abs(correlations.tile(rows, every) - loadings[rows] @ loadings.T)
        links = np.maximum(links, sizes.reshape(*newest.shape, -1).max(axis=1))
        for own in links:
            own[chosen] = -np.inf
            chosen += np.argpartition(own, -_GROWTH)[-_GROWTH:].tolist()
        newest = np.reshape(chosen[-_GROWTH * len(links) :], (len(links), _GROWTH))
    return np.unique(chosen)
