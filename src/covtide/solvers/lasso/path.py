"""The neighbourhood regressions for many penalties, in which each task takes its own variables down the whole path."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.tasks import checkpoint, run, workers
from covtide.solvers.checks import as_kernel_array
from covtide.solvers.lasso.coefficients import Coefficients
from covtide.solvers.lasso.solver import TOL, on_this_thread, solve_into

_PART_CELLS = 2**19  # of the Gram matrix in one task; smaller tasks do not repay a thread


def neighborhood_path(gram: Array, alphas: Sequence[float]) -> list[sparse.csr_array]:
    """Return `lasso.neighborhoods` for each of some falling penalties, for a Gram matrix with a positive diagonal."""
    p = len(gram)
    parts = [slice(*ends) for ends in pairwise([*range(0, p, max(16, min(_PART_CELLS // p, -(-p // workers())))), p])]
    found = run(_solve_part, parts, as_kernel_array(gram), alphas, label="Regressing")
    path = []
    for pieces in zip(*found, strict=True):
        values, indices, counts = map(np.concatenate, zip(*pieces, strict=True))
        path.append(sparse.csr_array((values, indices, np.cumsum(np.append(0, counts), dtype=np.int32)), (p, p)))
    return path


def _solve_part(part: slice, gram: Array, alphas: Sequence[float]) -> list[tuple[Array, Array, Array]]:
    p, own = len(gram), np.arange(part.start, part.stop)
    fixed = gram.diagonal() ** -0.5, TOL**2 * gram.diagonal()[part], own, np.full_like(own, p)
    sets, path = Coefficients.empty((len(own), p)), []
    for alpha in alphas:
        checkpoint()
        solve_into(on_this_thread, (gram, gram[part], np.full((1, p), alpha, float), *fixed), sets)
        path.append(_packed(sets.index, sets.value, sets.count))
    return path


@kernel
def _packed(index: Array, value: Array, count: Array) -> tuple[Array, Array, Array]:
    values, indices, at = np.empty(count.sum()), np.empty(count.sum(), np.int32), 0
    for j in range(len(count)):
        for m in range(count[j]):
            values[at], indices[at] = value[j, m], index[j, m]
            at += 1
    return values, indices, count.copy()
