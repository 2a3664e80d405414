"""A whole fit: prepare the rows, choose the settings, estimate."""

import warnings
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
from covtide.matrices.base import Matrix, NotDefiniteError
from covtide.moments.base import Moments
from covtide.moments.robust import WildCells
from covtide.moments.series import Series
from covtide.selection.contest import choose
from covtide.selection.folds import FEWEST_ROWS, Split, blocked_splits, make_folds, membership, random_splits
from covtide.selection.losses import LOSSES, Loss
from covtide.selection.search import Search, Trial
from covtide.solvers.errors import ConvergenceError

_FOLD_STEPS, _FINAL_STEPS = 5, 15  # of EM
_OVERFIT = 0.002  # of a held-out loss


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
        most = bisect_right(range(size), False, key=lambda fewer: family.memory(n_rows, fewer) > budget()) - 1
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
    if family.tuned or p == 1 or whole.n_rows < FEWEST_ROWS:
        choice = _Choice(family.by_formula(whole), {"selection": "given" if family.tuned else "formula"})
    else:
        choice = _select(family, prepared, whole, options, uses_em)
    settings = choice.settings | ({"gaps": "em" if uses_em else "pairwise"} if series.gappy else {})

    try:
        whole, estimate = _estimate(choice, prepared, whole, uses_em)
    except ConvergenceError:
        if family.tuned:
            raise
        # Nobody asked for this setting, and the folds solved it only to their own tolerance.
        choice = replace(choice, family=choice.family.rough(), filler=choice.filler and choice.filler.rough())
        whole, estimate = _estimate(choice, prepared, whole, uses_em)
        settings["tolerance"] = "as in validation"
    result = as_fit(choice.family, estimate, prepared, whole, settings)
    return replace(result, curve=choice.curve, ranking=choice.ranking)


def as_fit(family: Family, estimate: Estimate, prepared: Prepared, whole: Moments, settings: dict[str, Any]) -> Fit:
    """Record the estimate that a recipe made from the moments `whole`, with any further `settings`."""
    unmixed = prepared.mixing is None or settings.get("gaps") == "em"
    location = whole.location if unmixed else prepared.raw.moments().location
    settings = {"method": family.name, **family.settings(), **estimate.details, **prepared.settings, **settings}
    return Fit(estimate.matrix, location, family, whole.n_rows / prepared.raw.memory, settings, wild=prepared.wild)


@dataclass(frozen=True, eq=False)
class _Choice:
    """A complete recipe and how it was found. `filler` is the recipe that fills the gaps, if that is another."""

    family: Family
    settings: dict[str, Any]
    curve: list[dict[str, Any]] = field(default_factory=list)
    ranking: list[dict[str, Any]] = field(default_factory=list)
    filler: Family | None = None


def _estimate(choice: _Choice, prepared: Prepared, whole: Moments, uses_em: bool) -> tuple[Moments, Estimate]:
    """Return the moments, completed if by EM, and the estimate made from them."""
    if uses_em:
        completion = Completion(prepared, np.ones(prepared.raw.shape[0]), whole)
        if choice.filler is None:
            return complete((completion, choice.family, None), _FINAL_STEPS)
        whole, _ = complete((completion, choice.filler, None), _FOLD_STEPS)
    return whole, choice.family.estimate(whole)


def _splits(series: Series, cv: str | int | Sequence[Split]) -> list[Split]:
    if not isinstance(cv, str | int):
        return list(cv)
    if cv == "random-split":
        return random_splits(series.shape[0])
    return blocked_splits(series, None if cv == "auto" else int(cv))


def _select(family: Family, prepared: Prepared, whole: Moments, options: Options, uses_em: bool) -> _Choice:
    series, textbook = prepared.series, options.cv == "random-split"
    splits = _splits(series, options.cv)
    folds = make_folds(series, splits, whole, own_means=textbook)
    search = Search(whole, folds, options.loss_for(family), match_share=not textbook)
    trial, ranking = choose(search, family)
    filler = None
    if uses_em and np.isfinite(trial.loss):
        # Pairwise moments are noisier than completed ones and call for other settings, so complete and choose again.
        first, search = trial, _completed(search, trial, prepared, splits)[0]
        trial, ranking = choose(search, family)
        # A recipe that suits completed moments may be too weak to complete them: EM then feeds on its own noise.
        if np.isfinite(trial.loss) and _completed(search, trial, prepared, splits)[1] > trial.loss + _OVERFIT:
            filler = first.family
    if not np.isfinite(trial.loss):
        warnings.warn(
            f"No setting of the {family.name} method could be validated, so a formula chose one. selection_ says why.",
            stacklevel=5,
        )
        return _Choice(family.by_formula(whole), {"selection": "formula"}, search.curve, ranking)
    settings = {"selection": "validation", "folds": len(folds), "fold_gap": series.reach}
    settings["loss"] = getattr(search.loss, "__name__", "custom")
    return _Choice(trial.family, settings, search.curve, ranking, filler)


def _completed(search: Search, trial: Trial, prepared: Prepared, splits: list[Split]) -> tuple[Search, float]:
    """Run EM under a trial's recipe on every fold. Return a search on the completed folds, and EM's held-out loss."""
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
