"""The fitted state of `TimeVarying`: its rows, the settings that hold at each time, and the estimates that follow."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.layout import Layout
from covtide.data.rounding import resolution, rows_to_vary, varies
from covtide.data.table import Table
from covtide.estimators.base import FamilyEstimator
from covtide.families.base import Family
from covtide.fitting.fit import Fit, Options, fit
from covtide.moments.columns import read
from covtide.moments.series import Series
from covtide.preprocess.levels import Smoother
from covtide.preprocess.local import head, sequential_outliers, standardize_locally
from covtide.preprocess.means import Design
from covtide.preprocess.outliers import Outliers, except_rare_events
from covtide.preprocess.preparation import Switch
from covtide.time_varying.changes.detection import find_changes
from covtide.time_varying.kernels import Smoothing, Timeline
from covtide.time_varying.residuals import Regression, Residuals, causal_residuals, regress, two_sided_residuals
from covtide.time_varying.row_times import RowTimes
from covtide.time_varying.running_sums import Sums
from covtide.time_varying.tuning import Tuner, Tuning
from covtide.time_varying.validation import PreparedRows, Windowing
from covtide.time_varying.window_moments import WindowedSeries

FIRST_TUNING = 32  # rows; fewer cannot be cross-validated, so a formula sets each window's recipe
_CHANGE_LEVEL = 0.01  # of the change test; strict, since a false jump shortens every window beside it


def layout_of(base: Layout, varying: Array, levels: Array) -> Layout:
    """Return the layout that keeps the `varying` variables. The others are at their `levels`, or NaN if unseen."""
    kept, unobserved = np.flatnonzero(varying), np.flatnonzero(~varying & np.isnan(levels))
    constant = np.flatnonzero(~varying & ~np.isnan(levels))
    return replace(base, kept=kept, constant=constant, levels=levels[constant], unobserved=unobserved)


@dataclass(frozen=True, eq=False)
class Parameters:
    """The checked parameters of `TimeVarying`. `bandwidth` is None where it is to be chosen."""

    estimator: FamilyEstimator
    bandwidth: float | None
    in_seconds: bool
    smoothing: Smoothing
    jumps: bool
    fast_variances: bool
    all_fixed: bool  # nothing is tuned or prepared, so an estimate needs only its own window
    group_means: bool = False

    def options(self, family: Family) -> Options:
        return self.estimator._options(family, None)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class TunedPeriod:
    """The consecutive rows that share one tuning: all of them, or in a causal fit those until the next doubling.

    It has either a `static` estimate or a `windowed` series. `layout` holds the variables that were tuned on, and is
    None if nothing was tuned. `means` and `scales` are the moving ones, to be put back into each estimate.
    """

    tuning: Tuning
    in_seconds: bool = False
    windowed: WindowedSeries | None = None
    layout: Layout | None = None
    means: Array | None = None
    scales: Array | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    outliers: Outliers | None = None
    rank: int | None = None
    static: Fit | None = None

    def span(self, bandwidth: float) -> Any:
        """Return a bandwidth as users state it."""
        return pd.Timedelta(seconds=bandwidth) if self.in_seconds and bandwidth < np.inf else bandwidth


@dataclass(eq=False)
class Tracker:
    """The rows of all variables, and the `tunings` made so far, by the number of rows that each was tuned on.

    `retunes` tunes again whenever the rows double; otherwise one tuning uses all rows. `past_sums` sums the rows that a
    stream has dropped, with the weight that they have at the first row still held.
    """

    parameters: Parameters
    series: Series
    clock: RowTimes
    layout: Layout
    retunes: bool = False
    change_points: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    tunings: dict[int, Tuning] = field(default_factory=dict)
    static: Fit | None = None
    past_sums: Sums | None = None
    has_all_rows: bool = True
    confounds: Array | None = None
    absent: tuple[int, ...] = ()  # the variables that a stream's latest rows came without

    _caches = ("_period", "_rows_to_vary", "regression", "residuals")  # neither pickled nor saved
    _period = None  # the latest one asked for, after its number of tuning rows

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._caches}

    @property
    def last(self) -> int:
        return self.series.shape[0] - 1

    def for_forecast(self) -> "Tracker":
        """Return the tracker whose last estimate is the forecast: it looks only back, and is tuned on all rows."""
        parameters = replace(self.parameters, smoothing=replace(self.parameters.smoothing, causal=True))
        return replace(self, parameters=parameters, change_points=self.used_change_points(), tunings={}, static=None)

    def used_change_points(self) -> Array:
        """Return the change points if windows end at them, and otherwise none."""
        used = any(tuning.windowing.within == "jumps" for tuning in self.tunings.values())
        return self.change_points if used else self.change_points[:0]

    def _design(self) -> Design:
        series = self.series
        confounds = np.empty((series.shape[0], 0)) if self.confounds is None else self.confounds
        groups = (series.runs - series.runs[:1]) * self.parameters.group_means
        return Design(groups, confounds, series.weights, series.centered)

    @cached_property
    def regression(self) -> Regression:
        return regress(self.series, self._design(), self.layout)

    @cached_property
    def residuals(self) -> Residuals:
        """The rows from which estimates are made."""
        parameters, design = self.parameters, self._design()
        if design.is_trivial:
            return Residuals(self.series)
        if parameters.smoothing.causal:
            return causal_residuals(self.series, design, parameters.all_fixed and parameters.bandwidth != np.inf)
        return two_sided_residuals(self.series, design, self.regression)

    @cached_property
    def _rows_to_vary(self) -> Array:
        """The rows that each variable took to vary, after which the tuning must include it."""
        return rows_to_vary(read(self.residuals.series.values))

    def first_row(self) -> int:
        """Return the first row that has an estimate."""
        if not self.parameters.smoothing.causal:
            return 0
        if self.confounds is None:
            return 1
        return int(np.searchsorted(np.cumsum(~np.isnan(read(self.residuals.series.values)).all(axis=1)), 2))

    def n_tuning_rows(self, row: int) -> int:
        """Return how many rows may inform the settings at `row`; 0 where there is no tuning."""
        count = row + 1 if self.retunes else self.series.shape[0]
        too_few = count < FIRST_TUNING and (self.parameters.smoothing.causal or self.parameters.bandwidth)
        if self.parameters.all_fixed or too_few:
            return 0
        if not self.retunes:
            return count
        started = self._rows_to_vary[self._rows_to_vary <= count]
        return int(started.max(initial=1 << (count.bit_length() - 1))) if len(started) else 0

    def period(self, row: int) -> TunedPeriod:
        """Return the period that holds a row, tuning it if need be."""
        known = self.n_tuning_rows(row)
        cached = self._period
        if cached is None or cached[0] != known:
            cached = self._period = known, self._tuned_period(known) if known else self._untuned_period()
        return cached[1]

    def _times(self, in_seconds: bool) -> Array:
        return self.clock.seconds() if in_seconds else self.clock.positions.astype(float)

    def _untuned_period(self) -> TunedPeriod:
        parameters = self.parameters
        bandwidth = np.inf if parameters.bandwidth is None else parameters.bandwidth
        segments = self.residuals.segments() * (bandwidth < np.inf)
        timeline = Timeline(self._times(parameters.in_seconds), self.series.weights, segments)
        smoothing, first = replace(parameters.smoothing, bandwidth=bandwidth), int(self.clock.positions[0])
        filtered = False if parameters.all_fixed or self.series.independent else None
        windowed = WindowedSeries(self.residuals.series, timeline, smoothing, None, filtered, first)
        return TunedPeriod(Tuning(Windowing(bandwidth, "runs")), parameters.in_seconds, windowed)

    def _outliers(self, series: Series, layout: Layout, known: int, robust: Switch) -> Outliers | None:
        """Return the outliers among residuals, whose columns are those that `layout` keeps."""
        found, design = sequential_outliers(series, known, robust), self._design()
        if found is None or not len(found.rows) or robust is True or design.is_trivial:
            return found
        return except_rare_events(found, read(self.series.values)[:known, layout.kept], design.groups[:known])

    def _tuned_period(self, known: int) -> TunedPeriod:
        parameters, causal = self.parameters, self.parameters.smoothing.causal
        series = head(self.residuals.series, 1 << known.bit_length() if self.retunes else known)
        values = read(series.values)
        layout = layout_of(self.layout, varies(values[:known], resolution(values)), np.fmin.reduce(values[:known]))
        series = series.of_columns(layout.kept)
        family = parameters.estimator._family(layout)
        options, automatic = parameters.options(family), parameters.bandwidth is None
        if known < FIRST_TUNING:  # too few rows to tell a change from chance
            self.tunings[known] = Tuning(Windowing())
        if known in self.tunings and self.tunings[known].recipe is None:
            return self._static_period(series, layout, family, known)

        change_detected = causal
        if automatic and not causal and known not in self.tunings:
            found = find_changes(series, _CHANGE_LEVEL)
            change_detected = found.p_value <= _CHANGE_LEVEL
            self.change_points = found.rows if parameters.jumps else self.change_points
        segments = series.runs + np.searchsorted(self.change_points, np.arange(len(values)), "right")
        smoother, split = Smoother(series.weights, segments, causal, known), replace(series, runs=segments)
        fast = automatic and parameters.fast_variances
        outliers = self._outliers(series, layout, known, options.robust)
        ahead = parameters.smoothing.rows_ahead
        local = standardize_locally(split, outliers, smoother, options.prewhiten, options.robust, fast, ahead)
        in_seconds = self.clock.is_irregular(known) if automatic else parameters.in_seconds
        rows = PreparedRows(local, self._times(in_seconds)[: len(values)], series.runs, known, parameters.smoothing)
        if known not in self.tunings:
            tuner, bandwidth = Tuner(family, rows, options, change_detected), parameters.bandwidth
            self.tunings[known] = tuner.choose() if bandwidth is None else tuner.at_bandwidth(bandwidth)
        tuning = self.tunings[known]
        if tuning.recipe is None:
            return self._static_period(series, layout, family, known)
        scales = local.scales if tuning.windowing.scaled else None
        settings = {k: v for k, v in local.settings.items() if scales is not None or "variance_half" not in k}
        windowed, rank = rows.windowed(tuning.windowing), local.known.rank
        return TunedPeriod(tuning, in_seconds, windowed, layout, local.means, scales, settings, local.outliers, rank)

    def _static_period(self, series: Series, layout: Layout, family: Family, known: int) -> TunedPeriod:
        options = self.parameters.options(family)
        # A static fit seeks no outliers in residuals that hide rare events.
        outliers = self._outliers(series, layout, known, options.robust) if series.event_columns else None
        if outliers is not None:
            series = replace(series, values=outliers.removed_from(series.values))
        self.static = self.static or fit(family, series, options)
        outliers = outliers or self.static.outliers
        if outliers is None and self.static.settings.get("robust"):  # a saved fit does not hold them
            outliers = sequential_outliers(series, known, options.robust)
        return TunedPeriod(self.tunings[known], layout=layout, static=self.static, outliers=outliers)

    def outliers(self, period: TunedPeriod, row: int) -> dict[str, Any] | list[Any]:
        """Label the outliers that the estimate at a row has set aside."""
        if (found := period.outliers) is None or period.layout is None:
            return []
        table = Table(self.series, period.layout, self.clock.numbers, self.clock.labels)
        return table.outliers(found[found.rows <= row] if self.parameters.smoothing.causal else found)
