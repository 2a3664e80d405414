"""Linear systems that are known only through their products."""

from collections.abc import Callable

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import NotDefiniteError

_MOST_STEPS = 5000  # far more than a regularised covariance needs; reaching it is an error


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
    raise NotDefiniteError("The covariance is too ill-conditioned to solve with. Regularise it more strongly.")
