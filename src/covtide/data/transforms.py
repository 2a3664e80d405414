"""Turning levels into series whose covariance means something."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.memory import budget, require
from covtide.data.calendars import elapsed, seasons_of
from covtide.data.containers import time_dimension, unpack
from covtide.data.rescaling import detrended, normal_scores, standardized
from covtide.data.rounding import resolution, varies
from covtide.data.rows import matched, row_order
from covtide.moments.columns import blocks

if TYPE_CHECKING:
    import xarray as xr

Kind = Literal["none", "log", "diff", "returns", "log-returns", "anomalies", "detrend", "standardize", "normal-scores"]
CHANGES = ("diff", "returns", "log-returns")
_SAME_UNITS = ("diff", "anomalies", "detrend")
_RESCALINGS = {"standardize": standardized, "normal-scores": normal_scores}

_CHUNK_BYTES = 1 << 25
_MARGIN = 100  # two rows that differ by this many times the rounding error of the ends show that a column varies


def transform(X: Any, kind: Kind | Sequence[Kind], *, groups: Any = None, period: int | None = None) -> Any:
    """Return transformed rows, in the kind of container that came in and with its labels.

    Parameters
    ----------
    X : array, data frame, Series, DataArray or Dataset
        Rows are times. A missing value stays missing, and so does a change across one. Dask arrays stay lazy, and
        float32 stays float32.
    kind : str or list of str
        The transform, or several to apply in order.

        - ``"none"``: return ``X`` itself.
        - ``"log"``: the natural logarithm.
        - ``"diff"``: each row less the one before.
        - ``"returns"``: each row over the one before, less 1.
        - ``"log-returns"``: the logarithm of each row over the one before.
        - ``"anomalies"``: departures from the mean of the calendar month, for monthly or quarterly rows; from a
          smoothed mean of the calendar day (and hour), for more frequent rows; and from the overall mean, for
          yearly rows.
        - ``"detrend"``: departures from a least-squares line in time.
        - ``"standardize"``: mean 0 and variance 1 (divisor n).
        - ``"normal-scores"``: the normal quantile of rank/(n + 1), where ties share their mean rank. A graph
          fitted to these is that of a Gaussian copula [1]_.

        The three kinds of change put dated rows in order and drop the first.
    groups : array of shape (n,), optional
        Separate runs, each transformed by itself. Rows then keep their places, so that ``groups`` still lines up
        with them, and the first change of each run is missing.
    period : int, optional
        The number of rows in a cycle, for anomalies of rows without dates.

    Returns
    -------
    array, data frame, Series, DataArray or Dataset
        The transformed rows. A column that varies only by rounding error, like the returns of a fixed rate, is
        made constant.

    Raises
    ------
    ValueError
        If a logarithm or a return meets a value that is not positive, or if anomalies have neither dates nor a
        ``period``, or too few cycles.

    See Also
    --------
    diagnose : Say which transform a table needs.
    NonstationaryWarning : Given by a fit to rows that need one.

    References
    ----------
    .. [1] Liu, H., Lafferty, J. and Wasserman, L. (2009). The nonparanormal: semiparametric estimation of high
       dimensional undirected graphs. Journal of Machine Learning Research 10, 2295–2328.

    Examples
    --------
    >>> import covtide as ct
    >>> ct.transform([[100.0, 8.0], [150.0, 4.0], [75.0, 5.0]], "returns").tolist()
    [[0.5, -0.5], [-0.5, 0.25]]
    >>> ct.transform([1.0, 5.0, 3.0, 7.0], ["anomalies", "diff"], period=2).tolist()
    [0.0, 2.0, 0.0]
    """
    kinds = list(kind) if isinstance(kind, list | tuple) else [kind]
    if unknown := [each for each in kinds if each not in get_args(Kind)]:
        raise ValueError(f"There is no transform {unknown[0]!r}. Choose from {', '.join(get_args(Kind))}.")
    if period is not None and ("anomalies" not in kinds or period < 1):
        raise ValueError("period is for anomalies, and is a number of rows from 1.")
    for each in kinds:
        X = _transform(X, str(each), groups, period)
    return X


def _transform(X: Any, kind: str, groups: Any, period: int | None) -> Any:
    if kind == "none":
        return X
    plan = partial(plan_of, kind, groups, period)
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(X, xarray.Dataset):
        return X.map(_transform, kind=kind, groups=groups, period=period)
    if xarray and isinstance(X, xarray.DataArray):
        return _field(X, plan)
    if isinstance(X, pd.Series):
        return _transform(X.to_frame(), kind, groups, period).iloc[:, 0].rename(X.name)
    if hasattr(X, "map_blocks"):
        return plan(None, len(X)).lazily(X)
    if not nw.dependencies.is_into_dataframe(X) and np.ndim(X) == 1:
        return _transform(np.asanyarray(X).reshape(-1, 1), kind, groups, period)[:, 0]

    source = unpack(X)
    steps = plan(source.index, source.values.shape[0])
    values = steps.apply(source.values, source.columns)
    if source.index is None or source.columns is None:
        return values
    frame = pd.DataFrame(values, source.index[steps.rows], source.columns, copy=False)
    if not isinstance(X, pd.DataFrame):
        return _with_values(X, frame, steps.rows)
    return frame.reset_index() if frame.shape[1] < X.shape[1] else frame  # the times may have been a column


def _with_values(X: Any, values: pd.DataFrame, rows: Array) -> Any:
    """Return some rows of a polars or Arrow table with new values. A gap is null, unless its column used only NaN."""
    given = nw.from_native(X, eager_only=True)
    columns, backend = [], nw.get_native_namespace(given)
    for name in values:
        column = nw.new_series(name, values[name].to_numpy(), backend=backend)
        uses_nan = not given[name].null_count() and pd.isna(given[name].to_numpy()).any()
        columns.append(column if uses_nan else nw.when(~column.is_nan()).then(column).alias(name))
    return given[rows].with_columns(*columns).to_native()


@dataclass(frozen=True)
class Plan:
    """Row t of the result comes from row `rows[t]` and, for a change, from `before[t]` (-1 where a run starts).

    For anomalies, `seasons` marks each row's season, and `sharing` weighs the seasons that make up each one's mean.
    A transform of whole columns has the rows of each of the `runs`, and for a trend the `times` of all rows.
    """

    kind: str
    rows: Array
    index: pd.Index | None
    before: Array | None = None
    seasons: sparse.csr_array | None = None
    sharing: sparse.csr_array | None = None
    runs: Sequence[Array] = ()
    times: Array | None = None

    def apply(self, table: Any, names: pd.Index | None = None) -> Array:
        """Transform a table of any number of dimensions, a block of columns at a time."""
        flat = table if len(table.shape) == 2 else table.reshape(table.shape[0], -1)
        dtype, share = _float_type(table.dtype), resolution(table)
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
            result[:, part] = (
                self._by_run(block, share) if self.runs else self._without_rounding(self._block(block), block, share)
            )
        return result.reshape(len(self.rows), *table.shape[1:])

    def lazily(self, table: Any) -> Any:
        table = table.rechunk({0: -1} | dict.fromkeys(range(1, table.ndim), "auto"), block_size_limit=_CHUNK_BYTES)
        chunks = ((len(self.rows),), *table.chunks[1:])
        return table.map_blocks(self.apply, chunks=chunks, meta=np.empty((0,) * table.ndim, _float_type(table.dtype)))

    def _by_run(self, block: Array, share: float) -> Array:
        result = np.empty_like(block)
        for rows in self.runs:
            run = block[rows]
            if self.times is None:
                result[rows] = _RESCALINGS[self.kind](run, varies(np.where(np.isinf(run), np.nan, run), share))
            else:
                result[rows] = self._without_rounding(detrended(run, self.times[rows]), run, share)
        return result

    def _without_rounding(self, result: Array, given: Array, share: float) -> Array:
        """Make a column constant if it varies only by the rounding error of the values that it came from."""
        # An error in a ratio or a logarithm is a share of 1, and a change has the errors of two values.
        absolute = self.kind in _SAME_UNITS
        ends = np.abs(given[[0, -1]]).max(axis=0) if absolute else 1
        undecided = np.flatnonzero(~(np.abs(result[len(result) // 2] - result[-1]) > _MARGIN * share * ends))
        block, size = result[:, undecided], np.fmax.reduce(np.abs(given[:, undecided])) if absolute else 1
        spread = np.fmax.reduce(block) - np.fmin.reduce(block)
        for column in undecided[(spread > 0) & (spread <= 2 * share * size) & np.isfinite(spread)]:
            seen = ~np.isnan(result[:, column])
            result[seen, column] = 0 if self.kind in ("anomalies", "detrend") else result[seen, column].mean()
        return result

    def climatology(self, block: Array) -> Array:
        """Return the mean of each cell's season, or NaN if its variable was never observed then."""
        assert self.seasons is not None and self.sharing is not None
        seen = np.isfinite(block)
        sums, counts = (self.sharing @ (self.seasons.T @ part) for part in (np.where(seen, block, 0), 1.0 * seen))
        return self.seasons @ (sums / np.where(counts > 0, counts, np.nan))

    def _block(self, block: Array) -> Array:
        if self.seasons is not None:
            return np.where(np.isinf(block), block, block - self.climatology(block))
        if self.before is None:
            return np.log(block)
        now, then = block[self.rows], block[self.before]
        then[self.before < 0] = np.nan
        if self.kind == "diff":
            return now - then
        return now / then - 1 if self.kind == "returns" else np.log(now / then)


