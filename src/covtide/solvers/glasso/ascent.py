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
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, to_host
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import NotDefiniteError
from covtide.solvers import scans
from covtide.solvers.errors import ConvergenceError, UnboundedError
from covtide.solvers.glasso.acceleration import Acceleration, is_slow
from covtide.solvers.glasso.dual import Dual, Outcome, Sweep, SweepMode
from covtide.solvers.lasso.coefficients import Coefficients

# All are empirical. But for the last, they set the number of sweeps and not the accuracy, which the gap certifies.
_FIRST_LASSO_TOL = (1e-2, 1e-8, 0.0)  # by mode: early sweeps need not solve their lassos exactly
_LASSO_TOL_DECAY = 0.7  # that tolerance falls at least this fast from sweep to sweep,
_LASSO_TOL_SHARE = 3e-3  # and stays below this share of a column's mean squared change
_MAX_RELAXATION = (1.7, 1.3, 1.0)  # by mode: over-relaxation can make W indefinite
_GAP_PER_CHANGE, _MAX_GAP_PER_CHANGE = 0.02, 30.0  # the first guess at gap / squared change, and its limit
_MAX_CHECKED_GAP = 0.3  # a larger gap is unlikely to have e < 1, so it is not computed
_DIAGONAL_SHARE = 0.7  # in the first estimate of the objective: of −Σ log θ_jj, beside Σ log s_jj
LEAST_EIGENVALUE = 1e-8  # of the standardised W; below, it counts as singular


@dataclass(frozen=True)
class StoppingRule:
    """Stop at a gap of `tol`·max(`floor`, |objective|), and of at most `cap`; give up after `max_iter` sweeps."""

    tol: float
    max_iter: int
    floor: float = 1.0
    cap: float = math.inf

    def gap(self, objective: float, log_variances: float) -> float:
        """The objective moves with the units of S, so the standardised one must meet the tolerance as well."""
        return min(self.cap, self.tol * max(self.floor, min(abs(objective), abs(objective - log_variances))))


class Start(NamedTuple):
    """A positive definite guess at W, and a guess at Θ."""

    dual: DeviceArray | None
    precision: sparse.csr_array


class Block(NamedTuple):
    """One problem. `penalty` is a matrix, or one row for all; `diagonal` is that of S plus its penalty."""

    S: Array
    penalty: Array
    diagonal: Array
    stopping: StoppingRule
    start: Start | None


class BlockSolution(NamedTuple):
    """The solution of a `Block`."""

    precision: sparse.csr_array
    dual: DeviceArray
    log_det: float
    objective: float
    gap: float
    n_iter: int


Steps = Generator[Sweep, Outcome, BlockSolution]


