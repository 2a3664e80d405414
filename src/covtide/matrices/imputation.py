"""The Gaussian mean and variance of each missing cell given the rest of its row, for every form of matrix."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.matrices import gaussian
from covtide.matrices.base import Matrix, symmetrized
from covtide.matrices.conditioning import Conditional, Gaps
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.factorizations import SparseLU, factorize
from covtide.matrices.fill import factor_cost, is_affordable
from covtide.matrices.iterative import conjugate_gradients
from covtide.matrices.low_rank import LowRank

_MOST_INVERTED_FOR_VARIANCES = 5000  # variables, where the form offers nothing but solves
_MOST_LINKED = 0.03  # the share of a block's entries up to which a sparse factorisation is the quicker
_BATCH_CELLS = 2**19
_TOLERANCE = 1e-9


def conditional_mean(matrix: Matrix, rows: Array, variances: Array | None = None) -> Array:
    """Return centred rows with each NaN replaced by its expectation given the rest of its row.

    A large matrix is only solved with. `variances` of about the right size, if at hand, take the units out of that.
    """
    missing = np.isnan(rows)
    gappy = np.flatnonzero(missing.any(axis=1))
    if not len(gappy):
        return rows
    if isinstance(matrix, Diagonal):
        return np.where(missing, 0, rows)
    if matrix.size <= gaussian.MOST_INVERTED:
        return Conditional(Gaps(missing), matrix.dense("precision")).mean(rows)
    filled, units = rows.astype(float), _rough_variances(matrix) if variances is None else variances
    for batch in np.array_split(gappy, -(-len(gappy) // max(8, _BATCH_CELLS // matrix.size))):
        filled[batch] = _filled_columns(matrix, np.ascontiguousarray(filled[batch].T), units).T
    return filled


def conditional_variance(matrix: Matrix, missing: Array) -> Array:
    """Return the variance of each `missing` cell given the rest of its row, and zero for the other cells.

    With a sparse precision, or factors on top of one, a pattern costs a sparse factorisation. Other large forms take
    one solve for each missing cell of a pattern.
    """
    if isinstance(matrix, Diagonal):
        return missing * matrix.variances
    gaps, result = Gaps(missing), np.zeros(missing.shape)
    blocks = gaussian.Blocks.of(matrix)
    if blocks is None and matrix.size <= _MOST_INVERTED_FOR_VARIANCES:
        return gaps.table(Conditional(gaps, matrix.dense("precision")).variances())
    for rows, columns in gaps.patterns():
        block = _by_solving(matrix, columns) if blocks is None else blocks.at(columns)
        result[np.ix_(rows, columns)] = _inverse_diagonal(block)
    return result


def _rough_variances(matrix: Matrix) -> Array:
    """Return variances of the right size, which take the units out of an iteration."""
    while isinstance(matrix, LowRank):
        matrix = matrix.base
    precision = matrix.held_sparse("precision")
    return matrix.diagonal() if precision is None else 1 / precision.diagonal()


def _filled_columns(matrix: Matrix, columns: Array, units: Array) -> Array:
    """Minimise xᵀΣ⁻¹x over the missing cells of each column x."""
    missing = np.isnan(columns)
    columns[missing] = 0
    gradient = matrix.solve(columns) * missing
    return columns - conjugate_gradients(lambda cells: matrix.solve(cells) * missing, gradient, units, _TOLERANCE)


def _inverse_diagonal(matrix: Matrix) -> Array:
    base = matrix.base if isinstance(matrix, LowRank) else matrix
    if not isinstance(base, Explicit):
        solve, diagonal = base.solve, 1 / base.diagonal()
    else:
        # Scattered gaps are linked only to those nearby, so their block fills in far less than its bandwidth suggests.
        values = base.values
        scattered = base.held_sparse("covariance") is not None and values.nnz < _MOST_LINKED * base.size**2
        factor = SparseLU(values) if scattered and is_affordable(*factor_cost(values)) else factorize(values)
        solve, diagonal = factor.solve, factor.inverse_diagonal
    if not isinstance(matrix, LowRank):
        return diagonal
    solved = solve(matrix.factors)
    core = np.diag(matrix.factor_signs) + matrix.factors.T @ solved  # Woodbury's identity
    return diagonal - np.einsum("jk,kj->j", solved, np.linalg.solve(core, solved.T))


def _by_solving(matrix: Matrix, columns: Array) -> Matrix:
    """Return a block of Σ⁻¹, from solves alone."""
    count = len(columns)
    require(32 * count**2, f"The variances of {count:,} missing values in one row", "Ask for the means alone.")
    block = np.empty((count, count))
    for some in np.array_split(np.arange(count), -(-count // max(8, _BATCH_CELLS // matrix.size))):
        checkpoint()
        picks = np.zeros((matrix.size, len(some)))
        picks[columns[some], np.arange(len(some))] = 1
        block[:, some] = matrix.solve(picks)[columns]
    return Explicit(symmetrized(block))
