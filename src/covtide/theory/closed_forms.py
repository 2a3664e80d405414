"""Rates in closed form over classes of matrices, for weakly dependent or independent rows.

Throughout, n is the number of rows, p the number of variables, and the data have 2q moments. `dimension` is the
effective dimension p²/M of a class with radius M. Every unknown constant is 1: these are rates, not bounds.
"""

from dataclasses import dataclass
from math import exp, inf, log, sqrt
from typing import NamedTuple

from covtide.theory.regime import Regime
from covtide.theory.risk import Optimum, balance
from covtide.theory.sparsity import check_exponent


class Rate(NamedTuple):
    """The order of a tuning parameter, and of the error that it gives.

    Attributes
    ----------
    setting : float
        The order of the threshold, penalty, band or bandwidth.
    risk : float
        The order of the error, in the norm that the function which returned it names.

    See Also
    --------
    banding_rate, thresholding_rate, spice_rate, clime_rate, bandwidth_rate : Return this.

    Examples
    --------
    >>> from covtide.theory import bandwidth_rate
    >>> setting, risk = bandwidth_rate(100_000)
    >>> round(setting, 4)
    0.1
    """

    setting: float
    risk: float


@dataclass(frozen=True)
class SpectralOptimum:
    """The best threshold and its spectral risk on a class G_r.

    This is Corollary 2.7 of [1]_.

    Attributes
    ----------
    threshold : float
        The largest of the ``candidates``.
    risk : float
        The rate of the spectral error at that threshold.
    candidates : tuple of 3 floats
        The paper's u₁, u₂ and u₃. The second is the Gaussian threshold √(log p/n).

    See Also
    --------
    strong_class_optimum : Returns this.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import strong_class_optimum
    >>> best = strong_class_optimum(radius=5, r=0, n=1000, p=200, q=4)
    >>> best.threshold == max(best.candidates)
    True
    """

    threshold: float
    risk: float
    candidates: tuple[float, float, float]


def weak_class_optimum(dimension: float, r: float, n: float, q: float, *, solve: bool = False) -> Optimum:
    """Return the best threshold and its Frobenius risk on the class H_r.

    This is Corollary 2.4 of [1]_, for weakly dependent rows. Every unknown constant is 1.

    Parameters
    ----------
    dimension : float
        The effective dimension p²/M of a class with radius M.
    r : float
        The exponent of the class, in [0, 2).
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    solve : bool, default=False
        Balance the bias of the class against the noise numerically, in place of the asymptotic formula.

    Returns
    -------
    Optimum
        The threshold, the rate of the mean squared error of an entry, and the case that holds.

    See Also
    --------
    weak_radius : The radius M of a matrix.
    log_class_optimum : The same for exponentially falling entries.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import weak_class_optimum
    >>> best = weak_class_optimum(dimension=1e5, r=1, n=100, q=4)
    >>> round(best.threshold, 4), best.case
    (0.4642, 'ii')
    """
    check_exponent(r, below=2)
    _check_sizes(dimension=dimension)
    regime, size = Regime(n, q), log(dimension)
    if solve:
        return balance(lambda u: min(u**2, u ** (2 - r) / dimension), regime)
    if size >= (q - 1) * log(n):
        return Optimum(1.0, n ** (1.0 - q), "i")
    if size <= r / 2 * log(n):
        return Optimum(n**-0.5, 1 / n, "iv")
    if size >= ((q + r) / 2 - 1) * log(n) + (q - r) / 2 * log(log(n)):
        u = exp(((1 - q) * log(n) + size) / (q - r))
        return Optimum(u, float(regime.heavy_term(u)), "ii")
    u = sqrt(log(2 + dimension * n ** (-r / 2)) / n)
    return Optimum(u, u ** (2 - r) / dimension, "iii")


