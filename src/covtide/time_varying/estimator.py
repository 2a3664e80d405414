"""A covariance that changes over time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from covtide.compute.memory import require
from covtide.data.layout import Layout
from covtide.data.recordings import groups_of
from covtide.data.rows import confound_rows, split_confounds
from covtide.data.screening import warn_if_nonstationary, warn_of_outliers
from covtide.data.table import Source, Table, align, without_design
from covtide.estimators.base import CovarianceEstimator, FamilyEstimator, SeriesEstimator
from covtide.estimators.best import BestCovariance
from covtide.estimators.parameters import is_auto, one_of, switch
from covtide.fitting.fit import require_memory
from covtide.moments.columns import read
from covtide.time_varying.history import History, history_of
from covtide.time_varying.kernels import KERNELS, Smoothing
from covtide.time_varying.path import TimePoint, estimates_at
from covtide.time_varying.row_times import RowTimes
from covtide.time_varying.stream import empty_tracker, extended, initial_layout
from covtide.time_varying.tracker import FIRST_TUNING, Parameters, Tracker


class TimeVarying(SeriesEstimator):
    """Any estimator, on a window that moves through time and whose length is chosen from the data.

    Estimates are made when asked for, by `at`, `path`, `forecast` and `history`.

    Parameters
    ----------
    estimator : a covtide covariance estimator or NeighborhoodSelection, optional
        What to fit to each window. By default validation chooses among the candidates of `BestCovariance`.
    bandwidth : "auto", a number of rows, or a time span such as "90D"
        The half-width of the window: the half-life for the exponential kernel, and σ for the Gaussian one.
    kernel : "epanechnikov", "uniform", "triangular", "biweight", "tricube", "gaussian" or "exponential"
    degree : 0 or 1
        Local-constant or local-linear weights. The latter follow a trend to the ends of the series.
    causal : bool
        Use no later row for anything at any time. The settings are chosen afresh whenever the rows have doubled.
    jumps : "auto" or False
        With an automatic bandwidth, end the windows at abrupt changes where that validates better.
    fast_variances : "auto" or False
        With an automatic bandwidth, let variances move faster than correlations where that validates better.
    group_means : bool
        Give each of the `groups` its own mean. False, here or on an inner estimator, pools them.

    Attributes
    ----------
    bandwidth_ : float or Timedelta
        Infinite where the covariance is constant, or constant between jumps. If causal, the latest.
    times_, changes_ : Index
        The time (or row number) of each row, and of the first row after each jump.
    settings_ : dict
        Every choice made.

    Examples
    --------
    >>> import covtide as ct
    >>> rows, truth = ct.simulate.changing("jump", 10, 600, random_state=0)
    >>> model = ct.TimeVarying(ct.GraphicalLasso()).fit(rows)
    >>> [round(row, -1) for row in model.changes_]
    [240]
    >>> len(model.at(100).edges()) < len(model.at(500).edges())
    True
    """

    def __init__(
        self,
        estimator: FamilyEstimator | None = None,
        *,
        bandwidth: Any = "auto",
        kernel: str = "epanechnikov",
        degree: int = 0,
        causal: bool = False,
        jumps: bool | str = "auto",
        fast_variances: bool | str = "auto",
        group_means: bool = True,
    ) -> None:
        self.estimator = estimator
        self.bandwidth = bandwidth
        self.kernel = kernel
        self.degree = degree
        self.causal = causal
        self.jumps = jumps
        self.fast_variances = fast_variances
        self.group_means = group_means

    __metadata_request__score: ClassVar = {"groups": True, "confounds": True}

    def _separates_groups(self) -> bool:
        return super()._separates_groups() and not getattr(self.estimator, "assume_centered", False)

    def _admit(self, layout: Layout, n_rows: int) -> None:
        size = layout.size
        require(12 * 8 * n_rows * size, f"Tracking {n_rows:,} rows of {size:,} variables", "Use fewer of either.")
        with suppress(ValueError):  # a wrong parameter is reported once the kept variables are known
            require_memory(self._parameters(layout).estimator._family(layout), n_rows, size)

    def _parameters(self, layout: Layout) -> Parameters:
        inner = BestCovariance() if self.estimator is None else self.estimator
        if not isinstance(inner, FamilyEstimator):
            raise TypeError(
                f"estimator takes a covtide covariance estimator or NeighborhoodSelection; got {self.estimator!r}."
            )
        family = inner._family(layout)
        if not is_auto(inner.cv):
            raise ValueError('TimeVarying holds out its own blocks of time, so its estimator must have cv="auto".')
        bandwidth, in_seconds = _bandwidth(self.bandwidth)
        kernel, degree = one_of("kernel", self.kernel, KERNELS), int(one_of("degree", self.degree, (0, 1)))
        smoothing = Smoothing(np.inf, kernel, degree, bool(one_of("causal", self.causal, (True, False))))
        jumps, fast = (bool(one_of(name, getattr(self, name), ("auto", False))) for name in ("jumps", "fast_variances"))
        forces_preparation = any(
            switch(name, getattr(inner, name), automatic=False) for name in ("prewhiten", "robust")
        )
        all_fixed = bandwidth is not None and family.is_fixed and not forces_preparation
        fast = fast and isinstance(inner, CovarianceEstimator)  # a graph alone has no variances
        return Parameters(
            clone(inner), bandwidth, in_seconds, smoothing, jumps, fast, all_fixed, self._separates_groups()
        )

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Choose the settings for X, of shape (n, p), with rows as times. No window spans two `groups`.

        The mean of each group and any `confounds` are taken out first: if causal, as the earlier rows predict them.
        """
        shared = {name: getattr(self.estimator, name, False) for name in ("independent", "assume_centered")}
        table = self._table(X, sample_weight, groups, confounds, adjust=False, **shared)
        layout = warn_if_nonstationary(without_design(table)).layout
        return self._fit_table(table, RowTimes.of(groups_of(X, groups), table), layout)._warned()

    def _warned(self, first: int = 0) -> Self:
        """Warn of the outliers from the row numbered `first` on."""
        tracker, last = self.tracker_, self.tracker_.series.shape[0] - 1
        if isinstance(cells := tracker.outliers(tracker.period(last), last), dict) and cells["row"].max() >= first:
            warn_of_outliers({name: column[cells["row"] >= first] for name, column in cells.items()})
        return self

    def _fit_table(self, table: Table, clock: RowTimes, layout: Layout) -> Self:
        """Fit input that `covtide.data.table.ingest` has checked already. Its `design` may still be in it.

        `layout` keeps the variables that the design does not explain.
        """
        parameters = self._parameters(layout)
        parameters = replace(parameters, group_means=parameters.group_means and table.means is None)
        values = np.array(table.layout.expand(read(table.series.values), axes=(1,)), order="C")
        values[:, layout.constant] = layout.levels
        series = replace(table.series, values=values, runs=clock.runs)
        confounds = table.design.confounds if table.design and table.means is None else np.empty((len(values), 0))
        tracker = Tracker(parameters, series, clock, layout, parameters.smoothing.causal)
        tracker.confounds = confounds if confounds.size else None
        return self._store_tracker(tracker, table.source)

    def partial_fit(self, X: Any, y: Any = None, confounds: Any = None) -> Self:
        """Add later rows, any number at a time, so that `forecast` is as if all had been fitted at once.

        With a given bandwidth and inner setting, and no `confounds`, memory is bounded, and only the latest estimate
        can be had. Otherwise every row is kept, and the settings are chosen again: at each call, or if causal as the
        rows double.
        """
        tracker = vars(self).get("tracker_")
        X, confounds = split_confounds(X, confounds) if tracker is None else self._split_confounds(X, confounds)
        layout = initial_layout(X) if tracker is None else replace(tracker.layout, kept=np.arange(tracker.layout.size))
        rows, index = align(X, layout, type(self).__name__)
        if not len(rows):
            raise ValueError("X has 0 sample(s), but partial_fit needs at least 1 row.")
        if tracker is None:
            tracker, (confounds, names) = (
                empty_tracker(self._parameters(layout), layout, index),
                confound_rows(confounds, index, len(rows)),
            )
        else:
            confounds, names = self._confounds(confounds, index, len(rows)), self.confound_names_
        tracker = extended(tracker, rows, index, confounds)
        self._store_tracker(
            tracker, Source(groups=self.group_labels_ if tracker.has_all_rows else None, confounds=names)
        )
        return self._warned(tracker.clock.count - len(rows))

    def _store_tracker(self, tracker: Tracker, source: Source) -> Self:
        period = tracker.period(tracker.series.shape[0] - 1)
        tuning, result = period.tuning, period.static
        means, layout = tracker.regression()
        self._store_layout(layout)
        self._store_means(means, source)
        self.tracker_ = tracker
        self.bandwidth_ = period.span(tuning.windowing.bandwidth)
        self.times_ = tracker.clock.labels if tracker.has_all_rows else tracker.clock.labels[-1:]
        self.changes_ = self.times_[
            tracker.change_points if tuning.windowing.within == "jumps" else tracker.change_points[:0]
        ]
        inner = {"method": tuning.recipe.name, **tuning.recipe.settings()} if tuning.recipe else {}
        self.settings_ = (result.settings if result else inner | period.settings) | {
            "bandwidth": self.bandwidth_,
            **{name: getattr(tracker.parameters.smoothing, name) for name in ("kernel", "degree", "causal")},
            "windows_within": tuning.windowing.within,
            "fast_variances": tuning.windowing.scaled,
        }
        return self

    def _tracker(self) -> Tracker:
        check_is_fitted(self)
        return self.tracker_

    @property
    def selection_(self) -> pd.DataFrame:
        """Each windowing and setting that was tried, with its held-out `loss`; comparable for one `block` length."""
        tracker = self._tracker()
        curve = tracker.period(tracker.series.shape[0] - 1).tuning.curve
        return pd.DataFrame(curve, columns=None if curve else ["bandwidth", "family", "loss", "note"])

    def at(self, t: Any) -> Any:
        """Return the estimate at a row number or a time, as a fitted estimator with all its usual attributes."""
        return next(self.path([t]))

    def path(self, times: Iterable[Any] | None = None) -> Iterator[Any]:
        """Yield the estimate at each of some row numbers or times, or at every row that has one.

        In time order this is much quicker than calling `at` for each.
        """
        tracker = self._tracker()
        estimates = estimates_at(tracker, self._time_points(times))
        return estimates if tracker.parameters.smoothing.causal else map(self._with_confounds, estimates)

    def _with_confounds(self, estimate: Any) -> Any:
        """Give an estimate that may know all rows the effects of the confounds, so that it can score new rows."""
        if self.confound_coef_ is not None:
            for name in ("confound_names_", "confound_means_", "confound_coef_"):
                setattr(estimate, name, getattr(self, name))
        return estimate

    def _time_points(self, times: Iterable[Any] | int | None) -> list[TimePoint]:
        tracker = self._tracker()
        last = tracker.series.shape[0] - 1
        if times is None or isinstance(times, int | np.integer):
            first = last if not tracker.has_all_rows else min(last, tracker.first_row())
            if times is None:
                return [(row, 0, 0) for row in range(first, last + 1)]
            if times < 1:
                raise ValueError(f"times must be a list of times, or a count of at least 1; got {times}.")
            # An estimate from the first few rows would dwarf the rest of a chart.
            first = max(first, min(FIRST_TUNING - 1, last // 2) * tracker.parameters.smoothing.causal)
            return [(row, 0, 0) for row in np.unique(np.linspace(last, first, times).round().astype(int)).tolist()]
        points = [tracker.clock.locate(t) for t in times]
        if not tracker.has_all_rows and any(point != (last, 0, 0) for point in points):
            raise ValueError("A stream keeps only its latest estimate. For earlier ones, call fit on all the rows.")
        return points

    def forecast(self) -> Any:
        """Return the estimate for the next row. Unless causal, the first call chooses settings for looking ahead."""
        tracker = self._tracker()
        if not tracker.parameters.smoothing.causal:
            tracker = self.ahead_ = vars(self).get("ahead_") or tracker.for_forecast()
        return self._with_confounds(next(estimates_at(tracker, [(tracker.series.shape[0] - 1, 0, 0)])))

    def score(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> float:
        """Return the mean Gaussian log-likelihood of later rows under the forecast.

        They continue the last run, unless `groups` marks new ones. Fitted `confounds` are taken out first.
        """
        forecast = self.forecast()
        forecast.group_labels_, forecast.group_means_ = self.group_labels_, self.group_means_
        return forecast.score(X, groups=groups if self._separates_groups() else None, confounds=confounds)

    def history(
        self, times: Iterable[Any] | int | None = None, n_edges: int | None = 20, n_eigenvalues: int = 3
    ) -> History:
        """Return frames of the strongest `edges`, the leading `eigenvalues` and a `summary`, with a row for each time.

        `times` lists row numbers or times, or says how many evenly spaced ones to take: 100 by default.
        `n_edges=None` follows every edge that ever appears.
        """
        if not all(isinstance(count, Integral) and count >= 0 for count in (n_edges or 0, n_eigenvalues)):
            raise ValueError(f"n_edges and n_eigenvalues must be whole numbers; got {n_edges!r}, {n_eigenvalues!r}.")
        tracker, points = self._tracker(), self._time_points(100 if times is None else times)
        labels = tracker.clock.labels[[point[0] for point in points]]
        if isinstance(labels, pd.DatetimeIndex) and any(after := [point[2] for point in points]):
            labels += pd.to_timedelta(after, "s").round("us")
        return history_of(lambda: estimates_at(tracker, points), labels, self.layout_, n_edges, n_eigenvalues)

    def edge_history(self, times: Iterable[Any] | int | None = None, n_edges: int | None = 20) -> pd.DataFrame:
        """Return the `edges` of `history`."""
        return self.history(times, n_edges, 0).edges

    def eigenvalue_history(self, times: Iterable[Any] | int | None = None, n_eigenvalues: int = 3) -> pd.DataFrame:
        """Return the `eigenvalues` of `history`."""
        return self.history(times, 0, n_eigenvalues).eigenvalues


def _bandwidth(value: Any) -> tuple[float | None, bool]:
    """Return the bandwidth, or None for "auto", and whether it is in seconds and not rows."""
    if is_auto(value):
        return None, False
    length, in_seconds = np.nan, isinstance(value, str | timedelta | np.timedelta64 | pd.DateOffset)
    if in_seconds and not (isinstance(value, str) and value.replace(".", "").isdigit()):
        with suppress(ValueError):
            length = pd.Timedelta(value).total_seconds()
    elif isinstance(value, Real) and not isinstance(value, bool):
        length = float(value)
    if not length > 0:
        raise ValueError(f'bandwidth must be "auto", a positive number of rows or a span such as "90D"; got {value!r}.')
    return length, in_seconds
