"""Where a field's cells lie on the Earth, and how large they are, by the CF conventions."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from covtide.compute.arrays import Array

if TYPE_CHECKING:
    import xarray as xr

    from covtide.data.layout import Grid

EARTH_RADIUS = 6371.0  # km
# For each standard name: its units in sections 4.1 and 4.2 of CF, and the names that files without attributes use.
_CF_NAMES = {
    "latitude": (r"degrees?[_ ]?n(orth)?", ("lat", "latitude", "lats", "nav_lat")),
    "longitude": (r"degrees?[_ ]?e(ast)?", ("lon", "longitude", "lons", "long", "nav_lon")),
    "cell_area": (None, ()),
}
_JUMP = 1.75  # grids stretch gently, while leaving a row out at least doubles a step
_EVEN = 1e-3  # steps that differ by less are equal steps, rounded in storage


def linked(field: xr.DataArray | xr.Variable, attribute: str) -> list[str]:
    """Return the variables that an attribute names. xarray may have moved it to the encoding."""
    words = str(field.attrs.get(attribute) or field.encoding.get(attribute) or "")
    if attribute == "cell_measures":
        words = " ".join(re.findall(r"area:\s*(\S+)", words))
    return [word.rpartition("/")[2] for word in words.split()]


def is_named(name: object, kind: str) -> bool:
    """Whether a name is a usual one for "latitude" or "longitude"."""
    return str(name).lower() in _CF_NAMES[kind][1]


def is_declared(variable: xr.DataArray | xr.Variable, kind: str) -> bool:
    """Whether attributes mark a variable as a "latitude", a "longitude" or a "cell_area"."""
    units, attrs = _CF_NAMES[kind][0], variable.attrs
    return attrs.get("standard_name") == kind or bool(units and re.fullmatch(units, str(attrs.get("units")), re.I))


def find(field: xr.DataArray, kind: str) -> str | None:
    """Return the name of the coordinate that holds the field's "latitude", "longitude" or "cell_area"."""
    coords = field.coords.variables
    measures = linked(field, "cell_measures") if kind == "cell_area" else []
    own = measures or linked(field, "coordinates")  # a staggered grid has several latitudes

    def rank(name: str) -> tuple[bool, ...]:
        coord, is_axis = coords[name], name in field.dims
        counts = is_axis and any(np.array_equal(coord, np.arange(coord.size) + first) for first in (0, 1))
        return not counts, name in measures or is_declared(coord, kind), name in own, not is_axis

    names = [
        str(name)
        for name, coord in coords.items()
        if coord.ndim and coord.dtype.kind in "fiu"
        if name in measures or is_declared(coord, kind) or is_named(name, kind)
    ]
    return max(names, key=rank, default=None)


def degrees(angles: xr.DataArray, units: object) -> xr.DataArray:
    """Return angles in degrees."""
    return angles * (180 / np.pi) if str(units).startswith("radian") else angles


def unit_vectors(latitude: Array, longitude: Array) -> Array:
    """Return unit vectors, along a new last axis."""
    north, east = np.deg2rad(latitude, dtype=float), np.deg2rad(longitude, dtype=float)
    ring = np.where(np.abs(latitude) == 90, 0, np.cos(north))  # all longitudes of a pole are one point
    return np.stack([ring * np.cos(east), ring * np.sin(east), np.sin(north)], axis=-1)


def polygon_areas(latitudes: Array, longitudes: Array) -> Array:
    """Return the areas on a unit sphere of small cells, whose corners run along the last axis."""
    corners = unit_vectors(latitudes, longitudes)
    spokes = corners[..., 1:, :] - corners[..., :1, :]
    triangles = np.cross(spokes[..., :-1, :], spokes[..., 1:, :])
    return np.linalg.norm(np.nansum(triangles, axis=-2), axis=-1) / 2


def _width(before: Array, after: Array) -> Array:
    """Return a cell's width from the distances to its two neighbours, of which one may be absent or far away."""
    short, long = np.fmin(before, after), np.fmax(before, after)
    return np.where(long > _JUMP * short, short, (short + long) / 2)


def axis_widths(angles: Array) -> Array:
    """Return the relative widths of the cells along an axis of latitudes or longitudes, in any order."""
    order = np.argsort(angles)
    steps = np.diff(angles[order].astype(float))
    if not len(steps) or not steps.min() > 0:
        return np.ones(len(angles))
    widths = _width(np.r_[np.nan, steps], np.r_[steps, np.nan])[np.argsort(order)]
    return np.ones(len(angles)) if np.ptp(widths) < _EVEN * widths.max() else widths


def _curvilinear_areas(latitude: Array, longitude: Array) -> Array:
    """Return the area of the parallelogram that the neighbours of each cell span."""
    points = unit_vectors(np.where(np.abs(latitude) <= 90, latitude, np.nan), longitude)
    sides = []
    for axis in (0, 1):
        before, after = np.diff(points, axis=axis, prepend=np.nan), np.diff(points, axis=axis, append=np.nan)
        along = np.nansum([before, after], axis=0)
        width = _width(np.linalg.norm(before, axis=-1), np.linalg.norm(after, axis=-1))
        length = np.maximum(np.linalg.norm(along, axis=-1), np.finfo(float).eps)
        sides.append(along * (width / length)[..., None])
    areas = np.linalg.norm(np.cross(*sides), axis=-1)
    known = np.isfinite(areas)  # a cell without neighbours gets the usual area
    return np.where(known, areas, np.median(areas[known]) if known.any() else 1)


def cell_areas(grid: Grid, variables: Array) -> Array | None:
    """Return the relative areas of some variables' cells, or None if the grid does not tell.

    They are scaled to sum as the cosines of latitude do, so on a regular grid they are those cosines.
    """
    cosines = np.ones(len(variables))
    if grid.latitude is not None:
        latitudes = grid.coordinate(grid.latitude, variables).astype(float)
        if not np.abs(latitudes).max() <= 90.001:
            raise ValueError(f"{grid.latitude} is not in degrees from −90 to 90. Pass weights, or weights=None.")
        cosines = np.maximum(np.cos(np.deg2rad(latitudes)), 0)
    if grid.area is not None:
        areas = grid.coordinate(grid.area, variables).astype(float)
        if not (np.isfinite(areas).all() and areas.min() >= 0 and areas.any()):
            raise ValueError(f"{grid.area} lacks the area of some cells that hold data. Pass weights, or weights=None.")
    elif grid.latitude is None:
        return None
    else:
        areas = _areas_from_centres(grid, variables, cosines)
    return areas * (cosines.sum() / areas.sum()) if areas.any() else areas


def _areas_from_centres(grid: Grid, variables: Array, cosines: Array) -> Array:
    axes = [grid.coords[name] for name in (grid.latitude, grid.longitude) if name is not None]
    dims = [each for each, _ in axes]
    if len(dims) == 2 and len(dims[0]) == 2 and set(dims[0]) == set(dims[1]):
        longitude = axes[1][1] if dims[0] == dims[1] else axes[1][1].T
        return grid.at(dims[0], _curvilinear_areas(axes[0][1], longitude), variables)
    if len(set(dims)) == 2 and all(len(each) == 1 for each in dims):
        height, width = (grid.at(each, axis_widths(angles), variables) for each, angles in axes)
        return cosines * height * width
    return cosines  # a list of places, such as a stacked grid
