"""The season of each row, and the time that has elapsed by it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.data.containers import is_time

_MONTHLY = 27  # days, the least step between rows that are months apart
_YEARLY, _DAILY = 350, 0.9  # likewise for years and days, allowing for short calendars and clock changes
_HALF_WINDOW = 16  # days on each side that share in a calendar day's mean, with weights falling linearly to zero


def _holds_years(index: pd.Index | None) -> bool:
    return index is not None and str(index.name).lower() in ("year", "yr")


def elapsed(index: pd.Index | None, order: Array, starts: Array) -> Array:
    """Return the time of each row: in months if rows are months apart, else in days, or without dates in rows."""
    result = np.empty(len(order))
    if index is None or not is_time(index):
        numbered = index is not None and _holds_years(index) and index.dtype.kind in "fiu"
        result[order] = np.asarray(index)[order] if numbered else np.arange(len(order))
        return result
    times = _dates(index[order])
    steps = _days_between(times)
    monthly = not isinstance(times, pd.TimedeltaIndex) and (steps[~starts[1:]] >= _MONTHLY).all()
    if monthly and np.ptp(np.asarray(times.day)) <= 31 - _MONTHLY:
        result[order] = 12 * np.asarray(times.year) + np.asarray(times.month)
    else:
        result[order] = np.r_[0, np.cumsum(steps)]
    return result


def _dates(times: Any) -> Any:
    if isinstance(times, pd.PeriodIndex):
        return times.to_timestamp()
    return pd.DatetimeIndex(times) if times.inferred_type in ("date", "datetime") else times


def _days_between(times: Any) -> Array:
    return np.asarray(pd.to_timedelta(np.diff(np.asarray(times))) / pd.Timedelta(days=1))


def seasons_of(
    index: pd.Index | None, period: int | None, order: Array, runs: Array, starts: Array
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return each row's season within its run, as indicators, and the weights with which seasons share a mean."""
    n, daily = len(order), False
    if period is not None:
        season = (np.arange(n) - np.flatnonzero(starts)[runs]) % period
    elif index is not None and is_time(index) and not isinstance(index, pd.TimedeltaIndex):
        season, daily = _calendar_seasons(index[order], starts)
    elif _holds_years(index):
        season = np.zeros(n, int)
    else:
        raise ValueError("Anomalies need dates. For rows without them, give the period: the number of rows in a cycle.")
    length = 365 if daily else 1
    cycles = np.unique(np.column_stack([runs, season // length]), axis=0, return_inverse=True)[1].ravel()
    season = cycles * length + season % length
    if not daily and np.median(np.bincount(season)[season]) < 2:
        raise ValueError("Anomalies need two whole cycles (years) in each run; with fewer, they would be zero.")
    distance = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    window = np.maximum(0, 1 - np.minimum(distance, length - distance) / _HALF_WINDOW)
    sharing = sparse.csr_array(sparse.kron(sparse.eye_array(cycles.max() + 1), sparse.csr_array(window), "csr"))
    return sparse.csr_array((np.ones(n), (order, season)), shape=(n, sharing.shape[0])), sharing


def _calendar_seasons(times: Any, starts: Array) -> tuple[Array, bool]:
    """Return the season of ordered times, and whether it counts the days of a year (one year for each hour)."""
    times = _dates(times)
    steps = _days_between(times)[~starts[1:]]
    step = np.median(steps) if len(steps) else np.inf
    if step >= _YEARLY:
        return np.zeros(len(times), int), False
    if step >= _MONTHLY:
        return np.asarray(times.month), False
    # 29 February counts as the 28th, so that the later days of a leap year keep their places.
    first_days = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30])
    month, day = np.asarray(times.month), np.asarray(times.day)
    days = first_days[month - 1] + np.where(month == 2, np.minimum(day, 28), day) - 1
    return days + (365 * np.asarray(times.hour) if step < _DAILY else 0), True
