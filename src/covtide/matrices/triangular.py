"""A precision matrix held as its sparse Cholesky factor: a regression of each variable on a few earlier ones."""

import heapq
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.memory import require
from covtide.compute.tasks import run_here
from covtide.matrices.base import Matrix, Side, edge_weights, symmetrized

_BLOCK, _TASK = 64, 2**12  # variables whose variances are found together, and in one task
_NEGLIGIBLE = 1e-5  # the effect of an ancestor that is passed over, in a matrix too large for exact variances


@dataclass(frozen=True, eq=False)
class SparseCholesky(Matrix):
    """Σ = D(I − B)⁻¹R(I − B)⁻ᵀD, with D = diag(`scale`) and R = diag(`residuals`). Products cost O(pm).

    Row j of B has `slopes[j]` at `neighbors[j]`, which all come before j in `order`. A lacking neighbour is −1, after
    the others, with a zero slope. `unit_variances` is the diagonal without D, once it is known.
    """

    order: Array
    neighbors: Array
    slopes: Array
    residuals: Array
    scale: Array
    unit_variances: Array | None = None

    @property
    def size(self) -> int:
        return len(self.order)

    @property
    def log_det(self) -> float:
        return float(np.log(self.residuals).sum() + 2 * np.log(self.scale).sum())

    def _sweep(self, b: Array, before: Array | float, after: Array | float, transposed: bool, inverse: bool) -> Array:
        """Multiply by a diagonal, by I − B or its transpose or inverse, and by another diagonal."""
        values = np.multiply(b.reshape(self.size, -1), np.reshape(before, (-1, 1)), dtype=float, order="C")
        # In place, a product reads each variable before it changes, and a solve after.
        order = self.order if inverse != transposed else self.order[::-1].copy()
        (_scatter if transposed else _gather)(order, self.neighbors, self.slopes, 1.0 if inverse else -1.0, values)
        values *= np.reshape(after, (-1, 1))
        return values.reshape(b.shape)

    def whiten(self, b: Array) -> Array:
        return self._sweep(b, 1 / self.scale, self.residuals**-0.5, False, False)

    def color(self, b: Array) -> Array:
        return self._sweep(b, self.residuals**0.5, self.scale, False, True)

    def dot(self, b: Array) -> Array:
        return self.color(self._sweep(b, self.scale, self.residuals**0.5, True, True))

    def solve(self, b: Array) -> Array:
        return self._sweep(self.whiten(b), self.residuals**-0.5, 1 / self.scale, True, False)

    def quadratic(self, rows: Array) -> Array:
        white = self.whiten(rows.T)
        return np.einsum("jt,jt->t", white, white)

    def diagonal(self) -> Array:
        if self.unit_variances is None:
            least = 0.0 if self.size <= cutoffs.MOST_EXACT_VARIANCES else _NEGLIGIBLE
            together, ranks = by_descent(self.order, self.neighbors), np.argsort(self.order).astype(np.int32)
            factor, variances = (self.order, ranks, self.neighbors, self.slopes, self.residuals), np.empty(self.size)

            def find(start: int) -> None:
                effects = np.zeros(self.size * _BLOCK)  # only the part that is touched takes memory
                _variances(*factor, together[start : start + _TASK], least, effects, variances)

            run_here(find, range(0, self.size, _TASK), label="Finding variances")
            vars(self)["unit_variances"] = variances
        return self.unit_variances * self.scale**2

    def scaled(self, scale: Array) -> "SparseCholesky":
        return replace(self, scale=self.scale * scale)

    def factor(self) -> sparse.csr_array:
        """Return W with Σ⁻¹ = WᵀW. It is lower triangular once the variables are put in `order`."""
        columns = np.c_[np.arange(self.size, dtype=self.neighbors.dtype), self.neighbors]
        values = np.c_[np.ones(self.size), -self.slopes] / self.scale[columns] / np.sqrt(self.residuals)[:, None]
        held = columns >= 0
        return sparse.csr_array((values[held], columns[held], np.r_[0, held.sum(axis=1).cumsum()]), (self.size,) * 2)

    def held_sparse(self, side: Side) -> sparse.csr_array | None:
        if side == "precision" and "_precision" not in vars(self):
            # Variables that share a regression are joined too, which gives about five entries for each slope.
            remedy = "Use solve(), or matrix_.factor(), its sparse Cholesky factor."
            require(120 * self.slopes.size, f"The sparse precision of {self.size:,} variables", remedy)
            root = self.factor()
            vars(self)["_precision"] = values = root.T.tocsr() @ root
            values.sort_indices()
        return vars(self)["_precision"] if side == "precision" else None

    def graph(self) -> sparse.coo_array:
        return edge_weights(self.held_sparse("precision"), "precision")

    def _dense(self, side: Side) -> Array:
        return symmetrized((self.dot if side == "covariance" else self.solve)(np.eye(self.size)))


