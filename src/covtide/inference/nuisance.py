"""Taking the mean of each run, and any confounds, out of the series that an edge test sees."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from covtide.compute.arrays import Array
from covtide.data.containers import unpack
from covtide.data.table import Table
from covtide.moments.columns import read
from covtide.moments.series import Series

_EXPLAINED = 1e-9  # a column with this little of its spread left is rounding error


def split_confounds(X: Any, confounds: Any) -> tuple[Any, Any]:
    """Where `confounds` names columns of a frame, return the other columns and those. Else change nothing."""
    names = [confounds] if isinstance(confounds, str) else confounds
    if not (isinstance(names, list | tuple | pd.Index) and len(names) and all(isinstance(n, str) for n in names)):
        return X, confounds
    source = unpack(X)
    unknown = [name for name in names if source.columns is None or name not in source.columns]
    if unknown:
        raise ValueError(f"confounds names columns that X does not have: {unknown[:5]}.")
    frame = pd.DataFrame(read(source.values), index=source.index, columns=source.columns)
    return frame.drop(columns=list(names)), frame[list(names)]


def confound_rows(confounds: Any, table: Table) -> Array:
    """Return the confounds as an array with the rows of the table's series, matched by label where both have them."""
    n = len(table.order)
    if confounds is None or not np.size(confounds):
        return np.empty((n, 0))
    if np.ndim(confounds) == 1:
        confounds = confounds.to_frame() if isinstance(confounds, pd.Series) else np.asarray(confounds)[:, None]
    source = unpack(confounds)
    values, index = read(source.values), source.index
    if index is not None and table.index is not None and index.is_unique and table.index.isin(index).all():
        values = values[index.get_indexer(table.index)]
    elif len(values) == n:
        values = values[table.order]
    else:
        raise ValueError(f"confounds has {len(values)} rows, but X has {n}.")
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        name = column if source.columns is None else source.columns[column]
        raise ValueError(
            f"Confound {name!r} is missing or infinite in row {table.order[row]}. Fill it, or drop the row."
        )
    return values


def _within_runs(values: Array, runs: Array) -> Array:
    """Subtract the mean of the observed cells in each run."""
    starts, gaps = np.flatnonzero(np.diff(runs, prepend=-1)), np.isnan(values)
    sums, counts = (np.add.reduceat(part, starts, dtype=float) for part in (np.where(gaps, 0, values), ~gaps))
    return values - np.repeat(sums / np.maximum(counts, 1), np.diff(starts, append=len(runs)), axis=0)


def _spread(values: Array) -> Array:
    return np.sqrt(np.nansum(np.square(values), axis=0))


def basis(confounds: Array, runs: Array) -> Array:
    """Return orthonormal columns that span what the confounds add to the means of the runs."""
    within = _within_runs(confounds, runs)
    varying = _spread(within) > 1e-13 * _spread(confounds)
    return linalg.orth(within[:, varying] / _spread(within[:, varying]), _EXPLAINED) if varying.any() else within[:, :0]


def adjusted(series: Series, confounds: Array) -> tuple[Series, Array]:
    """Return the residuals on the confounds and the run means, and which columns have any variance left."""
    given = read(series.values)
    values = _within_runs(given, series.runs)
    directions = basis(confounds, series.runs)
    if directions.size:
        gappy = np.isnan(values).any(axis=0)
        values[:, ~gappy] -= directions @ (directions.T @ values[:, ~gappy])
        for column in np.flatnonzero(gappy):
            seen = ~np.isnan(values[:, column])
            own = basis(confounds[seen], series.runs[seen])
            values[seen, column] -= own @ (own.T @ values[seen, column])
    left = _spread(values) > _EXPLAINED * _spread(given - np.nanmean(given, axis=0))
    return replace(series, values=values), left