def log_class_optimum(dimension: float, r: float, n: float, q: float, *, solve: bool = False) -> Optimum:
    """Return the best threshold and its Frobenius risk on the class L_r.

    This is Corollary 2.5 of [1]_, for weakly dependent rows. Case "iii" uses log(2 + η), since the paper's log η is
    negative on part of its range.

    Parameters
    ----------
    dimension : float
        The effective dimension p²/M of a class with radius M.
    r : float
        The exponent of the class, positive.
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    solve : bool, default=False
        Balance the bias of the class against the noise numerically, in place of the asymptotic formula.

    Returns
    -------
    Optimum
        The threshold, the rate of the mean squared error of an entry, and the case that holds.

    See Also
    --------
    log_radius : The radius M of a matrix.
    weak_class_optimum : The same for polynomially falling entries.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import log_class_optimum
    >>> best = log_class_optimum(dimension=100, r=1, n=1000, q=4)
    >>> round(best.threshold, 4), best.case
    (0.0529, 'iii')
    """
    _check_sizes(dimension=dimension, r=r)
    regime, size = Regime(n, q), log(dimension)
    if solve:
        return balance(lambda u: u**2 * min(1, log(2 + 1 / u) ** r / dimension), regime)
    if size >= (q - 1) * log(n):
        return Optimum(1.0, n ** (1.0 - q), "i")
    if size >= (q / 2 - 1) * log(n) + (r + q / 2) * log(log(n)):
        log_epsilon = (1 - q) * log(n) + size
        u = exp(log_epsilon / q) * (log(1 + 2 * exp(log_epsilon)) - log_epsilon) ** (-r / q)
        return Optimum(u, float(regime.heavy_term(u)), "ii")
    eta = dimension / log(n) ** r
    if eta > 2.0**-r:
        return Optimum(sqrt(log(2 + eta) / n), log(2 + eta) / (n * eta), "iii")
    return Optimum(n**-0.5, 1 / n, "iv")


def strong_class_optimum(radius: float, r: float, n: float, p: float, q: float) -> SpectralOptimum:
    """Return the best threshold and its spectral risk on the class G_r.

    This is Corollary 2.7 of [1]_, for weakly dependent rows. Every unknown constant is 1.

    Parameters
    ----------
    radius : float
        The radius of the class G_r; see ``strong_radius``.
    r : float
        The exponent of the class G_r, in [0, 1). Zero is exact sparsity.
    n : float
        The number of rows, above 1.
    p : float
        The number of variables, above 1.
    q : float
        Half the number of finite moments of the data; above 2.

    Returns
    -------
    SpectralOptimum
        The threshold, the rate of the spectral error, and the three candidate thresholds.

    See Also
    --------
    strong_class_exponents : The same as powers of n.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import strong_class_optimum
    >>> best = strong_class_optimum(radius=5, r=0, n=1000, p=200, q=4)
    >>> round(best.threshold, 4), round(best.risk, 4)
    (0.0728, 0.3639)
    """
    _check_sizes(radius=radius, n=n, p=p)
    theta, tau = log(radius) / log(p), log(p) / log(n)
    heavy, spread = _threshold_exponents(theta, tau, r, q)
    candidates = (n**heavy, _gaussian_level(n, p), n**spread)
    return SpectralOptimum(max(candidates), radius * max(candidates) ** (1 - r), candidates)


def strong_class_exponents(theta: float, tau: float, r: float, q: float) -> Rate:
    """Return the powers of n in the best threshold and spectral risk on the class G_r.

    This is Corollary 2.7 of [1]_. A threshold power of −½ stands for √(log p/n), whose logarithm then enters the risk
    too.

    Parameters
    ----------
    theta : float
        The radius of the class is p^theta.
    tau : float
        The number of variables p is n^tau.
    r : float
        The exponent of the class G_r, in [0, 1). Zero is exact sparsity.
    q : float
        Half the number of finite moments of the data; above 2.

    Returns
    -------
    Rate
        The power of n in the threshold, and that in the risk.

    See Also
    --------
    strong_class_optimum : The same for given sizes.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import strong_class_exponents
    >>> strong_class_exponents(theta=0, tau=1, r=0, q=4)
    Rate(setting=-0.25, risk=-0.25)
    """
    power = max(*_threshold_exponents(theta, tau, r, q), -0.5)
    return Rate(power, power * (1 - r) + theta * tau)


def bandwidth_rate(n: float, q: float = inf, dimension: float | None = None, r: float = 0.0) -> Rate:
    """Return the kernel half-width whose bias b⁴ balances the risk of thresholding.

    For a matrix in H_r, the rate (up to logarithms) is the slower of the Gaussian and the heavy-tailed one, and never
    slower than that of a dense matrix. See section 4 of [1]_.

    Parameters
    ----------
    n : float
        The number of rows, above 1.
    q : float, default=inf
        Half the number of finite moments of the data; above 2.
    dimension : float, optional
        The effective dimension p²/M of a class H_r with radius M. By default the matrix is dense.
    r : float, default=0.0
        The exponent of that class, in [0, 2).

    Returns
    -------
    Rate
        The half-width b as a share of the sample, and the rate b⁴ of the mean squared error of an entry.

    See Also
    --------
    time_varying_rate : The risk for given matrices and a given bandwidth.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import bandwidth_rate
    >>> [round(value, 4) for value in bandwidth_rate(100_000)]
    [0.1, 0.0001]
    """
    _check_sizes(n=n, q=q)
    bandwidth = n**-0.2
    if dimension is not None:
        check_exponent(r, below=2)
        _check_sizes(dimension=dimension)
        sparse = (n ** (1 - r / 2) * dimension) ** (-1 / (5 - r / 2))
        if q < inf:
            kappa = (q - 1) * (2 - r) / (q - r)
            sparse = max(sparse, (n**kappa * dimension ** ((q - 2) / (q - r))) ** (-1 / (4 + kappa)))
        bandwidth = min(bandwidth, sparse)
    return Rate(bandwidth, bandwidth**4)