@kernel
def _gather(order: Array, neighbors: Array, slopes: Array, sign: float, values: Array) -> None:
    for j in order:
        own = values[j]
        for k in range(neighbors.shape[1]):
            slope, other = sign * slopes[j, k], values[neighbors[j, k]]
            if neighbors[j, k] >= 0:
                for t in range(len(own)):
                    own[t] += slope * other[t]


@kernel
def _scatter(order: Array, neighbors: Array, slopes: Array, sign: float, values: Array) -> None:
    for j in order:
        own = values[j]
        for k in range(neighbors.shape[1]):
            slope, other = sign * slopes[j, k], values[neighbors[j, k]]
            if neighbors[j, k] >= 0:
                for t in range(len(own)):
                    other[t] += slope * own[t]


@kernel
def by_descent(order: Array, neighbors: Array) -> Array:
    """Return the variables depth first in the tree of nearest neighbours, so that those in a stretch lie together."""
    p = len(order)
    parents = np.full(p, p, np.int32)  # an imagined root has those with no neighbour
    for j in range(p if neighbors.shape[1] else 0):
        parents[j] = neighbors[j, 0] % (p + 1)
    sizes, free, result = np.ones(p + 1, np.int64), np.zeros(p + 1, np.int64), np.empty(p, np.int32)
    for j in order[::-1]:
        sizes[parents[j]] += sizes[j]
    for j in order:
        place = free[parents[j]]
        result[place], free[j], free[parents[j]] = j, place + 1, place + sizes[j]
    return result


@kernel
def _variances(
    order: Array,
    ranks: Array,
    neighbors: Array,
    slopes: Array,
    residuals: Array,
    wanted: Array,
    least: float,
    effects: Array,
    out: Array,
) -> None:
    """Sum the squared effects of all residuals on each wanted variable, from the latest ancestor back.

    A block of variables shares most ancestors. One whose effects are all below `least` is not followed further.
    """
    slots, own, totals = np.full(len(order), -1, np.int32), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(wanted), _BLOCK):
        block = wanted[start : start + _BLOCK]
        waiting, used = [-ranks[j] for j in block], len(block)
        heapq.heapify(waiting)
        totals[:] = 0
        for lane, j in enumerate(block):
            slots[j], effects[lane * _BLOCK + lane] = lane, 1.0
        while waiting:
            j, large = order[-heapq.heappop(waiting)], 0
            at, residual = np.uint64(slots[j] * _BLOCK), residuals[j]  # unsigned, so that the loops vectorise
            for lane in range(np.uint64(_BLOCK)):
                own[lane], effects[at + lane] = effects[at + lane], 0.0
                totals[lane] += residual * own[lane] ** 2
                large += abs(own[lane]) > least
            slots[j] = -1
            for k in range(neighbors.shape[1] if large else 0):
                other = neighbors[j, k]
                if other < 0:
                    break
                if slots[other] < 0:
                    slots[other], used = used, used + 1
                    heapq.heappush(waiting, -ranks[other])
                at, slope = np.uint64(slots[other] * _BLOCK), slopes[j, k]
                for lane in range(np.uint64(_BLOCK)):
                    effects[at + lane] += slope * own[lane]
        out[block] = totals[: len(block)]
