"""Labelled rows, taken apart into class means and what varies within the classes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from covtide.compute.arrays import Array
from covtide.data.table import Table
from covtide.matrices.base import Matrix
from covtide.moments.columns import read
from covtide.moments.rows import RowMoments

# Empirical standard deviations for a variable that is constant within classes, and so makes the covariance singular:
_POOLED_JITTER = 1e-3  # in all of them, as a share of its total; small, so that it constant separates the classes
_CLASS_JITTER = 1 / 3  # in one class, as a share of the pooled one; larger, as few rows may agree by chance


@dataclass(frozen=True, eq=False)
class Classes:
    """Rows split into class means and within-class `contrasts`: independent rows of mean zero, one fewer a class."""

    table: Table
    codes: Array
    means: Array
    contrasts: list[Array]

    @property
    def counts(self) -> Array:
        return np.array([len(rows) + 1 for rows in self.contrasts])

    def _within(self, rows: Array, jitter: Array) -> Table:
        """Return contrasts as a table. A variable with no spread in them gets noise, of the scale `jitter`."""
        constant = np.flatnonzero(~(np.fmax.reduce(np.abs(rows)) > 1e-9 * jitter))
        if len(constant):
            rows = rows.copy()
            rows[:, constant] = np.random.default_rng(0).standard_normal((len(rows), len(constant))) * jitter[constant]
        n, gappy = len(rows), bool(np.isnan(rows).any())
        series = replace(
            self.table.series, values=rows, weights=np.ones(n), runs=np.zeros(n, int), centered=True, gappy=gappy
        )
        return Table(series, self.table.layout, np.arange(n), None)

    def separate(self) -> list[Table]:
        """Return a table for each class; for one of fewer than three rows, the pooled one."""
        pooled = self.pooled()
        jitter = _CLASS_JITTER * pooled.series.moments().scale
        return [self._within(rows, jitter) if len(rows) > 1 else pooled for rows in self.contrasts]

    def pooled(self) -> Table:
        """Return the contrasts of all classes as one table."""
        return self._within(np.concatenate(self.contrasts), _POOLED_JITTER * self.table.series.moments().scale)


def split_classes(table: Table, codes: Array, used: Array | slice = slice(None)) -> Classes:
    """Subtract from each row the mean of the earlier ones in its class (Helmert's contrasts).

    Plain residuals sum to zero in each class, so with many variables the held-out ones would be determined by the rest.
    """
    location = table.series.moments().location
    deviations = read(table.series.values)[used] - location
    means, contrasts = [], []
    for code in range(codes.max() + 1):
        rows = deviations[codes[used] == code]
        seen, sums = np.cumsum(~np.isnan(rows), axis=0), np.nancumsum(rows, axis=0)
        means.append(location + sums[-1] / np.maximum(seen[-1], 1))
        earlier = np.where(seen[:-1] > 0, seen[:-1], np.nan)
        contrasts.append((rows[1:] - sums[:-1] / earlier) * np.sqrt(earlier / (earlier + 1)))
    return Classes(table, codes, np.array(means), contrasts)


@dataclass(frozen=True, eq=False)
class ClassOverlapLoss:
    """A loss: how close the linear rule brings the classes, in held-out standard deviations along its directions."""

    means: Array
    counts: Array
    __name__ = "overlap"

    def __call__(self, matrix: Matrix, test: RowMoments, scale: Array) -> float:
        means = self.means - self.means.mean(axis=0)
        directions = matrix.solve(means.T)
        projected = test.rows @ directions
        first, second = np.triu_indices(len(means), 1)

        def between(gram: Array) -> Array:
            return gram[first, first] + gram[second, second] - 2 * gram[first, second]

        # The noise in two sample means lengthens the distance between them by this much.
        bias = matrix.quadratic(test.rows).sum() * (1 / self.counts[first] + 1 / self.counts[second])
        margins = (between(means @ directions) - bias) / np.sqrt(between(projected.T @ projected) + 1e-300)
        return float(special.logsumexp(special.log_ndtr(-margins / 2)) - np.log(len(margins)))
