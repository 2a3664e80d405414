"""Parts of an estimate that are small enough to draw, whatever its size."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from covtide.compute.arrays import Array
from covtide.estimators.results import edge_frame
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal
from covtide.matrices.hermitian import Hermitian
from covtide.matrices.low_rank import LowRank

MOST_WHOLE = 2500  # variables in a heat map of the whole matrix
_EXCERPT = 400  # variables drawn of a larger one
_MOST_PAIRS = 25_000_000  # among which the strongest edges are looked for


def covariance_among(matrix: Matrix, variables: Array) -> Array:
    """Return Σ[variables][:, variables], without forming the rest of a large matrix."""
    if isinstance(matrix, LowRank):
        factors = matrix.factors[variables]
        return factors * matrix.factor_signs @ factors.T + covariance_among(matrix.base, variables)
    if isinstance(matrix, Diagonal):
        return np.diag(matrix.variances[variables])
    if (held := matrix.held_sparse("covariance")) is not None:
        return held[variables][:, variables].toarray()
    if matrix.size <= MOST_WHOLE:
        return matrix.dense()[np.ix_(variables, variables)]
    units = sparse.eye_array(matrix.size, format="csc")[:, variables]
    return np.hstack([matrix.dot(units[:, k : k + 32].toarray())[variables] for k in range(0, len(variables), 32)])


def correlation_among(matrix: Matrix, variables: Array) -> Array:
    values = covariance_among(matrix, variables)
    scale = np.sqrt(np.maximum(values.diagonal(), np.finfo(float).tiny))
    return values / scale / scale[:, None]


def heatmap_variables(size: int) -> Array:
    """Return the variables that a heat map shows: all, or the first few hundred."""
    return np.arange(size if size <= MOST_WHOLE else _EXCERPT)


def cluster_order(correlation: Array) -> Array:
    """Return an order of the variables that puts correlated ones side by side."""
    if len(correlation) < 3:
        return np.arange(len(correlation))
    distances = np.clip(squareform(1 - correlation, checks=False), 0, None)
    return hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=len(correlation) <= 300))


def strongest_edges(fitted: Any, count: int) -> pd.DataFrame | None:
    """Return the first rows of `edges()`, or None if there are too many pairs to look through."""
    if not hasattr(fitted, "solve") or isinstance(fitted._any_matrix(), Hermitian):  # a graph only, or complex
        return fitted.edges().head(count)
    matrix = fitted._graph_matrix()
    held = [values for side in ("covariance", "precision") if (values := matrix.held_sparse(side)) is not None]
    if (held[0].nnz if held else matrix.size**2) > _MOST_PAIRS:
        return None
    return edge_frame(fitted.layout_, matrix.graph(), count)
