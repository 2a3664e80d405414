"""Choosing the lags, the structure and its strength by one-step predictions of held-out blocks of time."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice, pairwise

import numpy as np
from sklearn.utils.extmath import randomized_svd

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.tasks import run_here
from covtide.dynamics.regression import PATHS, Path, Rows
from covtide.dynamics.transition import Transition
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal
from covtide.matrices.low_rank import LowRank
from covtide.moments.series import Series
from covtide.selection.folds import blocked_splits
from covtide.selection.stopping import has_passed_minimum

LAGS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 18, 24)
_POOLINGS = (0.0, 0.1, 0.3, 0.6, 0.8, 0.95)  # short of 1, at which all series would share each eigenvalue
_FIRST_POOLING = 0.3
FOLDS, _FOLDS_IF_WIDE = 8, 4  # few folds train on too few rows, and so choose too much regularisation
_ALWAYS_TRIED = 3  # lags of the other series, since the first link may lie beyond the first lag
_PATIENCE = 2  # steps along a path, or along the lags, that may bring no gain
_FLAT = 1e-4  # of the loss: a change that no user would notice
_SEASONAL = 0.02  # of the loss: a gain from one late own lag that marks a season, at which the other series are tried
_OWN_ERRORS = 0.5  # standard errors that own lags, or any links at all, must gain; further lags of links must gain one
_LIKELIHOOD_ERRORS, _LIKELIHOOD_MAY_COST = 1.5, 0.002  # what a lag must gain in likelihood, and may add to the loss
_ERROR_FACTORS = 8  # that are weighted down in that likelihood; the errors of a market or a field have few large ones
_BEHIND = 0.01  # of the loss: a structure that trails another by more gets no further lags


@dataclass(frozen=True)
class Choice:
    """A model: its `structure`, the lags of the other series and its own, and the `step` along the structure's path."""

    structure: str = "separate"
    cross_lags: int = 0
    lags: int = 1
    pooling: float = _FIRST_POOLING
    step: int = 0

    def fit(self, train: Rows) -> Transition:
        """Fit this model, or the last on its path if that ends sooner for these rows."""
        fits = list(islice(self.path(train), self.step + 1))
        return fits[-1][1]() if fits else replace(self, structure="separate").fit(train)

    def path(self, train: Rows) -> Path:
        return PATHS[self.structure](train, self.cross_lags, self.lags, self.pooling)


@dataclass(frozen=True, eq=False)
class Trial:
    """A model, the value of its path's `setting`, and its mean squared held-out error: in all, and in each row."""

    choice: Choice
    setting: float
    loss: float
    losses: Array  # in single precision, since a search keeps them for hundreds of trials


class Validation:
    """Folds of the rows that have `depth` earlier ones. Only the `observed` cells of a complete table are scored.

    The folds need no gap between them, since the errors of an adequate autoregression are uncorrelated.
    """

    def __init__(self, values: Array, observed: Array, rows: Array, depth: int) -> None:
        self.values, self.observed, self.depth = values, observed, depth
        self.whole = Rows(values, rows, depth)
        n, p = len(rows), values.shape[1]
        series = Series(np.broadcast_to(0.0, (n, p)), np.ones(n), np.zeros(n, dtype=int))
        self.folds = []
        for train, test in blocked_splits(series, FOLDS if p < cutoffs.FEWER_FOLDS_FROM else _FOLDS_IF_WIDE):
            held_out = Rows(values, rows[test], depth)
            self.folds.append((Rows(values, rows[train], depth, (self.whole, held_out)), held_out.rows))
        self.trials: dict[Choice, Trial] = {}

    def _errors(self, transition: Transition, rows: Array) -> Array:
        predicted = transition.predict(self.values, rows)
        return np.subtract(self.values.take(rows, axis=0), predicted, out=predicted)

    def errors(self, choice: Choice) -> Array:
        """Return the held-out error of each cell of the table, or NaN where there is none."""
        errors = np.full(self.values.shape, np.nan)
        for train, rows in self.folds:
            errors[rows] = self._errors(choice.fit(train), rows)
        errors[~self.observed] = np.nan
        return errors

    def _losses(self, job: tuple) -> Array:
        (_, fit), (_, rows) = job
        errors = self._errors(fit(), rows)
        errors[~self.observed.take(rows, axis=0)] = 0
        return np.einsum("tj,tj->t", errors, errors) / self.whole.size

    def walk(self, choice: Choice) -> Trial | None:
        """Return the best trial on a structure's path, which is followed from `choice.step` until the loss rises."""
        found: list[Trial] = []
        paths = [choice.path(train) for train, _ in self.folds]
        for step, fits in enumerate(zip(*paths, strict=False)):
            if step < choice.step:
                continue
            if (here := replace(choice, step=step)) not in self.trials:
                losses = np.concatenate(run_here(self._losses, zip(fits, self.folds, strict=True)))
                self.trials[here] = Trial(here, float(fits[0][0]), float(losses.mean()), losses.astype(np.float32))
            found.append(self.trials[here])
            if has_passed_minimum([each.loss for each in found], _PATIENCE, _FLAT * found[-1].loss):
                break
        return min(found, key=lambda trial: trial.loss, default=None)

    def walk_all(self, choices: Iterable[Choice]) -> list[Trial]:
        return [trial for choice in choices if (trial := self.walk(choice))]