def spatial_class(
    p: float, scale: float, decay: float, dimension: int = 2, *, exponential: bool = False
) -> tuple[float, float]:
    """Return the sparsity class of a field on evenly spread sites.

    Correlations that fall with distance d as (d/scale)^(−decay) lie in H_r(M), and those that fall as
    exp(−(d/scale)^decay) in L_r(M) (eqs. 39 and 41 of [1]_). H_r needs r < 2: slower decay gives the bias min(u²,
    p^(−2/r)) of eq. 40.

    Parameters
    ----------
    p : float
        The number of sites, one to a unit of volume.
    scale : float
        The range of the correlations.
    decay : float
        The exponent of their decay.
    dimension : int, default=2
        The dimension of the space.
    exponential : bool, default=False
        Whether the decay is exponential, not polynomial.

    Returns
    -------
    r : float
        The exponent of the class.
    M : float
        Its radius.

    See Also
    --------
    weak_class_optimum, log_class_optimum : The best threshold on each class.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import spatial_class
    >>> spatial_class(p=200, scale=2, decay=4)
    (0.5, 800)
    """
    _check_sizes(p=p, scale=scale, decay=decay, dimension=dimension)
    if not exponential:
        check_exponent(dimension / decay, below=2)
    return dimension / decay, p * scale**dimension


def banding_rate(n: float, p: float, alpha: float) -> Rate:
    """Return the best band and its spectral error on the class U(ε, alpha, C), for independent Gaussian rows.

    See [1]_.

    Parameters
    ----------
    n : float
        The number of rows, above 1.
    p : float
        The number of variables, above 1.
    alpha : float
        The entries of a column beyond band k sum to O(k^(−alpha)) in size.

    Returns
    -------
    Rate
        The order of the band, and of the spectral error.

    See Also
    --------
    bandable_radius : The constants ε and C of a matrix.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Regularized estimation of large covariance matrices. Annals of
       Statistics 36, 199–227.

    Examples
    --------
    >>> from covtide.theory import banding_rate
    >>> [round(value, 3) for value in banding_rate(n=1000, p=200, alpha=1)]
    [3.707, 0.27]
    """
    _check_sizes(alpha=alpha)
    level = _gaussian_level(n, p)
    return Rate(level ** (-1 / (alpha + 1)), level ** (alpha / (alpha + 1)))


def thresholding_rate(n: float, p: float, r: float = 0.0, radius: float = 1.0, q: float = inf) -> Rate:
    """Return Bickel and Levina's threshold and spectral error on the class G_r, for independent rows.

    The threshold is √(log p/n) for Gaussian rows, and p^(2/q)/√n for 2q moments [1]_. Corollary 2.7 of [2]_ improves
    the second.

    Parameters
    ----------
    n : float
        The number of rows, above 1.
    p : float
        The number of variables, above 1.
    r : float, default=0.0
        The exponent of the class G_r, in [0, 1). Zero is exact sparsity.
    radius : float, default=1.0
        The radius of the class G_r; see ``strong_radius``.
    q : float, default=inf
        Half the number of finite moments of the data; above 2. Gaussian rows have ``inf``.

    Returns
    -------
    Rate
        The order of the threshold, and of the spectral error.

    See Also
    --------
    strong_class_optimum : The improved rate.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Covariance regularization by thresholding. Annals of Statistics 36,
       2577–2604.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import thresholding_rate
    >>> [round(value, 3) for value in thresholding_rate(n=1000, p=200, radius=5)]
    [0.073, 0.364]
    """
    check_exponent(r, below=1)
    _check_sizes(radius=radius, q=q)
    level = _gaussian_level(n, p)
    u = level if q == inf else p ** (2 / q) / sqrt(n)
    return Rate(u, radius * u ** (1 - r))


