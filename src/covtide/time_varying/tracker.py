"""The machinery of `TimeVarying`: which rows may inform the settings at each time, and the estimates that follow."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, starmap
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.compute.tasks import stream, workers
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
from covtide.time_varying.bandwidth import Plan, Planner
from covtide.time_varying.changes.detection import find_changes
from covtide.time_varying.clock import Clock
from covtide.time_varying.kernels import Smoothing, Timeline
from covtide.time_varying.residuals import Residuals, regression, residuals
from covtide.time_varying.running_sums import Sums
from covtide.time_varying.walk import Moment, Walk, layout_of, stretch
from covtide.time_varying.window_moments import Track
from covtide.time_varying.windows import Rows, Windowing

FIRST_TUNING = 32  # rows; before that, a formula sets each window's recipe
_STRETCH_CELLS = 2**22  # in the estimates that one worker makes at a time


@dataclass(frozen=True, eq=False)
class Request:
    """The checked parameters. `bandwidth` is None where it is to be chosen, and in seconds if `timed`."""

    estimator: FamilyEstimator
    bandwidth: float | None
    timed: bool
    smoothing: Smoothing
    jumps: bool
    fast_variances: bool
    plain: bool  # nothing is tuned or prepared, so an estimate needs only its own window
    group_means: bool = False

    def options(self, family: Family) -> Options:
        return self.estimator._options(family, None)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Stage:
    """What holds for a span of rows. With a `layout` the plan is tuned for its variables; `static` is one for all."""

    plan: Plan
    timed: bool
    track: Track | None = None
    layout: Layout | None = None
    means: Array | None = None
    scales: Array | None = None
    static: Fit | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    outliers: Outliers | None = None
    rank: int | None = None

    def span(self, bandwidth: float) -> Any:
        """Return a bandwidth as users state it."""
        return pd.Timedelta(seconds=bandwidth) if self.timed and bandwidth < np.inf else bandwidth


@dataclass(eq=False)
class Tracker:
    """The rows of all variables, and the plans made so far, by the number of rows that each was tuned on.

    `retunes` moves to a new plan as the rows double; otherwise one plan is tuned on all rows. `past` stands for rows
    that a stream has let go, with the weight that they have at the first row still held.
    """

    request: Request
    series: Series
    clock: Clock
    layout: Layout
    retunes: bool = False
    cuts: Array = field(default_factory=lambda: np.zeros(0, dtype=int))
    plans: dict[int, Plan] = field(default_factory=dict)
    static: Fit | None = None
    past: Sums | None = None
    whole: bool = True  # no row has been let go
    confounds: Array | None = None

    _caches = ("_stage", "_since", "_residuals")
    _residuals = None
    _stage = None
    _since = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._caches}

    def ahead(self) -> "Tracker":
        """Return the tracker whose last estimate is the forecast: it looks only back, and is tuned on all rows."""
        smoothing = replace(self.request.smoothing, causal=True)
        cuts = self.cuts if any(plan.windowing.within == "jumps" for plan in self.plans.values()) else self.cuts[:0]
        return replace(self, request=replace(self.request, smoothing=smoothing), cuts=cuts, plans={}, static=None)

    def _design(self) -> Design:
        series = self.series
        confounds = np.empty((series.shape[0], 0)) if self.confounds is None else self.confounds
        groups = (series.runs - series.runs[:1]) * self.request.group_means
        return Design(groups, confounds, series.weights, series.centered)

    def regression(self) -> tuple[Means | None, Layout]:
        """Return the regression of all rows on their groups and confounds, and the layout of what it leaves."""
        return regression(self.series, self._design(), self.layout)

    def residuals(self) -> Residuals:
        """Return the rows from which estimates are made."""
        if self._residuals is None:
            request = self.request
            windowed = request.plain and request.bandwidth != np.inf
            self._residuals = residuals(self.series, self._design(), request.smoothing.causal, windowed)
        return self._residuals

    def first_row(self) -> int:
        """Return the first row that has an estimate."""
        if not self.request.smoothing.causal:
            return 0
        if self.confounds is None:
            return 1
        return int(np.searchsorted(np.cumsum(~np.isnan(read(self.residuals().series.values)).all(axis=1)), 2))

    def _known(self, row: int) -> int:
        """Return how many rows may inform the settings at `row`; 0 where there is no tuning."""
        count = row + 1 if self.retunes else self.series.shape[0]
        if self.request.plain or (count < FIRST_TUNING and (self.request.smoothing.causal or self.request.bandwidth)):
            return 0
        if not self.retunes:
            return count
        if self._since is None:  # the rows that each variable took to vary, after which a plan must include it
            values = read(self.residuals().series.values)
            self._since = rows_to_vary(values)
        started = self._since[self._since <= count]
        return int(started.max(initial=1 << (count.bit_length() - 1))) if len(started) else 0

    def stage(self, row: int) -> Stage:
        known = self._known(row)
        cached = self._stage
        if cached is None or cached[0] != known:
            cached = self._stage = known, self._tuned_stage(known) if known else self._plain_stage()
        return cached[1]

    def _clock(self, timed: bool) -> Array:
        return self.clock.seconds() if timed else self.clock.positions.astype(float)

    def _plain_stage(self) -> Stage:
        request = self.request
        bandwidth = np.inf if request.bandwidth is None else request.bandwidth
        segments = self.residuals().segments() * (bandwidth < np.inf)
        timeline = Timeline(self._clock(request.timed), self.series.weights, segments)
        smoothing, first = replace(request.smoothing, bandwidth=bandwidth), int(self.clock.positions[0])
        filtered = False if request.plain or self.series.independent else None
        track = Track(self.residuals().series, timeline, smoothing, None, filtered, first)
        return Stage(Plan(Windowing(bandwidth, "runs")), request.timed, track)

    def _outliers(self, series: Series, layout: Layout, known: int, robust: Switch) -> Outliers | None:
        """Return the outliers among residuals, whose columns are those that `layout` keeps."""
        found, design = sequential_outliers(series, known, robust), self._design()
        if found is None or not len(found.rows) or robust is True or design.is_trivial:
            return found
        return except_rare_events(found, read(self.series.values)[:known, layout.kept], design.groups[:known])

    def _tuned_stage(self, known: int) -> Stage:
        request, causal = self.request, self.request.smoothing.causal
        series = head(self.residuals().series, 1 << known.bit_length() if self.retunes else known)
        values = read(series.values)
        layout = layout_of(self.layout, varies(values[:known], resolution(values)), np.fmin.reduce(values[:known]))
        series = head(replace(series, values=values[:, layout.kept]), len(values))
        family = request.estimator._family(layout)
        options, automatic = request.options(family), request.bandwidth is None
        if known < FIRST_TUNING:  # too few rows to tell a change from chance
            self.plans[known] = Plan(Windowing())
        if known in self.plans and self.plans[known].recipe is None:
            # A fit seeks no outliers in residuals that hide rare events.
            outliers = self._outliers(series, layout, known, options.robust) if series.has_events else None
            if outliers is not None:
                series = replace(series, values=outliers.removed_from(series.values))
            self.static = self.static or fit(family, series, options)
            outliers = outliers or self.static.outliers
            if outliers is None and self.static.settings.get("robust"):  # a saved fit does not hold them
                outliers = sequential_outliers(series, known, options.robust)
            return Stage(self.plans[known], False, layout=layout, static=self.static, outliers=outliers)

        changing = causal
        if automatic and not causal and known not in self.plans:
            found = find_changes(series, 0.01)
            changing, self.cuts = found.p_value <= 0.01, found.rows if request.jumps else self.cuts
        segments = series.runs + np.searchsorted(self.cuts, np.arange(len(values)), "right")
        smoother = Smoother(series.weights, segments, causal, known)
        fast = automatic and request.fast_variances
        outliers = self._outliers(series, layout, known, options.robust)
        layers = standardize_locally(
            replace(series, runs=segments), outliers, smoother, options.prewhiten, options.robust, fast
        )
        timed = self.clock.is_irregular(known) if automatic else request.timed
        rows = Rows(layers, self._clock(timed)[: len(values)], series.runs, known, request.smoothing)
        if known not in self.plans:
            planner = Planner(family, rows, options, changing)
            self.plans[known] = (
                planner.choose() if request.bandwidth is None else planner.at_bandwidth(request.bandwidth)
            )
        plan = self.plans[known]
        if plan.recipe is None:
            return self._tuned_stage(known)
        scales = layers.scales if plan.windowing.scaled else None
        settings = {k: v for k, v in layers.settings.items() if scales is not None or "variance_half" not in k}
        track, rank = rows.track(plan.windowing), layers.known.rank
        return Stage(plan, timed, track, layout, layers.means, scales, None, settings, layers.outliers, rank)

    def outliers(self, stage: Stage, row: int) -> dict[str, Any] | list[Any]:
        """Label the cells that the estimate at a row has set aside, as `Table.outliers` does."""
        if (found := stage.outliers) is None or stage.layout is None or not len(found.rows):
            return []
        if self.request.smoothing.causal:
            found = found[found.rows <= row]
        names = stage.layout.names(stage.layout.kept[found.columns]).to_flat_index()
        numbers, times = self.clock.numbers[found.rows], self.clock.labels[found.rows]
        return {"row": numbers, "time": times, "variable": names, "value": found.values} if len(times) else []

    def estimates(self, moments: Sequence[Moment]) -> Iterator[Any]:
        """Yield the fitted estimate at each moment. Neighbouring ones share their sums and start each other warm."""
        length = int(np.clip(_STRETCH_CELLS / self.layout.size**2, 2, 64))
        for _, group in groupby(moments, lambda moment: self._known(moment[0])):
            together = list(group)
            stage = self.stage(together[0][0])
            results: Iterable[tuple[Fit, Layout]] = starmap(Walk(self, stage).fit, together)
            if workers() > 1 and len(together) > length and stage.static is None:
                stretches = [together[start : start + length] for start in range(0, len(together), length)]
                results = chain.from_iterable(stream(stretch, stretches, self, stage))
            for (result, layout), moment in zip(results, together, strict=True):
                estimate = copy.copy(self.request.estimator)._adopt(result, layout)
                estimate._records["outliers"] = self.outliers(stage, moment[0])
                yield estimate
