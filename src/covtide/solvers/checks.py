"""Checking what a user passes to a solver."""

import numpy as np
from numpy.typing import ArrayLike

from covtide.compute.arrays import Array
from covtide.compute.device import to_host
from covtide.solvers import scans

_ROUNDING = 1e-6  # asymmetry up to this, on the scale of correlations, is averaged away; float32 input has some


def as_kernel_array(values: ArrayLike) -> Array:
    """Return an array in the one layout that the kernels are compiled for, copied only if need be."""
    array = np.asarray(values, float, order="C")
    return array if array.flags.writeable else array.copy()


def _real(values: ArrayLike, name: str) -> Array:
    array = np.asarray(to_host(values))
    if array.dtype.kind in "biufO":
        try:
            return as_kernel_array(array.T if array.flags.f_contiguous else array)
        except (TypeError, ValueError):
            pass
    raise ValueError(f"{name} must be a dense array of real numbers, not of type {array.dtype}.")


def checked_covariance(S: ArrayLike) -> Array:
    """Return S as a symmetric float64 array in C order, copied only if need be."""
    matrix = _real(S, "S")
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.size:
        raise ValueError(
            f"S must be a square covariance matrix, not of shape {np.shape(S)}. For rows of data, use an estimator."
        )
    if scans.asymmetry(matrix) <= (1e-15 * len(matrix)) ** 2:  # np.corrcoef differs in the last bit
        return matrix
    if not np.isfinite(matrix).all():
        j, k = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(f"S is not finite between variables {j} and {k}. Drop them, or fit an estimator to the rows.")
    weight = scans.inverse_scale(matrix)
    asymmetry = abs(matrix - matrix.T) * weight * weight[:, None]
    if asymmetry.max() > _ROUNDING:
        j, k = np.unravel_index(asymmetry.argmax(), asymmetry.shape)
        raise ValueError(f"S is not symmetric: S[{j}, {k}] differs from S[{k}, {j}]. Pass (S + S.T) / 2.")
    return (matrix + matrix.T) / 2


def checked_penalty(alpha: ArrayLike, p: int) -> float | Array:
    """Return a penalty as a number or a symmetric p × p array."""
    if isinstance(alpha, float) and alpha >= 0:
        return alpha
    penalty = _real(alpha, "alpha")
    if not np.all(penalty >= 0):
        raise ValueError("alpha must be zero or positive, and not NaN.")
    if np.ndim(alpha) == 0:
        return penalty.item()
    if penalty.shape != (p, p):
        raise ValueError(f"alpha must be a number or a {p} × {p} matrix, not of shape {np.shape(alpha)}.")
    if np.array_equal(penalty, penalty.T):
        return penalty
    if not np.allclose(penalty, penalty.T, rtol=_ROUNDING, atol=0):
        raise ValueError("alpha is not symmetric. Give alpha[j, k] and alpha[k, j] the same value.")
    return (penalty + penalty.T) / 2


def checked_stopping(tol: float, max_iter: int) -> None:
    if not tol > 0:
        raise ValueError(f"tol must be positive, not {tol}.")
    if not max_iter >= 1:
        raise ValueError(f"max_iter must be at least 1, not {max_iter}.")
