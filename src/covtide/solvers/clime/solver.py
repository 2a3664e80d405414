"""CLIME (Cai, Liu and Luo 2011): minimise |Θ|₁ subject to |SΘ − I|∞ ≤ alpha, one linear program a column."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint, run
from covtide.solvers.checks import as_kernel_array, checked_covariance
from covtide.solvers.clime.homotopy import solve_columns
from covtide.solvers.errors import ConvergenceError, UnboundedError

_TOLERANCE = 1e-7  # of the constraints, and of a column's relative duality gap
_HUGE = 1e9  # a column that must be this large, in units of 1 / variance, has no solution to working precision
_COUNTED = 128  # columns, which give the mean number of nonzeros to about 5%
_MOST_SPARSE = 0.03  # the share of nonzeros up to which a sparse product is the quicker


@dataclass(frozen=True, eq=False)
class ClimeSolution:
    """The solution of CLIME, with the dual points that certify it.

    Attributes
    ----------
    precision : ndarray of shape (p, p)
        The symmetrised estimate. It may be indefinite.
    objective : float
        The sum of the absolute values of ``columns``.
    alpha : float
        The bound on the entries of SΘ − I.
    columns : scipy.sparse.csr_array of shape (p, p)
        Row j is the minimiser for variable j.
    dual : scipy.sparse.csr_array of shape (p, p)
        Row j is the dual point that certifies it.
    gap : float
        The largest relative duality gap of a column.

    See Also
    --------
    covtide.clime, covtide.clime_path : Return this.

    Examples
    --------
    >>> import covtide as ct
    >>> solution = ct.clime([[1, 0], [0, 1]], 0.25)
    >>> solution.objective, solution.precision.tolist()
    (1.5, [[0.75, 0.0], [0.0, 0.75]])
    """

    alpha: float
    columns: sparse.csr_array
    dual: sparse.csr_array
    gap: float

    @property
    def objective(self) -> float:
        """The sum of the absolute entries of Θ, before it is made symmetric."""
        return float(abs(self.columns.data).sum())

    @property
    def precision(self) -> Array:
        """The estimate, with whichever of θ_jk and θ_kj is smaller in size at both. It may be indefinite."""
        values, entries = self.columns.toarray(), self.columns.tocoo()
        first, second = np.minimum(entries.row, entries.col), np.maximum(entries.row, entries.col)
        upper, lower = values[first, second], values[second, first]
        values[first, second] = values[second, first] = np.where(abs(upper) <= abs(lower), upper, lower)
        return values


def clime(S: ArrayLike, alpha: float, *, ridge: float = 0.0) -> ClimeSolution:
    """Estimate a sparse precision matrix from a covariance matrix, by CLIME.

    It minimises the sum of the absolute entries of Θ, subject to no entry of SΘ − I exceeding alpha in size [1]_. Each
    column is a linear program, which is solved exactly and certified by its dual.

    Parameters
    ----------
    S : array_like of shape (p, p)
        A covariance or correlation matrix.
    alpha : float
        The bound on the entries of SΘ − I. From 1 up, the solution is zero.
    ridge : float, default=0.0
        Added to the diagonal of S. A singular S has no solution at a small alpha without it.

    Returns
    -------
    ClimeSolution
        With ``precision`` (symmetrised, but not made positive definite), ``objective`` and ``gap``.

    Raises
    ------
    ValueError
        If the input is malformed, or no Θ meets the bound.
    ConvergenceError
        If S is so nearly singular that a column cannot be certified.

    See Also
    --------
    clime_path : The same for many bounds.
    covtide.Clime : Works from the rows, and chooses the bound.

    References
    ----------
    .. [1] Cai, T., Liu, W. and Luo, X. (2011). A constrained ℓ1 minimization approach to sparse precision matrix
       estimation. Journal of the American Statistical Association 106, 594–607.

    Examples
    --------
    >>> import covtide as ct
    >>> ct.clime([[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]], 0.1).precision[0].round(4).tolist()
    [1.1333, -0.4667, 0.0]
    """
    return clime_path(S, [alpha], ridge=ridge)[0]


def clime_path(S: ArrayLike, alphas: Iterable[float], *, ridge: float = 0.0) -> list[ClimeSolution]:
    """Solve CLIME for each of several bounds, for little more than the cost of the smallest.

    See [1]_.

    Parameters
    ----------
    S : array_like of shape (p, p)
        A covariance or correlation matrix.
    alphas : iterable of float
        The bounds on the entries of SΘ − I, in any order.
    ridge : float, default=0.0
        Added to the diagonal of S. A singular S has no solution at a small alpha without it.

    Returns
    -------
    list of ClimeSolution
        One for each bound, in the order given.

    Raises
    ------
    ValueError
        If the input is malformed, or no Θ meets some bound.
    ConvergenceError
        If S is so nearly singular that a column cannot be certified.

    See Also
    --------
    clime : The same for one bound.

    References
    ----------
    .. [1] Cai, T., Liu, W. and Luo, X. (2011). A constrained ℓ1 minimization approach to sparse precision matrix
       estimation. Journal of the American Statistical Association 106, 594–607.

    Examples
    --------
    >>> import numpy as np
    >>> import covtide as ct
    >>> [round(solution.objective, 2) for solution in ct.clime_path(np.eye(2), [0.1, 0.5])]
    [1.8, 1.0]
    """
    alphas = list(alphas)
    for name, value in [("ridge", ridge), *(("alpha", alpha) for alpha in alphas)]:
        if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
            raise ValueError(f"{name} must be a finite number, zero or positive; got {value!r}.")
    values = checked_covariance(S)
    require(48 * values.size, f"CLIME on {len(values):,} variables", "Try NeighborhoodSelection.")
    if ridge:
        values = values + ridge * np.eye(len(values))
    solutions, last = {}, None
    for alpha in sorted(set(alphas), reverse=True):
        solutions[alpha] = last = solve(values, float(alpha), last)
    return [solutions[alpha] for alpha in alphas]


def solve(S: Array, alpha: float, start: ClimeSolution | None = None) -> ClimeSolution:
    """Solve for a checked S. `start` saves time if it is the solution for the same S at a larger alpha."""
    p = len(S)
    if start is not None and start.alpha < alpha:
        start = None
    width = int(np.clip(50_000 // p, 32, 128))  # short calls, since Ctrl-C is seen only between them
    parts = [slice(first, min(first + width, p)) for first in range(0, p, width)]
    columns, duals, gaps = zip(*run(_solve_part, parts, S, alpha, start, label="CLIME"), strict=True)
    return ClimeSolution(alpha, sparse.vstack(columns, "csr"), sparse.vstack(duals, "csr"), max(gaps))


def column_sizes(S: Array, alphas: Iterable[float]) -> Iterator[float]:
    """Yield the mean number of nonzeros in a column at each of some falling `alphas`, from evenly spaced columns."""
    variables = np.linspace(0, len(S) - 1, min(_COUNTED, len(S))).astype(np.int64)
    (betas, ys), start = np.zeros((2, len(variables), len(S))), 1.0
    for alpha in alphas:
        checkpoint()
        solve_columns(as_kernel_array(S), variables, start, start := float(alpha), betas, ys)
        yield np.count_nonzero(betas) / len(variables)


def _solve_part(
    part: slice, S: Array, alpha: float, start: ClimeSolution | None
) -> tuple[sparse.csr_array, sparse.csr_array, float]:
    variables = np.arange(part.start, part.stop)
    if start is None:
        betas, ys = np.zeros((2, len(variables), len(S)))
    else:
        betas, ys = start.columns[part].toarray(), start.dual[part].toarray()
    solve_columns(as_kernel_array(S), variables, start.alpha if start else max(1.0, alpha), alpha, betas, ys)
    gaps = _gaps(S, alpha, variables, betas, ys)
    uncertified = np.flatnonzero(~(gaps <= _TOLERANCE))
    for i in uncertified:
        betas[i], ys[i] = _by_simplex(S, alpha, variables[i])
        (gaps[i],) = _gaps(S, alpha, variables[[i]], betas[[i]], ys[[i]])
        if not gaps[i] <= _TOLERANCE:
            raise ConvergenceError(
                f"CLIME could not certify column {variables[i]}, as S is nearly singular. Add a ridge, such as 0.05."
            )
    return sparse.csr_array(betas), sparse.csr_array(ys), float(gaps.max())


def _gaps(S: Array, alpha: float, variables: Array, betas: Array, ys: Array) -> Array:
    """Return each column's relative duality gap, or infinity if it breaks a constraint."""
    own = np.arange(len(variables)), variables
    residuals = _times(betas, S)
    residuals[own] -= 1
    dual_norms = abs(_times(ys, S)).max(axis=1)
    dual_objectives = ys[own] - alpha * abs(ys).sum(axis=1)
    # Any feasible column has a norm of at least its dual objective over |Sy|∞.
    infeasible = dual_objectives * (S.diagonal()[variables] + (dual_norms == 0)) > _HUGE * dual_norms
    if infeasible.any():
        raise _infeasible(alpha, variables[infeasible][0])
    norms = abs(betas).sum(axis=1)
    gaps = abs(norms - dual_objectives / np.maximum(dual_norms, 1)) / np.where(norms > 0, norms, 1)
    return np.where(abs(residuals).max(axis=1) <= alpha + _TOLERANCE, gaps, np.inf)


