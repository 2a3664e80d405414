"""Filling gaps from neighbouring times too, where that predicts hidden cells better.

The rows are whitened by the covariance, and each whitened column is an autoregression of its own. That is a Gaussian
model of the whole table in which every row keeps the fitted covariance, so the gaps get their expectation under it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize
from scipy.sparse.linalg import LinearOperator, cg

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.fitting.filling.autoregressions import MOST_LAGS, Autoregressions
from covtide.fitting.filling.within_rows import fill_rows
from covtide.matrices.base import Matrix
from covtide.moments.series import ages_in

_FEWEST_ROWS = 2 * MOST_LAGS
_TOLERANCE, _MOST_STEPS = 0.01, 100  # of conjugate gradients; every step improves on filling each row by itself
_TRIAL_CELLS, _FEWEST_TRIAL_ROWS = 2**19, 4 * MOST_LAGS  # a trial on this much settles whether to borrow
_FOLDS, _ENOUGH_HIDDEN = 12, 5000  # one in so many observed cells is hidden at a time, until there are this many
_MOST_MOVES = 8  # copies of the gaps in one such set, which bounds the cost where gaps are few
_DRAWS = 32  # give each variable's scale to within about an eighth
_LEAST_EVIDENCE = 2.0  # standard errors, by which borrowing must win
_MOST_POWER = 1.5  # bounds the correction of the predicted gain, which a small trial measures poorly


@dataclass(frozen=True, eq=False)
class Filled:
    """The filled rows, the variances of their cells if asked for, and how many `lags` were borrowed from."""

    rows: Array
    variances: Array
    lags: int = 0


def fill(matrix: Matrix, rows: Array, runs: Array | None, with_variances: bool = False) -> Filled:
    """Fill the NaNs of centred rows. Rows of one of the `runs` are consecutive times; None says that none are."""
    missing = np.isnan(rows)
    filled, variances = fill_rows(matrix, rows, with_variances)
    if runs is None or len(rows) < _FEWEST_ROWS or not missing.any():
        return Filled(filled, variances)
    if (power := _trial(matrix, rows, runs)) is None:
        return Filled(filled, variances)
    model = _Joint(matrix, filled, missing, runs)
    if with_variances:
        variances *= model.variance_shares() ** power
    return Filled(model.expectation(), variances, model.whitened.order)


class _Joint:
    """The model of a whole table, fitted to rows that were `filled` one by one."""

    def __init__(self, matrix: Matrix, filled: Array, missing: Array, runs: Array) -> None:
        self.matrix, self.filled, self.missing, self.runs, self.ages = matrix, filled, missing, runs, ages_in(runs)
        self.whitened = Autoregressions.fit(matrix.whiten(filled.T).T, ~missing, self.ages)
        # Roughly the diagonal of Σ⁻¹, which takes the units out.
        draws = matrix.solve(matrix.draw(_DRAWS, np.random.default_rng(0)))
        self.precisions = np.mean(draws**2, axis=1)

    def variance_shares(self) -> Array:
        """Return the share of each gap's variance that other times leave: exactly, if variables are independent."""
        residuals = self.matrix.solve(self.filled.T).T  # of each cell, given the rest of its row
        model = Autoregressions.fit(residuals, ~self.missing, self.ages)
        del residuals
        return model.variances(self.missing, self.ages)

    def expectation(self) -> Array:
        """Return the rows with the gaps at their expectation, by conjugate gradients on the rows near a gap."""
        matrix, order = self.matrix, self.whitened.order
        if not order:
            return self.filled
        near = np.flatnonzero(ndimage.maximum_filter1d(self.missing.any(axis=1), 2 * order + 1))
        missing, ages = self.missing[near], ages_in(self.runs[near] + near - np.arange(len(near)))
        cells, empty = np.flatnonzero(missing), np.asarray(missing.all(axis=1))
        scale = self.precisions[cells % matrix.size] ** -0.5
        over_time = self.whitened.covariance_of_rows(empty, ages)

        def table(values: Array) -> Array:
            result = np.zeros(missing.shape)
            result.put(cells, values)
            return result

        def gradient(rows: Array) -> Array:
            checkpoint()
            white = self.whitened.solve(np.ascontiguousarray(matrix.whiten(rows.T).T), ages)
            return matrix.solve(matrix.color(white.T)).T.take(cells) * scale

        def preconditioned(values: Array) -> Array:  # the covariance of the rows with no value is known
            if not empty.any():
                return values
            rows = table(values)
            given = matrix.whiten(matrix.dot((rows[empty] * self.precisions**0.5).T)).T
            rows[empty] = matrix.color(over_time(given).T).T * self.precisions**0.5
            return rows.take(cells)

        shape = len(cells), len(cells)
        system = LinearOperator(shape, lambda values: gradient(table(values * scale)), dtype=float)
        guess = LinearOperator(shape, preconditioned, dtype=float)
        # The better that other times predict a cell, the smaller the error beside which the solver's must be small.
        tolerance = _TOLERANCE * np.mean(np.sum(self.whitened.filters[-1] ** 2, axis=0)) ** -0.5
        step = cg(system, -gradient(self.filled[near]), rtol=tolerance, maxiter=_MOST_STEPS, M=guess)[0]
        result = self.filled.copy()
        result[near] += table(step * scale)
        return result


