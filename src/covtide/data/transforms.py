"""Turning levels into series whose covariance means something."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.memory import budget, require
from covtide.data.containers import is_time, time_dimension, unpack
from covtide.data.rounding import resolution
from covtide.data.rows import matched, row_order
from covtide.moments.columns import blocks

if TYPE_CHECKING:
    import xarray as xr

Kind = Literal["none", "log", "diff", "returns", "log-returns", "anomalies"]

_CHUNK_BYTES = 1 << 25
_MARGIN = 100  # two rows that differ by this many times the rounding error of the ends show that a column varies
_HALF_WINDOW = 16  # days on each side that share in a calendar day's mean, with weights falling linearly to zero


def transform(X: Any, kind: Kind, *, groups: Any = None, period: int | None = None) -> Any:
    """Return transformed rows, in the kind of container that came in and with its labels.

    Parameters
    ----------
    X : array, data frame or DataArray, rows as time
        A gap stays a gap, and so does a change across one. Dask arrays stay lazy, and float32 stays float32.
        A result that varies only by rounding error, like the returns of a fixed rate, is made constant.
    kind : "none", "log", "diff", "returns", "log-returns" or "anomalies"
        The three kinds of change put dated rows in order and drop the first. Anomalies are departures from the mean
        of the calendar month, for monthly or quarterly rows; from a smoothed mean of the calendar day (and hour),
        for more frequent rows; and from the overall mean, for yearly rows.
    groups : array of shape (n,), optional
        Separate runs, each transformed by itself. Rows then keep their places, so that `groups` still lines up with
        them, and the first change of each run is a gap.
    period : int, optional
        The number of rows in a cycle, for anomalies of rows without dates.

    Examples
    --------
    >>> transform([[100.0, 8.0], [150.0, 4.0], [75.0, 5.0]], "returns").tolist()
    [[0.5, -0.5], [-0.5, 0.25]]
    """
    if kind not in get_args(Kind):
        raise ValueError(f"There is no transform {kind!r}. Choose from {', '.join(get_args(Kind))}.")
    if period is not None and (kind != "anomalies" or period < 1):
        raise ValueError("period is for anomalies, and is a number of rows from 1.")
    if kind == "none":
        return X
    plan = partial(_plan, kind, groups, period)
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(X, xarray.Dataset):
        return X.map(transform, kind=kind, groups=groups, period=period)
    if xarray and isinstance(X, xarray.DataArray):
        return _field(X, plan)
    if isinstance(X, pd.Series):
        return transform(X.to_frame(), kind, groups=groups, period=period).iloc[:, 0].rename(X.name)
    if hasattr(X, "map_blocks"):
        return plan(None, len(X)).lazily(X)
    if not nw.dependencies.is_into_dataframe(X) and np.ndim(X) == 1:
        return transform(np.reshape(X, (-1, 1)), kind, groups=groups, period=period)[:, 0]

    source = unpack(X)
    steps = plan(source.index, source.values.shape[0])
    values = steps.apply(source.values, source.columns)
    if source.index is None or source.columns is None:
        return values
    frame = pd.DataFrame(values, source.index[steps.rows], source.columns, copy=False)
    if frame.shape[1] < X.shape[1]:  # the times were a column
        frame = frame.reset_index()
    if isinstance(X, pd.DataFrame):
        return frame
    columns = {name: frame[name].to_numpy() for name in X.columns}
    return nw.from_dict(columns, backend=nw.get_native_namespace(X)).to_native()


@dataclass(frozen=True)
class _Plan:
    """Row t of the result comes from row `rows[t]` and, for a change, from `before[t]` (-1 where a run starts).

    For anomalies, `seasons` marks each row's season, and `sharing` weighs the seasons that make up each one's mean.
    """

    kind: str
    rows: Array
    index: pd.Index | None
    before: Array | None = None
    seasons: sparse.csr_array | None = None
    sharing: sparse.csr_array | None = None

    def apply(self, table: Any, names: pd.Index | None = None) -> Array:
        """Transform a table of any number of dimensions, a block of columns at a time."""
        flat = table if len(table.shape) == 2 else table.reshape(table.shape[0], -1)
        dtype = _float_type(table.dtype)
        size = dtype.itemsize * len(self.rows) * flat.shape[1]
        require(size, f"The {self.kind} of this data", "Pass it as a Dask array, which is transformed block by block.")
        result = np.empty((len(self.rows), flat.shape[1]), dtype)
        for part in blocks(flat.shape):
            block = np.asarray(flat[:, part], float)
            if self.kind in ("log", "returns", "log-returns") and (block <= 0).any():
                row, column = np.argwhere(block <= 0)[0]
                name = int(column + part.start) if names is None else names[column + part.start]
                raise ValueError(
                    f"The transform {self.kind!r} needs positive values, but {name!r} is {block[row, column]:g} at "
                    f"{f'row {row}' if self.index is None else self.index[row]}. Use 'diff', leave that variable "
                    "out, or mark the value as missing."
                )
            result[:, part] = self._without_rounding(self._block(block), block, resolution(table))
        return result.reshape(len(self.rows), *table.shape[1:])

    def lazily(self, table: Any) -> Any:
        table = table.rechunk({0: -1} | dict.fromkeys(range(1, table.ndim), "auto"), block_size_limit=_CHUNK_BYTES)
        chunks = ((len(self.rows),), *table.chunks[1:])
        return table.map_blocks(self.apply, chunks=chunks, meta=np.empty((0,) * table.ndim, _float_type(table.dtype)))

    def _without_rounding(self, result: Array, given: Array, share: float) -> Array:
        """Make a column constant if it varies only by the rounding error of the values that it came from."""
        # An error in a ratio or a logarithm is a share of 1, and a change has the errors of two values.
        absolute = self.kind in ("diff", "anomalies")
        ends = np.abs(given[[0, -1]]).max(axis=0) if absolute else 1
        doubtful = np.flatnonzero(~(np.abs(result[len(result) // 2] - result[-1]) > _MARGIN * share * ends))
        block, size = result[:, doubtful], np.fmax.reduce(np.abs(given[:, doubtful])) if absolute else 1
        spread = np.fmax.reduce(block) - np.fmin.reduce(block)
        for column in doubtful[(spread > 0) & (spread <= 2 * share * size)]:
            seen = ~np.isnan(result[:, column])
            result[seen, column] = 0 if self.kind == "anomalies" else result[seen, column].mean()
        return result

    def _block(self, block: Array) -> Array:
        if self.seasons is not None and self.sharing is not None:
            seen = np.isfinite(block)
            sums, counts = (self.sharing @ (self.seasons.T @ part) for part in (np.where(seen, block, 0), 1.0 * seen))
            return block - self.seasons @ (sums / np.where(counts > 0, counts, 1))
        if self.before is None:
            return np.log(block)
        now, then = block[self.rows], block[self.before]
        then[self.before < 0] = np.nan
        if self.kind == "diff":
            return now - then
        return now / then - 1 if self.kind == "returns" else np.log(now / then)


def _float_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if dtype == np.float32 else float)


def _field(field: xr.DataArray, plan: Callable[[pd.Index | None, int], _Plan]) -> xr.DataArray:
    time = time_dimension(field)
    steps = plan(field.indexes.get(time), field.sizes[time])
    if field.chunks is None:
        fits = 3 * field.nbytes <= budget()
        field = field.compute() if fits else field.chunk(dict.fromkeys(field.dims, "auto") | {time: -1})
    ordered = field.transpose(time, ...)
    values = steps.apply(ordered.to_numpy()) if ordered.chunks is None else steps.lazily(ordered.data)
    coords = ordered.coords.to_dataset().isel({time: steps.rows}, missing_dims="ignore").coords
    attrs = field.attrs if steps.kind in ("anomalies", "diff") else None  # the others change the units
    return type(field)(values, coords, ordered.dims, field.name, attrs).transpose(*field.dims)


def _plan(kind: str, groups: Any, period: int | None, index: pd.Index | None, n: int) -> _Plan:
    rows = np.arange(n)
    if kind == "log":
        return _Plan(kind, rows, index)
    if groups is not None and isinstance(index, pd.MultiIndex):
        groups, index = matched("groups", groups, index), index.get_level_values(-1)
    order, runs = row_order(index, groups, n, False)
    starts = np.diff(runs, prepend=-1) != 0
    if kind == "anomalies":
        seasons, sharing = _seasons(index, period, order, runs, starts)
        return _Plan(kind, rows, index, seasons=seasons, sharing=sharing)
    if n < 2:
        raise ValueError(f"The transform {kind!r} needs at least 2 rows.")
    if groups is None:
        return _Plan(kind, order[1:], index, order[:-1])
    before = np.empty(n, int)
    before[order] = np.where(starts, -1, np.roll(order, 1))
    return _Plan(kind, rows, index, before)


def _seasons(
    index: pd.Index | None, period: int | None, order: Array, runs: Array, starts: Array
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return each row's season within its run, as indicators, and the weights with which seasons share a mean."""
    n, daily = len(order), False
    if period is not None:
        season = (np.arange(n) - np.flatnonzero(starts)[runs]) % period
    elif index is not None and is_time(index) and not isinstance(index, pd.TimedeltaIndex):
        season, daily = _calendar_seasons(index[order], starts)
    elif index is not None and str(index.name).lower() in ("year", "yr"):
        season = np.zeros(n, int)
    else:
        raise ValueError("Anomalies need dates. For rows without them, give the period: the number of rows in a cycle.")
    length = 365 if daily else 1
    cycles = np.unique(np.column_stack([runs, season // length]), axis=0, return_inverse=True)[1].ravel()
    season = cycles * length + season % length
    if not daily and np.median(np.bincount(season)[season]) < 2:
        raise ValueError("Anomalies need two whole cycles (years) in each run; with fewer, they would be zero.")
    distance = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    window = np.maximum(0, 1 - np.minimum(distance, length - distance) / _HALF_WINDOW)
    sharing = sparse.csr_array(sparse.kron(sparse.eye_array(cycles.max() + 1), sparse.csr_array(window), "csr"))
    return sparse.csr_array((np.ones(n), (order, season)), shape=(n, sharing.shape[0])), sharing


def _calendar_seasons(times: Any, starts: Array) -> tuple[Array, bool]:
    """Return the season of ordered times, and whether it counts the days of a year (one year for each hour)."""
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    elif times.inferred_type in ("date", "datetime"):
        times = pd.DatetimeIndex(times)
    steps = np.asarray(pd.to_timedelta(np.diff(np.asarray(times))) / pd.Timedelta(days=1))[~starts[1:]]
    step = np.median(steps) if len(steps) else np.inf
    if step >= 350:
        return np.zeros(len(times), int), False
    if step >= 27:
        return np.asarray(times.month), False
    # 29 February counts as the 28th, so that the later days of a leap year keep their places.
    first_days = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30])
    month, day = np.asarray(times.month), np.asarray(times.day)
    days = first_days[month - 1] + np.where(month == 2, np.minimum(day, 28), day) - 1
    return days + (365 * np.asarray(times.hour) if step < 0.9 else 0), True
