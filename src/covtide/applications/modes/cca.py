"""Canonical correlation analysis for more variables than rows."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.applications.modes.anomalies import anomalies
from covtide.applications.modes.canonical import (
    CanonicalCorrelationLoss,
    canonical_pairs,
    validated_pairs,
)
from covtide.applications.modes.fields import joined
from covtide.applications.modes.paired import PairedDecomposition
from covtide.applications.modes.projection import checked_count, signs
from covtide.data.screening import warn_if_nonstationary
from covtide.moments.footprint import Footprint
from covtide.preprocess.dependence import with_dependence


@dataclass(repr=False, eq=False)
class CCA(PairedDecomposition):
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

    n_components: int | None = None
    covariance: Any = None
    _: KW_ONLY
    independent: bool = False
    group_means: bool = True

    _footprint = Footprint(copies=17, vectors=40, gap_copies=20)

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
        left, right = self._tables(X, y, groups, confounds)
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
        self._store_y_modes(y, right, y_data, b, patterns)
        self.x_weights_, self.y_weights_ = self.components_.T, right.layout.expand(b)
        self.correlations_, self.selection_, self.estimator_ = correlations, curve, fitted
        return self

    @property
    def y_maps_(self) -> Any:
        """The directions in y, as a DataArray."""
        check_is_fitted(self)
        return self._y_layout.to_map(self.y_weights_.T, {"mode": self.maps_.mode.to_numpy()})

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
