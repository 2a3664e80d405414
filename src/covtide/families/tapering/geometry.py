"""Where the variables lie."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import run_here
from covtide.families.tapering.cells import sort_into_cells
from covtide.families.tapering.kernels import TaperKernel
from covtide.matrices.base import masked_csr
from covtide.matrices.factorizations import is_definite
from covtide.moments.base import lazy
from covtide.moments.columns import Index

ENTRY_BYTES = 12  # a value and its column
_CACHED_ENTRIES = 2**25  # the most entries of earlier tapers that a geometry caches
_BIN_BITS = 10  # distances that agree to this many bits, or 0.1%, share a bin
_PATCHES, _PATCH_ROWS = 32, 48  # about 1,500 variables stand for all, so a search costs the same at any size
_NEAR, _FAR, _FARTHEST = 384, 768, 2**16  # a patch has all its nearest neighbours, and a sample of those up to a rank


@dataclass(frozen=True, eq=False)
class Weights:
    """A taper as a CSR matrix. In `order`, where the numbering will not do, neighbours come close together."""

    matrix: sparse.csr_array
    order: Array | None = None


@dataclass(frozen=True, eq=False)
class Patch:
    """The distances from some variables (`left`) to those around them (`right`), each of which stands for `counts`."""

    left: Index
    right: Index
    distances: Array
    counts: Array | float = 1.0


@dataclass(frozen=True, eq=False)
class Geometry(ABC):
    """The distances between variables. It never changes, so fits may share one and the tapers that it caches."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of variables."""

    @abstractmethod
    def between(self, left: Index, right: Index) -> Array:
        """Return the distances from some variables to others."""

    @abstractmethod
    def subset(self, variables: Array) -> "Geometry":
        """Return the geometry of some of the variables."""

    def is_definite(self, kernel: TaperKernel, width: float) -> bool:
        """Whether this taper is known to be positive semidefinite: here, by trying it where it is small."""
        if self.size > cutoffs.MOST_CUBIC_PER_FOLD or not kernel.dimensions:
            return False
        known = vars(self).setdefault("_definite", {})
        if (kernel, width) not in known:
            known[kernel, width] = is_definite(kernel.weights(self.patches[0].distances, width), -1e-10)
        return known[kernel, width]

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # scikit-learn's clone would otherwise drop the cached tapers

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}

    @lazy
    def patches(self) -> list[Patch]:
        """All the pairs; or, of many variables, those in a fixed random sample of neighbourhoods."""
        if self.size <= cutoffs.MOST_CUBIC_PER_FOLD:
            return [Patch(slice(None), slice(None), self.between(slice(None), slice(None)))]
        anchors = np.random.default_rng(0).choice(self.size, _PATCHES, replace=False)
        return run_here(self._patch, anchors, label="Sampling pairs")

    def _patch(self, anchor: int) -> Patch:
        most = min(self.size, _FARTHEST)
        distances = self.between(np.array([anchor]), slice(None))[0]
        near = np.argpartition(distances, most - 1)[:most]
        near = near[np.argsort(distances[near])]
        ranks = np.unique(np.r_[1:_NEAR, np.geomspace(_NEAR, most, _FAR).round().astype(int)].clip(max=most))
        order = np.argsort(near[ranks - 1])
        left, right = np.sort(near[:_PATCH_ROWS]), near[ranks - 1][order]
        return Patch(left, right, self.between(left, right), np.diff(ranks, prepend=0)[order].astype(float))

    @lazy
    def extent(self) -> tuple[float, float]:
        """The distance at which variables begin to have neighbours, and the farthest that the patches cover."""
        tables = [patch.distances for patch in self.patches]
        nearest = np.concatenate([table.min(axis=1, where=table > 0, initial=np.inf) for table in tables])
        if np.isinf(nearest).all():
            return 1.0, 1.0
        spacing = float(np.quantile(nearest[np.isfinite(nearest)], 0.1, method="lower"))
        return spacing, float(np.median([table.max(where=np.isfinite(table), initial=spacing) for table in tables]))

    @lazy
    def bins(self) -> tuple[Array, list[Array]]:
        """The mean distance in each narrow bin of distances, and the bin of each pair of each patch."""
        # The leading bits of a float number its bin, which saves a sort.
        distances = np.concatenate([patch.distances.ravel() for patch in self.patches])
        codes = distances.astype(np.float32).view(np.int32) >> (23 - _BIN_BITS)
        counts = np.bincount(codes)
        used = counts > 0
        numbers = np.cumsum(used, dtype=np.int32) - 1
        return np.bincount(codes, distances)[used] / counts[used], np.split(numbers[codes], len(self.patches))

    def least_entries(self, radius: float) -> float:
        """Return a number that the ordered pairs within a radius almost surely exceed, from a sample of them."""
        if self.size <= cutoffs.MOST_CUBIC_PER_FOLD:
            return int(np.count_nonzero(self.patches[0].distances <= radius))
        left, right = np.split(np.random.default_rng(0).integers(self.size, size=256 + 2048), [256])
        hits = np.count_nonzero(self.between(left, right) <= radius)
        return max(self.size, (hits - 3 * hits**0.5 - 3) / (len(left) * len(right)) * self.size**2)

    def radius_holding(self, count: int) -> float:
        """Return the distance short of which a typical variable has `count` variables, itself included."""
        if count >= self.size:
            return np.inf
        rows = (self.between(anchor, slice(None))[0] for anchor in np.random.default_rng(0).choice(self.size, (5, 1)))
        return float(np.median([np.partition(row, count)[count] for row in rows]))

    def taper(self, kernel: TaperKernel, width: float) -> Weights:
        """Return the nonzero weights, as a matrix that the caller may change."""
        key, known = (kernel, width), vars(self).get("_tapers", {})
        if (weights := known.get(key)) is None:
            weights = self._within(kernel.reach(width))
            run_here(kernel.weigh, np.array_split(weights.matrix.data, 1 + weights.matrix.nnz // 2**22), float(width))
            # A taper is cached from its second use, so that a single fit pays for no copy.
            keep = key in known and weights.matrix.nnz <= _CACHED_ENTRIES
            held = sum(old.matrix.nnz for old in known.values() if old)
            full = len(known) > 64 or held + keep * weights.matrix.nnz > _CACHED_ENTRIES
            # A new dict each time, so that other threads never see one change.
            vars(self)["_tapers"] = ({} if full else known) | {key: weights if keep else None}
            if not keep:
                return weights
        return Weights(weights.matrix.copy(), weights.order)

    def _within(self, radius: float) -> Weights:
        """Return the distances up to a radius, zeros included."""
        is_held = self.size <= cutoffs.MOST_CUBIC_PER_FOLD
        distances = self.patches[0].distances if is_held else self.between(slice(None), slice(None))
        return Weights(masked_csr(distances, distances <= radius))


@dataclass(frozen=True, eq=False)
class Points(Geometry):
    """Points in a Euclidean space. Fits that share one as their ``coords`` reuse its tapers.

    Parameters
    ----------
    points : ndarray of shape (d, p)
        The coordinates, one axis a row. `at` builds this from the usual shape.
    periods : ndarray of shape (d,)
        The length at which each axis wraps around, or infinity.

    See Also
    --------
    covtide.TaperedCovariance : Takes it as ``coords``.

    Examples
    --------
    >>> from covtide.families.tapering.geometry import Points
    >>> Points.at([0, 1, 9], period=10).between(slice(1), slice(None))
    array([[0., 1., 1.]])
    """

    points: Array
    periods: Array

    @classmethod
    def at(cls, coords: Any, period: Any = None) -> Self:
        """Place variables at coordinates.

        Parameters
        ----------
        coords : array-like of shape (p,) or (p, d)
            The position of each variable.
        period : float or array-like of shape (d,), optional
            The length at which every axis, or each, wraps around. Infinity leaves an axis open.

        Returns
        -------
        Points
            The geometry, to be passed as ``coords``.
        """
        points = np.array(np.reshape(coords, (len(coords), -1)).T, dtype=float, order="C")
        periods = np.full(len(points), np.inf if period is None else period, dtype=float)
        for axis in np.flatnonzero(np.isfinite(periods)):
            points[axis] %= periods[axis]
        return cls(points, periods)

    @property
    def size(self) -> int:
        return self.points.shape[1]

    def between(self, left: Index, right: Index) -> Array:
        squares: Any = 0.0
        for along, period in zip(self.points, self.periods, strict=True):
            gaps = along[left, None] - along[right]
            if np.isfinite(period):
                gaps = np.minimum(np.abs(gaps), period - np.abs(gaps))
            gaps *= gaps
            squares += gaps
        return np.sqrt(squares, out=squares)

    def subset(self, variables: Array) -> "Points":
        return Points(np.ascontiguousarray(self.points[:, variables]), self.periods)

    def is_definite(self, kernel: TaperKernel, width: float) -> bool:
        # A taper that does not overlap itself around a period is a sum of shifted copies of the one on open axes.
        unwrapped = kernel.reach(width) <= self.periods.min() / 2
        on_a_ring = len(self.periods) == 1 and kernel.dimensions == np.inf
        proven = len(self.periods) <= kernel.dimensions and (unwrapped or on_a_ring)
        return bool(proven) or super().is_definite(kernel, width)

    def _within(self, radius: float) -> Weights:
        p = self.size
        if p <= cutoffs.MOST_CUBIC_PER_FOLD:
            return super()._within(radius)
        cells = sort_into_cells(self.points, self.periods, radius)
        starts = np.zeros(p + 1, np.int64)
        cells.sweep(starts, np.empty(0, np.int32), np.empty(0))
        total = int(np.cumsum(starts, out=starts)[-1])
        remedy = "Choose a smaller width, and a kernel other than the exponential."
        require(ENTRY_BYTES * total, f"A taper that gives each of {p:,} variables {total // p:,} neighbours", remedy)
        columns, distances = np.empty(total, np.int32), np.empty(total)
        cells.sweep(starts, columns, distances)
        starts = starts.astype(sparse.get_index_dtype(maxval=total))
        return Weights(sparse.csr_array((distances, columns, starts), shape=(p, p)), cells.order)


@dataclass(frozen=True, eq=False)
class DistanceMatrix(Geometry):
    """Distances given as a symmetric matrix with a zero diagonal. Infinity keeps a pair apart at any width."""

    distances: Array

    @property
    def size(self) -> int:
        return len(self.distances)

    def between(self, left: Index, right: Index) -> Array:
        return self.distances[left][:, right]

    def subset(self, variables: Array) -> "DistanceMatrix":
        return DistanceMatrix(self.between(variables, variables))
