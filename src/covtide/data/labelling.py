"""Putting rows of results into the user's kind of container."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import is_field, unpack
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
    if grid is not None and source.grid is not None:
        field = layout.to_map(values, {source.grid.time: np.arange(len(values))})
        moved = [dim for dim in grid.dims if dim in X.indexes and not np.array_equal(X[dim], grid.coords[dim][1])]
        field = field.sel({dim: X[dim].to_numpy() for dim in moved}).transpose(*X.dims)
        return type(X)(field.to_numpy(), X.coords, X.dims, X.name)
    if layout.columns is not None and source.columns is not None and not source.columns.equals(layout.columns):
        values = values[:, layout.columns.get_indexer(source.columns)]
    return like_table(X, values)


def like_table(X: Any, values: Array) -> Any:
    """Return a table like the one that `unpack` finds in X, in the container and labels of X."""
    source = unpack(X)
    if source.grid is not None:
        rows = X.transpose(source.grid.time, ...)
        return type(X)(values.reshape(rows.shape), X.coords, rows.dims, X.name).transpose(*X.dims)
    if source.columns is None:
        return values
    frame = pd.DataFrame(values, source.index, source.columns)
    if is_recording(X) or (isinstance(X, pd.DataFrame) and X.shape[1] == frame.shape[1]):
        return frame
    if isinstance(X, pd.DataFrame):  # its times are a column
        return frame.reset_index().set_axis(X.index)[X.columns]
    return _with_columns(nw.from_native(X, eager_only=True), {name: each.to_numpy() for name, each in frame.items()})


def with_gaps_filled(X: Any, filled: Any) -> Any:
    """Return X with its gaps taken from `filled`, which `like_rows` made. All else keeps its value and its type."""
    if is_field(X):
        given = X.to_numpy()
        # Packing into integers would round the new values, and might not span them.
        return X.copy(data=np.where(pd.isna(given), _like(given, filled.to_numpy()), given)).drop_encoding()
    if isinstance(X, pd.DataFrame):
        if X.shape == filled.shape and len(set(X.dtypes)) == 1 and X.dtypes.iloc[0] in (np.float32, np.float64):
            return filled.astype(X.dtypes.iloc[0])
        result = X.copy()
        places = np.arange(X.shape[1]) if X.shape == filled.shape else X.columns.get_indexer(filled.columns)
        for source in np.flatnonzero(X.isna().any().to_numpy()[places]):
            result.isetitem(places[source], _like(X.iloc[:, places[source]], filled.iloc[:, source].to_numpy()))
        return result
    if is_recording(X):
        return filled
    if nw.dependencies.is_into_dataframe(X):
        table, new = nw.from_native(X, eager_only=True), nw.from_native(filled)
        gappy = {name: old for name in new.columns if pd.isna(old := table[name].to_numpy()).any()}
        return _with_columns(table, {name: _like(old, new[name].to_numpy()) for name, old in gappy.items()})
    return _like(X, filled)


def _like(given: Any, values: Array) -> Array:
    return values.astype(np.float32) if getattr(given, "dtype", None) == np.float32 else values


def _with_columns(table: nw.DataFrame[Any], values: dict[Any, Array]) -> Any:
    columns = (nw.new_series(name, each, backend=table.implementation) for name, each in values.items())
    return table.with_columns(each.fill_nan(None) for each in columns).to_native()
