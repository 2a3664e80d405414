"""Complex input, checked and labelled by way of its real and imaginary parts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import is_field, unpack
from covtide.data.layout import Layout
from covtide.data.rows import split_confounds
from covtide.data.scanning import full_layout, refuse_infinity, scan_columns
from covtide.data.table import Table, align, without_empty_rows
from covtide.data.vectors import Vectors, align_vectors
from covtide.matrices.hermitian import joined, side_by_side
from covtide.moments.columns import read
from covtide.preprocess.means import Means
from covtide.preprocess.nonstationarity import FEWEST_ROWS
from covtide.preprocess.outliers import find_outliers

_OVER_VARIABLES = ("overall", "groups", "coefficients")  # the parts of `Means`


def is_complex(X: Any) -> bool:
    """Whether any container holds complex numbers. An array on disk is not read."""
    if isinstance(X, pd.DataFrame):
        return any(dtype.kind == "c" for dtype in set(X.dtypes))
    dtype = np.asarray(X).dtype if isinstance(X, list | tuple) else getattr(X, "dtype", None)
    return getattr(dtype, "kind", "") == "c"


def _part(X: Any, take: Callable[[Any], Any]) -> Any:
    if isinstance(X, pd.DataFrame):
        return X.apply(lambda column: _part(column, take))
    if isinstance(X, pd.Series):
        return pd.Series(take(X.to_numpy()), X.index, name=X.name) if X.dtype.kind in "cfiub" else X
    return X.copy(data=take(X.to_numpy())) if is_field(X) else take(np.asanyarray(X))


def parts(X: Any) -> tuple[Any, Any]:
    """Return the real and the imaginary part of an array, a dict, a pandas object or a DataArray, with its labels."""
    X = pd.Series(dict(X)) if isinstance(X, Mapping) else X
    return _part(X, np.real), _part(X, np.imag)


def align_complex(X: Any, layout: Layout, owner: str) -> tuple[Array, pd.Index | None]:
    """Like `align`, for rows that may be complex."""
    (real, index), (imaginary, _) = (align(part, layout, owner) for part in parts(X))
    return real + 1j * imaginary, index


def align_complex_vectors(b: Any, layout: Layout, name: str = "b") -> Vectors:
    """Like `align_vectors`, for vectors that may be complex."""
    real, imaginary = (align_vectors(part, layout, name) for part in parts(b))
    return replace(real, values=real.values + 1j * imaginary.values)


@dataclass(frozen=True, eq=False)
class ComplexTable:
    """The centred `rows` of the kept variables. `table` is that of their parts, and has their order, runs and weights.

    `location` and `means` are over all variables. `outliers` is as `Table.outliers` gives them.
    """

    rows: Array
    layout: Layout
    table: Table
    location: Array
    means: Means | None
    outliers: dict[str, Any] | list[Any]


def ingest_complex(
    X: Any, confounds: Any, tabulate: Callable[[Any, Any], Table], robust: Callable[[Layout], bool | str]
) -> ComplexTable:
    """Check complex input. `tabulate(rows, confounds)` checks real rows; `robust` says whether to replace outliers."""
    (real, confounds), (imaginary, unreal) = (split_confounds(part, confounds) for part in parts(X))
    if unreal is not confounds and unreal.any(axis=None):
        raise ValueError("The confounds of complex rows must be real.")
    source = unpack(real)
    values = np.empty(source.values.shape, complex)
    values.real, values.imag = read(source.values), read(unpack(imaginary).values)
    # The parts are numbered, not named, so infinity is refused here, where the names are known.
    layout = full_layout(source)
    refuse_infinity(values, layout, layout.kept)
    table = without_empty_rows(tabulate(pd.DataFrame(side_by_side(values), source.index, copy=False), confounds))
    # A variable is kept if either part is. Two rows that differ just there give its layout.
    state = np.zeros(2 * layout.size)
    state[table.layout.kept], state[table.layout.unobserved] = 1, np.nan
    varies = np.abs(joined(state))
    layout = scan_columns(replace(source, values=np.array([0 * varies, varies])), slice(None))[0]
    columns = slice(None) if layout.grid is None else layout.grid.cells

    series, found = table.series, None
    if (setting := robust(layout)) is True or (setting and series.shape[0] >= FEWEST_ROWS):
        found = find_outliers(series, fixed_cutoff=setting is True)  # before they reach the mean
        series = replace(series, values=found.removed_from(series.values))
    location = series.moments().location
    if series.centered:  # a constant part still has a second moment
        rows, mean = table.layout.restored(read(series.values).copy()), np.zeros(table.layout.size)
    else:
        rows = table.layout.expand(read(series.values) - location, axes=(1,))
        mean = table.layout.restored(location[None])[0]

    def of_variables(halves: Array) -> Array:
        return joined(halves)[..., columns]

    means = table.means
    if means is not None:
        means = replace(means, **{name: of_variables(getattr(means, name)) for name in _OVER_VARIABLES})
    outliers = table.outliers(found)
    if isinstance(outliers, dict):
        cells = pd.DataFrame(outliers)
        cells["variable"] %= values.shape[1]
        cells = cells.drop_duplicates(["row", "variable"])
        row, column = cells["row"].to_numpy(), cells["variable"].to_numpy()
        names = full_layout(source).names(column).to_flat_index()
        outliers = {"row": row, "time": pd.Index(cells["time"]), "variable": names, "value": values[row, column]}
    layout = replace(layout, levels=of_variables(mean)[layout.constant])
    return ComplexTable(of_variables(rows)[:, layout.kept], layout, table, of_variables(mean), means, outliers)
