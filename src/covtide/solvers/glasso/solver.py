"""The graphical lasso: minimise tr(SΘ) − log det Θ + Σ penalty·|θ_jk|."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, namespace, namespace_of, on_gpu, to_host
from covtide.compute.memory import require
from covtide.compute.tasks import run
from covtide.matrices.factorizations import factorize
from covtide.solvers import scans
from covtide.solvers.checks import as_kernel_array, checked_covariance, checked_penalty, checked_stopping
from covtide.solvers.errors import UnboundedError
from covtide.solvers.glasso import sweeps
from covtide.solvers.glasso.ascent import Block, BlockSolution, Start, StoppingRule
from covtide.solvers.glasso.components import assemble, group_components, submatrix

MAX_ITER = 2000  # sweeps; a safeguard, far above the hundred or so that a hard problem takes
_MOST_UNSPLIT = 64  # variables, which are solved together in less time than splitting them takes
_LARGEST_SPLIT = 0.95  # of the variables in one component; splitting off fewer would not repay a copy of S


@dataclass(frozen=True, eq=False)
class Solution:
    """The solution of a graphical lasso, with the duality gap that certifies it.

    Attributes
    ----------
    precision : ndarray of shape (p, p)
        Θ, with exact zeros. It is formed on first use.
    covariance : ndarray of shape (p, p)
        The inverse of Θ. It is formed on first use.
    sparse_precision : scipy.sparse.csr_array of shape (p, p)
        Θ, exactly symmetric and positive definite.
    log_det : float
        The logarithm of the determinant of Θ.
    objective : float
        The value that was minimised.
    gap : float
        The duality gap: ``objective`` is at most this far above the minimum.
    n_iter : int
        The number of sweeps over the columns, in the connected component that took most.

    See Also
    --------
    covtide.graphical_lasso, covtide.graphical_lasso_path : Return this.

    Examples
    --------
    >>> import covtide as ct
    >>> solution = ct.graphical_lasso([[1, 0.5], [0.5, 1]], 0.1)
    >>> solution.covariance.round(2).tolist(), solution.gap < 1e-5
    ([[1.0, 0.4], [0.4, 1.0]], True)
    """

    sparse_precision: sparse.csr_array
    log_det: float
    objective: float
    gap: float
    n_iter: int
    duals: Sequence[tuple[Array, DeviceArray]] = field(default=(), repr=False)  # W by blocks, for warm starts

    @cached_property
    def precision(self) -> Array:
        """Θ as a dense array, with exact zeros."""
        require(8.0 * self.sparse_precision.shape[0] ** 2, "A dense precision matrix", "Use sparse_precision.")
        return self.sparse_precision.toarray()

    @cached_property
    def covariance(self) -> Array:
        """The inverse of `precision`."""
        return factorize(self.precision).inverse


def graphical_lasso(
    S: ArrayLike, alpha: ArrayLike, *, penalize_diagonal: bool = False, tol: float = 1e-6, max_iter: int = MAX_ITER
) -> Solution:
    """Estimate a sparse precision matrix from a covariance matrix, by the graphical lasso.

    It minimises ``tr(SΘ) − log det Θ + Σ alpha·|θ_jk|`` [1]_. The problem is split into connected components [2]_, and
    each is solved by block coordinate ascent on its dual.

    Parameters
    ----------
    S : array_like of shape (p, p)
        A covariance or correlation matrix. It may be singular.
    alpha : float or array_like of shape (p, p)
        The penalty, in the units of S. A matrix must be symmetric, and ``inf`` in it forces a zero.
    penalize_diagonal : bool, default=False
        Whether the penalty applies to the diagonal too.
    tol : float, default=1e-06
        On return, the duality gap is at most ``tol * max(1, abs(objective))``.
    max_iter : int, default=2000
        The limit on sweeps over the columns.

    Returns
    -------
    Solution
        With ``precision``, ``covariance``, ``sparse_precision``, ``objective``, ``gap`` and ``n_iter``.

    Raises
    ------
    ValueError
        If the input is malformed, or the problem has no minimum.
    ConvergenceError
        If ``max_iter`` sweeps did not reach ``tol``.

    See Also
    --------
    graphical_lasso_path : The same for many penalties.
    covtide.GraphicalLasso : Works from the rows, and chooses the penalty.

    References
    ----------
    .. [1] Friedman, J., Hastie, T. and Tibshirani, R. (2008). Sparse inverse covariance estimation with the graphical
       lasso. Biostatistics 9, 432–441.
    .. [2] Mazumder, R. and Hastie, T. (2012). Exact covariance thresholding into connected components for large-scale
       graphical lasso. Journal of Machine Learning Research 13, 781–794.

    Examples
    --------
    >>> import covtide as ct
    >>> S = [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]]
    >>> ct.graphical_lasso(S, 0.1).precision.round(2)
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
    """Solve the graphical lasso for each of several penalties, each warm-started from the one before.

    See [1]_.

    Parameters
    ----------
    S : array_like of shape (p, p)
        A covariance or correlation matrix. It may be singular.
    alphas : iterable of float or of array_like of shape (p, p)
        The penalties, in the units of S. Decreasing order is fastest. A matrix must be symmetric, and ``inf`` in it
        forces a zero.
    penalize_diagonal : bool, default=False
        Whether the penalty applies to the diagonal too.
    tol : float, default=1e-06
        On return, the duality gap is at most ``tol * max(1, abs(objective))``.
    max_iter : int, default=2000
        The limit on sweeps over the columns.

    Returns
    -------
    list of Solution
        One for each penalty, in the order given.

    Raises
    ------
    ValueError
        If the input is malformed, or a problem has no minimum.
    ConvergenceError
        If ``max_iter`` sweeps did not reach ``tol``.

    See Also
    --------
    graphical_lasso : The same for one penalty.

    References
    ----------
    .. [1] Friedman, J., Hastie, T. and Tibshirani, R. (2008). Sparse inverse covariance estimation with the graphical
       lasso. Biostatistics 9, 432–441.

    Examples
    --------
    >>> import covtide as ct
    >>> S = [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]]
    >>> [fit.sparse_precision.nnz for fit in ct.graphical_lasso_path(S, [0.6, 0.3, 0.01])]
    [3, 7, 7]
    """
    checked_stopping(tol, max_iter)
    matrix = checked_covariance(S)
    penalties = [checked_penalty(alpha, len(matrix)) for alpha in alphas]
    path, last = [], None
    for penalty in penalties:
        on_diagonal = np.broadcast_to(penalty, matrix.shape).diagonal() if penalize_diagonal else 0.0
        last = _solve(_Problem.of(matrix, penalty, on_diagonal), StoppingRule(tol, max_iter), last)
        path.append(Solution(last.sparse_precision, last.log_det, last.objective, last.gap, last.n_iter))
    return path


