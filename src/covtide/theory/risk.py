"""Risk rates for a given true matrix, and the thresholds that minimise them (Chen, Xu and Wu 2013).

Throughout, n is the number of rows, the data have 2q moments, and dependence falls as m^(−alpha). Every unknown
constant is 1: the results are rates, never guaranteed bounds. They take the variances to be about 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, log, sqrt
from typing import Any

from covtide.theory.regime import Regime, rising_root
from covtide.theory.sparsity import column_count, column_smallness, magnitudes, precision_smallness, smallness


@dataclass(frozen=True)
class Optimum:
    """The best threshold, the risk there, and what sets it.

    The cases are those of Corollary 2.2 of [1]_.

    Attributes
    ----------
    threshold : float
        The threshold that balances bias and noise.
    risk : float
        The rate of the mean squared error of an entry at that threshold.
    case : {"i", "ii", "iii", "iv"}
        In "i" the matrix is so sparse that the threshold is of order 1. In "ii" heavy tails set the threshold, and in
        "iii" the Gaussian term. In "iv" the matrix is so dense that thresholding gains nothing.

    See Also
    --------
    optimal_threshold : Returns this.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> import numpy as np
    >>> from covtide.theory import optimal_threshold
    >>> optimal_threshold(np.ones((10, 10)), n=100, q=4).case
    'iv'
    """

    threshold: float
    risk: float
    case: str


def frobenius_rate(sigma: Any, u: float, n: float, q: float, alpha: float = inf) -> float:
    """Return the rate of the mean squared error of an entry, for hard thresholding at u.

    This is Theorem 2.1 of [1]_. Every unknown constant is 1.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        The true covariance matrix, with variances near 1.
    u : float
        The threshold, zero or positive.
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    alpha : float, default=inf
        The dependence Θ_m falls as m^(−alpha). Independent rows and geometric decay have ``inf``.

    Returns
    -------
    float
        The rate of the expected squared Frobenius error over p².

    See Also
    --------
    optimal_threshold : The threshold that balances it.
    spectral_rate : The same in the spectral norm.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> from covtide.theory import frobenius_rate
    >>> round(frobenius_rate(ar1(200, 0.5), u=0.2, n=100, q=4), 5)
    0.00214
    """
    return smallness(sigma, u) + float(Regime(n, q, alpha).noise(u))


def spectral_rate(sigma: Any, u: float, n: float, q: float, alpha: float = inf) -> float:
    """Return the rate of the root mean square spectral error, for hard thresholding at u.

    This is Theorem 2.3 of [1]_. Every unknown constant is 1.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        The true covariance matrix, with variances near 1.
    u : float
        The threshold, zero or positive.
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    alpha : float, default=inf
        The dependence Θ_m falls as m^(−alpha). Independent rows and geometric decay have ``inf``.

    Returns
    -------
    float
        The rate.

    See Also
    --------
    frobenius_rate : The same in the Frobenius norm.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> from covtide.theory import spectral_rate
    >>> round(spectral_rate(ar1(200, 0.5), u=0.1, n=10_000, q=4), 3)
    1.218
    """
    regime, sizes = Regime(n, q, alpha), magnitudes(sigma)
    p, count = sizes.shape[0], column_count(sizes, u / 2)
    kept = regime.heavy_scale * p ** (1 / q) * count ** (1 + 1 / q) + regime.gaussian_scale * sqrt(log(p)) * count
    return column_smallness(sizes, u) + kept + p * sqrt(regime.noise(u))


def precision_rate(precision: Any, u: float, n: float, q: float, alpha: float = inf, *, diagonal: bool = True) -> float:
    """Return the rate of the mean squared error of an entry of the graphical lasso.

    This is Theorem 3.1 of [1]_, with the penalty 4u on every entry. Every unknown constant is 1.

    Parameters
    ----------
    precision : array_like or sparse matrix of shape (p, p)
        The true precision matrix.
    u : float
        Sets the penalty; zero or positive.
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    alpha : float, default=inf
        The dependence Θ_m falls as m^(−alpha). Independent rows and geometric decay have ``inf``.
    diagonal : bool, default=True
        If False, give the rate of the squared spectral error over p², for the graphical lasso on correlations with
        penalty u off the diagonal (eq. 64).

    Returns
    -------
    float
        The rate of the expected squared Frobenius error over p².

    See Also
    --------
    optimal_precision_threshold : The u that balances it.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ma1
    >>> from covtide.theory import precision_rate
    >>> round(precision_rate(ma1(200, -0.4), u=0.2, n=100, q=4), 5)
    0.00154
    """
    return precision_smallness(precision, u, diagonal=diagonal) + float(Regime(n, q, alpha).noise(u))


def time_varying_rate(
    matrices: Sequence[Any], u: float, n: float, q: float, bandwidth: float, *, precision: bool = False
) -> float:
    """Return the Frobenius rate of a kernel estimate, under weak dependence.

    These are Theorems 4.1 and 4.2 of [1]_. Every unknown constant is 1.

    Parameters
    ----------
    matrices : sequence of matrices of shape (p, p)
        The true covariance on a grid of times, or with ``precision`` its inverse.
    u : float
        The threshold, zero or positive.
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    bandwidth : float
        The half-width of the kernel as a share of the sample, in (1/n, 1].
    precision : bool, default=False
        Whether the estimate is a graphical lasso of the precision, not a thresholded covariance.

    Returns
    -------
    float
        The rate of the mean squared error of an entry, at the worst time.

    See Also
    --------
    optimal_time_varying_threshold : The threshold that balances it.
    bandwidth_rate : The best bandwidth.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> from covtide.theory import time_varying_rate
    >>> round(time_varying_rate([ar1(50, 0.2), ar1(50, 0.6)], u=0.2, n=1000, q=4, bandwidth=0.1), 5)
    0.0074
    """
    regime = _window(n, q, bandwidth)
    noise = min(1 / regime.n, regime.heavy_term(u) + regime.gaussian_term(u))
    return float(_worst_smallness(matrices, precision)(u) + noise + bandwidth**4)


def optimal_threshold(sigma: Any, n: float, q: float, alpha: float = inf) -> Optimum:
    """Return the threshold that balances bias against noise in ``frobenius_rate``.

    This is Corollary 2.2 of [1]_. It needs the true matrix, so it is an oracle and not a tuning rule.

    Parameters
    ----------
    sigma : array_like or sparse matrix of shape (p, p)
        The true covariance matrix, with variances near 1.
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    alpha : float, default=inf
        The dependence Θ_m falls as m^(−alpha). Independent rows and geometric decay have ``inf``.

    Returns
    -------
    Optimum
        The threshold, its risk, and the case that holds.

    See Also
    --------
    covtide.ThresholdedCovariance : Chooses a threshold from data.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> from covtide.theory import optimal_threshold
    >>> best = optimal_threshold(ar1(200, 0.5), n=100, q=4, alpha=1)
    >>> round(best.threshold, 4), round(best.risk, 6), best.case
    (0.1932, 0.001132, 'iii')
    """
    return balance(_worst_smallness([sigma], precision=False), Regime(n, q, alpha))


def optimal_precision_threshold(precision: Any, n: float, q: float, alpha: float = inf) -> Optimum:
    """Return the u that balances bias against noise in ``precision_rate``.

    This is eq. 53 of [1]_. The proof's penalty 4u is far too large for real use.

    Parameters
    ----------
    precision : array_like or sparse matrix of shape (p, p)
        The true precision matrix.
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    alpha : float, default=inf
        The dependence Θ_m falls as m^(−alpha). Independent rows and geometric decay have ``inf``.

    Returns
    -------
    Optimum
        The value of u, its risk, and the case that holds.

    See Also
    --------
    covtide.GraphicalLasso : Chooses a penalty from data.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ma1
    >>> from covtide.theory import optimal_precision_threshold
    >>> best = optimal_precision_threshold(ma1(200, -0.4), n=100, q=4)
    >>> round(best.threshold, 4), best.case
    (0.2099, 'iii')
    """
    return balance(_worst_smallness([precision], precision=True), Regime(n, q, alpha))


def optimal_time_varying_threshold(
    matrices: Sequence[Any], n: float, q: float, bandwidth: float, *, precision: bool = False
) -> Optimum:
    """Return the threshold that balances bias against noise in ``time_varying_rate``.

    See section 4 of [1]_.

    Parameters
    ----------
    matrices : sequence of matrices of shape (p, p)
        The true covariance on a grid of times, or with ``precision`` its inverse.
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    bandwidth : float
        The half-width of the kernel as a share of the sample, in (1/n, 1].
    precision : bool, default=False
        Whether the estimate is a graphical lasso of the precision, not a thresholded covariance.

    Returns
    -------
    Optimum
        The threshold, the case that holds, and the risk, which includes the smoothing bias bandwidth⁴.

    See Also
    --------
    bandwidth_rate : The best bandwidth.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.simulate import ar1
    >>> from covtide.theory import optimal_time_varying_threshold
    >>> best = optimal_time_varying_threshold([ar1(50, 0.2), ar1(50, 0.6)], n=1000, q=4, bandwidth=0.1)
    >>> round(best.threshold, 4), best.case
    (0.1449, 'iii')
    """
    best = balance(_worst_smallness(matrices, precision), _window(n, q, bandwidth), capped=False)
    return Optimum(best.threshold, best.risk + bandwidth**4, best.case)


def balance(bias: Callable[[float], float], regime: Regime, *, capped: bool = True) -> Optimum:
    """Solve bias(u) = min(1/n, P, max(H, G)) on u ≥ n^(−½), for any nondecreasing bias. `capped=False` leaves P out."""

    def excess(u: float) -> float:
        heavy, gaussian, moment = regime.log_terms(u)
        return log(bias(u)) - min(-log(regime.n), moment if capped else inf, max(heavy, gaussian))

    u = regime.n**-0.5
    if not bias(u) > 0:
        raise ValueError("the matrix is zero, so no threshold is best; give one with variances near 1")
    if excess(u) >= -1e-12:  # a dense matrix ties exactly, up to rounding
        return Optimum(u, bias(u), "iv")
    u = rising_root(excess, u)
    heavy, gaussian, _ = regime.log_terms(u)
    return Optimum(u, bias(u), "i" if u >= 1 else "ii" if heavy >= gaussian else "iii")


def _worst_smallness(matrices: Sequence[Any], precision: bool) -> Callable[[float], float]:
    sizes = [magnitudes(matrix) for matrix in matrices]
    return lambda u: max(precision_smallness(size, u) if precision else smallness(size, u) for size in sizes)


def _window(n: float, q: float, bandwidth: float) -> Regime:
    if not (0 < bandwidth <= 1 and n * bandwidth > 1):
        raise ValueError(f"bandwidth is a share of the sample, so it must lie in (1/n, 1]; got {bandwidth}")
    return Regime(n * bandwidth, q)
