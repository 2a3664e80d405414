"""A stationary autoregression of unit variance for each column of a table with gaps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.matrices.explicit import Explicit
from covtide.moments.columns import blocks, strips

MOST_LAGS = 8  # with a fifth of the cells missing, few stretches are long enough to measure more
_LEAST_GAIN = 1e-3  # the mean share of variance that the last lag must explain
_MOST_REFLECTION = 0.999  # keeps the variance of every innovation positive


@dataclass(frozen=True, eq=False)
class Autoregressions:
    """`filters[m, k, j]` weighs the value k rows back in the standardised innovation of column j, given m rows."""

    filters: Array

    @property
    def order(self) -> int:
        return len(self.filters) - 1

    @classmethod
    def fit(cls, values: Array, seen: Array, ages: Array) -> "Autoregressions":
        """Fit by Burg's method, on the stretches that are wholly `seen`. Each column is shrunk towards the others."""
        p = values.shape[1]
        forward, backward, whole, reflections = values.copy(), values.copy(), seen, []
        for lag in range(1, MOST_LAGS + 1):
            forward, backward = forward[1:], backward[:-1]
            whole = whole[1:] & whole[:-1] & (ages[lag:] >= lag)[:, None]
            if not whole.any():
                break
            forward *= whole
            backward *= whole
            power = np.einsum("tj,tj->j", forward, forward) + np.einsum("tj,tj->j", backward, backward)
            own = 2 * np.einsum("tj,tj->j", forward, backward) / np.where(power > 0, power, 1)
            reflections.append(reflection := _shrunk(own, whole.sum(axis=0)))
            for part in strips(forward.shape):
                ahead, behind = forward[part], backward[part]
                forward[part], backward[part] = ahead - reflection * behind, behind - reflection * ahead
        while reflections and np.mean(reflections[-1] ** 2) < _LEAST_GAIN:
            reflections.pop()
        filters = np.zeros((len(reflections) + 1, len(reflections) + 1, p))
        filters[0, 0] = 1
        for m, reflection in enumerate(reflections, 1):  # Levinson's recursion
            last = filters[m - 1, : m + 1]
            filters[m, : m + 1] = (last - reflection * last[::-1]) / np.sqrt(1 - reflection**2)
        return cls(filters)

    def solve(self, values: Array, ages: Array) -> Array:
        """Multiply each column by the inverse of its correlation matrix over time."""
        result, orders = np.zeros(values.shape), np.minimum(ages, self.order)
        for m, weights in enumerate(self.filters[:-1]):  # the first rows of each run
            rows = np.flatnonzero(orders == m)
            innovations = sum(weights[k] * values[rows - k] for k in range(m + 1))
            for k in range(m + 1):
                result[rows - k] += weights[k] * innovations
        if len(values) > self.order:
            weights, windows = self.filters[-1, ::-1], np.lib.stride_tricks.sliding_window_view
            padded = np.zeros((len(values) + self.order, values.shape[1]))
            padded[self.order : len(values)] = np.einsum("tjk,kj->tj", windows(values, self.order + 1, 0), weights)
            padded[: len(values)][orders < self.order] = 0
            result += np.einsum("tjk,kj->tj", windows(padded, self.order + 1, 0), weights[::-1])
        return result

    def variances(self, missing: Array, ages: Array) -> Array:
        """Return the variance of each missing cell given the rest of its column, and 1 for the other cells."""
        result = np.ones(missing.shape)
        for rows, columns, covariance in self._precisions(missing, ages):
            result[rows, columns] = covariance.diagonal()
        return result

    def covariance_of_rows(self, chosen: Array, ages: Array) -> Callable[[Array], Array]:
        """Return a function that multiplies each column of the `chosen` rows by their covariance given the others."""
        parts = list(self._precisions(np.broadcast_to(chosen[:, None], (len(chosen), self.filters.shape[2])), ages))
        places = np.cumsum(chosen) - 1

        def multiplied(values: Array) -> Array:
            result = np.empty(values.shape)
            for rows, columns, covariance in parts:
                result[places[rows], columns] = covariance.dot(values[places[rows], columns])
            return result

        return multiplied

    def _precisions(self, missing: Array, ages: Array) -> Iterator[tuple[Array, Array, Explicit]]:
        """Yield the missing cells of some columns at a time, and their covariance given the others, as a precision."""
        n, orders = len(missing), np.r_[np.minimum(ages, self.order), np.full(self.order, -1)]
        lags = np.arange(self.order + 1)
        for part in blocks((n * len(lags), missing.shape[1])):
            columns, rows = np.nonzero(missing[:, part].T)
            if not len(rows):
                continue
            # A cell enters the innovations of its own row and of the next few.
            cell, lag = np.nonzero(orders[rows[:, None] + lags] >= lags)
            row, column = rows[cell] + lag, columns[cell]
            root = sparse.csc_array((self.filters[orders[row], lag, column + part.start], (column * n + row, cell)))
            yield rows, columns + part.start, Explicit(sparse.csr_array(root.T @ root), "precision")


def _shrunk(reflections: Array, counts: Array) -> Array:
    """Return the posterior means, under a normal prior whose mean and spread are estimated from all columns."""
    mean = np.clip(np.average(reflections, weights=counts), -_MOST_REFLECTION, _MOST_REFLECTION)
    noise = 1 - mean**2  # over the count, the variance of one estimate
    spread = max((counts @ (reflections - mean) ** 2 - noise * np.count_nonzero(counts)) / counts.sum(), 0)
    shrunk = mean + (reflections - mean) * spread * counts / (spread * counts + noise)
    return np.clip(shrunk, -_MOST_REFLECTION, _MOST_REFLECTION)
