"""Cross-validating a family's settings on rows that may have missing values, and fitting all the rows with them."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from covtide.families.base import Estimate, Family
from covtide.fitting import em
from covtide.fitting.gaps import Completion
from covtide.fitting.histories import RegressedMoments, fold_with_short_histories
from covtide.moments.base import Moments
from covtide.moments.series import Series
from covtide.preprocess.preparation import Prepared
from covtide.selection.blending import choose
from covtide.selection.folds import Split, blocked_splits, make_folds, membership, random_splits, shared_noise
from covtide.selection.losses import Loss, frobenius, likelihood
from covtide.selection.search import Search, Trial

Splitting = str | int | Sequence[Split]  # "auto", "random-split", a number of folds, or the splits themselves
Observer = Callable[[Search, Trial], None]  # is shown the winning trial, while its folds still exist


@dataclass(frozen=True, eq=False)
class Choice:
    """A family with all its settings, and how they were found.

    With missing values, the search leaves the `completed` moments of all rows, and those `rows`, in which EM goes
    on for so many `rounds`.
    """

    family: Family
    settings: dict[str, Any]
    curve: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)
    completed: Moments | None = None
    rows: Completion | None = None
    rounds: int = 0

    def rough(self) -> Self:
        """Return the choice as the folds solved it: at their tolerance, and with no further EM."""
        settings = self.settings | {"tolerance": "as in validation"}
        return replace(self, family=self.family.rough(), settings=settings, rows=None)

    def estimate(self, prepared: Prepared, whole: Moments, uses_em: bool) -> tuple[Moments, Estimate]:
        """Return the moments of all rows, completed if by EM, and the estimate made from them."""
        if self.completed is not None:
            if self.rows is not None:
                return em.continued(self.family, self.rows, self.completed, self.rounds)
            whole = self.completed
        elif uses_em:
            return em.estimated(self.family, prepared, whole)
        return whole, self.family.estimate(whole)


def splits_for(family: Family, series: Series, cv: Splitting) -> list[Split]:
    """Return the splits that `cv` gives or names."""
    if not isinstance(cv, str | int):
        return list(cv)
    if cv == "random-split":
        return random_splits(series.shape[0])
    return blocked_splits(series, None if cv == "auto" else int(cv), family.policy.from_empty_graph)


def _conditioned(search: Search, chosen: Family) -> Family:
    """Let the held-out likelihood settle the small eigenvalues, to which the Frobenius loss is blind."""
    variants = chosen.conditioned(search.whole) if search.loss is frobenius else []
    search, least = replace(search, loss=likelihood, curve=[]), np.inf
    for variant in variants:
        if not (loss := search.attempt(variant, [None] * len(search.folds)).loss) < least:
            break
        chosen, least = variant, loss
    return chosen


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
    splits = splits_for(family, series, cv)
    folds = make_folds(series, splits, whole, own_means=random_split)
    if isinstance(whole, RegressedMoments) and not random_split:
        tests = [membership(rows, series.shape[0]) for _, rows in splits]
        folds = [fold_with_short_histories(fold, series, test, whole) for fold, test in zip(folds, tests, strict=True)]
    shared = shared_noise(series, len(splits)) if family.policy.from_empty_graph else 0.0
    search = Search(whole, folds, loss, match_share=not random_split, shared_noise=shared)
    filled = em.completed(search, family, prepared, splits) if uses_em else None
    search = filled.search if filled else search
    trial, ranking = choose(search, family)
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
    if filled is None:
        return Choice(_conditioned(search, trial.family), settings, search.curve, ranking)
    rounds = filled.rounds(trial.family, trial.estimates)
    return Choice(trial.family, settings, search.curve, ranking, search.whole, filled.rows if rounds else None, rounds)
