"""Matrix norms, and the losses of an estimate against the truth.

A matrix is an array, a SciPy sparse matrix, a structured ``Matrix``, or a fitted estimator, which stands for its
covariance. Sparse and low-rank forms are used as they are, so no dense p × p matrix is built from them, except
by ``scorecard``.
"""

from collections.abc import Iterator
from functools import partial, reduce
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
    """Return the operator norm ‖M‖ = max ‖Mx‖ₛ / ‖x‖ᵣ.

    (2, 2) is the largest singular value, (1, 1) the largest absolute column sum and (inf, inf) that of a row.
    Any (1, s) and (r, inf) is exact too. Other pairs are NP-hard or have no formula, and are refused.

    Parameters
    ----------
    matrix : array, sparse matrix or fitted estimator
        The matrix M. An estimator stands for its covariance.
    r : float, default=2
        The order of the norm of x, from 1 to infinity.
    s : float, optional
        The order of the norm of Mx. It is ``r`` unless given.

    Returns
    -------
    float
        The norm. Beyond 300 rows and columns, (2, 2) is found by Lanczos's method.

    See Also
    --------
    entrywise_norm : A norm of the entries as one vector.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.norms import operator_norm
    >>> operator_norm([[1, -2], [3, 4]], 1), operator_norm([[1, -2], [3, 4]], np.inf)
    (6.0, 7.0)
    """
    return _Sum(_operand(matrix)).operator_norm(r, r if s is None else s)


def entrywise_norm(matrix: Any, order: float = 2) -> float:
    """Return the norm of the entries as one vector.

    Parameters
    ----------
    matrix : array, sparse matrix or fitted estimator
        An estimator stands for its covariance.
    order : float, default=2
        At least 1. 1 sums the absolute values, 2 is the Frobenius norm, and infinity takes the largest.

    Returns
    -------
    float
        The norm.

    See Also
    --------
    operator_norm : A norm of the matrix as a linear map.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.norms import entrywise_norm
    >>> entrywise_norm(np.eye(9))
    3.0
    """
    return _Sum(_operand(matrix)).entrywise_norm(order)


def frobenius_loss(estimate: Any, truth: Any) -> float:
    """Return the **squared** Frobenius norm of the error.

    Parameters
    ----------
    estimate : array, sparse matrix or fitted estimator
        The estimate. An estimator stands for its covariance.
    truth : array, sparse matrix or fitted estimator
        The true matrix, of the same shape.

    Returns
    -------
    float
        The sum of the squared errors of all entries.

    See Also
    --------
    entrywise_norm : The Frobenius norm itself.
    scorecard : Several measures that do not depend on units.

    Examples
    --------
    >>> from covtide.norms import frobenius_loss
    >>> frobenius_loss([[4, 0], [0, 5]], [[1, 0], [0, 1]])
    25.0
    """
    return _Sum(*_pair(estimate, truth)).entrywise_norm(2) ** 2


def spectral_loss(estimate: Any, truth: Any) -> float:
    """Return the spectral norm of the error.

    Parameters
    ----------
    estimate : array, sparse matrix or fitted estimator
        The estimate. An estimator stands for its covariance.
    truth : array, sparse matrix or fitted estimator
        The true matrix, of the same shape.

    Returns
    -------
    float
        The largest singular value of the error.

    See Also
    --------
    operator_norm : The same norm of any matrix.
    scorecard : Several measures that do not depend on units.

    Examples
    --------
    >>> from covtide.norms import spectral_loss
    >>> spectral_loss([[4, 0], [0, 5]], [[1, 0], [0, 1]])
    4.0
    """
    return _Sum(*_pair(estimate, truth)).operator_norm(2, 2)


def l1_loss(estimate: Any, truth: Any) -> float:
    """Return the (1, 1) operator norm of the error.

    Parameters
    ----------
    estimate : array, sparse matrix or fitted estimator
        The estimate. An estimator stands for its covariance.
    truth : array, sparse matrix or fitted estimator
        The true matrix, of the same shape.

    Returns
    -------
    float
        The largest absolute column sum of the error.

    See Also
    --------
    operator_norm : The same norm of any matrix.
    scorecard : Several measures that do not depend on units.

    Examples
    --------
    >>> from covtide.norms import l1_loss
    >>> l1_loss([[4, 0], [0, 5]], [[1, 0], [0, 1]])
    4.0
    """
    return _Sum(*_pair(estimate, truth)).operator_norm(1, 1)


def max_loss(estimate: Any, truth: Any) -> float:
    """Return the largest error of any entry.

    Parameters
    ----------
    estimate : array, sparse matrix or fitted estimator
        The estimate. An estimator stands for its covariance.
    truth : array, sparse matrix or fitted estimator
        The true matrix, of the same shape.

    Returns
    -------
    float
        The largest absolute entry of the error.

    See Also
    --------
    entrywise_norm : The same norm of any matrix.
    scorecard : Several measures that do not depend on units.

    Examples
    --------
    >>> from covtide.norms import max_loss
    >>> max_loss([[4, 0], [0, 5]], [[1, 0], [0, 1]])
    4.0
    """
    return _Sum(*_pair(estimate, truth)).entrywise_norm(np.inf)


def stein_loss(precision: Any, sigma: Any) -> float:
    """Return tr(ΘΣ) − log det(ΘΣ) − p, twice the Kullback–Leibler divergence between two Gaussian distributions.

    Parameters
    ----------
    precision : array, sparse matrix or fitted estimator
        The estimated precision Θ. An estimator, or its ``matrix_``, stands for its precision here.
    sigma : array, sparse matrix or fitted estimator
        The true covariance Σ, which must be positive definite.

    Returns
    -------
    float
        The loss [1]_, which does not depend on units. It is infinite if the estimate is not positive definite.

    See Also
    --------
    scorecard : This loss among other measures, from a covariance.

    References
    ----------
    .. [1] W. James and C. Stein (1961). Estimation with quadratic loss. Proceedings of the Fourth Berkeley Symposium
       on Mathematical Statistics and Probability 1, 361–379.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.norms import stein_loss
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
        if isinstance(estimate, Explicit) and estimate.side == "precision" and entries.is_explicit:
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

    See Also
    --------
    stein_loss : The Stein loss alone, which keeps sparse and low-rank forms.
    frobenius_loss : The squared Frobenius error, in the units of the data.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.norms import scorecard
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
                self.signs = np.append(self.signs, sign * term.factor_signs)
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
        self.is_explicit = not self.implicit and not len(self.signs)

    def dot(self, b: Array, transpose: bool = False) -> Array:
        """Multiply by a square matrix or its transpose. Only the explicit part can be asymmetric."""
        product = (self.explicit.T if transpose else self.explicit) @ b
        product = product + self.factors @ (self.signs * (b.T @ self.factors)).T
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
        return np.zeros(self.shape) + self.explicit if self.is_explicit else np.hstack([b for _, b in self.blocks()])

    def column_norms(self, order: float, transpose: bool = False) -> Array:
        if not self.is_explicit:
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
        if min(self.shape) <= cutoffs.MOST_ALWAYS_DECOMPOSED:
            return float(np.linalg.norm(self.dense(), 2))
        products = self.dot, partial(self.dot, transpose=True)
        operator = self.explicit if self.is_explicit else LinearOperator(self.shape, *products, dtype=float)
        start = np.random.default_rng(0).standard_normal(self.shape[1])
        if not (operator @ start).any():  # Lanczos cannot start on a zero matrix
            return 0.0
        return float(svds(operator, 1, tol=1e-3, v0=start[: min(self.shape)], return_singular_vectors=False)[0])
