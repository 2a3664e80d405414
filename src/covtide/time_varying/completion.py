"""Drawing the missing values of a changing series once, so that its windows need no pairwise moments.

Those are noisier than the least eigenvalues of correlated variables, and validation would then judge the noise.
"""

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
_LEAST_PAIRED = 0.5  # of that many rows, which a pair of variables must share; a block grows until they do
_MOST_STRETCH = 10  # by which a block grows, which bounds the cost
_LEAST_SEEN = 0.5  # of a block's rows; a variable with fewer keeps its gaps there, unless most are as gappy
_FEWEST_PAIRED = _LEAST_SEEN**2 * _SHORTEST_BLOCK  # rows that two such variables must share
_FEWEST_ROWS = 8  # from which anything is predicted
_STEPS = 3  # of stochastic EM, times the stretch of the block, since more gaps slow it down
_UPDATES = 5  # of the covariance in the length of a block, when only earlier rows may be used


def completed(series: Series, causal: bool) -> Array:
    """Return the rows with a conditional draw in each gap, given the nearby rows of its run. Empty rows stay empty."""
    values, p = np.array(read(series.values)), series.shape[1]
    length, rows = max(p, _SHORTEST_BLOCK), np.flatnonzero(~np.isnan(values).all(axis=1))
    if causal:
        return _from_earlier_rows(values, rows, series, length) if p <= cutoffs.MOST_PAIRWISE else values
    rng = np.random.default_rng(0)
    for run in np.split(rows, np.flatnonzero(np.diff(series.runs[rows])) + 1):
        for block in _blocks(values, run, length):
            cells = np.ix_(block, _usable(values[block], len(block)))
            if np.isnan(table := values[cells]).any():
                values[cells] = _from_own_rows(table, series.weights[block], series.variance_inflation, rng)
    return values


def _blocks(values: Array, run: Array, length: int) -> list[Array]:
    """Cut the rows of a run into blocks of about this length, stretched where they have many gaps."""

    def evenly(rows: Array) -> list[Array]:
        return np.array_split(rows, max(1, round(len(rows) / length)))

    worth = np.concatenate([np.full(len(part), 1 / _stretch(values[part])) for part in evenly(run)])
    ends = np.cumsum([len(part) for part in evenly(np.arange(round(worth.sum())))])
    return np.split(run, np.searchsorted(np.cumsum(worth), ends[:-1], "right"))


def _usual_share(shares: Array) -> float:
    """Return the share of the rows in which a usual variable is seen, among those that are seen at all."""
    return float(np.median(shares[shares > 0])) if shares.any() else 1.0


def _stretch(table: Array) -> float:
    """Return how many times more rows are needed to make up for the gaps in these."""
    paired = _usual_share(np.isfinite(table).sum(axis=0) / max(len(table), 1)) ** 2
    return float(np.clip(_LEAST_PAIRED / paired, 1, _MOST_STRETCH))


def _usable(table: Array, span: int) -> Array:
    """Return the columns that vary, and have enough values in a block that has or will grow to `span` rows."""
    if len(table) < _FEWEST_ROWS:
        return np.zeros(0, int)
    shares = np.isfinite(table).mean(axis=0)
    ample = (shares >= _LEAST_SEEN * _usual_share(shares)) & (shares**2 * span >= _FEWEST_PAIRED)
    seen = ample | (shares >= _LEAST_SEEN)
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
    steps = round(_STEPS * _stretch(table)) * (moments.size <= cutoffs.MOST_PAIRWISE)
    table = np.where(missing, scores * moments.scale + moments.location, table)
    return _redrawn(table, missing, weights, variance_inflation, steps, rng)


def _redrawn(
    table: Array, missing: Array, weights: Array, variance_inflation: float, steps: int, rng: np.random.Generator
) -> Array:
    """Take some steps of stochastic EM from a filled table."""
    for _ in range(steps):
        table = _drawn(table, missing, RowMoments(table, weights, variance_inflation=variance_inflation), rng)
    return table


def _from_earlier_rows(values: Array, rows: Array, series: Series, length: int) -> Array:
    """Complete a few `rows` at a time in place, under the covariance of those before them."""
    observed, latest, stop, inflation = values.copy(), values.copy(), _FEWEST_ROWS, series.variance_inflation
    while (start := stop) < len(rows):
        checkpoint()
        stretch = _stretch(observed[rows[:start][-length:]])
        span, rng = round(length * stretch), np.random.default_rng(start)
        stop = start + min(start // 2, span // _UPDATES)
        earlier, block = rows[:start][-span:], rows[start:stop]
        columns, weights = _usable(observed[earlier], span), series.weights[earlier]
        if not (gaps := np.isnan(table := values[np.ix_(block, columns)])).any():
            continue
        cells = np.ix_(earlier, columns)
        if stretch > 1:  # unless they are drawn again, the earlier gaps hand on the errors of the first rows
            latest[cells] = (
                _from_own_rows(observed[cells], weights, inflation, rng)
                if np.isnan(latest[cells]).any()
                else _redrawn(latest[cells], np.isnan(observed[cells]), weights, inflation, round(stretch), rng)
            )
        moments = RowMoments(known := latest[cells], weights, None, np.isnan(known).any(), inflation)
        values[np.ix_(block, columns)] = latest[np.ix_(block, columns)] = _drawn(table, gaps, moments, rng)
    return values
