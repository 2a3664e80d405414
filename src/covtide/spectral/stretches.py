"""Laying rows out evenly in time, and finding the stretches that a Fourier transform may span."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.calendars import elapsed
from covtide.data.containers import is_time
from covtide.dynamics.spacing import row_positions

_LONGEST_BRIDGED = 3  # missing values in a row; a straight line over more would lose the faster bands
_MOST_BRIDGED = 0.05  # of the cells, without a warning: coherence falls by up to about their share
_JUMP_IN_DATES, _JUMP_IN_NUMBERS = 7.5, 1.5  # usual steps that end a run; dates may skip weekends and holidays


@dataclass(frozen=True, eq=False)
class Stretches:
    """Evenly spaced `rows`, NaN in any long gap, and the `runs` within which they are neighbours."""

    rows: Array
    runs: Array

    def bounds(self, usable: Array) -> Array:
        """Return the start and stop of each unbroken stretch of `usable` rows, as an array of shape (k, 2)."""
        starts = np.flatnonzero(np.r_[True, (usable[1:] != usable[:-1]) | (np.diff(self.runs) != 0)])
        return np.c_[starts, np.r_[starts[1:], len(usable)]][usable[starts]]


def _runs_between_jumps(index: pd.Index | None, runs: Array) -> Array:
    """Start a new run wherever the labels of the rows show that some were taken out."""
    starts = np.diff(runs, prepend=-1) != 0
    if index is None or starts.all() or not (is_time(index) or index.dtype.kind in "fiu"):
        return runs
    times = elapsed(index, np.arange(len(runs)), starts) if is_time(index) else index.to_numpy(float)
    steps, jump = np.diff(times), _JUMP_IN_DATES if is_time(index) else _JUMP_IN_NUMBERS
    if not (steps[~starts[1:]] > 0).all():  # such numbers are not times
        return runs
    return np.cumsum(starts | np.r_[False, steps > jump * np.median(steps[~starts[1:]])])


def _bridge(rows: Array, runs: Array) -> int:
    """Draw straight lines across short gaps, in place. Return the number of cells that were filled."""
    count = 0
    for column in np.flatnonzero(np.isnan(rows).any(axis=0)):
        values = rows[:, column]
        seen, missing = np.flatnonzero(~np.isnan(values)), np.flatnonzero(np.isnan(values))
        if len(seen):
            missing = missing[(missing > seen[0]) & (missing < seen[-1])]
            following = np.searchsorted(seen, missing)
            before, after = seen[following - 1], seen[following]
            short = missing[(after - before <= _LONGEST_BRIDGED + 1) & (runs[before] == runs[after])]
            values[short], count = np.interp(short, seen, values[seen]), count + len(short)
    return count


def stretches_of(rows: Array, index: pd.Index | None, runs: Array) -> Stretches:
    """Lay out rows that are in order of run and time, and bridge their short gaps."""
    runs = _runs_between_jumps(index, runs)
    places = row_positions(index if is_time(index) else None, runs, "Spectra")
    if places[-1] < len(rows) and not np.isnan(rows).any():
        return Stretches(rows, runs)
    even = np.full((places[-1] + 1, rows.shape[1]), np.nan, order="F")
    even[places], runs = rows, runs[np.searchsorted(places, np.arange(len(even)), "right") - 1]
    if (share := _bridge(even, runs) / even.size) > _MOST_BRIDGED:
        warnings.warn(
            f"{share:.0%} of the values lie in short gaps, which were bridged by straight lines. "
            "That weakens coherence, and the power of fast bands.",
            stacklevel=4,
        )
    return Stretches(even, runs)
