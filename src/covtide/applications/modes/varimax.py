"""The varimax rotation (Kaiser 1958)."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint

_TOLERANCE, _MOST_STEPS = 1e-10, 5000  # on a step of the rotation; modes of noise take the most, about a thousand
_OSCILLATION = 0.9  # a step that undoes this share of the last is halved; two modes can swing for ever
_ROUNDING = 1e-8  # of the largest loading; a smaller one has no direction
_BLOCK_CELLS = 2**14  # of loadings at a time, which stay in the processor's cache


def _nearest_rotation(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def varimax(loadings: Array) -> Array:
    """Return the k × k rotation that maximises the variance of the squared loadings, with rows of unit length."""
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    rows = np.ascontiguousarray(loadings / np.maximum(lengths, _ROUNDING * lengths.max()))
    p, k = rows.shape
    parts, gram = np.array_split(rows, 1 + rows.size // _BLOCK_CELLS), rows.T @ rows
    rotation, step = np.eye(k), np.zeros((k, k))
    for _ in range(_MOST_STEPS):
        checkpoint()
        image = gram @ rotation
        gradient = -image * (image * rotation).sum(axis=0) / p
        for part in parts:
            rotated = part @ rotation
            gradient += part.T @ (rotated * rotated * rotated)
        new = _nearest_rotation(gradient)
        if np.vdot(new - rotation, step) < -_OSCILLATION * np.vdot(step, step):
            new = _nearest_rotation(new + rotation)
        rotation, step = new, new - rotation
        if abs(step).max() < _TOLERANCE:
            return rotation
    warnings.warn("The varimax rotation did not converge. Rotate fewer modes.", ConvergenceWarning, stacklevel=4)
    return rotation


def rotated_modes(vectors: Array, variances: Array) -> tuple[Array, Array, Array]:
    """Rotate orthonormal modes, each scaled by its standard deviation.

    Returns the unit patterns, the matrix that takes the old scores to the new, and the variances, which fall.
    """
    sizes = np.sqrt(np.maximum(variances, 0))
    real = np.flatnonzero(sizes > _ROUNDING * sizes.max())  # modes beyond the rank of the rows stay as they are
    among = np.ix_(real, real)
    rotation = varimax(vectors[:, real] * sizes[real]) if len(real) > 1 else np.eye(len(real))
    variances, to_patterns, to_scores = variances.copy(), np.eye(len(sizes)), np.eye(len(sizes))
    variances[real] = variances[real] @ rotation**2
    ratios = sizes[real, None] / np.sqrt(variances[real])
    to_patterns[among], to_scores[among] = rotation * ratios, rotation / ratios
    order = np.argsort(-variances, kind="stable")
    return vectors @ to_patterns[:, order], to_scores[:, order], variances[order]
