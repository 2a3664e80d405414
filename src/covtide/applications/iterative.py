"""Linear systems that are known only through their products."""

from collections.abc import Callable

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import Matrix
from covtide.solvers.errors import ConvergenceError

_MOST_STEPS = 5000  # far more than a regularised covariance needs; reaching it is an error
_BATCH_CELLS = 2**19


def conjugate_gradients(product: Callable[[Array], Array], targets: Array, scale: Array, tol: float = 1e-10) -> Array:
    """Solve a positive definite system for each column of `targets`, all columns sharing each product.

    `scale` is a positive vector that stands in for the diagonal of the inverse.
    """
    solution, residual = np.zeros(targets.shape), np.array(targets, dtype=float, order="C")
    direction = residual * scale[:, None]
    size = np.einsum("ij,ij->j", residual, direction)
    enough = tol**2 * size
    for _ in range(_MOST_STEPS):
        checkpoint()
        moving = size > enough
        if not moving.any():
            return solution
        image = product(direction)
        step = np.divide(size, np.einsum("ij,ij->j", direction, image), out=np.zeros(len(size)), where=moving)
        solution += step * direction
        residual -= step * image
        scaled = residual * scale[:, None]
        previous, size = size, np.einsum("ij,ij->j", residual, scaled)
        direction *= np.divide(size, previous, out=np.zeros(len(size)), where=moving)
        direction += scaled
    raise ConvergenceError("The covariance is too ill-conditioned to solve with. Regularise it more strongly.")


def conditional_mean(matrix: Matrix, rows: Array, variances: Array) -> Array:
    """Return centred rows with each gap replaced by its expectation given the rest of its row.

    `variances` need only be of the right size: they take the units out of the iteration.
    """
    gappy = np.flatnonzero(np.isnan(rows).any(axis=1))
    if not len(gappy):
        return rows
    filled = rows.copy()
    for batch in np.array_split(gappy, -(-len(gappy) // max(8, _BATCH_CELLS // rows.shape[1]))):
        filled[batch] = _filled_columns(matrix, np.ascontiguousarray(rows[batch].T), variances).T
    return filled


def _filled_columns(matrix: Matrix, columns: Array, variances: Array) -> Array:
    """Minimise xᵀΣ⁻¹x over the missing cells of each column x."""
    missing = np.isnan(columns)
    columns[missing] = 0
    gradient = matrix.solve(columns) * missing
    return columns - conjugate_gradients(lambda cells: matrix.solve(cells) * missing, gradient, variances, 1e-8)
