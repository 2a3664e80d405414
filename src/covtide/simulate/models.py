"""Covariance matrices with a known structure. Each function returns a dense p × p array."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import toeplitz
from scipy.spatial.distance import pdist, squareform
from scipy.special import gammaln, kve

from covtide.simulate.noise import Seed, check_counts, square


def uniform_sites(p: int, dimension: int = 2, random_state: Seed = None) -> np.ndarray:
    """Return p × dimension coordinates, uniform on a cube that holds one site per unit of volume."""
    check_counts(p=p, dimension=dimension)
    return np.random.default_rng(random_state).uniform(0, p ** (1 / dimension), (p, dimension))


def rational_quadratic(sites: ArrayLike, scale: float, decay: float = 4.0) -> np.ndarray:
    """Return (1 + d²/(decay·scale²))^(−decay/2), whose tail is d^(−decay). `sites` is p × dimension, or p on a line.

    >>> rational_quadratic([0, 2], scale=1).tolist()
    [[1.0, 0.25], [0.25, 1.0]]
    """
    _check_range("decay", decay, 0, np.inf)
    return _spread((1 + _distances(sites, scale) ** 2 / decay) ** (-decay / 2))


def gamma_exponential(sites: ArrayLike, scale: float, gamma: float = 1.0) -> np.ndarray:
    """Return exp(−(d/scale)^gamma), for gamma in (0, 2]. `sites` is p × dimension, or p on a line."""
    if not 0 < gamma <= 2:
        raise ValueError(f"gamma must lie in (0, 2] for the matrix to be a covariance, got {gamma}")
    return _spread(np.exp(-(_distances(sites, scale) ** gamma)))


def matern(sites: ArrayLike, scale: float, smoothness: float = 1.5) -> np.ndarray:
    """Return 2^(1−ν)/Γ(ν)·x^ν·K_ν(x), with x = √(2ν)·d/scale and ν the smoothness, from 0 to 50."""
    _check_range("smoothness", smoothness, 0, 50)
    x = np.sqrt(2 * smoothness) * _distances(sites, scale)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = (1 - smoothness) * np.log(2) - gammaln(smoothness) + smoothness * np.log(x) + np.log(kve(smoothness, x))
    # K_ν overflows only for sites so close that their correlation is 1, and fmin passes over the NaN at d = 0.
    return _spread(np.fmin(np.exp(logs - x), 1.0))


def ar1(p: int, rho: float) -> np.ndarray:
    """Return rho^|i−j|, the covariance along an autoregression of order 1.

    >>> ar1(3, 0.5)[0].tolist()
    [1.0, 0.5, 0.25]
    """
    _check_range("rho", rho, -1, 1)
    return toeplitz(float(rho) ** _lags(p))


def ma1(p: int, rho: float) -> np.ndarray:
    """Return the tridiagonal matrix with unit variances and neighbour correlation rho, from −0.5 to 0.5."""
    if not abs(rho) <= 0.5:
        raise ValueError(f"a moving average of order 1 has a correlation from -0.5 to 0.5, got rho={rho}")
    lags = _lags(p)
    return toeplitz((lags == 0) + float(rho) * (lags == 1))


def fractional_gaussian_noise(p: int, hurst: float) -> np.ndarray:
    """Return ½((d+1)^2H − 2d^2H + |d−1|^2H), d = |i−j|. H = 0.5 is white, and a larger H has long memory."""
    if not 0 < hurst <= 1:
        raise ValueError(f"hurst must lie in (0, 1], got {hurst}")
    d, power = _lags(p), 2.0 * hurst
    return toeplitz(((d + 1) ** power - 2 * d**power + np.abs(d - 1) ** power) / 2)


def spiked(p: int, spikes: ArrayLike) -> np.ndarray:
    """Return the diagonal matrix whose first eigenvalues are `spikes` (one or several), and the rest 1."""
    check_counts(p=p)
    leading = np.ravel(spikes).astype(float)
    if len(leading) > p or not ((leading > 0) & (leading < np.inf)).all():
        raise ValueError(f"spikes must be at most p={p} positive numbers, got {leading}")
    return np.diag(np.r_[leading, np.ones(p - len(leading))])


def factor(
    p: int, strengths: ArrayLike, noise: float = 1.0, *, support: int | None = None, random_state: Seed = None
) -> np.ndarray:
    """Return Σ_j strengths[j]·θ_j θ_jᵀ + noise·I, for random orthonormal θ_j.

    The leading eigenvalues are strengths + noise. With `support`, each θ_j has that many nonzeros of its own.

    >>> np.linalg.eigvalsh(factor(4, [5, 2], random_state=0)).round(6).tolist()
    [1.0, 1.0, 3.0, 6.0]
    """
    variances = np.ravel(strengths).astype(float)
    rank, width = len(variances), 1 if support is None else support
    check_counts(p=p, support=width)
    if rank * width > p:
        raise ValueError(f"{rank} orthogonal factors need p of at least {rank * width}, got {p}")
    if not ((variances >= 0).all() and noise >= 0):
        raise ValueError("strengths and noise are variances, so they must not be negative")
    rng = np.random.default_rng(random_state)
    directions = rng.standard_normal((p, rank))
    if support is None:
        directions = np.linalg.qr(directions)[0]
    else:
        directions *= rng.permutation(p)[:, None] // support == np.arange(rank)
        directions /= np.linalg.norm(directions, axis=0)
    loadings = directions * np.sqrt(variances)
    return loadings @ loadings.T + noise * np.eye(p)


def arrow(p: int, epsilon: float) -> np.ndarray:
    """Return the identity with epsilon along the first row and column: few entries, but one variable meets all."""
    check_counts(p=p)
    if not epsilon**2 * (p - 1) < 1:
        raise ValueError(f"|epsilon| must be below (p − 1)^(−1/2) for a positive definite matrix, got {epsilon}")
    sigma = np.eye(p)
    sigma[0, 1:] = sigma[1:, 0] = epsilon
    return sigma


def hilbert_schmidt(
    stationary: ArrayLike, size: float = 1.0, decay: float = 1.0, random_state: Seed = None
) -> np.ndarray:
    """Return a stationary covariance plus a random positive semidefinite term of Frobenius norm `size`.

    The term's entries fall as (i·j)^(−decay). As decay is above ½ they are square-summable however large p is,
    so the sum can still be banded, although it is not Toeplitz.
    """
    base = square(stationary, "stationary")
    _check_range("size", size, 0, np.inf)
    _check_range("decay", decay, 0.5, np.inf)
    p = len(base)
    loadings = np.random.default_rng(random_state).standard_normal((p, 5)) * np.arange(1.0, p + 1)[:, None] ** -decay
    term = loadings @ loadings.T
    return base + size / np.linalg.norm(term) * term


def sparse_graph(p: int, kind: str = "random", degree: int = 6, random_state: Seed = None) -> np.ndarray:
    """Return a sparse **precision** matrix, with exact zeros, whose inverse has unit variances.

    `kind` is "random" (edges drawn uniformly, `degree` a variable on average), "hub" (stars with `degree` spokes),
    "band" (the `degree` nearest on a line, rounded up to even) or "scale-free" (a preferential-attachment tree).
    Weights are 0.4 to 0.8 in size with either sign, and the diagonal lifts the least eigenvalue to 0.2 before scaling.

    >>> int(np.count_nonzero(np.triu(sparse_graph(20, "hub", degree=4, random_state=0), 1)))
    16
    """
    check_counts(p=p, degree=degree)
    rng = np.random.default_rng(random_state)
    sources, targets = _edges(kind, p, degree, rng)
    precision = np.zeros((p, p))
    precision[sources, targets] = rng.uniform(0.4, 0.8, len(sources)) * rng.choice([-1, 1], len(sources))
    precision = precision + precision.T
    np.fill_diagonal(precision, 0.2 - np.linalg.eigvalsh(precision)[0])
    deviations = np.sqrt(np.diag(np.linalg.inv(precision)))
    return precision * np.outer(deviations, deviations)


def _edges(kind: str, p: int, degree: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    if kind == "scale-free":
        ends = [0]  # a variable appears once for each of its edges, so a uniform draw favours the well connected
        for newcomer in range(1, p):
            ends += [ends[rng.integers(len(ends))], newcomer]
        return np.array(ends[1::2], dtype=int), np.array(ends[2::2], dtype=int)
    sources, targets = np.triu_indices(p, 1)
    chosen: np.ndarray
    if kind == "random":
        chosen = rng.choice(len(sources), min(degree * p // 2, len(sources)), replace=False)
    elif kind == "hub":
        chosen = sources == targets - targets % (degree + 1)
    elif kind == "band":
        chosen = targets - sources <= (degree + 1) // 2
    else:
        raise ValueError(f"unknown kind of graph {kind!r}; choose random, hub, band or scale-free")
    return sources[chosen], targets[chosen]


def _distances(sites: ArrayLike, scale: float) -> np.ndarray:
    """Return the distance of each pair of sites, in units of scale."""
    _check_range("scale", scale, 0, np.inf)
    points = np.asarray(sites, dtype=float)
    if points.ndim not in (1, 2) or not points.size or not np.isfinite(points).all():
        raise ValueError("sites must be finite coordinates, one row a variable; uniform_sites(p) makes some")
    return pdist(points.reshape(len(points), -1)) / scale


def _spread(pairs: np.ndarray) -> np.ndarray:
    sigma = squareform(pairs)
    np.fill_diagonal(sigma, 1.0)
    return sigma


def _lags(p: int) -> np.ndarray:
    check_counts(p=p)
    return np.arange(p)


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low < value < high:
        raise ValueError(f"{name} must lie strictly between {low} and {high}, got {value}")
