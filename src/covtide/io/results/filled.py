"""Writing filled data and their errors in the arrangement of the file that they came from."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from covtide.compute.arrays import Array
from covtide.io.options import ReadOptions
from covtide.io.reading import existing, kind_of_file, read_cells, read_table
from covtide.io.results.formulas import unescape
from covtide.io.results.writing import write_table
from covtide.io.tables.columns import RawTable
from covtide.io.tables.roles import to_frame
from covtide.moments.columns import strips

# Of the values as they were read and stored, and no longer true of them.
_STALE_ATTRIBUTES = ("affine", "actual_range", "valid_range", "valid_min", "valid_max", "bounds")
_NOT_A_QUANTITY = r"^(0\d+|\d{16,})$"  # a float holds 15 digits


def filled_files(source: Path) -> list[str]:
    """Return the names that may be written for an input."""
    endings = {"table": ["csv"], "array": ["npy"], "field": ["nc"], "extra": ["csv", "nc"]}[kind_of_file(source)]
    return [f"{name}.{ending}" for name in ("filled", "errors") for ending in endings]


def write_filled(filled: Any, errors: Any, source: Path, options: ReadOptions, folder: Path, notes: list[str]) -> None:
    """Write two tables or fields like the one that was read from `source`."""
    results, source = {"filled": filled, "errors": errors}, existing(source)
    kind = kind_of_file(source)
    if kind == "array":
        for name, each in results.items():
            np.save(folder / f"{name}.npy", np.moveaxis(each.to_numpy(), 0, -1 if options.transpose else 0))
    elif not isinstance(filled, pd.DataFrame):
        _write_fields(filled, errors, source if kind == "field" else None, options, folder)
    elif kind != "table" or not _write_tables(results, source, options, folder):
        notes += ["Some times have no line for a variable, so the results have a column for each."] * (kind == "table")
        for name, each in results.items():
            write_table(each, folder / f"{name}.csv", index=True)


def _write_tables(results: dict[str, pd.DataFrame], source: Path, options: ReadOptions, folder: Path) -> bool:
    """Write the file's own rows and columns, unless some value has no cell there. Return whether that was done."""
    table = read_table(source, options, [])
    numbers = to_frame(table, options, [], numbered=True).to_numpy()
    if np.isnan(numbers).any():
        return False
    cells, used, variables = numbers.astype(int), *(np.zeros(size, bool) for size in table.values.shape)
    del numbers
    for part in strips(cells.shape):
        rows, columns = np.divmod(cells[part], len(variables))
        used[rows], variables[columns] = True, True
    spelled = _spelled(table, set(np.flatnonzero(variables).tolist()), np.flatnonzero(used), source, options)
    values = table.values  # both results overwrite the same cells
    for name, each in results.items():
        values.flat[cells] = each.to_numpy()
        frame = pd.DataFrame({j: spelled.get(j, _column(table, values, j)) for j in range(values.shape[1])}, copy=False)
        frame = (frame if used.all() else frame[used]).rename(columns=dict(enumerate(table.names or ())))
        if options.transpose and not set(table.text) - {0}:
            labelled = frame.set_index(frame.columns[0]) if table.text else frame
            corner = frame.columns[0] if table.text and table.names else None
            turned = labelled.T.rename_axis(corner)
            write_table(turned, folder / f"{name}.csv", index=table.names is not None, header=bool(table.text))
        else:
            write_table(frame, folder / f"{name}.csv", header=table.names is not None)
    return True


def _spelled(table: RawTable, variables: set[int], rows: Array, source: Path, options: ReadOptions) -> dict[int, Any]:
    """Return as text the other columns that numbers would alter: those with words, leading zeros or many digits."""
    others = set(range(table.values.shape[1])) - variables - set(table.text)
    if not others:
        return {}
    cells, result = read_cells(source, options), {}
    for j in sorted(others):
        if pa.types.is_floating(cells[j].type):
            continue
        text = pc.utf8_trim_whitespace(cells[j].cast(pa.string()))
        if j in table.bad_cells or pc.any(pc.match_substring_regex(text.take(rows), _NOT_A_QUANTITY)).as_py():
            result[j] = text.to_pandas().map(unescape, na_action="ignore").array
    return result


def _column(table: RawTable, values: Array, j: int) -> Any:
    if j not in table.text:
        return values[:, j]
    text = table.text[j]
    return text.array if text.dtype.kind in "mM" else text.map(unescape, na_action="ignore").array


def _write_fields(filled: Any, errors: Any, source: Path | None, options: ReadOptions, folder: Path) -> None:
    from covtide.io.arrays.files import stored_dimensions

    dims = () if source is None else stored_dimensions(source, options)
    stacked = filled.name is None and "variable" in filled.coords
    for name, each in (("filled", filled), ("errors", errors)):
        dataset = each.to_dataset("variable") if stacked else each.to_dataset(name=filled.name or "values")
        for key, field in dataset.variables.items():
            field.encoding = {part: field.encoding[part] for part in ("units", "calendar") if part in field.encoding}
            if key in dataset.data_vars:
                field.attrs = _attributes(filled.attrs, key if stacked else None, is_error=name == "errors")
            field.attrs = {part: value for part, value in field.attrs.items() if part not in _STALE_ATTRIBUTES}
        if set(dataset.dims) <= set(dims):
            dataset = dataset.expand_dims([dim for dim in dims if dim not in dataset.dims]).transpose(*dims)
        dataset.drop_attrs(deep=False).to_netcdf(folder / f"{name}.nc")


def _attributes(given: dict[str, Any], stacked: str | None, is_error: bool) -> dict[str, Any]:
    """Return the attributes of one field. Those of several that were `stacked` have kept only their units."""
    units = given.get("units" if stacked is None else f"{stacked}_units")
    kept = {} if units is None else {"units": units}
    if is_error:
        return kept | {"long_name": "standard error of the filled value, and 0 where it was observed"}
    return given if stacked is None else kept
