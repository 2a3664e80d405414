"""What the transformers of two tables share: projecting both, and predicting the second from the first."""

from copy import copy
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from covtide.applications.modes.anomalies import Anomalies
from covtide.applications.modes.canonical import paired_correlations
from covtide.applications.modes.decomposition import Decomposition, is_field, labelled_scores
from covtide.applications.modes.projection import Projection, factor_model
from covtide.compute.arrays import Array
from covtide.data.rows import as_table, positions
from covtide.data.table import Table, align, ingest_paired


class PairedDecomposition(Decomposition):
    """Pairs of modes, one in X and one in y. A subclass calls `_store_modes` and then `_store_y_modes`."""

    y_group_means_: Array | None = None
    y_confound_coef_: Array | None = None
    __metadata_request__score: ClassVar = {"groups": True, "confounds": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def _tables(self, X: Any, y: Any, groups: Any, confounds: Any) -> tuple[Table, Table]:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        left = self._table(X, groups=groups, confounds=confounds)
        right = ingest_paired(left, as_table(y), "y")
        self._require_rows(left.series, right.series)
        return left, right

    def _store_y_modes(self, y: Any, table: Table, data: Anomalies, filters: Array, patterns: Array) -> None:
        """Record the `filters` that give the scores of y, and the `patterns` that predict it from the scores of X."""
        self._y_projection = Projection(data.location, filters, patterns, factor_model(data, data.times(filters)))
        self._y_layout, self._y_flat = table.layout, as_table(y) is not y
        self.y_group_means_ = table.means.groups if table.means and self.group_means_ is not None else None
        self.y_confound_coef_ = table.means.coefficients if table.means and self.confound_coef_ is not None else None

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
        rows, index = align(as_table(y), self._y_layout, type(self).__name__)
        order = positions("y", index, x_index)
        rows, index = rows[order], None if index is None else index[order]
        y_side = copy(self)
        y_side.layout_, y_side.group_means_ = self._y_layout, self.y_group_means_
        y_side.confound_coef_ = self.y_confound_coef_
        rows = y_side._adjusted(rows, x_index, self._y_projection.location, groups, confounds)
        y_scores = self._y_projection.scores(rows)
        return x_scores, labelled_scores(y_scores, self._y_layout, index) if is_field(y) else y_scores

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
