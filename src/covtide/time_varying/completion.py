"""Drawing the missing values of a changing series once, so that its windows need no pairwise moments.

Those are noisier than the least eigenvalues of correlated variables, and validation would then judge the noise.
"""

from itertools import pairwise

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.families.vecchia import Vecchia
from covtide.matrices.conditioning import Conditional, Gaps
from covtide.moments.columns import read
from covtide.moments.filling import fill
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series

_SHORTEST_BLOCK = 120  # rows, or as many as variables, in which the covariance is taken as constant (empirical)
_LEAST_SEEN = 0.5  # of a block's rows; a variable with fewer keeps its gaps there
_FEWEST_ROWS = 8  # from which anything is predicted
_STEPS = 3  # of stochastic EM
_UPDATES = 5  # of the covariance in the length of a block, when only earlier rows may be used


def completed(series: Series, causal: bool) -> Array:
    """Return the rows with a conditional draw in each gap, given the nearby rows of its run. Empty rows stay empty."""
    values, p = np.array(read(series.values)), series.shape[1]
    length, rows = max(p, _SHORTEST_BLOCK), np.flatnonzero(~np.isnan(values).all(axis=1))
    if causal:
        return _from_earlier_rows(values, rows, series, length) if p <= cutoffs.MOST_PAIRWISE else values
    rng = np.random.default_rng(0)
    for run in np.split(rows, np.flatnonzero(np.diff(series.runs[rows])) + 1):
        for block in np.array_split(run, max(1, round(len(run) / length))):
            cells = np.ix_(block, _usable(values[block]))
            if np.isnan(table := values[cells]).any():
                values[cells] = _from_own_rows(table, series.weights[block], series.variance_inflation, rng)
    return values


def _usable(table: Array) -> Array:
    """Return the columns that have enough values, and vary."""
    if len(table) < _FEWEST_ROWS:
        return np.zeros(0, int)
    seen = np.isfinite(table).mean(axis=0) >= _LEAST_SEEN
    return np.flatnonzero(seen & (np.fmin.reduce(table) < np.fmax.reduce(table)))


def _drawn(table: Array, missing: Array, moments: RowMoments, rng: np.random.Generator) -> Array:
    """Return the table with a conditional draw in each missing cell, under a covariance made from some `moments`."""
    matrix = Vecchia.given(None, None).by_formula(moments).estimate(moments).matrix  # it needs no tuning to predict
    draws = matrix.draw(len(table), rng).T + moments.location
    return np.where(missing, draws + Conditional(Gaps(missing), matrix.dense("precision")).mean(table - draws), table)


def _from_own_rows(table: Array, weights: Array, variance_inflation: float, rng: np.random.Generator) -> Array:
    """Fill without a model and then, where that is affordable, draw again under the moments so far."""
    moments, missing = RowMoments(table, weights, gappy=True), np.isnan(table)
    scores = moments.deviations() / moments.scale
    spread = fill(scores, moments.weights, variance_inflation, True)[0]
    scores += rng.choice([-1.0, 1.0], table.shape) * np.sqrt(spread / np.maximum(moments.weights @ missing, 1e-300))
    table = np.where(missing, scores * moments.scale + moments.location, table)
    for _ in range(_STEPS * (moments.size <= cutoffs.MOST_PAIRWISE)):
        table = _drawn(table, missing, RowMoments(table, weights, variance_inflation=variance_inflation), rng)
    return table


def _from_earlier_rows(values: Array, rows: Array, series: Series, length: int) -> Array:
    """Complete a few `rows` at a time in place, under the covariance of those before them."""
    missing, starts = np.isnan(values), [_FEWEST_ROWS]
    while starts[-1] < len(rows):
        starts.append(starts[-1] + min(starts[-1] // 2, length // _UPDATES))
    for start, stop in pairwise(starts):
        checkpoint()
        earlier, block = rows[max(0, start - length) : start], rows[start:stop]
        columns = _usable(np.where(missing[earlier], np.nan, values[earlier]))
        if not (gaps := missing[np.ix_(block, columns)]).any():
            continue
        known, table = values[np.ix_(earlier, columns)], values[np.ix_(block, columns)]
        moments = RowMoments(known, series.weights[earlier], None, np.isnan(known).any(), series.variance_inflation)
        values[np.ix_(block, columns)] = _drawn(table, gaps, moments, np.random.default_rng(start))
    return values
