"""Problems with a known truth beyond `simulate.lifelike`: further kinds of data, and long series with odd tails."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator
from scipy import linalg, signal, stats

from covtide import simulate
from covtide.simulate import Problem

Margin = Callable[[np.ndarray], np.ndarray]


def copula(correlation: np.ndarray, margins: Sequence[Margin], n: int, rng: Generator, phi: float = 0) -> Problem:
    """Pass each Gaussian column through its margin. The truth is Mehler's series, with coefficients by quadrature."""
    grid = np.linspace(-10, 10, 40_001)
    weights = stats.norm.pdf(grid) * (grid[1] - grid[0])
    values = np.array([margin(grid) for margin in margins], dtype=float)
    values -= (values @ weights)[:, None]
    sigma, before, hermite = np.zeros_like(correlation), np.ones_like(grid), grid
    for k in range(1, 100):
        coefficients = values @ (hermite * weights)
        sigma += np.outer(coefficients, coefficients) * correlation**k
        before, hermite = hermite, (grid * hermite - np.sqrt(k) * before) / np.sqrt(k + 1)
    np.fill_diagonal(sigma, values**2 @ weights)
    latent = simulate.series(correlation, n, phi, random_state=rng)
    return Problem(np.column_stack([f(z) for f, z in zip(margins, latent.T, strict=True)]).astype(float), sigma)


def rain(z: np.ndarray) -> np.ndarray:
    """Dry on seven days in ten, and skewed on the others."""
    return np.maximum(z - 0.5, 0) ** 1.5


def counts(z: np.ndarray) -> np.ndarray:
    """Negative binomial, with mean 4 and variance 20."""
    return np.searchsorted(stats.norm.isf(stats.nbinom.sf(np.arange(300), 1, 0.2)), z)


def student(z: np.ndarray) -> np.ndarray:
    """Student's t with 5 degrees of freedom."""
    return np.sign(z) * stats.t.isf(stats.norm.sf(np.abs(z)), 5)


def total_and_parts(rng: Generator, n: int = 240, p: int = 45) -> Problem:
    """Accounts of unequal size, four subtotals and the total, each sum with a discrepancy of 1%."""
    k = p - 5
    sizes = rng.lognormal(0, 1, k)
    sums = np.vstack([np.eye(k), np.arange(k) % 4 == np.arange(4)[:, None], np.ones(k)]) * sizes
    sigma = sums @ simulate.design("factor", k, rng) @ sums.T
    sigma += np.diag(1e-4 * np.diag(sigma) * (np.arange(p) >= k))
    return Problem(simulate.series(sigma, n, 0.3, random_state=rng), sigma)


