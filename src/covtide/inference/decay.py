"""The tail index of the rows, and the rate at which their autocorrelation decays."""

from functools import cache

import numpy as np
from scipy import optimize, special

from covtide.compute.arrays import Array

_FEWEST_POINTS, _MOST_LAGS = 10, 60  # lags or order statistics needed for a fit; later lags are mostly noise
_TAIL_SHARE, _TAIL_ROOTS = 0.05, 8  # Hill's estimator takes min(0.05·N, 8√N) values: empirical, bias against variance
_MISFIT_RATIO = 0.5  # polynomial decay is reported only if it halves the squared error of geometric decay


def tail_index(residuals: Array) -> float:
    """Return the order below which moments exist, pooled over columns; infinite if the tails may be Gaussian.

    Hill's estimator alone gives about 7 for Gaussian data, so it is read against its expected value for Student's t.
    """
    sizes = np.abs(residuals)
    seen = sizes > 1e-9  # leaves out missing values, and steps that repeat a value
    sizes /= np.maximum(np.where(seen, sizes, 0).sum(axis=0), 1e-300) / np.maximum(seen.sum(axis=0), 1)
    pool = sizes[seen]
    count = int(min(_TAIL_SHARE * len(pool), _TAIL_ROOTS * np.sqrt(len(pool))))
    if count < _FEWEST_POINTS:
        return np.inf
    top = np.partition(pool, -count - 1)[-count - 1 :]
    hill = np.log(top[1:] / top[0]).mean()
    dofs = np.geomspace(30, 0.5, 25)
    nodes, weights = np.polynomial.laguerre.laggauss(8)
    quantiles = -special.stdtrit(dofs[:, None], count / len(pool) / 2 * np.exp(-np.r_[0, nodes]))
    expected = np.log(quantiles[:, 1:] / quantiles[:, :1]) @ weights
    if hill < expected[0] * (1 + 2 / np.sqrt(count)):  # within two standard errors of a t with 30 degrees of freedom
        return np.inf
    return float(1 / np.interp(hill, expected, 1 / dofs))


def memory_exponent(correlations: Array) -> float:
    """Return the α of a linear process with weights m^(−1−α) that has this autocorrelation.

    It is infinite unless such a process fits far better than geometric decay does, and at most 0 for long memory.
    """
    observed = correlations[1 : _MOST_LAGS + 1]
    if len(observed) < _FEWEST_POINTS:
        return np.inf
    alphas, polynomial = _polynomial_correlations()
    geometric = np.tanh(np.linspace(-3, 3, 240))[:, None] ** np.arange(len(observed))
    # Fit each shape with a positive size, less the constant that centring takes from every lag.
    shapes = [*polynomial[:, : len(observed)], *geometric]
    misfits = np.square([optimize.nnls(np.c_[shape, -np.ones(len(shape))], observed)[1] for shape in shapes])
    slow, fast = np.split(misfits, [len(alphas)])
    return float(alphas[np.argmin(slow)]) if slow.min() < _MISFIT_RATIO * fast.min() else np.inf


@cache
def _polynomial_correlations() -> tuple[Array, Array]:
    alphas = np.r_[np.arange(-45, 60, 2.5), np.arange(60, 201, 10)] / 100
    weights = np.arange(1.0, 1001 + _MOST_LAGS) ** (-1 - alphas[:, None])
    return alphas, np.array([np.correlate(row, row[:1000])[1:] for row in weights])
