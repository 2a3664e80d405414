"""From the `coords`, `metric` and `period` that users give to the geometry of the kept variables."""

from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.geography import EARTH_RADIUS, unit_vectors
from covtide.data.layout import Layout
from covtide.estimators.parameters import one_of
from covtide.families.tapering.geometry import DistanceMatrix, Geometry, Points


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
