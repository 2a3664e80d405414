"""The maximin order and nearest earlier neighbours under any measure of likeness, from tiles of it. O(p²) time."""

from collections.abc import Callable

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.tasks import checkpoint, run_here

Likeness = Callable[[Array, Array], Array]  # of some variables with others, in single precision; more is nearer
_POOL, _BATCH = 512, 256  # each batch is taken from a pool of the variables least like any so far
_PANEL = 4096  # variables that are compared with a batch at a time


class LikenessOrdering:
    """Variables ordered so that each is about the least like those before it, with their `count` likest earlier ones.

    The order is exactly maximin for up to 512 variables. The neighbours are exact at any size.
    """

    def __init__(self, likeness: Likeness, size: int, count: int) -> None:
        self.count = count
        self._found = np.full((size, max(count, 1)), -1, np.int32)
        likest = np.full(self._found.shape, -np.inf, np.float32)

        def compare(panel: Array, batch: Array) -> None:
            _keep_likest(likeness(panel, batch), panel, batch, likest, self._found)

        left, batches = np.random.default_rng(0).permutation(size), []
        while len(left):
            checkpoint()
            pool = np.sort(left[np.argsort(likest[left, 0], kind="stable")[:_POOL]])
            tile, taken = likeness(pool, pool), _BATCH if len(left) > _POOL else len(pool)
            first = likest[pool, 0].argmin() if batches else tile.sum(axis=1, where=np.isfinite(tile)).argmax()
            batches.append(batch := _least_like_first(tile, pool, first, taken, likest, self._found))
            left = left[~np.isin(left, batch)]
            run_here(compare, [left[start : start + _PANEL] for start in range(0, len(left), _PANEL)], batch)
        self.order = np.concatenate(batches)

    def neighbors(self, variables: Array, count: int) -> Array:
        """Return the `count` likest earlier variables of some, likest first, and −1 where there are fewer."""
        return self._found[variables, :count]


@kernel
def _insert(likest: Array, found: Array, own: int, other: int, value: float) -> None:
    k = likest.shape[1] - 1
    while k and likest[own, k - 1] < value:
        likest[own, k], found[own, k] = likest[own, k - 1], found[own, k - 1]
        k -= 1
    likest[own, k], found[own, k] = value, other


@kernel
def _keep_likest(tile: Array, panel: Array, batch: Array, likest: Array, found: Array) -> None:
    last = likest.shape[1] - 1
    for row, own in enumerate(panel):
        least = likest[own, last]
        for column in range(len(batch)):
            if tile[row, column] > least:
                _insert(likest, found, own, batch[column], tile[row, column])
                least = likest[own, last]


@kernel
def _least_like_first(tile: Array, pool: Array, first: int, count: int, likest: Array, found: Array) -> Array:
    """Return `count` variables of a pool in maximin order, and note their neighbours among each other."""
    nearest, picks, row = likest[:, 0][pool], np.empty(count, np.int64), first
    for rank in range(count):
        picks[rank], own = row, pool[row]
        for other in picks[:rank]:
            if tile[row, other] > likest[own, likest.shape[1] - 1]:
                _insert(likest, found, own, pool[other], tile[row, other])
        for other in range(len(pool)):
            nearest[other] = max(nearest[other], tile[row, other])
        nearest[row] = np.inf
        row = nearest.argmin()
    return pool[picks].astype(np.int32)
