"""The covariance E[z zᴴ] of complex rows, and the real matrix of twice the size that stands for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.matrices.base import Matrix, Side, edge_weights
from covtide.matrices.explicit import Explicit
from covtide.matrices.factorizations import Cholesky

_TO_REAL = {"covariance": 0.5, "precision": 2.0}  # each part of z has half its variance


def side_by_side(rows: Array) -> Array:
    """Return complex rows a + ib as real rows (a, b). A cell that lacks one part lacks both."""
    if (gaps := np.isnan(rows)).any():
        rows = np.where(gaps, complex(np.nan, np.nan), rows)
    return np.concatenate([rows.real, rows.imag], axis=-1)


def joined(rows: Array) -> Array:
    """Undo `side_by_side`."""
    real, imaginary = np.split(rows, 2, axis=-1)
    return real + 1j * imaginary


def _folded(values: Any, side: Side) -> Any:
    """Return the complex matrix nearest to a real one over the parts (a, b)."""
    a, b = slice(values.shape[0] // 2), slice(values.shape[0] // 2, None)
    return (values[a, a] + values[b, b] + 1j * (values[b, a] - values[a, b])) / (2 * _TO_REAL[side])


@dataclass(frozen=True, eq=False)
class Hermitian:
    """`values`, an exactly Hermitian array or CSR array, is Σ or its inverse, as `side` says.

    It is not a `Matrix`, since what is written for real matrices would give wrong answers on it.
    """

    values: Any
    side: Side = "covariance"

    @classmethod
    def from_real(cls, matrix: Matrix, phases: Array) -> "Hermitian":
        """Return the covariance of z, given that of the parts of z / phases. A sparse matrix stays sparse."""
        side: Side = matrix.side if isinstance(matrix, Explicit) else "covariance"
        held, turn = matrix.held_sparse(side), sparse.diags_array(phases)
        values = turn @ _folded(matrix.dense(side) if held is None else held, side) @ turn.conj()
        values = (values + values.conj().T) / 2
        return cls(values if held is None else sparse.csr_array(values), side)

    @cached_property
    def real_form(self) -> Explicit:
        """The covariance of the parts (a, b). Its Gaussian density is that of z."""
        real, imaginary = _TO_REAL[self.side] * self.values.real, _TO_REAL[self.side] * self.values.imag
        blocks = [[real, -imaginary], [imaginary, real]]
        return Explicit(
            sparse.block_array(blocks, format="csr") if sparse.issparse(real) else np.block(blocks), self.side
        )

    @property
    def size(self) -> int:
        return self.values.shape[0]

    def dot(self, b: Array) -> Array:
        return joined(self.real_form.dot(side_by_side(b.T).T).T).T / _TO_REAL["covariance"]

    def solve(self, b: Array) -> Array:
        return joined(self.real_form.solve(side_by_side(b.T).T).T).T / _TO_REAL["precision"]

    def dense(self, side: Side = "covariance") -> Array:
        """Return Σ or its inverse, which the caller must not change."""
        if sparse.issparse(self.values):
            return _folded(self.real_form.dense(side), side)
        return self.values if side == self.side else self._inverse

    @cached_property
    def _inverse(self) -> Array:
        """Takes half the work and memory of the real form's."""
        require(4 * self.values.nbytes, f"Inverting a complex matrix of {self.size:,} variables", "Fit fewer.")
        return Cholesky(self.values).inverse

    def held_sparse(self, side: Side) -> sparse.csr_array | None:
        return self.values if side == self.side and sparse.issparse(self.values) else None

    def graph(self) -> sparse.coo_array:
        """Return the complex weights of the edges above the diagonal, as `Matrix.graph` does."""
        held = self.held_sparse(self.side)
        return edge_weights(self.dense("precision"), "precision") if held is None else edge_weights(held, self.side)


class ComplexFitError(ValueError, AttributeError):
    """Something that only a real fit has was asked of a complex one. `hasattr` then says that it is absent."""


def refuse_complex(matrix: Any) -> Any:
    """Return an estimate's matrix, unless it is complex."""
    if isinstance(matrix, Hermitian):
        raise ComplexFitError(
            "This needs a real covariance, but the estimate was fitted to complex rows. A complex fit has covariance_, "
            "precision_, to_frame, to_xarray, edges, score, mahalanobis, dot and solve, and works with beamformer."
        )
    return matrix
