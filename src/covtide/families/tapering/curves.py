"""The held-out loss of every width at once, from sums over the pairs at each distance."""

from collections.abc import Sequence

import numpy as np

from covtide.compute.arrays import Array
from covtide.families.tapering.geometry import Geometry, Patch
from covtide.families.tapering.kernels import TaperKernel
from covtide.moments.base import Moments


def _tiles(patch: Patch, train: Moments, test: Moments, scale: Array, power: int) -> tuple[Array, Array]:
    """Return both tiles in the units of the loss, in which a sampled column weighs as much as those it stands for."""
    units = np.outer(scale[patch.left], scale[patch.right] / patch.counts ** (1 / power))
    return train.tile(patch.left, patch.right) / units, test.tile(patch.left, patch.right) / units


def frobenius_curve(
    geometry: Geometry, kernel: TaperKernel, widths: Array, train: Moments, test: Moments, scale: Array
) -> Array:
    """Return Σ (r·s − t)² = Σ r²s² − 2r·st + t² for each width, over the patches and for each of their variables."""
    distances, bins = geometry.bins
    squares, products = np.zeros((2, len(distances)))
    rest, variables = 0.0, 0
    for patch, of_pairs in zip(geometry.patches, bins, strict=True):
        fitted, held_out = _tiles(patch, train, test, scale, 2)
        squares += np.bincount(of_pairs, (fitted * fitted).ravel(), len(squares))
        products += np.bincount(of_pairs, (fitted * held_out).ravel(), len(squares))
        rest, variables = rest + float(np.vdot(held_out, held_out)), variables + len(fitted)
    weights = np.array([kernel.weights(distances, width) for width in widths])
    return (weights**2 @ squares - 2 * weights @ products + rest) / variables


def predicted_curve(geometry: Geometry, kernel: TaperKernel, widths: Array, moments: Moments) -> Array:
    """Predict the Frobenius loss of each width from standardised moments alone, by Stein's estimate of risk."""
    distances, bins = geometry.bins
    squares, counts = np.zeros((2, len(distances)))
    for patch, of_pairs in zip(geometry.patches, bins, strict=True):
        weights = np.broadcast_to(patch.counts, patch.distances.shape)
        squares += np.bincount(of_pairs, (weights * moments.tile(patch.left, patch.right) ** 2).ravel(), len(squares))
        counts += np.bincount(of_pairs, weights.ravel(), len(squares))
    tapers = np.array([kernel.weights(distances, width) for width in widths])
    risks = (1 - tapers) ** 2 @ squares + 2 * tapers @ counts / moments.n_effective
    return risks / sum(len(patch.distances) for patch in geometry.patches)


def band_l1_curve(patches: Sequence[Patch], reaches: Array, train: Moments, test: Moments, scale: Array) -> Array:
    """Return the largest absolute row sum of band(S) − T, for each of some rising reaches."""
    worst = np.zeros(len(reaches))
    for patch in patches:
        fitted, held_out = _tiles(patch, train, test, scale, 1)
        rows, length = len(fitted), len(reaches) + 1
        # A pair adds |t| to its row until the band takes it in, and |s − t| from then on.
        enters = np.searchsorted(reaches, patch.distances) + length * np.arange(rows)[:, None]
        outside = np.abs(held_out)
        changes = np.bincount(enters.ravel(), (np.abs(fitted - held_out) - outside).ravel(), rows * length)
        sums = outside.sum(axis=1)[:, None] + np.cumsum(changes.reshape(rows, length)[:, :-1], axis=1)
        worst = np.maximum(worst, sums.max(axis=0))
    return worst
