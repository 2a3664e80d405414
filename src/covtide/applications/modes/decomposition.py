"""What the transformers share: projecting new rows, and putting labels back on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from covtide.applications.modes.anomalies import Anomalies
from covtide.applications.modes.projection import Projection, factor_model
from covtide.compute.arrays import Array
from covtide.data.layout import Layout
from covtide.data.table import Table, align
from covtide.estimators.base import SeriesEstimator
from covtide.moments.columns import read

if TYPE_CHECKING:
    import xarray as xr


def is_field(X: Any) -> bool:
    """Whether X is a DataArray."""
    return hasattr(X, "dims") and hasattr(X, "coords") and not hasattr(X, "data_vars")


def time_labels(layout: Layout, index: pd.Index | None, n_rows: int) -> dict[str, Any]:
    """Return the name and labels of the time dimension."""
    name = "time" if layout.grid is None else layout.grid.time
    return {name: np.arange(n_rows) if index is None else index.to_flat_index().rename(name)}


def mode_numbers(count: int) -> dict[str, Array]:
    return {"mode": np.arange(1, count + 1)}


def labelled_scores(scores: Array, layout: Layout, index: pd.Index | None) -> xr.DataArray:
    import xarray as xr

    coords = time_labels(layout, index, len(scores)) | mode_numbers(scores.shape[1])
    return xr.DataArray(scores, coords=coords, dims=list(coords), name="scores")


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, SeriesEstimator):
    """A transformer whose scores are linear in the rows. A subclass finds the modes and calls `_store_modes`."""

    def _store_modes(self, table: Table, data: Anomalies, components: Array, filters: Array, patterns: Array) -> Array:
        """Record modes of the kept variables, each of shape (p, k), and return the scores of the fitted rows."""
        self._store_table(table)
        scores = data.times(filters)
        self.projection_ = Projection(data.location, filters, patterns, factor_model(data, scores))
        self.components_ = table.layout.expand(components).T
        self.mean_ = table.layout.restored(data.location[None].copy())[0]
        self._scores, self._index = self._fitted_scores(self.projection_, table, scores), table.index
        return self._scores

    def _fitted_scores(self, projection: Projection, table: Table, scores: Array) -> Array:
        """Return the `scores` of a table's rows, or if they have gaps, those that `transform` gives them."""
        if not table.series.gappy:
            return scores
        rows = read(table.series.values)
        if table.means is not None and self.group_means_ is not None:
            rows = rows + (projection.location - table.means.overall[table.layout.kept])
        return projection.scores(rows)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    @property
    def scores_(self) -> xr.DataArray:
        """The scores of the fitted rows in time order, by time and mode."""
        check_is_fitted(self)
        return labelled_scores(self._scores, self.layout_, self._index)

    @property
    def maps_(self) -> Any:
        """``components_`` as a DataArray: by mode on the grid of the input, or by mode and variable."""
        check_is_fitted(self)
        return self._labelled(self.components_, mode_numbers(len(self.components_)))

    def _labelled(self, values: Array, leading: dict[str, Any]) -> Any:
        return self.layout_.to_map(values, leading)

    def _aligned(self, X: Any) -> tuple[Array, pd.Index | None, bool]:
        """Return the kept variables of new rows, their index, and whether they came as xarray."""
        return *align(X, self.layout_, type(self).__name__), is_field(X)

    def _project(self, X: Any, groups: Any, confounds: Any) -> tuple[Array, pd.Index | None, bool]:
        """Return the scores of new rows, their index, and whether they came as xarray."""
        check_is_fitted(self)
        X, confounds = self._split_confounds(X, confounds)
        rows, index, labelled = self._aligned(X)
        rows = self._adjusted(rows, index, self.projection_.location, groups, confounds)
        return self.projection_.scores(rows), index, labelled

    def transform(self, X: Any, groups: Any = None, confounds: Any = None) -> Any:
        """Return the scores of the rows of X.

        With the ``groups`` and ``confounds`` of the fit, the fitted rows get ``scores_``.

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
        scores : ndarray or DataArray of shape (n, k)
            A DataArray if X is one.
        """
        scores, index, labelled = self._project(X, groups, confounds)
        return labelled_scores(scores, self.layout_, index) if labelled else scores

    def fit_transform(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> Any:
        """Fit, and return the scores of the same rows in the order given.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            The rows, in which NaN is a missing value.
        y : array-like of shape (n,), optional
            The target of ``SupervisedPCA``; the other transformers ignore it.
        groups : array-like of shape (n,), optional
            Marks separate runs. The mean of each is removed first, unless ``group_means`` is False.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first.

        Returns
        -------
        scores : ndarray or DataArray of shape (n, k)
            A DataArray if X is one.
        """
        return self.fit(X, y, groups, confounds).transform(X, groups=groups, confounds=confounds)

    def inverse_transform(self, X: Any) -> Any:
        """Reconstruct rows from their scores.

        Parameters
        ----------
        X : array-like or DataArray of shape (n, k)
            Scores, as ``transform`` returns them.

        Returns
        -------
        rows : ndarray of shape (n, p), or DataArray
            In the units of the data, and labelled if the scores are. For several fields, labelled rows come in a dict.
        """
        check_is_fitted(self)
        labelled = is_field(X)
        if labelled and "mode" in X.dims:
            X = X.transpose(..., "mode")
        scores = np.asarray(X, dtype=float)
        if scores.ndim != 2 or scores.shape[1] != len(self.components_):
            raise ValueError(f"The scores must have shape (n, {len(self.components_)}); got {scores.shape}.")
        rows = self.layout_.restored(self.projection_.rows(scores))
        if not labelled:
            return rows
        return self._labelled(rows, time_labels(self.layout_, X.indexes.get(X.dims[0]), len(rows)))
