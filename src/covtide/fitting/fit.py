"""A whole fit: prepare the rows, choose the settings, estimate."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.memory import budget, require
from covtide.compute.tasks import run
from covtide.families.base import MOST_REPAIRED, Estimate, Family
from covtide.fitting.gaps import Completion, complete
from covtide.fitting.preparation import Prepared, Switch, prepare
from covtide.matrices.base import Matrix
from covtide.moments.base import Moments
from covtide.moments.robust import WildCells
from covtide.moments.series import Series
from covtide.selection.contest import choose
from covtide.selection.folds import FEWEST_ROWS, Split, blocked_splits, make_folds, membership, random_splits
from covtide.selection.losses import LOSSES, Loss
from covtide.selection.search import Search


@dataclass(frozen=True)
class Options:
    """How to fit, whatever the family. `cv` is "auto", "random-split", a number of folds, or the splits themselves."""

    prewhiten: Switch = "auto"
    robust: Switch = "auto"
    cv: str | int | Sequence[Split] = "auto"
    loss: str | Loss = "auto"

    def prepare_for(self, family: Family, series: Series) -> Prepared:
        return prepare(series, self.prewhiten, self.robust, entrywise=family.loss == "frobenius")

    def loss_for(self, family: Family) -> Loss:
        if not isinstance(self.loss, str):
            return self.loss
        suited = "l1" if self.cv == "random-split" else family.loss
        return LOSSES[suited if self.loss == "auto" else self.loss]


@dataclass(frozen=True, eq=False)
class Fit:
    """The result, without labels. `family` is the complete recipe that was chosen."""

    matrix: Matrix
    location: Array
    family: Family
    n_effective: float
    settings: dict[str, Any]
    curve: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)
    wild: WildCells | None = None


def afford(family: Family, n_rows: int, size: int) -> None:
    """Refuse a job that cannot fit in memory, saying what would."""
    need = family.memory(n_rows, size)
    if need > budget():
        most = bisect_right(range(size), budget(), key=lambda fewer: family.memory(n_rows, fewer)) - 1
        require(
            need,
            f"The {family.name} method on {size:,} variables",
            (f"It fits up to about {most:,}. " if most > 0 else "") + family.advice(),
        )


def fit(family: Family, series: Series, options: Options) -> Fit:
    """Estimate the covariance of a series, choosing whatever the family leaves open."""
    n, p = series.shape
    afford(family, n, p)
    prepared = options.prepare_for(family, series)
    whole: Moments = prepared.series.moments()
    uses_em = series.gappy and family.loss == "likelihood" and p <= MOST_REPAIRED
    settings: dict[str, Any] = {}
    curve, ranking = [], []

    if family.tuned or p == 1 or whole.n_rows < FEWEST_ROWS:
        settings["selection"] = "given" if family.tuned else "formula"
        family = family.by_formula(whole)
    else:
        search, family, ranking = _select(family, prepared, whole, options, uses_em)
        curve = search.curve
        settings |= {"selection": "validation", "folds": len(search.folds), "fold_gap": prepared.series.reach}
        settings["loss"] = getattr(search.loss, "__name__", "custom")

    if uses_em:
        whole, estimate = complete((Completion(prepared, np.ones(n), whole), family, None), steps=15)
    else:
        estimate = family.estimate(whole)
    if series.gappy:
        settings["gaps"] = "em" if uses_em else "pairwise"
    return replace(as_fit(family, estimate, prepared, whole, settings), curve=curve, ranking=ranking)


def as_fit(family: Family, estimate: Estimate, prepared: Prepared, whole: Moments, settings: dict[str, Any]) -> Fit:
    """Record the estimate that a recipe made from the moments `whole`, with any further `settings`."""
    unmixed = prepared.mixing is None or settings.get("gaps") == "em"
    location = whole.location if unmixed else prepared.raw.moments().location
    settings = {"method": family.name, **family.settings(), **estimate.details, **prepared.settings, **settings}
    return Fit(estimate.matrix, location, family, whole.n_rows / prepared.raw.memory, settings, wild=prepared.wild)


def _select(
    family: Family, prepared: Prepared, whole: Moments, options: Options, uses_em: bool
) -> tuple[Search, Family, list[dict[str, Any]]]:
    series, cv = prepared.series, options.cv
    textbook = cv == "random-split"
    if isinstance(cv, str | int):
        splits = (
            random_splits(series.shape[0]) if textbook else blocked_splits(series, None if cv == "auto" else int(cv))
        )
    else:
        splits = list(cv)
    folds = make_folds(series, splits, whole, own_means=textbook)
    search = Search(whole, folds, options.loss_for(family), match_share=not textbook)
    trial, ranking = choose(search, family)
    if uses_em:
        # Pairwise moments are noisier than completed ones and call for other settings, so complete and choose again.
        jobs = [
            (
                Completion(prepared, membership(rows, series.shape[0]), fold.train),
                search.on_fold(trial.family, fold),
                start,
            )
            for (rows, _), fold, start in zip(splits, folds, trial.estimates, strict=True)
        ]
        completed = run(complete, jobs, 5, label="Filling gaps")
        folds = [replace(fold, train=moments) for fold, (moments, _) in zip(folds, completed, strict=True)]
        search = replace(search, folds=folds, curve=[])
        trial, ranking = choose(search, family)
    return search, trial.family, ranking
