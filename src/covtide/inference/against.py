"""Testing each variable against one series, which goes before them as the first column of the table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.data.containers import unpack
from covtide.data.layout import Layout
from covtide.data.rows import as_table
from covtide.data.table import Table, ingest_paired
from covtide.moments.columns import read, stored
from covtide.moments.series import Series
from covtide.preprocess.preparation import Prepared

_DISTORTION_ERRORS = 3.0  # standard errors beyond which the filter has changed a variance


def split_series(X: Any, against: Any) -> tuple[Any, Any]:
    """Where `against` names a column of a frame, return the other columns and that one. Else change nothing."""
    if against is None or not np.isscalar(against):
        return X, against
    columns = (source := unpack(X)).columns
    if columns is None or against not in columns:
        raise ValueError(f"against names a column that X does not have: {against!r}.")
    frame = pd.DataFrame(stored(source.values), source.index, columns)
    return frame.drop(columns=[against]), frame[against]


def with_series_first(table: Table, against: Any) -> Table:
    """Return the table with the series as its first column, less the same means and confounds."""
    given = as_table(against)
    if len(shape := np.shape(given)) != 2 or shape[1] != 1:
        raise ValueError(f"against must be one series, with a value for each row of X; got the shape {shape}.")
    try:
        first = ingest_paired(table, given, "against")
    except ValueError as error:
        if "no covariance to estimate" not in str(error):
            raise
        raise ValueError("against does not vary over the rows of X, within groups and beyond the confounds.") from None
    own = first.layout.names()[0]
    name = own if isinstance(own, str) else getattr(against, "name", None)
    name = "against" if name is None else name
    rest, layout = table.series, table.layout
    series = replace(
        rest,
        values=np.hstack([read(first.series.values), read(rest.values)]),
        gappy=first.series.gappy or rest.gappy,
        event_columns=(*first.series.event_columns, *(column + 1 for column in rest.event_columns)),
    )
    names = pd.Index([name, *layout.names().to_flat_index()], tupleize_cols=False)
    wider = Layout(
        len(names), np.r_[0, layout.kept + 1], layout.constant + 1, layout.levels, layout.unobserved + 1, names
    )
    return replace(table, series=series, layout=wider)


def filter_distorts_first(prepared: Prepared) -> bool:
    """Whether the first column has dynamics of its own, which the check of the filter misses among so many."""
    bias = prepared.bias
    assert bias is not None
    return bool(abs(np.log(bias.prepared.variances[0] / bias.raw.variances[0])) > _DISTORTION_ERRORS * bias.error)


def by_variable(tests: pd.DataFrame, layout: Layout, series: Series) -> pd.DataFrame:
    """Give the tests of the kept variables a row for every variable, with its slope and its place on any grid."""
    scale = series.moments().scale
    frame = tests.assign(slope=tests["estimate"] * scale[1:] / scale[0]).set_axis(layout.kept)
    frame = frame.reindex(pd.RangeIndex(layout.size))
    frame["source"], frame["target"] = [tests["source"].iloc[0]] * layout.size, layout.names().to_flat_index()
    if (grid := layout.grid) is not None:
        frame = frame.assign(**{dim: grid.coordinate(dim) for dim in grid.dims if dim not in frame})
    return frame


def maps_of_tests(tests: pd.DataFrame, layout: Layout) -> dict[str, Any]:
    """Return each numeric column of the tests of a field as a map, whatever the order of their rows."""
    rows = tests.set_index("target").reindex(layout.names())
    maps = {name: layout.to_map(rows[name].to_numpy()) for name in ("estimate", "se", "p_value", "q_value", "slope")}
    if layout.grid is not None and layout.grid.units:
        maps["slope"].attrs["units"] = f"{layout.grid.units} per unit of the series"
    return maps
