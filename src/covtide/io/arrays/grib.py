"""GRIB files, through cfgrib."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from covtide.compute.memory import require
from covtide.io.arrays.selection import select_arrays
from covtide.io.options import ReadOptions
from covtide.io.wording import listing

if TYPE_CHECKING:
    import xarray as xr


def read_grib(path: Path, options: ReadOptions, notes: list[str]) -> "xr.DataArray":
    """Return a field, or several stacked, along the times at which it is valid."""
    import xarray as xr

    fields = _fields(path, ("time", "step"))
    # Any field may be the data, whatever its shape.
    names = select_arrays(dict.fromkeys(fields, ()), options, notes, fields)
    require(3 * sum(fields[name].nbytes for name in names), "This field", "Convert it to NetCDF or Zarr.")
    valid = [fields[name]["valid_time"] for name in names]
    if all(len(np.unique(times)) == times.size for times in valid):
        fields = _fields(path, ("valid_time",))
        chosen = [fields[name].rename(valid_time="time") for name in names]
    else:
        notes.append("The forecasts overlap, so rows are their starting times, and each step has its own variables.")
        chosen = [fields[name].drop_vars("valid_time") for name in names]
    if any("time" not in field.dims for field in chosen):
        raise ValueError("The file holds a single time, and a covariance needs several.")
    if len({tuple(field.sizes.items()) for field in chosen}) > 1:
        raise ValueError(f"{listing(names)} have different dimensions. Pass one of them to --variable.")
    if len(names) == 1:
        return chosen[0].load().transpose("time", ...)
    stacked = xr.concat(chosen, "variable", coords="minimal", compat="override", join="exact")
    return stacked.assign_coords(variable=names).transpose("time", ...)


def _fields(path: Path, time_dims: tuple[str, ...]) -> dict[str, "xr.DataArray"]:
    """Return the unread fields by name. A name that recurs is followed by its kinds of level and of step."""
    import cfgrib

    settings = {"indexpath": "", "errors": "raise", "time_dims": time_dims}  # no index file is left beside the input
    datasets = cfgrib.open_datasets(str(path), backend_kwargs=settings, decode_timedelta=True)
    found = [field for dataset in datasets for field in dataset.values()]
    counts = Counter(field.name for field in found)
    fields = {}
    for field in found:
        kinds = [field.attrs[key] for key in ("GRIB_typeOfLevel", "GRIB_stepType") if counts[field.name] > 1]
        fields["/".join([field.name, *kinds])] = field
    return fields