def simplest(trials: list[Trial], errors: float = 1.0) -> Trial:
    """Return the trial with the fewest lags whose loss is within so many standard `errors` of the least."""
    best = min(trials, key=lambda trial: trial.loss)

    def is_close(trial: Trial) -> bool:
        error = np.std(trial.losses - best.losses) / np.sqrt(len(best.losses))
        return trial.loss - best.loss <= max(errors * error, _FLAT * best.loss)

    def complexity(trial: Trial) -> tuple:
        return trial.choice.cross_lags > 0, trial.choice.lags, trial.choice.cross_lags, trial.loss

    return min(filter(is_close, trials), key=complexity)


def choose_own(validation: Validation, orders: list[int]) -> list[Trial]:
    """Return a trial for each order in which each series depends on its own past alone, at the best pooling."""
    choice = simplest(validation.walk_all(Choice(lags=lags) for lags in orders)).choice
    choice = simplest(validation.walk_all(replace(choice, pooling=each) for each in _POOLINGS)).choice
    return validation.walk_all(replace(choice, lags=lags) for lags in orders)


def _is_affordable(structure: str, cross_lags: int, train: Rows) -> bool:
    width = cross_lags * train.size
    if structure.endswith("sparse"):
        return width <= cutoffs.MOST_DENSE
    return cross_lags == 1 or structure == "factor" or min(width, len(train.rows)) <= cutoffs.MOST_CUBIC_PER_FOLD


def _at_lags(validation: Validation, own: Choice, cross_lags: int, starts: dict[str, int]) -> list[Trial]:
    """Return the best trial of each structure, whose path is followed from a given step."""
    return validation.walk_all(
        Choice(name, cross_lags, cross_lags if name == "factor" else max(own.lags, cross_lags), own.pooling, step)
        for name, step in starts.items()
        if _is_affordable(name, cross_lags, validation.whole)
    )


def _along_lags(validation: Validation, own: Choice, most: int, structures: list[str]) -> list[Trial]:
    """Give the other series more and more lags, in the structures that keep up, until that stops paying."""
    found: list[Trial] = []
    starts, lowest, gained = dict.fromkeys(structures, 0), np.inf, 0
    for position, cross_lags in enumerate([*(lags for lags in LAGS if lags < most), most]):
        if not (trials := _at_lags(validation, own, cross_lags, starts)):
            break
        found += trials
        if (least := min(trial.loss for trial in trials)) < (1 - _FLAT) * lowest:
            lowest, gained = least, position
        if position - gained >= _PATIENCE:
            break
        keeping_up = [trial for trial in trials if cross_lags < _ALWAYS_TRIED or trial.loss <= (1 + _BEHIND) * least]
        starts = {trial.choice.structure: max(trial.choice.step - _PATIENCE, 0) for trial in keeping_up}
    return found


