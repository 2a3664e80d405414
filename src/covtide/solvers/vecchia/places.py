"""The maximin order of points, and each point's nearest earlier neighbours, from one tree of boxes. O(p log p)."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.tasks import checkpoint, run_here

_LEAF = 16  # points in a box at most
_STEP = 2**15  # points in one call of a kernel, between which Ctrl-C is noticed
_DEEPEST = 128  # of the stack of boxes to visit: twice the depth of any tree


class PlaceOrdering:
    """Points of shape (p, d), each in turn the farthest from those before it (Guinness 2018).

    They are sorted along a Z-order curve. Box 1 holds them all, and boxes 2k and 2k + 1 are the halves of box k.
    """

    def __init__(self, points: Array) -> None:
        p = len(points)
        self._sorting = np.argsort(_curve_codes(points - points.min(axis=0)), kind="stable").astype(np.int32)
        self._points = np.ascontiguousarray(points[self._sorting])
        self._positions = np.argsort(self._sorting)
        leaves = 1 << (-(-p // _LEAF) - 1).bit_length()
        self._boxes = _boxes(self._points, leaves)
        gaps, order = np.full(p, np.inf), np.empty(p, np.int32)
        order[0] = np.square(self._points - self._points.mean(axis=0)).sum(axis=1).argmin()
        widest = _over_boxes(gaps, leaves, np.maximum, -1.0)
        for start in range(0, p, _STEP):
            checkpoint()
            _farthest_first(self._points, self._boxes, gaps, widest, order, start, min(start + _STEP, p))
        self._ranks = np.argsort(order).astype(np.int32)
        self._earliest = _over_boxes(self._ranks, leaves, np.minimum, p)
        self.order = self._sorting[order]

    def neighbors(self, variables: Array, count: int) -> Array:
        """Return the `count` nearest earlier points of some variables, nearest first, and −1 where there are fewer."""
        found, positions = np.full((len(variables), count), -1, np.int32), self._positions[variables]
        tree = self._points, self._boxes, self._ranks, self._earliest, self._sorting

        def search(start: int) -> None:
            _nearest_earlier(*tree, positions[start : start + _STEP], found[start : start + _STEP])

        run_here(search, range(0, len(variables) if count else 0, _STEP), label="Finding neighbours")
        return found


def _over_boxes(values: Array, leaves: int, extreme: np.ufunc, empty: float) -> Array:
    """Return the greatest or least of the points' values in each box."""
    padded = np.pad(values, (0, leaves * _LEAF - len(values)), constant_values=empty)
    levels = [extreme.reduce(padded.reshape(leaves, _LEAF), axis=1)]
    while len(levels[-1]) > 1:
        levels.append(extreme(levels[-1][::2], levels[-1][1::2]))
    return np.concatenate([levels[-1], *levels[::-1]])


def _boxes(points: Array, leaves: int) -> Array:
    """Return the lower and upper corner of each box, in an array of shape (boxes, 2, d)."""
    ends = ((np.minimum, np.inf), (np.maximum, -np.inf))
    corners = [[_over_boxes(axis, leaves, *end) for axis in points.T] for end in ends]
    return np.ascontiguousarray(np.transpose(corners, (2, 0, 1)))


@kernel
def _curve_codes(points: Array) -> Array:
    """Interleave the leading bits of coordinates that start at zero."""
    p, axes = len(points), min(points.shape[1], 62)
    bits = min(62 // axes, 31)
    unit, codes = (2.0**bits - 1) / max(points.max(), 1e-300), np.zeros(p, np.int64)
    for j in range(p):
        for axis in range(axes):
            cell, code = int(points[j, axis] * unit), 0
            for bit in range(bits):
                code |= ((cell >> bit) & 1) << (bit * axes + axis)
            codes[j] |= code
    return codes


@kernel
def _to_box(points: Array, j: int, boxes: Array, box: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        gap = max(boxes[box, 0, axis] - points[j, axis], points[j, axis] - boxes[box, 1, axis], 0.0)
        total += gap * gap
    return total


@kernel
def _to_point(points: Array, j: int, other: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        total += (points[j, axis] - points[other, axis]) ** 2
    return total


@kernel
def _farthest_first(
    points: Array, boxes: Array, gaps: Array, widest: Array, order: Array, start: int, stop: int
) -> None:
    """Fill a stretch of `order`. `gaps` are squared distances to the points so far, and `widest` a box's greatest."""
    p, leaves, stack = len(points), len(widest) // 2, np.empty(_DEEPEST, np.int64)
    for rank in range(start, stop):
        chosen = order[0]
        if rank:
            box = 1
            while box < leaves:
                box = 2 * box + (widest[2 * box + 1] > widest[2 * box])
            chosen = (box - leaves) * _LEAF
            while gaps[chosen] != widest[box]:
                chosen += 1
        order[rank], gaps[chosen] = chosen, -1.0
        # Its own leaf comes first, even if the point is a copy of an earlier one and so brings no other nearer.
        stack[0], stack[1], depth, is_own = 1, leaves + chosen // _LEAF, 2, True
        while depth:
            depth -= 1
            box = stack[depth]
            if not is_own and _to_box(points, chosen, boxes, box) >= widest[box]:
                continue
            is_own = False
            if box < leaves:
                stack[depth], stack[depth + 1], depth = 2 * box, 2 * box + 1, depth + 2
                continue
            most = -1.0
            for j in range((box - leaves) * _LEAF, min((box - leaves + 1) * _LEAF, p)):
                gaps[j] = min(gaps[j], _to_point(points, chosen, j))
                most = max(most, gaps[j])
            while box and widest[box] != most:
                widest[box] = most
                most, box = max(most, widest[box ^ 1]), box // 2


@kernel
def _nearest_earlier(
    points: Array, boxes: Array, ranks: Array, earliest: Array, names: Array, wanted: Array, found: Array
) -> None:
    """Write the `names` of the neighbours of each wanted point. Boxes with no earlier point are passed over."""
    p, leaves, count = len(points), len(earliest) // 2, found.shape[1]
    stack, bounds, nearest = np.empty(_DEEPEST, np.int64), np.empty(_DEEPEST), np.empty(count)
    for row, own in enumerate(wanted):
        nearest[:] = np.inf
        stack[0], bounds[0], depth, held, rank = 1, 0.0, 1, 0, ranks[own]
        while depth:
            depth -= 1
            box = stack[depth]
            if bounds[depth] >= nearest[count - 1] or earliest[box] >= rank:
                continue
            if box < leaves:
                left, right = _to_box(points, own, boxes, 2 * box), _to_box(points, own, boxes, 2 * box + 1)
                stack[depth], stack[depth + 1] = 2 * box + (right >= left), 2 * box + (right < left)
                bounds[depth], bounds[depth + 1] = max(left, right), min(left, right)
                depth += 2
                continue
            for j in range((box - leaves) * _LEAF, min((box - leaves + 1) * _LEAF, p)):
                if ranks[j] >= rank:
                    continue
                distance = _to_point(points, own, j)
                if distance < nearest[count - 1]:
                    k = held
                    while k > 0 and nearest[k - 1] > distance:
                        nearest[k], found[row, k] = nearest[k - 1], found[row, k - 1]
                        k -= 1
                    nearest[k], found[row, k] = distance, names[j]
                    held += held < count - 1
