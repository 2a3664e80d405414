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
    """Return D(u) = p⁻² Σ min(u², σ²), what thresholding at u costs in bias (eq. 8).

    >>> smallness(np.eye(2), 0.5)
    0.125
    """
    sizes = _sizes_at(sigma, u)
    return float(np.sum(np.minimum(sizes.data, u) ** 2) / sizes.shape[0] ** 2)


def share_above(sigma: Any, u: float) -> float:
    """Return F(u), the share of entries that are at least u in size (eq. 38)."""
    sizes = _sizes_at(sigma, u)
    return float(np.count_nonzero(sizes.data >= u) / sizes.shape[0] ** 2) if u else 1.0


def column_smallness(sigma: Any, u: float) -> float:
    """Return D_*(u) = max_k Σ_j min(|σ_jk|, u) (eq. 23)."""
    sizes = _sizes_at(sigma, u)
    return _largest_column(sizes, np.minimum(sizes.data, u))


def column_count(sigma: Any, u: float) -> int:
    """Return N_*(u), the most entries of size at least u in one column (eq. 23)."""
    sizes = _sizes_at(sigma, u)
    return int(_largest_column(sizes, sizes.data >= u)) if u else sizes.shape[0]


def precision_smallness(precision: Any, u: float, *, diagonal: bool = True) -> float:
    """Return D^*(u) = p⁻² Σ u·min(u, |ω|) (eq. 51), or D^−(u) without the diagonal."""
    sizes = _sizes_at(precision, u)
    total = np.minimum(sizes.data, u).sum() - (0 if diagonal else np.minimum(sizes.diagonal(), u).sum())
    return float(u * total / sizes.shape[0] ** 2)


def weak_radius(sigma: Any, r: float) -> float:
    """Return the least M for the class H_r(M): at most M·u^(−r) entries reach u, for all u ≤ 1 (eq. 42)."""
    check_exponent(r, below=2)
    ranked = _ranked(sigma)
    return float(np.max(np.arange(1, len(ranked) + 1) * ranked**r, initial=0))


def log_radius(sigma: Any, r: float) -> float:
    """Return the least M for the class L_r(M): at most M·log^r(2 + 1/u) entries reach u, for all u ≤ 1 (eq. 43)."""
    check_exponent(r, below=np.inf)
    ranked = _ranked(sigma)
    logs = np.log1p(2 * ranked) - np.log(ranked)  # log(2 + 1/u), safe for the tiniest u
    return float(np.max(np.arange(1, len(ranked) + 1) / logs**r, initial=0))


def strong_radius(sigma: Any, r: float) -> float:
    """Return the least M for the class G_r(M): max_k Σ_j |σ_jk|^r, where 0⁰ = 0 (eq. 45).

    >>> strong_radius([[1, 0.25], [0.25, 1]], 0.5)
    1.5
    """
    check_exponent(r, below=1)
    sizes = magnitudes(sigma)
    return _largest_column(sizes, sizes.data**r)


def bandable_radius(sigma: Any, alpha: float) -> tuple[float, float]:
    """Return the largest ε and the least C for Bickel and Levina's class U(ε, alpha, C).

    The eigenvalues lie in [ε, 1/ε], and the entries of a column beyond band k ≥ 1 sum to at most C·k^(−alpha) in size.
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
    """Return φ(k) = tr Aᵏ, for even k and A the symmetric pattern of nonzeros, diagonal included."""
    if k < 2 or k % 2:
        raise ValueError(f"k must be even and at least 2, got {k}")
    pattern = magnitudes(sigma).sign()
    if pattern.nnz > 0.1 * pattern.shape[0] ** 2:  # sparse products are far slower on a full pattern
        return float(np.sum(np.linalg.matrix_power(pattern.toarray(), k // 2) ** 2))
    return float(np.sum(sparse.linalg.matrix_power(pattern, k // 2).data ** 2))


def sparsity_index(sigma: Any, k: int = 4) -> float:
    """Return El Karoui's β = (log φ(k)/log p − 1)/(k − 1): 0 if diagonal, 1 if full.

    Below ½, thresholding is consistent in the spectral norm while p/n stays bounded.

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
