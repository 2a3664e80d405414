"""Times that a NetCDF file or a Zarr store counts from a date."""

import re

import numpy as np
import xarray as xr

from covtide.compute.arrays import Array

_SINCE = re.compile(r"\s*(\w+?)s?\s+since\s+((-?\d+)(?:-(\d+))?.*)", re.I)
_MONTHS = {"month": 1, "mon": 1, "year": 12, "yr": 12}
_UNITS = {"week": ("day", 7), "common_year": ("day", 365), "d": ("day", 1)}
_UNITS |= {"h": ("hour", 1), "hr": ("hour", 1), "min": ("minute", 1), "s": ("second", 1), "sec": ("second", 1)}
_CALENDARS = {"360": "360_day", "365": "365_day", "366": "366_day", "no_leap": "noleap"}
_ROUNDING = 0.01  # of a month; single precision holds a year such as 1950.0833 to about a tenth of this


def counts_time(variable: xr.Variable) -> bool:
    """Whether a variable's units are a step of time since a date."""
    return variable.dtype.kind in "fiu" and bool(_SINCE.fullmatch(str(variable.attrs.get("units"))))


def as_dates(variable: xr.Variable) -> xr.Variable:
    """Return the dates that a variable counts. Where its calendar has none, return it marked as a time axis."""
    since = _SINCE.fullmatch(str(variable.attrs["units"]))
    assert since is not None
    unit, year = since[1].lower(), int(since[3])
    calendar = str(variable.attrs.get("calendar", "standard")).lower()
    calendar = _CALENDARS.get(calendar, calendar)
    counts = variable.to_numpy()
    try:
        if unit in _MONTHS:
            months = counts.astype(float) * _MONTHS[unit] + 12 * year + int(since[4] or 1) - 1
            attrs = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian"}
            counted = xr.Variable(variable.dims, _from_months(months).astype(np.int64), attrs)
            return xr.coders.CFDatetimeCoder().decode(counted).load()
        unit, factor = _UNITS.get(unit, (unit, 1))
        if year == 0 and calendar in ("standard", "gregorian", "julian"):  # which have no year 0
            calendar = "proleptic_gregorian"
        attrs = variable.attrs | {"units": f"{unit}s since {since[2]}", "calendar": calendar}
        counted = xr.Variable(variable.dims, counts if factor == 1 else counts.astype(float) * factor, attrs)
        return xr.coders.CFDatetimeCoder().decode(counted).load()
    except (ValueError, OverflowError):
        return xr.Variable(variable.dims, counts, variable.attrs | {"axis": "T"})


def _from_months(months: Array) -> Array:
    """Return the dates of months counted from the year 0: their first days, unless a month has several times."""
    if not ((months >= 0) & (months < 12 * 10_000)).all():
        raise OverflowError("Dates run from the year 0 to 9999.")
    whole = np.floor(months + _ROUNDING)
    if len(np.unique(whole)) == len(np.unique(months)):
        months = whole
    first = np.datetime64("0000-01") + np.floor(months).astype(int)
    start, end = first.astype("datetime64[s]"), (first + 1).astype("datetime64[s]")
    return start + (end - start) * (months % 1)
