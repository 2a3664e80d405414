"""Maximum covariance analysis."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack
from sklearn.utils.validation import check_is_fitted

from covtide.applications.modes.anomalies import Anomalies, anomalies, leading_vectors
from covtide.applications.modes.canonical import paired_correlations
from covtide.applications.modes.decomposition import labelled_scores, mode_numbers
from covtide.applications.modes.paired import PairedDecomposition
from covtide.applications.modes.projection import checked_count, signs
from covtide.applications.modes.weights import field_weights
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import Table
from covtide.moments.footprint import Footprint


@dataclass(repr=False, eq=False)
class MCA(PairedDecomposition):
    """Maximum covariance analysis: the singular vectors of the covariance between two fields.

    It finds pairs of patterns, one in X and one in y, whose scores have the largest covariance [1]_. The p × q matrix
    of covariances is never formed where the fields have more variables than rows.

    Parameters
    ----------
    n_modes : int, optional
        The number of pairs, k. By default two, or one if a side has a single variable.
    weights : "auto", None, array-like, DataArray or dict, default="auto"
        What each variable is multiplied by. "auto" is the root of each cell's area, on a geographic grid. A dict with
        the keys "X" and "y" gives each field its own.
    standardize : bool, default=False
        Divide each variable by its standard deviation first.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False pools them.

    Attributes
    ----------
    singular_values_ : ndarray of shape (k,)
        The covariance of each pair of scores, with divisor n − 1.
    squared_covariance_fraction_ : ndarray of shape (k,)
        The share of each pair in the sum of all squared covariances between the weighted fields.
    correlations_ : ndarray of shape (k,)
        The correlation of each pair of scores on the fitted rows. It is high for unrelated fields too, if they have
        many variables: ``score`` measures it on new rows.
    components_, y_components_ : ndarrays of shapes (k, p) and (k, q)
        Orthonormal patterns of the weighted fields. The largest entry of each in X is positive.
    maps_, y_maps_ : DataArray
        The same, with labels.
    regression_maps_, y_regression_maps_ : DataArray
        The change in each variable of X and of y, in its own units, for one standard deviation of each score of X:
        the homogeneous and the heterogeneous maps.
    scores_, y_scores_ : DataArray of shape (n, k)
        The scores of the fitted rows.
    mean_ : ndarray of shape (p,)
        The mean of each variable of X.
    y_group_means_, y_confound_coef_ : ndarrays of shapes (g, q) and (c, q), or None
        For y, what ``group_means_`` and ``confound_coef_`` are for X.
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
    covtide.CCA : Pairs of the largest correlation, measured on held-out rows.
    covtide.EOF : The joint modes of several fields.

    References
    ----------
    .. [1] Bretherton, C. S., Smith, C. and Wallace, J. M. (1992). An intercomparison of methods for finding coupled
       patterns in climate data. Journal of Climate 5, 541–560.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> rng = np.random.default_rng(0)
    >>> driver = rng.normal(size=(200, 1))
    >>> X, y = (driver * rng.normal(size=p) + rng.normal(size=(200, p)) for p in (50, 30))
    >>> bool(ct.MCA(2).fit(X, y).squared_covariance_fraction_[0] > 0.95)
    True
    """

    n_modes: int | None = None
    weights: Any = "auto"
    _: KW_ONLY
    standardize: bool = False
    group_means: bool = True

    _footprint = Footprint(copies=3, vectors=16, gap_copies=4)

    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        """Find the pairs of patterns that covary most.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            The rows, in which NaN is a missing value.
        y : array-like, DataFrame or DataArray of shape (n, q) or (n,)
            The second table, over the same times.
        groups : array-like of shape (n,), optional
            Marks separate runs. The mean of each is removed first, in y too, unless ``group_means`` is False.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first, in y too.

        Returns
        -------
        self
            The fitted estimator.
        """
        left, right = map(warn_if_nonstationary, self._tables(X, y, groups, confounds))
        (n, p), q = left.series.shape, right.series.shape[1]
        count = checked_count(min(2, n - 1, p, q) if self.n_modes is None else self.n_modes, n, min(p, q), "n_modes")
        require(32 * n * (min(n, p) + min(n, q)), f"MCA of {n:,} rows", "Average the rows over longer steps.")
        # Each side imputes its own missing values: imputing from the other would create covariance.
        x_data, y_data = anomalies(left.series, count), anomalies(right.series, count)
        x_weights, y_weights = self._weights("X", left, x_data), self._weights("y", right, y_data)
        u, v, total = _singular_vectors(x_data, x_weights, y_data, y_weights, count)
        u = u * signs(u)
        x_scores, y_scores = x_data.times(u * x_weights[:, None]), y_data.times(v * y_weights[:, None])
        products = np.einsum("tk,tk->k", x_scores, y_scores)
        flip = np.where(products < 0, -1, 1)
        v, y_scores = v * flip, y_scores * flip

        regression, dof = np.linalg.pinv(x_scores).T, max(n - 1 - left.series.n_regressors, 1)
        self._store_modes(left, x_data, u, u * x_weights[:, None], x_data.transposed_times(regression))
        self._store_y_modes(y, right, y_data, v * y_weights[:, None], y_data.transposed_times(regression))
        self.y_components_, self._y_scores = (
            right.layout.expand(v).T,
            self._fitted_scores(self._y_projection, right, y_scores),
        )
        self.singular_values_ = abs(products) / dof
        self.squared_covariance_fraction_ = products**2 / max(total, np.finfo(float).tiny)
        self.correlations_ = paired_correlations(x_scores, y_scores)
        self._slopes = left.layout.expand(x_data.slopes(x_scores) * np.sqrt(n / dof)).T
        self._y_slopes = right.layout.expand(y_data.slopes(x_scores) * np.sqrt(n / dof)).T
        return self

    def _weights(self, name: str, table: Table, data: Anomalies) -> Array:
        given = self.weights
        if isinstance(given, dict):
            if unknown := given.keys() - {"X", "y"}:
                raise ValueError(f'The keys of weights must be "X" and "y"; got {sorted(map(str, unknown))}.')
            given = given.get(name, "auto")
        return field_weights(given, table.layout, name) / (np.sqrt(data.variances) if self.standardize else 1)

    @property
    def y_maps_(self) -> Any:
        """``y_components_`` as a DataArray, like ``maps_``."""
        check_is_fitted(self)
        return self._y_layout.to_map(self.y_components_, mode_numbers(len(self.components_)))

    @property
    def y_scores_(self) -> Any:
        """The scores of the fitted rows of y, like ``scores_``."""
        check_is_fitted(self)
        return labelled_scores(self._y_scores, self.layout_, self._index)

    @property
    def regression_maps_(self) -> Any:
        """The change in each variable of X, in its own units, for one standard deviation of each score of X."""
        check_is_fitted(self)
        return self.layout_.in_units(self.layout_.to_map(self._slopes, mode_numbers(len(self._slopes))))

    @property
    def y_regression_maps_(self) -> Any:
        """The change in each variable of y, in its own units, for one standard deviation of each score of X."""
        check_is_fitted(self)
        return self._y_layout.in_units(self._y_layout.to_map(self._y_slopes, mode_numbers(len(self._y_slopes))))


def _root(data: Anomalies, weights: Array) -> Array:
    """Return a table of at most n columns whose rows have the inner products of the weighted rows."""
    n, p = data.shape
    if p <= n:
        return data.block() * weights
    lower, pivots, rank, _ = lapack.dpstrf(data.gram(weights), lower=True)
    return (np.tril(lower) * (np.arange(n) < rank))[np.argsort(pivots)]


def _singular_vectors(
    x: Anomalies, x_weights: Array, y: Anomalies, y_weights: Array, count: int
) -> tuple[Array, Array, float]:
    """Return the leading singular vectors of the weighted XᵀY, and the sum of its squares. O(n²(p + q)) at most."""
    x_root, y_root = _root(x, x_weights), _root(y, y_weights)
    cross = x_root.T @ y_root
    if len(cross) < cross.shape[1]:
        a = leading_vectors(cross @ cross.T, count)
        b = np.linalg.qr(cross.T @ a).Q
    else:
        b = leading_vectors(cross.T @ cross, count)
        a = np.linalg.qr(cross @ b).Q
    # A pattern is the covariance of its field with the scores of the other.
    u = np.linalg.qr(x.transposed_times(y_root @ b) * x_weights[:, None]).Q
    v = np.linalg.qr(y.transposed_times(x_root @ a) * y_weights[:, None]).Q
    return u, v, float(np.vdot(cross, cross))
