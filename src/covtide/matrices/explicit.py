"""Estimates whose covariance or precision is written out, densely or sparsely."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix, NotDefiniteError, Side, edge_weights, square_csr
from covtide.matrices.factorizations import Cholesky, Solver, SparseLU, factorize

_MOST_INVERTED = 2**25  # entries of the inverse of a block-diagonal matrix
_ROUNDING = 1e-12  # an eigenvalue this small beside the largest is the rounding error of zero


@dataclass(frozen=True, eq=False)
class Explicit(Matrix):
    """`values`, an exactly symmetric array or CSR array, is Σ or its inverse, as `side` says.

    `known_log_det` is log det Σ where a solver has it already.
    """

    values: Any
    side: Side = "covariance"
    known_log_det: float | None = None

    def __getstate__(self) -> dict[str, Any]:
        # A sparse factorisation cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "_factor"}

    @cached_property
    def _factor(self) -> Solver:
        return factorize(self.values)

    @property
    def size(self) -> int:
        return self.values.shape[0]

    @property
    def log_det(self) -> float:
        if self.known_log_det is not None:
            return self.known_log_det
        return self._factor.log_det if self.side == "covariance" else -self._factor.log_det

    def dot(self, b: Array) -> Array:
        return self.values @ b if self.side == "covariance" else self._factor.solve(b)

    def solve(self, b: Array) -> Array:
        return self.values @ b if self.side == "precision" else self._factor.solve(b)

    def color(self, b: Array) -> Array:
        product = self._factor.root(b)
        return product if self.side == "covariance" else self._factor.solve(product)

    def whiten(self, b: Array) -> Array:
        return self._factor.root(self._factor.solve(b) if self.side == "covariance" else b, transposed=True)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        try:
            return super().draw(count, rng)
        except NotDefiniteError:
            scale = np.sqrt(np.abs(self.diagonal()))
            scale[scale == 0] = 1
            values, vectors = np.linalg.eigh(self.dense() / np.outer(scale, scale))
            if values[0] < -_ROUNDING * values[-1]:
                raise
            roots = np.sqrt(np.where(values > _ROUNDING * values[-1], values, 0))
            return vectors * roots * scale[:, None] @ rng.standard_normal((count, self.size)).T

    def diagonal(self) -> Array:
        return self.values.diagonal() if self.side == "covariance" else self._factor.inverse_diagonal

    def scaled(self, scale: Array) -> "Explicit":
        factor = scale if self.side == "covariance" else 1 / scale
        known = self.known_log_det is not None or isinstance(vars(self).get("_factor"), Cholesky | SparseLU)
        log_det = self.log_det + 2 * float(np.log(scale).sum()) if known else None
        if not sparse.issparse(self.values):
            return Explicit(self.values * np.outer(factor, factor), self.side, log_det)
        indices, starts = self.values.indices, self.values.indptr
        # The two factors are multiplied first, which keeps the result exactly symmetric.
        entries = factor.repeat(starts[1:] - starts[:-1])
        entries *= factor[indices]
        entries *= self.values.data
        return Explicit(square_csr(entries, indices, starts), self.side, log_det)

    def _dense(self, side: Side) -> Array:
        if side != self.side:
            return self._factor.inverse
        return self.values.toarray() if sparse.issparse(self.values) else self.values

    def held_sparse(self, side: Side) -> sparse.csr_array | None:
        return self.values if side == self.side and sparse.issparse(self.values) else None

    def graph(self) -> sparse.coo_array:
        held = self.held_sparse(self.side)
        return super().graph() if held is None else edge_weights(held, self.side)

    def sparse_inverse(self) -> sparse.csr_array | None:
        if self.held_sparse("covariance") is None:
            return super().sparse_inverse()
        labels = connected_components(self.values, directed=False)[1]
        sizes = np.bincount(labels)
        is_full = self.size <= cutoffs.MOST_DENSE and 3 * sizes.max() > self.size  # a dense inverse costs less
        if is_full or self.size * sizes.max() > _MOST_INVERTED:
            return None
        # Separate components do not disturb each other, so one solve gives a column of every block.
        members, firsts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
        picks = np.zeros((self.size, sizes.max()))
        picks[members, np.arange(self.size) - firsts[labels[members]]] = 1
        blocks = sparse.coo_array(self.solve(picks))
        columns = members[firsts[labels[blocks.row]] + blocks.col]
        return sparse.csr_array((blocks.data, (blocks.row, columns)), shape=self.values.shape)


@dataclass(frozen=True, eq=False)
class Diagonal(Matrix):
    """Uncorrelated variables."""

    variances: Array

    @property
    def _precisions(self) -> Array:
        if self.variances.min() <= 0:
            raise NotDefiniteError
        return 1 / self.variances

    @property
    def size(self) -> int:
        return len(self.variances)

    @property
    def log_det(self) -> float:
        return -float(np.log(self._precisions).sum())

    def dot(self, b: Array) -> Array:
        return (b.T * self.variances).T

    def solve(self, b: Array) -> Array:
        return (b.T * self._precisions).T

    def color(self, b: Array) -> Array:
        if self.variances.min() < 0:
            raise NotDefiniteError
        return (b.T * np.sqrt(self.variances)).T

    def whiten(self, b: Array) -> Array:
        return (b.T * np.sqrt(self._precisions)).T

    def diagonal(self) -> Array:
        return self.variances

    def scaled(self, scale: Array) -> "Diagonal":
        return Diagonal(self.variances * scale**2)

    def _dense(self, side: Side) -> Array:
        return np.diag(self.variances if side == "covariance" else self._precisions)

    def graph(self) -> sparse.coo_array:
        return sparse.coo_array((self.size, self.size))

    def sparse_inverse(self) -> sparse.csr_array:
        return sparse.diags_array(self._precisions, format="csr")

    def eigenpairs(self, count: int) -> tuple[Array, Array]:
        largest = np.argsort(-self.variances, kind="stable")[:count]
        vectors = np.zeros((self.size, count))
        vectors[largest, np.arange(count)] = 1
        return self.variances[largest], vectors
