"""Tables of how edges and leading eigenvalues move through time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.memory import require
from covtide.compute.tasks import report
from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator, FamilyEstimator

_MOST_HELD = 2**22  # edges, over all times; with more, the estimates are made a second time instead of being kept


@dataclass(frozen=True, eq=False)
class History:
    """The result of `TimeVarying.history`: three data frames with a row for each time.

    Attributes
    ----------
    edges : DataFrame
        A column ``(source, target)`` for each edge, with its weight, or 0 where it is absent. Columns are sorted by
        their sum of squared weights, largest first.
    eigenvalues : DataFrame
        The leading eigenvalues of the covariance, in columns 1, 2, ... NaN where the estimate is a graph alone.
    summary : DataFrame
        The columns ``n_edges``, ``mean_variance`` and ``effective_sample_size``.

    See Also
    --------
    TimeVarying.history : Makes this result.

    Examples
    --------
    >>> import covtide as ct
    >>> rows, _ = ct.simulate.changing("jump", 10, 300, random_state=0)
    >>> history = ct.TimeVarying(ct.GraphicalLasso(0.1), bandwidth=60).fit(rows).history(5, n_edges=2)
    >>> history.edges.shape, history.eigenvalues.shape
    ((5, 2), (5, 3))
    """

    edges: pd.DataFrame
    eigenvalues: pd.DataFrame
    summary: pd.DataFrame


def _edges(estimate: FamilyEstimator) -> sparse.csr_array:
    """Return the weights of an estimate's edges, at the positions of their ends among all variables."""
    graph, layout = estimate._graph_matrix().graph(), estimate.layout_
    return sparse.csr_array((graph.data, (layout.kept[graph.row], layout.kept[graph.col])), shape=(layout.size,) * 2)


def _with_edges(estimates: Iterator[FamilyEstimator]) -> Iterator[tuple[FamilyEstimator, sparse.csr_array, bool]]:
    """Yield each estimate, its edges, and whether it is new. A constant covariance is one matrix at every time."""
    last = None
    for estimate in estimates:
        if is_new := estimate.matrix_ is not last:
            last, edges = estimate.matrix_, _edges(estimate)
        yield estimate, edges, is_new


def history_of(
    path: Callable[[], Iterator[FamilyEstimator]],
    times: pd.Index,
    layout: Layout,
    n_edges: int | None,
    n_eigenvalues: int,
) -> History:
    """Follow the estimates that `path` yields, one for each of `times`."""
    eigenvalues, summary = np.full((len(times), min(n_eigenvalues, len(layout.kept))), np.nan), []
    strengths, held, count = sparse.csr_array((layout.size,) * 2), [], 0
    variance = np.nan
    for step, (estimate, edges, is_new) in enumerate(_with_edges(path())):
        matrix = estimate.matrix_
        if not is_new:
            eigenvalues[step] = eigenvalues[step - 1]
        elif isinstance(estimate, CovarianceEstimator):  # and not a graph alone
            variance = matrix.diagonal().mean()
            if wanted := min(n_eigenvalues, matrix.size):
                eigenvalues[step, :wanted] = matrix.eigenpairs(wanted)[0]
        summary.append((edges.nnz, variance, estimate.effective_sample_size_))
        if n_edges != 0:
            strengths, count = strengths + edges.power(2), count + edges.nnz * is_new
            held.append(edges)
            if count > _MOST_HELD:
                held.clear()
        report("Tracking", step + 1, len(times))

    strengths = strengths.tocoo()
    strongest = np.argsort(-strengths.data, kind="stable")[:n_edges]
    source, target = strengths.row[strongest], strengths.col[strongest]
    require(16 * len(times) * len(source), f"A history of {len(source):,} edges", "Ask for fewer edges or times.")
    weights = np.zeros((len(times), len(source)))
    graphs = held or (edges for _, edges, _ in _with_edges(path()))
    for step, edges in enumerate(graphs if len(source) else []):
        weights[step] = edges[source, target]
    ends = [layout.names(end).to_flat_index() for end in (source, target)]
    return History(
        pd.DataFrame(weights, times, pd.MultiIndex.from_arrays(ends, names=["source", "target"])),
        pd.DataFrame(eigenvalues, times, pd.RangeIndex(1, eigenvalues.shape[1] + 1, name="rank")),
        pd.DataFrame(summary, times, ["n_edges", "mean_variance", "effective_sample_size"]),
    )
