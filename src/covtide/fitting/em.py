"""Expectation-maximisation for missing values, with the regulariser inside the loop so that it cannot overfit.

The folds are completed before the search, which then runs once, on moments that behave like those of complete rows.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.memory import TooLargeError
from covtide.compute.tasks import run
from covtide.families.base import Estimate, Family
from covtide.families.shrinkage import NonlinearShrinkage
from covtide.fitting.gaps import Completion, DenseCompletion, RowCompletion, completion, held_out
from covtide.matrices.base import NotDefiniteError
from covtide.moments.base import Moments
from covtide.moments.rows import RowMoments
from covtide.preprocess.preparation import Prepared
from covtide.selection.blending import choose
from covtide.selection.folds import Fold, Split, membership
from covtide.selection.search import Search, Starts
from covtide.solvers.errors import ConvergenceError

# The share of its first error that EM may leave, and the most steps planned. Ranking needs less than the result.
Effort = tuple[float, int]
_ON_FOLDS, _ON_ALL, _GIVEN = (0.1, 5), (0.02, 15), (1e-4, 15)
_SETTLED = 0.02  # a change in the correlations, in standard errors, after which EM ends early
_EMERGING, _MOST_STEPS = 0.3, 15  # a fall in the mean log residual variance, after which EM goes on, and how far
_AMPLE = 20  # shared rows for each variable, with which no regulariser predicts a cell much better than another
_OVERFIT = 0.002  # the rise in held-out loss under further EM that shows overfitting (empirical)
_DECISIVE = 0.01  # a change in that loss which is worth consulting more folds, or another round (empirical)
_MOST_ROUNDS = 5  # of further EM, each with the effort of a fold


@dataclass(frozen=True, eq=False)
class Completed:
    """A search on completed folds. EM may go on in `rows`, which are all, and in the `probes` of a few folds."""

    search: Search
    rows: Completion | None = None
    probes: Mapping[int, Completion] = field(default_factory=dict)

    def rounds(self, family: Family, starts: Starts) -> int:
        """Return how many rounds of EM gain from the chosen family, by the held-out loss.

        A penalty that suits completed moments may overfit inside EM, while close relations among the variables take
        many steps to emerge. One fold decides where little is at stake, and otherwise the median of a few.
        """
        probes = [self._gains(family, k, starts[k]) for k in self.probes]
        if not probes:
            return 0
        try:
            gain = next(probes[-1])
            if abs(gain) > _DECISIVE:
                gain = float(np.median([gain, *map(next, probes[:-1])]))
            count = int(gain > -_OVERFIT)
            while gain > _DECISIVE and count < _MOST_ROUNDS:
                gain = float(np.median([*map(next, probes)]))
                count += gain > 0
        except (ConvergenceError, NotDefiniteError):
            return 0
        return count

    def _gains(self, family: Family, k: int, start: Estimate | None) -> Iterator[float]:
        """Yield the fall in the held-out loss of fold k with each further round."""
        search, fold = self.search, self.search.folds[k]
        recipe, scale = search.on_fold(family, fold), search.scale(family)
        moments, estimate = fold.train, recipe.estimate(fold.train, start)
        loss = search.loss(estimate.matrix, fold.test, scale)
        while True:
            moments, start = complete(self.probes[k], recipe, _ON_FOLDS, estimate, moments)
            estimate = recipe.estimate(moments, start)
            before, loss = loss, search.loss(estimate.matrix, fold.test, scale)
            yield before - loss


def complete(
    rows: Completion, family: Family, effort: Effort, estimate: Estimate | None = None, moments: Moments | None = None
) -> tuple[Moments, Estimate | None]:
    """Alternate between regularising and completing, from the `moments` and warm start if given. Return the last."""
    if isinstance(rows, RowCompletion) and family.is_low_rank:  # its start is EM for such a family already
        return rows.start, None
    moments, (share, most), recipe = moments or rows.start, effort, family.for_imputing()
    planned = int(np.clip(np.ceil(np.log(share) / np.log(np.clip(rows.rate(), 1e-9, 0.99))), 1, most))
    log_det = np.inf
    for step in range(1, _MOST_STEPS + 1):
        estimate = recipe.estimate(moments, estimate)
        previous, moments = moments, rows.moments(estimate.matrix)
        with suppress(TooLargeError):  # a matrix that is solved by iteration has no determinant
            fall, log_det = (log_det - estimate.matrix.log_det) / moments.size, estimate.matrix.log_det
            # Close relations emerge one order of magnitude at a time, long after the correlations have settled.
            if step > 1 and fall > _EMERGING:
                continue
        if step >= planned:
            break
        if isinstance(rows, DenseCompletion) and step > 1:
            change = moments.standardized.dense - previous.standardized.dense
            if np.sqrt(np.mean(change**2) * moments.n_rows) < _SETTLED:
                break
    return moments, estimate


def estimated(family: Family, prepared: Prepared, pairwise: Moments) -> tuple[Moments, Estimate]:
    """Return the completed moments of all the rows, and the estimate, for settings that were not validated."""
    rows = completion(prepared, pairwise, family)
    imputer = family.imputer(rows.start)
    moments, start = complete(rows, imputer.rough(), _GIVEN if isinstance(rows, DenseCompletion) else _ON_ALL)
    return moments, family.estimate(moments, start if imputer is family else None)


def continued(family: Family, rows: Completion, moments: Moments, rounds: int) -> tuple[Moments, Estimate]:
    """Likewise, going on from moments that another recipe completed."""
    recipe, start = family.rough(), None
    for _ in range(rounds):
        moments, start = complete(rows, recipe, _ON_FOLDS, start, moments)
    return moments, family.estimate(moments, start)


def completed(search: Search, family: Family, prepared: Prepared, splits: list[Split]) -> Completed | None:
    """Complete all the rows and the training rows of each fold. Return None if no recipe can."""
    n = prepared.raw.shape[0]
    whole, trains = completion(prepared, search.whole, family), [membership(rows, n) for rows, _ in splits]
    tests = [membership(rows, n) for _, rows in splits]
    if isinstance(whole, DenseCompletion) and _is_ample(whole):
        moments = complete(whole, NonlinearShrinkage(value=1.0), _ON_ALL)[0]
        folds = [
            replace(fold, train=whole.part(train, fold.train), test=held_out(prepared, test, whole.location))
            for fold, train, test in zip(search.folds, trains, tests, strict=True)
        ]
        return Completed(replace(search, whole=moments, folds=folds))
    imputer, start, is_dense = family.imputer(whole.start), None, isinstance(whole, DenseCompletion)
    parts = [whole.of_fold(prepared, weights, fold.train) for fold, weights in zip(search.folds, trains, strict=True)]
    if not imputer.is_fixed and (is_dense or not family.is_low_rank):
        # One fold is enough to choose what imputes, since that matters far less than what regularises.
        train = parts[-1].start
        test = (
            held_out(prepared, tests[-1], parts[-1].location) if is_dense else _rows_of(whole.start, tests[-1], train)
        )
        fold = replace(search.folds[-1], train=train, test=test)
        trial = choose(replace(search, whole=whole.start, folds=[fold], curve=[]), family)[0]
        if not np.isfinite(trial.loss):
            return None
        imputer, start = trial.family, trial.estimates[0]
    recipes = [search.on_fold(imputer, fold) if imputer.is_fixed else imputer for fold in search.folds]
    starts = [None] * (len(parts) - 1) + [start]
    try:
        jobs = zip(parts, recipes, starts, search.folds, tests, strict=True)
        parts, folds = map(list, zip(*run(_complete_fold, jobs, prepared, label="Filling gaps"), strict=True))
        goes_on = is_dense and family.policy.loss == "likelihood"
        probes: Mapping[int, Completion] = {k: parts[k] for k in (0, (len(parts) - 1) // 2, len(parts) - 1) if goes_on}
        parts.clear()  # frees the others
        moments = complete(whole, imputer.rough(), _ON_FOLDS)[0]
    except (ConvergenceError, NotDefiniteError):
        return None
    return Completed(replace(search, whole=moments, folds=folds), whole if probes else None, probes)


def _rows_of(moments: Moments, weights: Array, train: Moments) -> RowMoments:
    """Return some of the filled rows, to be held out. Alone, they would be too few to fill each other."""
    assert isinstance(moments, RowMoments)
    return RowMoments(moments.values, moments.weights * weights, train.location, False, moments.variance_inflation)


def _is_ample(rows: DenseCompletion) -> bool:
    """Whether every pair shares so many rows that all folds can share one completion."""
    needed = _AMPLE * rows.pairwise.size / rows.pairwise.n_effective
    if rows.regressions is not None or needed > 1:
        return False
    seen = ~rows.gaps.missing * np.sqrt(rows.weights)[:, None]
    return bool((seen.T @ seen).min() >= needed)


def _complete_fold(
    job: tuple[Completion, Family, Estimate | None, Fold, Array], prepared: Prepared
) -> tuple[Completion, Fold]:
    rows, recipe, start, fold, test_weights = job
    moments, estimate = complete(rows, recipe, _ON_FOLDS, start)
    if isinstance(rows, RowCompletion) and estimate is not None:
        # Scoring on the observed cells would take a factorisation for each row and each recipe.
        test = RowCompletion(prepared, test_weights, fold.train, rows.location).drawn(estimate.matrix)
    else:
        test = held_out(prepared, test_weights, rows.location)
    return rows, replace(fold, train=moments, test=test)
