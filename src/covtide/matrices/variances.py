"""Giving a covariance matrix other variances without breaking the near-exact relations among its variables."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.matrices.base import symmetrized

_MOST_STEPS = 6  # Newton's method; two are usual
_RIDGE = 1e-10  # exact copies make the Newton system singular


def with_variances(values: Array, variances: Array, precisions: Array, tolerance: float) -> Array:
    """Return a definite matrix near `values` whose diagonal is `variances`. `precisions` is that of its inverse.

    Rescaling the variables turns c = a + b into another relation, at a Stein loss of about Σ change² × precision.
    While that exceeds `tolerance`, Newton steps move along ΣTΣ with T diagonal, which is the least change in Stein
    loss and leaves directions of little variance alone. Each costs O(p³). Rescaling does the rest.
    """
    scale = np.sqrt(variances)
    values, precisions = values / np.outer(scale, scale), precisions * variances
    for _ in range(_MOST_STEPS):
        diagonal = values.diagonal()
        if np.square(np.sqrt(diagonal) - 1) @ precisions <= tolerance:
            break
        identity = np.eye(len(values))
        steps = np.linalg.solve(values**2 + _RIDGE * identity, 2 * (np.sqrt(diagonal) - diagonal))
        move = identity + values * steps / 2
        values = symmetrized(move @ values @ move.T)
    scale /= np.sqrt(values.diagonal())
    return values * np.outer(scale, scale)
