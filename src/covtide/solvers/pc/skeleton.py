"""The PC algorithm (Spirtes, Glymour and Scheines 2000), with a result that does not depend on the order of columns."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from covtide.compute.arrays import Array
from covtide.compute.tasks import run
from covtide.moments.bands import Bands, is_white
from covtide.moments.base import Moments
from covtide.moments.filling import filled
from covtide.moments.series import Series
from covtide.solvers.pc.conditioning import PcData, retest, separate
from covtide.solvers.pc.orientation import orient
from covtide.solvers.pc.singles import most_separating

_PART_TESTS = 1e8  # in one call of the kernel; Ctrl-C is seen between calls
_PAIR_TESTS = 200  # take about as long as setting up one pair
_MOST_TESTS = 6e9  # times the depth, at one depth: a few seconds of one core
_PRUNED_SHARE = 0.2  # of that, for a search that cannot be exhaustive anyway
_LEAST_SKEW = 0.02  # of a score; less moves it by under 1%
_AMPLE = 100  # rows for each variable, with which pairwise correlations can pick the set to test despite gaps
_DENSE_SHARE = 0.2  # of the variables: a pair's neighbours, from which all are scanned; it changes only the cost
_MOST_READ = 3e8  # tests times rows, at one depth


@dataclass(frozen=True, eq=False)
class Pattern:
    """A partly directed graph. Each of `pairs` points from its first variable to its second if it is `directed`.

    `weights` are the partial correlations in the tests that came nearest to removing each edge.
    """

    pairs: Array
    weights: Array
    directed: Array
    depth: int  # the largest number of conditions in a test
    serial: bool  # whether the tests allowed for autocorrelation that was left in the rows
    exhaustive: bool  # whether every set of neighbours was a candidate


def pc(series: Series, level: float, max_depth: int | None = None) -> Pattern:
    """Remove each edge that some set of neighbours explains at the two-sided `level`, and orient the rest."""
    data, p = _test_data(series), series.shape[1]
    critical = float(-special.ndtri(level / 2))
    pairs = np.column_stack(np.triu_indices(p, 1))
    lowest = np.full((len(pairs), 2), np.inf)
    removed_at = np.zeros((p, p), dtype=np.int16)
    exhaustive = True
    for depth in range(p):
        # The neighbours are frozen within a depth, so no removal depends on another (Colombo and Maathuis 2014).
        graph = _adjacency(pairs, lowest[:, 0], p) if depth else _adjacency(pairs[:0], lowest[:0, 0], p)
        found, _, whole = _search(data, pairs, graph, depth, critical)
        exhaustive &= whole
        if depth == 0 and not series.independent:
            found[:, 0] = _skew_corrected(found, pairs, series.moments().standardized.rows)
        lowest = np.where(found[:, :1] < lowest[:, :1], found, lowest)
        kept = lowest[:, 0] > critical
        if depth:
            removed_at[*pairs[~kept].T] = depth
        pairs, lowest = pairs[kept], lowest[kept]
        if depth == max_depth or np.bincount(pairs.ravel(), minlength=1).max() < depth + 2:
            break
    graph = _adjacency(pairs, lowest[:, 0], p)
    arrows = orient(graph.astype(bool), _colliders(data, graph, removed_at, depth, critical))
    forwards = np.array([(a, b) in arrows for a, b in pairs.tolist()], dtype=bool)
    backwards = np.array([(b, a) in arrows for a, b in pairs.tolist()], dtype=bool)
    pairs[backwards] = pairs[backwards, ::-1]
    return Pattern(pairs, lowest[:, 1], forwards | backwards, depth, data.serial, exhaustive)


def _test_data(series: Series) -> PcData:
    moments = series.moments()
    definite: Moments = moments
    if series.gappy:  # a floor on the eigenvalues of a wide table costs O(p³), and finds no more of its edges
        definite = filled(moments) if moments.size > series.shape[0] else moments.definite
    correlations = definite.standardized.dense
    bands = Bands.of(series.runs)
    rows, columns, waves = moments.standardized.rows, np.empty((0, 0)), np.empty((0, 0))
    if series.gappy:
        columns = np.ascontiguousarray(np.where(np.isnan(moments.deviations()), np.nan, rows).T)
    serial = not (series.independent or is_white(rows, correlations))
    if serial and not series.gappy:
        waves = np.ascontiguousarray(bands.coefficients(rows).T)
    n_rows = moments.n_rows * (1 - series.n_regressors / series.shape[0])
    return PcData(np.ascontiguousarray(correlations), n_rows, serial, columns, waves, bands.edges)


def _skew_corrected(found: Array, pairs: Array, rows: Array) -> Array:
    """Return the scores of plain correlations, lowered where the skew of both columns makes them likely by chance.

    The tail is that of a Poisson count with the same skewness, which is right for rare events that coincide.
    """
    scores, correlations = found[:, 0].copy(), found[:, 1]
    cubes = np.einsum("ij,ij,ij->j", rows, rows, rows) * np.sqrt(len(rows))
    # A score over its correlation is the root of the pair's effective sample size.
    skew = cubes[pairs].prod(axis=1) * correlations / np.maximum(scores, 1)
    at = np.flatnonzero(skew > _LEAST_SKEW)
    mean = skew[at] ** -2
    tails = special.gammainc(mean + scores[at] / skew[at], mean)
    scores[at] = np.clip(-special.ndtri(tails), 0, scores[at])
    return scores


def _adjacency(pairs: Array, scores: Array, p: int) -> sparse.csr_array:
    """Return the graph, with each edge's lowest score so far."""
    ends = np.r_[pairs, pairs[:, ::-1]].astype(np.int32).T
    return sparse.csr_array((np.r_[scores, scores], tuple(ends)), shape=(p, p))


