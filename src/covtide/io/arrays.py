"""Files that hold arrays: NetCDF, Zarr, NumPy and MATLAB."""

import math
import re
import warnings
import zipfile
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from covtide.compute.arrays import Array
from covtide.compute.memory import budget, require
from covtide.data.containers import is_time, time_dimension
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
        if path.is_dir():
            import zarr

            if isinstance(bare := zarr.open(path, mode="r"), zarr.Array):
                return _bare_zarr(bare, options, notes)
        dataset = xr.open_dataset(path, engine="zarr" if path.is_dir() else "netcdf4", decode_times=False, cache=False)
        dataset = xr.decode_cf(_months_as_dates(dataset), decode_timedelta=False)
    bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}
    shapes = {
        str(name): field.shape
        for name, field in dataset.data_vars.items()
        if field.dtype.kind in "fiu" and name not in bounds and not re.search("bnds|bounds", str(name))
    }
    timed = {name: shape for name, shape in shapes.items() if any(_is_time(dataset[d]) for d in dataset[name].dims)}
    if not options.variable and len(shapes) > 1 and all(len(shape) == 1 for shape in shapes.values()):
        names = list(timed or shapes)  # a table, stored one column a variable
    else:
        names = _chosen(shapes if options.variable else timed or shapes, options, notes, among=shapes)
    if len(names) == 1:
        field = dataset[names[0]]
    else:
        if len({dataset[name].dims for name in names}) > 1:
            raise ValueError(f"{listing(names)} have different dimensions. Pass one of them to --variable.")
        require(2 * dataset[names].nbytes, "Stacking these fields", "Read one at a time.")
        field = dataset[names].to_dataarray()
    field = _settled(_along_time(field, options, notes), options)
    if _is_small(field):
        field = field.load()
        dataset.close()
    return field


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
        return _settled(xr.DataArray(values).rename(dim_0="time"), options)
    values = values.reshape(len(values), -1)
    field = _settled(xr.DataArray(values.T if options.transpose else values, dims=["time", "variable"]), options)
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


def _chosen(
    shapes: Mapping[str, tuple[int, ...]], options: ReadOptions, notes: list[str], among: Mapping[str, object]
) -> list[str]:
    """Return the arrays that the options name, or else the only one that can be a table."""
    if unknown := [name for name in options.variable if name not in among]:
        raise ValueError(f"There is no array {unknown[0]!r}. Pass --variable with one of {listing(among, 20)}.")
    tables = [name for name, shape in shapes.items() if sum(length > 1 for length in shape) > 1] or list(shapes)
    names = list(options.variable) or tables
    if not names:
        raise ValueError("The file holds no array of numbers.")
    if len(names) > 1 and not options.variable:
        raise ValueError(f"The file holds several arrays. Pass --variable with one of {listing(names, 20)}.")
    if others := [name for name in among if name not in names]:
        notes.append(f"Read {listing(names)} and skipped {listing(others)}.")
    return names


def _one(shapes: Mapping[str, tuple[int, ...]], options: ReadOptions, notes: list[str]) -> str:
    if len(options.variable) > 1:
        raise ValueError("Pass --variable once for this kind of file.")
    return _chosen(shapes, options, notes, shapes)[0]


def _npy(path: Path, options: ReadOptions, notes: list[str]) -> Array:
    mapped = np.lib.format.open_memmap(path, mode="r")
    return np.array(mapped) if _is_small(mapped) else mapped


def _npz(path: Path, options: ReadOptions, notes: list[str]) -> Array:
    with zipfile.ZipFile(path) as archive:
        require(2 * sum(entry.file_size for entry in archive.infolist()), "This archive", IN_BLOCKS)
    with np.load(path, allow_pickle=False) as arrays:
        return arrays[_one({name: arrays[name].shape for name in arrays}, options, notes)]


def _mat(path: Path, options: ReadOptions, notes: list[str]) -> Array:
    from scipy.io import loadmat, matlab, whosmat

    try:
        version = matlab.matfile_version(path)[0]
    except (matlab.MatReadError, IndexError) as error:
        raise EOFError(error) from None
    if version == 2:  # MATLAB's -v7.3 is HDF5, with the dimensions reversed
        with xr.open_dataset(path, engine="netcdf4", decode_cf=False) as dataset:
            array = dataset[_one({str(name): array.shape for name, array in dataset.items()}, options, notes)]
            require(2 * array.nbytes, "This array", IN_BLOCKS)
            return array.to_numpy().T
    shapes = {name: shape for name, shape, kind in whosmat(path) if re.fullmatch(r"double|single|u?int\d+", kind)}
    name = _one(shapes, options, notes)
    require(16 * math.prod(shapes[name]), "This array", IN_BLOCKS)
    return loadmat(path, variable_names=[name])[name]


def _bare_zarr(array: Any, options: ReadOptions, notes: list[str]) -> xr.DataArray:
    """Wrap an array that has no dimension names. A large one stays on disk through Dask."""
    if _is_small(array):
        values = array[...]
    else:
        import dask.array

        values = dask.array.from_zarr(array)
    return _settled(_along_time(xr.DataArray(values), options, notes), options)


def _months_as_dates(dataset: xr.Dataset) -> xr.Dataset:
    """Decode "months since" and "years since", which are common although the CF conventions advise against them."""
    for name, coordinate in dataset.coords.items():
        if since := re.match(r"(month|year)s? since (\d+)-(\d+)", str(coordinate.attrs.get("units"))):
            months = np.floor(coordinate.to_numpy() * (12 if since[1] == "year" else 1) + 1e-6).astype(int)
            start = np.datetime64(f"{int(since[2]):04}-{int(since[3]):02}")
            dataset = dataset.assign_coords({name: (coordinate.dims, (start + months).astype("datetime64[s]"))})
    return dataset


def _is_time(axis: xr.DataArray) -> bool:
    dated = axis.dtype.kind == "M" or "calendar" in axis.encoding
    return bool(dated or axis.attrs.get("axis") == "T" or _TIME.fullmatch(str(axis.name)))


def _along_time(field: xr.DataArray, options: ReadOptions, notes: list[str]) -> xr.DataArray:
    if options.time is not None and options.time not in field.dims:
        raise ValueError(f"--time names {options.time!r}, but the dimensions are {listing(field.dims)}.")
    field = field.squeeze([name for name, length in field.sizes.items() if length == 1 and name != options.time])
    if not field.ndim:
        raise ValueError(f"{field.name!r} holds a single value.")
    time: Hashable | None = options.time or next((name for name in field.dims if _is_time(field[name])), None)
    if time is None:
        time = field.dims[-1] if options.transpose else time_dimension(field)
        notes.append(f"No dimension is marked as time, so the rows run along {time!r}; --time names another.")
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


def _settled(field: xr.DataArray, options: ReadOptions) -> xr.DataArray:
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
