"""What the CF conventions ask of a reader beyond xarray's decoding: valid ranges, unwritten cells and cell areas."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import xarray as xr
from netCDF4 import default_fillvals

from covtide.compute.arrays import Array
from covtide.data import geography
from covtide.data.geography import EARTH_RADIUS
from covtide.io.arrays.calendars import as_dates, counts_time
from covtide.io.arrays.lazy import Key, derived

_PLACES = ("latitude", "longitude")
_SAME_AREA = 1e-3  # bounds in single precision give areas to about this


@dataclass
class Validity:
    """Reads a stored variable with its invalid cells set to `fill`, and records whether it found any.

    Cells that hold a declared code for a missing value do not count, since xarray masks those anyway.
    """

    stored: xr.Variable
    fill: Array
    unwritten: Array | None
    limits: Array | None
    found_invalid: bool = False

    def __call__(self, key: Key) -> Array:
        values = self.stored[key].to_numpy()
        invalid = np.zeros(values.shape, bool) if self.unwritten is None else values == self.unwritten
        if self.limits is not None:
            numbers = values.view(_intended_dtype(self.stored))
            invalid |= (numbers < self.limits[0]) | (numbers > self.limits[1])
        for code in _missing_codes(self.stored):
            invalid &= values != code
        if not invalid.any():
            return values
        self.found_invalid = True
        return np.where(invalid, self.fill, values)


def decoded(stored: xr.Dataset, names: list[str], is_netcdf: bool) -> tuple[xr.Dataset, dict[str, Validity]]:
    """Decode a group's missing values, packing and dates. Return it, and the checks put on the named variables."""
    dataset, checks = stored.copy(), {}
    for name in names:
        variable = stored.variables[name]
        if (check := _validity(variable, is_netcdf)) is not None:
            checks[name], masked = check, derived(variable, check)
            if variable.dtype.kind != "f" and "missing_value" not in masked.attrs:
                masked.attrs["_FillValue"] = check.fill[()]
            dataset[name] = masked
    dataset = xr.decode_cf(dataset, decode_times=False, decode_timedelta=False)
    dataset = dataset.set_coords(labels(dataset))
    times = {name: as_dates(coord.variable) for name, coord in dataset.coords.items() if counts_time(coord.variable)}
    return dataset.assign_coords(times), checks


def labels(dataset: xr.Dataset) -> list[str]:
    """Return the variables that describe the cells of others, whether or not the file lists them as coordinates."""
    variables = dataset.variables
    links = ("coordinates", "cell_measures", "bounds", "climatology")
    named = {name for each in variables.values() for link in links for name in geography.linked(each, link)}
    most = max((each.ndim for each in variables.values()), default=0)

    def is_label(name: Hashable, variable: xr.Variable) -> bool:
        if name in named or counts_time(variable):
            return True
        places = any(geography.is_declared(variable, kind) or geography.is_named(name, kind) for kind in _PLACES)
        return variable.ndim < most and (places or geography.is_declared(variable, "cell_area"))

    return [str(name) for name, variable in variables.items() if is_label(name, variable)]


def _missing_codes(stored: xr.Variable) -> list[Array]:
    return [code for name in ("_FillValue", "missing_value") for code in np.ravel(stored.attrs.get(name, []))]


def _intended_dtype(stored: xr.Variable) -> np.dtype:
    """NetCDF 3 has no unsigned types, and marks them with an attribute."""
    unsigned = stored.dtype.kind == "i" and str(stored.attrs.get("_Unsigned")).lower() == "true"
    return np.dtype(stored.dtype.str.replace("i", "u")) if unsigned else stored.dtype


def _validity(stored: xr.Variable, is_netcdf: bool) -> Validity | None:
    attrs, dtype = stored.attrs, stored.dtype
    default = np.array(default_fillvals.get(dtype.str[1:], np.nan), dtype)
    # As in netCDF4, a byte has too few values to spare one for unwritten cells.
    unwritten = default if is_netcdf and "_FillValue" not in attrs and dtype.itemsize > 1 else None
    limits = _limits(stored)
    if unwritten is None and limits is None:
        return None
    fill: float | Array
    if dtype.kind == "f":
        fill = np.nan
    elif codes := _missing_codes(stored):
        fill = codes[0]
    elif unwritten is None and limits is not None:  # the default may be a valid value, so take an invalid one
        extremes = np.iinfo(_intended_dtype(stored))
        if not (limits[0] > extremes.min or limits[1] < extremes.max):
            return None
        fill = extremes.min if limits[0] > extremes.min else extremes.max
    else:
        fill = default
    if limits is not None and dtype.kind != "f" and dtype.itemsize < 8:  # integers compare fastest in their own type
        extremes = np.iinfo(_intended_dtype(stored))
        whole = np.fmax(np.ceil(limits[0]), extremes.min), np.fmin(np.floor(limits[1]), extremes.max)
        limits = np.array(whole).clip(extremes.min, extremes.max).astype(extremes.dtype)
    return Validity(stored, np.array(fill).astype(dtype), unwritten, limits)


