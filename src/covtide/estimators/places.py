"""From the `coords`, `metric` and `period` that users give to the geometry of the kept variables."""

from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.geography import EARTH_RADIUS, unit_vectors
from covtide.data.layout import Layout
from covtide.estimators.parameters import one_of
from covtide.families.tapering.geometry import DistanceMatrix, Geometry, Points

_ANCHORS = 15  # variables at which the spacing of a grid is measured
_SAME_PLACE = 1e-6  # km; the cells of a pole differ by rounding alone


def geometry_of(layout: Layout, coords: Any = None, metric: str = "euclidean", period: Any = None) -> Geometry:
    """Place the kept variables. `coords` may be a `Geometry` of all the variables, which is then shared."""
    one_of("metric", metric, ("euclidean", "sphere", "precomputed"))
    if isinstance(coords, Geometry):
        kept = _positions(layout, coords.size)
        return coords if len(kept) == coords.size else coords.subset(kept)
    if period is not None and metric != "euclidean":
        raise ValueError(f'period belongs to metric="euclidean"; leave it out with metric={metric!r}.')
    if coords is None:
        return _default_geometry(layout, metric, period)
    if metric == "precomputed":
        return _precomputed(layout, coords)
    if metric == "sphere" and isinstance(coords, pd.DataFrame):
        named = [[name for name in coords if str(name).lower().startswith(stem)] for stem in ("lat", "lon")]
        coords = coords[named[0] + named[1]] if len(named[0]) == len(named[1]) == 1 else coords
    table = _numbers(coords)
    if table.ndim not in (1, 2) or table.size == 0:
        raise ValueError(f"coords must have shape (p,) or (p, d); got {table.shape}.")
    positions = _positions(layout, len(table), getattr(coords, "index", None))
    if len(positions) < len(table) or isinstance(coords, pd.Series | pd.DataFrame):
        table = table[positions]
    return _points(layout, table.reshape(len(table), -1), metric == "sphere", period)


def _default_geometry(layout: Layout, metric: str, period: Any) -> Geometry:
    """Use what the input says: latitudes and longitudes, else steps on its grid, else the order of its columns."""
    degrees = layout.sphere()
    if degrees is not None and metric != "precomputed":
        if period is not None:
            raise ValueError("X has latitudes and longitudes, which wrap already. Leave out period, or give coords.")
        return _points(layout, _numbers(degrees), True, None)
    if metric != "euclidean":
        wanted = "each variable's latitude and longitude" if metric == "sphere" else "the p × p matrix of distances"
        raise ValueError(f"metric={metric!r} needs coords: {wanted}.")
    grid = layout.grid
    if grid is None:
        return _points(layout, layout.kept[:, None], False, period)
    return _points(layout, np.column_stack(np.unravel_index(grid.cells[layout.kept], grid.shape)), False, period)


def _numbers(coords: Any) -> Array:
    try:
        return np.asarray(coords, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"coords must hold only numbers ({error}). Names of variables belong in its index.") from None


def _positions(layout: Layout, count: int, labels: Any = None) -> Array:
    """Return which of `count` rows of coordinates belongs to each kept variable: by label where both have labels."""
    names = layout.columns
    if names is None and layout.grid is not None and len(layout.grid.dims) == 1 and isinstance(labels, pd.Index):
        names = layout.names()
    plain = not isinstance(labels, pd.Index) or labels.equals(pd.RangeIndex(count))
    if names is not None and isinstance(labels, pd.Index) and not labels.equals(names):
        if labels.is_unique and (found := labels.get_indexer(names[layout.kept])).min() >= 0:
            return found
        # Rows or columns that are merely numbered have nothing to be matched by.
        if not plain and not names.equals(pd.RangeIndex(len(names))):
            missing = names[layout.kept].difference(labels, sort=False)[:5].tolist()
            cause = f"has no row for {missing}" if missing else "repeats a label"
            raise ValueError(f"coords {cause}. Label its rows by the columns of X, or pass an array in their order.")
    if count == layout.size:
        return layout.kept
    if layout.grid is not None and count == np.prod(layout.grid.shape):
        return layout.grid.cells[layout.kept]
    raise ValueError(f"coords has {count} rows, but X has {layout.size} variables. Give one row for each.")


