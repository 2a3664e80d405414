"""The labels and masks that were stripped from the input, and how to put them back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.arrays import Array

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False)
class Grid:
    """The dimensions of a DataArray other than time. `cells` are the flat positions of the variables, off the mask.

    `latitude`, `longitude` and `area` name the coordinates that hold those, if any do. `units` are those of the values.
    """

    time: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: dict[str, tuple[tuple[str, ...], Array]]
    cells: Array
    latitude: str | None = None
    longitude: str | None = None
    area: str | None = None
    units: str | None = None

    def coordinate(self, name: str, variables: Array | slice = slice(None)) -> Array:
        """Return a coordinate's value at each variable."""
        return self.at(*self.coords[name], variables)

    def at(self, dims: tuple[str, ...], values: Array, variables: Array | slice) -> Array:
        """Return the value at each variable of an array over some of the dimensions."""
        positions = dict(zip(self.dims, np.unravel_index(self.cells[variables], self.shape), strict=True))
        return values[tuple(positions[dim] for dim in dims)]


@dataclass(frozen=True, eq=False)
class Layout:
    """Which of the `size` variables were estimated (`kept`), and what they are called.

    The others are `constant`, at the given `levels`, or `unobserved`. All three hold positions among the variables.
    """

    size: int
    kept: Array
    constant: Array
    levels: Array
    unobserved: Array
    columns: pd.Index | None = None
    grid: Grid | None = None
    # A constant's variance in `covariance_`, as a share of the least other: negligible, yet clear of rounding, so that
    # a library which inverts the matrix or takes its logarithm finds it definite.
    constant_share: float = 1e-6

    @property
    def is_labelled(self) -> bool:
        """Whether the variables came with names or a grid."""
        return self.columns is not None or self.grid is not None

    def names(self, variables: Array | None = None) -> pd.Index:
        """Return the labels of some variables, or of all: column names, grid coordinates, or else positions."""
        if variables is None:
            variables = np.arange(self.size)
        if self.grid is None:
            return pd.Index(variables) if self.columns is None else self.columns[variables]
        distinct, inverse = np.unique(variables, return_inverse=True)
        dims = self.grid.dims
        values = [self.grid.coordinate(dim, distinct) for dim in dims]
        if len(dims) == 1:
            return pd.Index(values[0])[inverse]
        parts = [dim + "=" + pd.Index(column.astype(str)) for dim, column in zip(dims, values, strict=True)]
        return parts[0].str.cat(parts[1:], sep=" ")[inverse]

    def excluded(self) -> list[Any]:
        """Return the labels of the variables that were not estimated."""
        if len(self.kept) == self.size:
            return []
        return self.names(np.union1d(self.constant, self.unobserved)).tolist()

    def sphere(self) -> Array | None:
        """Return the latitude and longitude of each kept variable, if the input had them."""
        grid = self.grid
        if grid is None or grid.latitude is None or grid.longitude is None:
            return None
        return np.column_stack([grid.coordinate(name, self.kept) for name in (grid.latitude, grid.longitude)])

    def expand(self, values: Array, axes: tuple[int, ...] = (0,)) -> Array:
        """Go from kept variables to all, along some axes: zero for a constant one, NaN for one never observed."""
        if len(self.kept) == self.size:
            return values
        shape = [self.size if axis in axes else length for axis, length in enumerate(values.shape)]
        full = np.zeros(shape, np.result_type(values, float))
        places = (self.kept if axis in axes else range(length) for axis, length in enumerate(values.shape))
        full[np.ix_(*places)] = values
        for axis in axes:
            np.moveaxis(full, axis, 0)[self.unobserved] = np.nan
        return full

    def restored(self, rows: Array) -> Array:
        """Go from rows of the kept variables to rows of all, with each constant at its level."""
        full = self.expand(rows, axes=(1,))
        full[:, self.constant] = self.levels
        return full

    def expand_sparse(self, held: sparse.csr_array) -> sparse.csr_array:
        """Go from kept variables to all, along both axes of a sparse matrix."""
        if len(self.kept) == self.size:
            return held
        entries = held.tocoo()
        return sparse.csr_array((entries.data, (self.kept[entries.row], self.kept[entries.col])), (self.size,) * 2)

    def to_map(self, values: Array, leading: dict[str, Any] | None = None) -> xr.DataArray:
        """Label an array whose last axis runs over all variables: on the input's grid, or along "variable".

        `leading` gives the name and labels of each earlier axis.
        """
        import xarray as xr

        leading = leading or {}
        if self.grid is None:
            return xr.DataArray(values, coords={**leading, "variable": self.names()}, dims=[*leading, "variable"])
        field = np.full((*values.shape[:-1], int(np.prod(self.grid.shape))), np.nan, np.result_type(values, float))
        field[..., self.grid.cells] = values
        field = field.reshape(*values.shape[:-1], *self.grid.shape)
        return xr.DataArray(field, coords={**leading, **self.grid.coords}, dims=[*leading, *self.grid.dims])

    def in_units(self, values: xr.DataArray) -> xr.DataArray:
        """Mark a map as being in the units of the input, if it declared any."""
        return values.assign_attrs(units=self.grid.units) if self.grid and self.grid.units else values

    def to_square(self, values: Array, name: str) -> xr.DataArray:
        """Label a matrix over all variables, with the grid's coordinates along both of its dimensions."""
        import xarray as xr

        coords: dict[str, Any] = {}
        for end in ("source", "target"):
            coords[end] = self.names().to_flat_index().to_numpy()
            if self.grid is not None:
                coords |= {f"{end}_{key}": (end, self.grid.coordinate(key)) for key in self.grid.coords}
        return xr.DataArray(values, coords=coords, dims=("source", "target"), name=name)
