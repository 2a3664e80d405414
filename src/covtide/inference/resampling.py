"""Stability selection: how often each edge is selected when blocks of rows are subsampled."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from covtide.compute.arrays import Array
from covtide.compute.tasks import stream
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import Table, ingest
from covtide.estimators.base import FamilyEstimator, SeriesEstimator
from covtide.estimators.parameters import auto_or_number
from covtide.families.base import Family
from covtide.fitting.fit import fit, require_memory
from covtide.matrices.base import edge_weights
from covtide.moments.base import Moments
from covtide.moments.columns import read
from covtide.moments.series import Series
from covtide.preprocess.dependence import with_dependence
from covtide.preprocess.preparation import Prepared
from covtide.selection import resampling
from covtide.selection.folds import FEWEST_ROWS

_NOT_SPARSE = "stability needs an estimator of one sparse graph, such as GraphicalLasso() or PCAlgorithm(); got {!r}."


def stability(
    estimator: Any,
    X: Any,
    *,
    groups: Any = None,
    confounds: Any = None,
    group_means: bool = True,
    n_resamples: int = 50,
    block_length: int | str = "auto",
    random_state: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Refit on random halves of the blocks of time, and count how often each edge is selected.

    This is stability selection [1]_, with blocks in place of single rows so that serial dependence is kept.

    Parameters
    ----------
    estimator : estimator
        A sparse estimator of this package, or a scikit-learn estimator with a sparse ``precision_``. It is not changed.
        What one of this package chooses by cross-validation is chosen once, on all the rows.
    X : array, data frame or DataArray of shape (n, p)
        Rows are times. NaN is a missing value.
    groups : array of shape (n,), optional
        Marks separate runs. Rows are not neighbours across them.
    confounds : array or frame of shape (n, c), or names of columns of X, optional
        Regressed out of every variable first. A row in which one is missing is left out.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False, here or on the estimator, pools them.
    n_resamples : int, default=50
        The number of half-samples, at least 2.
    block_length : "auto" or int, default="auto"
        In rows. "auto" follows the measured dependence, and is 1 for an estimator with ``independent=True``.
        Band-passed rows are replaced by fewer, independent ones, which are drawn singly.
    random_state : int, Generator or None, default=0
        Draws the blocks.

    Returns
    -------
    DataFrame
        One row for every edge that was ever selected, most frequent first: ``source``, ``target``, the ``frequency``
        of selection from 0 to 1, and the mean ``weight`` where selected. Directions are ignored. ``attrs`` holds
        ``block_length`` and ``n_resamples``.

    Raises
    ------
    TypeError
        If the estimator gives no graph.
    ValueError
        If its graph is dense, or there are too few rows.

    See Also
    --------
    edge_test : P-values and false discovery rates for all pairs.

    References
    ----------
    .. [1] Meinshausen, N. and Bühlmann, P. (2010). Stability selection. Journal of the Royal Statistical Society B 72,
       417–473.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 10), 600, phi=0.5, random_state=0)
    >>> stable = ct.stability(ct.NeighborhoodSelection(), rows).query("frequency > 0.9")
    >>> len(stable), bool((stable.target - stable.source == 1).all())
    (9, True)
    """
    if not isinstance(n_resamples, Integral) or n_resamples < 2:
        raise ValueError(f"n_resamples must be a whole number from 2; got {n_resamples!r}.")
    is_native = isinstance(estimator, SeriesEstimator)
    if not hasattr(estimator, "edges" if is_native else "get_precision"):
        raise TypeError(_NOT_SPARSE.format(estimator))
    table = (estimator._table if is_native else ingest)(X, None, groups, confounds, group_means=group_means)
    n, p = warn_if_nonstationary(table).series.shape
    if n < FEWEST_ROWS:
        raise ValueError(f"stability needs at least {FEWEST_ROWS} rows, but X has {n}.")
    length = auto_or_number("block_length", block_length, whole=True, most=n // 2)
    family, prepared = _tuned_family(estimator, table) if isinstance(estimator, FamilyEstimator) else (None, None)
    rows = with_dependence(table.series) if prepared is None else prepared.raw
    if length is None or (prepared is not None and prepared.is_reduced):
        length = resampling.block_length(rows)
    length = max(length, 1)
    masks = resampling.block_halves(rows.shape[0], length, n_resamples, np.random.default_rng(random_state))

    if prepared is not None:
        graphs = stream(_by_family, masks, family, prepared.series, prepared.series.moments(), label="Resampling")
    else:
        graphs = stream(_by_refitting, masks, estimator, table.series, label="Resampling")
    # The real part counts and the imaginary part sums the weights, so that both keep one pattern.
    totals = sparse.csr_array((p, p), dtype=complex)
    for graph in graphs:
        totals += sparse.csr_array((1 + 1j * graph.data, (graph.row, graph.col)), shape=(p, p))
    edges = totals.tocoo()
    counts, sums = edges.data.real, edges.data.imag
    source, target = (table.layout.names(table.layout.kept[end]).to_flat_index() for end in edges.coords)
    frame = pd.DataFrame(
        {"source": source, "target": target, "frequency": counts / n_resamples, "weight": sums / counts}
    )
    frame = frame.sort_values(["frequency", "weight"], ascending=False, key=abs, ignore_index=True)
    frame.attrs = {"block_length": length, "n_resamples": n_resamples}
    return frame


def _tuned_family(estimator: FamilyEstimator, table: Table) -> tuple[Family, Prepared]:
    """Return the family with its settings chosen, and the prepared rows that they were chosen on."""
    family = estimator._family(table.layout)
    options = estimator._options(family, table)
    require_memory(family, *table.series.shape)
    prepared = options.prepare_for(family, table.series)
    result = fit(family, table.series, options, prepared)
    matrix = result.matrix
    if matrix.held_sparse("covariance") is None and matrix.held_sparse("precision") is None and matrix.graph().nnz:
        raise ValueError(_NOT_SPARSE.format(estimator) + " On these rows its estimate links every pair.")
    return result.family, prepared


def _by_family(mask: Array, family: Family, series: Series, whole: Moments) -> sparse.coo_array:
    return family.estimate(series.moments(mask.astype(float), whole=whole)).matrix.graph()


def _by_refitting(mask: Array, estimator: Any, series: Series) -> sparse.coo_array:
    rows = read(series.values)
    if not isinstance(estimator, SeriesEstimator):
        return edge_weights(clone(estimator).fit(rows[mask]).get_precision(), "precision")
    half = ingest(rows, mask, series.runs, independent=series.independent, group_means=False)  # already centred
    n_regressors = round(series.n_regressors * mask.mean())
    events = tuple(np.flatnonzero(np.isin(half.layout.kept, series.event_columns)).tolist())
    half = replace(half, series=replace(half.series, n_regressors=n_regressors, event_columns=events))
    edges = clone(estimator)._fit_table(half).edges()
    ends = np.sort(edges[["source", "target"]].to_numpy(dtype=int), axis=1).T
    return sparse.coo_array((edges["weight"].to_numpy(), tuple(ends)), shape=(rows.shape[1],) * 2)
