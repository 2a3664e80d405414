"""Outliers: isolated cells beyond what the tail of their column explains. Every other large value is data."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse, special

from covtide.compute.arrays import Array
from covtide.moments.columns import Columns, Index, blocks, derive, mean_observed, quantiles, read, sample, strips
from covtide.moments.series import Series

# In robust standard deviations. The worst real days of stocks and markets, as log returns, reach about 25.
FAR = 32.0
_LARGE = 6.0  # beyond any Gaussian cell; `robust=True` cuts here
_UNEXPLAINED = 0.05  # of the cells seen so far out, the share that the tail may predict
_COINCIDENCE_LEVEL = 0.01  # below which the coincidences of two columns are taken as real
_MOST_REPEATED = 0.03  # the share of a column that one repeated far value may fill; more is the nature of the data
_MOST_DISTINCT, _ALWAYS_ALLOWED = 0.003, 5  # the same for far values that differ, plus a count for short columns
TIED_SHARE = 0.6  # a column with this share of one value records rare events, and its large cells are its variance
_SCALE_QUANTILE, _GAUSSIAN_QUANTILE = 0.9, 1.645  # of |z|; this robust scale withstands 10% of outliers
_TYPICAL_CELL = 0.8  # the mean of a Gaussian |z|, a little above its median
_SMALL_SAMPLE = 10  # over n, the margin on the cutoff for the error of the robust scale (empirical)
_FEWEST_COPIES = 3  # of one far value, in a column or a row, that mark it as a code for a missing value
_SHORTEST_TAIL = 4  # cells on which the tail index is estimated, beyond the usual √n
_RECENT = 1000  # rows that show the tail of a column to a cell that may not look ahead


@dataclass(frozen=True, eq=False)
class Outliers:
    """Some cells, and the ordinary value that replaces each."""

    rows: Array
    columns: Array
    values: Array
    replacements: Array

    def __getitem__(self, chosen: Index) -> "Outliers":
        return Outliers(self.rows[chosen], self.columns[chosen], self.values[chosen], self.replacements[chosen])

    def outside(self, columns: tuple[int, ...]) -> "Outliers":
        return self[~np.isin(self.columns, columns)]

    def removed_from(self, table: Columns) -> Columns:
        return derive(table, partial(_replace, self)) if len(self.rows) else table


def _replace(outliers: Outliers, table: Columns, columns: Index) -> Array:
    block = read(table, columns).copy()
    wanted = np.arange(*columns.indices(table.shape[1])) if isinstance(columns, slice) else columns
    order = np.argsort(wanted)
    cells = np.flatnonzero(np.isin(outliers.columns, wanted))
    places = order[np.searchsorted(wanted, outliers.columns[cells], sorter=order)]
    block[outliers.rows[cells], places] = outliers.replacements[cells]
    return block


def robust_scores(block: Array, known: int | None = None) -> tuple[Array, Array]:
    """Return absolute z-scores that outliers cannot mask, and the medians, both from the first `known` rows.

    A column that mostly takes one value, such as rare events, scores zero.
    """
    (medians,) = quantiles(block[:known], 0.5)
    distances = np.abs(block - medians)
    typical, high = quantiles(distances[:known], TIED_SHARE, _SCALE_QUANTILE)
    return distances / np.where(typical > 0, high / _GAUSSIAN_QUANTILE, np.inf), medians


def row_scales(scores: Array) -> Array:
    """Return how many times larger than usual the typical cell of each row is, and at least 1."""
    if scores.shape[1] < 3:
        return np.ones(len(scores))
    return np.maximum(1, np.nan_to_num(quantiles(scores.T, 0.5)[0]) / _TYPICAL_CELL)


def _suspect_columns(block: Array, share: float = _MOST_REPEATED) -> Array:
    """Return the columns in which a `share` of the cells may hold much of the variance. No others need to be sorted."""
    squares = np.square(block - mean_observed(block))
    counts = np.count_nonzero(squares >= 0, axis=0)
    return np.flatnonzero(np.fmax.reduce(squares) * 2 * np.maximum(2 / counts, share) > mean_observed(squares))


def _beyond_tail(scores: Array, values: Array) -> Array:
    """Return the rows of a column's far cells that its tail does not explain.

    The tail is a power law, fitted by Hill's estimator with those cells censored. They are outliers if it predicts
    only a tiny share of their number.
    """
    falling = np.argsort(-np.nan_to_num(scores))[: np.count_nonzero(scores > 0)]
    logs, n = np.log(scores[falling]), np.count_nonzero(~np.isnan(scores))
    far = int(np.count_nonzero(scores > FAR))
    coded = len(np.unique(np.abs(values[falling[:far]]))) <= max(1, far // _FEWEST_COPIES)
    most = int(max(_ALWAYS_ALLOWED + _MOST_DISTINCT * n, coded * _MOST_REPEATED * n))
    for count in range(min(far, len(logs) - _SHORTEST_TAIL, most), 0, -1):
        tail = logs[count : count + _SHORTEST_TAIL + int(np.sqrt(n))]
        exposure = np.sum(tail - tail[-1]) + count * (tail[0] - tail[-1])
        # Averaged over the tail index.
        survival = (1 + (logs[count - 1] - tail[-1]) / max(exposure, 1e-9)) ** (1 - len(tail))
        if (count + len(tail)) * survival < (_UNEXPLAINED + 3 / n) * count:  # a short column shows little tail
            return falling[:count]
    return falling[:0]


def _are_isolated(rows: Array, columns: Array, values: Array, large: sparse.csr_array, scales: Array) -> Array:
    """Say which far cells are no part of an event: of a row that is large throughout, or of columns that jump together.

    `large` marks all large cells. One value repeated across a row is a code for a missing record, and no event.
    """
    n = large.shape[0]
    _, inverse, copies = np.unique(np.c_[rows, values], axis=0, return_inverse=True, return_counts=True)
    coded = (copies[inverse] >= _FEWEST_COPIES) & (2 * copies[inverse] > np.diff(large.indptr)[rows])
    far = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=large.shape)
    both = sparse.coo_array(far.T @ large)
    far_counts, large_counts = far.sum(axis=0), large.sum(axis=0)
    pairs = int((far_counts > 0).sum()) * max(1, int((large_counts > 0).sum()) - 1)
    chances = special.gammainc(both.data, far_counts[both.row] * large_counts[both.col] / n) * pairs
    linked = (both.row != both.col) & (chances < _COINCIDENCE_LEVEL)
    partners = sparse.csr_array((np.ones(linked.sum()), (both.col[linked], both.row[linked])), shape=both.shape)
    joint = (large @ partners)[rows, columns] > 0
    return coded | ~(joint | (scales[rows] > _LARGE))


def _scales(series: Series) -> Array:
    scores = np.array(read(series.values, sample(series.shape)))
    for part in blocks(scores.shape):
        scores[:, part] = robust_scores(scores[:, part])[0]
    return np.concatenate([row_scales(scores[rows]) for rows in strips(scores.shape)])


def _tail_candidates(block: Array) -> tuple[Array, Array, Array]:
    """Return the rows and columns of the cells beyond their column's tail, and the medians of those columns."""
    suspects = _suspect_columns(block)
    scores, medians = robust_scores(block[:, suspects])
    far = np.zeros(scores.shape, dtype=bool)
    for column in np.flatnonzero((scores > FAR).any(axis=0)):
        far[_beyond_tail(scores[:, column], block[:, suspects[column]]), column] = True
    rows, columns = np.nonzero(far)
    return rows, suspects[columns], medians[columns]


