"""CLIME, and its refit on the graph that it finds."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family, Restores
from covtide.families.glasso import FOLD_TOL, TOL, as_estimate, graph_under_factors, support_penalty
from covtide.families.levels import equivalent_share, universal_threshold
from covtide.families.policy import Policy
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.explicit import Explicit
from covtide.matrices.factorizations import Cholesky
from covtide.matrices.repair import repaired
from covtide.moments.base import Moments
from covtide.solvers.clime.solver import column_sizes, solve
from covtide.solvers.glasso.solver import solve as solve_glasso

_RIDGE = 0.05  # of a typical variance; makes the programme feasible for a singular S (empirical)
_MOST_REFIT = 1.5  # times the formula's alpha: the most that a refit keeps, so that its bias falls as rows grow
_TOP, _STEP, _STEPS = 0.6, 0.78, 36  # of the grid, which runs from an empty graph down to 1e-4
_MOST_ALPHA, _MOST_FORMULA = 0.9, 0.5  # at 1 the solution is zero, and from 0.5 it is diagonal for correlations
_FOLD_SHARE = 0.6  # of the rows, fewer than a training set usually has
_MOST_WORK = 5000 * 50**2  # variables times the square of a column's nonzeros: about 20 s of one core
_PROBE_STEP = 0.93  # between the alphas at which the nonzeros are counted
_SINGULAR = 1e-4  # a pivot of the Cholesky factor of the correlations, below which S counts as singular


@dataclass(frozen=True, eq=False, kw_only=True)
class ClimeFamily(Family):
    """Minimise |Θ|₁ subject to |SΘ − I|∞ ≤ alpha (Chen, Xu and Wu 2013, eq. 62). `value` is alpha.

    `ridge` None adds one only to a singular S. `refit` fits the likelihood again on the graph.
    """

    ridge: float | None = None
    refit: bool = False
    repair: str | None = "auto"
    tol: float = TOL  # of the refit

    name = "clime"
    restores = Restores.GRAPH
    setting = "alpha"
    reported = ("ridge",)
    rate = 0.5
    # A linear programme for each column makes small penalties expensive at far fewer variables.
    policy = Policy(from_empty_graph=True, slow_solver=True, samples_variables=True)

    def grid(self, moments: Moments) -> list[float]:
        return (_TOP * _STEP ** np.arange(_STEPS)).tolist()

    def formula(self, moments: Moments) -> float:
        return min(_MOST_FORMULA, universal_threshold(moments))

    def path(self, moments: Moments) -> list[Self]:
        if self.is_fixed or self.ridge is not None:
            return super().path(moments)
        # Folds have fewer rows than the whole, and all must solve the same kind of problem.
        view = self.view(moments)
        return replace(self, ridge=_ridge(view, view.size > _FOLD_SHARE * view.n_rows)).path(moments)

    def for_share(self, share: float) -> Self:
        return replace(self, value=min(self.value * share**-self.rate, _MOST_ALPHA))

    def for_all(self, moments: Moments, sample: Moments) -> Self:
        view = self.view(moments)
        ridge = self.ridge or _ridge(view, view.size > view.n_rows)
        # Half the usual rise: alpha also bounds the real edges that are found, and those do not grow with p.
        alpha = self.for_share(equivalent_share(moments.size, sample.size) ** 0.5).value
        # Among more variables, the columns come sooner to the alpha below which they fill with chance entries, at a
        # cost that grows faster than the square of their number.
        tuned = next(column_sizes(_with_ridge(self.view(sample), ridge), [self.value]))
        most = max(tuned, np.sqrt(_MOST_WORK / view.size))
        return replace(self, value=_least_alpha(_with_ridge(view, ridge), alpha, most), ridge=ridge)

    def rough(self) -> Self:
        return replace(self, tol=FOLD_TOL)

    def imputer(self, moments: Moments) -> Family:
        return graph_under_factors(moments) or self

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        ridge = moments.memo("clime ridge", lambda: _ridge(moments)) if self.ridge is None else self.ridge
        earlier, earlier_refit = start.state if start else (None, None)
        solution = solve(_with_ridge(moments, ridge), self.value, earlier)
        details = {"ridge": ridge, "gap": solution.gap}
        precision = solution.precision
        if not self.refit:
            return Estimate(Explicit(self._repaired(precision, moments), "precision"), details, (solution, None))
        # alpha bounds each regression's gradient in units of its residual variance.
        noise = np.maximum(precision.diagonal(), 1 / moments.variances) ** -0.5
        penalty = min(self.value, _MOST_REFIT * self.formula(moments)) * np.outer(noise, noise)
        refit = solve_glasso(moments.dense, support_penalty(precision != 0, penalty), tol=self.tol, start=earlier_refit)
        return Estimate(as_estimate(refit).matrix, details, (solution, refit))

    def _repaired(self, precision: Array, moments: Moments) -> Any:
        if self.repair is None:
            return sparse.csr_array(precision)
        np.fill_diagonal(precision, np.where(precision.diagonal() > 0, precision.diagonal(), 1 / moments.variances))
        # A true precision matrix has an eigenvalue as small as one over the largest of the covariance.
        typical = np.mean(precision.diagonal() * moments.variances)
        floor = min(0.1, 2 / (np.linalg.norm(moments.standardized.dense) * typical))
        if self.repair == "floor":
            return repaired(precision, "floor", floor * precision.diagonal().min())
        return repaired(sparse.csr_array(precision), self.repair, floor, enough=floor / 20)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "refit": self.refit}


def _with_ridge(moments: Moments, ridge: float) -> Array:
    if not ridge:
        return moments.dense
    values = moments.dense.copy()
    values.flat[:: moments.size + 1] += ridge
    return values


def _least_alpha(values: Array, alpha: float, most: float) -> float:
    """Return `alpha`, or the larger one at which a column has `most` nonzeros on average."""
    alphas = alpha / _PROBE_STEP ** np.arange(int(np.log(alpha / _MOST_ALPHA) / np.log(_PROBE_STEP)), -1, -1)
    sizes = []
    for size in column_sizes(values, alphas):
        sizes.append(size)
        if size > most:
            return float(np.interp(most, sizes[-2:], alphas[: len(sizes)][-2:]))
    return alpha


def _ridge(moments: Moments, needed: bool = False) -> float:
    """Return the ridge for a singular S, or one that is `needed` anyway, and otherwise zero."""
    try:
        needed = needed or Cholesky(moments.standardized.dense).lower.diagonal().min() < _SINGULAR
    except NotDefiniteError:
        needed = True
    return _RIDGE * float(np.median(moments.variances)) if needed else 0.0
