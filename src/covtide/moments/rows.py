"""The moments of weighted rows."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.matrices.base import symmetrized
from covtide.moments.base import Moments, lazy
from covtide.moments.columns import Columns, Index, blocks, read


class RowMoments(Moments):
    """Moments read from a table, a block of columns at a time. Rows of weight zero cost nothing.

    With gaps, each entry of S averages over the rows that have both its variables, so S may be indefinite; and
    `block` has zeros in the gaps and is scaled to keep the variances, so its products understate the covariances.
    """

    weights: Array

    def __init__(
        self,
        values: Columns,
        weights: Array,
        location: Array | None = None,
        gappy: bool = False,
        memory: float = 1.0,
        floor: Array | float = 0.0,
    ) -> None:
        self.values, self._location, self._floor = values, location, floor
        self.used = slice(None) if weights.all() else np.flatnonzero(weights)
        self.weights = weights[self.used] / weights.sum()
        self.size, self.n_rows = values.shape[1], float(1 / (self.weights @ self.weights))
        self.memory, self.indefinite = memory, gappy

    def _coverage(self, block: Array) -> Array:
        """The weight of the observed cells of each column."""
        return np.maximum(self.weights @ ~np.isnan(block), 1e-300)

    def _mean(self, block: Array) -> Array:
        if self.indefinite:
            return self.weights @ np.where(np.isnan(block), 0, block) / self._coverage(block)
        return self.weights @ block

    @lazy
    def location(self) -> Array:  # type: ignore[override]
        if self._location is not None:
            return self._location
        return np.concatenate([self._mean(read(self.values, part)[self.used]) for part in blocks(self.values.shape)])

    @lazy
    def variances(self) -> Array:  # type: ignore[override]
        parts = blocks(self.values.shape)
        pieces = [self.rows] if len(parts) == 1 else map(self.block, parts)
        variances = np.concatenate([np.einsum("ij,ij->j", piece, piece) for piece in pieces])
        return np.maximum(variances, self._floor + np.finfo(float).tiny)

    def deviations(self, columns: Index = slice(None)) -> Array:
        """Return the centred rows, unweighted and with their gaps."""
        return read(self.values, columns)[self.used] - self.location[columns]

    def block(self, columns: Index) -> Array:
        if "rows" in vars(self):
            return self.rows[:, columns]
        block = self.deviations(columns)
        if self.indefinite:
            block = np.where(np.isnan(block), 0, block / np.sqrt(self._coverage(block)))
        block *= np.sqrt(self.weights)[:, None]
        return block

    def tile(self, left: Index, right: Index) -> Array:
        if not self.indefinite:
            return super().tile(left, right)
        a, b = self.deviations(left), self.deviations(right)
        weights = self.weights[:, None]
        shared = (~np.isnan(a) * weights).T @ ~np.isnan(b)
        return (np.nan_to_num(a) * weights).T @ np.nan_to_num(b) / np.maximum(shared, 1e-300)

    def _dense(self) -> Array:
        return symmetrized(self.tile(slice(None), slice(None))) if self.indefinite else super()._dense()
