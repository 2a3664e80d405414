"""Weights w with wᵀ·patterns = I. Each gives an unbiased estimate wᵀy, and so does any mixture of them."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from covtide.applications.estimates import fit_covariance, matrix_of
from covtide.compute.arrays import Array
from covtide.data.table import Table
from covtide.estimators.vecchia import VecchiaPrecision
from covtide.matrices.base import Matrix
from covtide.moments.rows import RowMoments
from covtide.preprocess.preparation import prepare

_RIDGES = (10.0, 1.0, 0.1, 0.01)  # of the mean nonzero eigenvalue; mixtures fill in between
_NEIGHBORS, _LOCAL_PENALTIES = 10, (0.3, 30.0)  # a light and a heavy ridge, for the mixture to choose between
_COLLINEAR = 1e-7  # the least singular value of unit patterns, below which their Gram matrix is rounding
_LEAST_TYPICAL = 0.3  # the variance by the median deviation, over the variance; Student's t with 3 degrees has 0.43


def has_full_rank(patterns: Array) -> bool:
    """Whether the columns are linearly independent, whatever their units."""
    units = patterns / np.maximum(np.linalg.norm(patterns, axis=0), np.finfo(float).tiny)
    return len(units) >= units.shape[1] and np.linalg.matrix_rank(units, _COLLINEAR) == units.shape[1]


def mostly_still(rows: Array) -> Array:
    """Return which columns vary less than most, and get that variance from a few rows.

    They would take nearly all the weight, yet the control rows cannot tell how far they will move next.
    """
    variances = np.nanvar(rows, axis=0)
    typical = np.nanmedian(np.abs(rows - np.nanmedian(rows, axis=0)), axis=0) / ndtri(0.75)
    return (typical**2 < _LEAST_TYPICAL * variances) & (variances < np.median(variances))


def candidates(table: Table, patterns: Array, covariance: Any) -> tuple[Array, Matrix]:
    """Return weights as candidates × variables × patterns, and the covariance that was fitted.

    The first are those of ordinary least squares, and the second those of that covariance.
    """
    if not has_full_rank(patterns):
        raise ValueError(
            "The patterns differ only in variables that are constant or missing in most control rows, so their errors "
            "cannot be measured."
        )
    if covariance is None:
        solved, matrix = _default_solutions(table, patterns)
    else:
        matrix = matrix_of(fit_covariance(covariance, table))
        solved = [matrix.solve(patterns)]
    return np.array([np.linalg.solve(each.T @ patterns, each.T).T for each in (patterns, *solved)]), matrix


def _default_solutions(table: Table, patterns: Array) -> tuple[list[Array], Matrix]:
    """Return Σ⁻¹·patterns for local and for ridge covariances, and the first of those. The mixture does the tuning."""
    moments = prepare(table.series, "auto", "auto").moments
    estimators = [VecchiaPrecision(_NEIGHBORS, alpha=alpha) for alpha in _LOCAL_PENALTIES]
    if table.series.gappy:  # only a whole fit runs EM
        matrices = [matrix_of(fit_covariance(each, table)) for each in estimators]
    else:
        matrices = [each._family(table.layout).estimate(moments).matrix for each in estimators]
    solved = [matrix.solve(patterns) for matrix in matrices]
    for scale in (np.ones((len(patterns), 1)), moments.scale[:, None]):
        solved += [each / scale for each in _ridge_solutions(moments.rows / scale.T, patterns / scale)]
    return solved, matrices[0]


def _ridge_solutions(rows: Array, patterns: Array) -> list[Array]:
    """Return a multiple of (rowsᵀrows + λI)⁻¹·patterns for each ridge λ."""
    values, vectors = RowMoments(rows, np.ones(len(rows)), np.zeros(rows.shape[1])).spectrum
    along = vectors.T @ patterns
    return [patterns - vectors @ (along * (values / (values + ridge * values.mean()))[:, None]) for ridge in _RIDGES]
