"""The Gaussian likelihood of rows that may have missing values."""

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import Matrix
from covtide.matrices.conditioning import Gaps, block_terms
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.factorizations import Cholesky
from covtide.matrices.low_rank import LowRank

MOST_INVERTED = 1000  # variables for which a dense precision is the quickest way; this changes the cost alone


class Blocks:
    """The blocks of Σ⁻¹ for a matrix with a sparse precision, or with factors on top of one."""

    def __init__(self, matrix: Matrix, precision: sparse.csr_array) -> None:
        self.matrix, self.precision = matrix, precision
        self.diagonal = precision.diagonal() if precision.nnz == matrix.size else None

    @classmethod
    def of(cls, matrix: Matrix) -> "Blocks | None":
        """Return None for a matrix of another form, or one that is small."""
        if matrix.size <= MOST_INVERTED:
            return None
        matrix = matrix.flattened() if isinstance(matrix, LowRank) else matrix
        precision = (matrix.base if isinstance(matrix, LowRank) else matrix).sparse_inverse()
        return None if precision is None else cls(matrix, precision)

    def at(self, columns: Array) -> Matrix:
        """Return the block of some variables. Its inverse is their covariance given the others."""
        checkpoint()
        if self.diagonal is None:
            block: Matrix = Explicit(sparse.csr_array(self.precision[columns][:, columns]))
        else:
            block = Diagonal(self.diagonal[columns])
        if not isinstance(self.matrix, LowRank):
            return block
        factors, signs = self.matrix.inverse_factors()
        return LowRank(factors[columns], block, -signs)

    def terms(self, columns: Array, values: Array) -> tuple[Array, float]:
        """Return vᵀQ⁻¹v for each row v of `values`, and log det Q, where Q is the block of some variables."""
        block = self.at(columns)
        if not (isinstance(block, LowRank) and self.diagonal is not None and (block.factor_signs < 0).all()):
            return block.quadratic(values), block.log_det
        # Woodbury's identity again. For so few rows, this is several times quicker than preparing to solve.
        units = self.diagonal[columns] ** -0.5
        factors, values = block.factors * units[:, None], values * units
        core = Cholesky(np.eye(factors.shape[1]) - factors.T @ factors)
        scores = values @ factors
        forms = np.einsum("ij,ij->i", values, values) + np.einsum("ij,ji->i", scores, core.solve(scores.T))
        return forms, core.log_det + block.base.log_det


def marginal_terms(matrix: Matrix, rows: Array, gaps: Gaps | None = None) -> tuple[Array, Array]:
    """Return xᵀΣ⁻¹x and log det Σ for each centred row x, both over its observed cells alone.

    With `gaps` given, the missing cells of `rows` must be zero.
    """
    if gaps is None:
        gaps = Gaps(np.isnan(rows))
        rows = np.where(gaps.missing, 0, rows) if len(gaps.cells) else rows
    if not len(gaps.cells):
        return matrix.quadratic(rows), np.full(len(rows), matrix.log_det)
    if isinstance(matrix, Diagonal):
        return matrix.quadratic(rows), ~gaps.missing @ np.log(matrix.variances)
    if (blocks := Blocks.of(matrix)) is None:
        precision = matrix.dense("precision")
        slopes = rows @ precision
        forms, log_dets = block_terms(gaps, precision, slopes.take(gaps.cells))
    else:
        slopes, forms, log_dets = matrix.solve(rows.T).T, np.zeros(len(rows)), np.zeros(len(rows))
        for members, columns in gaps.patterns():
            forms[members], log_dets[members] = blocks.terms(columns, slopes[np.ix_(members, columns)])
    return np.maximum(np.einsum("ij,ij->i", rows, slopes) - forms, 0), matrix.log_det + log_dets


def squared_distances(matrix: Matrix, rows: Array) -> Array:
    """Return xᵀΣ⁻¹x for each centred row x, over its observed cells. It needs no determinant."""
    return marginal_terms(matrix, rows)[0] if np.isnan(rows).any() else matrix.quadratic(rows)


def log_likelihood(matrix: Matrix, rows: Array) -> Array:
    """Return the Gaussian log-density of the observed cells of each centred row."""
    distances, log_dets = marginal_terms(matrix, rows)
    return -0.5 * (distances + log_dets + np.isfinite(rows).sum(axis=1) * np.log(2 * np.pi))
