"""Finding one variable of a fit by its label, position or coordinates."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.geography import is_named, unit_vectors
from covtide.data.layout import Grid, Layout
from covtide.data.vectors import listed


def names_one_variable(key: Any, layout: Layout) -> bool:
    """Whether `key` is a label, a position or a point, and not a value for each variable."""
    grid = layout.grid
    if isinstance(key, Mapping):
        return grid is not None and not layout.names().isin(list(key)).any()
    if isinstance(key, tuple):
        is_point = grid is not None and len(key) == len(_axes(grid))
        return is_point or len(key) != layout.size or not all(isinstance(each, Real) for each in key)
    return pd.api.types.is_scalar(key)


def variable_position(key: Any, layout: Layout) -> int:
    """Return the position among all variables of the one with this label or position, or of the cell at this point.

    A point maps coordinates to values, or is a tuple: latitude and longitude, or else one for each dimension.
    """
    if layout.grid is not None and isinstance(key, Mapping | tuple):
        axes = _axes(layout.grid)
        if isinstance(key, tuple) and len(key) != len(axes):
            raise ValueError(f"A point needs a value for each of {listed(axes)}; got {key!r}.")
        return _nearest(dict(zip(axes, key, strict=True) if isinstance(key, tuple) else key), layout, layout.grid)
    names = layout.names().to_flat_index()
    found = names.get_indexer_for(pd.Index([key], tupleize_cols=False))
    if len(found) > 1:
        raise ValueError(f"The fit has {len(found)} variables called {key!r}.")
    if found[0] >= 0:
        return int(found[0])
    if isinstance(key, Integral) and names.dtype.kind not in "fiu" and 0 <= int(key) < layout.size:
        return int(key)
    raise ValueError(f"The fit has no variable {key!r}. It has {listed(names)}.")


def _axes(grid: Grid) -> tuple[str, ...]:
    if grid.latitude is None or grid.longitude is None or len(grid.dims) > 2:
        return grid.dims
    return grid.latitude, grid.longitude


def _nearest(point: dict[str, Any], layout: Layout, grid: Grid) -> int:
    usual = {"latitude": grid.latitude, "longitude": grid.longitude}
    aliases = {key: name for key in point for kind, name in usual.items() if name and is_named(key, kind)}
    point = {key if key in grid.coords else aliases.get(key, key): value for key, value in point.items()}
    if unknown := [key for key in point if key not in grid.coords]:
        raise ValueError(f"The fit has no coordinate {listed(unknown)}. It has {listed(list(grid.coords))}.")
    where = ", ".join(f"{key}={value}" for key, value in point.items())
    every = Grid(grid.time, grid.dims, grid.shape, grid.coords, np.arange(np.prod(grid.shape)))
    cells = every.cells
    sphere = [name for name in usual.values() if name in point] if set(usual.values()) <= point.keys() else []
    for names in [*([key] for key in point if key not in sphere), *[sphere] * bool(sphere)]:
        values, wanted = [every.coordinate(name, cells) for name in names], [point[name] for name in names]
        if values[0].dtype.kind not in "fiu":
            cells = cells[pd.Index(values[0]).isin(wanted)]
        elif not all(isinstance(each, Real) for each in wanted):
            raise ValueError(f"The coordinates of a point must be numbers; got {where}.")
        elif len(names) == 2:
            cells = cells[_closest(unit_vectors(*values), unit_vectors(*wanted)) & (abs(wanted[0]) <= 90)]
        else:
            cells = cells[_closest(values[0][:, None].astype(float), np.array(wanted))]
        if not len(cells):
            raise ValueError(f"The point {where} lies outside the fit's grid.")
    found = np.flatnonzero(np.isin(grid.cells, cells))
    if not len(found):
        raise ValueError(f"The cell at {where} is masked: it had no data in the fit. Choose another point.")
    given = {dim for key in point for dim in grid.coords[key][0]}
    if len(found) > 1 and (free := [dim for dim in grid.dims if dim not in given]):
        raise ValueError(f"The point {where} leaves {len(found):,} variables. Give {listed(free)} too.")
    return int(found[np.argmax(np.isin(found, layout.kept))])


def _closest(places: Array, point: Array) -> Array:
    """Mark the places nearest to a point, unless it is farther from them than they are from their neighbours."""
    distances = np.nan_to_num(np.linalg.norm(places - point, axis=1), nan=np.inf)
    nearest = places[np.argmin(distances)]
    steps = np.linalg.norm(places - nearest, axis=1)
    # The places around it, since a cell near a pole is far longer than it is wide.
    around = np.unique(steps[steps > 0])[: 4 ** (places.shape[1] > 1)]
    is_inside = distances.min() <= max(around.max(initial=0), np.finfo("float32").eps * np.abs(nearest).max())
    return (steps == 0) & is_inside
