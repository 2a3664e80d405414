"""The groups of a NetCDF or HDF5 file or a Zarr store, as they are stored."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import netCDF4
import xarray as xr

from covtide.io.arrays.lazy import on_demand

ZERO_FILL = "zero_fill"  # marks the encoding of a variable whose fill value of 0 was not taken for a missing value
_UNNAMED = re.compile(r"(phony_)?dim_\d+")


def open_groups(path: Path) -> dict[str, xr.Dataset]:
    """Return each group, undecoded, by the prefix of its variables' full names: "" or "Grid/"."""
    groups = _zarr_groups(path) if path.is_dir() else _netcdf_groups(path)
    return {f"{name}/".lstrip("/"): group for name, group in groups}


def with_inherited(prefix: str, groups: dict[str, xr.Dataset]) -> xr.Dataset:
    """Return a group with the variables of its ancestors that lie on its dimensions, the nearest first (CF 2.7)."""
    dataset = groups[prefix]
    for parent in PurePosixPath("/" + prefix).parents:
        above = groups.get(f"{parent}/".lstrip("/"), xr.Dataset())
        fitting = {
            name: variable
            for name, variable in above.variables.items()
            if name not in dataset.variables and set(variable.dims) & set(dataset.dims)
            if all(dataset.sizes.get(dim, length) == length for dim, length in variable.sizes.items())
        }
        dataset = dataset.assign(fitting)
    return dataset


def drop_ambiguous_coords(field: xr.DataArray) -> xr.DataArray:
    """Drop the coordinates that could lie along either of two axes. Unnamed dimensions are matched only by length."""
    ambiguous = {
        dim for dim, size in field.sizes.items() if _UNNAMED.fullmatch(str(dim)) and field.shape.count(size) > 1
    }
    return field.drop_vars(
        [name for name, coord in field.coords.items() if coord.ndim == 1 and coord.dims[0] in ambiguous]
    )


def _netcdf_groups(path: Path) -> Iterator[tuple[str, xr.Dataset]]:
    with netCDF4.Dataset(path) as root:
        found = [root]
        for group in found:
            found += group.groups.values()
        names = [group.path for group in found]
    for name in names:
        yield name, xr.open_dataset(path, engine="netcdf4", group=name, decode_cf=False, cache=False)


def _zarr_groups(path: Path) -> Iterator[tuple[str, xr.Dataset]]:
    import zarr

    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        yield "", _from_arrays({path.stem: root})
        return
    pending = [root]
    for group in pending:
        members = dict(sorted(group.members()))
        arrays = {name: member for name, member in members.items() if isinstance(member, zarr.Array)}
        pending += [member for member in members.values() if isinstance(member, zarr.Group)]
        if all(len(_dimension_names(array)) == array.ndim for array in arrays.values()):
            dataset = xr.open_dataset(path, engine="zarr", group=group.path or None, decode_cf=False, cache=False)
            yield group.path, _without_default_fill(dataset, arrays)
        else:
            yield group.path, _from_arrays(arrays)


def _dimension_names(array: Any) -> list[str]:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ())
    return [name for name in names if name]


def _from_arrays(arrays: dict[str, Any]) -> xr.Dataset:
    """Wrap Zarr arrays that xarray cannot open, since some do not name their dimensions."""
    variables, lengths = {}, dict[str, int]()
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].ndim):
        if array.dtype.kind not in "fiuM" or not array.ndim:
            continue
        dims = _dimension_names(array)
        if len(dims) != array.ndim:  # a vector may label an axis of a larger array
            dims = [dim for dim, length in lengths.items() if (length,) == array.shape][:1] or [
                f"dim_{axis}" if lengths.setdefault(f"dim_{axis}", length) == length else f"{name}_{axis}"
                for axis, length in enumerate(array.shape)
            ]
        attrs = {key: value for key, value in array.attrs.items() if key != "_ARRAY_DIMENSIONS"}
        if array.metadata.zarr_format == 2 and array.dtype.kind != "M" and array.fill_value:  # as xarray reads it
            attrs.setdefault("_FillValue", array.fill_value)
        encoding = {"preferred_chunks": dict(zip(dims, array.chunks, strict=True))}
        variables[name] = xr.Variable(dims, on_demand(array, array.get_orthogonal_selection), attrs, encoding)
    return xr.Dataset(variables)


def _without_default_fill(dataset: xr.Dataset, arrays: dict[str, Any]) -> xr.Dataset:
    """xarray takes Zarr 2's fill value for a missing value, but it is 0 unless the writer chose another."""
    chosen = any(array.fill_value != 0 for array in arrays.values() if array.dtype.kind in "fiu")
    for name, array in arrays.items():
        variable = dataset.variables[name]
        if array.metadata.zarr_format == 2 and variable.attrs.get("_FillValue") == 0:
            if "_FillValue" in array.attrs:
                variable.attrs["_FillValue"] = array.attrs["_FillValue"]
            elif not (chosen and "scale_factor" in array.attrs):  # packing often keeps 0 for missing values
                del variable.attrs["_FillValue"]
                variable.encoding[ZERO_FILL] = True
    return dataset
