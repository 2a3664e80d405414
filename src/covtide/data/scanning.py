"""One pass over the input, which finds the columns that are constant, empty or gappy."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceTable
from covtide.compute.memory import TooLargeError
from covtide.data.containers import Unpacked
from covtide.data.layout import Layout
from covtide.data.rounding import differ_beyond_rounding, resolution, varies
from covtide.moments.columns import Columns, Index, blocks, read, stored


def refuse_infinity(block: Array, layout: Layout, variables: Array) -> None:
    infinite = np.isinf(block).any(axis=0)
    if infinite.any():
        name = layout.names(variables[infinite][:1]).tolist()[0]
        raise ValueError(f"Column {name!r} contains infinity. Use NaN for a value that is missing.")


def full_layout(source: Unpacked, kept: Array | None = None) -> Layout:
    """Return the layout of a table that has no constant or empty columns."""
    p, nothing = source.values.shape[1], np.zeros(0, dtype=int)
    return Layout(p, np.arange(p) if kept is None else kept, nothing, np.zeros(0), nothing, source.columns, source.grid)


def check_size_before_reading(source: Unpacked, n_rows: int, admit: Callable[[Layout, int], None]) -> None:
    try:
        admit(full_layout(source), n_rows)
    except TooLargeError:
        if source.grid is None:
            raise
        # Much of a grid may be masked, and one map shows cells that are not.
        observed = np.flatnonzero(~np.isnan(source.values[:1, :]))
        if len(observed):
            admit(full_layout(source, observed), n_rows)


def scan_columns(source: Unpacked, rows: Index) -> tuple[Layout, bool, Array]:
    """Read every cell once. Return the layout, whether there are gaps, and the columns of the source to estimate."""
    p, layout = source.values.shape[1], full_layout(source)
    levels = np.full(p, np.nan)
    empty, gappy = np.zeros(p, dtype=bool), np.zeros(p, dtype=bool)
    on_device = isinstance(source.values, DeviceTable) and isinstance(rows, slice)
    cleared = source.values.finite_and_varying() if on_device else np.zeros(p, dtype=bool)  # type: ignore[attr-defined]
    share = resolution(source.values)
    if on_device:
        cleared &= differ_beyond_rounding(source.values[0], source.values[source.values.shape[0] // 2], share)
    for part in blocks(source.values.shape):
        if cleared[part].all():
            continue
        block = stored(source.values, part)[rows]
        # Sums and two rows clear most columns at the speed of BLAS; only the others are looked at closely.
        with np.errstate(invalid="ignore", over="ignore"):
            plain = np.isfinite(np.ones(len(block), np.float32) @ block)
        plain &= differ_beyond_rounding(block[0], block[len(block) // 2], share)
        undecided = np.flatnonzero(~plain)
        if len(undecided):
            block, undecided = block[:, undecided], undecided + part.start
            refuse_infinity(block, layout, undecided)
            low, high = np.fmin.reduce(block), np.fmax.reduce(block)
            levels[undecided] = np.where(varies(block, share), np.nan, low + (high - low.astype(float)) / 2)
            empty[undecided], gappy[undecided] = np.isnan(low), np.isnan(block).any(axis=0)
    varying = np.isnan(levels) & ~empty
    if varying.all():
        return layout, bool(gappy.any()), layout.kept
    if not varying.any():
        raise ValueError("Every column of X is constant or empty, so there is no covariance to estimate.")
    variables = np.arange(p) if source.grid is None else np.flatnonzero(~empty)
    constant = np.flatnonzero(~np.isnan(levels[variables]))
    grid = None if source.grid is None else replace(source.grid, cells=variables)
    kept, unobserved = np.flatnonzero(varying[variables]), np.flatnonzero(empty[variables])
    layout = Layout(len(variables), kept, constant, levels[variables[constant]], unobserved, source.columns, grid)
    return layout, bool(gappy[varying].any()), np.flatnonzero(varying)


def warn_if_square(table: Columns) -> None:
    n, p = table.shape
    if n == p > 2:
        corner = read(table, slice(0, 50))[:50]
        if np.allclose(corner, corner.T, rtol=1e-5, atol=0, equal_nan=True):
            warnings.warn(
                "X is square and symmetric, like a covariance matrix, but fit expects rows of data. "
                "To regularise a covariance matrix, call covtide.graphical_lasso or covtide.clime.",
                stacklevel=5,
            )