class BlockAscent:
    """Solves one block."""

    def __init__(self, block: Block, dual: Dual) -> None:
        self.block, self.dual = block, dual
        self.n_iter = 0

    def steps(self) -> Steps:
        """Try the fastest mode first, and a more conservative one whenever W becomes indefinite."""
        start = self.block.start
        attempts = [(start, SweepMode.FAST)] if start else []
        for guess, mode in [*attempts, (None, SweepMode.FAST), (None, SweepMode.DAMPED)]:
            self._begin(guess)
            try:
                return (yield from self._converge(self.block.stopping, self.block.diagonal, mode))
            except NotDefiniteError:
                continue
        self._begin(None)
        return (yield from self._lower_diagonal())

    def _begin(self, start: Start | None) -> None:
        penalty, diagonal = self.block.penalty, self.block.diagonal
        if start is None:
            self.weight = diagonal**-0.5
            self.feasible_step = self.dual.begin(None, Coefficients.empty(self.block.S.shape))
            return
        coefficients, pivots = Coefficients.of_precision(start.precision, penalty)
        self.weight = np.sqrt(np.minimum(np.maximum(pivots * diagonal, 1), 1e4) / diagonal)
        self.feasible_step = self.dual.begin(start.dual, coefficients)

    def _converge(self, stopping: StoppingRule, diagonal: Array, mode: SweepMode) -> Steps:
        """Sweep until the gap is certified."""
        p, log_variances = len(diagonal), scans.log_sum(diagonal)
        self.dual.set_diagonal(diagonal)
        max_lasso_tol, acceleration = _FIRST_LASSO_TOL[mode], Acceleration(self.dual, _MAX_RELAXATION[mode])
        lasso_tol = max_lasso_tol * min(1.0, 5 * self.feasible_step) ** 3  # tighter where W is near a singular S
        gap_per_change, objective = _GAP_PER_CHANGE, None  # the gap is computed only when it is likely to pass
        changes: list[float] = []
        for _ in range(stopping.max_iter):
            outcome = yield Sweep(self.weight, lasso_tol, acceleration.relaxation, mode)
            self.n_iter += 1
            checkpoint()
            if outcome is None and acceleration.undo_momentum():
                continue
            if outcome is None:
                raise NotDefiniteError
            residual, change = outcome
            # Until Θ has been factorised, its diagonal gives a rough objective.
            rough = p + (1 - _DIAGONAL_SHARE) * log_variances + _DIAGONAL_SHARE * scans.log_sum(residual)
            allowed = stopping.gap(rough if objective is None else objective, log_variances)
            if gap_per_change * change <= min(allowed, _MAX_CHECKED_GAP) or self.n_iter == stopping.max_iter:
                precision = self.dual.precision()
                slack, trace, square = self.dual.gap_terms(precision)
                e = math.sqrt(abs(square))
                gap = max(slack, 0.0) + (max(-e - math.log1p(-e), 0.0) if e < 1 else e * e)
                if e < 1 and gap <= allowed:
                    log_det = self.dual.log_det(precision)
                    objective = p + trace + slack - log_det
                    if gap <= stopping.gap(objective, log_variances):
                        return BlockSolution(precision, self.dual.matrix, log_det, objective, gap, self.n_iter)
                gap_per_change = min(gap / change, _MAX_GAP_PER_CHANGE) if change else 0.0
            self.weight = residual**-0.5
            max_lasso_tol *= _LASSO_TOL_DECAY
            lasso_tol = min(max_lasso_tol, _LASSO_TOL_SHARE * change / p)
            acceleration.advance(change)
            changes.append(change)
            if is_slow(changes, 0.5):  # nearly collinear columns that are updated at once can cycle
                mode = max(mode, SweepMode.DAMPED)
        raise ConvergenceError(
            f"The graphical lasso did not reach its tolerance in {stopping.max_iter} sweeps. "
            "Raise max_iter or tol, or use a larger alpha."
        )

    def _lower_diagonal(self) -> Steps:
        """Solve with a raised diagonal, which makes any S definite, and lower it for as long as W stays so."""
        diagonal, stopping = self.block.diagonal, self.block.stopping
        scale = diagonal**-0.5
        shift, rough = 0.0, StoppingRule(math.inf, stopping.max_iter, cap=0.1)
        self.dual.set_diagonal(diagonal)
        while True:
            least = linalg.eigvalsh(to_host(self.dual.matrix) * scale * scale[:, None], subset_by_index=(0, 0))[0]
            if least > LEAST_EIGENVALUE:
                shift = max(0.0, shift - 0.7 * least)
            elif shift == 0:
                shift = 0.1 - 2 * least
            else:
                raise UnboundedError.of("singular")
            try:
                result = yield from self._converge(
                    rough if shift else stopping, (1 + shift) * diagonal, SweepMode.SEQUENTIAL
                )
            except NotDefiniteError:
                raise UnboundedError.of("singular") from None
            if shift == 0:
                return result
            # The objective falls without bound along any Θ ≻ 0 whose linear part is negative.
            if result.objective + result.log_det < shift * diagonal @ result.precision.diagonal():
                raise UnboundedError.of("indefinite")