def solve(
    S: Array, penalty: float | Array, *, tol: float, start: Solution | None = None, max_iter: int = MAX_ITER
) -> Solution:
    """Solve without checking the input. A number penalises off the diagonal only; a matrix applies as given.

    `start` is the solution for any other penalty or S of the same size. It changes only the time taken.
    """
    return _solve(_Problem.of(S, penalty), StoppingRule(tol, max_iter), start)


def solve_many(
    covariances: Sequence[Array],
    penalties: Sequence[float | Array],
    starts: Sequence[Solution | None] | None = None,
    *,
    tol: float,
) -> list[Solution]:
    """Solve independent problems side by side: on the configured workers, or as one stack on a GPU."""
    jobs = list(zip(covariances, penalties, starts or [None] * len(penalties), strict=True))
    if not on_gpu():
        return run(_solve_job, jobs, tol)
    problems = [_Problem.of(S, penalty) for S, penalty, _ in jobs]
    wholes = [np.arange(len(problem.S)) for problem in problems]
    stopping = StoppingRule(tol, MAX_ITER)
    parts = _solve_blocks(
        [x.block(whole, stopping, job[2]) for x, whole, job in zip(problems, wholes, jobs, strict=True)]
    )
    return [x.joined(whole[:0], [whole], [part]) for x, whole, part in zip(problems, wholes, parts, strict=True)]


def _solve_job(job: tuple[Array, float | Array, Solution | None], tol: float) -> Solution:
    return solve(job[0], job[1], tol=tol, start=job[2])


