"""Spectral bounds and matrix functions from products with a large symmetric matrix, on either device.

A step is too small to keep a GPU busy, so there the number of calls matters more than their size.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import fft, linalg, sparse, special

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, namespace_of, to_host
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import NotDefiniteError, entry_rows

Span = tuple[float, float]

_LANCZOS_STEPS = 30  # empirical; `lower_bound` allows for the error that remains
_RISK = 1e-9  # the chance that `lower_bound` is wrong
_PROBES = 4  # random vectors: each costs a product a step, and more need fewer steps for the same risk
_ROOT_TOLERANCE = 1e-10  # the relative error of a square root, near that of a solve by iteration


def extreme_eigenvalues(matrix: Any) -> Span:
    """Estimate the least and the largest eigenvalue by Lanczos's method, whose range lies inside the true one."""
    xp = namespace_of(matrix)
    vector = xp.asarray(np.random.default_rng(0).random(matrix.shape[0]) - 0.5)
    vector /= xp.sqrt(vector @ vector)
    previous, beta, steps = vector, 0.0, []
    for _ in range(_LANCZOS_STEPS):
        checkpoint()
        following = matrix @ vector
        following -= beta * previous
        alpha = following @ vector
        following -= alpha * vector
        beta = xp.sqrt(following @ following)
        following /= beta + 1e-150
        previous, vector = vector, following
        steps += [alpha, beta]  # they stay on the device, so that no step waits for the one before
    numbers = to_host(xp.stack(steps))
    values = linalg.eigvalsh_tridiagonal(numbers[::2], numbers[1:-1:2])
    return float(values[0]), float(values[-1])


def _chebyshev(matrix: Any, diagonal: DeviceArray, span: Span, vectors: DeviceArray) -> Iterator[DeviceArray]:
    """Yield T_k(matrix) @ vectors for k = 0, 1, ..., where the polynomials T_k lie within ±1 on `span`.

    The matrix is CSR, and stores all of its diagonal, at the places `diagonal` in its data.
    """
    middle, half = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    entries = matrix.data * (2 / half)
    entries[diagonal] -= 2 * middle / half
    doubled = type(matrix)((entries, matrix.indices, matrix.indptr), shape=matrix.shape)
    earlier, latest = vectors, doubled @ vectors / 2
    while True:
        checkpoint()
        yield earlier
        following = doubled @ latest
        following -= earlier
        earlier, latest = latest, following


def matrix_function(
    matrix: Any, diagonal: DeviceArray, function: Callable[[Array], Array], span: Span, degree: int, block: DeviceArray
) -> DeviceArray:
    """Return about function(matrix) @ block, by a damped Chebyshev series on a `span` that holds the spectrum."""
    middle, half = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    nodes = chebyshev.chebpts1(8 * degree)
    terms = chebyshev.chebfit(nodes, function(middle + half * nodes), degree)
    terms *= np.sinc(np.arange(degree + 1) / (degree + 1))
    series = zip(terms.tolist(), _chebyshev(matrix, diagonal, span, block), strict=False)
    return sum(term * each for term, each in series)


class SquareRoot:
    """The symmetric square root of a positive definite CSR matrix with a unit diagonal, as a Chebyshev series."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.matrix, self.diagonal = matrix, np.flatnonzero(entry_rows(matrix) == matrix.indices)
        top, probe = abs(matrix).sum(axis=1).max(), np.random.default_rng(0).standard_normal(matrix.shape[0])
        wanted = matrix @ probe
        # The least eigenvalue is not known, so the span widens until the root, applied twice, is the matrix.
        for condition in 10.0 ** np.arange(1, 9):
            self.span = top / condition, top
            count = int(-np.log(_ROOT_TOLERANCE) * np.sqrt(condition) / 2)  # terms shrink by 2 / √condition each
            nodes = np.interp(chebyshev.chebpts1(count)[::-1], (-1, 1), self.span)
            self.terms = fft.dct(np.sqrt(nodes)) / count
            self.terms[0] /= 2
            if np.linalg.norm(self.dot(self.dot(probe)) - wanted) <= _ROOT_TOLERANCE * np.linalg.norm(wanted):
                return
        raise NotDefiniteError

    def dot(self, b: Array) -> Array:
        series = zip(self.terms, _chebyshev(self.matrix, self.diagonal, self.span, b), strict=False)
        return np.asarray(sum(term * each for term, each in series))


def lower_bound(matrix: Any, diagonal: DeviceArray, span: Span, slack: float, most_steps: int) -> float:
    """Return a number below every eigenvalue. If `span` holds them and the steps suffice, it is within `slack` of it.

    Gaussian vectors put at least a known share of their weight on any one direction, but for a tiny chance. A
    Chebyshev polynomial grows fast below `span`, so an eigenvalue there would have made them longer than they became.
    """
    p, half = matrix.shape[0], (span[1] - span[0]) / 2
    share = special.betaincinv(_PROBES / 2, _PROBES * (p - 1) / 2, _RISK)
    steps = int(min(np.arccosh(share**-0.5) / np.arccosh(1 + slack / half) + 1, most_steps))
    start = namespace_of(matrix).asarray(np.random.default_rng(1).standard_normal((p, _PROBES)))
    end = next(islice(_chebyshev(matrix, diagonal, span, start), steps, None))
    growth = float((end * end).sum() / (start * start).sum() / share) ** 0.5
    return float(span[0] - half * (np.cosh(np.arccosh(max(growth, 1)) / steps) - 1))