def _tests(pairs: Array, degrees: Array, depth: int) -> Array:
    """Return the most tests that each pair can take."""
    return np.maximum(special.comb(degrees, depth), 1)[pairs].sum(axis=1)


def _pruned(graph: sparse.csr_array, pairs: Array, depth: int) -> sparse.csr_array:
    """Keep as many of each variable's strongest neighbours as there is time to condition on."""
    degrees = np.diff(graph.indptr)
    most = depth + 1
    while _tests(pairs, np.minimum(degrees, most + 1), depth).sum() * depth**2 <= _PRUNED_SHARE * _MOST_TESTS:
        most += 1
    rows = np.repeat(np.arange(len(degrees)), degrees)
    kept = np.lexsort((-graph.data, rows))[np.arange(graph.nnz) - graph.indptr[rows] < most]
    ends = rows[kept].astype(np.int32), graph.indices[kept]
    return sparse.csr_array((graph.data[kept], ends), shape=graph.shape)


def _search(
    data: PcData, pairs: Array, graph: sparse.csr_array, depth: int, critical: float
) -> tuple[Array, Array, bool]:
    """Run `separate` on parts of similar cost. Also say whether all neighbours took part, or only the strongest.

    Where the sets are too many for each test to read the rows, or a table with gaps is long, the correlations alone
    find each pair's most separating set, and only that one is tested on the rows.
    """
    exhaustive = depth < 2 or bool(_tests(pairs, np.diff(graph.indptr), depth).sum() * depth <= _MOST_TESTS)
    graph = graph if exhaustive else _pruned(graph, pairs, depth)
    tests = _tests(pairs, np.diff(graph.indptr), depth)
    length = max(data.columns.shape[1], data.waves.shape[1])  # reading a row costs about one plain test
    is_long = data.columns.shape[1] >= _AMPLE * len(data.correlations)
    screened = depth > 0 and (is_long or tests.sum() * length > _MOST_READ)
    costs = tests * max(depth, 1) + length if screened else tests * max(length, depth, 1)
    parts = np.split(pairs, 1 + np.flatnonzero(np.diff(np.cumsum(costs + _PAIR_TESTS) // _PART_TESTS)))
    p, label = len(data.correlations), f"PC, depth {depth}"
    if depth == 1 and (screened or not length) and tests.mean() > _DENSE_SHARE * p:
        found = run(_separate_densely, parts, data, graph.astype(bool).toarray(), critical, label=label)
    else:
        found = run(_separate, parts, data, graph, depth, critical, screened, label=label)
    best, sets = map(np.concatenate, zip(*found, strict=True))
    return best, sets, exhaustive


def _separate(
    pairs: Array, data: PcData, graph: sparse.csr_array, depth: int, critical: float, screened: bool
) -> tuple[Array, Array]:
    pairs = np.ascontiguousarray(pairs, np.int64)
    best, sets = separate(_plain(data) if screened else data, pairs, graph.indptr, graph.indices, depth, critical)
    if screened:
        retest(data, pairs, sets, best)
    return best, sets


def _separate_densely(pairs: Array, data: PcData, adjacent: Array, critical: float) -> tuple[Array, Array]:
    """Like `_separate` at a depth of one, with the correlations alone choosing the condition."""
    pairs, best = np.ascontiguousarray(pairs, np.int64), np.full((len(pairs), 2), np.inf)
    enough = np.tanh(max(critical, 0) / np.sqrt(max(data.rows - 4, 1e-300))) ** 2
    sets = most_separating(data.correlations, adjacent, pairs, enough)
    best[sets[:, 0] >= 0, 0] = np.finfo(float).max  # any score is lower
    retest(_plain(data), pairs, sets, best)
    if data.serial or len(data.columns):
        retest(data, pairs, sets, best)
    return best, sets


def _plain(data: PcData) -> PcData:
    """Return the data for tests that read the correlations alone."""
    return data._replace(serial=False, columns=np.empty((0, 0)))


def _colliders(
    data: PcData, scored: sparse.csr_array, removed_at: Array, deepest: int, critical: float
) -> set[tuple[int, int]]:
    """Return the arrows of every a → c ← b, with a and b apart and c outside the set that separates them.

    The first such set to be found would depend on the order of the columns. So this takes the one with the largest
    p-value, among the smallest sets of remaining neighbours that separate the pair. With none, it draws no arrow.
    """
    graph = scored.astype(bool)
    waiting = np.column_stack(sparse.triu((graph @ graph) > graph, 1).nonzero())
    arrows: set[tuple[int, int]] = set()
    for depth in range(deepest + 1):
        due = np.flatnonzero(removed_at[*waiting.T] <= depth)
        if not len(due):
            continue
        best, sets, _ = _search(data, waiting[due], scored, depth, -1.0)
        separated = best[:, 0] <= critical
        pairs, sets = waiting[due[separated]], sets[separated]
        which, middles = (graph[pairs[:, 0]] * graph[pairs[:, 1]]).nonzero()
        outside = (sets[which] != middles[:, None]).all(axis=1)
        for ends in pairs[which[outside]].T:
            arrows.update(zip(ends.tolist(), middles[outside].tolist(), strict=True))
        waiting = np.delete(waiting, due[separated], axis=0)
    return arrows
