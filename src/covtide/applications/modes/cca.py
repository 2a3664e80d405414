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
    """Pairs of directions, one in X and one in y, whose scores correlate on new rows too.

    Parameters
    ----------
    n_components : int, optional
        By default two, or one if a side has a single variable.
    covariance : estimator, optional
        It is fitted to X and y side by side, and tuned by held-out correlation. By default, validation chooses a ridge
        and how many variables of each side to keep.
    independent : bool
        The rows are exchangeable.
    group_means : bool
        Give each of the `groups` its own mean. False, here or on an inner estimator, pools them.

    Attributes
    ----------
    correlations_ : array of shape (k,)
        By default, measured on held-out rows, and so near zero for noise. With `covariance`, those of its estimate.
    x_weights_, y_weights_ : arrays of shapes (p, k) and (q, k)
        The directions, scaled to scores of unit variance. `components_` is the transpose of the first; `maps_` and
        `y_maps_` have them with labels.
    y_group_means_, y_confound_coef_
        For y, what `group_means_` and `confound_coef_` are for X.
    selection_, estimator_
        The validation curve of the default, or the fitted copy of `covariance`.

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
        """Find the directions for rows X and y, of shapes (n, p) and (n, q), which cover the same times.

        The mean of each of the `groups` and any `confounds` are taken out first, of y too, as for every estimator.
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
        """Return the scores of X, of shape (n, k); or, given y too, the scores of both, in the order of X.

        With the `groups` and `confounds` of the fit, the fitted rows get `scores_`. A new group gets its own mean.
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
        """Fit, and return the scores of both sides, as scikit-learn's CCA does."""
        return self.fit(X, y, groups, confounds).transform(X, y, groups, confounds)

    def predict(self, X: Any, groups: Any = None, confounds: Any = None) -> Array:
        """Return the y that the scores of X predict, of shape (n, q), less what any `groups` and `confounds` add."""
        scores = self._project(X, groups, confounds)[0]
        predicted = self._y_layout.restored(self._y_projection.rows(scores))
        return predicted[:, 0] if self._y_flat else predicted

    def score(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> float:
        """Return the mean correlation of the pairs of scores, within any `groups` and beyond any `confounds`."""
        left, right = (np.asarray(scores) for scores in self.transform(X, y, groups, confounds))
        return float(paired_correlations(left - left.mean(axis=0), right - right.mean(axis=0)).mean())
