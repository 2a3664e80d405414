"""Covariance matrices with a known structure. Each function returns a dense p × p array."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import toeplitz
from scipy.spatial.distance import pdist, squareform
from scipy.special import gammaln, kve

from covtide.simulate.noise import Seed, check_counts, square


def uniform_sites(p: int, dimension: int = 2, random_state: Seed = None) -> np.ndarray:
    """Return coordinates that are uniform on a cube with one site to a unit of volume.

    Parameters
    ----------
    p : int
        The number of sites.
    dimension : int, default=2
        The dimension of the space.
    random_state : int or numpy.random.Generator, optional
        Seeds the random numbers.

    Returns
    -------
    ndarray of shape (p, dimension)
        The coordinates.

    See Also
    --------
    rational_quadratic, gamma_exponential, matern : Covariances on such sites.

    Examples
    --------
    >>> from covtide.simulate import uniform_sites
    >>> uniform_sites(100, random_state=0).shape
    (100, 2)
    """
    check_counts(p=p, dimension=dimension)
    return np.random.default_rng(random_state).uniform(0, p ** (1 / dimension), (p, dimension))


def rational_quadratic(sites: ArrayLike, scale: float, decay: float = 4.0) -> np.ndarray:
    """Return the rational quadratic covariance (1 + d²/(decay·scale²))^(−decay/2) of the distance d.

    See [1]_ and [2]_.

    Parameters
    ----------
    sites : array_like of shape (p, dimension) or (p,)
        The coordinates of the variables.
    scale : float
        The range of the correlations, in the units of ``sites``.
    decay : float, default=4.0
        Positive. Far correlations fall as d^(−decay).

    Returns
    -------
    ndarray of shape (p, p)
        The covariance, with unit variances.

    See Also
    --------
    gamma_exponential, matern : Covariances that fall exponentially.

    References
    ----------
    .. [1] Rasmussen, C. E. and Williams, C. K. I. (2006). Gaussian Processes for Machine Learning, chapter 4. MIT
       Press.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import rational_quadratic
    >>> rational_quadratic([0, 2], scale=1).tolist()
    [[1.0, 0.25], [0.25, 1.0]]
    """
    _check_range("decay", decay, 0, np.inf)
    return _correlation_matrix((1 + _distances(sites, scale) ** 2 / decay) ** (-decay / 2))


def gamma_exponential(sites: ArrayLike, scale: float, gamma: float = 1.0) -> np.ndarray:
    """Return the γ-exponential covariance exp(−(d/scale)^gamma) of the distance d.

    See [1]_.

    Parameters
    ----------
    sites : array_like of shape (p, dimension) or (p,)
        The coordinates of the variables.
    scale : float
        The range of the correlations, in the units of ``sites``.
    gamma : float, default=1.0
        In (0, 2]. 1 is the exponential covariance, and 2 the Gaussian.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance, with unit variances.

    See Also
    --------
    matern, rational_quadratic : Other spatial covariances.

    References
    ----------
    .. [1] Rasmussen, C. E. and Williams, C. K. I. (2006). Gaussian Processes for Machine Learning, chapter 4. MIT
       Press.

    Examples
    --------
    >>> from covtide.simulate import gamma_exponential
    >>> gamma_exponential([0, 1, 2], scale=1)[0].round(3).tolist()
    [1.0, 0.368, 0.135]
    """
    if not 0 < gamma <= 2:
        raise ValueError(f"gamma must lie in (0, 2] for the matrix to be a covariance, got {gamma}")
    return _correlation_matrix(np.exp(-(_distances(sites, scale) ** gamma)))


def matern(sites: ArrayLike, scale: float, smoothness: float = 1.5) -> np.ndarray:
    """Return the Matérn covariance of the distance d.

    It is 2^(1−ν)/Γ(ν)·x^ν·K_ν(x), with x = √(2ν)·d/scale. See [1]_.

    Parameters
    ----------
    sites : array_like of shape (p, dimension) or (p,)
        The coordinates of the variables.
    scale : float
        The range of the correlations, in the units of ``sites``.
    smoothness : float, default=1.5
        ν, strictly between 0 and 50. One half gives the exponential covariance.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance, with unit variances.

    See Also
    --------
    gamma_exponential, rational_quadratic : Other spatial covariances.

    References
    ----------
    .. [1] Rasmussen, C. E. and Williams, C. K. I. (2006). Gaussian Processes for Machine Learning, chapter 4. MIT
       Press.

    Examples
    --------
    >>> from covtide.simulate import matern
    >>> matern([0, 1, 2], scale=1, smoothness=0.5)[0].round(3).tolist()
    [1.0, 0.368, 0.135]
    """
    _check_range("smoothness", smoothness, 0, 50)
    x = np.sqrt(2 * smoothness) * _distances(sites, scale)
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = (1 - smoothness) * np.log(2) - gammaln(smoothness) + smoothness * np.log(x) + np.log(kve(smoothness, x))
    # K_ν overflows only for sites so close that their correlation is 1, and fmin passes over the NaN at d = 0.
    return _correlation_matrix(np.fmin(np.exp(logs - x), 1.0))


def ar1(p: int, rho: float) -> np.ndarray:
    """Return ``rho^|i−j|``, the covariance along an autoregression of order 1.

    See [1]_.

    Parameters
    ----------
    p : int
        The number of variables.
    rho : float
        The correlation of neighbours, strictly between −1 and 1.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance, with unit variances. Its inverse is tridiagonal.

    See Also
    --------
    ma1, fractional_gaussian_noise : Other Toeplitz covariances.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Regularized estimation of large covariance matrices. Annals of
       Statistics 36, 199–227.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> ar1(3, 0.5)[0].tolist()
    [1.0, 0.5, 0.25]
    """
    _check_range("rho", rho, -1, 1)
    return toeplitz(float(rho) ** _lags(p))


def ma1(p: int, rho: float) -> np.ndarray:
    """Return the tridiagonal covariance along a moving average of order 1.

    See [1]_.

    Parameters
    ----------
    p : int
        The number of variables.
    rho : float
        The correlation of neighbours, from −0.5 to 0.5.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance, with unit variances.

    See Also
    --------
    ar1, fractional_gaussian_noise : Other Toeplitz covariances.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Regularized estimation of large covariance matrices. Annals of
       Statistics 36, 199–227.

    Examples
    --------
    >>> from covtide.simulate import ma1
    >>> ma1(3, 0.4)[0].tolist()
    [1.0, 0.4, 0.0]
    """
    if not abs(rho) <= 0.5:
        raise ValueError(f"a moving average of order 1 has a correlation from -0.5 to 0.5, got rho={rho}")
    lags = _lags(p)
    return toeplitz((lags == 0) + float(rho) * (lags == 1))


def fractional_gaussian_noise(p: int, hurst: float) -> np.ndarray:
    """Return the covariance along fractional Gaussian noise.

    It is ``½((d+1)^2H − 2d^2H + |d−1|^2H)``, with ``d = |i−j|``. See [1]_.

    Parameters
    ----------
    p : int
        The number of variables.
    hurst : float
        The Hurst exponent H, in (0, 1]. One half is white noise, and more has long memory.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance, with unit variances.

    See Also
    --------
    ar1, ma1 : Toeplitz covariances with short memory.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Regularized estimation of large covariance matrices. Annals of
       Statistics 36, 199–227.

    Examples
    --------
    >>> from covtide.simulate import fractional_gaussian_noise
    >>> fractional_gaussian_noise(3, 0.8)[0].round(3).tolist()
    [1.0, 0.516, 0.368]
    """
    if not 0 < hurst <= 1:
        raise ValueError(f"hurst must lie in (0, 1], got {hurst}")
    d, power = _lags(p), 2.0 * hurst
    return toeplitz(((d + 1) ** power - 2 * d**power + np.abs(d - 1) ** power) / 2)


def spiked(p: int, spikes: ArrayLike) -> np.ndarray:
    """Return the diagonal covariance whose first eigenvalues are ``spikes``, and the rest 1.

    See [1]_.

    Parameters
    ----------
    p : int
        The number of variables.
    spikes : float or array_like
        At most p positive eigenvalues.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance.

    See Also
    --------
    factor : Spikes in random directions.
    covtide.theory.spike_limits : What sampling does to a spike.

    References
    ----------
    .. [1] Johnstone, I. M. (2001). On the distribution of the largest eigenvalue in principal components analysis.
       Annals of Statistics 29, 295–327.

    Examples
    --------
    >>> from covtide.simulate import spiked
    >>> spiked(4, [5, 2]).diagonal().tolist()
    [5.0, 2.0, 1.0, 1.0]
    """
    check_counts(p=p)
    leading = np.ravel(spikes).astype(float)
    if len(leading) > p or not ((leading > 0) & (leading < np.inf)).all():
        raise ValueError(f"spikes must be at most p={p} positive numbers, got {leading}")
    return np.diag(np.r_[leading, np.ones(p - len(leading))])


def factor(
    p: int, strengths: ArrayLike, noise: float = 1.0, *, support: int | None = None, random_state: Seed = None
) -> np.ndarray:
    """Return the covariance of a factor model with random orthonormal loadings.

    It is ``Σ_j strengths[j]·θ_j θ_jᵀ + noise·I``, so its leading eigenvalues are strengths + noise.

    Parameters
    ----------
    p : int
        The number of variables.
    strengths : float or array_like
        The variance of each factor.
    noise : float, default=1.0
        The variance of the noise in each variable.
    support : int, optional
        If given, each factor loads on this many variables of its own. By default it loads on all.
    random_state : int or numpy.random.Generator, optional
        Seeds the random numbers.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance.

    See Also
    --------
    spiked : The diagonal case.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import factor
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
    """Return the identity with epsilon along the first row and column.

    It has few nonzeros, but one variable is correlated with all others. So it is sparse in the sense of the class H_r
    of [1]_, and not in that of G_r.

    Parameters
    ----------
    p : int
        The number of variables.
    epsilon : float
        The correlation of the first variable with each other; below 1/√(p − 1) in size.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance, with unit variances.

    See Also
    --------
    covtide.theory.weak_radius, covtide.theory.strong_radius : The radii of the two classes.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import arrow
    >>> arrow(3, 0.5).tolist()
    [[1.0, 0.5, 0.5], [0.5, 1.0, 0.0], [0.5, 0.0, 1.0]]
    """
    check_counts(p=p)
    if not epsilon**2 * (p - 1) < 1:
        raise ValueError(f"|epsilon| must be below (p − 1)^(−1/2) for a positive definite matrix, got {epsilon}")
    sigma = np.eye(p)
    sigma[0, 1:] = sigma[1:, 0] = epsilon
    return sigma


