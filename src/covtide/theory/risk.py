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
    """A threshold, the risk rate there, and the case of Corollary 2.2 that holds.

    In case "i" the matrix is so sparse that the threshold is of order 1. In "ii" heavy tails set the threshold, and in
    "iii" the Gaussian term. In "iv" the matrix is so dense that thresholding gains nothing.
    """

    threshold: float
    risk: float
    case: str


def frobenius_rate(sigma: Any, u: float, n: float, q: float, alpha: float = inf) -> float:
    """Return the rate of p⁻² E|T_u(Σ̂) − Σ|_F², for hard thresholding at u (Theorem 2.1)."""
    return smallness(sigma, u) + float(Regime(n, q, alpha).noise(u))


def spectral_rate(sigma: Any, u: float, n: float, q: float, alpha: float = inf) -> float:
    """Return the rate of the root mean square spectral error, for hard thresholding at u (Theorem 2.3)."""
    regime, sizes = Regime(n, q, alpha), magnitudes(sigma)
    p, count = sizes.shape[0], column_count(sizes, u / 2)
    kept = regime.heavy_scale * p ** (1 / q) * count ** (1 + 1 / q) + regime.gaussian_scale * sqrt(log(p)) * count
    return column_smallness(sizes, u) + kept + p * sqrt(regime.noise(u))


def precision_rate(precision: Any, u: float, n: float, q: float, alpha: float = inf, *, diagonal: bool = True) -> float:
    """Return the rate of p⁻² E|Ω̂ − Ω|_F², for the graphical lasso with penalty 4u on every entry (Theorem 3.1).

    With `diagonal=False` it is the rate of the squared spectral error over p², for the graphical lasso on correlations
    with penalty u off the diagonal (eq. 64).
    """
    return precision_smallness(precision, u, diagonal=diagonal) + float(Regime(n, q, alpha).noise(u))


def time_varying_rate(
    matrices: Sequence[Any], u: float, n: float, q: float, bandwidth: float, *, precision: bool = False
) -> float:
    """Return the Frobenius rate of a kernel estimate under weak dependence (Theorems 4.1 and 4.2).

    `matrices` holds the true covariance on a grid of times, or with `precision` its inverse. `bandwidth` is the
    kernel's half-width as a share of the sample.
    """
    regime = _window(n, q, bandwidth)
    noise = min(1 / regime.n, regime.heavy_term(u) + regime.gaussian_term(u))
    return float(_worst_smallness(matrices, precision)(u) + noise + bandwidth**4)


def optimal_threshold(sigma: Any, n: float, q: float, alpha: float = inf) -> Optimum:
    """Return the threshold that balances bias against noise in `frobenius_rate` (Corollary 2.2).

    It needs the true p × p matrix, so it is an oracle and not a tuning rule.

    >>> from covtide.simulate import ar1
    >>> best = optimal_threshold(ar1(200, 0.5), n=100, q=4, alpha=1)
    >>> round(best.threshold, 4), round(best.risk, 6), best.case
    (0.1932, 0.001132, 'iii')
    """
    return balance(_worst_smallness([sigma], precision=False), Regime(n, q, alpha))


def optimal_precision_threshold(precision: Any, n: float, q: float, alpha: float = inf) -> Optimum:
    """Return the u that balances `precision_rate` (eq. 53). The proof's penalty 4u is far too large for real use."""
    return balance(_worst_smallness([precision], precision=True), Regime(n, q, alpha))


def optimal_time_varying_threshold(
    matrices: Sequence[Any], n: float, q: float, bandwidth: float, *, precision: bool = False
) -> Optimum:
    """Return the threshold that balances `time_varying_rate`. The risk includes the smoothing bias, bandwidth⁴."""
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
