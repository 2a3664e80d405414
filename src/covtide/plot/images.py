"""Heat maps and maps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from covtide.compute.arrays import Array
from covtide.estimators.parameters import one_of
from covtide.plot.excerpts import clustered, correlation_among, shown
from covtide.plot.style import DIVERGING, axes, label

_MOST_NAMED = 40
_MOST_ELONGATED = 8  # width over height of a map that is drawn to scale
_MOST_CELLS = 700  # along each side of a map


def colour_limit(correlation: Array) -> float:
    """Return the size of the largest entries off the diagonal, which would otherwise wash them out."""
    return float(max(0.05, np.abs(correlation - np.eye(len(correlation))).max()))


def heatmap(fitted: Any, kind: str = "correlation", *, cluster: bool = True, ax: Axes | None = None) -> Axes:
    """Draw the "correlation" or "partial-correlation" matrix of a fitted estimator.

    `cluster` puts correlated variables side by side. Of more than 2,500 variables, the first 400 are drawn, and only
    as correlations.
    """
    one_of("kind", kind, ("correlation", "partial-correlation"))
    layout, matrix = fitted.layout_, fitted.matrix_
    variables = shown(matrix.size)
    values = correlation_among(matrix, variables)
    order = clustered(values) if cluster else variables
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
    """Draw a DataArray, such as one of `EOF.maps_`: two dimensions as a map, with its mask in grey; one as a profile.

    Of any further dimensions, the first position that holds data is drawn, and named in the title.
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
            ax.set_yticks(
                range(values.size), [label(name, 14) for name in values[values.dims[0]].to_numpy()], fontsize=7
            )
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
