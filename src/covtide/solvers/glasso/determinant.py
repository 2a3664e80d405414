"""The log-determinant of a sparse precision matrix, which also proves it positive definite."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.factorizations import Cholesky, SparseLU
from covtide.solvers.lasso.columns import aligned, factorise_band

_HEIGHT = 256  # rows in a panel
_MOST_UNORDERED, _MOST_IN_CACHE = 200, 1500  # variables; empirical, and they change only the cost


def log_det(matrix: sparse.csr_array) -> float:
    """Return log det of a symmetric matrix, or raise `NotDefiniteError`."""
    p = matrix.shape[0]
    if p > _MOST_UNORDERED and matrix.nnz <= 4 * p:  # nearly a forest, so that little fills in
        return SparseLU(matrix).log_det
    # Reordering narrows the band, outside which the factor stays zero.
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True) if p > _MOST_UNORDERED else np.arange(p)
    position = np.argsort(order)
    rows, columns = np.repeat(position, np.diff(matrix.indptr)), position[matrix.indices]
    ends = np.maximum.accumulate(np.maximum.reduceat(columns, matrix.indptr[:-1])[order]) + 1
    return (_in_cache if p <= _MOST_IN_CACHE else _by_panels)(rows, columns, matrix.data, ends)


def _in_cache(rows: Array, columns: Array, values: Array, ends: Array) -> float:
    """Use the solver's own Cholesky. LAPACK is no quicker here, and its threads would spin through the next sweeps."""
    p = len(ends)
    side = (p // 8 + 1 | 1) * 8
    factor = aligned(side, side)
    factor.reshape(-1)[np.minimum(rows, columns) * side + np.maximum(rows, columns)] = values
    if not factorise_band(factor, ends):
        raise NotDefiniteError
    return -2 * float(np.log(factor.diagonal()[:p]).sum())


def _by_panels(rows: Array, columns: Array, values: Array, ends: Array) -> float:
    """Run Cholesky on a few rows at a time, which frees finished panels and can be interrupted."""
    p, total = len(ends), 0.0
    above: list[Array] = []  # rows of the upper factor, from the current column on
    for top in range(0, p, _HEIGHT):
        checkpoint()
        size = min(_HEIGHT, p - top)
        panel = np.zeros((size, ends[top + size - 1] - top))
        here = np.flatnonzero((top <= rows) & (rows < top + size) & (top <= columns))
        panel[rows[here] - top, columns[here] - top] = values[here]
        for earlier in above:
            update = earlier[:, :size].T @ earlier
            panel[: len(update), : update.shape[1]] -= update
        corner = Cholesky(panel[:, :size])
        total += corner.log_det
        above = [earlier[:, size:] for earlier in above if earlier.shape[1] > size]
        above.append(linalg.lapack.dtrtri(corner.lower.T)[0].T @ panel[:, size:])
    return total
