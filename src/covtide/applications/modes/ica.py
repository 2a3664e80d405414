"""Independent components, after whitening by a regularised covariance."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.decomposition import FastICA

from covtide.applications.modes.anomalies import anomalies
from covtide.applications.modes.decomposition import Decomposition
from covtide.applications.modes.projection import checked_count, principal_axes, signs
from covtide.applications.modes.significance import MOST_AUTOMATIC, above_noise

_ROWS_PER_VARIABLE = 10  # with this many rows for each variable, nothing needs to be dropped
_RANK_TOLERANCE = 1e-7  # of the largest singular value: about the root of the rounding error of a Gram matrix


@dataclass(repr=False, eq=False)
class ICA(Decomposition):
    """Reduce the rows to the leading eigenvectors of a covariance estimate, and unmix those by FastICA.

    Parameters
    ----------
    n_components : int, optional
        By default one for each variable, given ten rows for each; else the modes above the noise edge, at least two.
    covariance : estimator, optional
        By default the sample covariance.
    max_iter, tol, random_state
        For scikit-learn's `FastICA`.
    group_means : bool
        Give each of the `groups` its own mean. False, here or on an inner estimator, pools them.

    Attributes
    ----------
    components_ : array of shape (k, p)
        The filters, which give uncorrelated sources of unit variance. The source with most variance comes first.
    mixing_ : array of shape (p, k)
        The pattern of each source, with its largest entry positive.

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

    def fit(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Find the sources of the rows X, of shape (n, p).

        The mean of each of the `groups` and any `confounds` are taken out first, as for every estimator.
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
