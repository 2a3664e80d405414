"""The E-step for missing values: the expected moments of the prepared rows, given a covariance for them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.families.base import Family
from covtide.fitting.histories import RegressedMoments, Regressions
from covtide.matrices.base import Matrix, symmetrized
from covtide.matrices.conditioning import Conditional, Gaps
from covtide.moments.base import GivenMoments, Moments, lazy
from covtide.moments.columns import blocks, read
from covtide.moments.filling import LEAST_VARIANCE, RowCovariance, convergence_rate, fill, is_wide, with_spread
from covtide.moments.rows import RowMoments
from covtide.preprocess.preparation import Prepared

_CG_TOLERANCE, _CG_STEPS = 0.03, 25  # rough is enough, since each E-step starts from the last
_FIRST_STEPS = 6  # the most such solves from empty gaps, which on a smooth field are thousands of deviations out
_FEWEST_DRAWS = 32  # which give the diagonal of a precision to a quarter; its errors average out over the variables
_MOST_EXCESS = 0.1  # of the variance that gaps add to the residuals, accepted for less noise from random draws
_BYTES_PER_CELL = 15 * 8  # of a whole fit, in which each fold keeps its own completed rows (`benchmarks.bench_gaps`)

Product = Callable[[Array], Array]


class Completion(ABC):
    """Some of the prepared rows, with the latest prediction of their missing cells. `pairwise` are their moments.

    Under the prepared filter, a missing cell is predicted from its own row and from its neighbours in time.
    """

    def __init__(self, prepared: Prepared, weights: Array, pairwise: Moments, location: Array | None = None) -> None:
        raw = prepared.raw
        weights = weights * raw.weights
        mixing = sparse.eye_array(raw.shape[0], format="csr") if prepared.mixing is None else prepared.mixing
        held = np.flatnonzero(weights)
        mixing = mixing if len(held) == len(weights) else mixing[held]
        needed = np.bincount(mixing.indices, minlength=len(weights)) > 0
        needed[held] = True
        self.used = slice(None) if needed.all() else np.flatnonzero(needed)
        self.held, self.weights = held, weights[self.used] / weights.sum()
        self.row_weights, self.filter = weights[held] / weights.sum(), mixing[:, self.used]
        self.mixing = sparse.diags_array(np.sqrt(self.row_weights)) @ self.filter
        self.coupling = sparse.csr_array(self.mixing.T @ self.mixing)
        self.pairwise, self.fixed_mean = pairwise, raw.centered or location is not None
        self.location = prepared.raw_location.copy() if location is None else location
        # Work in z-scores, so that one tolerance suits all units.
        self.rows = np.empty((len(self.weights), raw.shape[1]))
        for part in blocks(raw.shape):
            self.rows[:, part] = (read(raw.values, part)[self.used] - self.location[part]) / pairwise.scale[part]
        self.gaps = Gaps(np.isnan(self.rows))
        self.rows.ravel()[self.gaps.cells] = 0
        self._own = np.repeat(self.coupling.diagonal().clip(1e-300), np.diff(self.gaps.starts))
        self._between: RowCovariance | None = None

    @property
    def _starts_pairwise(self) -> bool:
        return False

    @lazy
    def start(self) -> Moments:
        """The moments from which EM starts: pairwise, or of rows that were filled with no model of the variables."""
        if self._starts_pairwise:
            return self.pairwise
        scores = np.array(self.rows, order="F" if is_wide(*self.rows.shape) else "C")
        scores[self.gaps.missing] = np.nan
        inflation, own_mean = self.pairwise.variance_inflation, not self.fixed_mean
        spread, self._between = fill(scores, self.weights, inflation, own_mean, self._between)
        self.rows.ravel()[self.gaps.cells] = scores[self.gaps.missing]
        del scores
        self._centre()
        return self._as_moments(self.rows, spread * self.coupling.diagonal().sum())

    def of_fold(self, prepared: Prepared, weights: Array, pairwise: Moments) -> Self:
        """Return the completion of some of the rows, which shares the work of the `start` once that is made."""
        part = type(self)(prepared, weights, pairwise)
        part._between = self._between and self._between.of_rows(part.used)
        return part

    @abstractmethod
    def moments(self, matrix: Matrix) -> Moments:
        """Take one E-step."""

    def rate(self) -> float:
        """Return about the factor by which a step of EM cuts its error."""
        n, p = self.rows.shape
        return convergence_rate(np.bincount(self.gaps.columns, minlength=p) / n, n)

    def _step(self, times_precision: Product, by_row: Product) -> Array:
        """Move the missing cells to their conditional mean, and centre the rows. Return the moves.

        `by_row` roughly inverts a block.
        """
        cells = self.gaps.cells

        def gradient(table: Array) -> Array:
            return times_precision(self.coupling @ table).take(cells)

        moves = -self._solve(gradient, gradient(self.rows), lambda x: by_row(x) / self._own)
        self.rows.ravel()[cells] += moves
        self._centre()
        return moves

    def _centre(self) -> None:
        if not self.fixed_mean:
            shift = self.weights @ self.rows
            self.rows -= shift
            self.location = self.location + shift * self.pairwise.scale

    def _as_moments(self, rows: Array, spread: Array) -> Moments:
        scale = self.pairwise.scale
        values = self.filter @ rows
        if not self.fixed_mean:
            values -= self.row_weights @ values
        values *= scale
        values += self.location
        return with_spread(values, self.row_weights, self.location, spread * scale**2, self.pairwise)

    def _solve(self, product: Product, targets: Array, rough_inverse: Product) -> Array:
        """Solve a system in the missing cells by conjugate gradients. `product` takes them as a table."""
        table, shape = np.zeros(self.rows.shape), (len(targets),) * 2

        def times(values: Array) -> Array:
            checkpoint()
            table.ravel()[self.gaps.cells] = values
            return product(table)

        system, rough = (LinearOperator(shape, each, dtype=float) for each in (times, rough_inverse))
        return cg(system, targets, rtol=_CG_TOLERANCE, maxiter=_CG_STEPS, M=rough)[0] if len(targets) else targets


class DenseCompletion(Completion):
    """Exact expected moments, as a p × p matrix."""

    def __init__(self, prepared: Prepared, weights: Array, pairwise: Moments) -> None:
        super().__init__(prepared, weights, pairwise)
        self.regressions = pairwise.regressions if isinstance(pairwise, RegressedMoments) else None
        if self.regressions is not None and not self.fixed_mean:
            self._centre_short_histories(self.regressions, self.gaps.missing)

    @property
    def _starts_pairwise(self) -> bool:
        """In a wide table, the noise of pairwise moments would swamp the least eigenvalues."""
        return self.regressions is not None or not is_wide(*self.rows.shape)

    def _centre_short_histories(self, regressions: Regressions, missing: Array) -> None:
        """Start each mean where its regression puts it, which EM would take hundreds of steps to reach."""
        scale = self.pairwise.scale
        filled = self.rows * scale
        for column, slopes in zip(regressions.columns[::-1], regressions.slopes[::-1], strict=True):
            seen, predicted = ~missing[:, column], filled @ slopes
            weights = self.weights * seen
            shift = weights @ (filled[:, column] - predicted) / max(weights.sum(), 1e-300)
            filled[:, column] = np.where(seen, filled[:, column] - shift, predicted)
            self.location[column] += shift
        self.rows = filled / scale

    def moments(self, matrix: Matrix) -> Moments:
        scale = self.pairwise.scale
        precision = matrix.dense("precision")
        if self.regressions is not None:
            precision = self.regressions.imposed_on(precision)
        precision = precision * np.outer(scale, scale)
        self._conditional = Conditional(self.gaps, precision)
        self._step(lambda table: table @ precision, self._conditional.dot)
        return self._expected(self.mixing @ self.rows, self.weights, self.pairwise)

    def part(self, weights: Array, like: Moments) -> Moments:
        """Return the expected moments at the last step under further row weights, with as many rows as `like`."""
        shares = weights[self.used] / (weights[self.used] @ self.weights)
        mixed = self.mixing @ self.rows
        mixed *= np.sqrt(weights[self.held] / (weights[self.held] @ self.row_weights))[:, None]
        return self._expected(mixed, shares * self.weights, like)

    def _expected(self, mixed: Array, weights: Array, like: Moments) -> Moments:
        values = symmetrized(mixed.T @ mixed + self._conditional.total(weights))
        np.fill_diagonal(values, np.maximum(values.diagonal(), LEAST_VARIANCE))
        values *= np.outer(self.pairwise.scale, self.pairwise.scale)
        if self.regressions is not None:
            return RegressedMoments(values, self.location, like, self.regressions)
        return GivenMoments(values, self.location, like.n_rows, like.variance_inflation)


class RowCompletion(Completion):
    """Expected moments as rows and a diagonal, from solves alone, in O(np) for a structured matrix.

    A missing cell is its conditional mean plus an error. The part of that which is the cell's own adds to its variance
    alone. The rest, which it shares with missing neighbours, is drawn at random and stays in the rows.
    """

    def __init__(self, prepared: Prepared, weights: Array, pairwise: Moments, location: Array | None = None) -> None:
        n, p = prepared.raw.shape
        require(_BYTES_PER_CELL * n * p, f"Filling the gaps of {p:,} variables", "Fit fewer variables at a time.")
        super().__init__(prepared, weights, pairwise, location)

    def moments(self, matrix: Matrix) -> Moments:
        shared, own = self._errors(matrix)
        rows = self.rows.copy()
        rows.ravel()[self.gaps.cells] += shared
        weights = np.repeat(self.weights, np.diff(self.gaps.starts))
        return self._as_moments(rows, np.bincount(self.gaps.columns, weights * own, rows.shape[1]))

    def drawn(self, matrix: Matrix) -> RowMoments:
        """Return the moments of rows with a conditional draw in each gap, on which any estimate can be scored."""
        shared, own = self._errors(matrix, _FIRST_STEPS)
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(own))
        rows = self.rows.copy()
        rows.ravel()[self.gaps.cells] += shared + signs * np.sqrt(own) * self._noise_scale()
        values = self.filter @ rows * self.pairwise.scale
        return RowMoments(values, self.row_weights, np.zeros(rows.shape[1]), False, self.pairwise.variance_inflation)

    def _noise_scale(self) -> Array:
        """Return the factor on each cell's error that gives the mixed rows the variance of an error in one row."""
        return np.sqrt(np.repeat(self.weights, np.diff(self.gaps.starts)) / self._own)

    def _errors(self, matrix: Matrix, steps: int = 1) -> tuple[Array, Array]:
        """Move to the conditional mean. Return a draw of each cell's shared error, and the variance of its own."""
        n, scale, cells = len(self.rows), self.pairwise.scale, self.gaps.cells

        def times_precision(table: Array) -> Array:
            return np.multiply(matrix.solve((table * scale).T).T, scale, order="C")

        def block(table: Array) -> Array:
            return times_precision(table).take(cells)

        # These have the precision as their covariance.
        count = max(n, _FEWEST_DRAWS)
        slopes = np.multiply(matrix.solve(matrix.draw(count, np.random.default_rng(1))).T, scale, order="C")
        own = ((count - 2) / np.einsum("tj,tj->j", slopes, slopes))[self.gaps.columns]
        for _ in range(steps):
            moved = self._step(times_precision, lambda values: own * values)
            if _CG_TOLERANCE**2 * moved**2 @ (1 / own) < _MOST_EXCESS * len(own):
                break
        targets = slopes.take(cells)
        errors, apart = self._solve(block, targets, lambda values: own * values), own * targets
        # Errors that are kept apart lose their likeness to their neighbours', which adds to every residual variance.
        excess = apart @ block(self.gaps.table(apart)) / max(apart @ targets, 1e-300) - 1
        share = np.sqrt(_MOST_EXCESS / max(excess, _MOST_EXCESS))
        return (errors - share * apart) * self._noise_scale(), share * (2 - share) * own


