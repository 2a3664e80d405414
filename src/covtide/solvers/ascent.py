"""Block coordinate ascent on the dual of one graphical lasso: starts, step sizes and the stopping rule.

The dual is: maximise log det W + p, subject to |W − S| ≤ penalty. For a feasible W and any Θ ≻ 0, the duality gap is

    Σ (penalty·|θ| + (s − w)·θ)  +  Σ (μ − log(1 + μ)),   μ the eigenvalues of E = ΘW − I.

With e² = tr(E²) < 1, W is positive definite too, and the second sum is at most −e − log(1 − e). So a gap costs one
sparse product, and only Θ is ever factorised.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from covtide.compute.arrays import Array
from covtide.matrices.base import NotDefiniteError
from covtide.solvers.coefficients import Coefficients
from covtide.solvers.errors import ConvergenceError, UnboundedError
from covtide.solvers.sweeps import Sweeps

T = dict(inner=3e-3, first=1e-2, w0=1.3, optimism=0.5, trace=False, fixed=None, cap=1.7,bold=True)


@dataclass(frozen=True)
class Goal:
    """Stop at a gap of `tol`·max(`floor`, |objective|), and of at most `cap`."""

    tol: float
    floor: float = 1.0
    cap: float = math.inf

    def gap(self, objective: float, log_units: float) -> float:
        """The objective moves with the units of S, so the standardised one must meet the tolerance as well."""
        return min(self.cap, self.tol * max(self.floor, min(abs(objective), abs(objective - log_units))))


@dataclass(frozen=True)
class Start:
    """A positive definite guess at W (or None), how far to follow it from S, and a guess at Θ."""

    dual: Array | None
    precision: sparse.csr_array
    follow: float = 1.0


@dataclass(frozen=True)
class Certified:
    """The solution of one block."""

    precision: sparse.csr_array
    dual: Array | None
    log_det: float
    objective: float
    gap: float
    n_iter: int


class _Breakdown(Exception):
    """W is not positive definite."""


class Ascent:
    """Solves one problem; `diagonal` is that of W, which is the diagonal of S plus its penalty."""

    def __init__(self, sweeps: Sweeps, penalty: Array, diagonal: Array, max_iter: int) -> None:
        self.sweeps, self.penalty, self.diagonal, self.max_iter = sweeps, penalty, diagonal, max_iter
        self.n_iter = 0

    def solve(self, goal: Goal, start: Start | None) -> Certified:
        """Try the quickest start first. Each later one assumes less."""
        p = len(self.diagonal)
        origin = np.zeros((1, p))
        anchors = [origin] if start is None or start.dual is None else [start.dual, origin]
        for anchor in anchors:
            feasible = self.sweeps.reach(anchor)
            bold = [start.follow] if start and anchor is not origin and T['bold'] and start.follow > 1.001 * feasible else []
            for t in [*bold, feasible]:
                self._begin(anchor, t, start)
                try:
                    return self._converge(goal, self.diagonal, careful=False)
                except _Breakdown:
                    T["brk"] = T.get("brk", 0) + 1
                    continue
        self._begin(origin, feasible, None)
        return self._lower_diagonal(goal)

    def _begin(self, anchor: Array, t: float, start: Start | None) -> None:
        p = len(self.diagonal)
        if start is None:
            self.weight = self.diagonal**-0.5
            self.sweeps.begin(anchor, t, Coefficients.empty((p, p)))
            return
        theta = start.precision
        rows, pivots = np.repeat(np.arange(p), np.diff(theta.indptr)), theta.diagonal()
        keep = rows != theta.indices
        keep &= np.isfinite(self.penalty[rows if len(self.penalty) > 1 else 0, theta.indices])
        rows = rows[keep]
        self.weight = np.sqrt(np.clip(pivots * self.diagonal, 1, 1e4) / self.diagonal)
        self.sweeps.begin(anchor, t, Coefficients.of(rows, theta.indices[keep], -theta.data[keep] / pivots[rows], (p, p)))

    def _converge(self, goal: Goal, diagonal: Array, careful: bool) -> Certified:
        """Sweep until the gap is certified."""
        p, log_units = len(diagonal), float(np.log(diagonal).sum())
        self.sweeps.set_diagonal(diagonal)
        inner = 0.0 if careful else T["first"]
        relaxation, previous, gap_per_change, objective = 1.0, math.inf, T["optimism"] * 0.1, None
        for sweep in range(self.max_iter):
            outcome = self.sweeps.sweep(self.weight, inner, relaxation, careful)
            self.n_iter += 1
            if outcome is None:
                raise _Breakdown
            residual, change = outcome
            self.weight = residual**-0.5
            # Until Θ has been factorised, its diagonal gives a rough objective.
            rough = p + 0.3 * log_units + 0.7 * float(np.log(residual).sum())
            allowed = goal.gap(rough if objective is None else objective, log_units)
            if T["trace"]:
                a, b, c = self.sweeps.mismatch(self.sweeps.precision())
                print(f"{sweep} w={relaxation:.2f} change={change:.2e} slack={a:.2e} e2/2={c/2:.2e} allowed={allowed:.1e} k={self.sweeps.coefficients.count.mean():.1f}")
            if gap_per_change * change <= min(allowed, 0.3):
                precision = self.sweeps.precision()
                slack, trace, square = self.sweeps.mismatch(precision)
                e = math.sqrt(abs(square))
                gap = max(slack, 0.0) + (max(-e - math.log1p(-e), 0.0) if e < 1 else square)
                if e < 1 and gap <= allowed:
                    try:
                        log_det = self.sweeps.log_det(precision)
                    except NotDefiniteError:
                        raise _Breakdown from None
                    objective = p + trace + slack - log_det
                    if gap <= goal.gap(objective, log_units):
                        return Certified(precision, self.sweeps.host_dual(), log_det, objective, gap, self.n_iter)
                gap_per_change = 0.7 * gap / change if change else 0.0
            if not careful:
                inner = min(0.7 * inner, T["inner"] * change / p)
                relaxation = T["fixed"] or _relax(relaxation, change / previous if previous else 0.0, sweep)
            previous = change
        raise ConvergenceError(
            f"The graphical lasso did not reach its tolerance in {self.max_iter} sweeps. "
            "Raise max_iter or tol, or use a larger alpha."
        )

    def _lower_diagonal(self, goal: Goal) -> Certified:
        """Solve with a raised diagonal, which makes any S definite, and lower it for as long as W stays so."""
        scale = self.diagonal**-0.5
        shift, rough = 0.0, Goal(math.inf, cap=0.1)
        self.sweeps.set_diagonal(self.diagonal)
        while True:
            least = linalg.eigvalsh(self.sweeps.host_dual() * scale * scale[:, None], subset_by_index=(0, 0))[0]
            if least > 1e-9:
                shift = max(0.0, shift - 0.7 * least)
            elif shift == 0:
                shift = 0.1 - 2 * least
            else:
                raise _unbounded("singular")
            try:
                result = self._converge(rough if shift else goal, (1 + shift) * self.diagonal, careful=True)
            except _Breakdown:
                raise _unbounded("singular") from None
            if shift == 0:
                return result
            # The objective falls without bound along any Θ ≻ 0 whose linear part is negative.
            if result.objective + result.log_det < shift * self.diagonal @ result.precision.diagonal():
                raise _unbounded("indefinite")


def _relax(relaxation: float, ratio: float, sweep: int) -> float:
    """Return the next over-relaxation, from the `ratio` of the last two squared changes (Young's formula)."""
    if sweep == 0:
        return T["w0"]
    rate = math.sqrt(ratio)
    if sweep < 2 or rate >= 1 or rate <= relaxation - 1:
        return relaxation
    jacobi = (rate + relaxation - 1) ** 2 / (rate * relaxation**2)
    best = 2 / (1 + math.sqrt(max(1 - jacobi, 0.0)))
    return min(relaxation + 0.5 * (best - relaxation), T["cap"])


def _unbounded(kind: str) -> UnboundedError:
    return UnboundedError(
        f"S is {kind} and no positive definite matrix lies within alpha of it, so the problem is unbounded. "
        "Use a larger alpha, or repair S first."
    )
