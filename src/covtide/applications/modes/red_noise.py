"""The null hypothesis for the modes of a field: noise whose correlation depends on distance alone (Dommenget 2007)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import pdist, squareform

from covtide.compute.arrays import Array
from covtide.data.geography import unit_vectors
from covtide.data.layout import Layout

_MOST_CELLS = 200  # whose 20,000 pairs give three parameters and the leading eigenvalues closely enough
_BINS, _LENGTHS = 40, 60  # of distances, and correlation lengths tried: both far finer than three parameters need
_POWERS = (1.0, 1.5, 2.0)  # of distance in the exponent, from an exponential to a Gaussian
_LONGEST = 0.5  # of the field's extent; correlation that reaches further is a mode of the whole field


def places_of(layout: Layout) -> Array | None:
    """Return the place of each kept variable: on the unit sphere, else in steps along a grid. A table has none."""
    grid, sphere = layout.grid, layout.sphere()
    if sphere is not None and np.isfinite(sphere).all():
        return unit_vectors(*sphere.T)
    if grid is None or len(grid.dims) < 2:
        return None
    return np.column_stack(np.unravel_index(grid.cells[layout.kept], grid.shape))


@dataclass(frozen=True, eq=False)
class RedNoise:
    """Some `columns` of the data, and the distance of each pair; infinite between fields, or without places."""

    columns: Array
    distances: Array

    @classmethod
    def of(cls, layouts: list[Layout]) -> Self | None:
        """Return the null for fields side by side, or None if no variable has a place."""
        starts = np.cumsum([0, *(len(layout.kept) for layout in layouts)])
        columns = np.sort(np.random.default_rng(0).permutation(starts[-1])[:_MOST_CELLS])
        distances = np.full((len(columns), len(columns)), np.inf)
        ends = np.searchsorted(columns, starts)
        for layout, start, first, last in zip(layouts, starts, ends, ends[1:], strict=False):
            if last - first > 1 and (places := places_of(layout)) is not None:
                own = pdist(places[columns[first:last] - start])
                distances[first:last, first:last] = squareform(own / (own.max() or 1))
        pairs = squareform(distances, checks=False)
        return cls(columns, pairs) if np.isfinite(pairs).any() else None

    def eigenvalues(self, rows: Array, variances: Array) -> Array:
        """Return the falling eigenvalues of red noise with these `variances`, fitted to centred `rows` of `columns`."""
        correlations, deviations = self._fitted(rows), np.sqrt(variances[self.columns])
        p, m = len(variances), len(self.columns)
        # Each sampled cell stands for its share of all the others (Nyström's method).
        matrix = squareform(correlations * (p - 1) / (m - 1)) + np.eye(m)
        values = np.maximum(np.linalg.eigvalsh(matrix * np.outer(deviations, deviations)), 0)
        rest = np.delete(variances, self.columns)
        rest = rest * max(variances.sum() - values.sum(), 0) / (rest.sum() or 1)
        return np.sort(np.r_[values, rest])[::-1]

    def sums_of_squares(self, rows: Array, patterns: Array) -> Array:
        """Return the sum of squares that red noise fitted to centred `rows` of `columns` has along each pattern."""
        scaled = patterns * np.linalg.norm(rows, axis=0)[:, None]
        return np.einsum("ij,ij->j", scaled, squareform(self._fitted(rows)) @ scaled + scaled)

    def _fitted(self, rows: Array) -> Array:
        """Return c·exp(−(distance/length)^power) for each pair, fitted by least squares to their covariances."""
        gram, scale = rows.T @ rows, np.linalg.norm(rows, axis=0)
        covariances, products = (squareform(each, checks=False) for each in (gram, np.outer(scale, scale)))
        near = np.isfinite(self.distances)
        distances, products, covariances = self.distances[near], products[near], covariances[near]
        shortest = distances[distances > 0].min(initial=_LONGEST)
        bins = (np.log(np.maximum(distances, shortest) / shortest) / -np.log(shortest) * _BINS).astype(int)
        weights, sums = np.bincount(bins, products**2), np.bincount(bins, products * covariances)
        centres = np.bincount(bins, distances) / np.maximum(np.bincount(bins), 1)
        lengths, powers = map(np.ravel, np.meshgrid(np.geomspace(shortest / 2, _LONGEST, _LENGTHS), _POWERS))
        shapes = np.exp(-((centres / lengths[:, None]) ** powers[:, None]))
        cross, square = shapes @ sums, np.maximum(shapes**2 @ weights, np.finfo(float).tiny)
        shares = np.clip(cross, 0, square) / square
        best = np.argmax(shares * (2 * cross - shares * square))
        return shares[best] * np.exp(-((self.distances / lengths[best]) ** powers[best]))
