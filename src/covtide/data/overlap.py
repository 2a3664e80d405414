"""Refusing series that are observed in alternate rows, because their times were stamped in different ways."""

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.layout import Layout
from covtide.moments.columns import Columns, blocks, read, sample

_MOST_TRIED = 20  # series that are compared with the typical one
_FEWEST_SHARED = 5  # rows that two series would share by chance, before sharing none means anything
_ALTERNATIONS = 1.5  # switches for each value of the rarer series: 2 if they alternate, 1 if they fall at random


def refuse_interleaved(values: Columns, layout: Layout, index: pd.Index | None) -> None:
    """Raise an error if two series cover the same period in alternate rows, and never share one.

    Series that cover different periods pass. So do those that other series link, as with stations that are read on
    different days, unless only the time of day keeps them apart.
    """
    tried = np.arange(values.shape[1])[sample(values.shape, _MOST_TRIED)]
    seen = ~np.isnan(read(values, tried))
    typical = np.argsort(seen.sum(axis=0))[(len(tried) - 1) // 2]
    first, own = tried[typical], seen[:, typical]
    if len(own) - own.sum() < _FEWEST_SHARED:
        return
    counts = _counts(values, own)
    apart = np.flatnonzero(counts[0] == 0)
    for second in apart[np.argsort(-counts[1, apart], kind="stable")[:_MOST_TRIED]]:
        other = ~np.isnan(read(values, np.array([second]))[:, 0])
        if (rows := _alternation(own, other)) is None:
            continue
        if _same_days(index, own, other) or not (counts[0] * _counts(values, other)[0]).any():
            a, b = layout.names(layout.kept[[first, second]]).tolist()
            examples = rows[own[rows]][:2], rows[other[rows]][:2]
            at_a, at_b = (", ".join(map(str, each if index is None else index[each])) for each in examples)
            raise ValueError(
                f"{a!r} and {b!r} are never observed in the same row, so their covariance is unknown: {a!r} is at "
                f"{at_a}, ... and {b!r} at {at_b}, ... Put the series on the same times before joining them: for "
                "daily data from several time zones, index each by its local date."
            )


def _counts(values: Columns, rows: Array) -> Array:
    """Return the number of observed cells of each column in some rows, and in the others."""
    sides = np.array([rows, ~rows], dtype=np.float32)
    return np.hstack([sides @ ~np.isnan(read(values, part)) for part in blocks(values.shape)])


def _alternation(first: Array, second: Array) -> Array | None:
    """Return the rows of the period that two series both cover, if they alternate in it."""
    (a, *_, end_a), (b, *_, end_b) = (np.flatnonzero(seen)[[0, -1]] for seen in (first, second))
    rows = np.arange(max(a, b), min(end_a, end_b) + 1)
    counts = np.count_nonzero(first[rows]), np.count_nonzero(second[rows])
    if not len(rows) or counts[0] * counts[1] < _FEWEST_SHARED * len(rows):
        return None
    turns = np.count_nonzero(np.diff(first[rows][(first | second)[rows]]))
    return rows if turns >= _ALTERNATIONS * min(counts) else None


def _same_days(index: pd.Index | None, first: Array, second: Array) -> bool:
    """Say whether two series have at most one value a day, and mostly on the same days."""
    if not isinstance(index, pd.DatetimeIndex):
        return False
    days = [index[seen].tz_localize(None).normalize() for seen in (first, second)]
    shared = len(days[0].intersection(days[1]))
    return all(each.is_unique for each in days) and 2 * shared > min(map(len, days))
