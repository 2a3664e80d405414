"""One search for every family: walk its path on all folds together, and stop once the held-out loss is rising."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.device import on_gpu
from covtide.compute.memory import TooLargeError, budget, require
from covtide.compute.settings import current
from covtide.compute.tasks import run, run_here
from covtide.families.base import Estimate, Family
from covtide.families.policy import PathScorer
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.selection.folds import Fold, Split
from covtide.selection.losses import LOSSES, Loss
from covtide.selection.stopping import cannot_beat, has_passed_minimum
from covtide.solvers.errors import ConvergenceError, UnboundedError

Starts = Sequence[Estimate | None]
_ROWS_PER_VARIABLE = 2  # with fewer, every regulariser beats the sample covariance
_MIN_NATS = 2  # over all the data; on pure noise, some setting gains about so much over the simplest
_FAILURES: dict[type[Exception], str] = {
    ConvergenceError: "did not converge",
    UnboundedError: "has no optimum",
    NotDefiniteError: "not positive definite",
    TooLargeError: "too large",
}


@dataclass(frozen=True, eq=False)
class Trial:
    """A recipe, its mean held-out loss, and its estimate on each fold (None where none was needed)."""

    family: Family
    loss: float
    estimates: Starts


@dataclass(eq=False)
class Search:
    """Cross-validates recipes for the moments `whole`, and records each trial in `curve`.

    `match_share` adapts each recipe to the smaller number of rows in a fold. `shared_noise` is the variance of a
    chance correlation that all folds have in common. A `quick` search begins each path at its likely step.
    """

    whole: Moments
    folds: Sequence[Fold]
    loss: Loss
    match_share: bool = True
    shared_noise: float = 0.0
    quick: bool = False
    sample_of: int = 0  # the number of variables, if these are a sample of them
    standardize: bool | None = None  # for the losses of all families, so that they compare; None leaves it to each
    curve: list[dict[str, Any]] = field(default_factory=list)
    _sample_losses: dict[bool, float] = field(default_factory=dict, init=False)

    @property
    def loss_name(self) -> str:
        return next((name for name, loss in LOSSES.items() if loss is self.loss), "custom")

    def tune(self, family: Family, best_loss: float = np.inf, for_graph: bool = False) -> Trial:
        """Return the best recipe of a family and its next stages. A path that cannot reach `best_loss` is cut short.

        If the result is `for_graph`, a later stage with fewer edges is preferred unless it loses by more than chance.
        """
        trials: list[Trial] = []
        simplest = None
        stages: list[tuple[Family, Trial | None]] = [(family, None)]
        while stages:
            incumbent = min((trial.loss for trial in trials if not trial.family.is_pilot), default=np.inf)
            first, trial = self._along_path(*stages.pop(0), min(best_loss, incumbent))
            simplest = simplest or first
            trials.append(trial)
            if trial.loss < min(best_loss, incumbent + self.min_gain(family)) or trial.family.is_pilot:
                stages += [(stage, trial) for stage in trial.family.next_stages(self.whole)]
        best = min(trials, key=lambda trial: (trial.family.is_pilot, trial.loss))
        if for_graph:
            best = next(trial for trial in reversed(trials) if trial is best or self._is_as_good(trial, best))
        assert simplest is not None
        # On pure noise some recipe beats the simplest, and beats an empty graph by about log(pairs) nats.
        margin = self.min_gain(family) * (max(1, np.log(self.whole.size)) if family.policy.from_empty_graph else 1)
        if self.shared_noise:  # each false edge gains half of it, in nats for each row
            margin += self.min_gain(family) / 4 * self.whole.n_effective * self.shared_noise * _edge_count(best)
        by_chance = simplest.loss - best.loss < margin or (for_graph and self._is_as_good(simplest, best))
        return simplest if by_chance and not simplest.family.is_pilot else best

    def _is_as_good(self, sparser: Trial, best: Trial) -> bool:
        """Whether a sparser graph's excess loss is within noise, which grows with the count of edges it lacks."""
        if not np.isfinite(sparser.loss):
            return False
        lacking = max(_edge_count(best) - _edge_count(sparser), 0)
        return bool(sparser.loss - best.loss < self.min_gain(best.family) * np.sqrt(lacking))

    def min_gain(self, family: Family) -> float:
        """Return the gain in loss that is worth `_MIN_NATS`, or zero if the loss has no such scale."""
        nat = {"likelihood": 1.0, "frobenius": 4.0 * self._is_standardized(family)}.get(self.loss_name, 0.0)
        if family.policy.loss == "pseudo-likelihood":
            nat = 2.0  # it counts each edge at both ends
        return _MIN_NATS * nat / (self.whole.size * self.whole.n_effective)

    def attempt(self, family: Family, starts: Starts) -> Trial:
        """Fit and score one recipe on every fold. One that fails on any has an infinite loss, and a note says why."""
        jobs = [(self.on_fold(family, fold), fold, start) for fold, start in zip(self.folds, starts, strict=True)]
        try:
            if (need := family.bytes_needed(round(self.whole.n_rows), self.whole.size)) > budget():
                require(need, f"Cross-validating the {family.name} method", family.advice())
            if on_gpu():
                stack = jobs[0][0].estimate_together([(recipe, fold.train, start) for recipe, fold, start in jobs])
                results = run(_score, zip(stack, self.folds, strict=True), self.loss, self.scale(family))
            else:
                results = run(_fit_and_score, jobs, self.loss, self.scale(family), label=f"Validating {family.name}")
        except tuple(_FAILURES) as error:
            if isinstance(error, TooLargeError) and current().memory_limit:
                raise  # passing over this recipe would let the limit change the answer
            note = next(note for kind, note in _FAILURES.items() if isinstance(error, kind))
            return Trial(family, self._record(family, np.full(len(jobs), np.inf), note), starts)
        estimates, losses = zip(*results, strict=True)
        return Trial(family, self._record(family, np.array(losses)), estimates)

    def on_fold(self, family: Family, fold: Fold) -> Family:
        """Return the recipe as a fold uses it."""
        return (family.for_share(fold.train.n_rows / self.whole.n_rows) if self.match_share else family).rough()

    def scale(self, family: Family) -> Array:
        """Return the units in which a family's errors are measured."""
        return self.whole.scale if self._is_standardized(family) else np.ones(self.whole.size)

    def _is_standardized(self, family: Family) -> bool:
        return family.standardize if self.standardize is None else self.standardize

    def mean(self, losses: Sequence[float] | Array) -> float:
        """Average one loss for each fold."""
        weights = [fold.weight for fold in self.folds]
        return float(np.dot(losses, weights)) / sum(weights)

    def _along_path(self, family: Family, parent: Trial | None, best_loss: float) -> tuple[Trial, Trial]:
        """Return the first trial of a path, and the best. `parent` is the best trial of the stage before."""
        starts = parent.estimates if parent else [None] * len(self.folds)
        if isinstance(family, PathScorer) and (path := family.scorable_path(self.whole, self.loss_name)):
            return self._all_at_once(path)
        recipes = family.path(self.whole)
        if self.quick and (step := family.likely_step(recipes, self.whole)) is not None:
            found = self._from_step(recipes, step, starts, parent, best_loss)
            if np.isfinite(found.loss):
                return found, found
        first = best = None
        losses: list[float] = []
        policy, noise, min_gain = family.policy, None, self.min_gain(family)
        if policy.from_empty_graph:
            # A step or a trend lowers the effective sample size, but not that of the edges among other series.
            noise, min_gain = family.formula(family.view(self.whole)), min_gain / self.whole.variance_inflation
        for recipe in recipes:
            trial = self.attempt(recipe, starts)
            starts = trial.estimates
            first = first or trial
            # Settings that give one estimate differ by rounding alone, and the simpler one stays.
            if best is None or (trial.loss < best.loss and not math.isclose(trial.loss, best.loss, rel_tol=1e-12)):
                best = trial
            # Until edges enter by chance, a flat stretch says nothing about the weaker edges that lie beyond it.
            if losses and noise and recipe.value > noise and abs(trial.loss - losses[-1]) < self.min_gain(family):
                continue
            losses.append(trial.loss)
            most = cutoffs.FEWER_FOLDS_FROM if policy.slow_solver else cutoffs.MOST_FULLY_SEARCHED
            expensive = max(self.whole.size, self.sample_of) > most and policy.patience <= 2
            stops = has_passed_minimum(losses, max(1, policy.patience - self.quick), min_gain)
            stops = stops or (policy.smooth and cannot_beat(losses, best_loss, expensive))
            stops = stops or (self.quick and policy.patience == 1 and len(losses) > 1 and losses[-1] == losses[-2])
            # A path ends near the sample covariance. So while that does better, a gain lies ahead, past any plateau.
            if stops and not (best_loss == np.inf and self._sample_loss(family) < best.loss - min_gain):
                break
        assert first is not None and best is not None
        return first, best

    def _from_step(
        self, path: list[Family], step: int, starts: Starts, parent: Trial | None, best_loss: float
    ) -> Trial:
        """Walk from a step towards less regularisation while the loss falls, or else towards more while it holds."""
        policy, min_gain = path[0].policy, self.min_gain(path[0])
        if parent and parent.family.settings() == path[step].settings():
            start = replace(parent, family=path[step])
        else:
            start = self.attempt(path[step], starts)
            # A later stage that gains at all does so at its likely step.
            if parent and not parent.family.is_pilot and start.loss >= parent.loss:
                return start
        best = start
        for recipes, needed in ((path[step + 1 :], min_gain), (path[:step][::-1], 0.0)):
            trial, losses, misses = start, [start.loss], 0
            for recipe in (ahead := iter(recipes)):
                # Far behind, every other step is enough, until one catches up.
                strides = not policy.smooth and trial is best and best is not start and trial.loss > best_loss
                trial = self.attempt(next(ahead, recipe) if strides else recipe, trial.estimates)
                if trial.family is not recipe and trial.loss <= best_loss:
                    best = min(best, self.attempt(recipe, best.estimates), key=lambda each: each.loss)
                losses.append(trial.loss)
                best, misses = (trial, 0) if trial.loss < best.loss - needed else (best, misses + 1)
                if misses >= policy.patience - 1 or (policy.smooth and cannot_beat(losses, best_loss, False)):
                    break
            if best is not start:
                break
        return best

    def _sample_loss(self, family: Family) -> float:
        """Return the held-out loss of the sample covariance where that is cheap and could be low, and else infinity."""
        p, rows = self.whole.size, min(fold.train.n_effective for fold in self.folds)
        if self.loss_name == "custom" or rows < _ROWS_PER_VARIABLE * p or p > max(cutoffs.FEWER_FOLDS_FROM, rows**0.5):
            return np.inf
        if family.standardize not in self._sample_losses:
            try:
                losses = [self.loss(Explicit(fold.train.dense), fold.test, self.scale(family)) for fold in self.folds]
            except tuple(_FAILURES):
                losses = [np.inf] * len(self.folds)
            self._sample_losses[family.standardize] = self.mean(losses)
        return self._sample_losses[family.standardize]

    def _all_at_once(self, path: list[Any]) -> tuple[Trial, Trial]:
        def score(fold: Fold) -> Array:
            recipes: list[Any] = [self.on_fold(recipe, fold) for recipe in path]
            return recipes[0].path_losses(recipes, fold.train, fold.test, scale, self.loss_name)

        first, scale = path[0], self.scale(path[0])
        curves = np.array(run_here(score, self.folds, label=f"Validating {first.name}"))
        losses = np.array([self._record(recipe, by_fold) for recipe, by_fold in zip(path, curves.T, strict=True)])
        none = [None] * len(self.folds)
        best, loss = first.select(path, losses, curves, self.whole)
        if best.fills_gaps and not best.is_pilot and any(fold.test.indefinite for fold in self.folds):
            return (trial := self.attempt(best, none)), trial
        return Trial(first, losses[0], none), Trial(best, loss, none)

    def _record(self, family: Family, losses: Array, note: str = "") -> float:
        loss = loss if math.isfinite(loss := self.mean(losses)) else np.inf
        self.curve.append({"family": family.name, **family.settings(), "loss": loss, "note": note})
        return loss