def spice_rate(n: float, p: float, nonzeros: float, q: float = inf) -> Rate:
    """Return the penalty and spectral error of the graphical lasso on correlations (SPICE).

    See [1]_ and [2]_.

    Parameters
    ----------
    n : float
        The number of rows, above 1.
    p : float
        The number of variables, above 1.
    nonzeros : float
        The number of off-diagonal nonzeros of the precision, taken to be O(p) for a finite q.
    q : float, default=inf
        Half the number of finite moments of the data; above 2. Gaussian rows have ``inf``.

    Returns
    -------
    Rate
        The order of the penalty, and of the spectral error.

    See Also
    --------
    precision_rate : The rate for a given matrix and dependent rows.

    References
    ----------
    .. [1] Rothman, A. J., Bickel, P. J., Levina, E. and Zhu, J. (2008). Sparse permutation invariant covariance
       estimation. Electronic Journal of Statistics 2, 494–515.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import spice_rate
    >>> [round(value, 3) for value in spice_rate(n=1000, p=200, nonzeros=100)]
    [0.073, 0.728]
    """
    _check_sizes(nonzeros=nonzeros, q=q)
    penalty = _gaussian_level(n, p)
    if q < inf:
        penalty = max(penalty, (p**2 / nonzeros) ** (1 / q) * n ** (1 / q - 1))
    return Rate(penalty, penalty * sqrt(nonzeros))


def clime_rate(n: float, p: float, r: float = 0.0, radius: float = 1.0, norm: float = 1.0) -> Rate:
    """Return the constraint and Frobenius error of CLIME, for a precision matrix Ω in the class G_r.

    See [1]_.

    Parameters
    ----------
    n : float
        The number of rows, above 1.
    p : float
        The number of variables, above 1.
    r : float, default=0.0
        The exponent of the class G_r, in [0, 1). Zero is exact sparsity.
    radius : float, default=1.0
        The radius of the class G_r; see ``strong_radius``.
    norm : float, default=1.0
        A bound on the (1,1) norm of Ω, its largest absolute column sum.

    Returns
    -------
    Rate
        The order of the constraint, and of the squared Frobenius error over p.

    See Also
    --------
    covtide.clime : The solver.

    References
    ----------
    .. [1] Cai, T., Liu, W. and Luo, X. (2011). A constrained ℓ1 minimization approach to sparse precision matrix
       estimation. Journal of the American Statistical Association 106, 594–607.

    Examples
    --------
    >>> from covtide.theory import clime_rate
    >>> [round(value, 3) for value in clime_rate(n=1000, p=200, radius=3, norm=2)]
    [0.146, 0.254]
    """
    check_exponent(r, below=1)
    _check_sizes(radius=radius, norm=norm)
    level = _gaussian_level(n, p)
    return Rate(norm * level, norm ** (4 - 2 * r) * radius * level ** (2 - r))


def ravikumar_rate(n: float, p: float, edges: float, q: float, tau: float = 2.0) -> float:
    """Return the rate of the graphical lasso that Ravikumar and others proved for independent rows.

    The result of [1]_ is taken in the form of eq. 61 of [2]_, for comparison with the newer rate there.

    Parameters
    ----------
    n : float
        The number of rows, above 1.
    p : float
        The number of variables, above 1.
    edges : float
        The number of edges in the true graph.
    q : float
        Half the number of finite moments of the data; above 2.
    tau : float, default=2.0
        At least 2. The rate holds for each tau above 2, and the default is its limit.

    Returns
    -------
    float
        The rate of the mean squared error of an entry of the precision.

    See Also
    --------
    precision_rate : The newer rate.

    References
    ----------
    .. [1] Ravikumar, P., Wainwright, M. J., Raskutti, G. and Yu, B. (2011). High-dimensional covariance estimation by
       minimizing ℓ1-penalized log-determinant divergence. Electronic Journal of Statistics 5, 935–980.
    .. [2] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import ravikumar_rate
    >>> round(ravikumar_rate(n=1000, p=200, edges=200, q=4), 6)
    0.002
    """
    _check_sizes(n=n, p=p, q=q)
    if not tau >= 2 or edges < 0:
        raise ValueError(f"tau must be at least 2 and edges at least 0, got tau={tau} and edges={edges}")
    return (edges + p) / p**2 * p ** (2 * tau / q) / n


def _threshold_exponents(theta: float, tau: float, r: float, q: float) -> tuple[float, float]:
    check_exponent(r, below=1)
    _check_sizes(q=q)
    heavy = min((tau * theta + tau + 1 - q) / (q + r), (tau * (1 - theta + 2 / q) - 1 + 1 / q) / (1 - r))
    return heavy, (2 * tau - 2 * tau * theta + 1 - q) / (q - 2 * r)


def _gaussian_level(n: float, p: float) -> float:
    _check_sizes(n=n, p=p)
    return sqrt(log(p) / n)


def _check_sizes(**values: float) -> None:
    for name, value in values.items():
        least = {"q": 2, "n": 1, "p": 1}.get(name, 0)
        if not value > least:
            raise ValueError(f"{name} must be above {least}, got {value}")