def _times(rows: Array, S: Array) -> Array:
    """Return rows @ S, without reading the rows of S that only zeros multiply."""
    is_sparse = np.count_nonzero(rows) < _MOST_SPARSE * rows.size
    return (sparse.csr_array(rows) if is_sparse else rows) @ S


def _infeasible(alpha: float, variable: int) -> UnboundedError:
    return UnboundedError(
        f"CLIME is infeasible at alpha={alpha:g} (column {variable}), because S is singular. "
        "Raise alpha, or add a ridge such as 0.05 times the variances, as the Clime estimator does."
    )


def _by_simplex(S: Array, alpha: float, j: int) -> tuple[Array, Array]:
    """Solve with a general solver the rare column on which exact ties or rounding defeat the homotopy."""
    from scipy.optimize import linprog

    unit = abs(S).max() or 1.0
    target, split = np.arange(len(S)) == j, np.hstack([S, -S]) / unit
    precise = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
    bounds = np.r_[alpha + target, alpha - target]
    result = linprog(np.ones(2 * len(S)), np.vstack([split, -split]), bounds, options=precise)
    if result.status == 2:
        raise _infeasible(alpha, j)
    if result.x is None:
        return np.zeros(len(S)), np.zeros(len(S))
    return np.subtract(*np.split(result.x, 2)) / unit, np.subtract(*np.split(result.ineqlin.marginals, 2)) / unit
