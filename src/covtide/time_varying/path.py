"""Making the estimates of a `TimeVarying`, one window after another."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, groupby, starmap
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint, stream, workers
from covtide.data.layout import Layout
from covtide.data.rounding import differ_beyond_rounding, resolution, varies
from covtide.families.base import Estimate
from covtide.fitting.fit import Fit, factor_model
from covtide.moments.base import Moments
from covtide.selection.losses import is_general
from covtide.time_varying.kernels import KERNELS, Window
from covtide.time_varying.restoration import restored_window
from covtide.time_varying.running_sums import RunningSums
from covtide.time_varying.tracker import Tracker, TunedPeriod, layout_of
from covtide.time_varying.window_moments import WindowedSeries, WindowMoments

_CHUNK_CELLS = 2**22  # in the estimates that one worker makes at a time
TimePoint = tuple[int, float, float]  # a row, and how many rows and seconds after it


def estimates_at(tracker: Tracker, points: Sequence[TimePoint]) -> Iterator[Any]:
    """Yield the fitted estimate at each point. Neighbouring ones share running sums and warm starts."""
    length = int(np.clip(_CHUNK_CELLS / tracker.layout.size**2, 2, 64))
    for _, group in groupby(points, lambda point: tracker.n_tuning_rows(point[0])):
        together = list(group)
        period = tracker.period(together[0][0])
        results: Iterable[tuple[Fit, Layout]] = starmap(PathFitter(tracker, period).fit, together)
        if workers() > 1 and len(together) > length and period.static is None:
            chunks = [together[start : start + length] for start in range(0, len(together), length)]
            results = chain.from_iterable(stream(fit_chunk, chunks, tracker, period))
        for (result, layout), point in zip(results, together, strict=True):
            estimate = copy.copy(tracker.parameters.estimator)._adopt(result, layout)
            estimate._records["outliers"] = tracker.outliers(period, point[0])
            yield estimate


def fit_chunk(points: list[TimePoint], tracker: Tracker, period: TunedPeriod) -> list[tuple[Fit, Layout]]:
    return list(starmap(PathFitter(tracker, period).fit, points))


class PathFitter:
    """Fits the windows of one period in turn, carrying running sums and a warm start from each to the next."""

    def __init__(self, tracker: Tracker, period: TunedPeriod) -> None:
        self.tracker, self.period, windowed = tracker, period, period.windowed
        if windowed is not None:
            kernel = KERNELS[windowed.smoothing.kernel]
            self.running = RunningSums(windowed.values, windowed.timeline, kernel, windowed.smoothing.degree)
        self.layout, self.family = period.layout, period.tuning.recipe
        self.first = tracker.first_row()
        self.estimate: Estimate | None = None
        self.last: tuple[slice, Fit] | None = None  # of a window that does not depend on its centre

    def fit(self, row: int, rows_after: float, seconds_after: float) -> tuple[Fit, Layout]:
        checkpoint()
        period, windowed = self.period, self.period.windowed
        if period.static is not None and period.layout is not None:
            location = self.tracker.residuals.location(period.static.location, row, period.layout)
            settings = period.static.settings | {"bandwidth": np.inf}
            return replace(period.static, location=location, settings=settings), period.layout
        assert windowed is not None
        if windowed.smoothing.causal and (row < self.first or rows_after < 0):
            raise ValueError("A causal estimate needs at least 2 rows up to its time. Ask for a later one.")
        offset = seconds_after if period.in_seconds else rows_after
        window = windowed.window(row, windowed.timeline.times[row] + offset)
        if window.bandwidth < np.inf or self.last is None or self.last[0] != window.rows:
            result = self._estimate(windowed, row, window)
            self.last = (window.rows, result) if window.bandwidth == np.inf else None
        else:
            result = self.last[1]
        assert self.layout is not None

        matrix, location = result.matrix, result.location
        if period.scales is not None:
            matrix, location = matrix.scaled(period.scales[row]), location * period.scales[row]
        if period.means is not None:
            location = location + period.means[row]
        location = self.tracker.residuals.location(location, row, self.layout)
        settings = result.settings | {"bandwidth": period.span(window.bandwidth)}
        return replace(result, matrix=matrix, location=location, settings=settings), self.layout

    def _estimate(self, windowed: WindowedSeries, row: int, window: Window) -> Fit:
        """Return the estimate from a window, before its moving mean and variances are put back."""
        sums = None if windowed.stays_low_rank(window) else self.running(window)
        if sums is not None and (past := self.tracker.past_sums) is not None:
            age = (window.centre - windowed.timeline.times[0]) / windowed.smoothing.bandwidth
            sums = past.scaled(0.5**age).plus(sums)
        local = windowed.local(row, window, sums)
        moments, varying, period = local.moments, local.varying, self.period
        if period.layout is None:
            moments, varying = self._without_rounding(local, windowed.values[window.rows], window.weights)
            self._update_layout(varying, local.means, row)
        assert self.family is not None
        n_rows, ranking = period.tuning.n_rows, period.tuning.ranking
        recipe = self.family.for_share(local.n_rows / n_rows) if n_rows else self.family.by_formula(moments)
        estimate = self.estimate = recipe.estimate(moments, self.estimate)
        matrix, (fixed_by_user, modes) = estimate.matrix, self._restoration
        if not fixed_by_user:
            estimate = restored_window(recipe, estimate, moments, modes)
            matrix = estimate.matrix
            if windowed.series.n_regressors:
                matrix = matrix.scaled(np.full(matrix.size, windowed.series.residual_scale))
        model = factor_model(recipe, self.estimate.matrix, matrix)
        settings = {"method": recipe.name, **recipe.settings(), **estimate.details}
        variance_inflation = period.settings.get("memory", local.n_rows / moments.n_effective)
        n_effective = local.n_rows * windowed.effective_fraction(window, np.flatnonzero(varying), variance_inflation)
        return Fit(
            matrix,
            moments.location,
            recipe,
            n_effective,
            settings,
            ranking=ranking,
            rank=period.rank,
            factor_model=model,
        )

    @cached_property
    def _restoration(self) -> tuple[bool, bool]:
        """Whether the user asked for the textbook estimate, and whether the loss is one that wants modes restored."""
        parameters = self.tracker.parameters
        assert self.layout is not None
        family = parameters.estimator._family(self.layout)
        return family.fixed_by_user, is_general(parameters.options(family).loss_for(family))

    def _without_rounding(self, local: WindowMoments, rows: Array, weights: Array) -> tuple[Moments, Array]:
        """Return the moments of the variables that vary by more than rounding error in a window, and which do."""
        share, varying = resolution(rows), local.varying.copy()
        candidates = np.flatnonzero(varying & ~differ_beyond_rounding(rows[len(rows) // 2], rows[-1], share))
        if not len(candidates) or self.tracker.past_sums is not None:
            return local.moments, varying
        block = rows[:, candidates][weights != 0]
        varying[candidates] = varies(block, share) | (np.fmin.reduce(block) == np.fmax.reduce(block))
        kept = varying[local.varying]
        return local.moments if kept.all() or not kept.any() else local.moments.part(np.flatnonzero(kept)), varying

    def _update_layout(self, varying: Array, means: Array, row: int) -> None:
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
            self.family, self.estimate = self.tracker.parameters.estimator._family(self.layout), None
