"""Tests of lagged links, given the rest of the past."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import run_here
from covtide.data.screening import warn_if_nonstationary, warn_of_outliers
from covtide.data.table import Table, ingest
from covtide.dynamics.fitting import fit, search_footprint
from covtide.dynamics.record import Record, standardized_record
from covtide.dynamics.transition import lagged
from covtide.estimators.parameters import switch, whole_number
from covtide.inference.associations import PENALTY
from covtide.inference.edges import statistics
from covtide.inference.null import Associations, Margins
from covtide.inference.sampling import normalized
from covtide.moments.footprint import Footprint
from covtide.solvers.lasso.coefficients import Coefficients
from covtide.solvers.lasso.solver import lassos
from covtide.solvers.pc.conditioning import given_neighbors

# A persistent source biases a score by up to 4 / √(n(1 − φ²)) (Stambaugh 1999), which is 0.3 at this many rows.
_FEWEST_FRESH_ROWS = 200
_PENALTY_SHARES = (1.0, 0.6, 0.35)  # of the usual penalty; the next is tried while the parents leave links behind
_MOST_REJECTED = 0.07  # at 5%, of the links outside the parents; more shows that the lasso has missed some
_MOST_PARENTS, _ROWS_PER_PARENT = 30, 15  # on average; beyond, more parents cost too much time or power
_LASSO_ROUNDS = 3  # for the residual variances that scale the penalties
_FEWEST_DOF = 4  # with fewer, a link is not tested
_ERROR_LAGS, _ERROR_SCORE = (
    12,
    3.0,
)  # autocorrelations of the errors count up to this lag, beyond so many standard errors
_LEAST_INFLATION = 0.25  # a truncated sum of autocorrelations could make the variance negative


def lag_test(
    X: Any, lags: int = 1, *, groups: Any = None, group_means: bool = True, robust: bool | str = "auto"
) -> pd.DataFrame:
    """Test whether each variable helps to predict each one some rows later, given the rest of the past.

    A lasso finds the part of the past that predicts each target. Each link is then a partial correlation given that
    part, tested as in `edge_test`, with allowance for skewness, heavy tails and changing volatility. A persistent
    source is also conditioned on its own previous value, which keeps the level near a unit root [1]_. The links must
    be sparse, or the rows many: a link too weak to be found can lend its effect to a source that resembles it.

    A link is Granger's [2]_: it shows prediction, and not cause. A driver that was not measured, a series that is a
    noisy or late record of another, or too few lags can each make one. On band-passed rows, the p-values are too small
    beyond about four lags.

    Parameters
    ----------
    X : array, data frame or DataArray of shape (n, p)
        Rows are evenly spaced times, or working days. NaN is a missing value.
    lags : int, default=1
        Links are tested at each lag from 1 to this.
    groups : array of shape (n,), optional
        Marks separate runs. No lag crosses from one to another.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False pools them.
    robust : "auto" or bool, default="auto"
        Treat outliers as missing. "auto" takes only isolated values beyond 32 robust standard deviations that the
        tail of their column does not explain; True cuts at six.

    Returns
    -------
    DataFrame
        One row for each ``source``, ``target`` and ``lag``, a series' own lags included: the partial correlation as
        ``estimate``, its standard error ``se``, the two-sided ``p_value``, and the Benjamini–Hochberg ``q_value``. A
        link with too few observed rows gets NaN. ``attrs`` holds ``lags``, the ``n_rows`` that were predicted, the
        ``persistent`` sources, and the ``excluded`` variables.

    Raises
    ------
    ValueError
        If the times are uneven, or the rows too few for the lags.

    See Also
    --------
    VectorAutoregression : The coefficients, and forecasts.
    edge_test : Links within one row.

    References
    ----------
    .. [1] Toda, H. Y. and Yamamoto, T. (1995). Statistical inference in vector autoregressions with possibly integrated
       processes. Journal of Econometrics 66, 225–250.
    .. [2] Granger, C. W. J. (1969). Investigating causal relations by econometric models and cross-spectral methods.
       Econometrica 37, 424–438.

    Examples
    --------
    >>> import numpy as np
    >>> import covtide as ct
    >>> rows = np.random.default_rng(0).standard_normal((500, 4))
    >>> rows[2:, 1] += 0.5 * rows[:-2, 0]
    >>> ct.lag_test(rows, lags=2).query("q_value < 0.01")[["source", "target", "lag"]].to_numpy().tolist()
    [[0, 1, 2]]
    """
    lags, robust = whole_number("lags", lags), switch("robust", robust)
    return links_in(
        warn_if_nonstationary(ingest(X, None, groups, group_means=group_means, robust=robust)), lags, robust
    )


def links_in(table: Table, lags: int, robust: bool | str = "auto") -> pd.DataFrame:
    """Return `lag_test` of rows that are checked already."""
    footprint = Footprint(copies=5 * (lags + 2) + 1, vectors=24)
    footprint.require("Testing the lagged links in", table.series)
    record, _, _, outliers = standardized_record(table, robust)
    if not record.observed.all():
        search_footprint().require("Testing the lagged links in", table.series)
    record.require_targets(lags)
    n, p = record.values.shape
    size = 8 * ((lags + 2) * p) ** 2 + 300 * lags * p**2 + 40 * n * p * (lags + 2)
    require(size, f"Testing all links among {p:,} variables", "Test a subset of the variables, or fewer lags.")
    values = record.values if record.observed.all() else fit(record, lags, ["separate", "sparse"]).filled
    persistent = _persistent(record, values, lags)
    rows = record.targets(lags + int(persistent.any()))
    for share in _PENALTY_SHARES:
        found, parents = _associations(record, values, rows, lags, persistent, share * PENALTY)
        if not _lacks_parents(found, parents, len(rows)):
            break
    warn_of_outliers(outliers)

    source, target, lag = np.indices((p, p, lags)).reshape(3, -1)
    names = table.layout.names(table.layout.kept).to_flat_index()
    columns = {"source": names[source], "target": names[target], "lag": lag + 1}
    frame = pd.DataFrame(columns | statistics(found, (target, (lag + 1) * p + source)), copy=False)
    frame.attrs = {"lags": lags, "n_rows": len(rows), "persistent": names[persistent].tolist()}
    frame.attrs["excluded"] = table.layout.excluded()
    return frame


def _persistent(record: Record, values: Array, lags: int) -> Array:
    """Say which series change so slowly that their rows are worth few, if there are rows for one more lag."""
    rows = record.targets(lags)
    now, before = (normalized(values[each] - values[each].mean(axis=0)) for each in (rows, rows - 1))
    slow = len(rows) * (1 - np.einsum("tj,tj->j", now, before) ** 2) < _FEWEST_FRESH_ROWS
    return slow & (2 * len(record.targets(lags + 1)) >= len(rows))


def _parents(gram: Array, p: int, lags: int, n: int, strength: float) -> sparse.csr_array:
    """Return the lasso of each target on the past, in which its own lags are free."""
    past, own = slice(p, (lags + 1) * p), np.arange(p)
    among, targets, sets = np.ascontiguousarray(gram[past, past]), gram[:p, past], Coefficients.empty((p, lags * p))
    noise = 1 - targets.diagonal() ** 2
    for _ in range(_LASSO_ROUNDS):
        alphas = strength * np.sqrt(2 * np.log(max(lags * p, 2)) * np.maximum(noise, 1e-10) / n)
        penalty = np.repeat(alphas[:, None], lags * p, axis=1)
        penalty.reshape(p, lags, p)[own, :, own] = 0
        slopes = (found := lassos(among, targets, penalty, sets)).toarray()
        noise = 1 - (slopes * targets + abs(slopes) * penalty).sum(axis=1)
    return found


def _lacks_parents(found: Associations, parents: sparse.csr_array, n: int) -> bool:
    """Whether many weak links were missed, as in a dense graph, and there is room to condition on more."""
    p, others = len(found.estimate), parents.toarray() == 0
    scores = (found.estimate**2 / (found.gaussian_variance * np.maximum(found.cokurtosis, 1)))[:, p:][others]
    has_room = parents.nnz < p * min(_MOST_PARENTS, n / _ROWS_PER_PARENT)
    return bool(has_room and np.count_nonzero(scores > special.chdtri(1, 0.05)) > _MOST_REJECTED * len(scores))


def _associations(
    record: Record, values: Array, rows: Array, lags: int, persistent: Array, strength: float
) -> tuple[Associations, sparse.csr_array]:
    """Return the tables of each target against lags 0 to `lags`, and the parents that it was conditioned on."""
    p = values.shape[1]
    depth, width = lags + int(persistent.any()), (lags + 1) * p
    stacked = lagged(values, rows, range(depth + 1))
    stacked = normalized(stacked - stacked.mean(axis=0))
    gram, n, seen = stacked.T @ stacked, len(rows), record.observed[rows]
    np.fill_diagonal(gram, 1 + 1e-10)  # a column that is constant in these rows, or a copy, stays solvable
    parents = _parents(gram, p, lags, n, strength)

    # Each column's neighbours are what it is conditioned on: a target's parents, and a persistent source's last value.
    slow = p + np.flatnonzero(np.tile(persistent, lags))
    counts = np.r_[np.diff(parents.indptr), np.isin(np.arange(p, len(gram)), slow)]
    starts, neighbors = (
        each.astype(np.int32) for each in (np.r_[0, counts.cumsum()], np.r_[parents.indices, slow] + p)
    )
    stacked[:, :p] *= seen
    sources = stacked[:, :width].copy()
    if len(slow):
        sources[:, slow] = normalized(stacked[:, slow] - stacked[:, slow + p] * gram[slow, slow + p])

    estimate, past = np.zeros((p, width)), np.arange(p, width)

    def test(targets: Array) -> None:
        for target in targets:
            products = gram if seen[:, target].all() else _correlations(stacked, seen[:, target])
            estimate[target, p:] = given_neighbors(products, starts, neighbors, np.full_like(past, target), past)
            given = neighbors[starts[target] : starts[target + 1]]
            slopes = np.linalg.solve(products[np.ix_(given, given)], products[given, target])
            errors = stacked[:, target] - stacked[:, given] @ slopes
            sources[:, target] = (errors - errors[seen[:, target]].sum() / max(seen[:, target].sum(), 1)) * seen[
                :, target
            ]

    run_here(test, np.array_split(np.arange(p), 1 + p // 128), label="Testing links")
    return _with_variances(estimate, normalized(sources), record, rows, counts), parents


def _correlations(stacked: Array, kept: Array) -> Array:
    """Return the correlations over the rows in which a target was observed."""
    rows = stacked[kept]
    sums = rows.sum(axis=0)
    products = rows.T @ rows - np.outer(sums, sums) / max(kept.sum(), 1)
    scale = np.sqrt(np.maximum(products.diagonal(), 1e-12))
    products /= np.outer(scale, scale)
    np.fill_diagonal(products, 1 + 1e-10)
    return products


def _with_variances(estimate: Array, columns: Array, record: Record, rows: Array, n_given: Array) -> Associations:
    """`columns` are each target's errors, and then the sources, at a length of one.

    Errors that the past does not predict have uncorrelated products with it, so the rows count as independent.
    """
    (p, width), seen = estimate.shape, record.observed[rows]
    counts, squares = seen.sum(axis=0), np.square(columns)
    dof = counts[:, None] - 1.0 - n_given[:p, None] - n_given[:width]
    dof[dof < _FEWEST_DOF] = np.nan
    variance = np.divide(_serial_inflation(columns, p, counts), dof, out=dof)
    if record.shifts is not None:  # each shift repeats one direction of the noise
        variance *= 1 + 2 * len(record.shifts) / len(rows)
    cokurtosis = squares[:, :p].T @ squares
    cokurtosis *= counts[:, None]
    if not seen.all():
        cokurtosis /= np.maximum(seen.T @ squares, 1e-12)
    margins = Margins.of(columns, np.r_[np.maximum(counts, 1), np.full(width - p, len(rows))])
    return Associations(estimate, variance, cokurtosis, margins, np.zeros(width, dtype=bool), "lasso parents")


def _serial_inflation(columns: Array, p: int, counts: Array) -> Array:
    """Return Bartlett's factor, which differs from 1 only for a target whose errors too few lags leave correlated."""
    lags = range(1, min(_ERROR_LAGS, len(columns) // 4) + 1)
    correlations = np.array([np.einsum("tj,tj->j", columns[lag:], columns[:-lag]) for lag in lags])
    errors = np.where(correlations[:, :p] ** 2 * counts > _ERROR_SCORE**2, correlations[:, :p], 0)
    inflation = 2 * errors.T @ correlations
    inflation += 1
    return np.maximum(inflation, _LEAST_INFLATION, out=inflation)
