"""Checking input, and reducing it to a bare series and a layout."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceTable
from covtide.compute.memory import TooLargeError, require
from covtide.data.containers import Unpacked, is_time, unpack
from covtide.data.layout import Layout
from covtide.moments.columns import Columns, Index, blocks, derive, read, stored
from covtide.moments.series import Series

_QUICK_CELLS = 2**24  # this many are surveyed before anyone could notice


@dataclass(frozen=True, eq=False)
class Table:
    """Checked input. Row t of `series` is row `order[t]` of the input, and has the label `index[t]`."""

    series: Series
    layout: Layout
    order: Array
    index: pd.Index | None

    def cells(self, rows: Array, columns: Array, values: Array) -> dict[str, Any]:
        """Label some cells of the series: `row` (position in the input), `time`, `variable` and `value`."""
        return {
            "row": self.order[rows],
            "time": self.order[rows] if self.index is None else self.index[rows].to_flat_index(),
            "variable": self.layout.names(self.layout.kept[columns]).to_flat_index(),
            "value": values,
        }


def ingest(
    X: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    independent: bool = False,
    assume_centered: bool = False,
    admit: Callable[[Layout, int], None] | None = None,
) -> Table:
    """Check X, put its rows in order of group and time, and set aside weightless rows and uninformative columns.

    Before a large X is read, `admit(layout, n_rows)` may raise `TooLargeError` on what its shape alone tells.
    """
    source = unpack(X)
    n = source.values.shape[0]
    weights = _weights(sample_weight, n)
    order, runs = row_order(source.index, groups, n, independent)
    if not weights.all():
        used = weights[order] > 0
        order, runs = order[used], (runs + np.cumsum(~used))[used]
    if len(order) < 2:
        raise ValueError(
            f"A covariance needs at least 2 rows, but X has {len(order)} sample(s) (n_samples={len(order)})."
        )
    runs = np.cumsum(np.diff(runs, prepend=runs[0]) != 0)
    rows = slice(None) if np.array_equal(order, np.arange(n)) else order

    if admit is not None and n * source.values.shape[1] > _QUICK_CELLS:
        _admit(source, len(order), admit)
    layout, gappy, kept = _survey(source, rows)
    _warn_if_square(source.values)
    values = _subset(source.values, rows, kept)
    series = Series(values, weights[order], runs, bool(independent), bool(assume_centered), gappy)
    return Table(series, layout, order, None if source.index is None else source.index[rows])


def without_empty_rows(table: Table) -> Table:
    """Drop the rows with no observed cell, which would count as data. A step longer than usual then starts a run."""
    series = table.series
    if not series.gappy:
        return table
    n, p = series.shape
    counts = np.sum([np.isfinite(read(series.values, part)).sum(axis=1) for part in blocks(series.shape)], axis=0)
    rows = np.flatnonzero(counts)
    if len(rows) == n:
        return table
    steps = np.diff(rows)
    runs = np.cumsum(np.r_[False, (steps > np.median(steps)) | (np.diff(series.runs[rows]) > 0)])
    values, gappy = _subset(series.values, rows, np.arange(p)), bool(counts[rows].min() < p)
    series = replace(series, values=values, weights=series.weights[rows], runs=runs, gappy=gappy)
    return Table(series, table.layout, table.order[rows], None if table.index is None else table.index[rows])


def align(X: Any, layout: Layout, owner: str = "the fit") -> tuple[Array, pd.Index | None]:
    """Return the kept variables of new rows, in the order given, and their index. Labels are matched if they exist."""
    source = unpack(X, None if layout.grid is None else layout.grid.time)
    values, wanted = source.values, layout.kept
    if layout.grid is not None and source.grid is not None:
        source = _on_grid(X, source, layout)
        values, wanted = source.values, layout.grid.cells[wanted]
    elif layout.columns is not None and source.columns is not None and not source.columns.equals(layout.columns):
        unmatched = layout.columns.symmetric_difference(source.columns, sort=False)
        if len(unmatched) or not source.columns.is_unique or not layout.columns.is_unique:
            raise ValueError(
                f"The feature names should match those passed during fit; unmatched: {list(unmatched[:5])}."
            )
        wanted = source.columns.get_indexer(layout.columns[wanted])
    elif values.shape[1] != layout.size:
        raise ValueError(f"X has {values.shape[1]} features, but {owner} is expecting {layout.size} features as input.")
    require(16 * values.shape[0] * len(wanted), "Holding these rows", "Pass fewer rows at a time.")
    rows = read(values, wanted)
    _refuse_infinity(rows, layout, layout.kept)
    return rows, source.index


def _on_grid(X: Any, source: Unpacked, layout: Layout) -> Unpacked:
    """Put a DataArray's dimensions and coordinates in the order of the fitted one."""
    grid, given = layout.grid, source.grid
    assert grid is not None and given is not None
    if dict(zip(given.dims, given.shape, strict=True)) != dict(zip(grid.dims, grid.shape, strict=True)):
        raise ValueError(
            f"X has dimensions {given.dims} of shape {given.shape}; the fit had {grid.dims}, {grid.shape}."
        )
    moved = [dim for dim in grid.dims if dim in X.indexes and not np.array_equal(X[dim], grid.coords[dim][1])]
    try:
        X = X.sel({dim: grid.coords[dim][1] for dim in moved})
    except KeyError:
        raise ValueError(f"The coordinates of X along {', '.join(moved)} differ from those of the fit.") from None
    return unpack(X.transpose(given.time, *grid.dims), given.time)


