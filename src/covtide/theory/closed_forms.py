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
    """The order of a tuning parameter, and of the error that it gives."""

    setting: float
    risk: float


@dataclass(frozen=True)
class SpectralOptimum:
    """The threshold and spectral risk of Corollary 2.7. The threshold is the largest of the `candidates` u₁, u₂, u₃."""

    threshold: float
    risk: float
    candidates: tuple[float, float, float]


def weak_class_optimum(dimension: float, r: float, n: float, q: float, *, solve: bool = False) -> Optimum:
    """Return the threshold and Frobenius risk on the class H_r (Corollary 2.4).

    `solve` finds the balance of the class's bias and the noise numerically, in place of the asymptotic formula.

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
    """Return the threshold and Frobenius risk on the class L_r (Corollary 2.5). `solve` is as for H_r.

    Case "iii" uses log(2 + η), since the paper's log η is negative on part of its range.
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
    """Return the threshold and spectral risk on the class G_r(radius) (Corollary 2.7)."""
    _check_sizes(radius=radius, n=n, p=p)
    theta, tau = log(radius) / log(p), log(p) / log(n)
    heavy, spread = _threshold_exponents(theta, tau, r, q)
    candidates = (n**heavy, _gaussian_level(n, p), n**spread)
    return SpectralOptimum(max(candidates), radius * max(candidates) ** (1 - r), candidates)


def strong_class_exponents(theta: float, tau: float, r: float, q: float) -> Rate:
    """Return the powers of n in the threshold and risk of Corollary 2.7, when p = n^tau and the radius is p^theta.

    A threshold power of −½ stands for √(log p/n), whose logarithm then enters the risk too.
    """
    power = max(*_threshold_exponents(theta, tau, r, q), -0.5)
    return Rate(power, power * (1 - r) + theta * tau)


def bandwidth_rate(n: float, q: float = inf, dimension: float | None = None, r: float = 0.0) -> Rate:
    """Return the kernel half-width, as a share of the sample, whose bias b⁴ balances the risk of thresholding.

    Without a `dimension` the matrix is dense. With one it lies in H_r, and the rate (up to logarithms) is the slower
    of the Gaussian and the heavy-tailed one, and never slower than the dense one.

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
    """Return r and M for a field on evenly spread sites in `dimension` dimensions (eqs. 39 and 41).

    Correlations that fall as (d/scale)^(−decay) lie in H_r(M). With `exponential` they fall as exp(−(d/scale)^decay),
    and lie in L_r(M). H_r needs r < 2: slower decay gives the bias min(u², p^(−2/r)) of eq. 40.
    """
    _check_sizes(p=p, scale=scale, decay=decay, dimension=dimension)
    if not exponential:
        check_exponent(dimension / decay, below=2)
    return dimension / decay, p * scale**dimension


def banding_rate(n: float, p: float, alpha: float) -> Rate:
    """Return the band and the spectral error on the class U(ε, alpha, C), for Gaussian rows (Bickel and Levina)."""
    _check_sizes(alpha=alpha)
    level = _gaussian_level(n, p)
    return Rate(level ** (-1 / (alpha + 1)), level ** (alpha / (alpha + 1)))


def thresholding_rate(n: float, p: float, r: float = 0.0, radius: float = 1.0, q: float = inf) -> Rate:
    """Return Bickel and Levina's threshold and spectral error on G_r(radius).

    The threshold is √(log p/n) for Gaussian rows, and p^(2/q)/√n for 2q moments (eq. 48), which Corollary 2.7 improves.
    """
    check_exponent(r, below=1)
    _check_sizes(radius=radius, q=q)
    level = _gaussian_level(n, p)
    u = level if q == inf else p ** (2 / q) / sqrt(n)
    return Rate(u, radius * u ** (1 - r))


def spice_rate(n: float, p: float, nonzeros: float, q: float = inf) -> Rate:
    """Return the penalty and spectral error of the graphical lasso on correlations.

    `nonzeros` counts the off-diagonal nonzeros of the precision, which are taken to be O(p) for a finite q.
    """
    _check_sizes(nonzeros=nonzeros, q=q)
    penalty = _gaussian_level(n, p)
    if q < inf:
        penalty = max(penalty, (p**2 / nonzeros) ** (1 / q) * n ** (1 / q - 1))
    return Rate(penalty, penalty * sqrt(nonzeros))


def clime_rate(n: float, p: float, r: float = 0.0, radius: float = 1.0, norm: float = 1.0) -> Rate:
    """Return CLIME's constraint and the rate of p⁻¹|Θ̂ − Ω|_F², for Ω in G_r(radius) with (1,1) norm at most `norm`."""
    check_exponent(r, below=1)
    _check_sizes(radius=radius, norm=norm)
    level = _gaussian_level(n, p)
    return Rate(norm * level, norm ** (4 - 2 * r) * radius * level ** (2 - r))


def ravikumar_rate(n: float, p: float, edges: float, q: float, tau: float = 2.0) -> float:
    """Return the older rate of p⁻²|Ω̂ − Ω|_F² for the graphical lasso (eq. 61). It holds for each tau > 2."""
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
