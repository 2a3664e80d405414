"""Lasso regressions from a Gram matrix G = XᵀX/n: minimise ½ βᵀGβ − bᵀβ + alpha·|β|₁ (scikit-learn's scale).

The solutions are exact on their support. `tol` bounds how far the variables left out may break |b − Gβ| ≤ alpha, on
the scale of correlations. G may be singular, but not indefinite. Nothing here checks its input.
"""

from contextlib import closing

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import namespace, on_gpu, require_on_device, to_device, to_host
from covtide.matrices.base import entry_rows
from covtide.solvers.checks import plain
from covtide.solvers.crew import Crew
from covtide.solvers.errors import ConvergenceError
from covtide.solvers.lasso import columns
from covtide.solvers.lasso.coefficients import Coefficients


def neighborhoods(
    gram: Array,
    alpha: float | Array,
    *,
    start: sparse.csr_array | None = None,
    tol: float = 1e-9,
    predecessors: bool = False,
) -> sparse.csr_array:
    """Regress each variable on the others; row j of the result holds the coefficients for variable j.

    Args:
        gram: p × p.
        alpha: A number, or a p × p matrix with the penalties of regression j in row j.
        start: The result for another penalty or a nearby `gram`. It changes only the time taken.
        predecessors: Regress each variable only on those before it, so that the result is lower triangular.

    >>> neighborhoods(np.array([[1, 0.5], [0.5, 1]]), 0.1, predecessors=True).toarray()
    array([[0. , 0. ],
           [0.4, 0. ]])
    """
    gram = plain(gram)
    own = np.arange(len(gram))
    limit = own if predecessors else np.full_like(own, len(gram))
    return _regress(gram, gram, alpha, tol**2 * gram.diagonal(), own, limit, start)


def lasso(gram: Array, b: Array, alpha: float | Array, *, tol: float = 1e-9) -> Array:
    """Return the coefficients of one lasso, with b = Xᵀy/n. `alpha` is a number or one penalty a variable.

    >>> lasso(np.eye(2), np.array([0.5, -0.05]), 0.1)
    array([0.4, 0. ])
    """
    gram, targets = plain(gram), np.array(b, float, ndmin=2)
    everyone = np.array([len(gram)])
    size = np.max((targets * _weights(gram)) ** 2, axis=1)
    return _regress(gram, targets, alpha, tol**2 * size, everyone, everyone, None).toarray()[0]


def _weights(gram: Array) -> Array:
    variances = gram.diagonal()
    return np.where(variances > 0, variances, np.inf) ** -0.5


def _regress(
    gram: Array,
    targets: Array,
    alpha: float | Array,
    tol: Array,
    own: Array,
    limit: Array,
    start: sparse.csr_array | None,
) -> sparse.csr_array:
    p, weight = len(gram), _weights(gram)
    penalty = plain(alpha) if np.ndim(alpha) == 2 else np.full((1, p), alpha, float)
    if start is None:
        sets = Coefficients.empty(targets.shape)
    else:
        rows = entry_rows(start)
        keep = (start.indices < limit[rows]) & np.isfinite(penalty[rows % len(penalty), start.indices])
        keep &= weight[start.indices] > 0
        sets = Coefficients.of(rows[keep], start.indices[keep], start.data[keep], targets.shape)

    attempt = _on_device if on_gpu() else _on_host
    while (status := attempt(gram, targets, penalty, weight, tol, own, limit, sets)) == columns.FULL:
        sets.grow(p)
    if status == columns.FAILED:
        raise ConvergenceError("The lasso has no solution, as the Gram matrix is indefinite. Repair it first.")
    result = sets.to_csr(p)
    result.sort_indices()
    return result


def _on_host(
    gram: Array, targets: Array, penalty: Array, weight: Array, tol: Array, own: Array, limit: Array, sets: Coefficients
) -> int:
    def chunk(at: slice) -> int:
        bound = penalty[at] if len(penalty) > 1 else penalty
        state = sets.index[at], sets.value[at], sets.count[at]
        return columns.regress((gram, targets[at], bound, weight, tol[at], own[at], limit[at], *state))

    size = 128 if sets.index.shape[1] <= 256 else 8  # Ctrl-C is seen between calls
    chunks = [(slice(top, top + size),) for top in range(0, len(targets), size)]
    with closing(Crew(len(chunks))) as crew:
        return min(crew.map(chunk, chunks))


def _on_device(
    gram: Array, targets: Array, penalty: Array, weight: Array, tol: Array, own: Array, limit: Array, sets: Coefficients
) -> int:
    xp = namespace()
    from covtide.solvers.lasso.cuda_columns import BLOCKS, THREADS, argument, regress, scratch

    require_on_device(gram.nbytes + penalty.nbytes, f"The Gram matrix of {len(gram):,} variables")
    blocks, matrix = min(len(targets), BLOCKS), to_device(gram)
    given = [matrix, matrix if targets is gram else targets, penalty, weight, tol, own, limit]
    state = [to_device(array) for array in (sets.index, sets.value, sets.count)]
    status = xp.empty(len(targets), np.int64)
    space = xp.empty((blocks, len(gram))), *scratch(blocks, sets.index.shape[1])
    regress[blocks, THREADS](*(argument(array) for array in (*map(to_device, given), *state, *space, status)))
    sets.index, sets.value, sets.count = map(to_host, state)
    return int(status.min())
