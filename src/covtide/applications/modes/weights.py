"""What each variable of a field is multiplied by before its modes are found."""

from typing import Any

import numpy as np
import pandas as pd

from covtide.applications.modes.decomposition import is_field
from covtide.compute.arrays import Array
from covtide.data.geography import cell_areas
from covtide.data.layout import Layout
from covtide.estimators.parameters import is_auto


def field_weights(given: Any, layout: Layout, name: str = "X") -> Array:
    """Return the weight of each kept variable of one field."""
    grid = layout.grid
    if is_auto(given) and grid is not None and (areas := cell_areas(grid, layout.kept)) is not None:
        return np.sqrt(areas)
    if given is None or is_auto(given):
        return np.ones(len(layout.kept))
    try:
        weights = _for_each_variable(given, layout)[layout.kept]
    except (KeyError, ValueError):
        raise ValueError(f'weights must be "auto", None, or numbers that match the variables of {name}.') from None
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("weights must be finite, not negative, and not all zero.")
    return weights


def _for_each_variable(given: Any, layout: Layout) -> Array:
    """Spread weights over the variables: by label where both have labels, and otherwise by broadcasting."""
    grid = layout.grid
    if isinstance(given, pd.Series) and layout.columns is not None:
        given = given.loc[layout.columns]
    if grid is None:
        return np.broadcast_to(np.asarray(given, dtype=float), layout.size)
    if is_field(given):
        given = given.sel({dim: grid.coords[dim][1] for dim in given.indexes})
        given = given.expand_dims([dim for dim in grid.dims if dim not in given.dims]).transpose(*grid.dims)
    return np.broadcast_to(np.asarray(given, dtype=float), grid.shape).ravel()[grid.cells]
