"""The graphical lasso: minimise tr(SΘ) − log det Θ + Σ penalty·|θ_jk|."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.tasks import run
from covtide.matrices.factorizations import factorize
from covtide.solvers import scans
from covtide.solvers.ascent import Ascent, Certified, Goal, Start
from covtide.solvers.checks import checked_covariance, checked_penalty, checked_stopping
from covtide.solvers.errors import ConvergenceError, UnboundedError
from covtide.solvers.sweeps import Sweeps

__all__ = ["ConvergenceError", "Solution", "graphical_lasso", "graphical_lasso_path", "solve", "solve_many"]

MAX_ITER = 2000
_BUNDLE = 128  # small components are solved together, about this many variables at a time


@dataclass(frozen=True, eq=False)
class Solution:
    """A certified graphical lasso.

    Attributes:
        sparse_precision: Θ in CSR form, exactly symmetric and positive definite.
        log_det: log det Θ.
        objective: The value that was minimised.
        gap: A duality gap: `objective` is at most this far above the minimum.
        n_iter: Sweeps over the columns, in the component that took most.
    """

    sparse_precision: sparse.csr_array
    log_det: float
    objective: float
    gap: float
    n_iter: int
    # What a warm start needs: W by blocks, and the penalty if it was a number.
    duals: Sequence[tuple[Array, Array]] = field(default=(), repr=False)
    alpha: float | None = field(default=None, repr=False)

    @cached_property
    def precision(self) -> Array:
        """Θ as a dense array, with exact zeros."""
        return self.sparse_precision.toarray()

    @cached_property
    def covariance(self) -> Array:
        """The inverse of `precision`."""
        return factorize(self.precision).inverse


def graphical_lasso(
    S: ArrayLike, alpha: ArrayLike, *, penalize_diagonal: bool = False, tol: float = 1e-6, max_iter: int = MAX_ITER
) -> Solution:
    """Estimate a sparse precision matrix Θ by minimising tr(SΘ) − log det Θ + Σ alpha·|θ_jk|.

    Args:
        S: A covariance or correlation matrix, p × p. It may be singular.
        alpha: The penalty, in the units of S: a number, or a symmetric p × p matrix in which `inf` forces a zero.
        penalize_diagonal: Whether the sum includes j = k.
        tol: On return, the duality gap is at most `tol·max(1, |objective|)`.
        max_iter: The limit on sweeps over the columns.

    Returns:
        A `Solution`, with `precision`, `covariance`, `sparse_precision`, `gap` and `n_iter`.

    Raises:
        ValueError: The input is malformed, or the problem has no minimum.
        ConvergenceError: `max_iter` sweeps did not reach `tol`.

    >>> S = [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]]
    >>> graphical_lasso(S, 0.1).precision.round(2)
    array([[ 1.19, -0.48,  0.  ],
           [-0.48,  1.38, -0.48],
           [ 0.  , -0.48,  1.19]])
    """
    return graphical_lasso_path(S, [alpha], penalize_diagonal=penalize_diagonal, tol=tol, max_iter=max_iter)[0]


def graphical_lasso_path(
    S: ArrayLike,
    alphas: Iterable[ArrayLike],
    *,
    penalize_diagonal: bool = False,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
) -> list[Solution]:
    """Return `graphical_lasso(S, alpha)` for each of `alphas`, each started from the last. Falling order is quickest.

    >>> S = [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]]
    >>> [fit.sparse_precision.nnz for fit in graphical_lasso_path(S, [0.6, 0.3, 0.01])]
    [3, 7, 7]
    """
    checked_stopping(tol, max_iter)
    matrix = checked_covariance(S)
    penalties = [checked_penalty(alpha, len(matrix)) for alpha in alphas]
    path, last = [], None
    for penalty in penalties:
        on_diagonal = np.broadcast_to(penalty, matrix.shape).diagonal() if penalize_diagonal else 0.0
        last = _solve(matrix, penalty, matrix.diagonal() + on_diagonal, tol, last, max_iter)
        path.append(replace(last, duals=()))
    return path


def solve(
    S: Array, penalty: float | Array, *, tol: float, start: Solution | None = None, max_iter: int = MAX_ITER
) -> Solution:
    """Solve without checking the input. A number penalises off the diagonal only; a matrix applies as given.

    `start` is the solution for any other penalty or S of the same size. It changes only the time taken.
    """
    if np.ndim(penalty) == 0:
        return _solve(_plain(S), float(penalty), S.diagonal(), tol, start, max_iter)
    return _solve(_plain(S), _plain(penalty), S.diagonal() + np.diagonal(penalty), tol, start, max_iter)


def solve_many(
    covariances: Sequence[Array],
    penalties: Sequence[float | Array],
    starts: Sequence[Solution | None] | None = None,
    *,
    tol: float,
) -> list[Solution]:
    """Solve independent problems side by side."""
    return run(_solve_one, zip(covariances, penalties, starts or [None] * len(penalties), strict=True), tol)


def _solve_one(problem: tuple[Array, float | Array, Solution | None], tol: float) -> Solution:
    return solve(problem[0], problem[1], tol=tol, start=problem[2])


def _plain(matrix: ArrayLike) -> Array:
    """Return the one layout that the kernels are compiled for."""
    return np.require(matrix, float, "CWE")


def _solve(
    S: Array, penalty: float | Array, diagonal: Array, tol: float, start: Solution | None, max_iter: int
) -> Solution:
    """Split into the components of |S| > penalty, between which Θ is zero, and solve each."""
    p, diagonal = len(S), np.array(diagonal, float)
    if not np.all((diagonal > 0) & (diagonal < np.inf)):
        j = int(np.argmin((diagonal > 0) & (diagonal < np.inf)))
        raise UnboundedError(
            f"Variable {j} has variance {diagonal[j]:g}, with its penalty, so the problem is unbounded. "
            "Every variance must be positive and finite: drop that variable."
        )
    alpha = penalty if isinstance(penalty, float) else None
    rows = np.full((1, p), penalty) if isinstance(penalty, float) else penalty
    alone, bundles = _bundles(scans.components(S, rows))
    log_units, free = float(np.log(diagonal).sum()), float(np.log(diagonal[alone]).sum())
    goals = [Goal(tol, floor=len(members) / p) for members in bundles]
    while True:
        jobs = [
            (members, goal, _restrict(start, members, alpha)) for members, goal in zip(bundles, goals, strict=True)
        ]
        parts = [_solve_bundle(job, S, rows, diagonal, max_iter) for job in jobs]
        start = Solution(
            _assemble(alone, diagonal, bundles, parts),
            sum(part.log_det for part in parts) - free,
            sum(part.objective for part in parts) + free + len(alone),
            float(sum(part.gap for part in parts)),
            max((part.n_iter for part in parts), default=0),
            [(members, part.dual) for members, part in zip(bundles, parts, strict=True) if part.dual is not None],
            alpha,
        )
        allowed = Goal(tol).gap(start.objective, log_units)
        if start.gap <= allowed:
            return start
        # The objectives of the components have cancelled, so each needs a smaller gap than its own would ask.
        goals = [replace(goal, cap=0.5 * allowed * goal.floor) for goal in goals]


def _bundles(labels: Array) -> tuple[Array, list[Array]]:
    """Return the isolated variables, and sorted sets of variables that are each made of whole components."""
    sizes = np.bincount(labels, minlength=len(labels))
    size = sizes[labels]
    alone = np.flatnonzero(size == 1)
    if len(labels) <= _BUNDLE:
        return alone, [np.arange(len(labels))[size > 1]] if len(alone) < len(labels) else []
    small = np.cumsum(np.where((sizes > 1) & (sizes < _BUNDLE), sizes, 0))
    bundle = np.where(size < _BUNDLE, -1 - small[labels] // _BUNDLE, labels)
    joined = np.flatnonzero(size > 1)
    order = joined[np.argsort(bundle[joined], kind="stable")]
    return alone, np.split(order, np.flatnonzero(np.diff(bundle[order])) + 1) if len(order) else []


def _restrict(start: Solution | None, members: Array, alpha: float | None) -> Start | None:
    """Return the part of an earlier solution that concerns `members`."""
    if start is None:
        return None
    theta = start.sparse_precision
    p = theta.shape[0]
    theta = theta if len(members) == p else theta[members][:, members]
    # Along a path W − S shrinks with alpha, since its entries on the support are ±alpha.
    follow = min(1.0, alpha / start.alpha) if alpha is not None and start.alpha else 1.0
    if not start.duals:
        return Start(None, theta)
    for variables, dual in start.duals:
        if np.array_equal(variables, members):
            return Start(dual, theta, follow)
    position = np.full(p, -1)
    position[members] = np.arange(len(members))
    whole = np.diag(1 / theta.diagonal())
    for variables, dual in start.duals:
        shared = np.flatnonzero(position[variables] >= 0)
        at = position[variables[shared]]
        whole[np.ix_(at, at)] = _block(dual, shared)
    return Start(whole, theta, follow)


def _block(matrix: Array, members: Array) -> Array:
    return matrix if len(members) == len(matrix) else scans.submatrix(matrix, members)


def _solve_bundle(
    job: tuple[Array, Goal, Start | None], S: Array, penalty: Array, diagonal: Array, max_iter: int
) -> Certified:
    members, goal, start = job
    bounds = _block(penalty, members) if len(penalty) > 1 else penalty[:, : len(members)].copy()
    with closing(Sweeps(_block(S, members), bounds)) as sweeps:
        return Ascent(sweeps, bounds, diagonal[members], max_iter).solve(goal, start)


def _assemble(alone: Array, diagonal: Array, bundles: list[Array], parts: list[Certified]) -> sparse.csr_array:
    p = len(diagonal)
    if bundles and len(bundles[0]) == p:
        return parts[0].precision
    rows, columns, values = [alone], [alone], [1 / diagonal[alone]]
    for members, part in zip(bundles, parts, strict=True):
        rows.append(np.repeat(members, np.diff(part.precision.indptr)))
        columns.append(members[part.precision.indices])
        values.append(part.precision.data)
    where = np.concatenate(rows, dtype=np.int32), np.concatenate(columns, dtype=np.int32)
    return sparse.csr_array((np.concatenate(values), where), (p, p))
