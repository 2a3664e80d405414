"""Matrix norms, and the losses of an estimate against the truth.

A matrix is an array, a SciPy sparse matrix, a structured `Matrix`, or a fitted estimator, which stands for its
covariance. Sparse and low-rank forms are used as they are, so no dense p × p matrix is built from them, except
by `scorecard`.
"""

from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, svds

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix, NotDefiniteError
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank

_BLOCK_CELLS = 2**21
_LEAST_EIGENVALUE = 1e-12  # of a matrix with variances near 1; a smaller one is rounding error about zero


def operator_norm(matrix: Any, r: float = 2, s: float | None = None) -> float:
    """Return ‖M‖_(r,s) = max |Mx|_s/|x|_r, where s is r unless given.

    (2, 2) is the largest singular value, (1, 1) the largest absolute column sum and (inf, inf) that of a row.
    Any (1, s) and (r, inf) is exact too. Other pairs are NP-hard or have no formula, and are refused.

    >>> operator_norm([[1, -2], [3, 4]], 1), operator_norm([[1, -2], [3, 4]], np.inf)
    (6.0, 7.0)
    """
    return _Sum(_operand(matrix)).operator_norm(r, r if s is None else s)


def entrywise_norm(matrix: Any, order: float = 2) -> float:
    """Return the norm of the entries as one vector: 1 sums their sizes, 2 is Frobenius, and inf is the largest.

    >>> entrywise_norm(np.eye(9))
    3.0
    """
    return _Sum(_operand(matrix)).entrywise_norm(order)


def frobenius_loss(estimate: Any, truth: Any) -> float:
    """Return the **squared** Frobenius norm of the error."""
    return _Sum(*_pair(estimate, truth)).entrywise_norm(2) ** 2


def spectral_loss(estimate: Any, truth: Any) -> float:
    """Return the spectral norm of the error."""
    return _Sum(*_pair(estimate, truth)).operator_norm(2, 2)


def l1_loss(estimate: Any, truth: Any) -> float:
    """Return the (1, 1) norm of the error: its largest absolute column sum."""
    return _Sum(*_pair(estimate, truth)).operator_norm(1, 1)


def max_loss(estimate: Any, truth: Any) -> float:
    """Return the largest error of any entry."""
    return _Sum(*_pair(estimate, truth)).entrywise_norm(np.inf)


def stein_loss(precision: Any, sigma: Any) -> float:
    """Return tr(ΘΣ) − log det(ΘΣ) − p, twice the Kullback–Leibler divergence from the truth to the estimate.

    `precision` is the estimated Θ as an array or sparse matrix, or else a fitted estimator or `Matrix`. `sigma` is the
    true covariance. An estimate that is not positive definite has an infinite loss.

    >>> round(stein_loss(2 * np.eye(3), np.eye(3)), 4)
    0.9206
    """
    estimate, truth = _pair(precision, sigma)
    if not isinstance(estimate, Matrix):
        estimate = Explicit(estimate, "covariance" if hasattr(precision, "fit") else "precision")
    entries, truth = _Sum(truth), truth if isinstance(truth, Matrix) else Explicit(truth)
    try:
        true_log_det = truth.log_det
    except NotDefiniteError:
        raise ValueError("sigma must be positive definite for the Stein loss; use frobenius_loss.") from None
    try:
        log_det = estimate.log_det
        if isinstance(estimate, Explicit) and estimate.side == "precision" and entries.written_out:
            trace = (estimate.values * entries.explicit).sum()
        else:
            trace = sum(np.trace(estimate.solve(block)[part]) for part, block in entries.blocks())
    except NotDefiniteError:
        return np.inf
    return float(trace + log_det - true_log_det - truth.size)


def scorecard(estimate: Any, truth: Any) -> dict[str, float]:
    """Judge a covariance estimate by two losses, and by whether it keeps the variances and the strongest pattern.

    Both matrices are first divided by the true standard deviations, so units do not matter. Both are made dense.

    Parameters
    ----------
    estimate : array, sparse matrix or fitted estimator
        The estimated covariance.
    truth : array or sparse matrix
        The true covariance, which must be positive definite.

    Returns
    -------
    dict
        "stein" is the Stein loss, infinite for a singular estimate, and "frobenius" the norm of the error over that of
        the truth. The rest are estimated variances over true ones, ideally 1: "variance" is the mean over variables,
        "leading_mode" is along the truth's first eigenvector, and "average" is for the mean of all variables.

    Examples
    --------
    >>> card = scorecard(np.eye(2), [[1, 0.6], [0.6, 1]])
    >>> round(card["variance"], 3), round(card["leading_mode"], 3)
    (1.0, 0.625)
    """
    estimate, truth = _pair(estimate, truth)
    p, columns = _shape(truth)
    if p != columns:
        raise ValueError(f"A covariance is square; got shape {(p, columns)}.")
    estimate, truth = _Sum(estimate).dense(), _Sum(truth).dense()
    if not (np.diag(truth) > 0).all():
        raise ValueError("Every true variance must be positive. Drop the constant variables.")
    units = np.outer(*[np.sqrt(np.diag(truth))] * 2)
    estimate, truth = estimate / units, truth / units
    stein = stein_loss(Explicit(estimate), truth)
    if stein < np.inf and linalg.eigvalsh(estimate, subset_by_index=[0, 0])[0] <= _LEAST_EIGENVALUE:
        stein = np.inf
    mode = linalg.eigh(truth, subset_by_index=[p - 1, p - 1])[1][:, 0]
    return {
        "stein": stein,
        "frobenius": float(np.linalg.norm(estimate - truth) / np.linalg.norm(truth)),
        "variance": float(np.trace(estimate) / p),
        "leading_mode": float((mode @ estimate @ mode) / (mode @ truth @ mode)),
        "average": float(estimate.sum() / truth.sum()),
    }


