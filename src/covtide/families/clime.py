"""CLIME, and its refit on the graph that it finds."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family, Restores
from covtide.families.glasso import FOLD_TOL, TOL, as_estimate, refit_support
from covtide.families.policy import Policy
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.explicit import Explicit
from covtide.matrices.factorizations import Cholesky
from covtide.matrices.repair import repaired
from covtide.moments.base import Moments
from covtide.solvers.clime.solver import solve

_RIDGE = 0.05  # of a typical variance
_MOST_KEPT = 1.5  # times the alpha of the formula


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
    policy = Policy(from_empty_graph=True, expensive_beyond=200)

    def grid(self, moments: Moments) -> list[float]:
        return (0.6 * 0.78 ** np.arange(36)).tolist()

    def formula(self, moments: Moments) -> float:
        return float(min(0.5, np.sqrt(np.log(moments.size + 1) / moments.n_effective)))

    def path(self, moments: Moments) -> list[Self]:
        if self.is_fixed or self.ridge is not None:
            return super().path(moments)
        # Folds have fewer rows than the whole, and all must solve the same kind of problem.
        view = self.view(moments)
        return replace(self, ridge=_ridge(view, view.size > 0.6 * view.n_rows)).path(moments)

    def for_share(self, share: float) -> Self:
        return replace(self, value=min(self.value * share**-self.rate, 0.9))

    def rough(self) -> Self:
        return replace(self, tol=FOLD_TOL)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        ridge = moments.memo("clime ridge", lambda: _ridge(moments)) if self.ridge is None else self.ridge
        values = moments.dense + ridge * np.eye(moments.size) if ridge else moments.dense
        earlier, earlier_refit = start.state if start else (None, None)
        solution = solve(values, self.value, earlier)
        details = {"ridge": ridge, "gap": solution.gap}
        precision = solution.precision
        if not self.refit:
            matrix = Explicit(self._repaired(precision, moments), "precision")
            return Estimate(matrix, details, (solution, None))
        # alpha bounds each regression's gradient in units of its residual variance.
        noise = np.maximum(precision.diagonal(), 1 / moments.variances) ** -0.5
        # A large alpha can find a clear graph, but what the refit keeps of it must shrink as the rows grow.
        penalty = min(self.value, _MOST_KEPT * self.formula(moments)) * np.outer(noise, noise)
        refit = refit_support(moments.dense, precision != 0, penalty, self.tol, earlier_refit)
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


def _ridge(moments: Moments, needed: bool = False) -> float:
    """Return the ridge for a singular S, or one that is `needed` anyway, and otherwise zero."""
    try:
        needed = needed or Cholesky(moments.standardized.dense).lower.diagonal().min() < 1e-4
    except NotDefiniteError:
        needed = True
    return _RIDGE * float(np.median(moments.variances)) if needed else 0.0
