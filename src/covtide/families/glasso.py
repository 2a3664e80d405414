"""The graphical lasso, and two ways of undoing its shrinkage of real edges."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.solvers.glasso import Solution, solve

TOL = 1e-8  # at 1e-6 about one edge in a hundred is still wrong
FOLD_TOL = 1e-4


def as_estimate(solution: Solution, state: Any = None) -> Estimate:
    matrix = Explicit(solution.sparse_precision, "precision", -solution.log_det)
    return Estimate(matrix, {"gap": solution.gap, "n_iter": solution.n_iter}, state or (solution,))


def refit_support(
    values: Array, support: Array, alpha: float | Array, tol: float = TOL, start: Solution | None = None
) -> Solution:
    """Fit again on a fixed graph. A tenth of the penalty stays, since with none a singular S may have no optimum."""
    penalty = np.where(support, 0.1 * alpha, np.inf)
    np.fill_diagonal(penalty, 0)
    return solve(values, penalty, tol=tol, start=start)


@dataclass(frozen=True, eq=False, kw_only=True)
class Glasso(Family):
    """Minimise tr(SΘ) − log det Θ + Σ alpha·|θ_jk| (Chen, Xu and Wu 2013, eqs. 49 and 63).

    `value` is alpha, a number or a matrix. `refit` is False; "support", to fit again on the graph; or, while alpha is
    being chosen, "try" or "insist", to go on to a `ReweightedGlasso`.
    """

    penalize_diagonal: bool = False
    refit: bool | str = False
    tol: float = TOL

    name = "glasso"
    setting = "alpha"
    rate = 0.5

    def grid(self, moments: Moments) -> list[float]:
        top = _largest_covariance(moments)
        least = 1e-4 * min(top, np.median(moments.variances))
        return (top * 0.65 ** np.arange(np.log(least / top) / np.log(0.65))).tolist()

    def formula(self, moments: Moments) -> float:
        return float(np.median(moments.variances) * min(0.9, np.sqrt(np.log(moments.size + 1) / moments.n_effective)))

    def _values(self, moments: Moments) -> Array:
        """Return S, with any penalty on the diagonal added to it."""
        if not self.penalize_diagonal:
            return moments.dense
        return moments.dense + np.diag(np.broadcast_to(self.value, moments.dense.shape).diagonal())

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        values, alpha = self._values(moments), self.value
        if np.ndim(alpha):
            alpha = np.where(np.eye(moments.size, dtype=bool), 0, alpha)
        solution = solve(values, alpha, tol=self.tol, start=start.state[0] if start else None)
        if self.refit != "support":
            return as_estimate(solution)
        return as_estimate(refit_support(values, solution.precision != 0, alpha, self.tol, solution), (solution,))

    @property
    def provisional(self) -> bool:
        return self.refit == "insist"

    def followers(self, moments: Moments) -> list[Family]:
        if self.refit not in ("try", "insist"):
            return []
        shared = {field.name: getattr(self, field.name) for field in fields(Glasso)}
        return [ReweightedGlasso(**shared | {"value": None, "refit": False}, pilot=self.value)]

    def by_formula(self, moments: Moments) -> Family:
        chosen = replace(self, refit="support") if self.provisional else self
        return Family.by_formula(chosen, moments)

    def for_share(self, share: float) -> Self:
        return replace(super().for_share(share), tol=max(self.tol, FOLD_TOL))

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "refit": self.refit == "support"}


def _largest_covariance(moments: Moments) -> float:
    """Return the least penalty that leaves no edge."""
    return float(max(np.abs(moments.dense - np.diag(moments.variances)).max(), 1e-3 * moments.variances.min()))


@dataclass(frozen=True, eq=False, kw_only=True)
class ReweightedGlasso(Glasso):
    """After a plain fit at `pilot`, twice refit with the penalty on each pair falling as its partial correlation grows.

    Real edges are then barely shrunk, and chance edges meet the whole of `value`, which can be well above the plain
    optimum. These are two steps of the local linear approximation to an exponential penalty.
    """

    pilot: float

    def grid(self, moments: Moments) -> list[float]:
        return (self.pilot * 8 * 0.7 ** np.arange(14)).tolist()

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        values = replace(self, value=self.pilot)._values(moments)
        earlier = [*start.state, None, None] if start else [None] * 3
        key = ("pilot", self.pilot, self.penalize_diagonal, self.tol)
        steps = [moments.memo(key, lambda: solve(values, self.pilot, tol=max(self.tol, 1e-6), start=earlier[0]))]
        for step in (1, 2):
            penalty = self._penalty(steps[-1], moments.n_rows)
            steps.append(solve(values, penalty, tol=self.tol, start=earlier[step] or steps[-1]))
        return as_estimate(steps[-1], steps)

    def _penalty(self, solution: Solution, n_rows: float) -> Array:
        entries = solution.sparse_precision.tocoo()
        scale = np.sqrt(entries.diagonal())
        # The partial correlations, in standard errors.
        strength = np.abs(entries.data) / (scale[entries.row] * scale[entries.col]) * np.sqrt(n_rows)
        penalty = np.full(entries.shape, self.value)
        penalty[entries.row, entries.col] = 0.02 * self.pilot + self.value * np.exp(-strength / 1.4)
        np.fill_diagonal(penalty, 0)
        return penalty

    def for_share(self, share: float) -> Self:
        return replace(super().for_share(share), pilot=self.pilot * share**-self.rate)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "refit": True, "pilot_alpha": self.pilot}


@dataclass(frozen=True, eq=False, kw_only=True)
class SizedGlasso(Glasso):
    """The graphical lasso at whichever alpha gives `value` edges, or the nearest count that any alpha gives."""

    setting = "n_edges"
    reported = ("alpha",)
    rate = 0.0

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        plain = Glasso(penalize_diagonal=self.penalize_diagonal, tol=self.tol)
        high = _largest_covariance(moments)
        least, low, alpha = 1e-6 * high, 0.0, high
        tried = []
        for _ in range(60):
            start = replace(plain, value=alpha)._estimate(moments, start)
            excess = start.matrix.graph().nnz - self.value
            tried.append((abs(excess), alpha))
            low, high = (alpha, high) if excess > 0 else (low, alpha)
            if excess == 0 or alpha < least or low > high * (1 - 1e-7):
                break
            alpha = float(np.sqrt(low * high)) if low else 0.6 * high
        alpha = min(tried)[1]
        estimate = replace(plain, value=alpha, refit=self.refit)._estimate(moments, start)
        return replace(estimate, details=estimate.details | {"alpha": alpha})

    def settings(self) -> dict[str, Any]:
        return {"n_edges": self.value, "refit": self.refit == "support"}