def _beyond_cutoff(scales: Array, block: Array) -> tuple[Array, Array, Array]:
    """Like `_tail_candidates`, for every rare cell that is large beside its column and its row."""
    scores, medians = robust_scores(block)
    far = scores > _LARGE * (1 + _SMALL_SAMPLE / len(block)) * np.where(scales > FAR / 2, 1, scales)[:, None]
    rows, columns = np.nonzero(far & (far.sum(axis=0) <= max(2, _MOST_REPEATED * len(block))))
    return rows, columns, medians[columns]


def with_later_outliers(found: Outliers, values: Array, known: int, fixed_cutoff: bool = False) -> Outliers:
    """Add the outliers after the first `known` rows to those `found` in them. No cell is judged by a later row."""
    if known == len(values):
        return found
    scores, parts = robust_scores(values, known)[0], [(found.rows, found.columns, found.values, found.replacements)]
    scales = row_scales(scores)
    for row in known + np.flatnonzero((scores[known:] > (_LARGE if fixed_cutoff else FAR)).any(axis=1)):
        recent, large = slice(max(0, row + 1 - _RECENT), row + 1), np.flatnonzero(scores[row] > _LARGE)
        block = values[recent, large]
        rows, columns, medians = _beyond_cutoff(scales[recent], block) if fixed_cutoff else _tail_candidates(block)
        chosen = rows == len(block) - 1
        if chosen.any() and not fixed_cutoff:
            marks = sparse.csr_array(scores[recent, large] > _LARGE, dtype=float)
            chosen &= _are_isolated(rows, columns, block[rows, columns], marks, scales[recent])
        columns = large[columns[chosen]]
        parts.append((np.full(len(columns), row), columns, values[row, columns], medians[chosen]))
    return Outliers(*map(np.concatenate, zip(*parts, strict=True)))


