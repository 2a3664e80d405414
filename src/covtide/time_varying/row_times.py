"""When each row was observed, and which row a user's time or row number means."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import is_time
from covtide.data.rows import row_order
from covtide.data.table import Table

_IRREGULAR = 0.8  # coefficient of variation of the steps: about 0.57 for business days, and 1 for Poisson times


def as_times(index: pd.Index | None) -> pd.Index | None:
    """Return the index if it holds times, in a form that can be subtracted."""
    if index is None or not is_time(index):
        return None
    return pd.DatetimeIndex(index) if index.inferred_type in ("date", "datetime") else index


def _instants(times: Any) -> Any:
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex | pd.Period) else times


@dataclass(frozen=True, eq=False)
class RowTimes:
    """For each row of a series: its row `number` as users count, its `position` in time order, and any `index` label.

    Positions count rows that were set aside too, and `count` is the number of all rows. With times and no groups,
    row numbers follow time order, so shuffling a frame changes nothing.
    """

    numbers: Array
    positions: Array
    runs: Array
    count: int
    index: pd.Index | None = None

    @classmethod
    def of(cls, groups: Any, table: Table) -> "RowTimes":
        count = table.source.count
        order, runs = row_order(table.source.index, groups, count, table.series.independent)
        positions = np.flatnonzero(np.isin(order, table.order))
        runs = np.unique(runs[positions], return_inverse=True)[1]
        return cls(positions if groups is None else table.order, positions, runs, count, as_times(table.index))

    @property
    def labels(self) -> pd.Index:
        """The times, or else the row numbers."""
        return pd.Index(self.numbers, name="row") if self.index is None else self.index

    def seconds(self, times: pd.Index | None = None) -> Array:
        """Return the seconds from the first row to each row, or to other times."""
        if self.index is None:
            raise ValueError("A bandwidth that is a time span needs X to have a time index. Give it in rows instead.")
        elapsed = _instants(self.index if times is None else times) - _instants(self.index[0])
        return np.asarray(pd.TimedeltaIndex(elapsed).total_seconds())

    def is_irregular(self, known: int) -> bool:
        """Whether the first rows are so unevenly spaced that counting them says little about time."""
        if self.index is None:
            return False
        steps = np.diff(self.seconds()[:known])[np.diff(self.runs[:known]) == 0]
        return len(steps) > 0 and steps.min() > 0 and steps.std() > _IRREGULAR * steps.mean()

    def locate(self, t: Any) -> tuple[int, float, float]:
        """Return the last row at or before a row number or time, and how many rows and seconds t lies after it."""
        if isinstance(t, Real) and not isinstance(t, np.timedelta64):
            if not (isinstance(t, Integral) or float(t).is_integer()) or not -self.count <= float(t) < self.count:
                raise ValueError(f"t must be a time or a whole row number below {self.count}; got {t!r}.")
            number = int(t) % self.count  # type: ignore[call-overload]
            if 0 <= (row := number - self.numbers[0]) < len(self.numbers) and self.numbers[row] == number:
                return int(row), 0, 0
            row = int(np.argmax(np.where(self.numbers <= number, self.numbers, -1)))
            return row, number - self.numbers[row], 0
        if self.index is None:
            raise ValueError(f"X had no time index, so t must be a row number; got {t!r}.")
        seconds = self.seconds()
        after = self.seconds(self._parse(t))[0] - seconds
        goes_on = np.r_[(np.diff(self.runs) == 0) & (after[1:] < 0), False]
        rows = np.flatnonzero((after == 0) | ((after > 0) & goes_on))
        if not len(rows):
            raise ValueError(
                f"{t} lies outside the fitted times, {self.index.min()} to {self.index.max()}, or between their "
                "groups. For what follows the last row, call forecast()."
            )
        if self.runs[rows[0]] != self.runs[rows[-1]]:
            raise ValueError(f"Several groups cover the time {t}. Give a row number instead.")
        return int(rows[-1]), 0, float(after[rows[-1]])

    def _parse(self, t: Any) -> pd.Index:
        index = self.index
        assert index is not None
        if isinstance(index, pd.TimedeltaIndex):
            return pd.TimedeltaIndex([t])
        if not isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):  # another calendar
            if isinstance(t, str):
                return index[np.atleast_1d(np.arange(len(index))[index.get_loc(t)])[:1]]
            return type(index)([t])
        times, zone = pd.DatetimeIndex([_instants(t)]), getattr(index, "tz", None)
        return times.tz_localize(zone) if times.tz is None or zone is None else times

    def followed_by(self, index: pd.Index | None, count: int) -> tuple["RowTimes", Array]:
        """Return these times with `count` more rows in its last run, and the order in time of those rows."""
        order, times = row_order(index, None, count, False)[0], self.index
        if times is not None:
            if (later := as_times(index)) is None:
                raise ValueError("The earlier rows had a time index, so the new ones need one too.")
            if len(times) and later[order[0]] <= times[-1]:
                raise ValueError(f"New rows must come after the last time, {times[-1]}; got {later[order[0]]}.")
            if getattr(times, "tz", None) and getattr(later, "tz", None):
                later = later.tz_convert(times.tz)  # two zones, or two classes of zone, would join as objects
            times = times.append(later[order])
        new = self.count + np.arange(count)
        runs = np.r_[self.runs, np.full(count, self.runs[-1] if len(self.runs) else 0)]
        numbers, positions = np.r_[self.numbers, new], np.r_[self.positions, new]
        return RowTimes(numbers, positions, runs, self.count + count, times), order

    def without_first(self, count: int) -> "RowTimes":
        index = None if self.index is None else self.index[count:].copy(deep=True)
        kept = {name: getattr(self, name)[count:].copy() for name in ("numbers", "positions", "runs")}
        return replace(self, **kept, index=index)