def _operand(matrix: Any) -> Any:
    """Return a `Matrix`, a CSR array or a float array."""
    if isinstance(matrix, Matrix):
        return matrix
    if hasattr(matrix, "fit"):
        if hasattr(matrix, "matrix_") and not matrix.excluded_:
            return matrix.matrix_
        matrix = matrix.covariance_
    values = sparse.csr_array(matrix, dtype=float) if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"Expected a matrix, got shape {values.shape}.")
    if not np.isfinite(values.data if sparse.issparse(values) else values).all():
        raise ValueError("The matrix holds NaN or infinity. Drop any variable that was never observed.")
    return values


def _shape(operand: Any) -> tuple[int, int]:
    return (operand.size, operand.size) if isinstance(operand, Matrix) else operand.shape


def _pair(estimate: Any, truth: Any) -> tuple[Any, Any]:
    estimate, truth = _operand(estimate), _operand(truth)
    if _shape(estimate) != _shape(truth):
        raise ValueError(f"The estimate has shape {_shape(estimate)} and the truth {_shape(truth)}; they must agree.")
    return estimate, truth


class _Sum:
    """A matrix, or a difference of two, as explicit + F·diag(signs)·Fᵀ + terms known only by their products."""

    def __init__(self, *terms: Any) -> None:
        self.shape = _shape(terms[0])
        self.factors, self.signs = np.zeros((self.shape[0], 0)), np.zeros(0)
        self.implicit: list[tuple[int, Matrix]] = []
        explicit = []
        for sign, term in zip((1, -1), terms, strict=False):
            while isinstance(term, LowRank):
                self.factors = np.hstack([self.factors, term.factors])
                self.signs = np.append(self.signs, np.full(term.factors.shape[1], sign))
                term = term.base
            if isinstance(term, Diagonal):
                term = sparse.diags_array(term.variances, format="csr")
            elif isinstance(term, Explicit) and term.side == "covariance":
                term = term.values
            if isinstance(term, Matrix):
                self.implicit.append((sign, term))
            else:
                explicit.append(sign * term)
        self.explicit = reduce(add, explicit) if explicit else sparse.csr_array(self.shape)
        self.written_out = not self.implicit and not len(self.signs)

    def structured_dot(self, b: Array) -> Array:
        """Multiply by everything but the explicit part. What is left is symmetric."""
        product = self.factors @ (self.signs * (b.T @ self.factors)).T
        return sum((sign * term.dot(b) for sign, term in self.implicit), product)

    def blocks(self, transpose: bool = False) -> Iterator[tuple[slice, Array]]:
        """Yield the entries of a square matrix densely, a few columns at a time."""
        p = self.shape[0]
        explicit = self.explicit.T if transpose else self.explicit
        width = max(1, _BLOCK_CELLS // p)
        for start in range(0, p, width):
            part = slice(start, min(start + width, p))
            block = self.factors @ (self.factors[part] * self.signs).T + explicit[:, part]
            for sign, term in self.implicit:
                block += sign * term.dot(np.eye(p, part.stop - start, -start))
            yield part, block

    def dense(self) -> Array:
        return np.hstack([block for _, block in self.blocks()])

    def column_norms(self, order: float, transpose: bool = False) -> Array:
        if not self.written_out:
            return np.concatenate([np.linalg.norm(block, order, axis=0) for _, block in self.blocks(transpose)])
        norm: Any = sparse.linalg.norm if sparse.issparse(self.explicit) else np.linalg.norm
        return np.ravel(norm(self.explicit, order, axis=int(transpose)))

    def entrywise_norm(self, order: float) -> float:
        if not order >= 1:
            raise ValueError(f"order must be at least 1 to give a norm; got {order}.")
        if order == 2 and len(self.signs) and not self.implicit and sparse.issparse(self.explicit):
            # Expand the square, which takes O(p) time and not O(p²).
            basis, triangle = np.linalg.qr(self.factors)
            core = triangle * self.signs @ triangle.T
            cross = np.vdot(core, basis.T @ (self.explicit @ basis))
            return float(np.sqrt(max(0, np.sum(self.explicit.data**2) + 2 * cross + np.sum(core**2))))
        return float(np.linalg.norm(self.column_norms(order), order))

    def operator_norm(self, r: float, s: float) -> float:
        if r == 1 and s >= 1:
            return float(self.column_norms(s).max())
        if s == np.inf and r > 1:
            return float(self.column_norms(1 / (1 - 1 / r), transpose=True).max())
        if not r == s == 2:
            raise ValueError(f"The ({r}, {s}) norm cannot be computed; choose (2, 2), (1, s) or (r, inf), from 1 up.")
        if self.written_out and min(self.shape) <= cutoffs.MOST_ALWAYS_DECOMPOSED:
            return float(np.linalg.norm(np.zeros(self.shape) + self.explicit, 2))
        if min(self.shape) <= cutoffs.MOST_ALWAYS_DECOMPOSED:
            return float(np.linalg.norm(self.dense(), 2))
        operator = (
            self.explicit
            if self.written_out
            else LinearOperator(
                self.shape,
                matvec=lambda b: self.explicit @ b + self.structured_dot(b),
                rmatvec=lambda b: self.explicit.T @ b + self.structured_dot(b),
                dtype=float,
            )
        )
        start = np.random.default_rng(0).standard_normal(self.shape[1])
        if not (operator @ start).any():  # Lanczos cannot start on a zero matrix
            return 0.0
        return float(svds(operator, 1, tol=1e-3, v0=start[: min(self.shape)], return_singular_vectors=False)[0])