def _trial(matrix: Matrix, rows: Array, runs: Array) -> float | None:
    """Hide some observed cells, and return None unless other times help to predict them.

    Otherwise return the power of `variance_shares` under which errors bear the same ratio to their bars as before.
    """
    missing = np.isnan(rows)
    length = min(len(rows), max(_TRIAL_CELLS // matrix.size, _FEWEST_TRIAL_ROWS))
    totals = np.r_[0, np.cumsum(matrix.size - missing.sum(axis=1))]
    start = np.argmax(totals[length:] - totals[:-length])
    window = slice(start, start + length)
    rows, runs = rows[window], runs[window]
    results = []
    for hidden in _to_hide(missing, window):
        model = _Joint(matrix, fill_rows(matrix, np.where(hidden, np.nan, rows))[0], missing[window] | hidden, runs)
        errors = (np.abs(each - rows) * model.precisions**0.5 for each in (model.filled, model.expectation()))
        results.append([table[hidden] for table in (*errors, model.variance_shares())])
    before, after, shares = np.hstack(results)
    gains = before - after  # absolute errors, so that a few wild cells do not decide
    if len(gains) < _FEWEST_ROWS or not gains.mean() > _LEAST_EVIDENCE * gains.std() / np.sqrt(len(gains)):
        return None

    def mismatch(power: float) -> float:
        return abs(np.sum(after / shares ** (power / 2)) - before.sum())

    return float(optimize.minimize_scalar(mismatch, bounds=(0, _MOST_POWER), method="bounded").x)


def _to_hide(missing: Array, window: slice) -> Iterator[Array]:
    """Yield sets of observed cells of the window in the shapes of the gaps, which are moved in time to land on them."""
    rng, left = np.random.default_rng(0), ~missing[window]
    count, n = max(int(np.count_nonzero(left)), 1), len(left)
    for _ in range(min(_FOLDS, -(-_ENOUGH_HIDDEN * _FOLDS // count))):
        hidden = np.zeros(left.shape, dtype=bool)
        for _ in range(_MOST_MOVES):
            moved = missing.take(np.arange(n) + rng.integers(len(missing)), axis=0, mode="wrap") & left & ~hidden
            order = np.roll(np.arange(n), rng.integers(n))
            moved[order[hidden.sum() + np.cumsum(moved.sum(axis=1)[order]) > count / _FOLDS]] = False
            hidden |= moved
            if hidden.sum() > count / _FOLDS / 2:
                break
        if hidden.sum() < _FEWEST_ROWS:  # the gaps are very few, or fill whole columns
            hidden |= left & (rng.integers(_FOLDS, size=left.shape) == 0)
        yield hidden
