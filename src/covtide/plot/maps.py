"""Maps of fields, and links drawn on them."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from covtide.compute.arrays import Array
from covtide.data.containers import unpack
from covtide.data.geography import is_named
from covtide.data.scanning import full_layout
from covtide.data.vectors import listed
from covtide.plot.graphs import line_styles
from covtide.plot.style import DIVERGING, axes, label

_MOST_NAMED = 40
_MOST_ELONGATED = 40  # width over height of a map that is drawn to scale; a thinner one would be a line
_MOST_CELLS = 700  # along each side of a map
_MASK = "#d5d8dc"


def field(values: Any, title: str = "", *, ax: Axes | None = None) -> Axes:
    """Draw a DataArray as a map, with its mask in grey, or as a profile if it has one dimension.

    Parameters
    ----------
    values : DataArray
        The field, such as one mode of ``EOF.maps_``. Of any dimensions beyond two, the first position that holds data
        is drawn, and named in the title. ``attrs["units"]`` labels the scale.
    title : str, default=""
        The title of the plot.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    modes : The variance of each mode.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> import xarray as xr
    >>> values = xr.DataArray([[1.0, -1.0], [0.5, 0.0]], {"lat": [0, 5], "lon": [10, 15]})
    >>> ct.plot.field(values, "Mode 1", ax=Figure().subplots()).get_title()
    'Mode 1'
    """
    ax = axes(ax)
    values, units = _flat(values), label(values.attrs.get("units", ""), 40)
    titles = [title] if title else []
    for dim in values.dims[:-2]:
        position = int(values.notnull().any([other for other in values.dims if other != dim]).to_numpy().argmax())
        titles.append(f"at {dim} {values[dim].to_numpy()[position]}")
        values = values.isel({dim: position})
    ax.set_title(label(" ".join(titles), 56))
    if values.ndim == 1:
        if values.size > _MOST_NAMED:
            ax.plot(values.to_numpy(), linewidth=1)
            ax.set_ylabel(units)
        else:
            ax.barh(range(values.size), values.to_numpy())
            names = [label(name, 14) for name in values[values.dims[0]].to_numpy()]
            ax.set_yticks(range(values.size), names, fontsize=7)
            ax.invert_yaxis()
            ax.set_xlabel(units)
        return ax
    steps = tuple(slice(None, None, -(-length // _MOST_CELLS)) for length in values.shape)
    cells = values.to_numpy()[steps]
    rows, columns = (_positions(values[dim].to_numpy())[step] for dim, step in zip(values.dims, steps, strict=True))
    limit = np.fmax.reduce(np.abs(cells), axis=None)
    colours = {"cmap": DIVERGING, "vmin": -limit, "vmax": limit} if (cells < 0).any() else {"cmap": "viridis"}
    mesh = ax.pcolormesh(columns, rows, cells, shading="nearest", **colours)
    ax.figure.colorbar(mesh, ax=ax, shrink=0.8, location="bottom" if _frame(ax, values) else "right", label=units)
    return ax


def _axis_rank(dim: object) -> int:
    """Order dimensions so that the last two, which are drawn, run north and then east."""
    name = str(dim).lower()
    return 2 if name.startswith(("lon", "rlon", "x")) else 1 if name.startswith(("lat", "rlat")) or name == "y" else 0


def _positions(coordinate: Array) -> Array:
    """Return a coordinate if it is numbers in order, allowing for longitudes that wrap; else its positions."""
    if coordinate.dtype.kind in "fiu":
        for candidate in (coordinate.astype(float), np.unwrap(coordinate, period=360)):
            if (np.diff(candidate) > 0).all() or (np.diff(candidate) < 0).all():
                return candidate
    return np.arange(len(coordinate))


def _flat(values: Any) -> Any:
    """Drop the dimensions of length one, and put last the two that are drawn."""
    values = values.squeeze(drop=True) if values.ndim > 1 and values.size > 1 else values
    return values.transpose(*sorted(values.dims, key=_axis_rank))


def _frame(ax: Axes, values: Any) -> bool:
    """Label the axes of a map, and draw it to scale if both are in the same units. Say whether it is then wide."""
    north, east = values.dims[-2:]
    ax.set(facecolor=_MASK, xlabel=label(east), ylabel=label(north))
    places = [_positions(values[dim].to_numpy()) for dim in (north, east)]
    counted = all(np.array_equal(np.diff(each), np.ones(len(each) - 1)) for each in places)
    shape = np.ptp(places[1]) / max(np.ptp(places[0]), 1e-300)
    horizontal = (_axis_rank(north), _axis_rank(east)) == (1, 2)
    to_scale = (horizontal or counted) and 1 / _MOST_ELONGATED < shape < _MOST_ELONGATED
    ax.set_aspect("equal" if to_scale else "auto")
    return bool(to_scale and shape > 1.5)


def cell_places(values: Any, names: Any) -> Array:
    """Return where a map of `values` has the cells of these names, as a row of x and y for each."""
    names = pd.Index(names)
    first = f" {names[0]}" if len(names) else ""
    named_order = sorted(values.dims, key=lambda dim: first.find(f" {dim}="))
    layout = full_layout(unpack(values.transpose(*named_order).expand_dims("_row"), "_row"))
    assert layout.grid is not None
    cells = layout.names().get_indexer(names)
    if (cells < 0).any():
        raise ValueError(f"The map has no cell {listed(names[cells < 0].unique())}.")
    drawn = _flat(values).dims[:-3:-1]
    return np.column_stack([layout.grid.at((dim,), _positions(values[dim].to_numpy()), cells) for dim in drawn])


def is_map(values: Any) -> bool:
    """Whether a DataArray extends in at least two dimensions."""
    return sum(length > 1 for length in values.shape) > 1


def links(edges: pd.DataFrame, values: Any, title: str = "", *, ax: Axes | None = None) -> Axes:
    """Draw edges between the cells of a field, on its map. Positive ones are red and negative ones blue.

    Parameters
    ----------
    edges : DataFrame
        The rows to draw of ``edges()`` or `covtide.edge_test`.
    values : DataArray
        Any map on the field's grid, such as its first row. It gives the coordinates, and the mask, which is grey.
    title : str, default=""
        The title of the plot.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    network : Edges between variables that have no places.

    Examples
    --------
    >>> import covtide as ct, numpy as np, xarray as xr
    >>> from matplotlib.figure import Figure
    >>> sst = xr.DataArray(np.random.default_rng(0).normal(size=(50, 3, 4)), dims=("time", "lat", "lon"))
    >>> edges = ct.SampleCovariance().fit(sst).edges().head(5)
    >>> ct.plot.links(edges, sst[0], "Links", ax=Figure().subplots()).get_title()
    'Links'
    """
    if not is_map(values):
        raise ValueError("values must be a map over at least two dimensions. For other variables, use network.")
    ends = np.stack(np.split(cell_places(values, pd.concat([edges["source"], edges["target"]])), 2), axis=1)
    ax, plane = axes(ax), _flat(values)
    seen = plane.notnull().any(plane.dims[:-2]).to_numpy()
    rows, columns = (_positions(plane[dim].to_numpy()) for dim in plane.dims[-2:])
    ax.pcolormesh(
        columns, rows, np.ma.masked_array(np.zeros(seen.shape), ~seen), shading="nearest", cmap="Greys", vmin=0, vmax=1
    )
    _frame(ax, plane)
    ax.set_title(label(title, 56))
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # so that no link widens the map
    if edges.empty:
        return ax
    ax.scatter(ends[..., 0], ends[..., 1], s=4, color="#34495e", linewidths=0, zorder=3)
    if is_named(plane.dims[-1], "longitude") and np.ptp(columns) + 2 * abs(np.diff(columns)).max() > 360:
        # On a whole globe a link takes the shorter way, and so may leave by one side and return by the other.
        turns = np.round((ends[:, 1, 0] - ends[:, 0, 0]) / 360)
        ends[:, 1, 0] -= 360 * turns
        again = ends[turns != 0] + turns[turns != 0, None, None] * [360, 0]
        ends, edges = np.concatenate([ends, again]), pd.concat([edges, edges[turns != 0]])
    ax.add_collection(LineCollection(list(ends), **line_styles(edges), alpha=0.7, zorder=2))
    return ax
