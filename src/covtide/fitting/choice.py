"""Cross-validating a family's settings on rows that may have missing values, and fitting all the rows with them."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from covtide.compute.tasks import run
from covtide.families.base import Estimate, Family
from covtide.fitting.gaps import Completion, complete
from covtide.fitting.histories import RegressedMoments, fold_with_short_histories
from covtide.matrices.base import NotDefiniteError
from covtide.moments.base import Moments
from covtide.preprocess.preparation import Prepared
from covtide.selection.blending import choose
from covtide.selection.folds import Split, blocked_splits, make_folds, membership, random_splits, shared_noise
from covtide.selection.losses import Loss
from covtide.selection.search import Search, Trial
from covtide.solvers.errors import ConvergenceError

Splitting = str | int | Sequence[Split]  # "auto", "random-split", a number of folds, or the splits themselves
Observer = Callable[[Search, Trial], None]  # is shown the winning trial, while its folds still exist
_FOLD_STEPS, _FINAL_STEPS = 5, 15  # of EM at most; ranking the settings needs less accuracy than the result
_OVERFIT = 0.002  # the rise in held-out loss under further EM that shows overfitting (empirical)


@dataclass(frozen=True, eq=False)
class Choice:
    """A family with all its settings, and how they were found. `imputer` is the family for EM, if it is another."""

    family: Family
    settings: dict[str, Any]
    curve: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)
    imputer: Family | None = None

    def rough(self) -> Self:
        """Return the choice at the tolerance to which the folds solved it."""
        settings = self.settings | {"tolerance": "as in validation"}
        return replace(
            self, family=self.family.rough(), imputer=self.imputer and self.imputer.rough(), settings=settings
        )

    def estimate(self, prepared: Prepared, whole: Moments, uses_em: bool) -> tuple[Moments, Estimate]:
        """Return the moments of all rows, completed if by EM, and the estimate made from them."""
        if uses_em:
            completion = Completion(prepared, np.ones(prepared.raw.shape[0]), whole)
            if self.imputer is None:
                return complete((completion, self.family, None), _FINAL_STEPS)
            whole, _ = complete((completion, self.imputer, None), _FOLD_STEPS)
        return whole, self.family.estimate(whole)


def validated(
    family: Family,
    prepared: Prepared,
    whole: Moments,
    cv: Splitting,
    loss: Loss,
    uses_em: bool,
    observer: Observer | None = None,
) -> Choice:
    """Choose by held-out loss whatever the family leaves open."""
    series, random_split = prepared.series, cv == "random-split"
    if not isinstance(cv, str | int):
        splits = list(cv)
    elif random_split:
        splits = random_splits(series.shape[0])
    else:
        splits = blocked_splits(series, None if cv == "auto" else int(cv), family.policy.from_empty_graph)
    folds = make_folds(series, splits, whole, own_means=random_split)
    if isinstance(whole, RegressedMoments) and not random_split:
        tests = [membership(rows, series.shape[0]) for _, rows in splits]
        folds = [fold_with_short_histories(fold, series, test, whole) for fold, test in zip(folds, tests, strict=True)]
    shared = shared_noise(series, len(splits)) if family.policy.from_empty_graph else 0.0
    search = Search(whole, folds, loss, match_share=not random_split, shared_noise=shared)
    trial, ranking = choose(search, family)
    imputer = None
    if uses_em and np.isfinite(trial.loss):
        # Pairwise moments are noisier than completed ones and call for other settings, so complete and choose again.
        first, search = trial, _completed(search, trial, prepared, splits)[0]
        trial, ranking = choose(search, family)
        # A penalty that suits completed moments may be too weak to use inside EM, which then overfits.
        if np.isfinite(trial.loss) and _completed(search, trial, prepared, splits)[1] > trial.loss + _OVERFIT:
            imputer = first.family
    if not np.isfinite(trial.loss):
        warnings.warn(
            f"No setting of the {family.name} method could be validated, so a formula chose one. selection_ says why.",
            stacklevel=5,
        )
        return Choice(family.by_formula(whole), {"selection": "formula"}, search.curve, ranking)
    if observer is not None:
        observer(search, trial)
    settings = {"selection": "validation", "folds": len(folds), "fold_gap": series.decorrelation_lag}
    settings["loss"] = getattr(search.loss, "__name__", "custom")
    return Choice(trial.family, settings, search.curve, ranking, imputer)


def _completed(search: Search, trial: Trial, prepared: Prepared, splits: list[Split]) -> tuple[Search, float]:
    """Run EM under a trial's settings on every fold. Return a search on the completed folds, and EM's held-out loss."""
    n = prepared.raw.shape[0]
    jobs = [
        (Completion(prepared, membership(rows, n), fold.train), search.on_fold(trial.family, fold), start)
        for (rows, _), fold, start in zip(splits, search.folds, trial.estimates, strict=True)
    ]
    try:
        results = list(zip(search.folds, run(complete, jobs, _FOLD_STEPS, label="Filling gaps"), strict=True))
    except (ConvergenceError, NotDefiniteError):
        return replace(search, curve=[]), np.inf
    folds = [replace(fold, train=moments) for fold, (moments, _) in results]
    losses = [search.loss(estimate.matrix, fold.test, search.scale(trial.family)) for fold, (_, estimate) in results]
    return replace(search, folds=folds, curve=[]), search.mean(losses)
