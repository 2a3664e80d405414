"""The leading components of the sample correlations, and how well each is measured."""

from dataclasses import dataclass

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.matrices.factorizations import orthonormal
from covtide.moments.bands import Bands
from covtide.moments.base import Moments
from covtide.moments.columns import blocks
from covtide.moments.filling import filled

_MOST_COMPONENTS = 12  # that are corrected; lesser ones are seldom clear of the noise (empirical)
_OVERSAMPLING, _DOUBLE_STEPS = 8, 2  # of the randomised subspace iteration (Halko, Martinsson and Tropp 2011)
MOST_BIAS = 1.0  # of a sample eigenvalue; beyond, its eigenvector is more noise than mode
DOMINANT_EIGENVALUE, DOMINANT_SHARE = 4.0, 0.08  # the least of a dominant mode, and its share of p (empirical)
_VARIANCE_OF_SQUARE = 2 / 3  # of its mean square: a Gaussian square has the variance 2 and the mean square 3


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
        """Whether the first component is large, and well enough measured to be kept near the sample's."""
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
        vectors = orthonormal(times_correlations(moments, times_correlations(moments, vectors)))
    values, rotation = np.linalg.eigh(vectors.T @ times_correlations(moments, vectors))
    kept = np.flatnonzero(values > 1e-9 * values[-1])[::-1]
    return values[kept], vectors @ rotation[:, kept]


def _sampling_variances(moments: Moments, vectors: Array) -> tuple[Array, Array]:
    """Return the sampling variance of the correlation of each two components, and of each with any lesser one."""
    count = vectors.shape[1]
    if moments.weights is None:
        return (1 + 2 * np.eye(count)) / moments.n_effective, np.full(count, 1 / moments.n_effective)
    n, scores, dependence = len(moments.weights), moments.times(vectors / moments.scale[:, None]), 1.0
    if moments.variance_inflation > 1:
        bands = Bands.of(np.zeros(n, dtype=int))
        shares = np.hstack([bands.shares(scores[:, columns]) for columns in blocks(scores.shape)])
        dependence = np.maximum(n * shares.T @ (shares / bands.widths[:, None]), 1)
    squares = np.square(scores, out=scores)
    lengths = np.concatenate([np.einsum("tj,tj,j->t", rows, rows, 1 / moments.variances) for rows in moments.strips()])
    rest = np.maximum(lengths - squares.sum(axis=1), 1e-300)
    squares /= np.maximum(squares.sum(axis=0), 1e-300)
    among = squares.T @ squares * dependence  # it grows where large rows coincide
    return among, moments.variance_inflation * (rest @ squares) / rest.sum()


def variance_along(moments: Moments, vector: Array) -> Array:
    """Return the sample variance along a unit vector of shape (p, 1), on the scale of correlations."""
    return np.maximum(vector[:, 0] @ times_correlations(moments, vector), 1e-300)


def error_along(moments: Moments, vector: Array) -> float:
    """Return its relative standard error."""
    return float(np.sqrt(_VARIANCE_OF_SQUARE * _sampling_variances(moments, vector)[0][0, 0]))


def components(moments: Moments) -> Components:
    """Return the first few components, in O(np).

    By second-order perturbation, the bias of λ is Σ cλ' / (λ − λ') over the lesser eigenvalues λ', where c is the
    sampling variance of the correlation between the two components.
    """
    count = _MOST_COMPONENTS
    values, vectors = _eigenpairs(moments, count + _OVERSAMPLING)
    among, beyond = _sampling_variances(moments, vectors)
    gaps = np.maximum(values[:, None] - values, 1e-9 * values)
    bias = np.triu(np.minimum(among * values / gaps, np.sqrt(among)), 1).sum(axis=1)
    bias += beyond * max(moments.size - values.sum(), 0) / (values - values[-1] / 2)
    errors = np.sqrt(_VARIANCE_OF_SQUARE * among.diagonal())
    return Components(values[:count], vectors[:, :count], bias[:count], errors[:count])
