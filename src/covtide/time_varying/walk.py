"""Making the estimates of a `TimeVarying`, one window after another."""

from dataclasses import replace
from functools import cached_property
from itertools import starmap
from typing import TYPE_CHECKING

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.data.layout import Layout
from covtide.data.rounding import resolution, surely_differ, varies
from covtide.families.base import Estimate
from covtide.fitting.fit import Fit
from covtide.moments.base import Moments
from covtide.selection.losses import is_general
from covtide.time_varying.finishing import finished
from covtide.time_varying.kernels import KERNELS, Window
from covtide.time_varying.running_sums import RunningSums
from covtide.time_varying.window_moments import Local, Track

if TYPE_CHECKING:
    from covtide.time_varying.tracker import Stage, Tracker

Moment = tuple[int, float, float]  # a row, and how many rows and seconds after it


def layout_of(base: Layout, varying: Array, levels: Array) -> Layout:
    """Return the layout that keeps the `varying` variables. The others are at their `levels`, or NaN if unseen."""
    constant = np.flatnonzero(~varying & ~np.isnan(levels))
    unobserved = np.flatnonzero(~varying & np.isnan(levels))
    return replace(
        base, kept=np.flatnonzero(varying), constant=constant, levels=levels[constant], unobserved=unobserved
    )


def stretch(moments: list[Moment], tracker: "Tracker", stage: "Stage") -> list[tuple[Fit, Layout]]:
    return list(starmap(Walk(tracker, stage).fit, moments))


class Walk:
    """One pass through a stage, and what it carries from each estimate to the next."""

    def __init__(self, tracker: "Tracker", stage: "Stage") -> None:
        self.tracker, self.stage, track = tracker, stage, stage.track
        if track is not None:
            kernel = KERNELS[track.smoothing.kernel]
            self.running = RunningSums(track.values, track.timeline, kernel, track.smoothing.degree)
        self.layout, self.family = stage.layout, stage.plan.recipe
        self.first = tracker.first_row()
        self.estimate: Estimate | None = None
        self.last: tuple[slice, Fit] | None = None  # of a window that does not depend on its centre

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
            result = self._estimate(track, row, window)
            self.last = (window.rows, result) if window.bandwidth == np.inf else None
        else:
            result = self.last[1]
        assert self.layout is not None

        matrix, location = result.matrix, result.location
        if stage.scales is not None:
            matrix, location = matrix.scaled(stage.scales[row]), location * stage.scales[row]
        if stage.means is not None:
            location = location + stage.means[row]
        location = self.tracker.residuals().location(location, row, self.layout)
        settings = result.settings | {"bandwidth": stage.span(window.bandwidth)}
        return replace(result, matrix=matrix, location=location, settings=settings), self.layout

    def _estimate(self, track: Track, row: int, window: Window) -> Fit:
        """Return the estimate from a window, before its moving mean and variances are put back."""
        sums = None if track.as_rows(window) else self.running(window)
        if sums is not None and (past := self.tracker.past) is not None:
            age = (window.centre - track.timeline.clock[0]) / track.smoothing.bandwidth
            sums = past.faded(0.5**age).plus(sums)
        local = track.local(row, window, sums)
        moments, varying, stage = local.moments, local.varying, self.stage
        if self.stage.layout is None:
            moments, varying = self._without_rounding(local, track.values[window.rows], window.weights)
            self._follow(varying, local.means, row)
        assert self.family is not None
        n_rows = self.stage.plan.n_rows
        recipe = self.family.for_share(local.n_rows / n_rows) if n_rows else self.family.by_formula(moments)
        estimate = self.estimate = recipe.estimate(moments, self.estimate)
        matrix, (given, modes) = estimate.matrix, self._wishes
        if not given:
            estimate = finished(recipe, estimate, moments, modes)
            matrix = estimate.matrix
            if track.series.n_regressors:
                matrix = matrix.scaled(np.full(matrix.size, track.series.residual_scale))
        settings = {"method": recipe.name, **recipe.settings(), **estimate.details}
        variance_inflation = stage.settings.get("memory", local.n_rows / moments.n_effective)
        n_effective = local.n_rows * track.effective_share(window, np.flatnonzero(varying), variance_inflation)
        ranking = stage.plan.ranking
        return Fit(matrix, moments.location, recipe, n_effective, settings, ranking=ranking, rank=stage.rank)

    @cached_property
    def _wishes(self) -> tuple[bool, bool]:
        """Whether the user asked for the textbook estimate, and whether the loss is one that wants modes restored."""
        request = self.tracker.request
        assert self.layout is not None
        family = request.estimator._family(self.layout)
        return family.fixed_by_user, is_general(request.options(family).loss_for(family))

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
            self.family, self.estimate = self.tracker.request.estimator._family(self.layout), None
