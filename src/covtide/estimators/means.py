"""The means of groups and the effects of confounds that a fit removed, and removing them from new rows."""

from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import unpack
from covtide.data.layout import Layout
from covtide.data.rows import confound_rows, group_codes, split_confounds
from covtide.data.table import Source
from covtide.moments.columns import Index
from covtide.preprocess.means import Design, Means


class MeanResults:
    """The regression that was taken out of the rows, over all p variables. Each part is None if it was not fitted.

    Attributes
    ----------
    group_labels_, group_means_ : Index of length g, and array of shape (g, p)
        The mean of each group, with the confounds at their own means.
    confound_names_, confound_means_, confound_coef_ : Index, and arrays of shapes (c,) and (c, p)
        The effect of one unit of each confound on each variable.
    """

    layout_: Layout
    group_labels_: pd.Index | None = None
    group_means_: Array | None = None
    confound_names_: pd.Index | None = None
    confound_means_: Array | None = None
    confound_coef_: Array | None = None

    def _separates_groups(self) -> bool:
        """Whether each group has its own mean. To pool them, it is enough that an inner estimator asks for it."""
        parameters = self.get_params()  # type: ignore[attr-defined]
        flags = {name: value for name, value in parameters.items() if name.endswith("group_means")}
        for name, value in flags.items():
            if not isinstance(value, bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {value!r}.")
        return all(flags.values()) and not getattr(self, "assume_centered", False)

    def _store_means(self, means: Means | None, source: Source) -> None:
        if means is not None and source.groups is not None:
            self.group_labels_, self.group_means_ = source.groups, means.groups
        if means is not None and len(means.origin):
            self.confound_names_, self.confound_means_ = source.confounds, means.origin
            self.confound_coef_ = means.coefficients

    def _split_confounds(self, X: Any, confounds: Any) -> tuple[Any, Any]:
        """Return the variables and the confounds. Those that the fit took from X are taken from X again."""
        names, variables = self.confound_names_, self.layout_.columns
        if confounds is None and names is not None and variables is not None and not names.isin(variables).any():
            columns = unpack(X).columns
            confounds = names if columns is not None and names.isin(columns).all() else None
        return split_confounds(X, confounds)

    def _confounds(self, confounds: Any, index: pd.Index | None, n: int) -> Array:
        """Return the confounds of new rows, in the order of the fitted ones."""
        values, names = confound_rows(confounds, index, n)
        fitted, count = self.confound_names_, 0 if self.confound_means_ is None else len(self.confound_means_)
        if values.shape[1] != count:
            raise ValueError(f"The fit had {count} confound(s), but these rows have {values.shape[1]}.")
        if names is None or fitted is None or names.equals(fitted):
            return values
        if len(unmatched := fitted.symmetric_difference(names)):
            raise ValueError(f"The confounds should match those passed during fit; unmatched: {list(unmatched[:5])}.")
        return values[:, names.get_indexer(fitted)]

    def _adjusted(self, rows: Array, index: pd.Index | None, location: Array, groups: Any, confounds: Any) -> Array:
        """Return new rows of the kept variables as the fit saw its own: about `location`, whatever their group.

        A group that was fitted keeps its mean, and a new one gets its own. A row is NaN if it lacks a confound, or is
        the only one of a new group.
        """
        if groups is None and confounds is None:
            return rows
        return rows + (location - self._row_means(rows, index, location, groups, confounds, self.layout_.kept))

    def _row_means(
        self, rows: Array, index: pd.Index | None, location: Array, groups: Any, confounds: Any, variables: Index
    ) -> Array:
        """Return the mean of each cell in new rows of some `variables`, or one row of means if all share it."""
        n, effects = len(rows), np.zeros(1)
        if confounds is not None and (values := self._confounds(confounds, index, n)).size:
            assert self.confound_coef_ is not None
            effects = (values - self.confound_means_) @ self.confound_coef_[:, variables]
        if groups is None or not self._separates_groups():
            return location + effects
        (codes, labels), rows = group_codes(groups, index, n), rows - effects
        own = Design(codes, np.empty((n, 0)), np.ones(n)).group_means(rows)
        means = np.where(np.bincount(codes, ~np.isnan(rows).all(axis=1))[:, None] > 1, own, np.nan)
        if self.group_labels_ is not None and self.group_means_ is not None:
            found = self.group_labels_.get_indexer(labels)
            fitted = self.group_means_[found][:, variables]
            means = np.where((found >= 0)[:, None] & ~np.isnan(fitted), fitted, means)
        return means[codes] + effects
