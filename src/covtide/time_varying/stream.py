"""Adding rows to a tracker, and letting go of those that a forecast no longer needs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import unpack
from covtide.data.layout import Layout
from covtide.data.rounding import resolution, varies
from covtide.moments.columns import read
from covtide.moments.series import Series
from covtide.time_varying.clock import Clock, as_times
from covtide.time_varying.running_sums import Sums
from covtide.time_varying.tracker import Request, Tracker
from covtide.time_varying.walk import layout_of
from covtide.time_varying.window_moments import MEMORY_ROWS


def blank_layout(X: Any) -> Layout:
    """Return the layout of a stream's first rows, with every variable kept, since any may vary later."""
    source = unpack(X)
    size, grid = source.values.shape[1], source.grid
    if grid is not None:
        grid = replace(grid, cells=np.flatnonzero(~np.isnan(read(source.values)).all(axis=0)))
        size = len(grid.cells)
    nothing = np.zeros(0, dtype=int)
    return Layout(size, np.arange(size), nothing, np.zeros(0), nothing, source.columns, grid)


def blank(request: Request, layout: Layout, index: pd.Index | None) -> Tracker:
    """Return a tracker that has seen no rows."""
    inner, nothing = request.estimator, np.zeros(0, dtype=int)
    series = Series(np.zeros((0, layout.size)), np.zeros(0), nothing, inner.independent, inner.assume_centered)
    clock = Clock(nothing, nothing, nothing, 0, None if (times := as_times(index)) is None else times[:0])
    unseen = layout_of(layout, np.zeros(layout.size, bool), np.full(layout.size, np.nan))
    return Tracker(request, series, clock, unseen, retunes=request.smoothing.causal)


def _widened(layout: Layout, rows: Array) -> Layout:
    """Return the layout for these rows and any that were let go."""
    levels = np.full(layout.size, np.nan)
    levels[layout.constant] = layout.levels
    if len(layout.kept) == layout.size:
        return layout
    low, varying = np.fmin(levels, np.fmin.reduce(rows)), varies(np.vstack([levels, rows]), resolution(rows))
    varying[layout.kept] = True
    return layout_of(layout, varying, low)


def extended(tracker: Tracker, rows: Array, index: pd.Index | None, confounds: Array) -> Tracker:
    """Return a tracker with more rows in its last run. Plans survive only where later rows cannot change them."""
    clock, order = tracker.clock.followed_by(index, len(rows))
    old = tracker.series
    lacking = np.isnan(confounds).any(axis=1, keepdims=True)
    rows, confounds = np.where(lacking, np.nan, rows), np.where(lacking, 0, confounds)[order]
    values, weights = np.concatenate([read(old.values), rows[order]]), np.r_[old.weights, np.ones(len(rows))]
    series = replace(
        old, values=values, weights=weights, runs=clock.runs, gappy=old.gappy or bool(np.isnan(rows).any())
    )
    plans = dict(tracker.plans) if tracker.retunes else {}
    grown = Tracker(tracker.request, series, clock, _widened(tracker.layout, values), tracker.retunes, plans=plans)
    grown.past, grown.whole = tracker.past, tracker.whole
    if confounds.size:  # their regression needs every row
        grown.confounds = confounds if tracker.confounds is None else np.concatenate([tracker.confounds, confounds])
        return grown
    return _trimmed(grown) if tracker.request.plain and len(values) > MEMORY_ROWS else grown


def _trimmed(tracker: Tracker) -> Tracker:
    """Drop the rows before the last window. Where old rows only fade, they go into one sum instead."""
    series, last = tracker.series, tracker.series.shape[0] - 1
    track = tracker.stage(last).track
    assert track is not None
    timeline, smoothing = track.timeline, replace(track.smoothing, causal=True)
    window = timeline.window(smoothing, last)
    first, past = max(0, min(window.rows.start, last + 1 - MEMORY_ROWS)), None
    start, values = timeline.segment(last).start, read(series.values)
    if smoothing.memoryless and not track.as_rows(window) and start < last + 1 - MEMORY_ROWS:
        first = last + 1 - MEMORY_ROWS
        fading = 0.5 ** ((timeline.clock[first] - timeline.clock[start:first]) / smoothing.bandwidth)
        past = Sums.of(values[start:first], fading * series.weights[start:first])
        if tracker.past is not None:
            past = tracker.past.faded(fading[0]).plus(past)
    clock = tracker.clock.without_first(first)
    series = replace(series, values=values[first:].copy(), weights=series.weights[first:].copy(), runs=clock.runs)
    return replace(tracker, series=series, clock=clock, past=past, whole=tracker.whole and not first)
