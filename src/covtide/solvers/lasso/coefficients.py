"""The working sets of many lassos."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.device import namespace_of
from covtide.matrices.base import square_csr
from covtide.solvers import scans

_ROOM = 64  # free places in each row, at first; `grow` adds more


@dataclass
class Coefficients:
    """Row j has `count[j]` nonzero coefficients: `value[j]` at the variables `index[j]`. The rest is room to grow."""

    index: Array
    value: Array
    count: Array

    @classmethod
    def of(cls, rows: Array, columns: Array, values: Array, shape: tuple[int, int]) -> "Coefficients":
        """Build from entries that are sorted by row."""
        count = np.bincount(rows, minlength=shape[0]).astype(np.int64)
        padded = shape[0], min(shape[1], int(count.max()) + _ROOM)
        new = cls(np.zeros(padded, np.uint32), np.zeros(padded), count)
        used = new.used()
        new.index[used], new.value[used] = columns, values
        return new

    @classmethod
    def of_precision(cls, theta: sparse.csr_array, penalty: Array) -> tuple["Coefficients", Array]:
        """Return the regressions that Θ implies, without the entries whose penalty is infinite, and its diagonal."""
        index, value, count, pivots = scans.regressions(theta.data, theta.indices, theta.indptr, penalty, _ROOM)
        return cls(index, value, count), pivots

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> "Coefficients":
        padded = shape[0], min(shape[1], 2 * _ROOM)
        return cls(np.zeros(padded, np.uint32), np.zeros(padded), np.zeros(shape[0], np.int64))

    def used(self) -> Array:
        return np.arange(self.index.shape[1]) < self.count[:, None]

    def grow(self, p: int) -> None:
        """Double the room, up to `p` variables a row."""
        room, xp = self.index.shape[-1], namespace_of(self.index)
        extra = [(0, 0)] * self.count.ndim + [(0, min(room, p - room))]
        self.index, self.value = xp.pad(self.index, extra), xp.pad(self.value, extra)

    def to_precision(self, residual: Array) -> sparse.csr_array:
        """Return the Θ that regressions of each variable on the others imply, given their residual variances."""
        return square_csr(*scans.symmetric_precision(self.index, self.value, self.count, residual))

    def to_csr(self, p: int) -> sparse.csr_array:
        used = self.used()
        indptr = np.r_[0, self.count.cumsum()].astype(np.int32)
        return sparse.csr_array((self.value[used], self.index[used].view(np.int32), indptr), (len(self.count), p))
