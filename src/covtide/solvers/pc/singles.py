"""The first depth of the PC algorithm on a dense graph, where whole rows of correlations are quicker than lists."""

import numpy as np
from numba import uint64

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.solvers.pc.conditioning import COLLINEAR

_BATCH = 64  # conditions that are passed over together if none of them improves on the best


@kernel
def most_separating(correlations: Array, adjacent: Array, pairs: Array, enough: float) -> Array:
    """Return for each pair the neighbour of either end that leaves the least partial correlation, or -1 for none.

    The first one that leaves a square below `enough` ends the search.
    """
    p, chosen = len(correlations), np.full((len(pairs), 1), -1)
    for at in np.argsort(pairs[:, 1], kind="mergesort"):  # so that each row is fetched from memory once
        i, j = uint64(pairs[at, 0]), uint64(pairs[at, 1])
        both, least = correlations[i, j], 2.0
        for first in range(0, p, _BATCH):
            left, right, found = uint64(first), uint64(min(first + _BATCH, p)), 0
            for c in range(left, right):
                a, b = correlations[i, c], correlations[j, c]
                found += (both - a * b) ** 2 < least * (1 - a * a) * (1 - b * b)
            for c in range(left, right if found else left):
                a, b = correlations[i, c], correlations[j, c]
                if (
                    (both - a * b) ** 2 < least * (1 - a * a) * (1 - b * b)
                    and (adjacent[i, c] or adjacent[j, c])
                    and min(1 - a * a, 1 - b * b) > COLLINEAR
                ):
                    chosen[at, 0], least = c, (both - a * b) ** 2 / ((1 - a * a) * (1 - b * b))
            if least < enough:
                break
    return chosen
