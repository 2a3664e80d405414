"""Matrix norms, and the losses of an estimate against the truth.

A matrix is an array, a SciPy sparse matrix, a structured ``Matrix``, or a fitted estimator, which stands for its
covariance. Sparse and low-rank forms are used as they are, so no dense p × p matrix is built from them, except
by ``scorecard``.
"""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from covtide.matrices.base import Matrix, NotDefiniteError
from covtide.matrices.difference import Difference, shape_of
from covtide.matrices.explicit import Explicit
from covtide.matrices.hermitian import refuse_complex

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
    return Difference(_operand(matrix)).operator_norm(r, r if s is None else s)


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
    return Difference(_operand(matrix)).entrywise_norm(order)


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
    return Difference(*_pair(estimate, truth)).entrywise_norm(2) ** 2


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
    return Difference(*_pair(estimate, truth)).operator_norm(2, 2)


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
    return Difference(*_pair(estimate, truth)).operator_norm(1, 1)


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
    return Difference(*_pair(estimate, truth)).entrywise_norm(np.inf)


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
    .. [1] James, W. and Stein, C. (1961). Estimation with quadratic loss. Proceedings of the Fourth Berkeley Symposium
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
    entries, truth = Difference(truth), truth if isinstance(truth, Matrix) else Explicit(truth)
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
    p, columns = shape_of(truth)
    if p != columns:
        raise ValueError(f"A covariance is square; got shape {(p, columns)}.")
    estimate, truth = Difference(estimate).dense(), Difference(truth).dense()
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
        refuse_complex(getattr(matrix, "matrix_", None))
        if hasattr(matrix, "matrix_") and not matrix.excluded_:
            return matrix.matrix_
        matrix = matrix.covariance_
    values = sparse.csr_array(matrix, dtype=float) if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)
    if values.ndim != 2 or 0 in values.shape:
        raise ValueError(f"Expected a matrix, got shape {values.shape}.")
    if not np.isfinite(values.data if sparse.issparse(values) else values).all():
        raise ValueError("The matrix holds NaN or infinity. Drop any variable that was never observed.")
    return values


def _pair(estimate: Any, truth: Any) -> tuple[Any, Any]:
    estimate, truth = _operand(estimate), _operand(truth)
    if shape_of(estimate) != shape_of(truth):
        raise ValueError(
            f"The estimate has shape {shape_of(estimate)} and the truth {shape_of(truth)}; they must agree."
        )
    return estimate, truth
