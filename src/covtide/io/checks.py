"""Refusing data that would be misread: codes for missing values taken as data, and rows taken for columns."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.io.options import ReadOptions
from covtide.io.tables import dates
from covtide.preprocess.dependence import lagged_correlations

_NINES = sorted({float("9" * whole + "." + "9" * part) for whole in range(2, 10) for part in range(5)})
_CODES = [*_NINES, *(-code for code in _NINES), -9.99, -9.999, -888, -8888, -7777, -32767, -32768, 32767, 65535]
_CODES += [-2147483647, -2147483648, 1e20, -1e20, 1e10, -1e10]
_HUGE = 1e30  # fill values such as 9.97e36 and -1e34 lie beyond any measurement
_NUMBERED = re.compile(r"(?i)[a-z]{0,6}[-_ ]?[\d.]+")  # a name that only counts: 3, V3, time_3
# Signs that time runs along the rows. The limits are empirical: strict enough to pass wide fields that are not.
_FEWEST_COLUMNS = 20  # for a usable autocorrelation along a row
_LEVEL_RATIO, _PERSISTENT = 3, 0.8  # row means vary this many times more than the cells, unless through a trend
_SMOOTH = 0.75  # the lag-1 autocorrelation along the rows at which the file is refused,
_REFUSED_EXCESS, _NOTED_EXCESS = 0.3, 0.25  # if it so far exceeds that down the columns; a smaller excess is only noted
_FIELD_ASPECT = 200  # columns for each row, beyond which smooth rows are taken for a spatial field
_TRANSPOSED = (
    "The file looks transposed: {}. Pass --transpose if each row is a variable, or --no-transpose to read it as it is."
)


def check_codes(values: Array, names: Sequence[object] | None, options: ReadOptions) -> None:
    """Stop at a value such as -9999 that stands apart from the rest of its column, or repeats as no other does."""
    if "none" in options.missing:
        return
    known = np.array(_CODES, values.dtype if values.dtype.kind == "f" else float)
    # A positive code counts only as the largest value of its column; a negative one may also lie within the range.
    # No negative code is above -9.99.
    candidates = np.concatenate([np.fmax.reduce(values), values.T[values.T < -9.98]]).astype(known.dtype, copy=False)
    coded = pd.Series(candidates).isin(known).to_numpy() | ((np.abs(candidates) > _HUGE) & np.isfinite(candidates))
    for code in np.unique(candidates[coded]):
        hits = values == code
        if hits.sum() < 2 and not (code <= -99 or code >= 999):  # a single 99 or -9.99 is a plausible measurement
            continue
        for j in np.flatnonzero(hits.any(axis=0)).tolist():
            if _is_outlying(code, values[:, j]):
                shown = str(code).removesuffix(".0")
                where = "" if names is None else f", as in {str(names[j])!r},"
                raise ValueError(
                    f"The value {shown} occurs {hits.sum()} time(s){where} and looks like a code for a "
                    f"missing value. Pass --missing {shown} if it is, or --missing none if it is real."
                )


def _is_outlying(code: float, column: Array) -> bool:
    count = int((column == code).sum())
    rest = column[np.isfinite(column) & ~np.isin(column, np.array([code, *_CODES]).astype(column.dtype))].astype(float)
    if len(rest) < 2:
        return count > 1
    distance = max(rest.min() - code, code - rest.max())
    if distance > 0 and code < 0 <= rest.min():
        return True
    if distance > (rest.std() if count > 1 else 2 * np.ptp(rest)):
        return True
    return code < 0 and count > 2 * np.unique(rest, return_counts=True)[1].max()


def check_header(names: list[str]) -> None:
    """Stop if the columns are named by dates."""
    sample = names[-30:]
    numbers = pd.to_numeric(pd.Series(sample), errors="coerce").dropna().to_numpy(float)
    n_dates = sum(bool(dates.DATE.fullmatch(name)) for name in sample)
    if len(numbers) > 2 and (np.diff(numbers) > 0).all():
        years = numbers[0] >= 1800 and numbers[-1] <= 2100 and (np.diff(numbers) == 1).all()
        digits = numbers[0] > dates.LEAST_DIGIT_DATE and dates.from_digits(numbers) is not None
        n_dates += len(numbers) * bool(years or digits)
    if n_dates > max(2, len(sample) / 2):
        raise ValueError(_TRANSPOSED.format(f"its columns are named by times, such as {names[-2]!r}"))


def check_orientation(frame: pd.DataFrame, notes: list[str]) -> None:
    """Stop if a wide table without real names has time series in its rows; only say so where the signs are weak."""
    n, p = frame.shape
    if not 3 <= n < p or p < _FEWEST_COLUMNS or not all(_NUMBERED.fullmatch(str(name)) for name in frame.columns[:20]):
        return
    if frame.index.inferred_type == "string" and not any(re.search(r"\d", label) for label in frame.index[:3]):
        raise ValueError(_TRANSPOSED.format(f"its {n} rows have names, and its {p} columns do not"))
    corner = frame.iloc[:200, :2000].to_numpy(float)
    corner = corner[:, np.isfinite(corner).all(axis=0)]
    if corner.shape[1] < _FEWEST_COLUMNS:
        return
    centred = corner - corner.mean(axis=1, keepdims=True)
    down = _lag_one(corner)
    along = min(_lag_one(centred.T), _lag_one((centred - centred.mean(axis=0)).T))
    own_levels = corner.mean(axis=1).std() > _LEVEL_RATIO * centred.std() and down < _PERSISTENT
    if own_levels or (along > _SMOOTH and down < along - _REFUSED_EXCESS and p < _FIELD_ASPECT * n):
        sign = "each row has a level of its own" if own_levels else "values vary smoothly along the rows, not down them"
        raise ValueError(_TRANSPOSED.format(f"it has {n} rows and {p} columns, and {sign}"))
    if along > max(down, 0) + _NOTED_EXCESS:
        notes.append("Values are more alike along the rows than down them. If rows are variables, pass --transpose.")


def _lag_one(values: Array) -> float:
    return float(np.median(lagged_correlations(values - values.mean(axis=0))))
