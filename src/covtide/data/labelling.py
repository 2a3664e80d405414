"""Putting rows of results into the user's kind of container."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import unpack
from covtide.data.layout import Layout
from covtide.data.recordings import is_recording


def new_rows(values: Array, layout: Layout) -> Any:
    """Label rows of all variables that belong to no time, as the fitted rows were labelled."""
    if layout.grid is not None:
        return layout.to_map(values, {"draw" if "sample" in layout.grid.coords else "sample": np.arange(len(values))})
    return values if layout.columns is None else pd.DataFrame(values, columns=layout.columns)


def like_rows(X: Any, values: Array, layout: Layout) -> Any:
    """Return rows of all the fit's variables in the container, order and labels of X, which `align` has accepted."""
    grid = layout.grid
    source = unpack(X, None if grid is None else grid.time)
    if source.grid is not None:
        time = source.grid.time
        if grid is None:
            rows = X.transpose(time, ...)
            return type(X)(values.reshape(rows.shape), X.coords, rows.dims, X.name).transpose(*X.dims)
        field = layout.to_map(values, {time: np.arange(len(values))})
        moved = [dim for dim in grid.dims if dim in X.indexes and not np.array_equal(X[dim], grid.coords[dim][1])]
        field = field.sel({dim: X[dim].to_numpy() for dim in moved}).transpose(*X.dims)
        return type(X)(field.to_numpy(), X.coords, X.dims, X.name)
    if source.columns is None:
        return values
    if layout.columns is not None and not source.columns.equals(layout.columns):
        values = values[:, layout.columns.get_indexer(source.columns)]
    frame = pd.DataFrame(values, source.index, source.columns)
    if is_recording(X) or (isinstance(X, pd.DataFrame) and X.shape[1] == frame.shape[1]):
        return frame
    if isinstance(X, pd.DataFrame):  # its times are a column
        return frame.reset_index().set_axis(X.index)[X.columns]
    table = nw.from_native(X, eager_only=True)
    columns = (nw.new_series(name, each.to_numpy(), backend=table.implementation) for name, each in frame.items())
    return table.with_columns(each.fill_nan(None) for each in columns).to_native()
