"""The strongest edges of a graph that is too large to list."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import to_device, to_host
from covtide.matrices.products import Entries, Vectors, concatenate_entries, large_products, paired_products

MOST_LISTED = 2000  # variables whose pairs are all listed, even if none is zero
MOST_EDGES = 1_000_000  # of a dense graph on more variables than that
_PANEL = 2048


class LargestWeights:
    """Keeps the `MOST_EDGES` largest weights that it is given. Those up to `least` are discarded."""

    def __init__(self) -> None:
        self.least, self._count = 0.0, 0
        self._batches: list[Entries] = []

    def add(self, i: Array, j: Array, weights: Array) -> None:
        kept = np.abs(weights) > self.least
        self._batches.append((i[kept], j[kept], weights[kept]))
        self._count += int(kept.sum())
        if self._count > 2 * MOST_EDGES:
            self.entries()

    def entries(self) -> Entries:
        """Return those that are kept, and free the others."""
        i, j, weights = concatenate_entries(self._batches)
        if len(weights) > MOST_EDGES:
            kept = np.argpartition(-np.abs(weights), MOST_EDGES - 1)[:MOST_EDGES]
            i, j, weights = i[kept], j[kept], weights[kept]
            self.least = float(np.abs(weights).min())
        self._batches, self._count = [(i, j, weights)], len(weights)
        return i, j, weights

    def graph(self, size: int) -> sparse.coo_array:
        """Return them as undirected edges, above the diagonal."""
        i, j, weights = self.entries()
        return sparse.coo_array((weights, (np.minimum(i, j), np.maximum(i, j))), shape=(size, size))


def inverse_strips(solve: Callable[[Array], Array], size: int) -> Iterator[tuple[int, Array]]:
    """Yield the inverse of a matrix a few columns at a time, each strip with the position of its first column."""
    width = max(1, 2**22 // size)
    for start in range(0, size, width):
        yield start, solve(np.eye(size, min(width, size - start), -start))


def by_solving(solve: Callable[[Array], Array], size: int) -> sparse.coo_array:
    """Return the strongest partial correlations of any matrix, at the cost of one solve for each variable."""
    strongest, scale = LargestWeights(), np.empty(size)
    for start, strip in inverse_strips(solve, size):
        stop = start + strip.shape[1]
        scale[start:stop] = strip.diagonal(-start) ** -0.5
        weights = strip[:stop] * scale[:stop, None] * -scale[start:stop]
        i, j = np.nonzero(np.triu(np.abs(weights) > strongest.least, 1 - start))
        strongest.add(i, j + start, weights[i, j])
    return strongest.graph(size)


def by_tiles(precision: sparse.csr_array, correction: Array, signs: Array) -> sparse.coo_array:
    """Return the strongest partial correlations of `precision` − GKGᵀ, for a `correction` G and `signs` K."""
    size = len(correction)
    scale = (precision.diagonal() - np.square(correction) @ signs) ** -0.5
    rows = np.ascontiguousarray(correction * scale[:, None])
    strongest, own = LargestWeights(), sparse.triu(precision, 1, format="coo")
    explicit = own.data * scale[own.row] * scale[own.col]
    strongest.add(own.row, own.col, paired_products(rows, rows * signs, own.row, own.col) - explicit)

    # No product exceeds that of the norms. So with the longest rows first, most tiles need not be multiplied at all.
    norms = np.linalg.norm(rows, axis=1)
    order = np.argsort(-norms)
    panels = [order[start : start + _PANEL] for start in range(0, size, _PANEL)]
    for number, right in enumerate(panels):
        b = Vectors(to_device(rows[right] * signs))
        for left in panels[: number + 1]:
            if norms[left[0]] * norms[right[0]] <= strongest.least:
                break
            a = b if left is right and (signs > 0).all() else Vectors(to_device(rows[left]))
            for i, j, weights in large_products(a, b, strongest.least):
                i, j, weights = left[to_host(i)], right[to_host(j)], to_host(weights)
                if len(i):
                    new = (precision[i, j] == 0) & (left is not right or a is b or i < j)
                    strongest.add(i[new], j[new], weights[new])
    return strongest.graph(size)
