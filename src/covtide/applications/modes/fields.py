"""Several tables over the same times, analysed as one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.data.layout import Grid, Layout
from covtide.data.table import Table
from covtide.moments.columns import read
from covtide.preprocess.means import Means


def as_fields(X: Any) -> dict[Any, Any] | None:
    """Return the fields of a Dataset, a dict or a list of tables by name, and None if X is a single table."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        # A Dataset also holds the bounds of its cells, and scalars such as its projection.
        bounds = {getattr(X[name], "attrs", {}).get("bounds") for name in getattr(X, "coords", ())}
        fields = {name: field for name, field in X.items() if name not in bounds and np.ndim(field) >= 2}
        if not fields:
            raise ValueError("X holds no field with a time dimension and at least one other.")
        return fields
    if isinstance(X, list | tuple) and len(X) and all(len(getattr(field, "shape", ())) >= 2 for field in X):
        names = [getattr(field, "name", None) for field in X]
        named = all(isinstance(name, str) for name in names) and len(set(names)) == len(X)
        return dict(zip(names if named else range(len(X)), X, strict=True))
    return None


def check_same_rows(rows: dict[Any, tuple[int, pd.Index | None]]) -> None:
    """Refuse tables, given by their lengths and indexes, that do not cover the same times."""
    (first, (length, index)), *others = rows.items()
    for name, (other_length, other_index) in others:
        differ = index is not None and other_index is not None and not index.equals(other_index)
        if other_length != length or differ:
            raise ValueError(
                f"{first!r} and {name!r} must have the same rows, but their times differ ({length} and "
                f"{other_length} rows). Align them first."
            )


def joined(tables: dict[Any, Table]) -> Table:
    """Put tables side by side. A variable keeps its latitude and longitude, so a taper can span the fields."""
    first = next(iter(tables.values()))
    if len(tables) == 1:
        return first
    check_same_rows({name: (table.series.shape[0], table.index) for name, table in tables.items()})
    starts = np.cumsum([0, *(table.series.shape[1] for table in tables.values())])
    series = replace(
        first.series,
        values=np.hstack([read(table.series.values) for table in tables.values()]),
        gappy=any(table.series.gappy for table in tables.values()),
        event_columns=tuple(starts[k] + j for k, t in enumerate(tables.values()) for j in t.series.event_columns),
    )
    layout = _joined_layout({name: table.layout for name, table in tables.items()})
    means = [table.means for table in tables.values() if table.means is not None]
    return replace(first, series=series, layout=layout, means=Means.side_by_side(means) if means else None)


def _joined_layout(fields: dict[Any, Layout]) -> Layout:
    layouts = list(fields.values())
    starts = np.cumsum([0, *(layout.size for layout in layouts)])
    size = int(starts[-1])

    def positions(kind: str) -> Array:
        return np.concatenate([getattr(layout, kind) + start for layout, start in zip(layouts, starts, strict=False)])

    names = np.concatenate([f"{name}: " + each.names().to_flat_index().map(str) for name, each in fields.items()])
    coords: dict[str, tuple[tuple[str, ...], Array]] = {"variable": (("variable",), names)}
    places = [replace(layout, kept=np.arange(layout.size)).sphere() for layout in layouts]
    known = [place for place in places if place is not None]
    if len(known) == len(layouts):
        latitudes, longitudes = np.concatenate(known).T
        coords |= {"lat": (("variable",), latitudes), "lon": (("variable",), longitudes)}
    time = "time" if layouts[0].grid is None else layouts[0].grid.time
    grid = Grid(
        time, ("variable",), (size,), coords, np.arange(size), *(name for name in ("lat", "lon") if name in coords)
    )
    levels = np.concatenate([layout.levels for layout in layouts])
    return Layout(size, positions("kept"), positions("constant"), levels, positions("unobserved"), grid=grid)
