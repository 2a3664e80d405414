"""Choosing, once for all subjects, how each is fitted alone and how much it borrows."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from covtide.cohort.borrowing import Borrowing, borrowed_precisions, completed
from covtide.cohort.population import Pool, correlations, scores
from covtide.compute.arrays import Array
from covtide.compute.tasks import run
from covtide.families.base import Family
from covtide.fitting.fit import Fit
from covtide.matrices.base import Matrix, NotDefiniteError, symmetrized
from covtide.matrices.explicit import Explicit
from covtide.moments.base import GivenMoments
from covtide.preprocess.preparation import Prepared
from covtide.selection.blending import choose
from covtide.selection.folds import FEWEST_ROWS, Fold, blocked_splits, make_folds, membership
from covtide.selection.losses import Loss, likelihood
from covtide.selection.search import Search
from covtide.solvers.errors import ConvergenceError, UnboundedError

_FOLDS = 12  # blocks of time, from as many subjects as there are: twice what tunes one subject, at any size of study
_BLOCKS = 6  # in each subject's record, as for a single fit
_SPREADS = (0.0, 0.25, 0.5)  # at 0.5, one link in forty changes sign
_PRIOR_ROWS = (0.5, 1.5, 5.0, 15.0, 40.0, 120.0)  # for each variable: from nearly no borrowing to nearly all
_WEIGHTS = (1.0, 0.85, 0.7, 0.5, 0.3, 0.15, 0.0)  # of the borrowed precision
_MOSTLY_BORROWED = 0.7  # a weight above which the settings of the own estimate hardly matter
_EXAMINED = 6  # subjects that are tuned alone, to see whether one setting suits all
_CHANCE = 6  # nats; tuning a subject on its own folds gains about so much over settings that suit it (empirical)


def tune(pool: Pool, family: Family, population: Fit, loss: Loss) -> tuple[Borrowing, list[dict[str, Any]]]:
    """Return the recipe that best predicts held-out blocks of the subjects' rows, and the loss of each recipe.

    If subjects are so unlike that one setting for all costs more than borrowing gains, the recipe `lacks_own`.
    """
    folds, populations, owners = _folds(pool, population.family)
    sizes = [each.moments.n_rows for each in pool.subjects]
    typical = scores(pool.subjects[np.argsort(sizes, kind="stable")[len(sizes) // 2]]).moments()
    search = Search(typical, folds, loss)
    shared = family if family.is_fixed else choose(search, family)[0].family
    recipes = list(product(_SPREADS, [rows * typical.size for rows in _PRIOR_ROWS], _WEIGHTS))

    def losses_with(own: list[tuple[Family, float]]) -> Array:
        found = run(_losses, zip(folds, populations, own, strict=True), label="Validating the borrowing")
        return np.average(found, 0, [fold.weight for fold in folds])

    losses, is_shared = losses_with([(shared, typical.n_rows)] * len(folds)), True
    if not family.is_fixed and recipes[np.argmin(losses)][2] <= _MOSTLY_BORROWED:
        examined = [pool.subjects[k] for k in _spread(sorted(set(owners)), _EXAMINED)]
        gain = np.mean(run(_gain_alone, examined, family, loss, shared, typical.n_rows, label="Tuning some subjects"))
        if gain > losses[len(_WEIGHTS) - 1] - losses.min() + _CHANCE / (typical.size * typical.n_effective):
            sampled = sorted(set(owners))
            tuned = dict(zip(sampled, run(tuned_alone, [pool.subjects[k] for k in sampled], family, loss), strict=True))
            losses, is_shared = losses_with([(tuned[k], sizes[k]) for k in owners]), False
    spread, prior_rows, weight = recipes[np.argmin(losses)]
    chosen = Borrowing(value=weight, population=correlations(population.matrix), spread=spread, prior_rows=prior_rows)
    names = "link_spread", "prior_rows", "borrowed", "loss"
    curve = [dict(zip(names, (*each, float(value)), strict=True)) for each, value in zip(recipes, losses, strict=True)]
    return replace(chosen, own=shared, own_rows=typical.n_rows) if weight < 1 and is_shared else chosen, curve


def _search_alone(prepared: Prepared, loss: Loss) -> Search:
    series = scores(prepared)
    whole = series.moments()
    return Search(whole, make_folds(series, blocked_splits(series, _BLOCKS), whole), loss)


def tuned_alone(prepared: Prepared, family: Family, loss: Loss) -> Family:
    """Return a family with the settings that suit one subject."""
    if prepared.moments.n_rows < FEWEST_ROWS:
        return family.by_formula(prepared.moments.standardized)
    return choose(_search_alone(prepared, loss), family)[0].family


def _gain_alone(prepared: Prepared, family: Family, loss: Loss, shared: Family, n_rows: float) -> float:
    """Return the held-out likelihood that a subject gains by settings of its own, over the `shared` ones."""
    search = _search_alone(prepared, likelihood)
    recipes = shared.for_share(search.whole.n_rows / n_rows), tuned_alone(prepared, family, loss)
    before, after = (search.attempt(recipe, [None] * len(search.folds)).loss for recipe in recipes)
    return before - after if np.isfinite(after) else 0.0


def _spread(items: list[int], most: int) -> list[int]:
    """Return at most so many items, evenly spread."""
    return [items[k] for k in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _folds(pool: Pool, family: Family) -> tuple[list[Fold], list[Matrix], list[int]]:
    """Return folds from evenly spread subjects, for each a population that has not seen it, and its subject."""
    usable = [k for k, each in enumerate(pool.subjects) if each.moments.n_rows >= FEWEST_ROWS]
    if not usable:
        raise ValueError(f"To tell how much to borrow, some subject needs at least {FEWEST_ROWS} independent rows.")
    sampled = _spread(usable, _FOLDS)
    rounds = min(-(-_FOLDS // len(sampled)), _BLOCKS)
    splits = {k: blocked_splits(pool.subjects[k].series, _BLOCKS) for k in sampled}
    jobs = []
    for turn in range(rounds):
        held = {k: splits[k][(at + turn * _BLOCKS // rounds) % len(splits[k])] for at, k in enumerate(sampled)}
        population = pool.without(family, {k: train for k, (train, _) in held.items()})
        jobs += [(pool.subjects[k], split, population) for k, split in held.items()]
    return run(_fold, jobs), [job[2] for job in jobs], sampled * rounds


def _fold(job: tuple[Prepared, tuple[Array, Array], Matrix]) -> Fold:
    """Return one fold of a subject's z-scores, with the gaps in its training rows filled."""
    prepared, split, population = job
    series = scores(prepared)
    fold = make_folds(series, [split], series.moments())[0]
    if not prepared.raw.gappy:
        return fold
    weights = membership(split[0], series.shape[0])
    filled = completed(prepared, weights, prepared.series.moments(weights, whole=prepared.moments), population)
    values = filled.dense / np.outer(prepared.moments.scale, prepared.moments.scale)
    return replace(fold, train=GivenMoments(values, fold.train.location, filled.n_rows, filled.variance_inflation))


def _losses(job: tuple[Fold, Matrix, tuple[Family, float]]) -> list[float]:
    """Return the held-out loss of every recipe on one fold. It is infinite where the subject's own estimate fails."""
    fold, population, (family, n_rows) = job
    p = population.size
    try:
        matrix = family.for_share(fold.train.n_rows / n_rows).rough().estimate(fold.train).matrix
        own = matrix.dense("precision") if np.isfinite(matrix.log_det) else None
    except (ConvergenceError, NotDefiniteError, UnboundedError):
        own = None

    def loss(borrowed: Array, weight: float) -> float:
        if weight < 1 and own is None:
            return np.inf
        mixed = borrowed if own is None else weight * borrowed + (1 - weight) * own
        return likelihood(Explicit(symmetrized(mixed), "precision"), fold.test, np.ones(p))

    prior_rows = [rows * p for rows in _PRIOR_ROWS]
    borrowed = (each for spread in _SPREADS for each in borrowed_precisions(fold.train, population, spread, prior_rows))
    return [loss(each, weight) for each in borrowed for weight in _WEIGHTS]
