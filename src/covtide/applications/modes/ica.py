"""Independent components, after whitening by a regularised covariance."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.decomposition import FastICA

from covtide.applications.modes.anomalies import anomalies
from covtide.applications.modes.decomposition import Decomposition
from covtide.applications.modes.projection import checked_count, principal_axes, signs
from covtide.applications.modes.significance import MOST_AUTOMATIC, above_noise
from covtide.moments.footprint import Footprint

_ROWS_PER_VARIABLE = 10  # with this many rows for each variable, nothing needs to be dropped
_RANK_TOLERANCE = 1e-7  # of the largest singular value: about the root of the rounding error of a Gram matrix


@dataclass(repr=False, eq=False)
class ICA(Decomposition):
    """Independent component analysis on a regularised covariance.

    It reduces the rows to the leading eigenvectors of a covariance estimate, and unmixes those by FastICA [1]_.

    Parameters
    ----------
    n_components : int, optional
        The number of sources, k. By default one for each variable, given ten rows for each; else the number of modes
        above the noise edge, and at least two.
    covariance : estimator, optional
        Its eigenvectors span the sources. By default the sample covariance.
    max_iter : int, default=500
        The most iterations of FastICA.
    tol : float, default=1e-5
        The change in the unmixing matrix at which FastICA stops.
    random_state : int, RandomState or None, default=0
        Seeds the first unmixing matrix.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False, here or on ``covariance``, pools them.

    Attributes
    ----------
    components_ : ndarray of shape (k, p)
        The filters, which give uncorrelated sources of unit variance. The source with most variance comes first.
    mixing_ : ndarray of shape (p, k)
        The pattern of each source, with its largest entry positive.
    n_iter_ : int
        The iterations that FastICA took.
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
    covtide.EOF : Orthogonal modes, which Gaussian data also identify.

    References
    ----------
    .. [1] Hyvärinen, A. (1999). Fast and robust fixed-point algorithms for independent component analysis. IEEE
       Transactions on Neural Networks 10, 626–634.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> sources = np.random.default_rng(0).laplace(size=(5000, 2)) / 2**0.5
    >>> ct.ICA().fit(sources @ [[3, 1], [1, 2]]).mixing_.round()
    array([[3., 1.],
           [1., 2.]])
    """

    n_components: int | None = None
    covariance: Any = None
    _: KW_ONLY
    max_iter: int = 500
    tol: float = 1e-5
    random_state: Any = 0
    group_means: bool = True

    _footprint = Footprint(copies=2, sampled=4, vectors=16, gap_copies=4)

    def fit(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Find the sources of the rows of X.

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
        table = self._ingest(X, groups=groups, confounds=confounds)
        n, p = table.series.shape
        reduces = self.n_components is None and n < _ROWS_PER_VARIABLE * p
        if self.n_components is None:
            count = min(MOST_AUTOMATIC, n - 1, p) if reduces else p
        else:
            count = checked_count(self.n_components, n, p)
        data = anomalies(table.series, count)
        # Where nothing is dropped the units cannot matter, and rounding is least without them.
        weights = data.variances**-0.5 if count == p and not reduces else np.ones(p)
        vectors, fitted = principal_axes(table, data, count, self.covariance, weights)
        if reduces:
            vectors = vectors[:, : max(2, above_noise(data, weights, data.times(vectors))[0])]

        # Regularised eigenvectors leave the scores correlated, and FastICA needs them exactly white.
        white, singular, rotation = np.linalg.svd(data.times(vectors * weights[:, None]), full_matrices=False)
        rank = np.count_nonzero(singular > _RANK_TOLERANCE * singular[0])
        if self.n_components is not None and rank < count:
            raise ValueError(f"X varies in only {rank} directions, so n_components can be at most that.")
        white, scales, vectors = white[:, :rank] * n**0.5, singular[:rank] / n**0.5, vectors @ rotation[:rank].T
        solver = FastICA(whiten=False, max_iter=self.max_iter, tol=self.tol, random_state=self.random_state).fit(white)
        filters = vectors * weights[:, None] / scales @ solver.components_.T
        patterns = vectors / weights[:, None] * scales @ solver.components_.T

        order = np.argsort(-np.linalg.norm(patterns, axis=0), kind="stable")
        filters, patterns = (filters * signs(patterns))[:, order], (patterns * signs(patterns))[:, order]
        self._store_modes(table, data, filters, filters, patterns)
        self.mixing_, self.n_iter_, self.estimator_ = table.layout.expand(patterns), solver.n_iter_, fitted
        return self