def completion(prepared: Prepared, pairwise: Moments, family: Family) -> Completion:
    """Return the completion of all the rows, in the kind that the size allows.

    Moments with short histories are dense already. A low-rank family on a wide table needs no more than its rows.
    """
    by_rows = pairwise.size > cutoffs.MOST_PAIRWISE or (family.is_low_rank and is_wide(pairwise.n_rows, pairwise.size))
    is_dense = not by_rows or isinstance(pairwise, RegressedMoments)
    return (DenseCompletion if is_dense else RowCompletion)(prepared, np.ones(prepared.raw.shape[0]), pairwise)


def held_out(prepared: Prepared, weights: Array, location: Array) -> RowMoments:
    """Return the moments of some prepared rows, with their gaps, about a mean of the raw rows that EM has found.

    The mean of each column's observed cells would break every close relation among the columns.
    """
    raw, series = prepared.raw, prepared.series
    if prepared.mixing is None:
        return series.moments(weights, location=location)
    held, values = np.flatnonzero(weights), np.empty((np.count_nonzero(weights), raw.shape[1]))
    mixing = prepared.mixing[held]
    for part in blocks(raw.shape):
        values[:, part] = mixing @ (read(raw.values, part) - location[part])
    return RowMoments(
        values, (series.weights * weights)[held], np.zeros(len(location)), True, series.variance_inflation
    )
