"""The last step of a fit: give the estimate back the variances and strong modes that regularising took from it.

The likelihood is insensitive to them, so cross-validation does not protect them.
"""

from dataclasses import replace

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family, Restores
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Diagonal
from covtide.matrices.low_rank import LowRank
from covtide.matrices.matching import (
    MATCH_TOLERANCE,
    match_modes,
    project_to_variances,
    rescaled,
    strengthen_mode,
    variances_along,
)
from covtide.matrices.triangular import SparseCholesky
from covtide.moments.base import Moments
from covtide.preprocess.components import DOMINANT_EIGENVALUE
from covtide.preprocess.targets import Bias, Targets

_TOLERATED_LOSS = 0.1  # in units of p / n, the Stein loss that even the best estimate of the variances has
_SLACK = 1e-3  # the relative error that a unit change of the precision may leave, where targets conflict
_UNREACHED = 0.1  # in logs: a variance so far from its target, and not half way there, is out of reach
_LOW_TRACE = 0.99  # of the total variance; an estimate with less also has its first mode checked
_ALTERNATIONS = 3  # between the first mode and the mean, which overlap, so that setting one moves the other
_MOST_COST = 0.01  # nats for each value: the in-sample loss that a graph may give up for its first mode (empirical)
_SAME_DIRECTION = 0.95  # a cosine, above which a later constraint replaces an earlier one


def restored(
    family: Family,
    estimate: Estimate,
    moments: Moments,
    bias: Bias | None = None,
    modes: bool = True,
    common_units: bool = False,
) -> Estimate:
    """Return an estimate made from `moments`, with the variances and strong `modes` of the rows before any `bias`."""
    if family.restores == Restores.NOTHING or (family.restores == Restores.VARIANCES and bias is None):
        return estimate
    matrix, factors = estimate.matrix, np.ones(1) if bias is None else bias.variance_factors
    if family.restores == Restores.VARIANCES and not (_is_precision(matrix) and _is_projected(matrix, moments)):
        return replace(estimate, matrix=matrix.scaled(np.sqrt(factors)))

    # A common factor is a plain change of scale, and comes last.
    level = float(np.median(factors))
    variances = moments.variances * factors / level
    targets = Targets(moments, bias, common_units)
    restore = _by_projection if _is_projected(matrix, moments) else _by_low_rank
    matrix, count = restore(matrix, variances, targets, modes and family.restores == Restores.MODES)
    if modes and family.restores == Restores.GRAPH:
        matrix = _within_graph(matrix, variances, targets)
    if level != 1:
        matrix = matrix.scaled(np.full(matrix.size, np.sqrt(level)))
    return replace(estimate, matrix=matrix, details=estimate.details | ({"restored_modes": count} if count else {}))


def _base(matrix: Matrix) -> Matrix:
    return _base(matrix.base) if isinstance(matrix, LowRank) else matrix


def _is_precision(matrix: Matrix) -> bool:
    return not isinstance(base := _base(matrix), SparseCholesky) and base.held_sparse("precision") is not None


def _is_projected(matrix: Matrix, moments: Moments) -> bool:
    """Whether to spend O(p³). Factors on a diagonal, from fewer rows than variables, have no fine structure to keep."""
    p = matrix.size
    return p <= cutoffs.MOST_CUBIC_PER_FOLD and not (p > moments.n_rows and isinstance(_base(matrix), Diagonal))


def _by_projection(matrix: Matrix, variances: Array, targets: Targets, modes: bool) -> tuple[Matrix, int]:
    """Match the variances, and any `modes` outside their bounds. Return the matrix and the count of such modes."""
    tolerance = _TOLERATED_LOSS * matrix.size / targets.moments.n_effective
    slack = _SLACK if targets.bias else 0.0  # the variances of one set of rows cannot contradict each other
    vectors, wanted = np.zeros((matrix.size, 0)), np.zeros(0)
    if modes:
        # Variance that an estimate has lost is sought in the modes first, so they are judged in the units of the rows.
        vectors, wanted = targets.modes.violated(variances_along(matrix, variances, targets.modes.vectors))
    ratios = matrix.diagonal() / variances
    if len(wanted) or np.abs(ratios - 1).max() > MATCH_TOLERANCE:
        start, matrix = matrix, project_to_variances(matrix, variances, tolerance, vectors, wanted, slack)
        # Closely related variables may not allow a correction of each one's variance. Their modes matter more.
        before, after = np.abs(np.log([ratios, matrix.diagonal() / variances])).max(axis=1)
        if after > max(before / 2, _UNREACHED) and not np.allclose(variances, targets.moments.variances, 1e-9, 0):
            return _by_projection(start, targets.moments.variances, targets, modes)
    # Averaging precisions loses variance, most of all in the first mode, dominant or not.
    for directions in targets.dominant(first=ratios.mean() < _LOW_TRACE) * _ALTERNATIONS if modes else ():
        vector, target = directions.violated(variances_along(matrix, variances, directions.vectors))
        if len(target):
            others = np.abs(vector[:, 0] @ vectors) < _SAME_DIRECTION
            vectors, wanted = np.c_[vectors[:, others], vector], np.r_[wanted[others], target]
            matrix = project_to_variances(matrix, variances, tolerance, vectors, wanted, slack)
    return matrix, len(wanted)


def _by_low_rank(matrix: Matrix, variances: Array, targets: Targets, modes: bool) -> tuple[Matrix, int]:
    """The same in O(p), by adding factors and rescaling."""
    # A sparse precision this large is no blend, and so has the variances of its moments.
    start, diagonal, count = matrix, targets.moments.variances if _is_precision(matrix) else matrix.diagonal(), 0
    for directions in (targets.modes, *targets.dominant() * _ALTERNATIONS) if modes else ():
        present = variances_along(matrix, diagonal, directions.vectors)
        vectors, wanted = directions.violated(present)
        if len(wanted):
            # The modes that are in bounds are held, or raising a weak one would raise a strong one far more.
            held = (directions.low <= present) & (present <= directions.high)
            both = np.c_[vectors, directions.vectors[:, held]], np.r_[wanted, present[held]]
            (matrix, diagonal), count = match_modes(matrix, diagonal, *both), count + len(wanted)
    if count and matrix.size <= cutoffs.MOST_CUBIC_PER_FOLD:  # conflicting targets need a joint solution
        currents = [(each, variances_along(matrix, diagonal, each.vectors)) for each in targets.dominant()]
        if any(len(each.violated(current)[1]) for each, current in currents):
            return _by_projection(start, variances, targets, modes)
    return matrix if np.allclose(diagonal, variances, 1e-9, 0) else rescaled(matrix, diagonal, variances), count


def _within_graph(matrix: Matrix, variances: Array, targets: Targets) -> Matrix:
    """Raise the first mode of a sparse precision, unless the rows themselves then fit it clearly worse."""
    current = variances_along(matrix, variances, targets.leading.vectors)
    vector, target = targets.leading.violated(current)
    # A graph with no dominant mode of its own would raise many small ones.
    if not len(target) or current[0] < DOMINANT_EIGENVALUE:
        return matrix
    raised, diagonal = strengthen_mode(matrix, variances, vector, target[0])
    raised, moments = raised.scaled(np.sqrt(variances / diagonal)), targets.moments
    rows = moments.standardized.root * moments.scale if moments.tall else moments.rows
    before, after = ((each.quadratic(rows).sum() + each.log_det) / (2 * each.size) for each in (matrix, raised))
    return raised if after < before + _MOST_COST else matrix
