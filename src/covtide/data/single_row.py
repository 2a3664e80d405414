"""One row that gives the values of some variables."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import is_field
from covtide.data.layout import Layout
from covtide.data.lookup import variable_position
from covtide.data.vectors import listed, match_vectors


def is_single_row(X: Any, layout: Layout) -> bool:
    """Whether X has one value for each variable, or for some, and no dimension of time."""
    if isinstance(X, Mapping):
        return True
    shape, grid = X.shape if hasattr(X, "shape") else np.asarray(X).shape, layout.grid
    if is_field(X) and grid is not None:
        return set(X.dims) == set(grid.dims)
    return len(shape) == 1 or (grid is not None and shape == grid.shape and shape[-1] != layout.size)


def single_row(X: Any, layout: Layout) -> tuple[Array, Callable[[Array], Any]]:
    """Return the row over all variables, with NaN for those left out, and a function that labels such a row like it."""
    if isinstance(X, Mapping) and layout.grid is not None:
        labels = layout.names(np.array([variable_position(key, layout) for key in X], dtype=int))
        vectors = replace(match_vectors(pd.Series(list(X.values()), labels), layout, "X", np.nan), kind="map")
    else:
        vectors = match_vectors(X, layout, "X", np.nan)
    if (infinite := np.isinf(vectors.values)).any():
        raise ValueError(f"X is infinite at {listed(layout.names()[infinite])}. Use NaN for a value that is missing.")
    return vectors.values, vectors.label_all
