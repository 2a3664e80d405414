"""The machinery of `TimeVarying`: which rows may inform the settings at each time, and the estimates that follow."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.layout import Layout
from covtide.data.rounding import resolution, rows_to_vary, varies
from covtide.estimators.base import FamilyEstimator
from covtide.families.base import Family
from covtide.fitting.fit import Fit, Options, fit
from covtide.moments.columns import read
from covtide.moments.series import Series
from covtide.preprocess.levels import Smoother
from covtide.preprocess.local import head, sequential_outliers, standardize_locally
from covtide.preprocess.means import Design, Means
from covtide.preprocess.outliers import Outliers, except_rare_events
from covtide.preprocess.preparation import Switch
from covtide.time_varying.changes.detection import find_changes
from covtide.time_varying.kernels import Smoothing, Timeline
from covtide.time_varying.residuals import Residuals, regression, residuals
from covtide.time_varying.row_times import RowTimes
from covtide.time_varying.running_sums import Sums
from covtide.time_varying.tuning import Tuner, Tuning
from covtide.time_varying.validation import PreparedRows, Windowing
from covtide.time_varying.window_moments import WindowedSeries

FIRST_TUNING = 32  # rows; before that, a formula sets each window's recipe


def layout_of(base: Layout, varying: Array, levels: Array) -> Layout:
    """Return the layout that keeps the `varying` variables. The others are at their `levels`, or NaN if unseen."""
    constant = np.flatnonzero(~varying & ~np.isnan(levels))
    unobserved = np.flatnonzero(~varying & np.isnan(levels))
    return replace(
        base, kept=np.flatnonzero(varying), constant=constant, levels=levels[constant], unobserved=unobserved
    )


@dataclass(frozen=True, eq=False)
class Parameters:
    """The checked parameters. `bandwidth` is None where it is to be chosen, and in seconds if `in_seconds`."""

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
    """What holds for a span of rows. With a `layout` the plan is tuned for its variables; `static` is one for all."""

    tuning: Tuning
    in_seconds: bool
    windowed: WindowedSeries | None = None
    layout: Layout | None = None
    means: Array | None = None
    scales: Array | None = None
    static: Fit | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    outliers: Outliers | None = None
    rank: int | None = None

    def span(self, bandwidth: float) -> Any:
        """Return a bandwidth as users state it."""
        return pd.Timedelta(seconds=bandwidth) if self.in_seconds and bandwidth < np.inf else bandwidth


@dataclass(eq=False)
class Tracker:
    """The rows of all variables, and the plans made so far, by the number of rows that each was tuned on.

    `retunes` moves to a new plan as the rows double; otherwise one plan is tuned on all rows. `past_sums` sums rows
    that a stream has let go, with the weight that they have at the first row still held.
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
    has_all_rows: bool = True  # no row has been let go
    confounds: Array | None = None

    _caches = ("_period", "_rows_to_vary", "_residuals")
    _residuals = None
    _period = None
    _rows_to_vary = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._caches}

    def for_forecast(self) -> "Tracker":
        """Return the tracker whose last estimate is the forecast: it looks only back, and is tuned on all rows."""
        smoothing = replace(self.parameters.smoothing, causal=True)
        change_points = (
            self.change_points
            if any(tuning.windowing.within == "jumps" for tuning in self.tunings.values())
            else self.change_points[:0]
        )
        return replace(
            self,
            parameters=replace(self.parameters, smoothing=smoothing),
            change_points=change_points,
            tunings={},
            static=None,
        )

    def _design(self) -> Design:
        series = self.series
        confounds = np.empty((series.shape[0], 0)) if self.confounds is None else self.confounds
        groups = (series.runs - series.runs[:1]) * self.parameters.group_means
        return Design(groups, confounds, series.weights, series.centered)

    def regression(self) -> tuple[Means | None, Layout]:
        """Return the regression of all rows on their groups and confounds, and the layout of what it leaves."""
        return regression(self.series, self._design(), self.layout)

    def residuals(self) -> Residuals:
        """Return the rows from which estimates are made."""
        if self._residuals is None:
            parameters = self.parameters
            local_means = parameters.all_fixed and parameters.bandwidth != np.inf
            self._residuals = residuals(self.series, self._design(), parameters.smoothing.causal, local_means)
        return self._residuals

    def first_row(self) -> int:
        """Return the first row that has an estimate."""
        if not self.parameters.smoothing.causal:
            return 0
        if self.confounds is None:
            return 1
        return int(np.searchsorted(np.cumsum(~np.isnan(read(self.residuals().series.values)).all(axis=1)), 2))

    def _n_tuning_rows(self, row: int) -> int:
        """Return how many rows may inform the settings at `row`; 0 where there is no tuning."""
        count = row + 1 if self.retunes else self.series.shape[0]
        if self.parameters.all_fixed or (
            count < FIRST_TUNING and (self.parameters.smoothing.causal or self.parameters.bandwidth)
        ):
            return 0
        if not self.retunes:
            return count
        if self._rows_to_vary is None:  # the rows that each variable took to vary, after which a plan must include it
            values = read(self.residuals().series.values)
            self._rows_to_vary = rows_to_vary(values)
        started = self._rows_to_vary[self._rows_to_vary <= count]
        return int(started.max(initial=1 << (count.bit_length() - 1))) if len(started) else 0

    def period(self, row: int) -> TunedPeriod:
        known = self._n_tuning_rows(row)
        cached = self._period
        if cached is None or cached[0] != known:
            cached = self._period = known, self._tuned_period(known) if known else self._fixed_period()
        return cached[1]

    def _times(self, in_seconds: bool) -> Array:
        return self.clock.seconds() if in_seconds else self.clock.positions.astype(float)

    def _fixed_period(self) -> TunedPeriod:
        parameters = self.parameters
        bandwidth = np.inf if parameters.bandwidth is None else parameters.bandwidth
        segments = self.residuals().segments() * (bandwidth < np.inf)
        timeline = Timeline(self._times(parameters.in_seconds), self.series.weights, segments)
        smoothing, first = replace(parameters.smoothing, bandwidth=bandwidth), int(self.clock.positions[0])
        filtered = False if parameters.all_fixed or self.series.independent else None
        windowed = WindowedSeries(self.residuals().series, timeline, smoothing, None, filtered, first)
        return TunedPeriod(Tuning(Windowing(bandwidth, "runs")), parameters.in_seconds, windowed)

    def _outliers(self, series: Series, layout: Layout, known: int, robust: Switch) -> Outliers | None:
        """Return the outliers among residuals, whose columns are those that `layout` keeps."""
        found, design = sequential_outliers(series, known, robust), self._design()
        if found is None or not len(found.rows) or robust is True or design.is_trivial:
            return found
        return except_rare_events(found, read(self.series.values)[:known, layout.kept], design.groups[:known])

    def _tuned_period(self, known: int) -> TunedPeriod:
        parameters, causal = self.parameters, self.parameters.smoothing.causal
        series = head(self.residuals().series, 1 << known.bit_length() if self.retunes else known)
        values = read(series.values)
        layout = layout_of(self.layout, varies(values[:known], resolution(values)), np.fmin.reduce(values[:known]))
        series = head(replace(series, values=values[:, layout.kept]), len(values))
        family = parameters.estimator._family(layout)
        options, automatic = parameters.options(family), parameters.bandwidth is None
        if known < FIRST_TUNING:  # too few rows to tell a change from chance
            self.tunings[known] = Tuning(Windowing())
        if known in self.tunings and self.tunings[known].recipe is None:
            # A fit seeks no outliers in residuals that hide rare events.
            outliers = self._outliers(series, layout, known, options.robust) if series.event_columns else None
            if outliers is not None:
                series = replace(series, values=outliers.removed_from(series.values))
            self.static = self.static or fit(family, series, options)
            outliers = outliers or self.static.outliers
            if outliers is None and self.static.settings.get("robust"):  # a saved fit does not hold them
                outliers = sequential_outliers(series, known, options.robust)
            return TunedPeriod(self.tunings[known], False, layout=layout, static=self.static, outliers=outliers)

        change_detected = causal
        if automatic and not causal and known not in self.tunings:
            found = find_changes(series, 0.01)
            change_detected, self.change_points = (
                found.p_value <= 0.01,
                found.rows if parameters.jumps else self.change_points,
            )
        segments = series.runs + np.searchsorted(self.change_points, np.arange(len(values)), "right")
        smoother = Smoother(series.weights, segments, causal, known)
        fast = automatic and parameters.fast_variances
        outliers = self._outliers(series, layout, known, options.robust)
        layers = standardize_locally(
            replace(series, runs=segments), outliers, smoother, options.prewhiten, options.robust, fast
        )
        in_seconds = self.clock.is_irregular(known) if automatic else parameters.in_seconds
        rows = PreparedRows(layers, self._times(in_seconds)[: len(values)], series.runs, known, parameters.smoothing)
        if known not in self.tunings:
            tuner = Tuner(family, rows, options, change_detected)
            self.tunings[known] = (
                tuner.choose() if parameters.bandwidth is None else tuner.at_bandwidth(parameters.bandwidth)
            )
        tuning = self.tunings[known]
        if tuning.recipe is None:
            return self._tuned_period(known)
        scales = layers.scales if tuning.windowing.scaled else None
        settings = {k: v for k, v in layers.settings.items() if scales is not None or "variance_half" not in k}
        windowed, rank = rows.windowed(tuning.windowing), layers.known.rank
        return TunedPeriod(
            tuning, in_seconds, windowed, layout, layers.means, scales, None, settings, layers.outliers, rank
        )

    def outliers(self, period: TunedPeriod, row: int) -> dict[str, Any] | list[Any]:
        """Label the cells that the estimate at a row has set aside, as `Table.outliers` does."""
        if (found := period.outliers) is None or period.layout is None or not len(found.rows):
            return []
        if self.parameters.smoothing.causal:
            found = found[found.rows <= row]
        names = period.layout.names(period.layout.kept[found.columns]).to_flat_index()
        numbers, times = self.clock.numbers[found.rows], self.clock.labels[found.rows]
        return {"row": numbers, "time": times, "variable": names, "value": found.values} if len(times) else []
