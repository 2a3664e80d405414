"""How sparse a matrix is: smallness measures, and the radii of the classes on which rates are stated.

Each function takes a square array or SciPy sparse matrix.
"""

from typing import Any

import numpy as np
from scipy import sparse


def magnitudes(matrix: Any) -> sparse.csr_array:
    """Return the absolute values of the nonzero entries."""
    shape = np.shape(matrix)
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ValueError(f"expected a square matrix, got shape {shape}")
    sizes = abs(sparse.csr_array(matrix if sparse.issparse(matrix) else np.asarray(matrix), dtype=float))
    if not np.isfinite(sizes.data).all():
        raise ValueError("the matrix holds NaN or infinity; give finite entries")
    sizes.eliminate_zeros()
    return sizes


def smallness(sigma: Any, u: float) -> float:
    """Return D(u) = p⁻² Σ min(u², σ²), the bias of thresholding at u.

    This is eq. 8 of [1]_.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    u : float
        The threshold, zero or positive.

    Returns
    -------
    float
        The smallness, from 0 to u².

    See Also
    --------
    frobenius_rate : Adds the noise.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.theory import smallness
    >>> smallness(np.eye(2), 0.5)
    0.125
    """
    sizes = _sizes_at(sigma, u)
    return float(np.sum(np.minimum(sizes.data, u) ** 2) / sizes.shape[0] ** 2)


def share_above(sigma: Any, u: float) -> float:
    """Return F(u), the share of entries that are at least u in size.

    This is eq. 38 of [1]_.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    u : float
        The threshold, zero or positive.

    Returns
    -------
    float
        The share of all p² entries.

    See Also
    --------
    smallness : The bias of thresholding at u.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.theory import share_above
    >>> share_above(np.eye(4), 0.5)
    0.25
    """
    sizes = _sizes_at(sigma, u)
    return float(np.count_nonzero(sizes.data >= u) / sizes.shape[0] ** 2) if u else 1.0


def column_smallness(sigma: Any, u: float) -> float:
    """Return the largest column sum of ``min(|σ_jk|, u)``, the spectral bias of thresholding at u.

    This is ``D_*(u)`` in eq. 23 of [1]_.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    u : float
        The threshold, zero or positive.

    Returns
    -------
    float
        The largest sum.

    See Also
    --------
    spectral_rate : Adds the noise.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import column_smallness
    >>> column_smallness([[1, 0.25], [0.25, 1]], 0.5)
    0.75
    """
    sizes = _sizes_at(sigma, u)
    return _largest_column(sizes, np.minimum(sizes.data, u))


def column_count(sigma: Any, u: float) -> int:
    """Return the most entries of size at least u in one column.

    This is ``N_*(u)`` in eq. 23 of [1]_.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    u : float
        The threshold, zero or positive.

    Returns
    -------
    int
        The count, with the diagonal entry.

    See Also
    --------
    spectral_rate : The rate that depends on it.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> from covtide.theory import column_count
    >>> column_count(ar1(10, 0.5), 0.2)
    5
    """
    sizes = _sizes_at(sigma, u)
    return int(_largest_column(sizes, sizes.data >= u)) if u else sizes.shape[0]


def precision_smallness(precision: Any, u: float, *, diagonal: bool = True) -> float:
    """Return the mean of ``u·min(u, |ω_jk|)`` over all entries, the bias of the graphical lasso.

    This is ``D^*(u)`` in eq. 51 of [1]_, or ``D^−(u)`` without the diagonal.

    Parameters
    ----------
    precision : array_like or sparse matrix of shape (p, p)
        A precision matrix.
    u : float
        The threshold, zero or positive.
    diagonal : bool, default=True
        Whether the sum includes the diagonal.

    Returns
    -------
    float
        The smallness, from 0 to u².

    See Also
    --------
    precision_rate : Adds the noise.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.theory import precision_smallness
    >>> precision_smallness(np.eye(2), 0.5)
    0.125
    """
    sizes = _sizes_at(precision, u)
    total = np.minimum(sizes.data, u).sum() - (0 if diagonal else np.minimum(sizes.diagonal(), u).sum())
    return float(u * total / sizes.shape[0] ** 2)


def weak_radius(sigma: Any, r: float) -> float:
    """Return the least M for which a matrix lies in the class H_r(M).

    In that class at most M·u^(−r) entries reach u in size, for all u ≤ 1 (eq. 42 of [1]_).

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    r : float
        The exponent of the class, in [0, 2).

    Returns
    -------
    float
        The radius M.

    See Also
    --------
    weak_class_optimum : The best threshold on the class.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import weak_radius
    >>> weak_radius([[1, 0.75], [0.75, 1]], r=1)
    3.0
    """
    check_exponent(r, below=2)
    ranked = _ranked(sigma)
    return float(np.max(np.arange(1, len(ranked) + 1) * ranked**r, initial=0))


def log_radius(sigma: Any, r: float) -> float:
    """Return the least M for which a matrix lies in the class L_r(M).

    In that class at most M·log^r(2 + 1/u) entries reach u in size, for all u ≤ 1 (eq. 43 of [1]_).

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    r : float
        The exponent of the class, zero or positive.

    Returns
    -------
    float
        The radius M.

    See Also
    --------
    log_class_optimum : The best threshold on the class.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> from covtide.theory import log_radius
    >>> round(log_radius(ar1(10, 0.5), r=1), 2)
    25.19
    """
    check_exponent(r, below=np.inf)
    ranked = _ranked(sigma)
    logs = np.log1p(2 * ranked) - np.log(ranked)  # log(2 + 1/u), safe for the tiniest u
    return float(np.max(np.arange(1, len(ranked) + 1) / logs**r, initial=0))