@dataclass(frozen=True)
class _Problem:
    """S and the penalty in the one layout that the kernels are compiled for, and the diagonal of W."""

    S: Array
    penalty: Array
    diagonal: Array

    @classmethod
    def of(cls, S: Array, penalty: float | Array, on_diagonal: float | Array | None = None) -> "_Problem":
        S, is_matrix = as_kernel_array(S), not isinstance(penalty, float) and np.ndim(penalty) > 0
        if on_diagonal is None:
            on_diagonal = np.diagonal(penalty) if is_matrix else 0.0
        diagonal = S.diagonal() + on_diagonal
        if not math.isfinite(scans.log_sum(diagonal)):
            j = int(((diagonal > 0) & (diagonal < np.inf)).argmin())
            raise UnboundedError(
                f"Variable {j} has variance {diagonal[j]:g}, with any penalty on it, so the problem is unbounded. "
                "Every variance must be positive and finite: drop that variable."
            )
        rows = as_kernel_array(penalty) if is_matrix else np.full((1, len(S)), penalty, float)
        return cls(S, rows, diagonal)

    def block(self, members: Array, stopping: StoppingRule, start: Solution | None) -> Block:
        penalty = submatrix(self.penalty, members) if len(self.penalty) > 1 else self.penalty[:, : len(members)].copy()
        diagonal = self.diagonal[members]
        guess = _warm_start(start, members, diagonal) if start else None
        return Block(submatrix(self.S, members), penalty, diagonal, stopping, guess)

    def joined(self, isolated: Array, groups: list[Array], parts: list[BlockSolution]) -> Solution:
        if len(parts) == 1 and not len(isolated):
            part, duals = parts[0], [(groups[0], parts[0].dual)]
            return Solution(part.precision, part.log_det, part.objective, part.gap, part.n_iter, duals)
        free = scans.log_sum(self.diagonal[isolated])
        return Solution(
            assemble(isolated, self.diagonal, groups, [part.precision for part in parts]),
            sum(part.log_det for part in parts) - free,
            sum(part.objective for part in parts) + free + len(isolated),
            float(sum(part.gap for part in parts)),
            max((part.n_iter for part in parts), default=0),
            [(members, part.dual) for members, part in zip(groups, parts, strict=True)],
        )


def _solve(problem: _Problem, stopping: StoppingRule, start: Solution | None) -> Solution:
    """Split into the components of |S| > penalty, between which Θ is zero, and solve each."""
    p = len(problem.S)
    if p <= _MOST_UNSPLIT:
        whole = np.arange(p)
        return problem.joined(whole[:0], [whole], _solve_blocks([problem.block(whole, stopping, start)]))
    labels = scans.components(problem.S, problem.penalty)
    isolated, groups = group_components(labels, 2048 if on_gpu() else 128)
    if groups and max(map(len, groups)) > _LARGEST_SPLIT * p:
        isolated, groups = isolated[:0], [np.arange(p)]
    rules = [replace(stopping, floor=len(members) / p) for members in groups]
    while True:
        parts = _solve_blocks([problem.block(members, own, start) for members, own in zip(groups, rules, strict=True)])
        start = problem.joined(isolated, groups, parts)
        allowed = stopping.gap(start.objective, scans.log_sum(problem.diagonal))
        if start.gap <= allowed:
            return start
        # The objectives of the components have cancelled, so each needs a smaller gap than its own would ask.
        rules = [replace(own, cap=0.5 * allowed * own.floor) for own in rules]


def _solve_blocks(blocks: list[Block]) -> list[BlockSolution]:
    if on_gpu():
        namespace()  # without a GPU, this is the error to give
        from covtide.solvers.glasso import cuda_sweeps

        return cuda_sweeps.solve_blocks(blocks)
    return sweeps.solve_blocks(blocks)


def _warm_start(start: Solution, members: Array, diagonal: Array) -> Start:
    """Return the part of an earlier solution that concerns `members`, with W scaled to the new `diagonal`."""
    theta = start.sparse_precision
    p = theta.shape[0]
    theta = theta if len(members) == p else theta[members][:, members]
    dual = next((dual for variables, dual in start.duals if np.array_equal(variables, members)), None)
    if dual is None:
        position = np.full(p, -1)
        position[members] = np.arange(len(members))
        dual = np.diag(diagonal)
        for variables, earlier in start.duals:
            shared = np.flatnonzero(position[variables] >= 0)
            at = position[variables[shared]]
            dual[np.ix_(at, at)] = submatrix(to_host(earlier), shared)
    ratio = diagonal / to_host(dual.diagonal())
    if abs(ratio - 1).max() > 1e-12:
        scale = namespace_of(dual).asarray(np.sqrt(ratio))
        dual = dual * (scale * scale[:, None])
    return Start(dual, theta)