def _points(layout: Layout, table: Array, sphere: bool, period: Any) -> Points:
    if not np.isfinite(table).all():
        name = layout.names(layout.kept[~np.isfinite(table).all(axis=1)][:1]).tolist()[0]
        raise ValueError(f"The coordinates of {name!r} are not finite. Give them, or drop that variable.")
    if not sphere:
        return Points.at(table, _periods(period, table.shape[1]))
    if table.shape[1] != 2 or np.abs(table[:, 0]).max() > 90:
        raise ValueError("On the sphere, coords has two columns: latitude (−90 to 90) and then longitude, in degrees.")
    return Points.at(EARTH_RADIUS * unit_vectors(*table.T)[:, [2, 0, 1]])  # the polar axis first; distances are chords


def _periods(period: Any, axes: int) -> Array:
    lengths = [np.inf if length is None else length for length in ([period] * axes if np.ndim(period) == 0 else period)]
    numeric = all(np.asarray(length).dtype.kind in "fiu" for length in lengths)
    if len(lengths) != axes or not numeric or not all(length > 0 for length in lengths):
        raise ValueError(f"period must be a positive number, or one (or None) for each of {axes} axes; got {period!r}.")
    return np.array(lengths, dtype=float)


def _precomputed(layout: Layout, coords: Any) -> DistanceMatrix:
    table = _numbers(coords)
    if table.ndim != 2 or table.shape[0] != table.shape[1]:
        raise ValueError(f'With metric="precomputed", coords is a square matrix of distances; got shape {table.shape}.')
    rows, columns = (_positions(layout, len(table), getattr(coords, axis, None)) for axis in ("index", "columns"))
    table = table[np.ix_(rows, columns)]
    rounding = 1e-6 * table.max(where=np.isfinite(table), initial=0)  # single precision
    if not (table >= 0).all() or table.diagonal().max() > rounding or not np.allclose(table, table.T, atol=rounding):
        raise ValueError("Precomputed distances must be symmetric, not negative or NaN, and zero on the diagonal.")
    table = (table + table.T) / 2
    np.fill_diagonal(table, 0)
    return DistanceMatrix(table)


def places_of(layout: Layout, coords: Any = None, metric: str = "euclidean") -> Geometry | None:
    """Like `geometry_of`, but None where the variables have no places, and with the levels and fields of a globe apart.

    A step along any other dimension of a grid with latitudes and longitudes counts as one between adjacent cells.
    """
    if one_of("metric", metric, ("euclidean", "sphere", "precomputed", "correlation")) == "correlation":
        if coords is not None:
            raise ValueError('metric="correlation" uses no coords: give only one of them.')
        return None
    grid, on_sphere = layout.grid, layout.sphere() is not None
    if coords is None and metric == "euclidean" and not on_sphere and (grid is None or len(grid.dims) < 2):
        return None
    geometry = geometry_of(layout, coords, metric)
    if coords is not None or not on_sphere or not isinstance(geometry, Points):
        return geometry
    steps = _steps_across_fields(layout)
    return Points.at(np.r_[geometry.points, _spacing(geometry) * steps].T) if len(steps) else geometry


def fields_of(layout: Layout, has_places: bool) -> Array | None:
    """Number the fields, such as levels or quantities, within which the kept variables share their units."""
    if not has_places and places_of(layout) is None:
        return None
    fields = np.zeros(len(layout.kept), np.int64)
    for steps in _steps_across_fields(layout):
        fields = np.unique(fields * (steps.max() + 1) + steps, return_inverse=True)[1]
    return fields


def _steps_across_fields(layout: Layout) -> Array:
    """Return each variable's position along the dimensions beyond latitude and longitude, or else those with names."""
    if (grid := layout.grid) is None:
        return np.zeros((0, len(layout.kept)), int)
    if grid.latitude is not None and grid.longitude is not None:
        within = {*grid.coords[grid.latitude][0], *grid.coords[grid.longitude][0]}
    else:
        within = {dim for dim in grid.dims if grid.coords[dim][1].dtype.kind in "fiu" or len(grid.dims) == 1}
    across = [dim not in within and length > 1 for dim, length in zip(grid.dims, grid.shape, strict=True)]
    return np.array(np.unravel_index(grid.cells[layout.kept], grid.shape))[across]


def _spacing(geometry: Geometry) -> float:
    """Return the usual distance from a variable to the nearest that lies elsewhere."""
    anchors = np.linspace(0, geometry.size - 1, _ANCHORS).astype(int)
    rows = (geometry.between(anchor, slice(None))[0] for anchor in anchors[:, None])
    spacing = np.median([row.min(where=row > _SAME_PLACE, initial=np.inf) for row in rows])
    return float(spacing) if np.isfinite(spacing) else 1.0
