"""The log-determinant of a sparse precision matrix, which also proves it positive definite."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.factorizations import Cholesky, SparseLU
from covtide.solvers import scans
from covtide.solvers.lasso.columns import aligned, factorise_band
from covtide.solvers.panels import PANEL

_HEIGHT = 256  # rows in a panel
_MOST_UNORDERED, _MOST_IN_CACHE = 200, 1500  # variables; empirical, and they change only the cost


def log_det(matrix: sparse.csr_array) -> float:
    """Return log det of a symmetric matrix, or raise `NotDefiniteError`."""
    p = matrix.shape[0]
    if p > _MOST_UNORDERED and matrix.nnz <= 4 * p:  # nearly a forest, so that little fills in
        return SparseLU(matrix).log_det
    # Reordering narrows the band, outside which the factor stays zero.
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True) if p > _MOST_UNORDERED else np.arange(p)
    position, ends, width = scans.envelope(matrix.indices, matrix.indptr, order.astype(np.int64, copy=False))
    if p <= _MOST_IN_CACHE:
        return _in_cache(matrix, position, ends, width)
    return _by_panels(np.repeat(position, np.diff(matrix.indptr)), position[matrix.indices], matrix.data, ends)


def _in_cache(matrix: sparse.csr_array, position: Array, ends: Array, width: int) -> float:
    """Use the solver's own Cholesky. LAPACK is no quicker here, and its threads would spin through the next sweeps.

    Only the band is stored: entry (i, j) lies at i·width + j, even where j is beyond the width.
    """
    p, width = len(ends), (width // PANEL | 1) * PANEL  # an odd number of cache lines a row avoids conflicts
    factor = aligned(p + PANEL + p // width + 2, width)
    cells = factor.reshape(-1)
    scans.scatter_upper(matrix.data, matrix.indices, matrix.indptr, position, width, cells)
    if not factorise_band(factor, ends):
        raise NotDefiniteError
    return -2 * scans.log_sum(cells[: p * (width + 1) : width + 1].copy())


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
