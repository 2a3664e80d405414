"""Making an indefinite matrix definite."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.matrices.base import symmetrized


def floor_eigenvalues(values: Array, floor: float) -> Array:
    """Raise every eigenvalue below `floor` to it (Chen, Xu and Wu 2013, eq. 32)."""
    eigenvalues, vectors = np.linalg.eigh(values)
    low = eigenvalues < floor
    return symmetrized(values + (vectors[:, low] * (floor - eigenvalues[low])) @ vectors[:, low].T)


def keep_variances(values: Array, floor: float) -> Array:
    """Floor the eigenvalues of the correlation matrix, then restore the variances. Zeros fill in."""
    scale = np.sqrt(values.diagonal())
    repaired = floor_eigenvalues(values / np.outer(scale, scale), floor)
    scale = scale / np.sqrt(repaired.diagonal())
    return repaired * np.outer(scale, scale)
