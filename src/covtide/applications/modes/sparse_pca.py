"""Principal components that use few variables."""

from dataclasses import KW_ONLY, dataclass
from numbers import Real
from operator import itemgetter
from typing import Any, Self

import numpy as np
from scipy import linalg, special

from covtide import cutoffs
from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.applications.modes.anomalies import Anomalies, anomalies
from covtide.applications.modes.decomposition import Decomposition
from covtide.applications.modes.projection import checked_count, signs
from covtide.applications.modes.significance import noise_edge
from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal
from covtide.matrices.low_rank import LowRank
from covtide.moments.footprint import Footprint
from covtide.preprocess.dependence import with_dependence

_TRIAL_STEPS, _MOST_STEPS = 3, 60  # of the iteration: for comparing starts, and for the best of them (empirical)
_STRIP = 128  # columns of a tile of correlations
_RAMP = 0.15  # a loading enters gradually over this share of the threshold above it, so that the iteration converges
_BY_VARIANCE, _BY_CORRELATION = 5, 25  # variables for each component in a start: at least, and exactly (empirical)
_NEAR_EDGE = 1.1  # times the noise edge; a sample component below this may miss the true one (empirical)
_CHANCE_SQUARE = 6  # times the mean squared correlation, which 1.4% of unrelated pairs exceed (χ² with 1 degree)
_VARIMAX_STEPS, _UNROTATED = 20, 0.999  # a rough rotation is only a start; one with cosines above this is no new start
_TOLERANCE = 0.05  # over √n, so far below the sampling error of a loading


