"""Lasso regressions from a Gram matrix G = XᵀX/n: minimise ½ βᵀGβ − bᵀβ + alpha·|β|₁ (scikit-learn's scale).

The solutions are exact on their support. `tol` bounds how far the variables left out may break |b − Gβ| ≤ alpha, on
the scale of correlations. G may be singular, but not indefinite. Nothing here checks its input.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import namespace, on_gpu, require_on_device, to_device, to_host
from covtide.compute.settings import current
from covtide.compute.tasks import ThreadPool
from covtide.matrices.base import entry_rows
from covtide.solvers.checks import as_kernel_array
from covtide.solvers.errors import ConvergenceError
from covtide.solvers.lasso import columns
from covtide.solvers.lasso.coefficients import Coefficients

TOL = 1e-9  # far below sampling error, and above the rounding error of a gradient


def neighborhoods(
    gram: Array,
    alpha: float | Array,
    *,
    start: sparse.csr_array | None = None,
    tol: float = TOL,
    predecessors: bool = False,
) -> sparse.csr_array:
    """Regress each variable on the others; row j of the result holds the coefficients for variable j.

    `alpha` is a number, or a p × p matrix with the penalties of regression j in row j. `start` is the result for
    another penalty or a nearby `gram`, and changes only the time taken. With `predecessors`, each variable is
    regressed only on those before it, so that the result is lower triangular.

    >>> neighborhoods(np.array([[1, 0.5], [0.5, 1]]), 0.1, predecessors=True).toarray()
    array([[0. , 0. ],
           [0.4, 0. ]])
    """
    gram, p = as_kernel_array(gram), len(gram)
    own, variances = np.arange(p), gram.diagonal()
    limit = own if predecessors else np.full_like(own, p)
    weight = np.where(variances > 0, variances, np.inf) ** -0.5
    penalty = as_kernel_array(alpha) if np.ndim(alpha) == 2 else np.full((1, p), alpha, float)
    if start is None:
        sets = Coefficients.empty(gram.shape)
    else:
        rows = entry_rows(start)
        keep = (start.indices < limit[rows]) & np.isfinite(penalty[rows % len(penalty), start.indices])
        keep &= weight[start.indices] > 0
        sets = Coefficients.of(rows[keep], start.indices[keep], start.data[keep], gram.shape)
    solve_into(
        _on_device if on_gpu() else _on_host, (gram, gram, penalty, weight, tol**2 * variances, own, limit), sets
    )
    result = sets.to_csr(p)
    result.sort_indices()
    return result


def lassos(gram: Array, targets: Array, penalty: Array, sets: Coefficients) -> sparse.csr_array:
    """Regress other variables on those of `gram`, starting from `sets`, which is left with the solutions.

    Row j of `targets` holds the covariances of one variable of unit scale with them, and row j of `penalty` its alphas.
    """
    gram, targets, penalty = map(as_kernel_array, (gram, targets, penalty))
    count, p = targets.shape
    beyond = np.full(count, p)
    solve_into(
        _on_host, (gram, targets, penalty, gram.diagonal() ** -0.5, np.full(count, TOL**2), beyond, beyond), sets
    )
    return sets.to_csr(p)


def solve_into(attempt: Callable[[tuple, Coefficients], int], problem: tuple[Array, ...], sets: Coefficients) -> None:
    """Solve into `sets`, and enlarge them until all fits. `problem` is the input arrays of `columns.regress`."""
    while (status := attempt(problem, sets)) == columns.FULL:
        sets.grow(len(problem[0]))
    if status == columns.FAILED:
        raise ConvergenceError("The lasso has no solution, as the Gram matrix is indefinite. Repair it first.")


def on_this_thread(problem: tuple[Array, ...], sets: Coefficients, at: slice = slice(None)) -> int:
    """Solve the regressions `at`, and return their status."""
    gram, targets, penalty, weight, *own = problem
    rest = (array[at] for array in (*own, sets.index, sets.value, sets.count))
    return columns.regress((gram, targets[at], penalty[at] if len(penalty) > 1 else penalty, weight, *rest))


def _on_host(problem: tuple[Array, ...], sets: Coefficients) -> int:
    size = 128 if sets.index.shape[1] <= 256 else 8  # regressions in a call; Ctrl-C is seen between calls
    chunks = [(problem, sets, slice(top, top + size)) for top in range(0, len(sets.count), size)]
    with ThreadPool(current().threads - 1, current()) as pool:
        return min(pool.map(on_this_thread, chunks, current().threads))


def _on_device(problem: tuple[Array, ...], sets: Coefficients) -> int:
    xp, (gram, _, penalty, *rest) = namespace(), problem
    from covtide.solvers.lasso.cuda_columns import BLOCKS, THREADS, argument, regress, scratch

    require_on_device(gram.nbytes + penalty.nbytes, f"The Gram matrix of {len(gram):,} variables")
    blocks, matrix = min(len(gram), BLOCKS), to_device(gram)
    inputs = [matrix, matrix, penalty, *rest]
    state = [to_device(array) for array in (sets.index, sets.value, sets.count)]
    status = xp.empty(len(gram), np.int64)
    space = xp.empty((blocks, len(gram))), *scratch(blocks, sets.index.shape[1])
    regress[blocks, THREADS](*(argument(array) for array in (*map(to_device, inputs), *state, *space, status)))
    sets.index, sets.value, sets.count = map(to_host, state)
    return int(status.min())
