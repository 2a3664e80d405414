"""The saved form of labelled data: pandas and xarray objects, dates and time zones."""

import datetime
import re
import sys
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_CLOCK = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def encode(thing: Any) -> tuple[str, dict[str, Any]] | None:
    """Return the type's name in the format and the object's parts, or None if it is of another type."""
    xarray = sys.modules.get("xarray")
    if isinstance(thing, pd.Index):
        return _encode_index(thing)
    if isinstance(thing, pd.Series):
        return "series", {"values": pd.Index(thing, tupleize_cols=False), "index": thing.index}
    if isinstance(thing, pd.DataFrame):
        values = [pd.Index(column, tupleize_cols=False) for _, column in thing.items()]
        return "frame", {"values": values, "index": thing.index, "columns": thing.columns}
    if xarray and isinstance(thing, xarray.DataArray):
        coords = {name: (coord.dims, coord.to_numpy(), coord.attrs) for name, coord in thing.coords.items()}
        parts = {"data": thing.to_numpy(), "dims": thing.dims, "coords": coords, "attrs": thing.attrs}
        return "field", parts | {"name": thing.name}
    if type(thing).__module__.startswith("cftime"):
        return "calendar-date", {"clock": [getattr(thing, unit) for unit in _CLOCK], "calendar": thing.calendar}
    if isinstance(thing, datetime.date):
        return "date", {"text": thing.isoformat()}
    if thing is pd.NA:
        return "missing", {}
    if hasattr(thing, "chunks") and hasattr(thing, "dtype"):  # Dask and Zarr arrays
        return "loaded", {"array": np.asarray(thing)}
    return None


def _encode_index(index: pd.Index) -> tuple[str, dict[str, Any]]:
    if isinstance(index, pd.MultiIndex):
        return "multi-index", {"levels": [index.get_level_values(i) for i in range(index.nlevels)]}
    if isinstance(index, pd.RangeIndex):
        return "range-index", {"bounds": [index.start, index.stop, index.step], "name": index.name}
    if isinstance(index, pd.DatetimeIndex):
        instants = (index if index.tz is None else index.tz_convert(None)).to_numpy()
        return "times", {"instants": instants, "zone": _zone_name(index.tz), "step": index.freqstr, "name": index.name}
    if isinstance(index, pd.PeriodIndex):
        return "periods", {"ordinals": index.asi8, "step": index.freqstr, "name": index.name}
    if isinstance(index, pd.CategoricalIndex):
        parts = {"codes": np.asarray(index.codes), "categories": index.categories, "ordered": index.ordered}
        return "categories", parts | {"name": index.name}
    if isinstance(index, pd.IntervalIndex):
        return "intervals", {"left": index.left, "right": index.right, "closed": index.closed, "name": index.name}
    kind = "calendar-index" if type(index).__name__ == "CFTimeIndex" else "index"
    return kind, {"values": np.asarray(index), "name": index.name}


def _zone_name(zone: Any) -> str | float | None:
    """Return a zone's name in the time zone database, or else its offset in seconds."""
    if zone is None:
        return None
    path = re.search(r"zoneinfo/(.+)'", str(zone))  # dateutil names a zone by its file
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or (path and path[1])
    return name or (zone.utcoffset(None) or datetime.timedelta()).total_seconds()


def _times(instants: np.ndarray, zone: str | float | None, step: str | None, name: Any) -> pd.DatetimeIndex:
    index = pd.DatetimeIndex(instants, name=name)
    if zone is not None:
        # By name, since pandas 2 and 3 use different classes for zones. ZoneInfo refuses a name that is not one.
        local = (
            zoneinfo.ZoneInfo(zone).key
            if isinstance(zone, str)
            else datetime.timezone(datetime.timedelta(seconds=zone))
        )
        index = index.tz_localize("UTC").tz_convert(local)
    try:
        return pd.DatetimeIndex(index, freq=step)
    except ValueError:  # a calendar of holidays, or a spelling that pandas has dropped; the times are whole without it
        return index


def _frame(values: list[pd.Index], index: pd.Index, columns: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({j: column.array for j, column in enumerate(values)}, index).set_axis(columns, axis=1)


def _field(data: np.ndarray, dims: Any, coords: Any, attrs: Any, name: Any) -> Any:
    import xarray as xr

    return xr.DataArray(data, coords, dims, name, attrs)


def _calendar_date(clock: list[Any], calendar: Any) -> Any:
    import cftime

    # Adding no time gives the class of the calendar, which xarray needs.
    date = cftime.datetime(**dict(zip(_CLOCK, clock, strict=True)), calendar=calendar)
    return cftime.num2date(0, f"days since {date}", calendar)


def _calendar_index(values: np.ndarray, name: Any) -> pd.Index:
    import xarray as xr

    return xr.CFTimeIndex(values, name=name)


DECODERS: dict[str, Callable[..., Any]] = {
    "index": lambda values, name: pd.Index(values, name=name, tupleize_cols=False),
    "multi-index": lambda levels: pd.MultiIndex.from_arrays(levels),
    "range-index": lambda bounds, name: pd.RangeIndex(*bounds, name=name),
    "times": _times,
    "periods": lambda ordinals, step, name: pd.PeriodIndex.from_ordinals(ordinals, freq=step, name=name),
    "categories": lambda codes, categories, ordered, name: pd.CategoricalIndex(
        pd.Categorical.from_codes(codes, categories, ordered), name=name
    ),
    "intervals": lambda left, right, closed, name: pd.IntervalIndex.from_arrays(left, right, closed, name),
    "calendar-index": _calendar_index,
    "series": lambda values, index: pd.Series(values.array, index, name=values.name),
    "frame": _frame,
    "field": _field,
    "calendar-date": _calendar_date,
    "date": lambda text: datetime.date.fromisoformat(text),
    "missing": lambda: pd.NA,
    "loaded": lambda array: array,
}