@dataclass(repr=False, eq=False)
class SparsePCA(Decomposition):
    """Principal components in which the loadings that cannot be told from noise are exactly zero.

    It starts from the variables of largest variance [1]_, from those most correlated with others, and from plain PCA;
    refines each start by thresholded subspace iteration; and keeps the best. So it needs no penalty, and also works on
    standardised data.

    Parameters
    ----------
    n_components : int, default=1
        The number of components, k.
    covariance : estimator, optional
        Its estimate replaces the sample covariance.
    level : float, default=0.1
        The false discovery rate among the nonzero loadings. A smaller one gives sparser components.
    independent : bool, default=False
        Whether the rows are exchangeable. If False, they are a time series, and thresholds allow for autocorrelation.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False, here or on ``covariance``, pools them.

    Attributes
    ----------
    components_ : ndarray of shape (k, p)
        The loadings: of unit length, and nearly orthogonal.
    explained_variance_ : ndarray of shape (k,)
        The variance of each score that the earlier ones do not explain [2]_.
    explained_variance_ratio_ : ndarray of shape (k,)
        Its share of the total.
    maps_ : DataArray
        ``components_`` with labels.
    scores_ : DataArray of shape (n, k)
        The scores of the fitted rows.
    mean_ : ndarray of shape (p,)
        The mean of each variable.
    estimator_ : estimator or None
        The fitted copy of ``covariance``.
    group_labels_, group_means_ : Index of length g and ndarray of shape (g, p), or None
        The groups that were given their own means, and those means.
    confound_names_, confound_means_, confound_coef_ : Index, ndarrays of shapes (c,) and (c, p), or None
        The confounds, their means, and the effect of one unit of each on each variable.
    excluded_ : list
        The variables left out, such as constant or never observed ones.
    layout_ : Layout
        The labels of the variables, their grid if they have one, and which of them were used.
    n_features_in_ : int
        The number of variables, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the variables, if all are strings.

    See Also
    --------
    covtide.EOF : Dense principal components.
    covtide.SupervisedPCA : Components of the variables that correlate with a target.

    References
    ----------
    .. [1] Johnstone, I. M. and Lu, A. Y. (2009). On consistency and sparsity for principal components analysis in
       high dimensions. Journal of the American Statistical Association 104, 682–693.
    .. [2] Zou, H., Hastie, T. and Tibshirani, R. (2006). Sparse principal component analysis. Journal of
       Computational and Graphical Statistics 15, 265–286.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 500))
    >>> X[:, :4] += 2 * rng.normal(size=(200, 1))
    >>> np.flatnonzero(ct.SparsePCA(1, level=0.01).fit(X).components_[0])
    array([0, 1, 2, 3])
    """

    n_components: int = 1
    covariance: Any = None
    _: KW_ONLY
    level: float = 0.1
    independent: bool = False
    group_means: bool = True

    _footprint = Footprint(copies=3, sampled=2, vectors=16, gap_copies=4)

    def fit(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Find the sparse components of the rows of X.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            The rows, in which NaN is a missing value.
        y : None
            Ignored; present for scikit-learn's interface.
        groups : array-like of shape (n,), optional
            Marks separate runs. The mean of each is removed first, unless ``group_means`` is False.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first.

        Returns
        -------
        self
            The fitted estimator.
        """
        if not isinstance(self.level, Real) or not 0 < float(self.level) < 1:
            raise ValueError(f"level must lie between 0 and 1; got {self.level!r}.")
        table = self._ingest(X, groups=groups, confounds=confounds)
        n, p = table.series.shape
        count = checked_count(self.n_components, n, p)
        data = anomalies(table.series, count)
        fitted = None if self.covariance is None else fit_covariance(self.covariance, table, "frobenius")
        matrix = LowRank(data.block().T / np.sqrt(n), Diagonal(np.zeros(p))) if fitted is None else matrix_of(fitted)
        # The thresholds of Benjamini and Hochberg, by rank
        critical = -special.ndtri(self.level * np.arange(1, p + 1) / (2 * p))
        n_effective = n / with_dependence(table.series).variance_inflation
        iteration = _ThresholdedIteration(matrix, matrix.diagonal(), n_effective, critical)
        vectors = iteration.best(_starts(data, count, n_effective))

        vectors = vectors[:, linalg.qr(data.times(vectors), mode="r", pivoting=True)[1]]
        vectors = vectors * signs(vectors) + 0.0
        self._store_modes(table, data, vectors, vectors, np.linalg.pinv(vectors).T)
        self.estimator_ = fitted
        variances = np.linalg.qr(data.times(vectors), mode="r").diagonal() ** 2 / n + data.unfilled @ vectors**2
        self.explained_variance_ = variances * n / (n - 1)
        self.explained_variance_ratio_ = variances / data.variances.sum()
        return self


def _starts(data: Anomalies, count: int, n_effective: float) -> list[Array]:
    """Return the leading components of all the variables, and of each promising subset."""
    n, p = data.shape
    plain = data.axes(count, np.ones(p))
    threshold = np.median(data.variances) * (1 + 2 * np.sqrt(np.log(max(n, p)) / n))  # Johnstone and Lu
    by_variance = np.argsort(-data.variances, kind="stable")
    subsets = [by_variance[: max(np.count_nonzero(data.variances > threshold), _BY_VARIANCE * count)]]
    # Scanning all pairs is expensive, and is needed only if noise could hide a component from plain PCA.
    if data.times(plain[:, -1:]).var() < _NEAR_EDGE * noise_edge(data.variances, np.ones(round(n_effective))):
        screened = by_variance[: cutoffs.MOST_SCANNED]
        subsets.append(screened[_most_correlated(data.subset(screened))[: _BY_CORRELATION * count]])
    starts = [plain]
    for subset in subsets:
        starts.append(np.zeros((p, count)))
        starts[-1][subset] = data.subset(subset).axes(count, np.ones(len(subset)))
    return starts


def _most_correlated(data: Anomalies) -> Array:
    """Rank the variables by how far their squared correlations with others exceed chance."""
    scores = (data.block() / np.sqrt(data.shape[0] * data.variances)).astype(np.float32)
    p, strengths, chance = data.shape[1], np.zeros(data.shape[1]), None
    for start in range(0, p, _STRIP):  # strips of the upper triangle, which stay in the cache
        squares = scores[:, start : start + _STRIP].T @ scores[:, start:]
        squares *= squares
        np.fill_diagonal(squares, 0)
        chance = chance or _CHANCE_SQUARE * squares.mean()
        squares -= chance
        np.maximum(squares, 0, out=squares)
        strengths[start:] += squares.sum(axis=0)
        strengths[start : start + _STRIP] += squares[:, _STRIP:].sum(axis=1)
    return np.argsort(-strengths, kind="stable")


def _varimax(vectors: Array) -> Array:
    """Rotate orthonormal columns to maximise the sum of their fourth powers."""
    rotation, used = np.eye(vectors.shape[1]), vectors[vectors.any(axis=1)]
    for _ in range(_VARIMAX_STEPS):
        left, _, right = np.linalg.svd(used.T @ (used @ rotation) ** 3)
        rotation = left @ right
    return vectors @ rotation


@dataclass(frozen=True, eq=False)
class _ThresholdedIteration:
    """A covariance with its diagonal, the independent rows behind it, and the z-score that each rank must pass."""

    matrix: Matrix
    variances: Array
    n_effective: float
    critical: Array

    def best(self, starts: list[Array]) -> Array:
        """Try each start for a few steps, and follow the one that explains most."""
        gain, vectors = self.refined(max((self.refined(start, _TRIAL_STEPS) for start in starts), key=itemgetter(0))[1])
        if vectors.shape[1] == 1:
            return vectors
        # Components of similar variance come out mixed, and so less sparse than they could be.
        left, _, right = np.linalg.svd(vectors, full_matrices=False)
        basis = left @ right * vectors.any(axis=1, keepdims=True)
        rotated = _varimax(basis)
        if np.abs(basis.T @ rotated).max(axis=0).min() > _UNROTATED:
            return vectors
        return max((gain, vectors), self.refined(rotated), key=itemgetter(0))[1]

    def refined(self, vectors: Array, steps: int = _MOST_STEPS) -> tuple[float, Array]:
        """Return the variance explained beyond chance, and the unit vectors, once thresholding has settled."""
        for _ in range(steps):
            gain, loadings = self._thresholded(vectors)
            vectors, previous = loadings / np.linalg.norm(loadings, axis=0), vectors
            if np.linalg.norm(vectors - previous, axis=0).max() < _TOLERANCE / self.n_effective**0.5:
                break
        return gain, vectors

    def _thresholded(self, vectors: Array) -> tuple[float, Array]:
        image = self.matrix.dot(vectors)
        deviations = np.sqrt(np.maximum(np.einsum("jk,jk->k", vectors, image), 1e-12 * self.variances.max()))
        # Each variable's covariance with the nearest uncorrelated unit scores, which move strong components least
        values, rotation = np.linalg.eigh(vectors.T @ image * np.outer(deviations, deviations))
        whitener = (rotation / np.sqrt(np.maximum(values, 1e-24 * values[-1]))) @ rotation.T
        loadings = (whitener * deviations @ image.T).T  # in column order, for the sorts and sums below
        noise = np.maximum(self.variances - np.square(loadings).sum(axis=1), 1e-12 * self.variances)[:, None]
        errors = np.sqrt(noise / self.n_effective)
        # A variable is part of the score, so its own noise would otherwise inflate its loading.
        own_noise = np.minimum(noise, np.median(noise)) * np.asfortranarray(vectors) / deviations
        z_scores = np.abs(loadings - own_noise) / errors
        ranked = -np.sort(-z_scores, axis=0)
        passed = np.array([np.flatnonzero(column >= self.critical).max(initial=0) for column in ranked.T])
        critical = np.minimum(self.critical[passed], ranked[0] / (1 + _RAMP))
        shares = np.clip((z_scores / np.maximum(critical, 1e-300) - 1) / _RAMP, 0, 1)
        kept = shares * loadings
        penalties = np.cumsum(self.critical**2)[passed] / (passed + 1)
        gain = float((kept * loadings).sum() - errors[:, 0] ** 2 @ shares @ penalties)
        return gain, np.where(kept.any(axis=0), kept, vectors)
