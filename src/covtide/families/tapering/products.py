"""Multiplying a taper by the moments, for its nonzero pairs alone."""

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.families.base import MOST_REPAIRED
from covtide.families.tapering.geometry import Weights
from covtide.moments.base import Moments


def tapered(weights: Weights, moments: Moments) -> sparse.csr_array:
    """Return S ∘ R, in the place of R."""
    matrix, p = weights.matrix, moments.size
    rows = np.repeat(np.arange(p), np.diff(matrix.indptr))
    if p <= MOST_REPAIRED or moments.weights is None:
        matrix.data *= moments.dense[rows, matrix.indices]
    else:
        _multiply(matrix.indptr, matrix.indices, matrix.data, np.ascontiguousarray(moments.block(slice(None)).T))
    return matrix


@kernel
def _multiply(starts: Array, columns: Array, values: Array, series: Array) -> None:
    for i in range(len(starts) - 1):
        for slot in range(starts[i], starts[i + 1]):
            j, total = columns[slot], 0.0
            for t in range(series.shape[1]):
                total += series[i, t] * series[j, t]
            values[slot] *= total
