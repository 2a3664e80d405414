"""Making an indefinite matrix definite."""

from typing import Any

import numpy as np
from scipy import sparse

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


def repaired(values: Any, method: str | None, floor: float = 0.05) -> Any:
    """Repair a symmetric array or CSR array."""
    if method is None:
        return values
    dense = values.toarray() if sparse.issparse(values) else values
    if method == "floor":
        return floor_eigenvalues(dense, floor)
    scale = np.sqrt(dense.diagonal())
    lowest = np.linalg.eigvalsh(dense / np.outer(scale, scale))[0]
    if lowest >= floor / 4:
        return values
    result = dense * ((1 - floor) / (1 - lowest))
    np.fill_diagonal(result, dense.diagonal())
    return sparse.csr_array(result) if sparse.issparse(values) else result
