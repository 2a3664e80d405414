"""Canonical correlation analysis for more variables than rows."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from covtide.applications.anomalies import anomalies
from covtide.applications.canonical import Agreement, canonical_pairs, paired_correlations, validated_pairs
from covtide.applications.decomposition import Decomposition, is_field, labelled_scores, restored
from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.applications.fields import joined
from covtide.applications.modes import Projection, checked_count, factor_model, signs
from covtide.compute.arrays import Array
from covtide.data.table import Table, align
from covtide.moments.columns import read
from covtide.moments.dependence import measured
from covtide.moments.series import Series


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

    Attributes
    ----------
    correlations_ : array of shape (k,)
        By default, measured on held-out rows, and so near zero for noise. With `covariance`, those of its estimate.
    x_weights_, y_weights_ : arrays of shapes (p, k) and (q, k)
        The directions, scaled to scores of unit variance. `components_` is the transpose of the first; `maps_` and
        `y_maps_` have them with labels.
    selection_, estimator_
        The validation curve of the default, or the fitted copy of `covariance`.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> X, Y = np.random.default_rng(0).normal(size=(2, 60, 100))
    >>> bool(ct.CCA(1).fit(X, Y).correlations_[0] < 0.4)
    True
    """

    def __init__(self, n_components: int | None = None, covariance: Any = None, *, independent: bool = False) -> None:
        self.n_components = n_components
        self.covariance = covariance
        self.independent = independent

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Find the directions for rows X and y, of shapes (n, p) and (n, q), which cover the same times."""
        if y is None:
            raise ValueError("CCA requires y to be passed, but the target y is None.")
        left, right = self._ingest(X, groups=groups), self._ingest(_as_table(y), groups=groups)
        unlabelled = any(side.index is None or isinstance(side.index, pd.RangeIndex) for side in (left, right))
        if unlabelled and len(left.order) == len(right.order):
            # Without labels on both sides, rows are paired as they were given.
            right = replace(right, series=_reordered(right, left.order), order=left.order, index=left.index)
        table = joined({"X": left, "y": right})
        (n, p), q = left.series.shape, right.series.shape[1]
        most = min(n - 1, p, q)
        wanted = min(2, most) if self.n_components is None else self.n_components
        count = checked_count("n_components", wanted, most, (n, min(p, q)))
        # Each side fills its own gaps: filling one from the other would make up correlation.
        x, y_data = anomalies(left.series, count), anomalies(right.series, count)

        fitted = curve = None
        if self.covariance is None:
            x_scale, y_scale = np.sqrt(x.variances), np.sqrt(y_data.variances)
            correlations, a, b, curve = validated_pairs(
                x.block() / x_scale, y_data.block() / y_scale, count, measured(table.series)
            )
            a, b = a / x_scale[:, None], b / y_scale[:, None]
        else:
            fitted = fit_covariance(self.covariance, table, Agreement(p, count))
            correlations, a, b = canonical_pairs(matrix_of(fitted), p, count)
        turn = signs(a * np.sqrt(x.variances)[:, None])
        a, b = (turn * v / (data.times(v).std(axis=0, ddof=1) + 1e-300) for v, data in ((a, x), (b, y_data)))

        x_scores, y_scores = x.times(a), y_data.times(b)
        self._store_modes(left, x, a, a, x.against(np.linalg.pinv(x_scores).T))
        # y is predicted through its own scores, each shrunk by its correlation.
        patterns = y_data.against(np.linalg.pinv(y_scores).T) * np.nan_to_num(correlations)
        self._y_projection = Projection(y_data.location, b, patterns, factor_model(y_data, y_scores))
        self._y_layout, self._y_flat = right.layout, _is_flat(y)
        self.x_weights_, self.y_weights_ = self.components_.T, right.layout.expand(b)
        self.correlations_, self.selection_, self.estimator_ = correlations, curve, fitted
        return self

    @property
    def y_maps_(self) -> Any:
        """The directions in y, as a DataArray."""
        check_is_fitted(self)
        return self._y_layout.to_map(self.y_weights_.T, {"mode": self.maps_.mode.to_numpy()})

    def transform(self, X: Any, y: Any = None) -> Any:
        """Return the scores of X, of shape (n, k); or, given y too, the scores of both."""
        x_scores = super().transform(X)
        if y is None:
            return x_scores
        rows, index = align(_as_table(y), self._y_layout, "CCA")
        y_scores = self._y_projection.scores(rows)
        return x_scores, labelled_scores(y_scores, self._y_layout, index) if is_field(y) else y_scores

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None) -> Any:
        """Fit, and return the scores of both sides, as scikit-learn's CCA does."""
        return self.fit(X, y, groups).transform(X, y)

    def predict(self, X: Any) -> Array:
        """Return the y that the scores of X predict, of shape (n, q)."""
        scores = np.asarray(self.transform(X))
        predicted = restored(self._y_projection.rows(scores), self._y_layout)
        return predicted[:, 0] if self._y_flat else predicted

    def score(self, X: Any, y: Any) -> float:
        """Return the mean correlation of the pairs of scores."""
        left, right = (np.asarray(scores) for scores in self.transform(X, y))
        return float(paired_correlations(left - left.mean(axis=0), right - right.mean(axis=0)).mean())


def _as_table(y: Any) -> Any:
    """Make a single series a table of one column."""
    if isinstance(y, pd.Series):
        return y.to_frame()
    if not _is_flat(y):
        return y
    return y.expand_dims("variable", axis=1) if is_field(y) else np.asarray(y)[:, None]


def _is_flat(y: Any) -> bool:
    return len(y.shape if hasattr(y, "shape") else np.asarray(y).shape) == 1


def _reordered(table: Table, order: Array) -> Series:
    """Return the series with the input's rows in another order."""
    return replace(table.series, values=read(table.series.values)[np.argsort(table.order)[order]])
