"""How badly an estimate fits held-out rows. `scale` holds the units in which entrywise errors are measured."""

from collections.abc import Callable

import numpy as np

from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix
from covtide.matrices.conditioning import Gaps
from covtide.matrices.gaussian import marginal_terms
from covtide.moments.rows import RowMoments

Loss = Callable[[Matrix, RowMoments, Array], float]


def likelihood(matrix: Matrix, test: RowMoments, scale: Array) -> float:
    """The negative Gaussian log-likelihood of a row, in nats for each variable, less a constant."""
    if test.indefinite:
        rows, gaps, coverage = test.memo("gaps", lambda: _without_gaps(test))
        distances, log_dets = marginal_terms(matrix, rows, gaps)
        total = test.weights @ (distances + log_dets) - 2 * coverage @ np.log(scale)
    else:
        rows = test.rows if len(test.weights) < 4 * test.size else test.standardized.root * test.scale
        total = matrix.quadratic(rows).sum() + matrix.log_det - 2 * np.log(scale).sum()
    return float(total / (2 * matrix.size))


def _without_gaps(test: RowMoments) -> tuple[Array, Gaps, Array]:
    """Return the centred rows with zeros for their gaps, those gaps, and the weight of each column's other cells."""
    rows = np.ascontiguousarray(test.deviations())
    gaps = Gaps(np.isnan(rows))
    rows.ravel()[gaps.cells] = 0
    return rows, gaps, test.weights @ ~gaps.missing


def _error(matrix: Matrix, test: RowMoments, scale: Array) -> Array:
    return (matrix.dense() - test.dense) / np.outer(scale, scale)


def frobenius(matrix: Matrix, test: RowMoments, scale: Array) -> float:
    """The squared Frobenius distance to the held-out moments, for each variable."""
    held = matrix.held_sparse("covariance")
    if held is None:
        return float(np.square(_error(matrix, test, scale)).sum() / matrix.size)
    entries, units = held.tocoo(), scale**-2
    empty = test.memo(
        ("squares", units.tobytes()), lambda: np.einsum("jk,jk,k->j", test.dense, test.dense, units) @ units
    )
    gains = entries.data * (entries.data - 2 * test.dense[entries.row, entries.col])
    return float((empty + gains @ (units[entries.row] * units[entries.col])) / matrix.size)


def spectral(matrix: Matrix, test: RowMoments, scale: Array) -> float:
    """The spectral distance to the held-out moments."""
    return float(np.abs(np.linalg.eigvalsh(_error(matrix, test, scale))).max())


def l1(matrix: Matrix, test: RowMoments, scale: Array) -> float:
    """The largest absolute column sum of the error: the (1,1) operator norm."""
    return float(np.abs(_error(matrix, test, scale)).sum(axis=0).max())


def portfolio(matrix: Matrix, test: RowMoments, scale: Array) -> float:
    """Half the log held-out variance of the minimum-variance portfolio."""
    weights = matrix.solve(np.ones(matrix.size))
    return float(np.log(np.linalg.norm(test.times(weights)) / abs(weights.sum())))


LOSSES: dict[str, Loss] = {loss.__name__: loss for loss in (likelihood, frobenius, spectral, l1, portfolio)}


def is_general(loss: Loss) -> bool:
    """Whether an estimate tuned by this loss is for any use. One tuned for a purpose keeps the modes that suit it."""
    return loss in LOSSES.values()
