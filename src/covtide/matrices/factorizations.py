"""Solving with a symmetric matrix: by a factorisation, which also certifies it definite, or else by iteration."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.memory import TooLargeError, budget
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.fill import factor_cost, is_affordable
from covtide.matrices.krylov import SquareRoot
from covtide.matrices.strongest import inverse_strips

_SINGULAR = 1e-12  # a pivot this small beside its diagonal entry is rounding error on a singular matrix
_QR_BLOCK = 32  # columns that LAPACK may take at a time
_FULL_SHARE = 0.3  # of the entries of a triangle, from which it is inverted sooner as a dense one
_MOST_STEPS = 10_000  # of conjugate gradients: enough for a condition number near a million


def is_definite(values: Array, margin: Array | float = 0.0) -> bool:
    """Whether a symmetric matrix is positive definite after `margin` is subtracted from its diagonal."""
    shifted = np.array(values, dtype=float, order="C")
    shifted.flat[:: len(shifted) + 1] -= margin
    try:  # SciPy has its own BLAS, whose threads would wait up to 0.1 s for those of NumPy's to sleep
        return bool(np.isfinite(np.linalg.cholesky(shifted).diagonal()).all())
    except np.linalg.LinAlgError:
        return False


def orthonormal(columns: Array) -> Array:
    """Return Q of the QR factorisation of a matrix that is not wide. On small ones NumPy takes four times as long."""
    room = _QR_BLOCK * columns.shape[1]
    reflectors, sizes = linalg.lapack.dgeqrf(columns, room)[:2]
    return linalg.lapack.dorgqr(reflectors, sizes, room, overwrite_a=True)[0]


class Cholesky:
    """The factorisation of a dense matrix."""

    def __init__(self, values: Array) -> None:
        try:
            self.lower = np.linalg.cholesky(values)
        except np.linalg.LinAlgError:
            raise NotDefiniteError from None
        pivots = self.lower.diagonal().real ** 2
        if not (pivots > _SINGULAR * values.diagonal().real).all():
            raise NotDefiniteError
        self.log_det = float(np.log(pivots).sum())

    def solve(self, b: Array) -> Array:
        return linalg.cho_solve((self.lower.T, False), b, check_finite=False)

    def root(self, b: Array, transposed: bool = False) -> Array:
        """Return Lb or Lᵀb, where LLᵀ is the matrix."""
        return (self.lower.T if transposed else self.lower) @ b

    @cached_property
    def inverse(self) -> Array:
        """Of a Hermitian matrix too."""
        return _mirrored(linalg.get_lapack_funcs("potri", [self.lower])(self.lower.T)[0].conj())

    @cached_property
    def inverse_diagonal(self) -> Array:
        """Costs half as much as the inverse."""
        root = linalg.lapack.dtrtri(self.lower.T)[0]
        return np.einsum("jk,jk->j", root, root)


def _mirrored(upper: Array) -> Array:
    return np.where(np.tri(len(upper), dtype=bool), upper.T.conj(), upper)


def _lu(values: sparse.csr_array) -> Any:
    return splu(values.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


class SparseLU:
    """The factorisation of a sparse matrix, without row exchanges, so that its pivots tell whether it is definite."""

    def __init__(self, values: sparse.csr_array) -> None:
        try:
            self.values, self.lu = values, _lu(values)
        except RuntimeError:
            raise NotDefiniteError from None
        self.pivots = self.lu.U.diagonal()
        positive = self.pivots[self.lu.perm_c] > _SINGULAR * abs(values.diagonal())
        if not (np.array_equal(self.lu.perm_r, self.lu.perm_c) and positive.all()):
            raise NotDefiniteError
        self.log_det = float(np.log(self.pivots).sum())

    def solve(self, b: Array) -> Array:
        return self.lu.solve(np.asarray(b, dtype=float))

    @cached_property
    def _root(self) -> sparse.csr_array:
        order = self.lu.perm_c
        return sparse.csr_array(self.lu.L.multiply(np.sqrt(self.pivots)))[order][:, order]

    def root(self, b: Array, transposed: bool = False) -> Array:
        """Return Lb or Lᵀb, where LLᵀ is the matrix. L is triangular in the order of elimination."""
        return (self._root.T if transposed else self._root) @ b

    @cached_property
    def inverse(self) -> Array:
        return _mirrored(self.solve(np.eye(self.lu.shape[0])))

    @cached_property
    def inverse_diagonal(self) -> Array:
        """Costs about as much as two more factorisations."""
        # SciPy omits entries of L that cancel exactly, but their positions are needed. None cancel in a Laplacian.
        laplacian = self.values.copy()
        laplacian.data[:] = -1
        laplacian.setdiag(np.diff(laplacian.indptr) - 0.999)
        places = _lu(laplacian).L
        places.data[:] = 1e-300
        lower = sparse.tril(self.lu.L + places, -1, format="csc")
        # The last columns of L are nearly full, and take most of the work unless they are inverted as a dense block.
        sizes = np.arange(1, len(self.pivots) + 1)
        is_full = np.diff(lower.indptr)[::-1].cumsum() >= _FULL_SHARE * sizes * (sizes - 1) / 2
        cut = len(sizes) - sizes[is_full].max()
        root = lower[cut:, cut:].toarray(order="F")
        np.fill_diagonal(root, 1)
        root *= np.sqrt(self.pivots[cut:])
        corner = linalg.lapack.dpotri(root, lower=True, overwrite_c=True)[0].T
        return _selected_inverse(lower.indptr, lower.indices, lower.data, self.pivots, corner)[self.lu.perm_c]


@kernel
def _selected_inverse(starts: Array, rows: Array, lower: Array, pivots: Array, corner: Array) -> Array:
    """Return the diagonal of (LDLᵀ)⁻¹, from its entries on the pattern of L alone (Takahashi's recursion).

    `corner` is the upper triangle of the inverse's last rows and columns.
    """
    size, cut = len(pivots), len(pivots) - len(corner)
    inverse, diagonal, place = np.zeros(len(lower)), np.zeros(size), np.full(size, len(lower))
    for k in range(cut, size):
        diagonal[k] = corner[k - cut, k - cut]
    for j in range(cut - 1, -1, -1):
        first, last = starts[j], starts[j + 1]
        for a in range(first, last):
            place[rows[a]] = a
        for a in range(first, last):
            k = rows[a]
            inverse[a] -= diagonal[k] * lower[a]
            if k >= cut:
                for b in range(first, last):
                    if rows[b] > k:
                        inverse[b] -= corner[k - cut, rows[b] - cut] * lower[a]
                        inverse[a] -= corner[k - cut, rows[b] - cut] * lower[b]
                continue
            for c in range(starts[k], starts[k + 1]):
                b = place[rows[c]]
                if b < last:  # places left over from later columns lie beyond this one
                    inverse[b] -= inverse[c] * lower[a]
                    inverse[a] -= inverse[c] * lower[b]
        diagonal[j] = 1 / pivots[j]
        for a in range(first, last):
            diagonal[j] -= lower[a] * inverse[a]
    return diagonal


class ConjugateGradients:
    """Solves by iteration, for a sparse matrix whose factors would not fit. It has no determinant."""

    def __init__(self, values: sparse.csr_array) -> None:
        self.values, self.diagonal = values, values.diagonal()
        # A random vector has a part along every eigenvector, so solving for it detects negative curvature.
        self.solve(np.sqrt(self.diagonal) * np.random.default_rng(0).standard_normal(len(self.diagonal)))

    @property
    def log_det(self) -> float:
        raise TooLargeError(
            f"This sparse matrix of {len(self.diagonal):,} variables is too large to factorise, so its determinant, "
            "and with it the score, cannot be computed. solve(), mahalanobis() and edges() still work."
        )

    def solve(self, b: Array) -> Array:
        if b.ndim == 2:
            return np.reshape([self.solve(column) for column in b.T], b.T.shape).T
        # Scaling to a unit diagonal is the preconditioner, and makes one tolerance suit all units.
        scale = self.diagonal**-0.5

        def times(direction: Array) -> Array:
            product = scale * (self.values @ (scale * direction))
            if direction @ product < _SINGULAR * (direction @ direction):
                raise NotDefiniteError
            return product

        system = LinearOperator(self.values.shape, times, dtype=float)
        solution, failed = cg(system, scale * b, rtol=1e-11, maxiter=_MOST_STEPS)
        if failed:
            raise TooLargeError(
                f"This sparse matrix of {len(b):,} variables is too large to factorise, and too nearly singular to "
                "solve with by iteration. Allow more memory, or regularise more."
            )
        return scale * solution

    @cached_property
    def _unit_root(self) -> SquareRoot:
        scale = sparse.diags_array(self.diagonal**-0.5)
        return SquareRoot(sparse.csr_array(scale @ self.values @ scale))

    def root(self, b: Array, transposed: bool = False) -> Array:
        """Return Lb or Lᵀb, where LLᵀ is the matrix. L is symmetric once the diagonal is scaled to 1."""
        scale = np.sqrt(self.diagonal)
        return self._unit_root.dot((b.T * scale).T) if transposed else (self._unit_root.dot(b).T * scale).T

    @cached_property
    def inverse(self) -> Array:
        return _mirrored(self.solve(np.eye(len(self.diagonal))))

    @cached_property
    def inverse_diagonal(self) -> Array:
        """Costs one solve for each variable."""
        strips = inverse_strips(self.solve, len(self.diagonal))
        return np.concatenate([strip.diagonal(-start).copy() for start, strip in strips])


Solver = Cholesky | SparseLU | ConjugateGradients


def factorize(values: Array | sparse.csr_array) -> Solver:
    """Prepare to solve with a symmetric matrix in the quickest way that fits, or raise `NotDefiniteError`."""
    if isinstance(values, np.ndarray):
        return Cholesky(values)
    p = values.shape[0]
    if values.diagonal().min() <= 0:
        raise NotDefiniteError
    # The three solvers agree to rounding, so these sizes change the cost alone.
    dense_fits = p <= 12_000 and 24 * p**2 <= budget()
    if p <= 600 or (dense_fits and values.nnz > p**2 / 20):
        return Cholesky(values.toarray())
    entries, work = factor_cost(values)
    # A dense multiply-add is many times quicker than a sparse one.
    if dense_fits and 10 * work > p**3 / 3:
        return Cholesky(values.toarray())
    return SparseLU(values) if is_affordable(entries, work) else ConjugateGradients(values)
