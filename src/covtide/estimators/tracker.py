"""The machinery of `TimeVarying`: which rows may inform the settings at each time, and the estimates that follow."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, starmap
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint, stream, workers
from covtide.data.clock import Clock
from covtide.data.layout import Layout
from covtide.data.rounding import resolution, rows_to_vary, surely_differ, varies
from covtide.estimators.base import FamilyEstimator
from covtide.estimators.residuals import Residuals, regression, residuals
from covtide.families.base import Estimate, Family
from covtide.fitting.bandwidth import Plan, Planner
from covtide.fitting.changes import find_changes
from covtide.fitting.fit import Fit, Options, fit
from covtide.fitting.layers import head, peel
from covtide.fitting.track import Local, Track
from covtide.fitting.windows import Rows, Windowing
from covtide.moments.base import Moments
from covtide.moments.columns import read
from covtide.moments.kernels import KERNELS, Smoothing, Timeline, Window
from covtide.moments.running import RunningSums, Sums
from covtide.moments.series import Series
from covtide.preprocess.levels import Smoother
from covtide.preprocess.means import Design, Means

FIRST_TUNING = 32  # rows; before that, a formula sets each window's recipe
_STRETCH_CELLS = 2**22  # in the estimates that one worker makes at a time
Moment = tuple[int, float, float]  # a row, and how many rows and seconds after it


def layout_of(base: Layout, varying: Array, levels: Array) -> Layout:
    """Return the layout that keeps the `varying` variables. The others are at their `levels`, or NaN if unseen."""
    constant = np.flatnonzero(~varying & ~np.isnan(levels))
    unobserved = np.flatnonzero(~varying & np.isnan(levels))
    return replace(
        base, kept=np.flatnonzero(varying), constant=constant, levels=levels[constant], unobserved=unobserved
    )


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
        return self.estimator.options(family, None)  # type: ignore[arg-type]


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
        track = Track(self.residuals().series, timeline, replace(request.smoothing, bandwidth=bandwidth))
        return Stage(Plan(Windowing(bandwidth, "runs")), request.timed, track)

    def _tuned_stage(self, known: int) -> Stage:
        request, causal = self.request, self.request.smoothing.causal
        series = head(self.residuals().series, 1 << known.bit_length() if self.retunes else known)
        values = read(series.values)
        layout = layout_of(self.layout, varies(values[:known], resolution(values)), np.fmin.reduce(values[:known]))
        series = head(replace(series, values=values[:, layout.kept]), len(values))
        family = request.estimator.family(layout)
        options, automatic = request.options(family), request.bandwidth is None
        if known < FIRST_TUNING:  # too few rows to tell a change from chance
            self.plans[known] = Plan(Windowing())
        if known in self.plans and self.plans[known].recipe is None:
            self.static = self.static or fit(family, series, options)
            return Stage(self.plans[known], False, layout=layout, static=self.static)

        changing = causal
        if automatic and not causal and known not in self.plans:
            found = find_changes(series, 0.01)
            changing, self.cuts = found.p_value <= 0.01, found.rows if request.jumps else self.cuts
        segments = series.runs + np.searchsorted(self.cuts, np.arange(len(values)), "right")
        smoother = Smoother(series.weights, segments, causal, known)
        layers = peel(replace(series, runs=segments), smoother, options, automatic and request.fast_variances)
        timed = self.clock.is_irregular(known) if automatic else request.timed
        rows = Rows(layers, self._clock(timed)[: len(values)], series.runs, known, request.smoothing)
        if known not in self.plans:
            planner = Planner(family, rows, options.loss_for(family), changing)
            self.plans[known] = (
                planner.choose() if request.bandwidth is None else planner.at_bandwidth(request.bandwidth)
            )
        plan = self.plans[known]
        if plan.recipe is None:
            return self._tuned_stage(known)
        scales = layers.scales if plan.windowing.scaled else None
        settings = {k: v for k, v in layers.settings.items() if scales is not None or "variance_half" not in k}
        return Stage(plan, timed, rows.track(plan.windowing), layout, layers.means, scales, settings=settings)

    def estimates(self, moments: Sequence[Moment]) -> Iterator[Any]:
        """Yield the fitted estimate at each moment. Neighbouring ones share their sums and start each other warm."""
        length = int(np.clip(_STRETCH_CELLS / self.layout.size**2, 2, 64))
        for _, group in groupby(moments, lambda moment: self._known(moment[0])):
            together = list(group)
            stage = self.stage(together[0][0])
            results: Iterable[tuple[Fit, Layout]] = starmap(_Walk(self, stage).fit, together)
            if workers() > 1 and len(together) > length and stage.static is None:
                stretches = [together[start : start + length] for start in range(0, len(together), length)]
                results = chain.from_iterable(stream(_stretch, stretches, self, stage))
            for result, layout in results:
                yield copy.copy(self.request.estimator).adopt(result, layout)


def _stretch(moments: list[Moment], tracker: Tracker, stage: Stage) -> list[tuple[Fit, Layout]]:
    return list(starmap(_Walk(tracker, stage).fit, moments))


class _Walk:
    """One pass through a stage, and what it carries from each estimate to the next."""

    def __init__(self, tracker: Tracker, stage: Stage) -> None:
        self.tracker, self.stage, track = tracker, stage, stage.track
        if track is not None:
            kernel = KERNELS[track.smoothing.kernel]
            self.running = RunningSums(track.values, track.timeline, kernel, track.smoothing.degree)
        self.layout, self.family = stage.layout, stage.plan.recipe
        self.first = tracker.first_row()
        self.estimate: Estimate | None = None
        self.last: tuple[slice, Moments, Family] | None = None  # of a window that does not depend on its centre

    def fit(self, row: int, rows_after: float, seconds_after: float) -> tuple[Fit, Layout]:
        checkpoint()
        stage, track = self.stage, self.stage.track
        if stage.static is not None and stage.layout is not None:
            location = self.tracker.residuals().location(stage.static.location, row, stage.layout)
            settings = stage.static.settings | {"bandwidth": np.inf}
            return replace(stage.static, location=location, settings=settings), stage.layout
        assert track is not None
        if track.smoothing.causal and (row < self.first or rows_after < 0):
            raise ValueError("A causal estimate needs at least 2 rows up to its time. Ask for a later one.")
        window = track.window(row, track.timeline.clock[row] + (seconds_after if stage.timed else rows_after))
        if window.bandwidth < np.inf or self.last is None or self.last[0] != window.rows:
            moments, recipe = self._estimate(track, row, window)
            self.last = (window.rows, moments, recipe) if window.bandwidth == np.inf else None
        else:
            _, moments, recipe = self.last
        assert self.estimate is not None and self.layout is not None

        matrix, location = self.estimate.matrix, moments.location
        if stage.scales is not None:
            matrix, location = matrix.scaled(stage.scales[row]), location * stage.scales[row]
        if stage.means is not None:
            location = location + stage.means[row]
        location = self.tracker.residuals().location(location, row, self.layout)
        settings = {"method": recipe.name, **recipe.settings(), **self.estimate.details}
        settings["bandwidth"] = stage.span(window.bandwidth)
        n_effective = moments.n_rows / stage.settings.get("memory", moments.memory)
        return Fit(matrix, location, recipe, n_effective, settings, ranking=stage.plan.ranking), self.layout

    def _estimate(self, track: Track, row: int, window: Window) -> tuple[Moments, Family]:
        sums = None if track.as_rows(window) else self.running(window)
        if sums is not None and (past := self.tracker.past) is not None:
            age = (window.centre - track.timeline.clock[0]) / track.smoothing.bandwidth
            sums = past.faded(0.5**age).plus(sums)
        local = track.local(row, window, sums)
        moments = local.moments
        if self.stage.layout is None:
            moments, varying = self._without_rounding(local, track.values[window.rows], window.weights)
            self._follow(varying, local.means, row)
        assert self.family is not None
        n_rows = self.stage.plan.n_rows
        recipe = self.family.for_share(moments.n_rows / n_rows) if n_rows else self.family.by_formula(moments)
        self.estimate = recipe.estimate(moments, self.estimate)
        return moments, recipe

    def _without_rounding(self, local: Local, rows: Array, weights: Array) -> tuple[Moments, Array]:
        """Return the moments of the variables that vary by more than rounding error in a window, and which do."""
        share, varying = resolution(rows), local.varying.copy()
        doubtful = np.flatnonzero(varying & ~surely_differ(rows[len(rows) // 2], rows[-1], share))
        if not len(doubtful) or self.tracker.past is not None:
            return local.moments, varying
        block = rows[:, doubtful][weights != 0]
        varying[doubtful] = varies(block, share) | (np.fmin.reduce(block) == np.fmax.reduce(block))
        kept = varying[local.varying]
        return local.moments if kept.all() or not kept.any() else local.moments.part(np.flatnonzero(kept)), varying

    def _follow(self, varying: Array, means: Array, row: int) -> None:
        """Keep just the variables that vary in this window."""
        if not varying.any():
            raise ValueError(
                f"Every variable is constant or missing in the window at {self.tracker.clock.labels[row]}. "
                "Use a longer bandwidth."
            )
        if self.layout is not None and varying.all() and len(self.layout.kept) == len(varying):
            return
        previous, self.layout = self.layout, layout_of(self.tracker.layout, varying, means)
        if previous is None or not np.array_equal(previous.kept, self.layout.kept):
            self.family, self.estimate = self.tracker.request.estimator.family(self.layout), None