def _limits(stored: xr.Variable) -> Array | None:
    """Return the least and the greatest valid value, as they are stored."""
    attrs, dtype = stored.attrs, _intended_dtype(stored)
    given = list(np.ravel(attrs.get("valid_range", [])))
    if len(given) != 2:
        given = [np.ravel(attrs.get(name, np.nan))[0] for name in ("valid_min", "valid_max")]
    if any(np.asarray(limit).dtype.kind not in "fiu" for limit in given) or np.isnan(given).all():
        return None
    if dtype.kind == "f":
        return np.array(given, dtype)
    limits = np.array([limit.astype(dtype) if limit.dtype == stored.dtype else limit for limit in given], float)
    if any(limit.dtype.kind == "f" and np.isfinite(limit) for limit in given):
        # CF wants packed limits, but some archives, such as NCEP's, give them unpacked and so as floats.
        scale, offset = (np.ravel(attrs.get(*pair))[0] for pair in (("scale_factor", 1), ("add_offset", 0)))
        packed = ((limits - offset) / scale)[:: 1 if scale > 0 else -1]
        fits = not ((packed.round() < np.iinfo(dtype).min) | (packed.round() > np.iinfo(dtype).max)).any()
        if (scale, offset) != (1, 0) and (fits or (limits % 1 > 0).any()):
            return packed.round()
    return limits


def with_areas(field: xr.DataArray, dataset: xr.Dataset) -> xr.DataArray:
    """Give a field its cells' areas as a coordinate, where the file says more of them than their centres do."""
    if (name := geography.find(field, "cell_area")) is not None:
        return field.assign_coords({name: field[name].assign_attrs(standard_name="cell_area").variable})
    centres = [field[name] for kind in _PLACES if (name := geography.find(field, kind)) is not None]
    bounds = [
        geography.degrees(dataset[name], centre.attrs.get("units")).variable.transpose(*centre.dims, ...)
        for centre in centres
        for name in geography.linked(centre, "bounds")
        if name in dataset.variables and dataset[name].ndim == centre.ndim + 1
        if set(centre.dims) < set(dataset[name].dims)
    ]
    if len(bounds) < 2:
        return field
    north, east = (edges.to_numpy().astype(float) for edges in bounds)
    if centres[0].dims == centres[1].dims and north.shape[-1] > 2:
        dims, areas = centres[0].dims, geography.polygon_areas(north, east)
    elif centres[0].dims != centres[1].dims and north.shape[1:] == east.shape[1:] == (2,):
        heights, widths = np.ptp(np.sin(np.deg2rad(north.clip(-90, 90))), axis=1), np.ptp(east, axis=1)
        widths = np.where((widths > 180) & (widths < 360), 360 - widths, widths)  # across the date line
        dims, areas = centres[0].dims + centres[1].dims, np.outer(heights, np.deg2rad(widths))
        spacing = np.outer(*(geography.axis_widths(centre.to_numpy()) for centre in centres))
        usual = np.cos(np.deg2rad(centres[0].to_numpy()))[:, None] * spacing
        if np.allclose(areas * usual.sum(), usual * areas.sum(), rtol=_SAME_AREA, atol=0):
            return field
    else:
        return field
    return field.assign_coords(
        cell_area=(dims, areas * EARTH_RADIUS**2, {"standard_name": "cell_area", "units": "km2"})
    )


def merged_versions(field: xr.DataArray) -> xr.DataArray:
    """Merge ERA5's `expver`, which holds final values in one slice and the last months' in another."""
    if "expver" in field.indexes:
        field = field.sortby("expver")  # the final version, 1, comes first
    versions = [field.isel(expver=i, drop=True) for i in range(field.sizes["expver"])]
    merged = derived(versions[0].variable, partial(_first_known, [version.variable for version in versions]))
    return xr.DataArray(merged, versions[0].coords, name=field.name)


def _first_known(versions: list[xr.Variable], key: Key) -> Array:
    return reduce(lambda old, new: np.where(np.isnan(old), new, old), (each[key].to_numpy() for each in versions))
