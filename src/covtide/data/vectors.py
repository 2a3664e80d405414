"""Matching a user's vector, frame or map to the variables of a fit, and labelling the result alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import narwhals as nw
import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import is_field, unpack
from covtide.data.layout import Grid, Layout
from covtide.data.naming import first_few
from covtide.moments.columns import read

if TYPE_CHECKING:
    import xarray as xr

_MOST_NAMED = 5  # variables in a message


@dataclass(frozen=True, eq=False)
class Vectors:
    """`values` has shape (p,) or (p, k), over all variables in the fit's order. `labels` names the k vectors."""

    values: Array
    layout: Layout
    kind: Literal["array", "pandas", "map"] = "array"
    labels: pd.Index | None = None

    @property
    def kept(self) -> Array:
        """The values of the variables that were estimated."""
        return self.values[self.layout.kept]

    def like_fit(self) -> Vectors:
        """Return the same vectors, to be labelled as the fit's variables are even if they came without labels."""
        if self.layout.grid is not None:
            return replace(self, kind="map")
        return replace(self, kind="pandas") if self.kind == "array" and self.layout.columns is not None else self

    def labelled(self, kept: Array) -> Any:
        """Return a result of the shape of `kept`, over all variables, in the kind of container that came in."""
        return self.label_all(self.layout.expand(kept))

    def label_all(self, values: Array) -> Any:
        """The same for a result of the shape of `values`."""
        layout = self.layout
        if self.kind == "array":
            return values
        if values.ndim == 1:
            return layout.to_map(values) if self.kind == "map" else pd.Series(values, layout.names())
        labels = pd.RangeIndex(values.shape[1]) if self.labels is None else self.labels
        if self.kind == "pandas":
            return pd.DataFrame(values, layout.names(), labels)
        return layout.to_map(values.T, {str(labels.name or "vector"): labels.to_flat_index().rename(None)})


def listed(labels: Any) -> str:
    """Name the first few of some labels, for a message."""
    return first_few(pd.Index(labels), _MOST_NAMED, repr)


def align_vectors(b: Any, layout: Layout, name: str = "b", partial: bool = False, missing: bool = False) -> Vectors:
    """Match one vector, or k as columns, to the variables. `name` is what errors call it.

    Labels are matched if both sides have them. A map, labelled or not, has the shape of the grid; a labelled one may
    have one more dimension. With `partial`, b holds weights: a variable that its labels leave out, or that is NaN on a
    map, gets 0. With `missing`, NaN is allowed, and stays.
    """
    vectors = match_vectors(b, layout, name, 0.0 if partial else None)
    unusable = np.isinf(vectors.kept) if missing else ~np.isfinite(vectors.kept)
    if (bad := unusable.reshape(len(layout.kept), -1).any(axis=1)).any():
        raise ValueError(f"{name} is missing or infinite at {listed(layout.names(layout.kept[bad]))}.")
    return vectors


def match_vectors(b: Any, layout: Layout, name: str, absent: float | None) -> Vectors:
    """The same, whatever the values. A variable that is left out gets the value `absent`; with None, it is an error."""
    if isinstance(b, Mapping):
        b = pd.Series(dict(b), dtype=float)
    if is_field(b):
        vectors = _from_map(b, layout, name, absent)
    elif isinstance(b, pd.Series | pd.DataFrame):
        vectors = _from_pandas(b, layout, name, absent)
    elif nw.dependencies.is_into_dataframe(b):
        table = unpack(b)
        vectors = Vectors(read(table.values), layout, "pandas", table.columns)
    else:
        vectors = _from_array(_numbers(b, name), layout)
    values = vectors.values
    if values.ndim not in (1, 2) or len(values) != layout.size:
        field = f", or be a map of shape {layout.grid.shape}" if layout.grid else ""
        raise ValueError(f"{name} must have shape ({layout.size},) or ({layout.size}, k){field}; got {values.shape}.")
    if absent is not None and vectors.kind == "map":
        return replace(vectors, values=np.where(np.isnan(values), absent, values))
    return vectors


