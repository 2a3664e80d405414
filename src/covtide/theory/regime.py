"""The noise in a sample covariance, as a function of sample size, tails and memory (Chen, Xu and Wu 2013)."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, isclose, log, nan, sqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq


@dataclass(frozen=True)
class Regime:
    """The noise in a sample covariance, for given sample size, tails and dependence.

    These are the rate functions of section 2 of [1]_. Every unknown constant is 1, so they are rates and not guaranteed
    bounds.

    Parameters
    ----------
    n : float
        The number of rows, above 1.
    q : float
        Half the number of finite moments of the data; above 2.
    alpha : float, default=inf
        The dependence Θ_m falls as m^(−alpha). Independent rows and geometric decay have ``inf``.

    Attributes
    ----------
    name : {"weak", "boundary", "strong"}
        Whether ``alpha`` is above, at or below ``critical_alpha``.
    critical_alpha : float
        1/2 − 1/q, above which the rates are those of independent rows.
    effective_rows : float
        The sample size in the Gaussian term.
    heavy_scale : float
        The size of an entry's error that heavy tails cause.
    gaussian_scale : float
        The size of an entry's error in the Gaussian part.

    See Also
    --------
    frobenius_rate, spectral_rate : Add the bias for a given matrix.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

    Examples
    --------
    >>> from covtide.theory import Regime
    >>> regime = Regime(n=100, q=4, alpha=1 / 8)
    >>> regime.name, round(regime.crossover(), 4)
    ('strong', 0.4633)
    """

    n: float
    q: float
    alpha: float = inf

    def __post_init__(self) -> None:
        if not 1 < self.n < inf:
            raise ValueError(f"n must be more than 1 row, got {self.n}")
        if not 2 < self.q < inf:
            raise ValueError(f"q must be finite and above 2, got {self.q}; the theory needs 2q moments of the data")
        if not self.alpha > 0:
            raise ValueError(f"alpha must be positive, got {self.alpha}; longer memory is outside the theory")

    @property
    def critical_alpha(self) -> float:
        """The decay exponent 1/2 − 1/q, above which the rates are those of independent rows."""
        return 0.5 - 1 / self.q

    @property
    def name(self) -> str:
        """One of "weak", "boundary" and "strong". The formulas jump at the boundary, so rounding must not decide it."""
        if isclose(self.alpha, self.critical_alpha, rel_tol=1e-9):
            return "boundary"
        return "weak" if self.alpha > self.critical_alpha else "strong"

    @property
    def effective_rows(self) -> float:
        """The m of exp(−m u²): n, n/log²n or n^β̃."""
        if self.name == "strong":
            return self.n ** ((3 + 2 * self.alpha * self.q) / (1 + self.q))
        return self.n / log(self.n) ** 2 if self.name == "boundary" else self.n

    @property
    def heavy_scale(self) -> float:
        """L_α, the size of an entry's error that heavy tails cause."""
        if self.name == "strong":
            return self.n ** (-self.alpha - 0.5)
        return self.n ** (1 / self.q - 1) * (log(self.n) ** (1 + 1 / self.q) if self.name == "boundary" else 1)

    @property
    def gaussian_scale(self) -> float:
        """J_α, the size of an entry's error in the Gaussian part."""
        return self.effective_rows**-0.5

    @np.errstate(divide="ignore", over="ignore")
    def heavy_term(self, u: ArrayLike) -> Any:
        """Return H(u) = h·u^(2−q) (eq. 6).

        Parameters
        ----------
        u : float or array_like
            Thresholds, zero or positive.

        Returns
        -------
        float or ndarray
            The part of the risk that heavy tails cause, at each threshold.
        """
        return np.exp(self.log_terms(u)[0])

    def gaussian_term(self, u: ArrayLike) -> Any:
        """Return G(u) = (1/m + u²)·exp(−m u²) (eq. 7).

        Parameters
        ----------
        u : float or array_like
            Thresholds, zero or positive.

        Returns
        -------
        float or ndarray
            The Gaussian part of the risk at each threshold; m is ``effective_rows``.
        """
        return np.exp(self.log_terms(u)[1])

    @np.errstate(divide="ignore", over="ignore")
    def moment_term(self, u: ArrayLike) -> Any:
        """Return P(u) = u^(2−q)·n^(−q/2), which holds for any dependence.

        Parameters
        ----------
        u : float or array_like
            Thresholds, zero or positive.

        Returns
        -------
        float or ndarray
            The moment bound on the risk at each threshold.
        """
        return np.exp(self.log_terms(u)[2])

    def capped_gaussian_term(self, u: ArrayLike) -> Any:
        """Return G̃(u): G in the weak regime, and min(G, P) otherwise.

        Parameters
        ----------
        u : float or array_like
            Thresholds, zero or positive.

        Returns
        -------
        float or ndarray
            The value at each threshold.
        """
        return self.gaussian_term(u) if self.name == "weak" else np.minimum(self.gaussian_term(u), self.moment_term(u))

    def noise(self, u: ArrayLike) -> Any:
        """Return min(1/n, P, H + G), the part of the risk that comes from entries wrongly kept.

        Parameters
        ----------
        u : float or array_like
            Thresholds, zero or positive.

        Returns
        -------
        float or ndarray
            The value at each threshold.
        """
        return np.minimum(np.minimum(1 / self.n, self.moment_term(u)), self.heavy_term(u) + self.gaussian_term(u))

    @np.errstate(divide="ignore", over="ignore")
    def tail_probability(self, v: ArrayLike) -> Any:
        """Return Nagaev's rate h·v^(−q) + exp(−m v²) for the chance of an error above v (eq. 18), capped at 1.

        Parameters
        ----------
        v : float or array_like
            Sizes of the error in one entry, zero or positive.

        Returns
        -------
        float or ndarray
            The rate at each size.
        """
        size = _non_negative(v)
        return np.minimum(1.0, (self.heavy_scale / size) ** self.q + np.exp(-self.effective_rows * size**2))

    def crossover(self) -> float:
        """Return u⋄, above which H exceeds G: the larger root of H = G, or NaN if no root reaches n^(−½).

        Returns
        -------
        float
            The threshold from which heavy tails dominate the noise.
        """

        def excess(u: float) -> float:
            heavy, gaussian, _ = self.log_terms(u)
            return heavy - gaussian

        a = self.q / 2 - 1
        lowest = sqrt((a + sqrt(a * a + 4 * a)) / 2 / self.effective_rows)  # log(H/G) is convex in u², and least here
        low = max(lowest, self.n**-0.5)
        return rising_root(excess, low) if excess(low) <= 0 else nan

    @np.errstate(divide="ignore", over="ignore")
    def log_terms(self, u: ArrayLike) -> tuple[Any, Any, Any]:
        """Return the logarithms of H, G and P.

        Parameters
        ----------
        u : float or array_like
            Thresholds, zero or positive.

        Returns
        -------
        heavy : float or ndarray
            The logarithm of ``heavy_term``.
        gaussian : float or ndarray
            The logarithm of ``gaussian_term``.
        moment : float or ndarray
            The logarithm of ``moment_term``.
        """
        size, m = _non_negative(u), self.effective_rows
        power = (2 - self.q) * np.log(size)
        heavy = self.q * log(self.heavy_scale) + power
        return heavy, np.log(1 / m + size**2) - m * size**2, power - self.q / 2 * log(self.n)


def rising_root(function: Callable[[float], float], low: float) -> float:
    """Return the root of an increasing function that is not positive at `low`."""
    while function(2 * low) < 0:
        low *= 2
    return brentq(function, low, 2 * low, xtol=1e-13 * low)


def _non_negative(u: ArrayLike) -> np.ndarray:
    size = np.asarray(u, dtype=float)
    if not (size >= 0).all():
        raise ValueError(f"a threshold must not be negative, got {size.min()}")
    return size