def _float_type(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if dtype == np.float32 else float)


def _field(field: xr.DataArray, plan: Callable[[pd.Index | None, int], Plan]) -> xr.DataArray:
    time = time_dimension(field)
    steps = plan(field.indexes.get(time), field.sizes[time])
    if field.chunks is None:
        fits = 3 * field.nbytes <= budget()
        field = field.compute() if fits else field.chunk(dict.fromkeys(field.dims, "auto") | {time: -1})
    ordered = field.transpose(time, ...)
    values = steps.apply(ordered.to_numpy()) if ordered.chunks is None else steps.lazily(ordered.data)
    coords = ordered.coords.to_dataset().isel({time: steps.rows}, missing_dims="ignore").coords
    attrs = field.attrs if steps.kind in _SAME_UNITS else None  # the others change the units
    return type(field)(values, coords, ordered.dims, field.name, attrs).transpose(*field.dims)


def plan_of(kind: str, groups: Any, period: int | None, index: pd.Index | None, n: int) -> Plan:
    rows = np.arange(n)
    if kind == "log":
        return Plan(kind, rows, index)
    if groups is not None and isinstance(index, pd.MultiIndex):
        groups, index = matched("groups", groups, index), index.get_level_values(-1)
    order, runs = row_order(index, groups, n, False)
    starts = np.diff(runs, prepend=-1) != 0
    if kind == "anomalies":
        seasons, sharing = seasons_of(index, period, order, runs, starts)
        return Plan(kind, rows, index, seasons=seasons, sharing=sharing)
    if kind not in CHANGES:
        times = elapsed(index, order, starts) if kind == "detrend" else None
        return Plan(kind, rows, index, runs=np.split(order, np.flatnonzero(starts)[1:]), times=times)
    if n < 2:
        raise ValueError(f"The transform {kind!r} needs at least 2 rows.")
    if groups is None:
        return Plan(kind, order[1:], index, order[:-1])
    before = np.empty(n, int)
    before[order] = np.where(starts, -1, np.roll(order, 1))
    return Plan(kind, rows, index, before)
