"""Splitting rows into training and held-out sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.moments.base import Moments
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series

Split = tuple[Array, Array]
FEWEST_ROWS = 8  # with fewer, a formula chooses
_BLOCK_PER_VARIABLE, _BLOCK_PER_LAG, _MOST_BLOCKS = 20, 100, 50  # interleaved blocks stay nearly independent
_MOST_SHARED = 0.05  # of the noise of a covariance; short memory leaves at most 0.02 to periods longer than a block


@dataclass(frozen=True, eq=False)
class Fold:
    """Moments to fit, and held-out moments to score the fit on. `scale` is given if it has its own variables."""

    train: Moments
    test: RowMoments
    weight: float = 1.0
    scale: Array | None = None


def blocked_splits(series: Series, count: int | None = None, for_graph: bool = False) -> list[Split]:
    """Hold out contiguous blocks of equal weight, with a gap of `series.decorrelation_lag` rows on each side.

    Exchangeable rows are shuffled first.
    A long record is cut into more blocks, interleaved among the folds: a regime that lay in one fold alone would call
    for regularisation that no number of rows reduces. But such folds share the lowest frequencies, and confirm each
    other's chance correlations. So `for_graph`, a record with long memory is not interleaved.
    """
    n, p = series.shape
    blocks = min(count or (6 if p < cutoffs.FEWER_FOLDS_FROM else 4), n)
    order = np.arange(n)
    if series.independent:
        order = np.random.default_rng(0).permutation(n)
        if series.n_regressors and series.runs[-1] >= 2 * blocks:  # a group's rows, less its mean, predict each other
            order = np.argsort(order[np.searchsorted(series.runs, series.runs)], kind="stable")
    weights = series.weights[order]
    total = blocks * (1 if for_graph and shared_noise(series, blocks) else _blocks_per_fold(series, blocks))
    block_of = _cut(weights, total) % blocks
    gap = min(series.decorrelation_lag, int(series.n_rows) // (2 * blocks))
    splits = []
    for block in np.unique(block_of):
        inside = np.flatnonzero(block_of == block)
        following = np.cumsum(block_of == block)
        apart = block_of != block
        for nearest in inside[np.clip([following - 1, following], 0, len(inside) - 1)]:
            apart &= (np.abs(np.arange(n) - nearest) > gap) | (series.runs != series.runs[nearest])
        splits.append((order[apart], order[inside]))
    return splits[1::2] if count is None and p > cutoffs.MOST_FULLY_SEARCHED else splits


def _blocks_per_fold(series: Series, folds: int) -> int:
    """Return how many blocks each fold can have."""
    shortest = max(_BLOCK_PER_VARIABLE * series.shape[1], _BLOCK_PER_LAG * (series.decorrelation_lag + 1))
    return 1 if series.independent else int(np.clip(series.n_rows // (folds * shortest), 1, _MOST_BLOCKS))


def shared_noise(series: Series, folds: int) -> float:
    """Return the mean square of the correlations from low frequencies, if a long record has long memory, or else 0."""
    count = folds * _blocks_per_fold(series, folds)
    if count == folds:
        return 0.0
    starts = np.unique(_cut(series.weights, count), return_index=True)[1]
    sums = np.add.reduceat(np.nan_to_num(series.sampled_scores()) * series.weights[:, None], starts)
    between = sums.T @ (sums / np.add.reduceat(series.weights, starts)[:, None]) / series.weights.sum()
    share = between.diagonal().mean() ** 2 / count * series.n_rows / series.variance_inflation
    if share <= _MOST_SHARED or len(between) < 2:
        return 0.0
    return float(np.mean(between[np.triu_indices(len(between), 1)] ** 2))


def _cut(weights: Array, count: int) -> Array:
    """Return the block of each row, among so many contiguous blocks of equal weight."""
    return np.minimum(((np.cumsum(weights) - weights / 2) / weights.sum() * count).astype(int), count - 1)


def stratified_splits(classes: Array, count: int) -> list[Split]:
    """Shuffle the rows and deal each class evenly to the folds. One of fewer than `count` rows is never held out."""
    order = np.lexsort((np.random.default_rng(0).random(len(classes)), classes))
    folds = np.where(np.bincount(classes)[classes] >= count, np.argsort(order) % count, -1)
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(count)]


def local_blocks(runs: Array, length: float, most: int, causal: bool) -> list[slice]:
    """Return up to `most` evenly spread blocks of about this length, to be predicted from the rows around them.

    Each lies within one run, and a short run still gives four blocks of three rows or more. If `causal`, the first
    block of each run and the first quarter of the rows are only trained on.
    """
    n, blocks = len(runs), []
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(runs)) + 1, n]):
        count = max(round((stop - start) / length), min(4, (stop - start) // 3), 1)
        pieces = list(pairwise(np.linspace(start, stop, count + 1).astype(int).tolist()))
        blocks += [slice(*ends) for ends in pieces[int(causal and count > 1) :] if not causal or ends[0] >= n / 4]
    return [blocks[k] for k in np.unique(((np.arange(most) + 0.5) * len(blocks) / most).astype(int))]


def random_splits(n_rows: int, count: int = 50) -> list[Split]:
    """Fit on a random third and test on the rest (Bickel and Levina 2008). For independent rows only."""
    rng = np.random.default_rng(0)
    orders = [rng.permutation(n_rows) for _ in range(count)]
    return [(order[: n_rows // 3], order[n_rows // 3 :]) for order in orders]


def membership(rows: Array, n_rows: int) -> Array:
    """Return the row weights that pick out some rows."""
    return np.bincount(rows, minlength=n_rows).astype(float)


def make_folds(series: Series, splits: Sequence[Split], whole: Moments, own_means: bool = False) -> list[Fold]:
    """Turn splits into moments. Held-out rows are centred on the training mean, unless `own_means`."""
    trains = (series.moments(membership(rows, series.shape[0]), whole=whole) for rows, _ in splits)
    return [make_fold(series, train, rows, own_means) for train, (_, rows) in zip(trains, splits, strict=True)]


def make_fold(series: Series, train: Moments, test_rows: Array | slice, own_means: bool = False) -> Fold:
    """Pair training moments, such as those of a kernel window, with the moments of some held-out rows."""
    weights = membership(np.arange(series.shape[0])[test_rows], series.shape[0])
    test = series.moments(weights, location=None if own_means else train.location)
    return Fold(train, test, float(series.weights[test_rows].sum()))