def hilbert_schmidt(
    stationary: ArrayLike, size: float = 1.0, decay: float = 1.0, random_state: Seed = None
) -> np.ndarray:
    """Return a stationary covariance plus a random positive semidefinite term of Frobenius norm ``size``.

    The term's entries fall as (i·j)^(−decay). As decay is above ½ they are square-summable however large p is, so the
    sum can still be banded, although it is not Toeplitz. See [1]_.

    Parameters
    ----------
    stationary : array_like of shape (p, p)
        A Toeplitz covariance.
    size : float, default=1.0
        The Frobenius norm of the added term, positive.
    decay : float, default=1.0
        The exponent of the decay of its entries, above one half.
    random_state : int or numpy.random.Generator, optional
        Seeds the random numbers.

    Returns
    -------
    ndarray of shape (p, p)
        The covariance.

    See Also
    --------
    ar1, ma1 : Stationary covariances to start from.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Regularized estimation of large covariance matrices. Annals of
       Statistics 36, 199–227.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import ar1, hilbert_schmidt
    >>> base = ar1(20, 0.5)
    >>> round(float(np.linalg.norm(hilbert_schmidt(base, size=2, random_state=0) - base)), 6)
    2.0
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

    Before scaling, the weights are 0.4 to 0.8 in size with either sign, and the diagonal makes the least eigenvalue
    0.2.

    Parameters
    ----------
    p : int
        The number of variables.
    kind : {"random", "hub", "band", "scale-free"}, default="random"
        Edges drawn uniformly; stars; neighbours on a line; or a preferential-attachment tree.
    degree : int, default=6
        The mean degree for "random", the spokes of a star for "hub", and the degree, rounded up to even, for "band". It
        is not used by "scale-free".
    random_state : int or numpy.random.Generator, optional
        Seeds the random numbers.

    Returns
    -------
    ndarray of shape (p, p)
        The precision matrix. Invert it to draw rows.

    See Also
    --------
    design : Standard covariances, one of them from such a graph.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.simulate import sparse_graph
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


def _correlation_matrix(pairs: np.ndarray) -> np.ndarray:
    sigma = squareform(pairs)
    np.fill_diagonal(sigma, 1.0)
    return sigma


def _lags(p: int) -> np.ndarray:
    check_counts(p=p)
    return np.arange(p)


def _check_range(name: str, value: float, low: float, high: float) -> None:
    if not low < value < high:
        raise ValueError(f"{name} must lie strictly between {low} and {high}, got {value}")
