"""Block coordinate ascent on the dual of one graphical lasso: starts, step sizes and the stopping rule.

The dual is: maximise log det W + p, subject to |W − S| ≤ penalty. For a feasible W and any Θ ≻ 0, the duality gap is

    Σ (penalty·|θ| + (s − w)·θ)  +  Σ (μ − log(1 + μ)),   μ the eigenvalues of E = ΘW − I.

With e² = tr(E²) < 1, W is positive definite too, and the second sum is at most −e − log(1 − e). So a gap costs one
product, and only Θ is ever factorised.

The driver yields each sweep that it wants and is sent the outcome, so that a GPU can sweep many problems at once.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
from scipy import linalg, sparse

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, to_host
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import NotDefiniteError, entry_rows
from covtide.solvers.errors import ConvergenceError, UnboundedError
from covtide.solvers.glasso.acceleration import Acceleration
from covtide.solvers.lasso.coefficients import Coefficients


class Pace(IntEnum):
    """Only the safe pace is proven to keep W positive definite: one exact column at a time, not over-relaxed."""

    QUICK = 0
    WARY = 1
    SAFE = 2


class Sweep(NamedTuple):
    """A request to update every column. `weight` is about √θ_jj, and makes `tol` and the change free of units."""

    weight: Array
    tol: float
    relaxation: float
    pace: Pace


Outcome = tuple[Array, float] | None  # the residual variances 1/θ_jj and the squared change; None if W is indefinite


class Dual(Protocol):
    """W, and the regression of each variable on the others under W, on some device."""

    matrix: DeviceArray

    def begin(self, anchor: DeviceArray | None, coefficients: Coefficients) -> float:
        """Set W to S + t(anchor − S) off the diagonal, for the largest feasible t ≤ 1; return t. None is zero."""

    def set_diagonal(self, diagonal: Array) -> None: ...

    def extrapolate(self, previous: DeviceArray, share: float) -> None:
        """Add `share`·(W − previous) to W off the diagonal, within the bounds; `previous` becomes W as it was."""

    def precision(self) -> sparse.csr_array: ...

    def mismatch(self, precision: sparse.csr_array) -> tuple[float, float, float]:
        """Return the first sum of the gap, tr(E) and tr(E²)."""

    def log_det(self, precision: sparse.csr_array) -> float:
        """Return log det Θ, or raise `NotDefiniteError`."""


@dataclass(frozen=True)
class Goal:
    """Stop at a gap of `tol`·max(`floor`, |objective|), and of at most `cap`; give up after `max_iter` sweeps."""

    tol: float
    max_iter: int
    floor: float = 1.0
    cap: float = math.inf

    def gap(self, objective: float, log_units: float) -> float:
        """The objective moves with the units of S, so the standardised one must meet the tolerance as well."""
        return min(self.cap, self.tol * max(self.floor, min(abs(objective), abs(objective - log_units))))


class Start(NamedTuple):
    """A positive definite guess at W, and a guess at Θ."""

    dual: DeviceArray | None
    precision: sparse.csr_array


class Block(NamedTuple):
    """One problem. `penalty` is a matrix, or one row for all; `diagonal` is that of S plus its penalty."""

    S: Array
    penalty: Array
    diagonal: Array
    goal: Goal
    start: Start | None


class Certified(NamedTuple):
    """The solution of a `Block`."""

    precision: sparse.csr_array
    dual: DeviceArray
    log_det: float
    objective: float
    gap: float
    n_iter: int


Steps = Generator[Sweep, Outcome, Certified]


class _Breakdown(Exception):
    """W is not positive definite."""


class Ascent:
    """Solves one block."""

    def __init__(self, block: Block, dual: Dual) -> None:
        self.block, self.dual = block, dual
        self.n_iter = 0

    def steps(self) -> Steps:
        """Try the quickest way first. Each later one assumes less."""
        start = self.block.start
        attempts = [(start, Pace.QUICK)] if start else []
        for guess, pace in [*attempts, (None, Pace.QUICK), (None, Pace.WARY)]:
            self._begin(guess)
            try:
                return (yield from self._converge(self.block.goal, self.block.diagonal, pace))
            except _Breakdown:
                continue
        self._begin(None)
        return (yield from self._lower_diagonal())

    def _begin(self, start: Start | None) -> None:
        penalty, diagonal = self.block.penalty, self.block.diagonal
        shape = len(diagonal), len(diagonal)
        if start is None:
            self.weight = diagonal**-0.5
            self.reach = self.dual.begin(None, Coefficients.empty(shape))
            return
        theta = start.precision
        rows, pivots = entry_rows(theta), theta.diagonal()
        keep = (rows != theta.indices) & np.isfinite(penalty[rows if len(penalty) > 1 else 0, theta.indices])
        rows = rows[keep]
        self.weight = np.sqrt(np.clip(pivots * diagonal, 1, 1e4) / diagonal)
        self.reach = self.dual.begin(
            start.dual, Coefficients.of(rows, theta.indices[keep], -theta.data[keep] / pivots[rows], shape)
        )

    def _converge(self, goal: Goal, diagonal: Array, pace: Pace) -> Steps:
        """Sweep until the gap is certified."""
        p, log_units = len(diagonal), float(np.log(diagonal).sum())
        self.dual.set_diagonal(diagonal)
        loosest, acceleration = (1e-2, 1e-8, 0.0)[pace], Acceleration(self.dual, (1.7, 1.3, 1.0)[pace])
        inner = loosest * min(1.0, 5 * self.reach) ** 3  # the first weights are too small where W is near a singular S
        gap_per_change, objective = 0.02, None  # the gap is computed only when it is likely to pass
        changes: list[float] = []
        for _ in range(goal.max_iter):
            outcome = yield Sweep(self.weight, inner, acceleration.relaxation, pace)
            self.n_iter += 1
            checkpoint()
            if outcome is None and acceleration.retreat():
                continue
            if outcome is None:
                raise _Breakdown
            residual, change = outcome
            # Until Θ has been factorised, its diagonal gives a rough objective.
            rough = p + 0.3 * log_units + 0.7 * float(np.log(residual).sum())
            allowed = goal.gap(rough if objective is None else objective, log_units)
            if gap_per_change * change <= min(allowed, 0.3) or self.n_iter == goal.max_iter:
                precision = self.dual.precision()
                slack, trace, square = self.dual.mismatch(precision)
                e = math.sqrt(abs(square))
                gap = max(slack, 0.0) + (max(-e - math.log1p(-e), 0.0) if e < 1 else e * e)
                if e < 1 and gap <= allowed:
                    try:
                        log_det = self.dual.log_det(precision)
                    except NotDefiniteError:
                        raise _Breakdown from None
                    objective = p + trace + slack - log_det
                    if gap <= goal.gap(objective, log_units):
                        return Certified(precision, self.dual.matrix, log_det, objective, gap, self.n_iter)
                gap_per_change = min(gap / change, 30.0) if change else 0.0
            self.weight = residual**-0.5
            loosest *= 0.7
            inner = min(loosest, 3e-3 * change / p)
            acceleration.advance(change)
            changes.append(change)
            if len(changes) > 8 and change > 0.5 * changes[-9]:  # twins that are updated at once can cycle
                pace = max(pace, Pace.WARY)
        raise ConvergenceError(
            f"The graphical lasso did not reach its tolerance in {goal.max_iter} sweeps. "
            "Raise max_iter or tol, or use a larger alpha."
        )

    def _lower_diagonal(self) -> Steps:
        """Solve with a raised diagonal, which makes any S definite, and lower it for as long as W stays so."""
        diagonal, goal = self.block.diagonal, self.block.goal
        scale = diagonal**-0.5
        shift, rough = 0.0, Goal(math.inf, goal.max_iter, cap=0.1)
        self.dual.set_diagonal(diagonal)
        while True:
            least = linalg.eigvalsh(to_host(self.dual.matrix) * scale * scale[:, None], subset_by_index=(0, 0))[0]
            if least > 1e-8:
                shift = max(0.0, shift - 0.7 * least)
            elif shift == 0:
                shift = 0.1 - 2 * least
            else:
                raise UnboundedError.of("singular")
            try:
                result = yield from self._converge(rough if shift else goal, (1 + shift) * diagonal, Pace.SAFE)
            except _Breakdown:
                raise UnboundedError.of("singular") from None
            if shift == 0:
                return result
            # The objective falls without bound along any Θ ≻ 0 whose linear part is negative.
            if result.objective + result.log_det < shift * diagonal @ result.precision.diagonal():
                raise UnboundedError.of("indefinite")