def find_outliers(series: Series, fixed_cutoff: bool = False) -> Outliers:
    """Find the outliers. `fixed_cutoff` cuts at six robust standard deviations, whatever the tails."""
    search = partial(_beyond_cutoff, _scales(series)) if fixed_cutoff else _tail_candidates
    found = []
    for part in blocks(series.shape):
        block = read(series.values, part)
        rows, columns, medians = search(block)
        found.append((rows, columns + part.start, block[rows, columns], medians))
    cells = Outliers(*map(np.concatenate, zip(*found, strict=True)))
    if fixed_cutoff or not len(cells.rows):
        return cells
    parts = [sparse.csc_array(robust_scores(read(series.values, part))[0] > _LARGE) for part in blocks(series.shape)]
    large = sparse.hstack(parts, format="csr", dtype=float)
    return cells[_are_isolated(cells.rows, cells.columns, cells.values, large, _scales(series))]


def _about_medians(groups: Array, table: Columns, columns: Index) -> Array:
    block = read(table, columns)
    return block - pd.DataFrame(block).groupby(groups).transform("median").to_numpy()


def except_rare_events(found: Outliers, table: Columns, groups: Array) -> Outliers:
    """Drop the cells, `found` in residuals, of columns that mostly took one value before the regression."""
    columns, places = np.unique(found.columns, return_inverse=True)
    scores, _ = robust_scores(_about_medians(groups, table, columns))
    return found[np.count_nonzero(scores > 0, axis=0)[places] > 0]


def outliers_within_groups(series: Series, groups: Array, residuals: Series, fixed_cutoff: bool) -> Outliers | None:
    """Find any outliers about the medians of the groups, unless the `residuals` of a regression show no sign of one."""
    suspects = (_suspect_columns(read(residuals.values, part), _MOST_REPEATED / 2) for part in blocks(residuals.shape))
    if not fixed_cutoff and not any(map(len, suspects)):
        return None
    found = find_outliers(replace(series, values=derive(series.values, partial(_about_medians, groups))), fixed_cutoff)
    if not len(found.rows):
        return None
    columns, places = np.unique(found.columns, return_inverse=True)
    values = read(series.values, columns)[found.rows, places]
    return replace(found, values=values, replacements=values - found.values + found.replacements)
