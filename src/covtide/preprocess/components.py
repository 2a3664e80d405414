"""The leading components of the sample correlations, and how well each is measured."""

from dataclasses import dataclass

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.moments.bands import Bands
from covtide.moments.base import Moments
from covtide.moments.filling import filled

_MOST_COMPONENTS, _SPARE, _DOUBLE_STEPS = 12, 8, 2  # of the subspace iteration
MOST_BIAS = 1.0  # of a sample eigenvalue; beyond, its eigenvector is more noise than mode
DOMINANT_EIGENVALUE, DOMINANT_SHARE = (
    4.0,
    0.08,
)  # the variance of such a mode: in variables, and as a share of the total


@dataclass(frozen=True, eq=False)
class Components:
    """Sample variances along unit `vectors`, with their relative standard `error`.

    Each is about 1 + `bias` times the true eigenvalue, and (1 + `bias`)² times the true variance along its vector.
    """

    values: Array
    vectors: Array
    bias: Array
    error: Array

    def is_dominant(self) -> bool:
        """Whether people would read the first component off the data itself."""
        value, bias = self.values[0], self.bias[0]
        return bool(value > max(DOMINANT_EIGENVALUE, DOMINANT_SHARE * len(self.vectors)) and bias < MOST_BIAS)


def times_correlations(moments: Moments, vectors: Array) -> Array:
    """Multiply by the sample correlation matrix, in whichever form is at hand."""
    scale, pairwise = moments.scale[:, None], moments.indefinite and moments.size <= cutoffs.MOST_PAIRWISE
    if moments.weights is None or pairwise or len(moments.weights) > 2 * moments.size:
        return moments.dense @ (vectors / scale) / scale
    rows = filled(moments).rows
    return rows.T @ (rows @ (vectors / scale)) / scale


def _eigenpairs(moments: Moments, count: int) -> tuple[Array, Array]:
    p = moments.size
    vectors = np.random.default_rng(0).standard_normal((p, count)) if count < p else np.eye(p)
    for _ in range(_DOUBLE_STEPS * (count < p)):
        vectors = np.linalg.qr(times_correlations(moments, times_correlations(moments, vectors))).Q
    values, rotation = np.linalg.eigh(vectors.T @ times_correlations(moments, vectors))
    kept = np.flatnonzero(values > 1e-9 * values[-1])[::-1]
    return values[kept], vectors @ rotation[:, kept]


def _noise(moments: Moments, vectors: Array) -> tuple[Array, Array]:
    """Return the sampling variance of the correlation of each two components, and of each with any lesser one."""
    count = vectors.shape[1]
    if moments.weights is None:
        return (1 + 2 * np.eye(count)) / moments.n_effective, np.full(count, 1 / moments.n_effective)
    rows, n = moments.rows, len(moments.weights)
    scores = rows @ (vectors / moments.scale[:, None])
    squares = np.square(scores)
    rest = np.maximum(np.einsum("tj,tj,j->t", rows, rows, 1 / moments.variances) - squares.sum(axis=1), 1e-300)
    squares /= np.maximum(squares.sum(axis=0), 1e-300)
    among = squares.T @ squares  # it grows where large rows coincide
    if moments.variance_inflation > 1:
        bands = Bands.of(np.zeros(n, dtype=int))
        shares = bands.shares(scores)
        among *= np.maximum(n * shares.T @ (shares / bands.widths[:, None]), 1)
    return among, moments.variance_inflation * (rest @ squares) / rest.sum()


def variance_along(moments: Moments, vector: Array) -> Array:
    """Return the sample variance along a unit vector of shape (p, 1), on the scale of correlations."""
    return np.maximum(vector[:, 0] @ times_correlations(moments, vector), 1e-300)


def error_along(moments: Moments, vector: Array) -> float:
    """Return its relative standard error."""
    return float(_errors(_noise(moments, vector)[0])[0])


def _errors(among: Array) -> Array:
    return np.sqrt(2 / 3 * among.diagonal())  # a Gaussian square has the mean square 3, and the variance 2


def components(moments: Moments) -> Components:
    """Return the first few components, in O(np).

    By second-order perturbation, the bias of λ is Σ cλ' / (λ − λ') over the lesser eigenvalues λ', where c is the
    sampling variance of the correlation between the two components.
    """
    count = _MOST_COMPONENTS
    values, vectors = _eigenpairs(moments, count + _SPARE)
    among, beyond = _noise(moments, vectors)
    gaps = np.maximum(values[:, None] - values, 1e-9 * values)
    bias = np.triu(np.minimum(among * values / gaps, np.sqrt(among)), 1).sum(axis=1)
    bias += beyond * max(moments.size - values.sum(), 0) / (values - values[-1] / 2)
    return Components(values[:count], vectors[:, :count], bias[:count], _errors(among)[:count])
