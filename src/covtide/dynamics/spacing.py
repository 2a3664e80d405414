"""Checking that rows are evenly spaced in time, and naming the times that follow them."""

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.calendars import elapsed
from covtide.time_varying.row_times import as_times

_JITTER = 0.2  # of a step; months, and days on which the clocks change, differ by less
_MOST_SKIPPED = 0.02  # of the steps may skip a single row, which then counts as missing
_MOST_HOLIDAYS, _LONGEST_HOLIDAY = 0.07, 7  # the share of steps and the days that markets close for; 0.036 in New York
_WEEK = 5  # the fewest days of a working week


def _working_days(times: pd.Index | None) -> list[bool] | None:
    """Return which weekdays have rows, if these are daily rows that skip the weekends."""
    if not isinstance(times, pd.DatetimeIndex) or not times.normalize().is_unique:
        return None
    days = np.bincount(times.day_of_week, minlength=7) > 0
    return days.tolist() if _WEEK <= days.sum() < 7 and np.median(np.diff(_dates(times)).astype(int)) == 1 else None


def _dates(times: pd.DatetimeIndex) -> Array:
    return times.tz_localize(None).to_numpy().astype("datetime64[D]")


def row_positions(index: pd.Index | None, runs: Array, subject: str = "Lags") -> Array:
    """Return the place of each ordered row in an evenly spaced table, which may have a few more rows.

    Working days count as consecutive, across weekends and holidays. Other uneven steps within a run are an error.
    """
    within, steps = np.diff(runs) == 0, np.ones(len(runs) - 1)
    if index is None or not within.any():
        return np.arange(len(runs))
    times = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else as_times(index)
    if times is not None and (week := _working_days(times.unique())):
        dates = _dates(times)
        steps[within] = np.busday_count(dates[:-1], dates[1:], week)[within]
        if np.mean(steps > 1) <= max(_MOST_HOLIDAYS, 2 / len(steps)):
            steps[steps <= _LONGEST_HOLIDAY] = 1
    else:
        spans = np.diff(elapsed(index, np.arange(len(runs)), np.r_[True, ~within]))[within]
        steps[within] = spans / np.quantile(spans, 0.5, method="lower")
    skips = abs(steps - 2) <= _JITTER
    uneven = (abs(steps - 1) > _JITTER) & ~(skips & (skips.mean() <= _MOST_SKIPPED))
    if uneven.any():
        at = int(np.argmax(uneven))
        raise ValueError(
            f"{subject} need evenly spaced times, but these are uneven: from {index[at]} to {index[at + 1]} is "
            f"{steps[at]:.3g} times the usual step, and {uneven.sum():,} step(s) differ in all. Resample or reindex "
            "the rows, with NaN where there is no value, or mark separate runs with groups."
        )
    return np.r_[0, np.cumsum(np.rint(steps))].astype(int)


def following(index: pd.Index | None, count: int) -> pd.Index:
    """Return the times after some evenly spaced ones, or else the steps from 1."""
    times, ahead = as_times(index), np.arange(1, count + 1)
    if not isinstance(times, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex) or len(times) < 3:
        return pd.Index(ahead, name="step")
    last = times[-1]
    if isinstance(times, pd.PeriodIndex):
        if times.freqstr == "D":  # perhaps working days
            return following(times.to_timestamp(), count).to_period("D")
        return pd.PeriodIndex([last + int(np.diff(times.asi8).min() * k) for k in ahead], name=times.name)
    step = (times[1:] - times[:-1]).median()
    if week := _working_days(times):
        step = pd.offsets.CustomBusinessDay(weekmask=week)
    elif isinstance(times, pd.DatetimeIndex):
        clock = times.tz_localize(None)  # days and months follow the clock, which may change between them
        if (months := int(np.diff(12 * times.year + times.month).min())) > 0:
            step = pd.offsets.MonthEnd(months) if times.is_month_end.all() else pd.DateOffset(months=months)
        elif step.days and (clock - clock.normalize()).nunique() == 1:
            step = pd.DateOffset(days=step.round("D").days)
    return pd.Index([last + step * int(k) for k in ahead], name=times.name)
