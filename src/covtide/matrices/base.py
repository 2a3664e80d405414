"""The interface of a covariance matrix, whether it is stored dense, sparse or low-rank."""

import copy
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.matrices import strongest

Side = Literal["covariance", "precision"]


class NotDefiniteError(np.linalg.LinAlgError):
    """The estimate is singular or indefinite."""

    def __init__(self, message: str | None = None) -> None:
        super().__init__(
            message
            or "This estimate is singular or indefinite, so it has no precision matrix. Use a regularised estimator "
            'such as BestCovariance or ShrinkageCovariance, or repair="auto" where the estimator has it.'
        )


class Matrix(ABC):
    """A covariance matrix Σ, held in whichever form is cheap. Subclasses are frozen dataclasses."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of variables."""

    @property
    @abstractmethod
    def log_det(self) -> float:
        """log det Σ."""

    @abstractmethod
    def dot(self, b: Array) -> Array:
        """Return Σb, for b of shape (p,) or (p, k)."""

    @abstractmethod
    def solve(self, b: Array) -> Array:
        """Return Σ⁻¹b, for b of shape (p,) or (p, k)."""

    @abstractmethod
    def color(self, b: Array) -> Array:
        """Return Rb, for b of shape (p,) or (p, k). R is a square root, RRᵀ = Σ: whichever is cheap in this form."""

    @abstractmethod
    def whiten(self, b: Array) -> Array:
        """Return R⁻¹b, which undoes `color`."""

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return Gaussian columns of mean zero and covariance Σ. Unlike `color`, this allows a singular Σ."""
        return self.color(rng.standard_normal((count, self.size)).T)

    @abstractmethod
    def diagonal(self) -> Array:
        """Return the variances."""

    @abstractmethod
    def scaled(self, scale: Array) -> "Matrix":
        """Return DΣD, with D = diag(scale)."""

    @abstractmethod
    def _dense(self, side: Side) -> Array: ...

    def dense(self, side: Side = "covariance") -> Array:
        """Return Σ or its inverse as an exactly symmetric array, which the caller must not change."""
        remedy = "Use sparse_covariance_, sparse_precision_, edges() or solve(), which work on the structured form."
        require(16 * self.size**2, f"A dense {side} matrix of {self.size:,} variables", remedy)
        return self._dense(side)

    def held_sparse(self, side: Side) -> sparse.csr_array | None:
        """Return Σ or its inverse, if that is the one held sparse."""
        return None

    def graph(self) -> sparse.coo_array:
        """Return the weights of the edges above the diagonal: partial correlations, unless Σ is held sparse.

        Of a graph that is not held sparse and has over 2,000 variables, only the strongest million are returned.
        """
        if self.size <= strongest.MOST_LISTED:
            return edge_weights(self.dense("precision"), "precision")
        return strongest.by_solving(self.solve, self.size)

    def sparse_inverse(self) -> sparse.csr_array | None:
        """Return Σ⁻¹ if it is known to be sparse."""
        return self.held_sparse("precision")

    def quadratic(self, rows: Array) -> Array:
        """Return xᵀΣ⁻¹x for each row x."""
        return np.einsum("ij,ji->i", rows, self.solve(rows.T))

    def eigenpairs(self, count: int) -> tuple[Array, Array]:
        """Return the `count` largest eigenvalues, in descending order, and their eigenvectors as columns."""
        p = self.size
        if p <= cutoffs.MOST_ALWAYS_DECOMPOSED or count > p // 10:
            values, vectors = linalg.eigh(self.dense(), subset_by_index=(p - count, p - 1))
        else:
            operator = LinearOperator((p, p), matvec=self.dot, dtype=float)
            values, vectors = eigsh(operator, count, which="LA", v0=np.random.default_rng(0).standard_normal(p))
        return values[::-1], vectors[:, ::-1]


def edge_weights(values: Array | sparse.csr_array, side: Side) -> sparse.coo_array:
    """Return the nonzero correlations of a covariance, or partial correlations of a precision, above the diagonal."""
    entries = sparse.coo_array(values)
    kept = (entries.row < entries.col) & (entries.data != 0)
    i, j, weights = entries.row[kept], entries.col[kept], entries.data[kept]
    scale = np.sqrt(values.diagonal())
    with np.errstate(divide="ignore"):  # an unrepaired estimate can have lost a variance
        weights /= scale[i] * scale[j] * (1 if side == "covariance" else -1)
    return sparse.coo_array((weights, (i, j)), shape=values.shape)


def entry_rows(values: sparse.csr_array) -> Array:
    """Return the row of each stored entry, as `values.indices` gives its column."""
    return np.arange(values.shape[0]).repeat(values.indptr[1:] - values.indptr[:-1])


@lru_cache(maxsize=16)
def _blank(size: int) -> sparse.csr_array:
    return sparse.csr_array((size, size))


def square_csr(data: Array, indices: Array, indptr: Array) -> sparse.csr_array:
    """Return a square CSR array of valid parts. SciPy's checks of them take longer than a small fit's arithmetic."""
    values = copy.copy(_blank(len(indptr) - 1))
    values.data, values.indices, values.indptr = data, indices, indptr
    return values


def masked_csr(values: Array, kept: Array, columns: Array | None = None) -> sparse.csr_array:
    """Return the square CSR array whose row j has `values[j]` where `kept[j]`: in place, or at rising `columns[j]`."""
    counts = kept.sum(axis=1)
    indptr = np.zeros(len(kept) + 1, np.int32 if counts.sum() < 2**31 else np.int64)
    np.cumsum(counts, out=indptr[1:])
    if columns is None:
        columns = np.broadcast_to(np.arange(len(kept), dtype=indptr.dtype), kept.shape)
    return square_csr(values[kept], columns[kept].astype(indptr.dtype, copy=False), indptr)


def symmetrized(values: Array) -> Array:
    """Return the symmetric part, which removes the asymmetry that rounding leaves."""
    result = values + values.T
    result *= 0.5
    return result
