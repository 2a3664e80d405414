"""Finding every pair of points within a radius, in time linear in the points and the pairs.

Points are sorted into cells at least one radius wide, so that a point's neighbours lie in the cells around its own.
This writes the rows of a CSR matrix directly and in order, which a k-d tree's list of pairs would not.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.tasks import run_here

_AXES = 3  # cells divide at most this many axes; distances use all of them
_LANES = 16  # lists are padded to a multiple of this, so that their loops are wholly vectorised
_POINTS_A_TASK = 2**16


@dataclass(frozen=True, eq=False)
class Cells:
    """Occupied cell c has the key `keys[c]`, and holds the points `order[starts[c] : starts[c + 1]]`."""

    points: Array
    periods: Array
    radius: float
    order: Array
    keys: Array
    starts: Array
    counts: Array  # cells along each divided axis
    wraps: Array  # whether each divided axis is periodic
    capacity: int  # the most points that a cell and those around it can hold

    def sweep(self, indptr: Array, indices: Array, distances: Array) -> None:
        """Fill the rows that `indptr` delimits; or, if `indices` is empty, count each row into `indptr[1:]`."""
        cuts = np.unique(np.searchsorted(self.starts, np.r_[: len(self.order) : _POINTS_A_TASK, len(self.order)]))
        run_here(_sweep, pairwise(cuts), *vars(self).values(), indptr, indices, distances, label="Finding neighbours")


def sort_into_cells(points: Array, periods: Array, radius: float) -> Cells:
    """Divide points (d × p, within their periods, which are infinite on open axes) for a search of this radius."""
    lows = np.where(np.isfinite(periods), 0, points.min(axis=1))
    extents = np.where(np.isfinite(periods), periods, points.max(axis=1) - lows)
    # The axis along which the numbering moves most slowly comes first, so that the cells follow the numbering.
    axes = np.argsort(-extents, kind="stable")[:_AXES]
    axes = axes[np.argsort(np.abs(np.diff(points[axes, :4096])).sum(axis=1), kind="stable")]
    most = 2.0 ** min(60 // len(axes), 30)
    counts = np.clip(extents[axes] // max(radius * (1 + 1e-6), 1e-300), 1, most).astype(np.int64)
    keys = _keys(points, axes, lows[axes], counts / np.maximum(extents[axes], 1e-300), counts)
    order = np.argsort(keys)
    keys = keys[order]
    starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])
    capacity = min(len(order), 3 ** len(axes) * int(np.diff(starts).max()))
    return Cells(
        points, periods, radius, order, keys[starts[:-1]], starts, counts, np.isfinite(periods[axes]), capacity
    )


@kernel
def _keys(points: Array, axes: Array, lows: Array, rates: Array, counts: Array) -> Array:
    keys = np.zeros(points.shape[1], np.int64)
    for a in range(len(axes)):
        along = points[axes[a]]
        for i in range(len(keys)):
            keys[i] = keys[i] * counts[a] + min(int((along[i] - lows[a]) * rates[a]), counts[a] - 1)
    return keys


@kernel
def _surrounding(key: int, counts: Array, wraps: Array, around: Array) -> int:
    """Write the keys of a cell and of those next to it into `around`, each once, and return their number."""
    around[0], found, stride = key, 1, 1
    for a in range(len(counts) - 1, -1, -1):
        here, before = key // stride % counts[a], found
        for step in (-1, 1):
            there = (here + step) % counts[a] if wraps[a] and counts[a] > 2 else here + step
            if 0 <= there < counts[a]:
                for k in range(before):
                    around[found] = around[k] + (there - here) * stride
                    found += 1
        stride *= counts[a]
    return found


@kernel
def _sort(values: Array, count: int, spare: Array) -> None:
    """Sort the first `count` distinct values. Counting smaller ones has no branches, and wins on short lists."""
    if count > 400:
        values[:count].sort()
        return
    padded = count + -count % _LANES
    for k in range(padded):
        spare[k] = values[k] if k < count else 2**31 - 1
    for k in range(count):
        value, rank = spare[k], 0
        for other in range(padded):
            rank += spare[other] < value
        values[rank] = value


@kernel
def _sweep(
    span: tuple[int, int],
    points: Array,
    periods: Array,
    radius: float,
    order: Array,
    keys: Array,
    starts: Array,
    counts: Array,
    wraps: Array,
    capacity: int,
    indptr: Array,
    indices: Array,
    distances: Array,
) -> None:
    around, cells = np.empty(3**_AXES, np.int64), np.zeros(3**_AXES, np.int64)
    members, found = np.empty(capacity + _LANES, np.int32), np.empty(capacity + _LANES, np.int32)
    others, squares = np.empty((len(periods), capacity + _LANES)), np.empty(capacity + _LANES)
    limit = radius * radius
    for cell in range(span[0], span[1]):
        count = 0
        for k in range(_surrounding(keys[cell], counts, wraps, around)):
            # The next cell's neighbour is nearly always the one after this cell's.
            other = cells[k] + 1
            if other >= len(keys) or keys[other] != around[k]:
                other = min(np.searchsorted(keys, around[k]), len(keys) - 1)
            cells[k] = other
            if keys[other] == around[k]:
                for place in range(starts[other], starts[other + 1]):
                    members[np.uint64(count)] = order[np.uint64(place)]
                    count += 1
        if len(indices):
            _sort(members, count, found)
        padded = count + -count % _LANES
        for a in range(len(periods)):
            for k in range(padded):
                others[a, k] = points[a, np.uint64(members[k])] if k < count else np.nan
        for place in range(starts[cell], starts[cell + 1]):
            i = order[place]
            for a in range(len(periods)):
                here, period = points[a, i], periods[a]
                for k in range(padded):
                    gap = abs(others[a, k] - here)
                    gap = period - gap if period - gap < gap else gap
                    squares[k] = gap * gap + (squares[k] if a else 0.0)
            within = 0
            if len(indices):
                for k in range(count):
                    found[np.uint64(within)] = k  # overwritten unless it is kept, which saves a branch
                    within += squares[k] <= limit
                first = indptr[i]
                for step in range(within):
                    slot, near = np.uint64(first + step), np.uint64(found[step])
                    indices[slot], distances[slot] = members[near], np.sqrt(squares[near])
            else:
                for k in range(padded):
                    within += squares[k] <= limit
                indptr[i + 1] = within
