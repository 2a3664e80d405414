"""Heat maps and maps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from covtide.compute.arrays import Array
from covtide.estimators.parameters import one_of
from covtide.plot.excerpts import cluster_order, correlation_among, heatmap_variables
from covtide.plot.style import DIVERGING, axes, label

_MOST_NAMED = 40
_MOST_ELONGATED = 8  # width over height of a map that is drawn to scale
_MOST_CELLS = 700  # along each side of a map


def colour_limit(correlation: Array) -> float:
    """Return the size of the largest entries off the diagonal, so that the diagonal does not set the colour scale."""
    return float(max(0.05, np.abs(correlation - np.eye(len(correlation))).max()))


def heatmap(fitted: Any, kind: str = "correlation", *, cluster: bool = True, ax: Axes | None = None) -> Axes:
    """Draw the correlation or partial-correlation matrix of a fit.

    Of more than 2,500 variables, the first 400 are drawn, and only as correlations.

    Parameters
    ----------
    fitted : estimator
        A fitted covariance estimator.
    kind : {"correlation", "partial-correlation"}, default="correlation"
        Which matrix to draw.
    cluster : bool, default=True
        Put correlated variables side by side, by average-linkage clustering.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    network : The strongest edges as a graph.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=0)
    >>> ct.plot.heatmap(ct.SampleCovariance().fit(rows), ax=Figure().subplots()).get_title()
    'Correlation'
    """
    one_of("kind", kind, ("correlation", "partial-correlation"))
    layout, matrix = fitted.layout_, fitted.matrix_
    variables = heatmap_variables(matrix.size)
    values = correlation_among(matrix, variables)
    order = cluster_order(values) if cluster else variables
    if kind != "correlation":
        if len(variables) < matrix.size:
            raise ValueError(f"{matrix.size:,} variables are too many to draw partial correlations: use network.")
        values = fitted.to_frame(kind).to_numpy()[np.ix_(layout.kept, layout.kept)]
    ax, limit = axes(ax), colour_limit(values)
    ordered = values.astype(np.float32)[np.ix_(order, order)]
    image = ax.imshow(ordered, DIVERGING, vmin=-limit, vmax=limit, interpolation_stage="data")
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    names = [label(name, 14) for name in layout.names(layout.kept[order])] if len(order) <= _MOST_NAMED else []
    ax.set_yticks(range(len(names)), names, fontsize=min(9, 230 / len(order)))
    ax.set_xticks([])
    ax.spines[:].set_visible(False)
    part = "" if len(variables) == matrix.size else f" of the first {len(variables)} variables"
    ax.set_title(kind.replace("-", " ").capitalize() + part)
    return ax


def field(values: Any, title: str = "", *, ax: Axes | None = None) -> Axes:
    """Draw a DataArray as a map, with its mask in grey, or as a profile if it has one dimension.

    Parameters
    ----------
    values : DataArray
        The field, such as one mode of ``EOF.maps_``. Of any dimensions beyond two, the first position that holds data
        is drawn, and named in the title.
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
    values = values.squeeze(drop=True) if values.ndim > 1 and values.size > 1 else values
    values = values.transpose(*sorted(values.dims, key=_axis_rank))
    titles = [title] if title else []
    for dim in values.dims[:-2]:
        position = int(values.notnull().any([other for other in values.dims if other != dim]).to_numpy().argmax())
        titles.append(f"at {dim} {values[dim].to_numpy()[position]}")
        values = values.isel({dim: position})
    ax.set_title(label(" ".join(titles), 56))
    if values.ndim == 1:
        if values.size > _MOST_NAMED:
            ax.plot(values.to_numpy(), linewidth=1)
        else:
            ax.barh(range(values.size), values.to_numpy())
            names = [label(name, 14) for name in values[values.dims[0]].to_numpy()]
            ax.set_yticks(range(values.size), names, fontsize=7)
            ax.invert_yaxis()
        return ax
    values = values[tuple(slice(None, None, -(-length // _MOST_CELLS)) for length in values.shape)]
    cells = values.to_numpy()
    rows, columns = (_positions(values[dim].to_numpy()) for dim in values.dims)
    limit = np.fmax.reduce(np.abs(cells), axis=None)
    colours = {"cmap": DIVERGING, "vmin": -limit, "vmax": limit} if (cells < 0).any() else {"cmap": "viridis"}
    mesh = ax.pcolormesh(columns, rows, cells, shading="nearest", **colours)
    # A map keeps its shape, unless it is a thin strip or its axes are not both in degrees.
    shape = np.ptp(columns) / max(np.ptp(rows), 1e-300)
    names = [str(dim).lower()[:3] for dim in values.dims]
    to_scale = names == ["lat", "lon"] and 1 / _MOST_ELONGATED < shape < _MOST_ELONGATED
    ax.set_aspect("equal" if to_scale else "auto")
    ax.figure.colorbar(mesh, ax=ax, shrink=0.8, location="bottom" if to_scale and shape > 1.5 else "right")
    ax.set(facecolor="#d5d8dc", xlabel=label(values.dims[1]), ylabel=label(values.dims[0]))
    return ax


def _axis_rank(dim: object) -> int:
    """Order dimensions so that the last two, which are drawn, run north and then east."""
    name = str(dim).lower()
    return 2 if name.startswith(("lon", "x")) else 1 if name.startswith("lat") or name == "y" else 0


def _positions(coordinate: Array) -> Array:
    """Return a coordinate if it is numbers in order, allowing for longitudes that wrap; else its positions."""
    if coordinate.dtype.kind in "fiu":
        for candidate in (coordinate.astype(float), np.unwrap(coordinate, period=360)):
            if (np.diff(candidate) > 0).all() or (np.diff(candidate) < 0).all():
                return candidate
    return np.arange(len(coordinate))