def strong_radius(sigma: Any, r: float) -> float:
    """Return the least M for which a matrix lies in the class G_r(M).

    That is the largest column sum of ``|σ_jk|^r``, where 0⁰ = 0 (eq. 45 of [1]_).

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    r : float
        The exponent of the class G_r, in [0, 1). Zero is exact sparsity.

    Returns
    -------
    float
        The radius M.

    See Also
    --------
    strong_class_optimum : The best threshold on the class.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import strong_radius
    >>> strong_radius([[1, 0.25], [0.25, 1]], 0.5)
    1.5
    """
    check_exponent(r, below=1)
    sizes = magnitudes(sigma)
    return _largest_column(sizes, sizes.data**r)


def bandable_radius(sigma: Any, alpha: float) -> tuple[float, float]:
    """Return the largest ε and the least C for Bickel and Levina's class U(ε, alpha, C).

    The eigenvalues lie in [ε, 1/ε], and the entries of a column beyond band k ≥ 1 sum to at most C·k^(−alpha) in size.
    See [1]_.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    alpha : float
        The exponent of the decay away from the diagonal.

    Returns
    -------
    epsilon : float
        The largest ε.
    C : float
        The least C.

    See Also
    --------
    banding_rate : The best band on the class.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Regularized estimation of large covariance matrices. Annals of
       Statistics 36, 199–227.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> from covtide.theory import bandable_radius
    >>> [round(value, 3) for value in bandable_radius(ar1(20, 0.5), alpha=1)]
    [0.335, 0.997]
    """
    sizes = magnitudes(sigma).toarray()
    values = np.linalg.eigvalsh(sigma.toarray() if sparse.issparse(sigma) else sigma)
    beyond, radius = np.zeros(len(sizes)), 0.0
    for offset in range(len(sizes) - 1, 1, -1):
        beyond[offset:] += sizes.diagonal(offset)
        beyond[:-offset] += sizes.diagonal(-offset)
        radius = max(radius, beyond.max() * (offset - 1) ** alpha)
    return float(min(values[0], 1 / values[-1])), float(radius)


def closed_walks(sigma: Any, k: int) -> float:
    """Return φ(k) = tr Aᵏ, for even k and A the symmetric pattern of nonzeros, diagonal included.

    See [1]_.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    k : int
        The length of the walks: even, and at least 2.

    Returns
    -------
    float
        The number of closed walks of that length.

    See Also
    --------
    sparsity_index : The exponent of its growth.

    References
    ----------
    .. [1] El Karoui, N. (2008). Operator norm consistent estimation of large-dimensional sparse covariance matrices.
       Annals of Statistics 36, 2717–2756.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.theory import closed_walks
    >>> closed_walks(np.ones((3, 3)), 2)
    9.0
    """
    if k < 2 or k % 2:
        raise ValueError(f"k must be even and at least 2, got {k}")
    pattern = magnitudes(sigma).sign()
    if pattern.nnz > 0.1 * pattern.shape[0] ** 2:  # sparse products are far slower on a full pattern
        return float(np.sum(np.linalg.matrix_power(pattern.toarray(), k // 2) ** 2))
    return float(np.sum(sparse.linalg.matrix_power(pattern, k // 2).data ** 2))


def sparsity_index(sigma: Any, k: int = 4) -> float:
    """Return El Karoui's β = (log φ(k)/log p − 1)/(k − 1): 0 if diagonal, 1 if full.

    Below ½, thresholding is consistent in the spectral norm while p/n stays bounded. See [1]_.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        A covariance matrix.
    k : int, default=4
        The length of the walks: even, and at least 2.

    Returns
    -------
    float
        The index β.

    See Also
    --------
    closed_walks : The count φ(k).

    References
    ----------
    .. [1] El Karoui, N. (2008). Operator norm consistent estimation of large-dimensional sparse covariance matrices.
       Annals of Statistics 36, 2717–2756.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.theory import sparsity_index
    >>> sparsity_index(np.eye(10)), sparsity_index(np.ones((10, 10)))
    (0.0, 1.0)
    """
    walks, p = closed_walks(sigma, k), np.shape(sigma)[0]
    if p < 2 or not walks:
        raise ValueError("the sparsity index needs at least 2 variables and a nonzero entry")
    return float((np.log(walks) / np.log(p) - 1) / (k - 1))


def check_exponent(r: float, below: float) -> None:
    """Refuse an exponent for which the class is not defined."""
    if not 0 <= r < below:
        raise ValueError(f"r must lie in [0, {below}) for this class, got {r}")


def _sizes_at(matrix: Any, u: float) -> sparse.csr_array:
    if not u >= 0:
        raise ValueError(f"the threshold u must not be negative, got {u}")
    return magnitudes(matrix)


def _largest_column(sizes: sparse.csr_array, values: np.ndarray) -> float:
    return float(np.bincount(sizes.indices, weights=values, minlength=1).max())


def _ranked(matrix: Any) -> np.ndarray:
    return np.minimum(np.sort(magnitudes(matrix).data)[::-1], 1.0)