def grid_search(
    predict: Callable[[Array, Array], Array], splits: Sequence[Split], score: Callable[[Array, Array], Any]
) -> Array:
    """Cross-validate settings that are judged by their predictions for rows, and not by a covariance estimate.

    `predict(train, test)` returns an array whose first axes are the settings and the test rows. The predictions of all
    folds are pooled, and the result holds `score(predictions, rows)` for each setting.
    """
    predictions = np.concatenate(run_here(lambda split: predict(*split), splits, label="Cross-validating"), axis=1)
    rows = np.concatenate([test for _, test in splits])
    return np.array([score(each, rows) for each in predictions])


def line_search(size: int, start: int, is_better: Callable[[int, int], bool], n_flat: int = 0) -> int:
    """Return the best position on a grid whose settings have different folds, and so are compared in pairs.

    It moves from `start` until the held-out loss rises. The first `n_flat` settings differ too little to stop it.
    """
    best = start
    for positions in (range(start + 1, size), range(start - 1, -1, -1)):
        for position in positions:
            if is_better(position, best):
                best = position
            elif position >= n_flat:
                break
        if best != start:
            break
    return best


def _fit_and_score(job: tuple[Family, Fold, Estimate | None], loss: Loss, scale: Array) -> tuple[Estimate, float]:
    family, fold, start = job
    return _score((family.estimate(fold.train, start), fold), loss, scale)


def _score(job: tuple[Estimate, Fold], loss: Loss, scale: Array) -> tuple[Estimate, float]:
    estimate, fold = job
    return estimate, loss(estimate.matrix, fold.test, scale if fold.scale is None else fold.scale)


def _edge_count(trial: Trial) -> float:
    """Return the mean count over the folds, or zero for a trial that was scored without its estimates."""
    return float(np.mean([estimate.matrix.graph().nnz if estimate else 0 for estimate in trial.estimates]))
