"""Canonical correlation analysis for more variables than rows."""

from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.applications.modes.anomalies import anomalies
from covtide.applications.modes.canonical import (
    CanonicalCorrelationLoss,
    canonical_pairs,
    paired_correlations,
    validated_pairs,
)
from covtide.applications.modes.decomposition import Decomposition, is_field, labelled_scores
from covtide.applications.modes.fields import joined
from covtide.applications.modes.projection import Projection, checked_count, factor_model, signs
from covtide.compute.arrays import Array
from covtide.data.rows import as_table, positions
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import align, ingest_paired
from covtide.preprocess.dependence import with_dependence


@dataclass(repr=False, eq=False)
class CCA(Decomposition):
    """Regularised canonical correlation analysis.

    It finds pairs of directions, one in X and one in y, whose scores correlate [1]_, and do so on new rows too.

    Parameters
    ----------
    n_components : int, optional
        The number of pairs, k. By default two, or one if a side has a single variable.
    covariance : estimator, optional
        It is fitted to X and y side by side, and tuned by held-out correlation. By default, cross-validation chooses a
        ridge [2]_ and how many variables of each side to keep. ``SampleCovariance()`` gives classical CCA.
    independent : bool, default=False
        Whether the rows are exchangeable. If False, they are a time series, and folds are blocks of time.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False, here or on ``covariance``, pools them.

    Attributes
    ----------
    correlations_ : ndarray of shape (k,)
        By default, measured on held-out rows, and so near zero for noise. With ``covariance``, those of its estimate.
    x_weights_, y_weights_ : ndarrays of shapes (p, k) and (q, k)
        The directions, scaled to scores of unit variance.
    components_ : ndarray of shape (k, p)
        The transpose of ``x_weights_``.
    y_maps_ : DataArray
        The directions in y, with labels.
    selection_ : DataFrame or None
        For each ``n_variables`` and ``ridge``, the held-out ``correlation`` of the first pair and whether it was
        ``chosen``. None with ``covariance``.
    y_group_means_, y_confound_coef_ : ndarrays of shapes (g, q) and (c, q), or None
        For y, what ``group_means_`` and ``confound_coef_`` are for X.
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
    covtide.SupervisedPCA : Regression of one target on components.
    covtide.EOF : The joint modes of several fields.

    References
    ----------
    .. [1] Hotelling, H. (1936). Relations between two sets of variates. Biometrika 28, 321–377.
    .. [2] Vinod, H. D. (1976). Canonical ridge and econometrics of joint production. Journal of Econometrics 4,
       147–166.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> X, Y = np.random.default_rng(0).normal(size=(2, 60, 100))
    >>> bool(ct.CCA(1).fit(X, Y).correlations_[0] < 0.4)
    True
    """

    y_group_means_: Array | None = field(default=None, init=False)
    y_confound_coef_: Array | None = field(default=None, init=False)
    __metadata_request__score: ClassVar = {"groups": True, "confounds": True}

    n_components: int | None = None
    covariance: Any = None
    _: KW_ONLY
    independent: bool = False
    group_means: bool = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        """Find the canonical directions of two tables.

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
        if y is None:
            raise ValueError("CCA requires y to be passed, but the target y is None.")
        left = self._table(X, groups=groups, confounds=confounds)
        right = ingest_paired(left, as_table(y), "y")
        table = warn_if_nonstationary(joined({"X": left, "y": right}))
        (n, p), q = left.series.shape, right.series.shape[1]
        count = checked_count(min(2, n - 1, p, q) if self.n_components is None else self.n_components, n, min(p, q))
        # Each side imputes its own missing values: imputing from the other would create correlation.
        x, y_data = anomalies(left.series, count), anomalies(right.series, count)

        fitted = curve = None
        if self.covariance is None:
            x_scale, y_scale = np.sqrt(x.variances), np.sqrt(y_data.variances)
            correlations, a, b, curve = validated_pairs(
                x.block() / x_scale, y_data.block() / y_scale, count, with_dependence(table.series)
            )
            a, b = a / x_scale[:, None], b / y_scale[:, None]
        else:
            fitted = fit_covariance(self.covariance, table, CanonicalCorrelationLoss(p, count))
            correlations, a, b = canonical_pairs(matrix_of(fitted), p, count)
        flip = signs(a * np.sqrt(x.variances)[:, None])
        a, b = (flip * v / (data.times(v).std(axis=0, ddof=1) + 1e-300) for v, data in ((a, x), (b, y_data)))

        x_scores, y_scores = x.times(a), y_data.times(b)
        self._store_modes(left, x, a, a, x.transposed_times(np.linalg.pinv(x_scores).T))
        # y is predicted through its own scores, each shrunk by its correlation.
        patterns = y_data.transposed_times(np.linalg.pinv(y_scores).T) * np.nan_to_num(correlations)
        self._y_projection = Projection(y_data.location, b, patterns, factor_model(y_data, y_scores))
        self._y_layout, self._y_flat = right.layout, as_table(y) is not y
        self.y_group_means_ = right.means.groups if right.means and self.group_means_ is not None else None
        self.y_confound_coef_ = right.means.coefficients if right.means and self.confound_coef_ is not None else None
        self.x_weights_, self.y_weights_ = self.components_.T, right.layout.expand(b)
        self.correlations_, self.selection_, self.estimator_ = correlations, curve, fitted
        return self

    @property
    def y_maps_(self) -> Any:
        """The directions in y, as a DataArray."""
        check_is_fitted(self)
        return self._y_layout.to_map(self.y_weights_.T, {"mode": self.maps_.mode.to_numpy()})

    def transform(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Any:  # type: ignore[override]
        """Return the scores of X, or of both tables.

        With the ``groups`` and ``confounds`` of the fit, the fitted rows get ``scores_``.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A missing value is replaced by its expectation given the rest of its row.
        y : array-like, DataFrame or DataArray of shape (n, q) or (n,), optional
            The second table, over the same times.
        groups : array-like of shape (n,), optional
            A group of the fit has its fitted mean removed, and a new group its own. By default none is removed.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Their fitted effects are removed. By default they stay in. A row that lacks one has scores of zero.

        Returns
        -------
        x_scores : ndarray or DataArray of shape (n, k)
            A DataArray if X is one.
        y_scores : ndarray or DataArray of shape (n, k)
            Only if y is given; in the order of the rows of X.
        """
        check_is_fitted(self)
        X, confounds = self._split_confounds(X, confounds)
        scores, x_index, labelled = self._project(X, groups, confounds)
        x_scores = labelled_scores(scores, self.layout_, x_index) if labelled else scores
        if y is None:
            return x_scores
        rows, index = align(as_table(y), self._y_layout, "CCA")
        order = positions("y", index, x_index)
        rows, index = rows[order], None if index is None else index[order]
        y_side = copy(self)
        y_side.layout_, y_side.group_means_ = self._y_layout, self.y_group_means_
        y_side.confound_coef_ = self.y_confound_coef_
        rows = y_side._adjusted(rows, x_index, self._y_projection.location, groups, confounds)
        y_scores = self._y_projection.scores(rows)
        return x_scores, labelled_scores(y_scores, self._y_layout, index) if is_field(y) else y_scores

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Any:
        """Fit, and return the scores of both tables, as scikit-learn's CCA does.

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
        x_scores, y_scores : ndarrays or DataArrays of shape (n, k)
            In the order of the rows of X.
        """
        return self.fit(X, y, groups, confounds).transform(X, y, groups, confounds)

    def predict(self, X: Any, groups: Any = None, confounds: Any = None) -> Array:
        """Predict y from the scores of X.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A missing value is replaced by its expectation given the rest of its row.
        groups : array-like of shape (n,), optional
            A group of the fit has its fitted mean removed, and a new group its own. By default none is removed.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Their fitted effects are removed. By default they stay in. A row that lacks one has scores of zero.

        Returns
        -------
        y : ndarray of shape (n, q) or (n,)
            The predictions, less the effects of any ``groups`` and ``confounds`` given.
        """
        scores = self._project(X, groups, confounds)[0]
        predicted = self._y_layout.restored(self._y_projection.rows(scores))
        return predicted[:, 0] if self._y_flat else predicted

    def score(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> float:
        """Return the mean correlation of the pairs of scores.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            A missing value is replaced by its expectation given the rest of its row.
        y : array-like, DataFrame or DataArray of shape (n, q) or (n,)
            The second table, over the same times.
        groups : array-like of shape (n,), optional
            A group of the fit has its fitted mean removed, and a new group its own. By default none is removed.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Their fitted effects are removed. By default they stay in. A row that lacks one has scores of zero.

        Returns
        -------
        float
            From −1 to 1; higher is better.
        """
        left, right = (np.asarray(scores) for scores in self.transform(X, y, groups, confounds))
        return float(paired_correlations(left - left.mean(axis=0), right - right.mean(axis=0)).mean())
