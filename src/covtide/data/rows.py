"""What the user gives for each row (weights, groups, targets, confounds), and the order of the rows."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import Unpacked, is_time, unpack
from covtide.moments.columns import read, stored


def _labels(given: Any) -> pd.Index | None:
    """Return the index of a pandas object, or of a DataArray with one dimension."""
    if isinstance(given, pd.Series | pd.DataFrame):
        return given.index
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(given, xarray.DataArray) and given.ndim == 1:
        return given.indexes.get(given.dims[0])
    return None


def positions(name: str, labels: pd.Index | None, index: pd.Index | None) -> Array | slice:
    """Return where each row of X, labelled by `index`, lies among the `labels` of something given for each row.

    Labels are matched if they cover those of X. Position counts if a side has none, or if the two have nothing to do
    with each other. Anything between is an error.
    """
    if labels is None or index is None or labels.equals(index):
        return slice(None)
    found = index.isin(labels) if labels.nlevels == index.nlevels else np.zeros(len(index), dtype=bool)
    if found.all() and labels.is_unique:
        return labels.get_indexer(index)
    numbered = any(each.equals(pd.RangeIndex(len(each))) for each in (labels, index))
    if numbered or not (found.any() or (is_time(labels) and is_time(index))):
        return slice(None)
    fault = (
        f"it repeats the label {labels[labels.duplicated()][0]}"
        if found.all()
        else f"it lacks {np.sum(~found):,} of the {len(index):,} labels of X, such as {index[~found][0]}"
    )
    raise ValueError(
        f"{name} must have the same rows as X, but {fault}. Align the two, or pass a plain array to go by position."
    )


def matched(name: str, given: Any, index: pd.Index | None) -> Array:
    """Return one value for each row of X as an array, in the order of X."""
    values = np.asarray(given)
    return values[positions(name, _labels(given), index)] if values.ndim else values


def as_table(given: Any) -> Any:
    """Make a single series a table of one column."""
    if isinstance(given, pd.Series):
        return given.to_frame()
    if len(given.shape if hasattr(given, "shape") else np.asarray(given).shape) != 1:
        return given
    return given.expand_dims("variable", axis=1) if hasattr(given, "dims") else np.asarray(given)[:, None]


def row_weights(sample_weight: Any, index: pd.Index | None, n: int) -> Array:
    """Return the checked weight of each row, at most 1."""
    if sample_weight is None:
        return np.ones(n)
    weights = matched("sample_weight", sample_weight, index).astype(float)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n} rows.")
    if not (np.isfinite(weights).all() and weights.min(initial=0) >= 0):
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("Every sample weight is zero.")
    return weights / weights.max()


def group_codes(groups: Any, index: pd.Index | None, n: int) -> tuple[Array, pd.Index | None]:
    """Return the number of each row's group, in order of first appearance, and the labels of the groups."""
    if groups is None:
        return np.zeros(n, dtype=int), None
    groups = matched("groups", groups, index)
    if groups.shape != (n,):
        raise ValueError(f"groups has shape {groups.shape}, but X has {n} rows.")
    codes, labels = pd.factorize(groups)
    if codes.min(initial=0) < 0:
        raise ValueError(f"groups has no label for row {np.argmin(codes)}.")
    return codes, pd.Index(labels, tupleize_cols=False)


def row_order(index: pd.Index | None, groups: Any, n: int, independent: bool) -> tuple[Array, Array]:
    """Return the order of the rows by group and then time, and the group of each in that order."""
    codes = group_codes(groups, index, n)[0]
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


def split_confounds(X: Any, confounds: Any, name: str = "confounds") -> tuple[Any, Any]:
    """Where `confounds` names columns of a frame, return the other columns and those. Else change nothing."""
    names = [confounds] if isinstance(confounds, str) else confounds
    if not isinstance(names, list | tuple | pd.Index) or not len(names) or not all(map(np.isscalar, names)):
        return X, confounds
    source = unpack(X)
    unknown = [name for name in names if source.columns is None or name not in source.columns]
    if not all(isinstance(name, str) for name in names) and (unknown or len(names) == source.values.shape[0]):
        return X, confounds  # the values of one confound
    if unknown:
        raise ValueError(f"{name} names columns that X does not have: {unknown[:5]}.")
    frame = pd.DataFrame(stored(source.values), index=source.index, columns=source.columns)
    return frame.drop(columns=list(names)), frame[list(names)]


def confound_rows(
    confounds: Any, index: pd.Index | None, n: int, name: str = "confounds"
) -> tuple[Array, pd.Index | None]:
    """Return the confounds of each row of X, with NaN where one is missing, and their names."""
    if confounds is None or 0 in np.shape(confounds):
        return np.empty((n, 0)), None
    source: Unpacked = unpack(as_table(confounds))
    values = read(source.values)[positions(name, source.index, index)]
    if len(values) != n:
        raise ValueError(f"{name} has {len(values)} rows, but X has {n}.")
    names = pd.RangeIndex(values.shape[1]) if source.columns is None else source.columns
    one = name.removesuffix("s").capitalize()
    if np.isinf(values).any():
        row, column = np.argwhere(np.isinf(values))[0]
        raise ValueError(f"{one} {names[column]!r} is infinite in row {row}. Use NaN for a value that is missing.")
    if (empty := np.isnan(values).all(axis=0)).any():
        raise ValueError(f"{one} {names[np.argmax(empty)]!r} is missing in every row. Leave it out.")
    return values, names if names.inferred_type == "string" else None
