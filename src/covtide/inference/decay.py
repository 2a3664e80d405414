"""How fast the tails of the rows, and their dependence, die away."""

from functools import cache

import numpy as np
from scipy import optimize, special

from covtide.compute.arrays import Array

_MOST_LAGS = 60


def tail_index(residuals: Array) -> float:
    """Return the order below which moments exist, pooled over columns; infinite if the tails may be Gaussian.

    Hill's estimator alone gives about 7 for Gaussian data, so it is read against its expected value for Student's t.
    """
    sizes = np.abs(residuals)
    seen = sizes > 1e-9  # leaves out gaps, and steps that repeat a value
    sizes /= np.maximum(np.where(seen, sizes, 0).sum(axis=0), 1e-300) / np.maximum(seen.sum(axis=0), 1)
    pool = sizes[seen]
    count = int(min(0.05 * len(pool), 8 * np.sqrt(len(pool))))
    if count < 10:
        return np.inf
    top = np.partition(pool, -count - 1)[-count - 1 :]
    hill = np.log(top[1:] / top[0]).mean()
    freedoms = np.geomspace(30, 0.5, 25)
    nodes, weights = np.polynomial.laguerre.laggauss(8)
    quantiles = -special.stdtrit(freedoms[:, None], count / len(pool) / 2 * np.exp(-np.r_[0, nodes]))
    expected = np.log(quantiles[:, 1:] / quantiles[:, :1]) @ weights
    if hill < expected[0] * (1 + 2 / np.sqrt(count)):
        return np.inf
    return float(1 / np.interp(hill, expected, 1 / freedoms))


def memory_exponent(correlations: Array) -> float:
    """Return the α of a linear process with weights m^(−1−α) that has this autocorrelation.

    It is infinite unless such a process fits far better than geometric decay does, and at most 0 for long memory.
    """
    observed = correlations[1 : _MOST_LAGS + 1]
    if len(observed) < 10:
        return np.inf
    alphas, polynomial = _polynomial_correlations()
    geometric = np.tanh(np.linspace(-3, 3, 240))[:, None] ** np.arange(len(observed))
    misfits = [_misfits(observed, shapes) for shapes in (polynomial[:, : len(observed)], geometric)]
    return float(alphas[np.argmin(misfits[0])]) if misfits[0].min() < 0.5 * misfits[1].min() else np.inf


def _misfits(observed: Array, shapes: Array) -> Array:
    """Fit each shape with a positive size, less the constant that centring takes from every lag."""
    fits = [optimize.nnls(np.column_stack([shape, -np.ones(len(shape))]), observed)[1] for shape in shapes]
    return np.square(fits)


@cache
def _polynomial_correlations() -> tuple[Array, Array]:
    alphas = np.r_[np.arange(-45, 60, 2.5), np.arange(60, 201, 10)] / 100
    weights = np.arange(1.0, 1001 + _MOST_LAGS) ** (-1 - alphas[:, None])
    return alphas, np.array([np.correlate(row, row[:1000])[1:] for row in weights])
