"""Factorisations that certify a matrix positive definite, and then solve with it."""

from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from covtide.compute.arrays import Array
from covtide.matrices.base import NotDefiniteError

# A pivot this small beside its diagonal entry is rounding error on a singular matrix.
_SINGULAR = 1e-12


class Cholesky:
    """The factorisation of a dense matrix."""

    def __init__(self, values: Array) -> None:
        try:
            self.lower = np.linalg.cholesky(values)
        except np.linalg.LinAlgError:
            raise NotDefiniteError from None
        pivots = self.lower.diagonal() ** 2
        if not np.all(pivots > _SINGULAR * values.diagonal()):
            raise NotDefiniteError
        self.log_det = float(np.log(pivots).sum())

    def solve(self, b: Array) -> Array:
        return linalg.cho_solve((self.lower.T, False), b, check_finite=False)

    @cached_property
    def inverse(self) -> Array:
        half = linalg.lapack.dpotri(self.lower.T)[0]
        return half + np.triu(half, 1).T


class SparseLU:
    """The factorisation of a sparse matrix, without row exchanges, so that its pivots tell whether it is definite."""

    def __init__(self, values: sparse.csr_array) -> None:
        try:
            self.lu = splu(values.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        except RuntimeError:
            raise NotDefiniteError from None
        pivots = self.lu.U.diagonal()[self.lu.perm_c]
        if not np.array_equal(self.lu.perm_r, self.lu.perm_c) or not np.all(
            pivots > _SINGULAR * abs(values.diagonal())
        ):
            raise NotDefiniteError
        self.log_det = float(np.log(pivots).sum())

    def solve(self, b: Array) -> Array:
        return self.lu.solve(np.asarray(b, dtype=float))

    @cached_property
    def inverse(self) -> Array:
        half = np.triu(self.solve(np.eye(self.lu.shape[0])))
        return half + np.triu(half, 1).T


def factorize(values: Array | sparse.csr_array) -> Cholesky | SparseLU:
    """Factorise a symmetric matrix in the quicker way, or raise `NotDefiniteError`."""
    if isinstance(values, np.ndarray):
        return Cholesky(values)
    p = values.shape[0]
    fills_in = p <= 600 or (p <= 8000 and values.nnz > 12 * p + p**2 / 200)
    return Cholesky(values.toarray()) if fills_in else SparseLU(values)
