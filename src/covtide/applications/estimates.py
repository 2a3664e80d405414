"""Getting a structured matrix out of whichever estimator an application was given."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import column_or_1d

from covtide.compute.arrays import Array
from covtide.data.containers import unpack
from covtide.data.layout import Layout
from covtide.data.rows import matched
from covtide.data.table import Table, without_explained
from covtide.estimators.base import CovarianceEstimator, SeriesEstimator
from covtide.estimators.parameters import is_auto
from covtide.matrices.base import Matrix, symmetrized
from covtide.matrices.explicit import Explicit
from covtide.matrices.hermitian import refuse_complex
from covtide.moments.columns import read
from covtide.selection.losses import Loss
from covtide.time_varying.estimator import TimeVarying
from covtide.time_varying.row_times import RowTimes, as_times

_NO_COVARIANCE = "{} does not estimate a covariance. Use an estimator such as BestCovariance."


def fit_covariance(estimator: Any, table: Table, loss: str | Loss = "auto") -> Any:
    """Return a fitted copy of an estimator, tuned by the application's `loss` unless the user chose one.

    An estimator from another library sees the kept variables as a plain array.
    """
    if isinstance(estimator, type) or not hasattr(estimator, "fit"):
        raise ValueError(f"Expected a covariance estimator, such as covtide.ShrinkageCovariance(); got {estimator!r}.")
    fitted, series = clone(estimator), table.series
    if not isinstance(fitted, SeriesEstimator):
        if series.centered and "assume_centered" in fitted.get_params(deep=False):
            fitted.set_params(assume_centered=True)
        return fitted.fit(read(series.values))
    if isinstance(fitted, TimeVarying):
        if series.independent:
            raise ValueError("These rows have no order in time, so TimeVarying does not apply. Pass its estimator.")
        centered, independent = (getattr(fitted.estimator, name, False) for name in ("assume_centered", "independent"))
        table = replace(table, series=replace(series, centered=centered, independent=independent))
        rows = np.arange(series.shape[0])
        return fitted._fit_table(table, RowTimes(rows, rows, series.runs, len(rows), as_times(table.index)))
    if not isinstance(fitted, CovarianceEstimator):
        raise ValueError(_NO_COVARIANCE.format(type(fitted).__name__))
    centered, independent = series.centered or fitted.assume_centered, series.independent or fitted.independent
    table = replace(table, series=replace(series, centered=centered, independent=independent))
    if not is_auto(fitted.loss) or "loss" not in vars(fitted):
        return fitted._fit_table(table)
    fitted.loss = loss
    fitted._fit_table(table)
    fitted.loss = "auto"  # a function could not be saved; settings_ names the loss that was used
    return fitted


def latest(fitted: Any) -> Any:
    """Return the fit itself, or the forecast of one that varies in time."""
    return fitted.forecast() if isinstance(fitted, TimeVarying) else fitted


def matrix_of(fitted: Any) -> Matrix:
    """Return the estimate for the kept variables."""
    fitted = latest(fitted)
    if isinstance(fitted, CovarianceEstimator) and hasattr(fitted, "matrix_"):
        return refuse_complex(fitted.matrix_)
    if hasattr(fitted, "covariance_"):
        return Explicit(symmetrized(np.asarray(fitted.covariance_, dtype=float)))
    if hasattr(fitted, "n_features_in_") or not hasattr(fitted, "fit"):
        raise ValueError(_NO_COVARIANCE.format(type(fitted).__name__))
    raise NotFittedError(f"This {type(fitted).__name__} is not fitted yet: call fit first.")


def layout_for(fitted: Any, size: int) -> Layout:
    """Return the layout of a fit of `size` variables, which may come from another library."""
    if hasattr(fitted, "layout_"):
        return fitted.layout_
    names, none = getattr(fitted, "feature_names_in_", None), np.zeros(0, dtype=int)
    return Layout(size, np.arange(size), none, np.zeros(0), none, None if names is None else pd.Index(names))


def narrowed(table: Table, columns: Array) -> Table:
    """Return a table that keeps only some `columns`, given in order; the layout treats the rest as constant."""
    layout, levels = table.layout, np.zeros(table.layout.size)
    levels[layout.constant] = layout.levels
    layout = without_explained(layout, np.isin(np.arange(len(layout.kept)), columns), levels)
    return replace(table, layout=layout, series=table.series.of_columns(columns))


class ScoresByLabel:
    """Goes before scikit-learn's mixin of a regressor or classifier, whose `score` pairs rows by position."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of a classifier, or the R² of a regressor.

        Parameters
        ----------
        X : array-like, DataFrame or DataArray of shape (n, p)
            The rows, in which NaN is a missing value.
        y : array-like of shape (n,)
            The true targets. Labels are matched to the rows of X.
        sample_weight : array-like of shape (n,), optional
            The weight of each row, matched likewise.

        Returns
        -------
        float
            At most 1; higher is better.
        """
        index = unpack(X).index
        weights = None if sample_weight is None else matched("sample_weight", sample_weight, index)
        return super().score(X, matched("y", y, index), weights)  # type: ignore[misc]


def targets_of(owner: Any, y: Any, table: Table) -> Array:
    """Return one checked target for each row of a table, in its order."""
    if y is None:
        raise ValueError(f"{type(owner).__name__} requires y to be passed, but the target y is None.")
    y = column_or_1d(matched("y", y, table.source.index), warn=True)
    if len(y) != table.source.count:
        raise ValueError(f"X has {table.source.count} rows, but y has {len(y)}.")
    y = y[table.order]
    if pd.isna(y).any() or (y.dtype.kind == "f" and np.isinf(y).any()):
        raise ValueError("y contains NaN or infinity. Drop the rows that have no target.")
    return y
