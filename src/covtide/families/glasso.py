"""The graphical lasso, and its refit under a reweighted penalty."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.solvers.glasso import Solution, solve

_STEP = 0.65


@dataclass(frozen=True, eq=False, kw_only=True)
class Glasso(Family):
    """Minimise tr(SΘ) − log det Θ + Σ alpha·|θ_jk|. `value` is alpha: a number, or a matrix."""

    penalize_diagonal: bool = False
    refit: bool | str = False  # True, False or "auto"
    tol: float = 1e-8

    name = "glasso"
    setting = "alpha"
    rate = 0.5

    def grid(self, moments: Moments) -> list[float]:
        sizes = np.abs(moments.dense - np.diag(moments.variances))
        top = max(sizes.max(), 1e-3 * moments.variances.min())
        return list(top * _STEP ** np.arange(25))

    def formula(self, moments: Moments) -> float:
        return float(np.median(moments.variances)) * min(0.9, np.sqrt(np.log(moments.size + 1) / moments.n_effective))

    def _solve(self, moments: Moments, alpha: float | Array, start: Solution | None) -> Solution:
        values = moments.dense
        if self.penalize_diagonal:
            values = values + np.diag(np.broadcast_to(self.value, values.shape).diagonal())
        return solve(values, alpha, tol=self.tol, start=start)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        solution = self._solve(moments, self.value, start.state if start else None)
        matrix = Explicit(solution.sparse_precision, "precision", -solution.log_det)
        return Estimate(matrix, {"gap": solution.gap, "n_iter": solution.n_iter}, solution)
