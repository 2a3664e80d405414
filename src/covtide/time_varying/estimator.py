"""A covariance that changes over time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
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
from covtide.estimators.parameters import is_auto, one_of, switch, whole_number
from covtide.fitting.fit import require_memory
from covtide.moments.columns import read
from covtide.moments.footprint import Footprint
from covtide.time_varying.history import History, history_of
from covtide.time_varying.kernels import KERNELS, Smoothing
from covtide.time_varying.path import TimePoint, estimates_at
from covtide.time_varying.residuals import Regression
from covtide.time_varying.row_times import RowTimes
from covtide.time_varying.stream import empty_tracker, extended, following, initial_layout
from covtide.time_varying.tracker import FIRST_TUNING, Parameters, Tracker

_COPIES_OF_ROWS = 12  # held at once while tuning, roughly
_HISTORY_TIMES = 100  # by default: enough for a chart


@dataclass(repr=False, eq=False)
class TimeVarying(SeriesEstimator):
    """A covariance that changes over time: any estimator, fitted to a moving kernel window.

    The bandwidth and the estimator's settings are chosen by cross-validation on held-out blocks of time. If no change
    predicts them better, every estimate is the static one. Estimates are made on request, by `at`, `path`, `forecast`,
    `forecasts` and `history`. With a number for both the bandwidth and the estimator's main setting, each is the
    estimator applied to the kernel-weighted moments, as in eqs. 69 and 75 of [1]_.

    Parameters
    ----------
    estimator : covtide covariance estimator or NeighborhoodSelection, optional
        What to fit to each window. Its ``cv`` must be "auto". By default, cross-validation chooses among the
        candidates of `BestCovariance`.
    bandwidth : "auto", float or time span, default="auto"
        The half-width of the window, in rows or as a span such as "90D". It is the half-life of the exponential kernel,
        and the standard deviation of the Gaussian one. Infinity weighs all rows equally.
    kernel : str, default="epanechnikov"
        One of "epanechnikov", "uniform", "triangular", "biweight", "tricube", "gaussian" and "exponential".
        "tricube" and "gaussian" are slower along a path, since they have no running sums.
    degree : {0, 1}, default=0
        Local-constant or local-linear weights. The latter follow a trend to the ends of the series.
    causal : bool, default=False
        Use no later row for anything at any time. The settings are chosen again whenever the rows have doubled.
    horizon : int, default=1
        `forecast`, and every causal estimate, is the mean covariance of this many later rows, and is tuned for that.
        It changes only what is tuned, so nothing if the bandwidth and the estimator's main setting are both given.
    jumps : "auto" or False, default="auto"
        With an automatic bandwidth, end the windows at the jumps that `change_test` finds, if that lowers the
        held-out loss.
    fast_variances : "auto" or False, default="auto"
        With an automatic bandwidth, let variances move faster than correlations, if that lowers the held-out loss.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False, here or on the inner estimator, pools them.

    Attributes
    ----------
    bandwidth_ : float or Timedelta
        Infinite where the covariance is constant, or constant between jumps. If causal, the latest. An automatic
        bandwidth is a time span where the rows are very unevenly spaced.
    times_ : Index
        The time, or else the number, of each row. Only the last, once a stream has dropped rows.
    changes_ : Index
        The time or number of the first row after each jump at which windows end.
    settings_ : dict
        The chosen method and its settings, the preprocessing, and the settings of the window.
    excluded_ : list
        The variables that are constant or never observed.
    group_labels_, group_means_ : Index and array of shape (n_groups, p), or None
        The groups that have their own mean, and those means.
    confound_names_, confound_means_, confound_coef_ : Index, arrays of shape (c,) and (c, p), or None
        The confounds, their means, and their regression coefficients over all rows.
    layout_ : Layout
        The labels of the variables, their grid if they have one, and which of them were used.
    n_features_in_ : int
        The number of variables.
    feature_names_in_ : array of shape (p,)
        Their names, if these are all strings.

    See Also
    --------
    change_test : Tests whether the covariance changes at all.
    BestCovariance : One estimate for all times.

    References
    ----------
    .. [1] Chen, X., Xu, M. and Wu, W. B. (2013). Covariance and precision matrix estimation for high-dimensional time
       series. Annals of Statistics 41, 2994–3021.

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

    estimator: FamilyEstimator | None = None
    _: KW_ONLY
    bandwidth: Any = "auto"
    kernel: str = "epanechnikov"
    degree: int = 0
    causal: bool = False
    horizon: int = 1
    jumps: bool | str = "auto"
    fast_variances: bool | str = "auto"
    group_means: bool = True

    __metadata_request__score: ClassVar = {"groups": True, "confounds": True}

    _footprint = Footprint(copies=21, vectors=64, gap_copies=8)

    def _separates_groups(self) -> bool:
        return super()._separates_groups() and not getattr(self.estimator, "assume_centered", False)

    def _admit(self, layout: Layout, n_rows: int) -> None:
        size, need = layout.size, 8 * _COPIES_OF_ROWS * n_rows * layout.size
        require(need, f"Tracking {n_rows:,} rows of {size:,} variables", "Use fewer of either.")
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
        causal = bool(one_of("causal", self.causal, (True, False)))
        smoothing = Smoothing(np.inf, kernel, degree, causal, whole_number("horizon", self.horizon, 1))
        jumps, fast = (bool(one_of(name, getattr(self, name), ("auto", False))) for name in ("jumps", "fast_variances"))
        prepares = any(switch(name, getattr(inner, name), automatic=False) for name in ("prewhiten", "robust"))
        all_fixed = bandwidth is not None and family.is_fixed and not prepares
        fast = fast and isinstance(inner, CovarianceEstimator)  # a graph alone has no variances
        group_means = self._separates_groups()
        return Parameters(clone(inner), bandwidth, in_seconds, smoothing, jumps, fast, all_fixed, group_means)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None, confounds: Any = None) -> Self:
        """Choose the bandwidth and the estimator's settings.

        Parameters
        ----------
        X : array, data frame or DataArray of shape (n, p)
            Rows are times, and NaN is a missing value.
        y : None
            Ignored.
        sample_weight : array of shape (n,), optional
            Multiplies the kernel weight of each row.
        groups : array of shape (n,), optional
            Marks separate runs. No window spans two, unless an infinite bandwidth pools them.
        confounds : array or frame of shape (n, c), or names of columns of X, optional
            Regressed out of every variable first, with the mean of each group. If ``causal``, both are predicted from
            earlier rows.

        Returns
        -------
        self : TimeVarying
            The fitted estimator.
        """
        shared = {name: getattr(self.estimator, name, False) for name in ("independent", "assume_centered")}
        table = self._table(X, sample_weight, groups, confounds, adjust=False, **shared)
        adjusted = warn_if_nonstationary(without_design(table))
        regression = Regression(adjusted.means, adjusted.layout, adjusted.series)
        return self._fit_table(table, RowTimes.of(groups_of(X, groups), table), regression)._warned()

    def _warned(self, first: int = 0) -> Self:
        """Warn of the outliers from the row numbered `first` on."""
        tracker, last = self.tracker_, self.tracker_.last
        if isinstance(cells := tracker.outliers(tracker.period(last), last), dict) and cells["row"].max() >= first:
            warn_of_outliers({name: column[cells["row"] >= first] for name, column in cells.items()})
        return self

    def _fit_table(self, table: Table, clock: RowTimes, regression: Regression | None = None) -> Self:
        """Fit checked input. Its `design` may still be in it, and `regression` is then the fit of that design."""
        layout = regression.layout if regression else table.layout
        parameters = self._parameters(layout)
        parameters = replace(parameters, group_means=parameters.group_means and table.means is None)
        values = np.array(table.layout.expand(read(table.series.values), axes=(1,)), order="C")
        values[:, layout.constant] = layout.levels
        series = replace(table.series, values=values, runs=clock.runs)
        confounds = table.design.confounds if table.design and table.means is None else np.empty((len(values), 0))
        tracker = Tracker(parameters, series, clock, layout, parameters.smoothing.causal)
        tracker.confounds = confounds if confounds.size else None
        if regression and regression.means:
            tracker.regression = regression
        return self._store_tracker(tracker, table.source)

    def partial_fit(self, X: Any, y: Any = None, confounds: Any = None) -> Self:
        """Add later rows, so that `forecast` is as if all had been fitted at once.

        With a given bandwidth and inner setting, and no confounds, memory is bounded and only the latest estimate is
        available. Otherwise every row is kept, and the settings are chosen again: at each call, or if ``causal`` as the
        rows double.

        Parameters
        ----------
        X : array, data frame or DataArray of shape (m, p)
            Any number of rows. They continue the last run. Named columns may come and go: a new one is added at the
            end, as missing until now, and one that is left out is missing in these rows.
        y : None
            Ignored.
        confounds : array or frame of shape (m, c), or names of columns of X, optional
            The same confounds as for the earlier rows.

        Returns
        -------
        self : TimeVarying
            The fitted estimator.
        """
        tracker = vars(self).get("tracker_")
        X, confounds = split_confounds(X, confounds) if tracker is None else self._split_confounds(X, confounds)
        if tracker is not None:
            tracker, X = following(tracker, X)
        layout = initial_layout(X) if tracker is None else replace(tracker.layout, kept=np.arange(tracker.layout.size))
        rows, index = align(X, layout, type(self).__name__)
        if not len(rows):
            raise ValueError("X has 0 sample(s), but partial_fit needs at least 1 row.")
        if tracker is None:
            tracker = empty_tracker(self._parameters(layout), layout, index)
            confounds, names = confound_rows(confounds, index, len(rows))
        else:
            confounds, names = self._confounds(confounds, index, len(rows)), self.confound_names_
        tracker = extended(tracker, rows, index, confounds)
        source = Source(groups=self.group_labels_ if tracker.has_all_rows else None, confounds=names)
        return self._store_tracker(tracker, source)._warned(tracker.clock.count - len(rows))

    def _store_tracker(self, tracker: Tracker, source: Source) -> Self:
        period = tracker.period(tracker.last)
        tuning, result = period.tuning, period.static
        self._store_layout(tracker.regression.layout)
        self._store_means(tracker.regression.means, source)
        self.tracker_ = tracker
        self.bandwidth_ = period.span(tuning.windowing.bandwidth)
        self.times_ = tracker.clock.labels if tracker.has_all_rows else tracker.clock.labels[-1:]
        self.changes_ = self.times_[tracker.used_change_points()]
        inner = {"method": tuning.recipe.name, **tuning.recipe.settings()} if tuning.recipe else {}
        self.settings_ = (result.settings if result else inner | period.settings) | {
            "bandwidth": self.bandwidth_,
            **{name: getattr(tracker.parameters.smoothing, name) for name in ("kernel", "degree", "causal", "horizon")},
            "windows_within": tuning.windowing.within,
            "fast_variances": tuning.windowing.scaled,
        }
        return self

    def _tracker(self) -> Tracker:
        check_is_fitted(self)
        return self.tracker_

    @property
    def selection_(self) -> pd.DataFrame:
        """A data frame of each window and setting that was tried, with its held-out ``loss``.

        Losses are comparable only between rows that have the same ``block``, the length of the held-out blocks.
        """
        tracker = self._tracker()
        curve = tracker.period(tracker.last).tuning.curve
        return pd.DataFrame(curve, columns=None if curve else ["bandwidth", "family", "loss", "note"])

    def at(self, t: Any) -> Any:
        """Return the estimate at one time. It has seen the row at that time, even if ``causal``.

        Parameters
        ----------
        t : int or time
            A time, or a row number; negative ones count from the end. Rows are numbered in time order, or as given
            where there are ``groups``.

        Returns
        -------
        estimator
            A fitted copy of the inner estimator, with ``covariance_``, ``edges()`` and so on.

        See Also
        --------
        path : Quicker for many times.
        forecasts : Estimates that have not seen their own row, as a backtest needs.
        """
        return next(self.path([t]))

    def path(self, times: Iterable[Any] | None = None) -> Iterator[Any]:
        """Iterate over the estimates at many times.

        In time order this is much quicker than `at`, since neighbours share running sums and warm starts.

        Parameters
        ----------
        times : list of row numbers or times, or int, optional
            The times to estimate at, or how many evenly spaced ones to take. By default, each row that has an estimate.

        Returns
        -------
        iterator of estimators
            One for each time, as from `at`. Each is computed when it is reached.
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

    def _time_points(self, times: Iterable[Any] | int | None, ahead: int = 0) -> list[TimePoint]:
        """Locate some times. Those that are chosen here start `ahead` rows after the first estimate."""
        tracker = self._tracker()
        last = tracker.last
        if times is None or isinstance(times, int | np.integer):
            first = last if not tracker.has_all_rows else min(last, tracker.first_row() + ahead)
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
        """Return the estimate for the row after the last, or the mean covariance of the next ``horizon`` rows.

        Unless ``causal``, the first call tunes a backward-looking window on all the rows.

        Returns
        -------
        estimator
            A fitted copy of the inner estimator.
        """
        tracker = self._tracker()
        if not tracker.parameters.smoothing.causal:
            tracker = self.ahead_ = vars(self).get("ahead_") or tracker.for_forecast()
        return self._with_confounds(next(estimates_at(tracker, [(tracker.last, 0, 0)])))

    def forecasts(self, times: Iterable[Any] | int | None = None) -> Iterator[tuple[Any, Any]]:
        """Iterate over the forecasts for many rows, each made from the rows before it alone. It needs ``causal=True``.

        Parameters
        ----------
        times : list of row numbers or times, or int, optional
            The rows to forecast, or how many evenly spaced ones to take. By default, each row that has a forecast.

        Returns
        -------
        iterator of (time, estimator)
            The time or number of each row, and what `forecast` would have returned just before it.

        Examples
        --------
        >>> import covtide as ct
        >>> rows, _ = ct.simulate.changing("jump", 5, 100, random_state=0)
        >>> model = ct.TimeVarying(ct.SampleCovariance(), bandwidth=40, causal=True).fit(rows)
        >>> scores = [estimate.score(rows[[row]]) for row, estimate in model.forecasts(range(50, 100))]
        """
        tracker = self._tracker()
        if not tracker.parameters.smoothing.causal:
            raise ValueError("forecasts needs causal=True, since otherwise later rows have chosen the settings.")
        if not tracker.has_all_rows:
            raise ValueError("A stream keeps only its latest estimate. For earlier ones, call fit on all the rows.")
        points, first = self._time_points(times, ahead=1), tracker.first_row()
        # A time between two rows is forecast from the earlier one.
        origins = [(row - (after <= 0 and seconds <= 0), 0, 0) for row, after, seconds in points]
        if any(row < first for row, _, _ in origins):
            raise ValueError(f"A forecast needs at least {first + 1} earlier rows. Ask for a later time.")
        return zip(self._labels(points), estimates_at(tracker, origins), strict=True)

    def _labels(self, points: list[TimePoint]) -> pd.Index:
        labels = self._tracker().clock.labels[[point[0] for point in points]]
        if isinstance(labels, pd.DatetimeIndex) and any(after := [point[2] for point in points]):
            labels += pd.to_timedelta(after, "s").round("us")
        return labels

    def score(self, X: Any, y: Any = None, groups: Any = None, confounds: Any = None) -> float:
        """Return the mean Gaussian log-likelihood of later rows under `forecast`.

        Parameters
        ----------
        X : array, data frame or DataArray of shape (m, p)
            The later rows.
        y : None
            Ignored.
        groups : array of shape (m,), optional
            Marks their runs. By default they continue the last one.
        confounds : array or frame of shape (m, c), or names of columns of X, optional
            The fitted confounds, at these rows. Their effects are removed first.

        Returns
        -------
        float
            The log-likelihood per row. Higher is better.
        """
        forecast = self.forecast()
        forecast.group_labels_, forecast.group_means_ = self.group_labels_, self.group_means_
        return forecast.score(X, groups=groups if self._separates_groups() else None, confounds=confounds)

    def history(
        self, times: Iterable[Any] | int | None = None, n_edges: int | None = 20, n_eigenvalues: int = 3
    ) -> History:
        """Tabulate the strongest edges and the leading eigenvalues through time.

        Parameters
        ----------
        times : list of row numbers or times, or int, default=100
            The times to estimate at, or how many evenly spaced ones to take.
        n_edges : int or None, default=20
            How many of the strongest edges to follow. None follows every edge that ever appears.
        n_eigenvalues : int, default=3
            How many leading eigenvalues to follow.

        Returns
        -------
        History
            The frames ``edges``, ``eigenvalues`` and ``summary``, with a row for each time.

        See Also
        --------
        edge_history, eigenvalue_history : One of those frames.
        """
        if not all(isinstance(count, Integral) and count >= 0 for count in (n_edges or 0, n_eigenvalues)):
            raise ValueError(f"n_edges and n_eigenvalues must be whole numbers; got {n_edges!r}, {n_eigenvalues!r}.")
        tracker, points = self._tracker(), self._time_points(_HISTORY_TIMES if times is None else times)
        labels = self._labels(points)
        return history_of(lambda: estimates_at(tracker, points), labels, self.layout_, n_edges, n_eigenvalues)

    def edge_history(self, times: Iterable[Any] | int | None = None, n_edges: int | None = 20) -> pd.DataFrame:
        """Tabulate the weights of the strongest edges through time.

        Parameters
        ----------
        times : list of row numbers or times, or int, default=100
            The times to estimate at, or how many evenly spaced ones to take.
        n_edges : int or None, default=20
            How many of the strongest edges to follow. None follows every edge that ever appears.

        Returns
        -------
        DataFrame
            A row for each time, and a column ``(source, target)`` for each edge, which is 0 where the edge is absent.
        """
        return self.history(times, n_edges, 0).edges

    def eigenvalue_history(self, times: Iterable[Any] | int | None = None, n_eigenvalues: int = 3) -> pd.DataFrame:
        """Tabulate the leading eigenvalues of the covariance through time.

        Parameters
        ----------
        times : list of row numbers or times, or int, default=100
            The times to estimate at, or how many evenly spaced ones to take.
        n_eigenvalues : int, default=3
            How many leading eigenvalues to follow.

        Returns
        -------
        DataFrame
            A row for each time, and columns 1, 2, ...
        """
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
