"""Principal components that use few variables."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import linalg, special

from covtide.applications.anomalies import Anomalies, anomalies
from covtide.applications.decomposition import Decomposition
from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.applications.modes import checked_count, signs
from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal
from covtide.matrices.low_rank import LowRank
from covtide.moments.columns import Index
from covtide.moments.dependence import measured

_STEPS = 60
_MOST_SCREENED = 3000  # variables whose correlations are all looked at
_FADE = 0.15  # a loading fades in over this share of the threshold above it, which lets the iteration settle


class SparsePCA(Decomposition):
    """Principal components in which the loadings that cannot be told from noise are exactly zero.

    It starts from the variables of largest variance (Johnstone and Lu), from those most correlated with others, and
    from plain PCA; refines each by thresholded subspace iteration; and keeps the best. So it needs no penalty, and also
    works on standardised data.

    Parameters
    ----------
    n_components : int
    covariance : estimator, optional
        Its estimate stands in for the sample covariance.
    level : float
        The share of the nonzero loadings that may be noise. A smaller one gives sparser components.
    independent : bool
        The rows are exchangeable.

    Attributes
    ----------
    components_ : array of shape (k, p)
        Of unit length, and nearly orthogonal. `maps_` has them with labels.
    explained_variance_, explained_variance_ratio_ : arrays of shape (k,)
        The variance of each score that the earlier ones do not explain (Zou, Hastie and Tibshirani).

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 500))
    >>> X[:, :4] += 2 * rng.normal(size=(200, 1))
    >>> np.flatnonzero(ct.SparsePCA(1, level=0.01).fit(X).components_[0])
    array([0, 1, 2, 3])
    """

    def __init__(
        self, n_components: int = 1, covariance: Any = None, *, level: float = 0.1, independent: bool = False
    ) -> None:
        self.n_components = n_components
        self.covariance = covariance
        self.level = level
        self.independent = independent

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Find the components of the rows X, of shape (n, p)."""
        if not isinstance(self.level, Real) or not 0 < float(self.level) < 1:
            raise ValueError(f"level must lie between 0 and 1; got {self.level!r}.")
        table = self._ingest(X, groups=groups)
        n, p = shape = table.series.shape
        count = checked_count("n_components", self.n_components, min(n - 1, p), shape)
        data = anomalies(table.series, count)
        fitted = None if self.covariance is None else fit_covariance(self.covariance, table, "frobenius")
        matrix = LowRank(data.block().T / np.sqrt(n), Diagonal(np.zeros(p))) if fitted is None else matrix_of(fitted)
        # The thresholds of Benjamini and Hochberg, by rank
        cuts = -special.ndtri(self.level * np.arange(1, p + 1) / (2 * p))
        problem = _Problem(matrix, matrix.diagonal(), n / measured(table.series).memory, cuts)
        vectors = problem.best(_starts(data, count))

        vectors = vectors[:, linalg.qr(data.times(vectors), mode="r", pivoting=True)[1]]
        vectors = vectors * signs(vectors) + 0.0
        self._store_modes(table, data, vectors, vectors, np.linalg.pinv(vectors).T)
        self.estimator_ = fitted
        variances = np.linalg.qr(data.times(vectors), mode="r").diagonal() ** 2 / n + data.unfilled @ vectors**2
        self.explained_variance_ = variances * n / (n - 1)
        self.explained_variance_ratio_ = variances / data.variances.sum()
        return self


def _starts(data: Anomalies, count: int) -> list[Array]:
    """Return the leading components of all the variables, and of each promising subset."""
    n, p = data.shape
    bar = np.median(data.variances) * (1 + 2 * np.sqrt(np.log(max(n, p)) / n))
    by_variance = np.argsort(-data.variances, kind="stable")
    subsets: list[Index] = [slice(None), by_variance[: max(np.count_nonzero(data.variances > bar), 5 * count)]]

    screened = by_variance[:_MOST_SCREENED]
    scores = (data.block(screened) / np.sqrt(n * data.variances[screened])).astype(np.float32)
    squares = np.square(scores.T @ scores)
    np.fill_diagonal(squares, 0)
    chance = np.float32(6) * squares.mean()
    strength = (np.maximum(squares, chance, out=squares) - chance).sum(axis=0)
    subsets.append(screened[np.argsort(-strength, kind="stable")[: 25 * count]])

    starts = []
    for subset in subsets:
        part = data.subset(subset)
        starts.append(np.zeros((p, count)))
        starts[-1][subset] = part.axes(count, np.ones(part.shape[1]))
    return starts


def _varimax(vectors: Array) -> Array:
    """Rotate orthonormal columns to maximise the sum of their fourth powers."""
    turn = np.eye(vectors.shape[1])
    for _ in range(30):
        turned = vectors @ turn
        turn = linalg.polar(vectors.T @ (turned * turned * turned))[0]
    return vectors @ turn


@dataclass(frozen=True, eq=False)
class _Problem:
    """A covariance with its diagonal, the independent rows behind it, and the z-score that each rank must pass."""

    matrix: Matrix
    variances: Array
    n_effective: float
    cuts: Array

    def best(self, starts: list[Array]) -> Array:
        gain, vectors = max(map(self.refined, starts), key=lambda result: result[0])
        if vectors.shape[1] == 1:
            return vectors
        # Components of similar variance come out mixed, and so less sparse than they could be.
        turned_gain, turned = self.refined(_varimax(linalg.polar(vectors)[0]))
        return turned if turned_gain > gain else vectors

    def refined(self, vectors: Array) -> tuple[float, Array]:
        """Return the variance explained beyond chance, and the unit vectors, once thresholding has settled."""
        for _ in range(_STEPS):
            gain, loadings = self._thresholded(vectors)
            vectors, previous = loadings / np.linalg.norm(loadings, axis=0), vectors
            if np.abs(vectors - previous).max() < 1e-4:
                break
        return gain, vectors

    def _thresholded(self, vectors: Array) -> tuple[float, Array]:
        image = self.matrix.dot(vectors)
        spread = np.sqrt(np.maximum(np.einsum("jk,jk->k", vectors, image), 1e-12 * self.variances.max()))
        # Each variable's covariance with the nearest uncorrelated unit scores, strong components giving way least
        values, turn = np.linalg.eigh(vectors.T @ image * np.outer(spread, spread))
        loadings = image * spread @ (turn / np.sqrt(np.maximum(values, 1e-24 * values[-1]))) @ turn.T
        noise = np.maximum(self.variances - np.square(loadings).sum(axis=1), 1e-12 * self.variances)[:, None]
        errors = np.sqrt(noise / self.n_effective)
        # A variable is part of the score, so its own noise would otherwise vouch for it.
        own = np.minimum(noise, np.median(noise)) * vectors / spread
        sizes = np.abs(loadings - own) / errors
        ranked = -np.sort(-sizes, axis=0)
        passed = (np.arange(len(sizes))[:, None] * (ranked >= self.cuts[:, None])).max(axis=0)
        cuts = np.minimum(self.cuts[passed], ranked[0] / (1 + _FADE))
        shares = np.clip((sizes / np.maximum(cuts, 1e-300) - 1) / _FADE, 0, 1)
        kept = np.where((shares * loadings).any(axis=0), shares * loadings, vectors)
        penalties = np.cumsum(self.cuts**2)[passed] / (passed + 1) * errors**2
        return float((shares * (loadings**2 - penalties)).sum()), kept
