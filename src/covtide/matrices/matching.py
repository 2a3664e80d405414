"""The least change to an estimate that gives it target variances, of its variables and along given vectors."""

from contextlib import suppress

import numpy as np
from scipy import linalg, sparse

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import Matrix, NotDefiniteError, symmetrized
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.factorizations import Cholesky
from covtide.matrices.low_rank import LowRank

MATCH_TOLERANCE = 0.005  # the relative error at which a variance counts as matched
_NEWTON_STEPS, _HALVINGS, _ROUNDS = 15, 10, 25  # limits on the cost; each loop stops once it has converged
_MOST_GROWTH = 1000  # of the variances; beyond, the targets are out of reach, and further rounds would overflow
_MOST_TURNED = 0.5  # of a variance
_FULL_STEP, _ARMIJO = 0.01, 0.1  # the Newton decrement below which a whole step is safe, and the sufficient decrease


def variances_along(matrix: Matrix, variances: Array, vectors: Array) -> Array:
    """Return the variance along each of some vectors, with the variables in units of these `variances`."""
    if not vectors.size:
        return np.zeros(0)
    vectors = vectors / np.sqrt(variances)[:, None]
    return np.einsum("jk,jk->k", vectors, matrix.dot(vectors))


def rescaling_loss(ratios: Array, precisions: Array) -> float:
    """Return about the Stein loss of multiplying the variances by `ratios`, given the diagonal of the inverse
    correlations. It is large where a variable is nearly a sum of others, since rescaling makes that another sum."""
    return float(np.square(np.sqrt(ratios) - 1) @ precisions)


def rescaled(matrix: Matrix, present: Array, variances: Array) -> Matrix:
    """Return a matrix with these `variances` in place of the `present` ones.

    Unequal scales turn factors out of the span of the rows. Where little else varies, new rows would then seem
    impossible, so the diagonal under the factors gets at least the variance of that turn.
    """
    scale = np.sqrt(variances / present)
    matrix = matrix.scaled(scale)
    if not (isinstance(matrix, LowRank) and isinstance(matrix.base, Diagonal)):
        return matrix
    own = matrix.base.variances
    least = variances * np.square(1 - np.median(scale) / scale).clip(max=_MOST_TURNED)
    if (least <= own).all():
        return matrix
    raised = np.maximum(own, least)
    shares = np.sqrt((variances - raised) / np.maximum(variances - own, 1e-300))
    return LowRank(matrix.factors * shares[:, None], Diagonal(raised), matrix.signs)


def project_to_variances(
    matrix: Matrix,
    variances: Array,
    tolerance: float,
    vectors: Array | None = None,
    targets: Array | None = None,
    ridge: float = 0.0,
) -> Matrix:
    """Return the nearest matrix in Stein loss that has these variances, and `targets` along `vectors`. O(p³).

    Newton's method adds a diagonal, and a multiple of vvᵀ for each vector, to the precision. That leaves alone the
    combinations that hardly vary. Rescaling does the rest once it costs less than `tolerance`. With no vectors, a
    sparse precision stays so. Nearly contradictory constraints need a `ridge` on the multipliers. If they are out of
    reach, the result is the step that came closest, since the way to them may pass through far larger variances.
    """
    if isinstance(matrix, LowRank):  # Woodbury's identity loses the digits that near-exact sums need
        matrix = Explicit(matrix.dense())
    p, units = matrix.size, np.outer(*[np.sqrt(variances)] * 2)
    start, covariance = matrix.dense("precision") * units, matrix.dense() / units
    vectors = np.zeros((p, 0)) if vectors is None or targets is None else vectors / np.sqrt(targets)

    def precision(multipliers: Array) -> Array:
        values = start + symmetrized(vectors * multipliers[p:] @ vectors.T) if vectors.size else start.copy()
        values.flat[:: p + 1] += multipliers[:p]
        return values

    def objective(multipliers: Array, log_det: float) -> float:
        return multipliers.sum() + ridge / 2 * multipliers @ multipliers - log_det

    def can_rescale() -> bool:
        return rescaling_loss(covariance.diagonal(), start.diagonal()) <= tolerance

    multipliers, log_det = np.zeros(p + vectors.shape[1]), np.log(variances).sum() - matrix.log_det
    least, kept = np.inf, (multipliers, log_det, covariance)
    for steps in range(_NEWTON_STEPS + 1):
        checkpoint()
        crossed = covariance @ vectors
        ratios = np.r_[covariance.diagonal(), (vectors * crossed).sum(axis=0)]
        excess, miss = ratios - 1 - ridge * multipliers, max(ratios.max(), 1 / ratios.min())
        is_met = np.abs(excess).max() < 1e-6 or (can_rescale() and np.abs(excess[p:]).max(initial=0) < MATCH_TOLERANCE)
        if is_met or miss < least:
            least, kept = miss, (multipliers, log_det, covariance)
        if is_met or steps == _NEWTON_STEPS:
            break
        joint = np.empty((len(excess),) * 2)  # its lower triangle is enough
        np.square(covariance, out=joint[:p, :p])
        joint[:p, p:], joint[p:] = 0, np.square(np.c_[crossed.T, vectors.T @ crossed])
        joint.flat[:: len(joint) + 1] += ridge + 1e-13  # exact copies make it singular
        try:
            step = linalg.cho_solve(linalg.cho_factor(joint.T, overwrite_a=True, check_finite=False), excess)
        except linalg.LinAlgError:
            break
        for length in 0.5 ** np.arange(_HALVINGS):
            with suppress(NotDefiniteError):
                factor = Cholesky(precision(trial := multipliers + length * step))
                gain, decrement = objective(multipliers, log_det) - objective(trial, factor.log_det), step @ excess
                # Near the optimum a whole step is always safe, and its gain is lost in rounding.
                if decrement < _FULL_STEP or gain > _ARMIJO * length * decrement:
                    multipliers, log_det, covariance = trial, factor.log_det, factor.inverse
                    break
        else:
            break
    multipliers, log_det, covariance = kept
    held = None if vectors.size else matrix.held_sparse("precision")
    log_det = float(np.log(variances).sum() - log_det)
    if held is not None:
        result = Explicit(sparse.csr_array(held + sparse.diags_array(multipliers / variances)), "precision", log_det)
    elif isinstance(matrix, Explicit) and matrix.side == "covariance":
        result = Explicit(covariance * units, "covariance", log_det)
    else:
        result = Explicit(precision(multipliers) / units, "precision", log_det)
    return result.scaled(covariance.diagonal() ** -0.5) if can_rescale() else result


