"""Taking the numbers and the labels out of whatever the user passed."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.device import DeviceTable, resident
from covtide.data import geography
from covtide.data.disk_cache import is_lazy, lazy_table, unmasked
from covtide.data.layout import Grid
from covtide.data.recordings import is_recording, recording_frame
from covtide.moments.columns import Columns

if TYPE_CHECKING:
    import xarray as xr

_TIME_NAMES = ("time", "date", "t", "valid_time", "member", "sample", "year")


class NotNumbersError(ValueError, TypeError):
    """A column holds something other than real numbers."""


@dataclass(frozen=True, eq=False)
class Unpacked:
    """An n × p table of numbers in the order given, and its labels. `grid` has every cell, masked or not."""

    values: Columns
    index: pd.Index | None = None
    columns: pd.Index | None = None
    grid: Grid | None = None


def unpack(X: Any, time: str | None = None) -> Unpacked:
    """Accept an array, a data frame or a DataArray, in memory or on disk, without copying or reading where possible."""
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(X, xarray.Dataset):
        raise TypeError(f"X is a Dataset. Pass one of its variables: {', '.join(map(str, X.data_vars))}.")
    if is_field(X):
        table = _from_field(X, time)
    elif isinstance(X, pd.DataFrame):
        table = _from_frame(X)
    elif is_recording(X):
        table = _from_frame(recording_frame(X))
    elif nw.dependencies.is_into_dataframe(X):
        frame = nw.from_native(X, eager_only=True)
        table = _from_frame(pd.DataFrame({name: _column(frame[name]) for name in frame.columns}))
    else:
        table = Unpacked(_from_array(X))
    if table.values.shape[1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={table.values.shape}) while a minimum of 1 is required.")
    return table


def is_field(X: Any) -> bool:
    """Whether X is a DataArray. It does not import xarray."""
    return isinstance(X, getattr(sys.modules.get("xarray"), "DataArray", ()))


def _column(series: nw.Series[Any]) -> Any:
    """Return a column of a polars or Arrow table, with its time zone if it has one."""
    if zone := getattr(series.dtype, "time_zone", None):
        return pd.to_datetime(series.dt.timestamp("ns").to_numpy(), utc=True).tz_convert(zone)
    return series.to_numpy()


def _from_array(X: Any) -> Columns:
    if sparse.issparse(X):
        raise TypeError("X is a sparse matrix, but dense data is required: pass X.toarray().")
    if isinstance(X, np.ma.MaskedArray):
        X = unmasked(X)
    X = resident(X)
    if isinstance(X, DeviceTable):
        return X
    values = X if is_lazy(X) else np.asarray(X)
    if values.ndim != 2:
        raise ValueError(
            f"X must have 2 dimensions, rows as time, but has {values.ndim}. Reshape your data: "
            "X.reshape(len(X), -1) makes a column of each variable, if time comes first. "
            "For epochs × channels × times, pass MNE's Epochs, or else np.hstack(X).T with "
            "groups=np.repeat(np.arange(len(X)), X.shape[2])."
        )
    if values.dtype.kind not in "fiub":
        return _numbers(pd.DataFrame(np.asarray(values)))
    return lazy_table(values) if is_lazy(values) else values


def _numbers(frame: pd.DataFrame) -> np.ndarray:
    """Return the frame as numbers, or name the first column that is not real numbers."""
    dtypes = set(frame.dtypes)
    if all(dtype.kind in "fiub" for dtype in dtypes):
        uniform = len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype)
        return frame.to_numpy() if uniform else frame.to_numpy(float, na_value=np.nan)
    values = np.empty(frame.shape)
    for position, (name, column) in enumerate(frame.items()):
        if column.dtype.kind == "c":
            raise NotNumbersError(
                f"Complex data not supported: column {name!r} is complex. Only fit of the sample, shrinkage, factor, "
                "taper, graphical lasso and best estimators takes complex rows, and only such a fit scores them."
            )
        try:
            if column.dtype.kind in "mM":
                raise ValueError("times belong in the index")
            values[:, position] = column.astype(object).where(column.notna(), np.nan).to_numpy().astype(float)
        except (TypeError, ValueError) as error:
            raise NotNumbersError(f"Column {name!r} is not numeric ({error}). Drop it or convert it.") from None
    return values


def _from_frame(frame: pd.DataFrame) -> Unpacked:
    dated = [name for name, dtype in zip(frame.columns, list(frame.dtypes), strict=True) if dtype.kind == "M"]
    if len(dated) == 1 and not is_time(frame.index):
        frame = frame.set_index(dated[0])
    return Unpacked(_numbers(frame), frame.index, frame.columns)


def is_time(index: pd.Index | None) -> bool:
    """Whether an index holds dates or times, in any calendar."""
    if index is None:
        return False
    timed = isinstance(index, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)
    return timed or type(index).__name__ == "CFTimeIndex" or index.inferred_type in ("date", "datetime")


def time_dimension(field: xr.DataArray) -> str:
    """Return the dimension that holds dates, or is named like time, or else comes first."""
    dims = [str(dim) for dim in field.dims]
    dated = [dim for dim in dims if dim in field.indexes and is_time(field.indexes[dim])]
    dated = [dim for dim in dated if field.indexes[dim].dtype.kind != "m"] or dated  # dates before lead times
    named = [dim for name in _TIME_NAMES for dim in dims if dim.lower() == name]
    return [*(dim for dim in named if dim in dated), *dated, *named, *dims][0]


def _from_field(field: xr.DataArray, time: str | None) -> Unpacked:
    if field.ndim < 2:
        raise ValueError("A DataArray needs a time dimension and at least one other.")
    time = time if time in field.dims else time_dimension(field)
    grid = _grid(field, str(time))
    if not field._in_memory and field.dtype.kind in "fiub":
        values = lazy_table(field.variable, field.get_axis_num(time))
    else:
        values = _from_array(field.transpose(time, ...).to_numpy().reshape(field.sizes[time], len(grid.cells)))
    return Unpacked(values, field.indexes.get(time), grid=grid)


def _grid(field: xr.DataArray, time: str) -> Grid:
    dims = tuple(str(dim) for dim in field.dims if dim != time)
    shape = tuple(field.sizes[dim] for dim in dims)
    coords = {dim: ((dim,), np.arange(length)) for dim, length in zip(dims, shape, strict=True)} | {
        str(name): (tuple(map(str, coord.dims)), coord.to_numpy())
        for name, coord in field.coords.items()
        if coord.dims and time not in coord.dims
    }
    places = [geography.find(field, kind) for kind in ("latitude", "longitude", "cell_area")]
    for name in (name for name in places if name is not None and name not in field.dims):
        place = field[name]
        if time in place.dims:  # WRF repeats its grid at every time
            if place.ndim == 1 or not place.size or not place.variable[{time: 0}].equals(place.variable[{time: -1}]):
                continue
            place = place.isel({time: 0})
        coords[name] = tuple(map(str, place.dims)), geography.degrees(place, place.attrs.get("units")).to_numpy()
    latitude, longitude, area = (name if name in coords else None for name in places)
    units = str(field.attrs["units"]) if "units" in field.attrs else None
    return Grid(time, dims, shape, coords, np.arange(np.prod(shape)), latitude, longitude, area, units)
