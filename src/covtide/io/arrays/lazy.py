"""Variables whose cells are read, and worked on, only when they are indexed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from covtide.compute.arrays import Array

Key = tuple[Any, ...]  # an integer, a slice or an array for each axis, which index independently


@dataclass
class _OnDemand(BackendArray):
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Key], Array]

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Array:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self.read)


def on_demand(like: Any, read: Callable[[Key], Array]) -> Any:
    """Return data for a variable, with the shape and type of `like`, whose cells come from `read`."""
    return indexing.LazilyIndexedArray(_OnDemand(like.shape, like.dtype, read))


def derived(like: xr.Variable, read: Callable[[Key], Array]) -> xr.Variable:
    """Return a variable labelled like another, whose cells come from `read`."""
    return xr.Variable(like.dims, on_demand(like, read), like.attrs, like.encoding)
