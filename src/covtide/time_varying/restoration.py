"""Restoring the variances and leading modes of a window's estimate, as `fit` does for a static one.

A path has many windows, so cheap checks first skip those that need no correction.
"""

import numpy as np

from covtide.families.base import Estimate, Family, Restores
from covtide.families.blend import Blend
from covtide.families.glasso import Glasso
from covtide.families.restoration import restored
from covtide.matrices.base import Matrix
from covtide.matrices.factorizations import is_definite
from covtide.matrices.matching import MATCH_TOLERANCE, variances_along
from covtide.moments.base import Moments
from covtide.preprocess.components import DOMINANT_EIGENVALUE, DOMINANT_SHARE
from covtide.preprocess.targets import MODE_TOLERANCE, NEGLIGIBLE_MODE_ERROR
from covtide.time_varying.shared_graph import SharedGraph

_POWER_STEPS = 8  # enough for a mode twice the size of the next


def restored_window(recipe: Family, estimate: Estimate, moments: Moments, modes: bool) -> Estimate:
    """Return the estimate with the variances and strong `modes` of its window."""
    if isinstance(recipe, Blend) and len(recipe.members) == 1:
        (winner,) = recipe.members.values()
        if winner.restores == Restores.GRAPH:  # so that its edges can be followed through time
            recipe = winner
    if moments.weights is None and recipe.restores in (Restores.GRAPH, Restores.MODES):
        matrix = estimate.matrix
        # The optimality conditions of these graphs keep the variances, so nothing need be inverted to check them.
        is_glasso = isinstance(recipe, SharedGraph) or (isinstance(recipe, Glasso) and not recipe.penalize_diagonal)
        matched = is_glasso or np.abs(matrix.diagonal() / moments.variances - 1).max() <= MATCH_TOLERANCE
        if matched and (not modes or (is_glasso and _lacks_dominant_mode(moments)) or _keeps_modes(matrix, moments)):
            return estimate
    return restored(recipe, estimate, moments, modes=modes)


def _lacks_dominant_mode(moments: Moments) -> bool:
    """One factorisation tells whether every eigenvalue of the correlations is below a bound."""
    bound = max(DOMINANT_EIGENVALUE, DOMINANT_SHARE * moments.size)
    return is_definite(-moments.dense, -bound * moments.variances)


def _keeps_modes(matrix: Matrix, moments: Moments) -> bool:
    """Whether the first mode and the mean of all series are plainly within the bounds that `Targets` sets."""
    correlations, p = moments.standardized.dense, moments.size
    vector = correlations[np.argmax(np.einsum("ij,ij->i", correlations, correlations))]
    for _ in range(_POWER_STEPS):
        vector = correlations @ vector
    vectors = np.column_stack([vector / np.linalg.norm(vector), np.full(p, p**-0.5)])
    values = np.maximum(np.einsum("jk,jk->k", vectors, correlations @ vectors), 1e-300)
    first, average = variances_along(matrix, moments.variances, vectors) / values
    bias, error = (p / values[0] - 1) / moments.n_effective, np.sqrt(2 / moments.n_effective)
    least = max(1 - MODE_TOLERANCE, 1 / (1 + bias) ** 2 / (1 + NEGLIGIBLE_MODE_ERROR))
    allowed = np.clip(3 * error, NEGLIGIBLE_MODE_ERROR, MODE_TOLERANCE)  # three standard errors
    return bool(least <= first <= 1 + MODE_TOLERANCE and abs(average - 1) <= allowed)