def _numbers(b: Any, name: str) -> Array:
    try:
        if np.iscomplexobj(b):
            raise TypeError("it is complex")
        if isinstance(b, pd.Series | pd.DataFrame):
            return b.to_numpy(float, na_value=np.nan)
        return np.ma.filled(b.astype(float), np.nan) if np.ma.isMaskedArray(b) else np.asarray(b, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers ({error}).") from None


def _from_array(values: Array, layout: Layout) -> Vectors:
    grid = layout.grid
    if grid is not None and values.shape == grid.shape and len(values) != layout.size:
        return Vectors(values.reshape(-1)[grid.cells], layout, "map")
    return Vectors(values, layout)


def _from_pandas(b: pd.Series | pd.DataFrame, layout: Layout, name: str, absent: float | None) -> Vectors:
    values, labels = _numbers(b, name), b.columns if isinstance(b, pd.DataFrame) else None
    unlabelled = not layout.is_labelled
    whole = len(b) == layout.size
    if whole and (unlabelled or (isinstance(b.index, pd.RangeIndex) and not b.index.isin(layout.names()).all())):
        return Vectors(values, layout, "pandas", labels)
    variables = layout.names()
    if b.index.equals(variables):
        return Vectors(values, layout, "pandas", labels)
    for owner, index in ((name, b.index), ("The fit", variables)):
        if not index.is_unique:
            raise ValueError(f"{owner} repeats {listed(index[index.duplicated()])}, so labels cannot be matched.")
    places = variables.to_flat_index().get_indexer(b.index.to_flat_index())
    faults = [f"has {listed(b.index[places < 0])}, which the fit lacks"] if (places < 0).any() else []
    if absent is None and len(lacking := np.setdiff1d(layout.kept, places)):
        faults.append(f"lacks {listed(variables[lacking])}")
    if faults:
        raise ValueError(f"{name} does not match the fit's variables: it {', and '.join(faults)}.")
    full = np.full((layout.size, *values.shape[1:]), absent or 0.0)
    full[places] = values
    return Vectors(full, layout, "pandas", labels)


def _from_map(b: xr.DataArray, layout: Layout, name: str, absent: float | None) -> Vectors:
    grid = layout.grid
    if grid is None:
        if b.ndim not in (1, 2):
            raise ValueError(f"{name} is a map over {b.dims}, but the fit was not made on a grid.")
        b = b.transpose("variable", ...) if "variable" in b.dims else b
        return replace(_from_pandas(b.to_pandas(), layout, name, absent), kind="map")
    others = [dim for dim in b.dims if dim not in grid.dims]
    if len(others) > 1 or b.ndim - len(others) != len(grid.dims):
        raise ValueError(
            f"{name} has dimensions {b.dims}, but needs those of the fit, {grid.dims}, and at most one more."
        )
    for dim in grid.dims:
        b = _along(b, grid, dim, name, absent is not None)
    values = _numbers(b.transpose(*grid.dims, ...).to_numpy(), name)
    values = values.reshape(-1, *values.shape[len(grid.dims) :])[grid.cells]
    return Vectors(values, layout, "map", b.get_index(others[0]).rename(others[0]) if others else None)


def _along(b: xr.DataArray, grid: Grid, dim: str, name: str, partial: bool) -> xr.DataArray:
    """Put a map in the order of the grid along one dimension. With `partial`, NaN stands where it has no value."""
    wanted = pd.Index(grid.coords[dim][1])
    if dim not in b.indexes and b.sizes[dim] != len(wanted):
        raise ValueError(f"{name} has {b.sizes[dim]} values along {dim}, but the fit has {len(wanted)}.")
    if dim not in b.indexes or (given := b.indexes[dim].to_flat_index()).equals(wanted):
        return b
    if "f" in (given.dtype.kind, wanted.dtype.kind) and min(given.dtype.itemsize, wanted.dtype.itemsize) == 4:
        given, wanted = given.astype("float32"), wanted.astype("float32")  # one grid, stored in two precisions
    if not given.is_unique:
        raise ValueError(f"{name} repeats {dim} = {listed(given[given.duplicated()])}.")
    if len(unknown := given.difference(wanted)):
        raise ValueError(
            f"{name} does not match the fit's grid: it has {dim} = {listed(unknown)}, which the fit lacks."
        )
    places = given.get_indexer(wanted)
    if not partial and (places < 0).any():
        raise ValueError(f"{name} does not match the fit's grid: it lacks {dim} = {listed(wanted[places < 0])}.")
    return b.drop_vars(dim).assign_coords({dim: np.arange(len(given))}).reindex({dim: places})