def match_modes(matrix: Matrix, variances: Array, vectors: Array, targets: Array) -> tuple[Matrix, Array]:
    """Add a low-rank term so that the correlations have `targets` along `vectors`. Return the matrix and its diagonal.

    `variances` is the present diagonal. With A = VᵀΣV and G = ΣVA⁻¹, Σ + G(T − A)Gᵀ gives the components the covariance
    T and keeps all else given them. It raises the variances, which lowers the correlations, so T is found by iteration.
    """
    directions = vectors / np.sqrt(variances)[:, None]
    products = matrix.dot(directions)
    present = directions.T @ products
    slopes, wanted = np.linalg.solve(present, products.T).T, targets
    for _ in range(_ROUNDS):
        values, rotation = np.linalg.eigh(np.diag(wanted) - present)
        factors, signs = slopes @ (rotation * np.sqrt(np.abs(values))), np.where(values < 0, -1.0, 1.0)
        result, diagonal = LowRank(factors, matrix, signs), variances + np.square(factors) @ signs
        shortfall = targets / variances_along(result, diagonal, vectors)
        if np.abs(shortfall - 1).max() < MATCH_TOLERANCE or np.mean(diagonal / variances) > _MOST_GROWTH:
            break
        wanted = wanted * shortfall
    return result.flattened(), diagonal


def strengthen_mode(matrix: Matrix, variances: Array, vector: Array, target: float) -> tuple[Matrix, Array]:
    """Like `match_modes` for one mode of a sparse precision, by scaling its partial correlations up. The graph stays.

    A strong mode is a small eigenvalue of the precision, so a slightly lower diagonal raises it and little else.
    """
    present, damping = variances_along(matrix, variances, vector)[0], 1.0
    for _ in range(_HALVINGS):
        precision = matrix.held_sparse("precision")
        if precision is None or present > (1 - 2 * MATCH_TOLERANCE) * target or precision.nnz == matrix.size:
            break
        slope = np.square(matrix.dot(vector[:, 0] / np.sqrt(variances))) @ precision.diagonal()
        step = damping * (1 - present / target) * present / slope  # Newton's, on the reciprocal of the variance
        trial = Explicit(sparse.csr_array(precision - sparse.diags_array(step * precision.diagonal())), "precision")
        damping /= 2
        with suppress(NotDefiniteError):
            reached = variances_along(trial, diagonal := trial.diagonal(), vector)[0]
            # If the graph cannot represent the mode, a step would inflate the variances and little else.
            if np.mean(diagonal / variances) * present < reached < (1 + 10 * MATCH_TOLERANCE) * target:
                matrix, variances, present, damping = trial, diagonal, reached, 2 * damping
    return matrix, variances
