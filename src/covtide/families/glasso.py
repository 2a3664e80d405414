"""The graphical lasso, and two ways of undoing its shrinkage of real edges."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import budget
from covtide.families.base import Estimate, Family, Restores
from covtide.families.components import by_components, cluster_labels, component_labels, falls_into_clusters
from covtide.families.factor import Factor, has_strong_factor
from covtide.families.levels import (
    MOST_LEVEL,
    equivalent_share,
    largest_covariance,
    penalty_grid,
    percolation_level,
    universal_threshold,
)
from covtide.families.policy import Policy, nearest_step
from covtide.matrices.base import entry_rows
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.moments.pairs import upper_pairs
from covtide.solvers.glasso.ascent import LEAST_EIGENVALUE
from covtide.solvers.glasso.solver import Solution, solve, solve_many

TOL = 1e-8  # at 1e-6 about one edge in a hundred is still wrong
SAMPLED_TOL = 1e-6  # a penalty from a sample of the variables leaves more edges in doubt than this does
FOLD_TOL = 1e-4  # enough to compare losses
_STEP, _DEPTH = 0.65, 1e-5  # of the grid; it ends near S, and early stopping skips what is not needed
_SUPPORT_SHARE = 0.1  # of alpha, kept in a refit on the graph; with none, a singular S may have no optimum
_SIGNIFICANT = 4.0  # standard errors, which chance gives to one partial correlation in 16,000
_USUAL_SPREAD = 1.5  # the ratio up to which residual deviations differ in an ordinary graph, and share one penalty
_REWEIGHTED_GRID = 8 * 0.7 ** np.arange(14)  # times the pilot's alpha; the best lies well above it
_LIKELY_RATIO = 2.0  # times the plain alpha, where reweighting gains if it does anywhere (empirical)
_DECAY, _LEAST_SHARE = 1.4, 0.02  # standard errors for each e-fold of the penalty; its floor, in pilots (empirical)
_LEAST_PENALTY = 10 * LEAST_EIGENVALUE  # in correlations; between copies it is the least eigenvalue of the estimate
_TYPICAL_ALPHA = 1.5  # standard errors, about where cross-validation puts the plain fit of a sparse graph

# A recipe yields each problem (S, penalty, start), is sent its solution, and returns the estimate.
Steps = Generator[tuple[Array, Any, Solution | None], Solution, Estimate]


def as_estimate(solution: Solution, state: Any = None) -> Estimate:
    matrix = Explicit(solution.sparse_precision, "precision", -solution.log_det)
    return Estimate(matrix, {"gap": solution.gap, "n_iter": solution.n_iter}, state or (solution,))


def support_penalty(support: Array, alpha: float | Array) -> Array:
    """Return the penalty that refits a fixed graph."""
    penalty = np.where(support, _SUPPORT_SHARE * alpha, np.inf)
    np.fill_diagonal(penalty, 0)
    return penalty


def _solve_together(recipes: list[Steps], tol: float) -> list[Estimate]:
    """Run recipes that take equally many steps, solving their problems side by side."""
    solutions: Sequence[Any] = [None] * len(recipes)
    while True:
        problems, estimates = [], []
        for recipe, solution in zip(recipes, solutions, strict=True):
            try:
                problems.append(recipe.send(solution))
            except StopIteration as finished:
                estimates.append(finished.value)
        if estimates:
            return estimates
        values, penalties, starts = zip(*problems, strict=True)
        if len(problems) == 1:
            solutions = [solve(values[0], penalties[0], tol=tol, start=starts[0])]
        else:
            solutions = solve_many(values, penalties, starts, tol=tol)


@dataclass(frozen=True, eq=False, kw_only=True)
class Glasso(Family):
    """Minimise tr(SΘ) − log det Θ + Σ alpha·|θ_jk| (Chen, Xu and Wu 2013, eqs. 49 and 63).

    `value` is alpha, a number or a matrix. `refit` is False; "support", to fit again on the graph; or, while alpha is
    being chosen, "try" or "insist", to go on to a `ReweightedGlasso`.

    If `clustered`, an alpha at which chance would join all the components is solved in clusters of bounded size,
    unless they would cut real edges.
    """

    penalize_diagonal: bool = False
    refit: bool | str = False
    tol: float = TOL
    clustered: bool = False

    name = "glasso"
    restores = Restores.GRAPH
    setting = "alpha"
    policy = Policy(from_empty_graph=True, samples_variables=True)
    rate = 0.5

    def grid(self, moments: Moments) -> list[float]:
        if moments.size <= cutoffs.MOST_DENSE:
            return penalty_grid(moments, largest_covariance(moments), _STEP, _DEPTH)
        level = percolation_level(moments)
        return penalty_grid(moments, np.abs(upper_pairs(moments, level).values).max(initial=level), _STEP, _DEPTH)

    def path(self, moments: Moments) -> list[Self]:
        if self.is_fixed or moments.size <= cutoffs.MOST_DENSE:
            return super().path(moments)
        clustered = falls_into_clusters(self.view(moments))  # all the rows decide this for every fold
        return [replace(recipe, clustered=clustered) for recipe in super().path(moments)]

    def for_all(self, moments: Moments, sample: Moments) -> Self:
        clustered = moments.size > cutoffs.MOST_CUBIC_PER_FOLD
        recipe = self.for_share(equivalent_share(moments.size, sample.size))
        return replace(recipe, clustered=clustered, tol=max(self.tol, SAMPLED_TOL))

    def formula(self, moments: Moments) -> float:
        if moments.size > cutoffs.MOST_DENSE:
            return percolation_level(moments)
        return float(np.median(moments.variances) * min(MOST_LEVEL, universal_threshold(moments)))

    def imputer(self, moments: Moments) -> Family:
        return graph_under_factors(moments) or self

    def likely_step(self, path: Sequence[Self], moments: Moments) -> int | None:
        return nearest_step([recipe.value for recipe in path], _typical_alpha(self.view(moments)))

    @property
    def _first_alpha(self) -> Any:
        return self.value

    def _values(self, moments: Moments) -> Array:
        """Return S, with any penalty on the diagonal added to it."""
        if not self.penalize_diagonal:
            return moments.dense
        return moments.dense + np.diag(np.broadcast_to(self._first_alpha, moments.dense.shape).diagonal())

    def _steps(self, moments: Moments, start: Estimate | None) -> Steps:
        values, alpha = self._values(moments), self.value
        if np.ndim(alpha):
            alpha = np.where(np.eye(moments.size, dtype=bool), 0, alpha)
        solution = yield values, alpha, start.state[0] if start and start.state else None
        if self.refit != "support":
            return as_estimate(solution)
        refitted = yield values, support_penalty(solution.precision != 0, alpha), solution
        return as_estimate(refitted, (solution,))

    def _by_components(self, size: int) -> bool:
        """Whether to find the components from tiles, and never form S."""
        too_large = size > cutoffs.MOST_DENSE or (self.is_fixed and Family.bytes_needed(self, 0, size) > budget())
        return (too_large or self.clustered) and not np.ndim(self.value)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        if self.clustered and not falls_into_clusters(moments):
            return replace(self, clustered=False)._estimate(moments, start)
        if self._by_components(moments.size):
            variances = moments.variances + (self._first_alpha if self.penalize_diagonal else 0.0)
            return by_components(moments, self._labels(moments), self._first_alpha, self._solve, variances)
        return self._solve(moments, start)

    def _labels(self, moments: Moments) -> Array:
        """Return the groups of variables to solve apart."""
        least = min(self.value, self._first_alpha)  # the least penalty on a pair without an edge
        if self.clustered and least < percolation_level(moments):
            return cluster_labels(moments)
        return component_labels(moments, least)

    def _solve(self, moments: Moments, start: Estimate | None = None) -> Estimate:
        return _solve_together([self._steps(moments, start)], self.tol)[0]

    def estimate_together(self, jobs: Sequence[tuple[Self, Moments, Estimate | None]]) -> list[Estimate]:
        if self._by_components(jobs[0][1].size):
            return super().estimate_together(jobs)
        estimates = _solve_together([each._steps(self.view(moments), start) for each, moments, start in jobs], self.tol)
        return [self.in_units(estimate, job[1]) for estimate, job in zip(estimates, jobs, strict=True)]

    @property
    def is_pilot(self) -> bool:
        return self.refit == "insist"

    def next_stages(self, moments: Moments) -> list[Family]:
        if self.refit not in ("try", "insist"):
            return []
        shared = {field.name: getattr(self, field.name) for field in fields(Glasso)}
        return [replace(ReweightedGlasso(**shared, pilot=self.value), value=None, refit=False)]

    def by_formula(self, moments: Moments) -> Family:
        return Family.by_formula(replace(self, refit="support") if self.is_pilot else self, moments)

    def rough(self) -> Self:
        return replace(self, tol=max(self.tol, FOLD_TOL))

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "refit": self.refit == "support"}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        # Each component is checked against the limit once its size is known.
        return 200.0 * size if self._by_components(size) else super().bytes_needed(n_rows, size)


def graph_under_factors(moments: Moments) -> Family | None:
    """Return a quick recipe to impute with, if strong factors would make each step of EM with a graph too slow."""
    recipe = Factor(residual=Glasso(refit="support", clustered=True))
    is_slow = moments.size > cutoffs.MOST_PAIRWISE and has_strong_factor(recipe.view(moments))
    return recipe.by_formula(moments) if is_slow else None


def _typical_alpha(moments: Moments) -> float:
    variance = moments.memo("median variance", lambda: np.median(moments.variances))
    return float(_TYPICAL_ALPHA * variance / np.sqrt(moments.n_effective))


@dataclass(frozen=True, eq=False, kw_only=True)
class ReweightedGlasso(Glasso):
    """After a plain fit at `pilot`, twice refit with the penalty on each pair falling as its partial correlation grows.

    Real edges are then barely shrunk, and false edges get the whole of `value`, which can be well above the plain
    optimum. These are two steps of the local linear approximation to an exponential penalty.

    One near copy drives `pilot` far below the noise, so that the first fit has nearly every edge. With `refit` set to
    "pruned", a second plain fit comes between, at the usual penalty on all but the significant edges.
    """

    pilot: float

    def grid(self, moments: Moments) -> list[float]:
        pilot = _typical_alpha(moments) if self.refit == "pruned" else self.pilot
        return (pilot * _REWEIGHTED_GRID).tolist()

    def next_stages(self, moments: Moments) -> list[Family]:
        at_top = not self.refit and self.value == self.pilot * _REWEIGHTED_GRID[0]
        prunes = at_top and self._has_tiny_pilot(self.view(moments))
        return [replace(self, value=None, refit="pruned")] if prunes else []

    def likely_step(self, path: Sequence[Self], moments: Moments) -> int | None:
        values, typical = [recipe.value for recipe in path], _typical_alpha(self.view(moments))
        if self.refit == "pruned" or values[0] < _LIKELY_RATIO * typical:  # a near copy has driven the pilot down
            return nearest_step(values, _LIKELY_RATIO * typical)
        return nearest_step(values, max(_LIKELY_RATIO * self.pilot, typical))

    def _has_tiny_pilot(self, moments: Moments) -> bool:
        return self.pilot < _typical_alpha(moments) / 2

    @property
    def _first_alpha(self) -> float:
        return self.pilot

    def _steps(self, moments: Moments, start: Estimate | None) -> Steps:
        values = self._values(moments)
        earlier = [*(start.state if start and start.state else ()), None, None, None]
        # Every step of a path starts from the same pilot.
        pilots: list[Solution] = moments.memo(("pilot", self.pilot, self.penalize_diagonal, self.tol), list)
        if not pilots:
            pilots.append((yield values, self.pilot, earlier[0]))
        if self.refit == "pruned" and len(pilots) == 1:
            pilots.append((yield values, self._penalty(pilots[0], moments, prunes=True), None))
        steps = [pilots[self.refit == "pruned"]]
        for step in (1, 2):
            steps.append((yield values, self._penalty(steps[-1], moments), earlier[step] or steps[-1]))
        return as_estimate(steps[-1], steps)

    def _penalty(self, solution: Solution, moments: Moments, prunes: bool = False) -> Array:
        theta, value = solution.sparse_precision, _typical_alpha(moments) if prunes else self.value
        rows, columns = entry_rows(theta), theta.indices
        scale = np.sqrt(theta.data[rows == columns])
        # The partial correlations, in standard errors.
        strength = np.abs(theta.data) / (scale[rows] * scale[columns]) * np.sqrt(moments.n_rows)
        # Beside a near copy the entries of Θ are huge, and a penalty in common units would remove a significant edge.
        residual = np.minimum(_USUAL_SPREAD * np.median(scale) / scale, 1)
        significant, units = strength > _SIGNIFICANT, residual[rows] * residual[columns]
        if prunes:
            strength = strength * significant
        elif self.refit == "pruned" or not self._has_tiny_pilot(moments):
            strength = strength / units  # in a sparse fit, a copy hides the partial correlations of its original
        penalty = np.full(theta.shape, value)
        decayed = _LEAST_SHARE * self.pilot + value * np.exp(-strength / _DECAY)
        least = _LEAST_PENALTY * moments.scale[rows] * moments.scale[columns]
        penalty[rows, columns] = np.maximum(np.where(significant, units, 1) * decayed, least)
        np.fill_diagonal(penalty, 0)
        return penalty

    def for_share(self, share: float) -> Self:
        return replace(super().for_share(share), pilot=self.pilot * share**-self.rate)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "refit": True, "pilot_alpha": self.pilot}


@dataclass(frozen=True, eq=False, kw_only=True)
class SizedGlasso(Family):
    """`plain` at whichever alpha gives `value` edges, or the nearest count that any alpha gives."""

    plain: Glasso

    name = "glasso"
    restores = Restores.GRAPH
    setting = "n_edges"
    reported = ("alpha",)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        high = float(moments.variances.max()) if moments.size > cutoffs.MOST_DENSE else largest_covariance(moments)
        # Step down until there are too many edges, then bisect. The bounds only end a search with no exact answer.
        least, low, alpha, tried = 1e-6 * high, 0.0, high, []
        for _ in range(60):
            start = replace(self.plain, value=alpha, refit=False)._estimate(moments, start)
            excess = start.matrix.graph().nnz - self.value
            tried.append((abs(excess), alpha))
            low, high = (alpha, high) if excess > 0 else (low, alpha)
            if excess == 0 or alpha < least or low > high * (1 - 1e-7):
                break
            alpha = float(np.sqrt(low * high)) if low else 0.7 * high
        alpha = min(tried)[1]
        estimate = replace(self.plain, value=alpha)._estimate(moments, start)
        return replace(estimate, details=estimate.details | {"alpha": alpha})

    def settings(self) -> dict[str, Any]:
        return {"n_edges": self.value, "refit": self.plain.refit == "support"}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return self.plain.bytes_needed(n_rows, size)
