"""The moments of weighted rows."""

from collections.abc import Callable, Iterator

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, DeviceTable, namespace_of, on_gpu, require_on_device, to_device, to_host
from covtide.matrices.base import symmetrized
from covtide.matrices.products import Vectors, squared_norms
from covtide.moments.base import Moments, lazy
from covtide.moments.columns import Columns, Index, blocks, is_tall, part, read, strips

_DEVICE_CELLS = 2**26  # in one block on a GPU
_MOST_AT_ONCE = 200  # variables of a tall table, whose products cost little more than their variances


class RowMoments(Moments):
    """Moments read from a table, a block of columns at a time. Rows of weight zero cost nothing.

    With missing values, each entry of S averages over the rows that have both its variables, so S may be indefinite.
    `block` then has zeros for them and is scaled to keep the variances, so its products understate the covariances.
    """

    weights: Array

    def __init__(
        self,
        values: Columns,
        weights: Array,
        location: Array | None = None,
        gappy: bool = False,
        variance_inflation: float = 1.0,
        floor: Array | float = 0.0,
    ) -> None:
        self.values, self._location, self._floor = values, location, floor
        self.used = slice(None) if weights.all() else np.flatnonzero(weights)
        self.weights = weights[self.used] / weights.sum()
        self.size, self.n_rows = values.shape[1], float(1 / (self.weights @ self.weights))
        self.variance_inflation, self.indefinite, self.floored = variance_inflation, gappy, bool(np.any(floor))
        shape = len(self.weights), self.size
        self.tall = isinstance(values, np.ndarray) and is_tall(shape) and not (gappy or on_gpu())

    def _cell_strips(self) -> Iterator[tuple[Array, Array]]:
        """Yield the weights and the cells of each strip of the used rows."""
        table = np.asarray(self.values)
        for rows in strips((len(self.weights), self.size)):
            yield self.weights[rows], table[rows if isinstance(self.used, slice) else self.used[rows]]

    def strips(self) -> Iterator[Array]:
        if not self.tall:
            yield self.rows
            return
        for weights, cells in self._cell_strips():
            strip = cells - self.location
            strip *= np.sqrt(weights)[:, None]
            yield strip

    @property
    def has_own_mean(self) -> bool:
        """Whether the rows are centred on their mean, and not on a given location."""
        return self._location is None

    def _cells(self, columns: Index) -> DeviceArray:
        """Return the used rows of some columns, on whichever device holds the table."""
        if isinstance(self.values, DeviceTable):
            return self.values.array[:, columns][self.used].astype(float, copy=False)
        return read(self.values, columns)[self.used]

    def _by_column(self, measure: Callable[[Index], DeviceArray]) -> Array:
        n, p = self.values.shape
        width = max(1, _DEVICE_CELLS // n)
        resident = isinstance(self.values, DeviceTable)
        pieces = [slice(start, start + width) for start in range(0, p, width)] if resident else blocks((n, p))
        return np.concatenate([to_host(measure(piece)) for piece in pieces])

    def _coverage(self, block: DeviceArray) -> DeviceArray:
        """The weight of the observed cells of each column."""
        xp = namespace_of(block)
        return xp.maximum(xp.asarray(self.weights) @ ~xp.isnan(block), 1e-300)

    def _mean(self, columns: Index) -> DeviceArray:
        block = self._cells(columns)
        xp = namespace_of(block)
        if self.indefinite:
            return xp.asarray(self.weights) @ xp.where(xp.isnan(block), 0, block) / self._coverage(block)
        return xp.asarray(self.weights) @ block

    @lazy
    def location(self) -> Array:
        if self._location is not None:
            return self._location
        if self.tall:
            return sum((weights @ cells for weights, cells in self._cell_strips()), np.zeros(self.size))
        return self._by_column(self._mean)

    @lazy
    def variances(self) -> Array:
        if self.tall and self.size <= _MOST_AT_ONCE:
            variances = self._products.diagonal()
        elif self.tall:
            variances = sum((squared_norms(strip.T) for strip in self.strips()), np.zeros(self.size))
        elif len(blocks(self.values.shape)) == 1:
            variances = squared_norms(self.rows.T)
        else:
            variances = self._by_column(lambda columns: squared_norms(self._weighted(columns).T))
        return np.maximum(variances, self._floor + np.finfo(float).tiny)

    def _centred(self, columns: Index) -> DeviceArray:
        block = self._cells(columns)
        is_copy = not isinstance(self.used, slice)
        xp = namespace_of(block)
        return xp.subtract(block, xp.asarray(self.location[columns]), out=block if is_copy else None)

    def deviations(self, columns: Index = slice(None)) -> Array:
        """Return the centred rows, unweighted and with their missing values."""
        return to_host(self._centred(columns))

    def _weighted(self, columns: Index) -> DeviceArray:
        block = self._centred(columns)
        xp = namespace_of(block)
        if self.indefinite:
            block = xp.where(xp.isnan(block), 0, block / xp.sqrt(self._coverage(block)))
        block *= xp.asarray(np.sqrt(self.weights)[:, None])
        return block

    def block(self, columns: Index) -> Array:
        return self.rows[:, columns] if "rows" in vars(self) else to_host(self._weighted(columns))

    def vectors(self, columns: Index = slice(None)) -> Vectors:
        if self.tall:
            return super().vectors(columns)
        xp = namespace_of(cells := to_device(self._cells(columns)).T)
        rows = xp.subtract(cells, to_device(self.location[columns, None]), out=xp.empty(cells.shape))
        roots = to_device(np.sqrt(self.weights))
        rows *= roots
        if not self.indefinite:
            return Vectors(rows)
        missing = xp.isnan(rows)
        xp.copyto(rows, 0.0, where=missing)
        return Vectors(rows, ~missing * roots)

    def part(self, columns: Index) -> "RowMoments":
        table = self.values
        values = DeviceTable(table.array[:, columns]) if isinstance(table, DeviceTable) else part(table, columns)
        floor = self._floor[columns] if isinstance(self._floor, np.ndarray) else self._floor
        location = self.location[columns]
        result = RowMoments(values, self.weights, location, self.indefinite, self.variance_inflation, floor)
        result.used = self.used
        return result

    def tile(self, left: Index, right: Index) -> Array:
        if not (self.indefinite or on_gpu()):
            return super().tile(left, right)
        a = self.vectors(left)
        return to_host(a.products(a if right is left else self.vectors(right)))

    def _dense(self) -> Array:
        if not (self.indefinite or on_gpu()):
            return super()._dense()
        n, p = len(self.weights), self.size
        require_on_device(8 * (1 + self.indefinite) * p * (2 * n + 2 * p), f"The moments of {p:,} variables")
        vectors = self.vectors()
        return to_host(symmetrized(vectors.products(vectors)))
