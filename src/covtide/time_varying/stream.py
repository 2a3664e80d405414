"""Adding rows to a tracker, and dropping those that a forecast no longer needs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import unpack
from covtide.data.layout import Layout
from covtide.data.rounding import resolution, varies
from covtide.data.scanning import full_layout
from covtide.data.vectors import listed
from covtide.moments.columns import read
from covtide.moments.series import Series
from covtide.time_varying.row_times import RowTimes, as_times
from covtide.time_varying.running_sums import Sums
from covtide.time_varying.tracker import Parameters, Tracker, layout_of
from covtide.time_varying.window_moments import AUTOCORRELATION_ROWS


def initial_layout(X: Any) -> Layout:
    """Return the layout of a stream's first rows, with every variable kept, since any may vary later."""
    source = unpack(X)
    if source.grid is not None:
        cells = np.flatnonzero(~np.isnan(values := read(source.values)).all(axis=0))
        source = replace(source, values=values[:0, cells], grid=replace(source.grid, cells=cells))
    return full_layout(source)


def empty_tracker(parameters: Parameters, layout: Layout, index: pd.Index | None) -> Tracker:
    """Return a tracker that has seen no rows."""
    inner, nothing = parameters.estimator, np.zeros(0, dtype=int)
    series = Series(np.zeros((0, layout.size)), np.zeros(0), nothing, inner.independent, inner.assume_centered)
    clock = RowTimes(nothing, nothing, nothing, 0, None if (times := as_times(index)) is None else times[:0])
    unseen = layout_of(layout, np.zeros(layout.size, bool), np.full(layout.size, np.nan))
    return Tracker(parameters, series, clock, unseen, retunes=parameters.smoothing.causal)


def following(tracker: Tracker, X: Any) -> tuple[Tracker, Any]:
    """Return a tracker and later rows that both have the variables of either, missing where they had none.

    Only named columns can be followed. New ones go at the end, so that the others keep their positions.
    """
    layout = tracker.layout
    source = unpack(X, None if layout.grid is None else layout.grid.time)
    known, given = layout.columns, source.columns
    if known is None or given is None or given.equals(known) or not (known.is_unique and given.is_unique):
        return replace(tracker, absent=()), X
    if not given.isin(known).any():
        raise ValueError(f"X has none of the fit's variables: it has {listed(given)}, and the fit {listed(known)}.")
    columns = known.append(given[~given.isin(known)])
    if count := len(columns) - layout.size:
        unobserved = np.r_[layout.unobserved, layout.size : len(columns)]
        values = np.pad(read(tracker.series.values), ((0, 0), (0, count)), constant_values=np.nan)
        tracker = replace(
            tracker,
            layout=replace(layout, size=len(columns), columns=columns, unobserved=unobserved),
            series=replace(tracker.series, values=values, gappy=True),
            past_sums=tracker.past_sums and tracker.past_sums.widened(count),
        )
    rows = pd.DataFrame(read(source.values), source.index, given).reindex(columns=columns)
    return replace(tracker, absent=tuple(np.flatnonzero(~columns.isin(given)).tolist())), rows


def _updated_layout(layout: Layout, rows: Array) -> Layout:
    """Return the layout for these rows and any that were dropped."""
    levels = np.full(layout.size, np.nan)
    levels[layout.constant] = layout.levels
    if len(layout.kept) == layout.size:
        return layout
    low, varying = np.fmin(levels, np.fmin.reduce(rows)), varies(np.vstack([levels, rows]), resolution(rows))
    varying[layout.kept] = True
    return layout_of(layout, varying, low)


def extended(tracker: Tracker, rows: Array, index: pd.Index | None, confounds: Array) -> Tracker:
    """Return a tracker with more rows in its last run. Tunings are kept only where later rows cannot change them."""
    clock, order = tracker.clock.followed_by(index, len(rows))
    old = tracker.series
    lacking = np.isnan(confounds).any(axis=1, keepdims=True)
    rows, confounds = np.where(lacking, np.nan, rows), np.where(lacking, 0, confounds)[order]
    values, weights = np.concatenate([read(old.values), rows[order]]), np.r_[old.weights, np.ones(len(rows))]
    gappy = old.gappy or bool(np.isnan(rows).any())
    series = replace(old, values=values, weights=weights, runs=clock.runs, gappy=gappy)
    grown = replace(tracker, series=series, clock=clock, layout=_updated_layout(tracker.layout, values), static=None)
    grown.tunings, grown.change_points = dict(tracker.tunings) if tracker.retunes else {}, tracker.change_points[:0]
    if confounds.size:  # their regression needs every row
        grown.confounds = confounds if tracker.confounds is None else np.concatenate([tracker.confounds, confounds])
        return grown
    return _trimmed(grown) if tracker.parameters.all_fixed and len(values) > AUTOCORRELATION_ROWS else grown


def _trimmed(tracker: Tracker) -> Tracker:
    """Drop the rows before the last window. Under exponential or equal weights, they go into one sum instead."""
    series, last = tracker.series, tracker.last
    windowed = tracker.period(last).windowed
    assert windowed is not None
    timeline, smoothing = windowed.timeline, replace(windowed.smoothing, causal=True)
    window = timeline.window(smoothing, last)
    first, past_sums = max(0, min(window.rows.start, last + 1 - AUTOCORRELATION_ROWS)), None
    start, values = timeline.segment(last).start, read(series.values)
    if smoothing.memoryless and not windowed.stays_low_rank(window) and start < last + 1 - AUTOCORRELATION_ROWS:
        first = last + 1 - AUTOCORRELATION_ROWS
        decay = 0.5 ** ((timeline.times[first] - timeline.times[start:first]) / smoothing.bandwidth)
        past_sums = Sums.of(values[start:first], decay * series.weights[start:first])
        if tracker.past_sums is not None:
            past_sums = tracker.past_sums.scaled(decay[0]).plus(past_sums)
    clock = tracker.clock.without_first(first)
    series = replace(series, values=values[first:].copy(), weights=series.weights[first:].copy(), runs=clock.runs)
    has_all_rows = tracker.has_all_rows and not first
    return replace(tracker, series=series, clock=clock, past_sums=past_sums, has_all_rows=has_all_rows)
