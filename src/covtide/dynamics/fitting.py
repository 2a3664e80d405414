"""A whole fit of standardised rows: the search, the filling of missing values, and stability."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.covariance import oas

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.settings import current
from covtide.dynamics.record import FEWEST_TARGETS, Record
from covtide.dynamics.regression import Rows
from covtide.dynamics.search import FOLDS, LAGS, Choice, Trial, Validation, choose, choose_own, simplest
from covtide.dynamics.transition import Transition
from covtide.moments.footprint import Footprint

MOST_RADIUS = 0.9999  # a decay time of 10,000 rows: stable beyond the error of the eigenvalues, yet all but a unit root
_ROWS_PER_LAG = 5  # at least, for a lag to be tried
_LEAST_KEPT = 0.7  # of the rows that one lag leaves; short runs lose many to each further lag
_FILLING_ROUNDS = 3  # of filling and refitting; each takes the error down by about the share of cells that are missing


@dataclass(frozen=True, eq=False)
class Fit:
    """A stable `transition`, the trial that `won` among all `trials`, and its held-out `errors` for the `filled` rows.

    `radius` is the largest modulus of an eigenvalue, before any damping.
    """

    transition: Transition
    won: Trial
    trials: list[Trial]
    errors: Array
    filled: Array
    radius: float


def search_footprint() -> Footprint:
    """Return what `fit` holds. Each thread works on one fold, and each trial keeps half a number for each row."""
    return Footprint(copies=8 + 2 * min(current().threads, FOLDS), vectors=128)


def orders(record: Record) -> list[int]:
    """Return the numbers of lags that the rows can be asked about."""
    counts = [len(record.targets(lags)) for lags in LAGS]
    least = _LEAST_KEPT * counts[0]
    enough = (max(least, _ROWS_PER_LAG * lags, FEWEST_TARGETS) for lags in LAGS)
    return [lags for lags, count, needed in zip(LAGS, counts, enough, strict=True) if lags == 1 or count >= needed]


def _fit_all(record: Record, values: Array, choice: Choice) -> Transition:
    return choice.fit(Rows(values, record.targets(choice.lags), choice.lags))


def _stable(transition: Transition) -> tuple[Transition, float]:
    radius = transition.radius()
    return transition.damped(MOST_RADIUS / radius) if radius > MOST_RADIUS else transition, radius


def _refilled(record: Record, values: Array, choice: Choice) -> Array:
    """Fit a model and fill the missing values under it, in turn, as in the EM algorithm."""
    rows, precision = record.targets(choice.lags), None
    for _ in range(_FILLING_ROUNDS):
        transition = _stable(_fit_all(record, values, choice))[0]
        if 1 < transition.size <= cutoffs.MOST_CUBIC_PER_FOLD:
            errors = values[rows] - transition.predict(values, rows)
            scale = np.sqrt(np.mean(errors**2, axis=0)) + 1e-9
            precision = np.linalg.inv(oas(errors / scale, assume_centered=True)[0]) / np.outer(scale, scale)
        values = record.filled(transition, precision)
    return values


def _first_filling(record: Record) -> Array:
    """Fill each series by its own first-order autoregression, from the pairs of values that were both observed."""
    rows, values = record.targets(1), np.nan_to_num(record.values)
    sizes = np.einsum("tj,tj->j", values[rows] ** 2, record.observed[rows - 1])
    sizes += np.einsum("tj,tj->j", values[rows - 1] ** 2, record.observed[rows])
    slopes = 2 * np.einsum("tj,tj->j", values[rows], values[rows - 1]) / np.maximum(sizes, 1e-12)
    return record.filled(Transition.of(slopes[None]))


def fit(record: Record, lags: int | None, structures: list[str]) -> Fit:
    """Choose a model of so many lags, or of any number, and fit it to all rows."""
    record.require_targets(lags or 1)
    tried = [lags] if lags else orders(record)

    def validation_of(values: Array, depth: int = tried[-1]) -> Validation:
        return Validation(values, record.observed, record.targets(depth), depth)

    values, gappy = record.values, not record.observed.all()
    if gappy:
        values = _first_filling(record)
        values = _refilled(record, values, simplest(choose_own(validation_of(values), tried)).choice)
    validation = validation_of(values)
    won = choose(validation, tried, structures)
    trials = [replace(trial, losses=np.empty(0)) for trial in validation.trials.values()]  # frees those of each row
    choice = replace(won.choice, lags=lags or won.choice.lags)
    del validation
    # Held-out errors come first: a filling under the final model would carry each fold's rows into the others.
    errors = validation_of(values, choice.lags).errors(choice)
    if gappy:
        values = _refilled(record, values, choice)
    transition, radius = _stable(_fit_all(record, values, choice).padded(choice.lags))
    return Fit(transition, won, trials, errors, values, radius)