def _lengthened(validation: Validation, trial: Trial, found: list[Trial]) -> Trial:
    """Take further lags while they improve the likelihood, at no clear cost in squared error.

    Squared errors hardly see a quiet direction, such as a hedge, whose variance over a horizon may need those lags.
    """
    errors = metric = None
    while longer := [each for each in found if each.choice.cross_lags == trial.choice.cross_lags + 1]:
        best = min(longer, key=lambda each: each.loss)
        if best.loss > (1 + _LIKELIHOOD_MAY_COST) * trial.loss:
            break
        if (
            trial.choice.structure == "factor"
        ):  # its further lag is also one of each series' own, unless they are pooled
            lags = trial.choice.lags + 1
            pooled = replace(trial.choice, cross_lags=lags, lags=lags, pooling=_POOLINGS[-1])
            best = min([best, *validation.walk_all([pooled])], key=lambda each: each.loss)
        if errors is None or metric is None:
            errors = np.nan_to_num(validation.errors(trial.choice))
            metric = _error_covariance(errors)
        others = np.nan_to_num(validation.errors(best.choice))
        gains = metric.quadratic(errors) - metric.quadratic(others)
        if gains.sum() <= _LIKELIHOOD_ERRORS * np.linalg.norm(gains):
            break
        trial, errors = best, others
    return trial


def _error_covariance(errors: Array) -> Matrix:
    """Return a factor model of some errors, on their leading components."""
    _, sizes, patterns = randomized_svd(errors, min(_ERROR_FACTORS, errors.shape[1] - 1), random_state=0)
    rest = max((np.square(errors).sum() - sizes @ sizes) / (errors.shape[1] - len(sizes)), 1e-12 * sizes[0] ** 2)
    return LowRank(patterns.T * np.sqrt(np.maximum(sizes**2 - rest, 0)), Diagonal(np.full(errors.shape[1], rest)))


def _with_fewer_own_lags(validation: Validation, found: list[Trial], fewest: int) -> list[Trial]:
    """Beside the other series, a series may need fewer lags of its own. Try that up to the chosen order."""
    most, choices = simplest(found).choice.cross_lags, []
    for cross_lags in sorted({trial.choice.cross_lags for trial in found if trial.choice.cross_lags <= most}):
        best = min(
            (trial for trial in found if trial.choice.cross_lags == cross_lags), key=lambda each: each.loss
        ).choice
        choices.append(replace(best, lags=max(cross_lags, fewest), step=max(best.step - 1, 0)))
    return validation.walk_all(choices)


def _repooled(validation: Validation, trial: Trial) -> Trial:
    """Beside the other series, a series may need more or less pooling."""
    choice = replace(trial.choice, step=max(trial.choice.step - 1, 0))
    at = _POOLINGS.index(choice.pooling)
    others = {_POOLINGS[max(at - 2, 0)], _POOLINGS[min(at + 2, len(_POOLINGS) - 1)]} - {choice.pooling}
    trials = validation.walk_all(replace(choice, pooling=each) for each in sorted(others))
    return min([trial, *trials], key=lambda each: each.loss)


def choose(validation: Validation, orders: list[int], structures: list[str]) -> Trial:
    """Return the best model with one of the `orders`. The other series may enter at fewer lags than a series' own."""
    separate = choose_own(validation, orders)
    own, linked = (
        simplest(separate, _OWN_ERRORS),
        [name for name in structures if name not in ("separate", "refitted sparse")],
    )
    if not linked or validation.whole.size == 1:
        return own
    found = _along_lags(validation, own.choice, orders[-1], linked)
    if not found:
        raise ValueError(f'X has too many variables or too few rows for a {linked[0]} model. Use structure="auto".')
    # A link may lie beyond a stretch of lags that bring nothing: at a season, or at the order that the user gave.
    reached = max(trial.choice.cross_lags for trial in found)
    gains = {b.choice.lags: 1 - b.loss / a.loss for a, b in pairwise(separate) if b.choice.lags > reached}
    far = max(gains, key=gains.__getitem__) if gains and max(gains.values()) > _SEASONAL else orders[0]
    if far > reached:
        found += _at_lags(validation, own.choice, far, dict.fromkeys(linked, 0))
    found += _with_fewer_own_lags(validation, found, orders[0])
    if lassos := [trial for trial in found if trial.choice.structure == "sparse"]:
        choice = simplest(lassos).choice  # without its bias, a lasso does best at a larger penalty
        found += validation.walk_all([replace(choice, structure="refitted sparse", step=max(choice.step - 3, 0))])
    best = _repooled(validation, _lengthened(validation, simplest(found), found))
    return simplest([own, best], _OWN_ERRORS) if "separate" in structures else best
