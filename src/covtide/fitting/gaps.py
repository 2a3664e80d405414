"""Expectation-maximisation for missing values, with the regulariser inside the loop so that it cannot overfit."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family
from covtide.fitting.histories import RegressedMoments, Regressions
from covtide.matrices.base import Matrix, symmetrized
from covtide.matrices.gaussian import Conditional, Gaps
from covtide.moments.base import GivenMoments, Moments
from covtide.moments.columns import read
from covtide.preprocess.preparation import Prepared

_LEAST_VARIANCE = 0.02  # of the pairwise variance, as in `Series.moments`, so that EM cannot collapse a variable
_CG_TOLERANCE, _CG_STEPS = 0.02, 25  # rough is enough, since each E-step starts from the last
_EM_TOLERANCE = 0.005  # in standard errors of a correlation


class Completion:
    """The expected moments of some of the prepared rows, given a covariance for them.

    Under the prepared filter, a missing cell is predicted from its own row and from its neighbours in time.
    """

    def __init__(self, prepared: Prepared, weights: Array, pairwise: Moments) -> None:
        n = prepared.raw.shape[0]
        weights = weights * prepared.raw.weights
        held = np.flatnonzero(weights)
        self.weights = weights / weights.sum()
        mixing = sparse.eye_array(n, format="csr") if prepared.mixing is None else prepared.mixing
        self.mixing = sparse.diags_array(np.sqrt(self.weights[held])) @ mixing[held]
        self.coupling = self.mixing.T @ self.mixing
        self.location = prepared.raw.moments().location.copy()
        self.centered = prepared.raw.centered
        self.pairwise = pairwise
        # Work in z-scores, so that one tolerance suits all units.
        self.rows = (read(prepared.raw.values) - self.location) / pairwise.scale
        missing = np.isnan(self.rows)
        self.rows[missing] = 0
        self.gaps = Gaps(missing & (self.coupling.diagonal() > 0)[:, None])
        self.regressions = pairwise.regressions if isinstance(pairwise, RegressedMoments) else None
        if self.regressions is not None and not self.centered:
            self._centre_short_histories(self.regressions, missing)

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
        """Take one E-step."""
        scale = self.pairwise.scale
        precision = matrix.dense("precision")
        if self.regressions is not None:
            precision = self.regressions.imposed_on(precision)
        precision = precision * np.outer(scale, scale)
        conditional = Conditional(self.gaps, precision)
        self.rows += self._correction(precision, conditional)
        if not self.centered:
            shift = self.weights @ self.rows
            self.rows -= shift
            self.location = self.location + shift * scale
        mixed = self.mixing @ self.rows
        values = symmetrized(mixed.T @ mixed + conditional.total(self.weights))
        np.fill_diagonal(values, np.maximum(values.diagonal(), _LEAST_VARIANCE))
        values *= np.outer(scale, scale)
        if self.regressions is not None:
            return RegressedMoments(values, self.location, self.pairwise, self.regressions)
        return GivenMoments(values, self.location, self.pairwise.n_rows, self.pairwise.variance_inflation)

    def _correction(self, precision: Array, conditional: Conditional) -> Array:
        """Return the step to the conditional mean: conjugate gradients, which ends at once if rows are independent."""
        missing = self.gaps.missing
        own = np.maximum(self.coupling.diagonal(), 1e-300)[:, None]

        def scatter(cells: Array) -> Array:
            table = np.zeros(missing.shape)
            table[missing] = cells
            return table

        def gradient(table: Array) -> Array:
            return (self.coupling @ table @ precision)[missing]

        shape = (np.count_nonzero(missing),) * 2
        system = LinearOperator(shape, lambda cells: gradient(scatter(cells)), dtype=float)
        by_row = LinearOperator(shape, lambda cells: (conditional.dot(scatter(cells)) / own)[missing], dtype=float)
        return scatter(cg(system, -gradient(self.rows), rtol=_CG_TOLERANCE, maxiter=_CG_STEPS, M=by_row)[0])


def complete(job: tuple[Completion, Family, Estimate | None], steps: int) -> tuple[Moments, Estimate]:
    """Alternate between completing the moments and regularising them, until they settle or `steps` have passed."""
    completion, family, estimate = job
    moments = completion.pairwise
    estimate = estimate or family.estimate(moments)
    for _ in range(steps):
        previous, moments = moments, completion.moments(estimate.matrix)
        estimate = family.estimate(moments, estimate)
        change = moments.standardized.dense - previous.standardized.dense
        if np.sqrt(np.mean(change**2) * moments.n_rows) < _EM_TOLERANCE:
            break
    return moments, estimate
