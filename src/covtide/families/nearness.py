"""The order of the variables and their neighbours: by place where they have places, and otherwise by correlation."""

import numpy as np
from scipy import ndimage

from covtide.compute.arrays import Array
from covtide.families.tapering.geometry import Geometry, Points
from covtide.moments.base import Moments
from covtide.moments.columns import blocks
from covtide.solvers.vecchia.likeness import Likeness, LikenessOrdering
from covtide.solvers.vecchia.places import PlaceOrdering

Ordering = PlaceOrdering | LikenessOrdering
_WIDEST = 1e10  # a ratio of variances whose square is still far from overflow
_LEAST_LISTED = 32  # neighbours that a scan of all pairs lists, so that most searches need one scan


def ordering_of(places: Geometry | None, moments: Moments, count: int) -> Ordering:
    """Return an ordering that can list `count` neighbours. The places, or else the moments, remember it."""
    known = vars(moments if places is None else places)
    found = known.get("_ordering")
    if isinstance(places, Points):
        found = found or PlaceOrdering(_unrolled(places))
    elif found is None or found.count < count:
        listed = min(moments.size - 1, _LEAST_LISTED if count <= _LEAST_LISTED else 2 * count)
        found = LikenessOrdering(_correlations(moments) if places is None else _closeness(places), moments.size, listed)
    known["_ordering"] = found
    return found


def exposures_of(fields: Array | None, moments: Moments) -> Array:
    """Return how much each variable's nugget is multiplied: by the square of how far it varies less than its field.

    A cell under ice, or in a desert, may follow its neighbours exactly for years and then leave them. The square is
    empirical. Variables of no common field all have 1.
    """
    if fields is None:
        return np.ones(moments.size)

    def measure() -> Array:
        variances = moments.variances
        usual = ndimage.median(variances, fields, np.arange(fields.max() + 1))
        return np.clip(np.asarray(usual)[fields] / variances, 1 / _WIDEST, _WIDEST) ** 2

    return moments.memo(("exposures", id(fields)), measure)


def _unrolled(places: Points) -> Array:
    """Return the points, one a row, with each axis that wraps around as a circle of that length."""
    axes = []
    for along, period in zip(places.points, places.periods, strict=True):
        radius = period / (2 * np.pi)
        axes += [radius * np.cos(along / radius), radius * np.sin(along / radius)] if np.isfinite(period) else [along]
    return np.column_stack(axes)


def _closeness(places: Geometry) -> Likeness:
    return lambda left, right: -places.between(left, right).astype(np.float32)


def _correlations(moments: Moments) -> Likeness:
    """Return the absolute correlations, from S if that is the smaller or the only form, and else from the rows."""
    if moments.weights is None or len(moments.weights) >= moments.size or "dense" in vars(moments):
        values = np.abs(moments.dense / np.outer(moments.scale, moments.scale)).astype(np.float32)
        return lambda left, right: values[np.ix_(left, right)]
    vectors = np.empty((moments.size, len(moments.weights)), np.float32)
    for columns in blocks(vectors.shape[::-1]):
        vectors[columns] = (moments.block(columns) / moments.scale[columns]).T

    def tile(left: Array, right: Array) -> Array:
        products = vectors[left] @ vectors[right].T
        return np.abs(products, out=products)

    return tile
