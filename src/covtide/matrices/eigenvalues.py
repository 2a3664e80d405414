"""Nonlinear shrinkage of sample eigenvalues, from the Marchenko–Pastur relation."""

from functools import lru_cache

import numpy as np
from scipy.optimize import isotonic_regression

from covtide.compute.arrays import Array

_WIDTH = 2.0  # of a kernel, in local scales over √(effective rows); losses are flat from 1.5 to 2.5
_WIDEST = 0.5  # local scales; a wider kernel mixes a spike with the bulk
_WIDTH_STEPS = 4  # a width grows about √n times a step, so this reaches the bulk from the least eigenvalue at p = n
_WIDTH_TOLERANCE = 1.25  # ratio of two successive widths; the estimate barely depends on a change this small
_LEAST_SPIKE_BIAS = 0.5  # under three effective rows the bias of an isolated eigenvalue is too large to undo
_NULL_SHARE = 0.01  # of the least eigenvalue, given to exact linear relations to keep the estimate invertible
# The kernel is the difference of two Cauchy kernels. One alone has tails that mix the whole bulk into a spike.
_MULTIPLES, _MIX = np.array([[1], [2]]), np.array([1, -0.5])
_FEW_CELLS, _CACHE_CELLS = 2**11, 2**15  # larger sums are quicker in real arithmetic, in pieces that fit the cache


def _cauchy_sums(values: Array, weights: Array, points: Array) -> Array:
    """Return Σ weight / (z − λ) at complex points z."""
    if points.size * len(values) <= _FEW_CELLS:
        return np.reciprocal(points[..., None] - values) @ weights
    flat, result = points.ravel(), np.empty(points.size, complex)
    step = max(1, _CACHE_CELLS // len(values))
    for start in range(0, len(flat), step):
        piece = flat[start : start + step]
        gaps = piece.real[:, None] - values
        kernel = 1 / (gaps * gaps + piece.imag[:, None] ** 2)
        result[start : start + step] = (gaps * kernel) @ weights - 1j * piece.imag * (kernel @ weights)
    return result.reshape(points.shape)


def _resolvent_trace(transform: Array, variance_inflation: float) -> Array:
    """Return tr Σ(z − S)⁻¹ / n from T(z) = tr S(z − S)⁻¹ / n: T / (1 + T), if the rows are independent."""
    return transform / (np.sqrt(1 + (variance_inflation**2 - 1) * transform**2) + variance_inflation * transform)


def _bandwidths(values: Array, n: float, share: float) -> Array:
    """Return the kernel width at each eigenvalue: a `share` of the local scale |z| / |1 + T(z)|.

    That scale is the spread of the bulk for an eigenvalue inside it, and the distance to the bulk for a spike. So
    at any p / n a kernel covers many eigenvalues of the bulk, and a spike's own term in T stays small.
    """
    widths = share * values
    for _ in range(_WIDTH_STEPS):
        points = values - 1j * widths
        previous, widths = widths, share * np.abs(points / (1 + _cauchy_sums(values, values / n, points)))
        if (widths < _WIDTH_TOLERANCE * previous).all() and (previous < _WIDTH_TOLERANCE * widths).all():
            break
    return widths


def _kernel_means(values: Array, widths: Array, n: float, variance_inflation: float) -> tuple[Array, Array]:
    """Return the mean of uᵀΣu around each eigenvalue, and the total weight behind it.

    With Θ(z) = tr Σ(z − S)⁻¹ / n, Im zΘ / Im T is such a mean under a Cauchy kernel, so a flat spectrum has no
    smoothing bias.
    """
    points = values - 1j * _MULTIPLES * widths
    transform = _cauchy_sums(values, values / n, points)
    density = _MIX @ transform.imag
    return _MIX @ (points * _resolvent_trace(transform, variance_inflation)).imag / density, density


@lru_cache
def _spike_bias(share: float, n: float, variance_inflation: float) -> float:
    """Return the kernel mean of an eigenvalue of 1 that is far from all others."""
    return max(_LEAST_SPIKE_BIAS, _kernel_means(np.ones(1), np.array([share]), n, variance_inflation)[0][0])


def shrunk_eigenvalues(values: Array, size: int, n_rows: float, variance_inflation: float) -> tuple[Array, float]:
    """Estimate uᵀΣu for each sample eigenvector u, and for the null space of S, from the nonzero eigenvalues.

    For independent rows the limit is that of Ledoit and Wolf's (2022) quadratic-inverse shrinkage. Otherwise the
    Marchenko–Pastur relation gives way to that of rows with exponentially decaying dependence (Burda and Jarosz 2022).
    """
    rank, n_rows, unit = len(values), round(n_rows, 6), values[0]
    n, values = rank if size >= n_rows else max(n_rows, rank), values / unit
    share = min(_WIDEST, _WIDTH * np.sqrt(variance_inflation / n))
    widths = _bandwidths(values, n, share)
    means, density = _kernel_means(values, widths, n, variance_inflation)
    own = _MIX @ (values / (n * _MULTIPLES * widths)) / density  # each eigenvalue's share of its own mean
    # An eigenvalue far from all others is unbiased. Undo what the kernel takes from one, as far as each is isolated.
    means /= _spike_bias(share, n, variance_inflation) ** own
    # Where p is near n the least eigenvalues lie too far apart to give a density, so they follow their neighbours.
    sparse = min(max(0, int(n**0.5 - abs(size - n_rows) / 2)), rank // 3)
    means[rank - sparse :] = means[rank - sparse - 1]
    shrunk = np.maximum(isotonic_regression(means, increasing=False).x, 0)
    # Smoothing pulls a weak spike towards the bulk. Smooth once more to see how far, and give that back.
    again = _MIX @ _cauchy_sums(values, shrunk * values / n, values - 1j * _MULTIPLES * widths).imag / density
    biased_down = shrunk > again
    shrunk[biased_down] *= shrunk[biased_down] / again[biased_down]
    shrunk = isotonic_regression(shrunk, increasing=False).x
    if size < n_rows or size == rank:  # any null space is real: some columns are combinations of others
        shrunk = np.maximum(shrunk, values[-1] / 2)
        return unit * shrunk, unit * _NULL_SHARE * shrunk[-1]
    # Just below zero, Θ is a mean of uᵀΣu over the null space and the least eigenvalues.
    below = -widths[-1]
    trace = n * _resolvent_trace(np.sum(values / (below - values)) / n, variance_inflation)
    rest = trace / (np.sum(1 / (below - values)) + (size - rank) / below)
    return unit * np.maximum(shrunk, rest), float(unit * rest)
