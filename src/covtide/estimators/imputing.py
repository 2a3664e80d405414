"""Filling the gaps of labelled rows under a fitted covariance."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.data.calendars import elapsed
from covtide.data.containers import is_field, is_time
from covtide.data.labelling import like_rows, with_gaps_filled
from covtide.data.recordings import groups_of
from covtide.data.rows import row_order
from covtide.data.single_row import is_single_row, single_row
from covtide.data.table import align
from covtide.estimators.means import MeanResults
from covtide.fitting.filling.across_time import fill
from covtide.matrices.base import Matrix
from covtide.moments.footprint import Footprint, require_if_tall

FILLING = Footprint(copies=15, vectors=16)
_LONGEST_STEP = 5  # usual steps, beyond which rows are not neighbours; a long weekend has four


class Imputing(MeanResults):
    """The method that fills gaps."""

    location_: Array
    _fitted_matrix: Callable[[], Matrix]

    def impute(self, X: Any, return_std: bool = False, groups: Any = None, confounds: Any = None) -> Any:
        """Replace each missing value by its Gaussian expectation given the observed ones.

        A gap is predicted from the rest of its row. Earlier and later rows are used too if they help to predict
        observed cells of X that are hidden for a trial, unless the estimator has ``independent=True``.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p), or a single row
            Rows in which NaN is a missing value. A single row is a stress test: give some values and get the rest. It
            may be an array, a Series, a dict or a map, and its labels may leave variables out.
        return_std : bool, default=False
            Also return the standard deviation of each error.
        groups : array-like of shape (n,), optional
            Marks separate runs. A group of the fit keeps its fitted mean, and a new one gets its own.
        confounds : array-like of shape (n, c), or names of columns of X, optional
            Their fitted effects are allowed for.

        Returns
        -------
        filled : array-like, DataFrame or DataArray
            Like X, with every observed value unchanged. NaN stays in a variable that the fit never saw, and in a row
            that lacks a confound or is the only one of a new group.
        std : array-like, DataFrame or DataArray
            Only with ``return_std``. It is 0 for an observed value, and ±1.96 of it is a 95% interval.

        Examples
        --------
        >>> import covtide as ct, pandas as pd
        >>> returns = pd.DataFrame({"oil": [2, -2, 2, -2], "airline": [-2, 2, 0, 0]})
        >>> ct.SampleCovariance().fit(returns).impute({"oil": 10}).round(6).to_dict()
        {'oil': 10.0, 'airline': -5.0}
        """
        self._fitted_matrix()
        layout = self.layout_
        if is_single_row(X, layout):
            row, labelled = single_row(X, layout)
            filled, std, _ = self._filled(row[None], None, return_std, groups, confounds)
            return (labelled(filled[0]), labelled(std[0])) if return_std else labelled(filled[0])
        return self._impute_rows(X, return_std, groups, confounds)[0]

    def _impute_rows(self, X: Any, return_std: bool, groups: Any, confounds: Any) -> tuple[Any, int]:
        """Return what `impute` does, and the number of lags that it borrowed from."""
        layout, (variables, confounds) = self.layout_, self._split_confounds(X, confounds)
        rows, index = align(variables, replace(layout, kept=np.arange(layout.size)), type(self).__name__)
        filled, std, lags = self._filled(rows, index, return_std, groups_of(X, groups), confounds)
        result = with_gaps_filled(X, like_rows(variables, filled, layout))
        if not return_std:
            return result, lags
        errors = like_rows(variables, std, layout)
        # A field may have values in cells that the fit masked.
        return (result, errors.where(X.isnull().to_numpy(), 0) if is_field(X) else errors), lags

    def _filled(
        self, rows: Array, index: pd.Index | None, return_std: bool, groups: Any, confounds: Any
    ) -> tuple[Array, Array, int]:
        """Return rows of all variables with their gaps filled, the standard deviations, and the lags used."""
        layout, gaps = self.layout_, np.isnan(rows)
        require_if_tall(FILLING.size(rows.shape), "Filling", rows.shape)
        require(FILLING.copies * rows.nbytes, "Filling these rows", "Pass fewer rows at a time.")
        means = self._row_means(rows, index, self.location_, groups, confounds, slice(None))
        means, variances = np.broadcast_to(means, rows.shape), np.zeros(rows.shape)
        placed = ~np.isnan(means).all(axis=1, keepdims=True)
        if (unknown := np.isnan(means[:, layout.kept]) & placed).any():
            # A group that never has a variable is taken to be one of the others, at random.
            known = np.ma.masked_invalid(means[:, layout.kept])
            means = means.copy()
            means[:, layout.kept] = np.where(unknown, self.location_[layout.kept], known.data)
            variances[:, layout.kept] = unknown * known.var(axis=0).filled(0)
        order, runs = _in_time(index, groups, len(rows), getattr(self, "independent", False))
        cells = np.ix_(order, layout.kept)
        result = fill(self._fitted_matrix(), rows[cells] - means[cells], runs, return_std)
        filled = means.copy()
        filled[cells] += result.rows
        variances[cells] += result.variances
        variances[np.isnan(filled)] = np.nan
        return np.where(gaps, filled, rows), np.where(gaps, np.sqrt(variances), 0), result.lags


def _in_time(index: pd.Index | None, groups: Any, n: int, independent: bool) -> tuple[Array, Array | None]:
    """Return the order of the rows, and the run of each in that order. A long step in time starts a new run."""
    if independent or n < 2:
        return np.arange(n), None
    order, codes = row_order(index, groups, n, independent=True)
    starts = np.diff(codes, prepend=-1) != 0
    if is_time(index) and not starts.all():
        steps = np.diff(elapsed(index, order, starts)[order])
        starts[1:] |= steps > _LONGEST_STEP * np.median(steps[~starts[1:]])
    return order, np.cumsum(starts)
