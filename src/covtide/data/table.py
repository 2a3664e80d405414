"""Checking input, and reducing it to a bare series and a layout."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.data.containers import Unpacked, unpack
from covtide.data.layout import Layout
from covtide.data.overlap import refuse_interleaved
from covtide.data.recordings import groups_of
from covtide.data.rounding import resolution
from covtide.data.rows import confound_rows, group_codes, positions, row_order, row_weights, split_confounds
from covtide.data.scanning import check_size_before_reading, refuse_infinity, scan_columns, warn_if_square
from covtide.moments.columns import Columns, Index, blocks, derive, loaded_if_tall, read
from covtide.moments.footprint import Footprint, holding
from covtide.moments.series import Series
from covtide.preprocess.means import Design, Means, regress_out
from covtide.preprocess.outliers import Outliers, outliers_within_groups

_REGRESSION = Footprint(sampled=4, vectors=16)  # the residuals, and the search for outliers within groups
_CONFOUND_COPIES = 7  # while they are made orthonormal
_QUICK_CELLS = 2**24  # this many are scanned too quickly for an early check of size to matter


@dataclass(frozen=True, eq=False)
class Source:
    """The `count` rows of the input, as they were given: their `index`, and the labels of groups and confounds."""

    count: int = 0
    index: pd.Index | None = None
    groups: pd.Index | None = None  # of those that have their own mean
    confounds: pd.Index | None = None
    resolution: float = 0.0  # the share of a value that may be rounding error


@dataclass(frozen=True, eq=False)
class Table:
    """Checked input. Row t of `series` is row `order[t]` of the input, and has the label `index[t]`.

    The regression on `design` has been taken out of the series. `means` is that regression for all variables, or None
    where nothing was taken out. `replaced` labels the outliers that were set aside before it.
    """

    series: Series
    layout: Layout
    order: Array
    index: pd.Index | None
    source: Source = Source()
    design: Design | None = None
    means: Means | None = None
    replaced: dict[str, Any] | None = None
    is_copy: bool = False  # the values of `series` are not those of the input, read in place

    @property
    def bytes_held(self) -> int:
        """The bytes of the copies of rows that the table keeps beside its input."""
        arrays = self.is_copy and self.series.values, self.design and self.design.confounds
        return sum(each.nbytes for each in (*arrays, self.means and self.means.groups) if isinstance(each, np.ndarray))

    def confound_basis(self) -> Array | None:
        """Return an orthonormal basis of the confounds that were regressed out, if there were any."""
        return self.design.basis() if self.design and self.design.confounds.size else None

    def cells(self, rows: Array, columns: Array, values: Array) -> dict[str, Any]:
        """Label some cells of the series: `row` (position in the input), `time`, `variable` and `value`."""
        return {
            "row": self.order[rows],
            "time": self.order[rows] if self.index is None else self.index[rows].to_flat_index(),
            "variable": self.layout.names(self.layout.kept[columns]).to_flat_index(),
            "value": values,
        }

    def outliers(self, found: Outliers | None) -> dict[str, Any] | list[Any]:
        """Label the cells that were set aside, here or by a preparation; an empty list if there were none."""
        later = self.cells(found.rows, found.columns, found.values) if found and len(found.rows) else None
        if later is None or self.replaced is None:
            return later or self.replaced or []
        return {name: pd.Index(cells).append(pd.Index(later[name])) for name, cells in self.replaced.items()}


def ingest(
    X: Any,
    sample_weight: Any = None,
    groups: Any = None,
    confounds: Any = None,
    *,
    independent: bool = False,
    assume_centered: bool = False,
    group_means: bool = True,
    adjust: bool = True,
    admit: Callable[[Layout, int], None] | None = None,
    robust: Callable[[Table], bool | str] | bool | str = False,
) -> Table:
    """Check X, put its rows in order of group and time, and take out the mean of each group and any confounds.

    Rows and columns that carry no information are set aside. Without `adjust`, the caller takes out the table's
    `design`. Before a large X is read, `admit(layout, n_rows)` may raise `TooLargeError` on what its shape alone tells.
    `robust`, or what it returns for the table, says whether to keep outliers out of the regression.
    """
    if not isinstance(group_means, bool | np.bool_):
        raise ValueError(f"group_means must be True or False; got {group_means!r}.")
    groups = groups_of(X, groups)
    X, confounds = split_confounds(X, confounds)
    source = unpack(X)
    n = source.values.shape[0]
    weights = row_weights(sample_weight, source.index, n)
    confounds, names = confound_rows(confounds, source.index, n)
    order, codes = row_order(source.index, groups, n, independent)
    used = ((weights > 0) & ~np.isnan(confounds).any(axis=1))[order]
    if (count := np.count_nonzero(used)) < 2:
        having = " with every confound" * bool(np.isnan(confounds).any())
        raise ValueError(
            f"A covariance needs at least 2 rows, but X has {count} sample(s){having} (n_samples={count})."
        )
    labels = group_codes(groups, source.index, n)[1] if group_means and not assume_centered else None
    if labels is not None and adjust:
        used &= np.bincount(codes, used)[codes] > 1
        if not used.any():
            raise ValueError(
                "Every group has just one row, so nothing varies about the groups' own means. "
                "Leave out groups, or pass group_means=False to pool them."
            )
    order, runs, codes = order[used], _renumbered((codes + np.cumsum(~used))[used]), codes[used]
    if labels is None:
        codes = np.zeros_like(codes)
    else:
        labels, codes = labels[np.unique(codes)], _renumbered(codes)

    if admit is not None and n * source.values.shape[1] > _QUICK_CELLS:
        check_size_before_reading(source, len(order), admit)
    series = Series(np.empty((len(order), 0)), weights[order], runs, bool(independent), bool(assume_centered))
    design = Design(codes, confounds[order], series.weights, series.centered)
    index = None if source.index is None else source.index[_as_index(order, n)]
    series, layout = _informative_columns(source, order, series)
    if series.gappy:
        refuse_interleaved(series.values, layout, index)
    given = Source(n, source.index, labels, names, resolution(source.values))
    table = Table(series, layout, order, index, given, design, is_copy=series.values is not source.values)
    if not adjust or design.is_trivial:
        return table
    with holding(table.bytes_held + _CONFOUND_COPIES * design.confounds.nbytes):
        _REGRESSION.require("Removing the means from", series)
    result = without_design(table)
    robust = robust(result) if callable(robust) else robust
    # A regression would spread an outlier over all the rows of its group.
    if robust and (found := outliers_within_groups(series, design.groups, result.series, fixed_cutoff=robust is True)):
        cleaned = replace(series, values=found.removed_from(series.values))
        replaced = table.cells(found.rows, found.columns, found.values)
        return without_design(replace(table, series=cleaned, replaced=replaced))
    return result


def ingest_paired(table: Table, Y: Any, name: str) -> Table:
    """Check a second input over the rows of a table, and treat its rows alike. They are matched by label."""
    source = unpack(Y)
    rows = np.arange(source.values.shape[0])[positions(name, source.index, table.source.index)]
    if len(rows) != table.source.count:
        raise ValueError(f"X and {name} must have the same rows, but they have {table.source.count} and {len(rows)}.")
    series, layout = _informative_columns(source, rows[table.order], table.series)
    given = replace(table.source, resolution=resolution(source.values))
    return without_design(replace(table, series=series, layout=layout, source=given, means=None))


def _renumbered(rising: Array) -> Array:
    return np.cumsum(rising != np.concatenate([rising[:1], rising[:-1]]))


def _as_index(order: Array, n: int) -> Index:
    return slice(None) if np.array_equal(order, np.arange(n)) else order


def _informative_columns(source: Unpacked, order: Array, like: Series) -> tuple[Series, Layout]:
    """Return a series like another that holds the informative columns of some rows, and their layout."""
    rows = _as_index(order, source.values.shape[0])
    layout, gappy, kept = scan_columns(source, rows)
    warn_if_square(source.values)
    return replace(like, values=_subset(source.values, rows, kept), gappy=gappy), layout


def without_design(table: Table) -> Table:
    """Take the design out of a table. A column that it explains counts as constant."""
    if table.design is None or table.design.is_trivial:
        return table
    series, means, varies = regress_out(table.series, table.design, table.source.resolution)
    layout = table.layout
    overall, groups = layout.restored(means.overall[None])[0], layout.restored(means.groups)
    means = Means(overall, groups, layout.expand(means.coefficients, axes=(1,)), means.origin)
    if not varies.any():
        raise ValueError(
            "No column of X varies within groups and beyond the confounds, so there is no covariance to estimate."
        )
    return replace(table, series=series, layout=without_explained(layout, varies, overall), means=means, is_copy=True)


def without_explained(layout: Layout, varies: Array, levels: Array) -> Layout:
    """Return the layout that keeps only the kept variables that still vary. `levels` has one for every variable."""
    constant = np.union1d(layout.constant, layout.kept[~varies])
    return replace(layout, kept=layout.kept[varies], constant=constant, levels=levels[constant])


def without_empty_rows(table: Table, split_runs: bool = True) -> Table:
    """Drop the rows with no observed cell. With `split_runs`, a step longer than usual then starts a new run."""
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
    runs = runs if split_runs else series.runs[rows]
    series = replace(series, values=values, weights=series.weights[rows], runs=runs, gappy=gappy)
    index = None if table.index is None else table.index[rows]
    design = table.design and table.design.of_rows(rows)
    return replace(table, series=series, order=table.order[rows], index=index, design=design, is_copy=True)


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
    refuse_infinity(rows, layout, layout.kept)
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


def _take(rows: Index, kept: Array, table: Columns, columns: Index) -> Array:
    return read(table, kept[columns])[rows]


def _subset(table: Columns, rows: Index, kept: Array) -> Columns:
    if isinstance(rows, slice) and len(kept) == table.shape[1]:
        return loaded_if_tall(table)
    n = table.shape[0] if isinstance(rows, slice) else len(rows)
    return derive(table, partial(_take, rows, kept), (n, len(kept)))
