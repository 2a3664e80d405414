"""The maximin order and nearest earlier neighbours under any measure of likeness, from tiles of it."""

from collections.abc import Callable

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.tasks import checkpoint, run_here

Likeness = Callable[[Array, Array], Array]  # of some variables with others, in single precision; more is nearer
_POOL, _BATCH = 512, 256  # each batch is taken from a pool of the variables least like any so far
_PANEL = 4096  # variables that are compared with a batch at a time
_GROWTH = 4  # between the stretches of the order whose neighbours are sought in groups
_PARTITIONS, _GROUP, _CENTRES = 8, 768, 64  # a pair that is much alike shares a group in about half (empirical)
_MOST_KEPT = 0.9  # of a group; one that hardly splits, as of exact copies, is halved at random


class LikenessOrdering:
    """Variables ordered so that each is about the least like those before it, with their `count` likest earlier ones.

    The order is exactly maximin for up to 512 variables. Of too many to compare all pairs, only the first are ordered
    so. The others follow at random, and are compared within groups of like variables, which finds the likest ones.
    """

    def __init__(self, likeness: Likeness, size: int, count: int) -> None:
        self.count = count
        self._found = np.full((size, max(count, 1)), -1, np.int32)
        likest = np.full(self._found.shape, -np.inf, np.float32)
        rng = np.random.default_rng(0)
        self.order = rng.permutation(size).astype(np.int32)
        done = size if size <= cutoffs.MOST_PAIRED else cutoffs.MOST_PAIRED // _GROWTH
        self.order[:done] = self._by_all_pairs(likeness, self.order[:done], likest)
        ranks = np.argsort(self.order)

        def compare(group: Array, known: int) -> None:
            group = group[np.argsort(ranks[group])]
            if (first := np.searchsorted(ranks[group], known)) < len(group):
                _keep_earlier(likeness(group[first:], group), group, likest, self._found)

        while done < size:  # early variables are sparse, and so have groups of their own
            members = np.sort(self.order[: _GROWTH * done])
            for _ in range(_PARTITIONS):
                run_here(compare, _groups(likeness, members, rng), done, label="Finding neighbours")
            done = len(members)

    def _by_all_pairs(self, likeness: Likeness, left: Array, likest: Array) -> Array:
        def compare(panel: Array, batch: Array) -> None:
            _keep_likest(likeness(panel, batch), panel, batch, likest, self._found)

        batches: list[Array] = []
        while len(left):
            checkpoint()
            pool = np.sort(left[np.argsort(likest[left, 0], kind="stable")[:_POOL]])
            tile, taken = likeness(pool, pool), _BATCH if len(left) > _POOL else len(pool)
            first = likest[pool, 0].argmin() if batches else tile.sum(axis=1, where=np.isfinite(tile)).argmax()
            batches.append(batch := _least_like_first(tile, pool, first, taken, likest, self._found))
            left = left[~np.isin(left, batch)]
            run_here(compare, [left[start : start + _PANEL] for start in range(0, len(left), _PANEL)], batch)
        return np.concatenate(batches)

    def neighbors(self, variables: Array, count: int) -> Array:
        """Return the `count` likest earlier variables of some, likest first, and −1 where there are fewer."""
        return self._found[variables, :count]


def _groups(likeness: Likeness, members: Array, rng: np.random.Generator) -> list[Array]:
    """Split variables into small groups, by giving each to the likest of some random ones, again and again."""
    if len(members) <= _GROUP:
        return [members]
    centres = rng.choice(members, min(_CENTRES, 2 * len(members) // _GROUP + 1), replace=False)
    panels = np.array_split(members, 1 + len(members) // _PANEL)
    chosen = np.concatenate(run_here(lambda panel: likeness(panel, centres).argmax(axis=1), panels))
    ends = np.bincount(chosen).cumsum()[:-1]
    parts = np.split(members[np.argsort(chosen, kind="stable")], ends)
    if max(map(len, parts)) > _MOST_KEPT * len(members):
        parts = np.array_split(rng.permutation(members), 2)
    return [group for part in parts for group in _groups(likeness, part, rng)]


@kernel
def _keep_earlier(tile: Array, group: Array, likest: Array, found: Array) -> None:
    """Offer each of the last members of a group those before it, unless it has them already."""
    first, last = len(group) - len(tile), likest.shape[1] - 1
    for row in range(len(tile)):
        own = group[first + row]
        least = likest[own, last]
        for column in range(first + row):
            if tile[row, column] > least:
                known = 0
                for k in range(last + 1):
                    known += found[own, k] == group[column]
                if not known:
                    _insert(likest, found, own, group[column], tile[row, column])
                    least = likest[own, last]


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
        row = int(nearest.argmin())
    return pool[picks].astype(np.int32)