def _weights(sample_weight: Any, n: int) -> Array:
    if sample_weight is None:
        return np.ones(n)
    weights = np.asarray(sample_weight, dtype=float)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n} rows.")
    if not (np.isfinite(weights).all() and weights.min(initial=0) >= 0):
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("Every sample weight is zero.")
    return weights / weights.max()


def row_order(index: pd.Index | None, groups: Any, n: int, independent: bool) -> tuple[Array, Array]:
    """Return the order of the rows by group and then time, and the group of each in that order."""
    codes = np.zeros(n, dtype=int)
    if groups is not None:
        if np.shape(groups) != (n,):
            raise ValueError(f"groups has shape {np.shape(groups)}, but X has {n} rows.")
        codes = pd.factorize(np.asarray(groups))[0]
        if codes.min(initial=0) < 0:
            raise ValueError(f"groups has no label for row {np.argmin(codes)}.")
    if index is None or not is_time(index):
        order = np.arange(n) if groups is None else np.argsort(codes, kind="stable")
        return order, codes[order]
    times = pd.factorize(index, sort=True)[0]
    if times.min(initial=0) < 0:
        raise ValueError(f"Row {np.argmin(times)} has no time.")
    order = np.lexsort((times, codes))
    repeats = np.flatnonzero((np.diff(times[order]) == 0) & (np.diff(codes[order]) == 0))
    if len(repeats) and not independent:
        raise ValueError(
            f"The time {index[order[repeats[0]]]} is repeated. "
            "Remove the duplicate rows, or mark separate runs with groups."
        )
    return order, codes[order]


def _refuse_infinity(block: Array, layout: Layout, variables: Array) -> None:
    infinite = np.isinf(block).any(axis=0)
    if infinite.any():
        name = layout.names(variables[infinite][:1]).tolist()[0]
        raise ValueError(f"Column {name!r} contains infinity. Use NaN for a value that is missing.")


def _unread(source: Unpacked, kept: Array | None = None) -> Layout:
    """Return the layout of a table that has no constant or empty columns."""
    p, nothing = source.values.shape[1], np.zeros(0, dtype=int)
    return Layout(p, np.arange(p) if kept is None else kept, nothing, np.zeros(0), nothing, source.columns, source.grid)


def _admit(source: Unpacked, n_rows: int, admit: Callable[[Layout, int], None]) -> None:
    try:
        admit(_unread(source), n_rows)
    except TooLargeError:
        if source.grid is None:
            raise
        # Much of a grid may be masked, and one map shows cells that are not.
        observed = np.flatnonzero(~np.isnan(source.values[:1, :]))
        if len(observed):
            admit(_unread(source, observed), n_rows)


def _survey(source: Unpacked, rows: Index) -> tuple[Layout, bool, Array]:
    """Read every cell once. Return the layout, whether there are gaps, and the columns of the source to estimate."""
    p, layout = source.values.shape[1], _unread(source)
    levels = np.full(p, np.nan)
    empty, gappy = np.zeros(p, dtype=bool), np.zeros(p, dtype=bool)
    on_device = isinstance(source.values, DeviceTable) and isinstance(rows, slice)
    cleared = source.values.plain() if on_device else np.zeros(p, dtype=bool)  # type: ignore[attr-defined]
    for part in blocks(source.values.shape):
        if cleared[part].all():
            continue
        block = stored(source.values, part)[rows]
        # Sums and two rows clear most columns at the speed of BLAS; only the others are looked at closely.
        with np.errstate(invalid="ignore", over="ignore"):
            plain = np.isfinite(np.ones(len(block), np.float32) @ block) & (block[0] != block[len(block) // 2])
        suspects = np.flatnonzero(~plain)
        if len(suspects):
            block, suspects = block[:, suspects], suspects + part.start
            _refuse_infinity(block, layout, suspects)
            low, high = np.fmin.reduce(block), np.fmax.reduce(block)
            levels[suspects] = np.where(low == high, low, np.nan)
            empty[suspects], gappy[suspects] = np.isnan(low), np.isnan(block).any(axis=0)
    varying = np.isnan(levels) & ~empty
    if varying.all():
        return layout, bool(gappy.any()), layout.kept
    if not varying.any():
        raise ValueError("Every column of X is constant or empty, so there is no covariance to estimate.")
    variables = np.arange(p) if source.grid is None else np.flatnonzero(~empty)
    constant = np.flatnonzero(~np.isnan(levels[variables]))
    layout = Layout(
        len(variables),
        np.flatnonzero(varying[variables]),
        constant,
        levels[variables[constant]],
        np.flatnonzero(empty[variables]),
        source.columns,
        None if source.grid is None else replace(source.grid, cells=variables),
    )
    return layout, bool(gappy[varying].any()), np.flatnonzero(varying)


def _take(rows: Index, kept: Array, table: Columns, columns: Index) -> Array:
    return read(table, kept[columns])[rows]


def _subset(table: Columns, rows: Index, kept: Array) -> Columns:
    if isinstance(rows, slice) and len(kept) == table.shape[1]:
        return table
    n = table.shape[0] if isinstance(rows, slice) else len(rows)
    return derive(table, partial(_take, rows, kept), (n, len(kept)))


def _warn_if_square(table: Columns) -> None:
    n, p = table.shape
    if n == p > 2:
        corner = read(table, slice(0, 50))[:50]
        if np.allclose(corner, corner.T, rtol=1e-5, atol=0, equal_nan=True):
            warnings.warn(
                "X is square and symmetric, like a covariance matrix, but fit expects rows of data. "
                "To regularise a covariance matrix, call covtide.graphical_lasso or covtide.clime.",
                stacklevel=4,
            )
