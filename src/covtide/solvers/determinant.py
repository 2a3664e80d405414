"""The log-determinant of a sparse precision matrix, which also proves it positive definite."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from covtide.compute.arrays import Array
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.factorizations import Cholesky, SparseLU
from covtide.solvers.columns import dense_log_det


def log_det(matrix: sparse.csr_array) -> float:
    """Return log det of a symmetric matrix, or raise `NotDefiniteError`."""
    p = matrix.shape[0]
    if p > 200 and matrix.nnz <= 4 * p:  # nearly a forest, so that little fills in
        return SparseLU(matrix).log_det
    if p > 1500:
        return _by_panels(matrix, 256)
    # Not LAPACK, whose threads would go on spinning through the sweeps that follow.
    value = dense_log_det(matrix.toarray())
    if np.isnan(value):
        raise NotDefiniteError
    return float(value)


def _by_panels(matrix: sparse.csr_array, height: int) -> float:
    """Run Cholesky on `height` rows at a time, within the band that reordering leaves, keeping no spent panel."""
    p = matrix.shape[0]
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    matrix = matrix[order]
    rows = np.repeat(np.arange(p), np.diff(matrix.indptr))
    columns = np.argsort(order)[matrix.indices]
    ends = np.maximum.accumulate(np.maximum.reduceat(columns, matrix.indptr[:-1])) + 1
    total = 0.0
    above: list[Array] = []  # rows of the upper factor, from the current column on
    for top in range(0, p, height):
        size = min(height, p - top)
        panel = np.zeros((size, ends[top + size - 1] - top))
        at = np.arange(matrix.indptr[top], matrix.indptr[top + size])
        at = at[columns[at] >= top]
        panel[rows[at] - top, columns[at] - top] = matrix.data[at]
        for earlier in above:
            update = earlier[:, :size].T @ earlier
            panel[: len(update), : update.shape[1]] -= update
        corner = Cholesky(panel[:, :size])
        total += corner.log_det
        inverse = linalg.lapack.dtrtri(corner.lower.T)[0].T
        above = [earlier[:, size:] for earlier in above if earlier.shape[1] > size]
        above.append(inverse @ panel[:, size:])
    return total
