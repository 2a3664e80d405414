"""Files that hold arrays: NetCDF, Zarr, NumPy and MATLAB."""

import math
import re
import warnings
import zipfile
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from covtide.compute.arrays import Array
from covtide.compute.memory import budget, require
from covtide.data.containers import is_time, time_dimension
from covtide.io.arrays import conventions, stores
from covtide.io.arrays.calendars import counts_time
from covtide.io.arrays.selection import select_array, select_arrays
from covtide.io.checks import check_codes, check_orientation
from covtide.io.options import ReadOptions
from covtide.io.wording import IN_BLOCKS, listing

_LOADED_BYTES = 1 << 27  # a larger array stays on disk
_TIME = re.compile(r"(?i)t|.*time.*|dates?|years?|months?|days?|step|sample")


def read_field(path: Path, options: ReadOptions, notes: list[str]) -> xr.DataArray:
    """Return a field of a NetCDF file or a Zarr store. Time comes first, unless the field stays on disk."""
    _refuse_table_options(options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the file's conventions, which its reader cannot mend
        groups = stores.open_groups(path)
        prefix, names = _fields(groups, options, notes)
        checked = [] if "none" in options.missing else names
        dataset, checks = conventions.decoded(stores.with_inherited(prefix, groups), checked, not path.is_dir())
    dataset = dataset.reset_coords([name for name in names if name in dataset.coords])
    fields = [stores.drop_ambiguous_coords(dataset[name]) for name in names]
    if len({field.dims for field in fields}) > 1:
        raise ValueError(f"{listing(names)} have different dimensions. Pass one of them to --variable.")
    if fields[0].encoding.pop(stores.ZERO_FILL, False):
        notes.append("Took the store's fill value, 0, for a number. If it marks missing values, pass --missing 0.")
    if fields[0].sizes.get("expver", 0) > 1:
        notes.append("Merged the versions along 'expver', preferring final values.")
        fields = [conventions.merged_versions(field) for field in fields]
    field = conventions.with_areas(fields[0], dataset)
    if len(fields) > 1:
        require(2 * sum(each.nbytes for each in fields), "Stacking these fields", "Read one at a time.")
        units = {f"{each.name}_units": each.attrs["units"] for each in fields if "units" in each.attrs}
        field = xr.Dataset({each.name: each.variable for each in fields}, field.coords, units).to_dataarray()
    field = _mask_codes(_along_time(field, options, notes), options)
    if invalid := [name for name, check in checks.items() if check.found_invalid]:
        notes.append(
            f"Took the cells of {listing(invalid)} that are unwritten or outside the declared valid range for "
            "missing values; --missing none keeps them."
        )
    if _is_small(field):
        field = field.load()
        for group in groups.values():
            group.close()
    return field


def stored_dimensions(path: Path, options: ReadOptions) -> tuple[Hashable, ...]:
    """Return the dimensions of the field that `read_field` reads, as the file has them."""
    with warnings.catch_warnings(action="ignore"):
        groups = stores.open_groups(path)
        prefix, names = _fields(groups, options, [])
    dims = groups[prefix][names[0]].dims
    for group in groups.values():
        group.close()
    return dims


def _fields(groups: dict[str, xr.Dataset], options: ReadOptions, notes: list[str]) -> tuple[str, list[str]]:
    """Return the prefix of the group to read, and the names of the fields in it."""
    shapes, timed = {}, {}
    for prefix, group in groups.items():
        dataset = stores.with_inherited(prefix, groups)
        # A label, such as a ship's latitude, is data if it is asked for.
        labels = [
            n for n in conventions.labels(dataset) if n not in options.variable or counts_time(dataset.variables[n])
        ]
        for name, field in group.data_vars.items():
            if field.dtype.kind in "fiu" and name not in labels and not re.search("bnds|bounds", str(name)):
                shapes[f"{prefix}{name}"] = field.shape
                if any(_is_time(dataset[dim]) for dim in field.dims):
                    timed[f"{prefix}{name}"] = field.shape
    if not options.variable and len(shapes) > 1 and all(len(shape) == 1 for shape in shapes.values()):
        names = list(timed or shapes)  # a table, stored one column a variable
    else:
        options = replace(options, variable=tuple(_full_name(name, shapes) for name in options.variable))
        names = select_arrays(shapes if options.variable else timed or shapes, options, notes, among=shapes)
    prefixes = {name[: name.rfind("/") + 1] for name in names}
    if len(prefixes) > 1:
        raise ValueError(f"{listing(names)} lie in different groups. Pass --variable with those of one group.")
    return prefixes.pop(), [name.rpartition("/")[2] for name in names]


def _full_name(name: str, known: Mapping[str, object]) -> str:
    """Return a field's name with its groups, which can be left out if only one field has that name."""
    name = name.lstrip("/")
    matches = [full for full in known if full.endswith(f"/{name}")]
    return matches[0] if name not in known and len(matches) == 1 else name


def read_array(path: Path, options: ReadOptions, notes: list[str]) -> pd.DataFrame | xr.DataArray:
    """Return the array of a .npy, .npz or .mat file: a frame if it has two dimensions, or else a field."""
    _refuse_table_options(options)
    load = {".npy": _npy, ".npz": _npz, ".mat": _mat}[path.suffix.lower()]
    values = load(path, options, notes)
    if values.dtype.kind not in "fiub" or not values.size or not values.ndim:
        raise ValueError(
            f"The array has type {values.dtype} and shape {values.shape}; rows of real numbers are needed."
        )
    if values.ndim > 2:
        values = np.moveaxis(values, -1, 0) if options.transpose else values
        notes.append(f"Took the {'last' if options.transpose else 'first'} of {values.ndim} dimensions for time.")
        return _mask_codes(xr.DataArray(values).rename(dim_0="time"), options)
    values = values.reshape(len(values), -1)
    field = _mask_codes(xr.DataArray(values.T if options.transpose else values, dims=["time", "variable"]), options)
    if options.codes and not _is_small(field):
        return field  # a frame cannot mask its values without loading them
    frame = pd.DataFrame(field.to_numpy(), copy=False)
    if options.transpose is None:
        check_orientation(frame, notes)
    return frame


def _is_small(array: Any) -> bool:
    return array.nbytes <= min(_LOADED_BYTES, budget() / 8)


def _refuse_table_options(options: ReadOptions) -> None:
    for name in ("drop", "groups", "sheet"):
        if getattr(options, name):
            raise ValueError(f"--{name} applies to tables, and this file holds arrays.")


def _npy(path: Path, options: ReadOptions, notes: list[str]) -> Array:
    mapped = np.lib.format.open_memmap(path, mode="r")
    return np.array(mapped) if _is_small(mapped) else mapped


def _npz(path: Path, options: ReadOptions, notes: list[str]) -> Array:
    with zipfile.ZipFile(path) as archive:
        require(2 * sum(entry.file_size for entry in archive.infolist()), "This archive", IN_BLOCKS)
    with np.load(path, allow_pickle=False) as arrays:
        shapes = {}
        for name in arrays:
            try:
                if (array := np.asarray(arrays[name])).dtype.kind not in "SU" or name in options.variable:
                    shapes[name] = array.shape
            except ValueError as error:  # names are often held as objects, which only unpickling would load
                if "pickle" not in str(error):
                    raise
                if name in options.variable:
                    raise ValueError(
                        f"{name!r} holds Python objects. Pass --variable with an array of numbers."
                    ) from None
        return arrays[select_array(shapes, options, notes)]


def _mat(path: Path, options: ReadOptions, notes: list[str]) -> Array:
    from scipy.io import loadmat, matlab, whosmat

    try:
        version = matlab.matfile_version(path)[0]
    except (matlab.MatReadError, IndexError) as error:
        raise EOFError(error) from None
    if version == 2:  # MATLAB's -v7.3 is HDF5, with the dimensions reversed
        with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as dataset:
            array = dataset[select_array({str(name): array.shape for name, array in dataset.items()}, options, notes)]
            require(2 * array.nbytes, "This array", IN_BLOCKS)
            return array.to_numpy().T
    shapes = {name: shape for name, shape, kind in whosmat(path) if re.fullmatch(r"double|single|u?int\d+", kind)}
    name = select_array(shapes, options, notes)
    require(16 * math.prod(shapes[name]), "This array", IN_BLOCKS)
    return loadmat(path, variable_names=[name])[name]


def _is_dated(axis: xr.DataArray) -> bool:
    return axis.dtype.kind != "m" and is_time(axis.variable.to_index())


def _is_time(axis: xr.DataArray) -> bool:
    return bool(counts_time(axis.variable) or axis.attrs.get("axis") == "T" or _TIME.fullmatch(str(axis.name)))


def _time_axis(field: xr.DataArray) -> Hashable | None:
    """Return the dimension with dates, or else one marked or named as time, or else one that dates run along."""
    usual = time_dimension(field)
    dims = sorted(field.dims, key=lambda dim: dim != usual)
    dated = [dim for dim in dims if _is_dated(field[dim])]
    marked = [dim for dim in dims if field[dim].attrs.get("axis") == "T"]
    named = sorted((dim for dim in dims if _is_time(field[dim])), key=lambda dim: dim == "step")
    return next(iter(dated + marked + named + [dim for dim in dims if _dates_along(field, dim)]), None)


def _dates_along(field: xr.DataArray, dim: Hashable) -> list[xr.DataArray]:
    """Return the coordinates that give each step along a dimension a date of its own."""
    along = [coord for coord in field.coords.values() if coord.dims == (dim,) and _is_dated(coord)]
    return [coord for coord in along if coord.variable.to_index().is_unique]


def _along_time(field: xr.DataArray, options: ReadOptions, notes: list[str]) -> xr.DataArray:
    if options.time is not None and options.time not in field.dims:
        raise ValueError(f"--time names {options.time!r}, but the dimensions are {listing(field.dims)}.")
    field = field.squeeze([name for name, length in field.sizes.items() if length == 1 and name != options.time])
    if not field.ndim:
        raise ValueError(f"{field.name!r} holds a single value.")
    time = options.time or _time_axis(field)
    if time is None:
        time = field.dims[-1] if options.transpose else time_dimension(field)
        notes.append(f"No dimension is marked as time, so the rows run along {time!r}; --time names another.")
    if not _is_dated(field[time]) and (dates := _dates_along(field, time)):
        field = field.assign_coords({time: dates[0].to_numpy()})
    if counts_time(field[time].variable):
        notes.append(f"The values of {time!r} give no dates, so they only order the rows.")
    if _is_small(field):  # xarray transposes an array on disk by listing the position of every cell
        field = field.load().transpose(time, ...)
    if time_dimension(field) != time:  # the estimators would take another dimension for time
        dated = {name: index.astype(str) for name, index in field.indexes.items() if name != time and is_time(index)}
        field = field.assign_coords(dated)
        if time != "time" and "time" in (*field.dims, *field.coords):
            field = field.rename(time="time_label")
        field, time = field.rename({time: "time"}), "time"
    if time in field.indexes and not field.indexes[time].is_monotonic_increasing:
        notes.append("Put the rows in order of time, oldest first.")
        field = field.isel({time: field.indexes[time].argsort()})
    return field


def _mask_codes(field: xr.DataArray, options: ReadOptions) -> xr.DataArray:
    """Mask the codes that the options name, without loading the field, and look for others in a sample of rows."""
    if options.codes:
        codes = np.array(options.codes, field.dtype if field.dtype.kind == "f" else float)
        marked = field.drop_encoding().assign_attrs(missing_value=codes).to_dataset(name="field")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)  # that there are several codes
            field = xr.decode_cf(marked, decode_times=False)["field"].rename(field.name)
    time = time_dimension(field)
    step = 1 if _is_small(field) else min(math.ceil(4 * field.nbytes / _LOADED_BYTES), field.sizes[time] // 4 + 1)
    sample = np.moveaxis(field.isel({time: slice(None, None, step)}).to_numpy(), field.get_axis_num(time), 0)
    check_codes(sample.reshape(len(sample), -1), None, options)
    return field