def sector_crash(rng: Generator, n: int = 750, p: int = 60) -> Problem:
    """For a fiftieth of the time, one sector in six shares shocks of six deviations. The others stay calm."""
    sectors = rng.permutation(p) % 6
    calm = 0.25 + 0.2 * np.equal.outer(sectors, sectors) + 0.55 * np.eye(p)
    exposure, struck = 6.0 * (sectors == 0), (np.arange(n) - n // 3) // (n // 50) == 0
    rows = simulate.series(calm, n, random_state=rng) + np.outer(struck * rng.standard_normal(n), exposure)
    return Problem(rows, calm + struck.mean() * np.outer(exposure, exposure))


def garch_factors(rng: Generator, n: int = 1000, p: int = 80) -> Problem:
    """Three factors and each series' own noise are all GARCH(0.08, 0.90)."""
    shocks, variances = rng.standard_normal((n + 500, p + 3)), np.ones(p + 3)
    for shock in shocks:
        shock *= np.sqrt(variances)
        variances = 0.02 + 0.08 * shock**2 + 0.9 * variances
    loadings = np.c_[rng.normal(1, 0.3, p), rng.normal(0, 0.5, (p, 2)), np.diag(rng.uniform(0.8, 2, p))]
    return Problem(shocks[-n:] @ loadings.T, loadings @ loadings.T)


def rain_field(rng: Generator, n: int = 365, p: int = 150) -> Problem:
    """Daily rain on a grid 15 cells wide."""
    coords = np.column_stack(np.divmod(np.arange(p, dtype=float), 15))
    wet = copula(simulate.gamma_exponential(coords, scale=4), [rain] * p, n, rng, phi=0.3)
    return Problem(wet.rows, wet.covariance, coords=coords)


def butterworth(rng: Generator, n: int = 200, p: int = 80) -> Problem:
    """Each series has its own spectrum. A Butterworth band-pass follows, and twelve confounds are regressed out."""
    band = signal.sosfiltfilt(signal.butter(2, [0.02, 0.2], "bandpass", fs=1, output="sos"), np.eye(n), axis=0)
    confounds = linalg.orth(np.c_[np.ones(n), band @ rng.standard_normal((n, 12))])
    cleaning = band - confounds @ (confounds.T @ band)
    maps = np.array([cleaning @ np.linalg.cholesky(simulate.ar1(n, phi)) for phi in rng.uniform(0.1, 0.8, p)])
    shocks = 0.25 + 0.75 * simulate.design("er", p, rng)
    rows = np.einsum("jts,sj->tj", maps, simulate.series(shocks, n, random_state=rng))
    return Problem(rows, shocks * np.tensordot(maps, maps, axes=([1, 2], [1, 2])) / n)


def short_runs(rng: Generator, n: int = 400, p: int = 30) -> Problem:
    """Many people with five rows each, whose means are correlated quite unlike their rows."""
    sigma, groups = simulate.design("er", p, rng), np.arange(n) // 5
    means = 2 * simulate.series(simulate.design("factor", p, rng), groups[-1] + 1, random_state=rng)
    return Problem(means[groups] + simulate.series(sigma, n, random_state=rng), sigma, groups=groups)


FURTHER = [total_and_parts, sector_crash, garch_factors, rain_field, butterworth, short_runs]


def _with_margins(*margins: Margin) -> Callable[[Generator, int], Problem]:
    """Repeat the margins over six columns, every pair of which is correlated."""
    return lambda rng, n: copula(simulate.design("factor", 6, rng), margins * (6 // len(margins)), n, rng)


def _lifelike(name: str) -> Callable[[Generator, int], Problem]:
    return lambda rng, n: simulate.lifelike(name, rng, n, 6)


def _shared_log_normal(rng: Generator, n: int) -> Problem:
    logs = 1.5**2 + 0.3**2 * np.eye(6)
    return Problem(np.exp(simulate.series(logs, n, random_state=rng)), np.exp(logs[0, 0]) * np.expm1(logs))


def _shifted(sigma: np.ndarray, when: np.ndarray, shift: np.ndarray, rng: Generator) -> Problem:
    rows = simulate.series(sigma, len(when), random_state=rng) + np.outer(when, shift)
    return Problem(rows, sigma + when.var() * np.outer(shift, shift))


def _lone_falls(rng: Generator, n: int) -> Problem:
    """One stock with a deviation of 3% falls by 52%, once in a thousand days."""
    return _shifted(simulate.design("factor", 6, rng), rng.permutation(n) < n // 1000, -52 / 3 * np.eye(6)[0], rng)


def _step(rng: Generator, n: int) -> Problem:
    return _shifted(simulate.design("factor", 6, rng), np.arange(n) >= n // 2, rng.normal(0, 2, 6), rng)


# Each makes n rows of six variables.
TAILS = {
    "crisis": _lifelike("crisis"),
    "Student-t rows": _lifelike("student"),
    "log-normal": _lifelike("skewed"),
    "joint events": _lifelike("joint_events"),
    "negative binomial": _with_margins(counts),
    "rain": _with_margins(rain),
    "half Student-t": _with_margins(student, np.positive),
    "a third log-normal": _with_margins(np.exp, np.positive, np.positive),
    "shared log-normal": _shared_log_normal,
    "lone falls": _lone_falls,
    "step in the mean": _step,
}
