"""Is the covariance constant, and where does it jump?"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import is_time
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import ingest
from covtide.time_varying.changes.detection import FEWEST_ROWS, find_changes


@dataclass(frozen=True, eq=False)
class ChangeTest:
    """The result of `change_test`.

    Attributes
    ----------
    p_value : float
        For "the covariance is constant". It comes from 1999 resamples, so it is never below 0.0005.
    statistic : float
        The largest contrast between stretches of time, in standard errors.
    times : list
        The first time after each abrupt change: a timestamp where X has them, otherwise a row number.
        A slow drift gives a small `p_value` and no times.
    rows : array of int
        The same changes as positions in X.
    """

    p_value: float
    statistic: float
    times: list[Any]
    rows: Array


def change_test(
    X: Any,
    *,
    groups: Any = None,
    confounds: Any = None,
    group_means: bool = True,
    level: float = 0.05,
    independent: bool = False,
) -> ChangeTest:
    """Test whether the covariance of the rows is constant, allowing for autocorrelation, heavy tails and gaps.

    A moving mean is removed first. Of more than 400 variables, a fixed sample of 400 is used.

    Parameters
    ----------
    X : array, data frame or DataArray of shape (n, p)
        Rows are times, and NaN is a gap. At least 24 rows.
    groups : array of shape (n,), optional
        Marks separate runs, which are taken in order of first appearance.
    confounds : array or frame of shape (n, c), or names of columns of X, optional
        Regressed out of every variable first. A row in which one is missing is left out.
    group_means : bool
        Give each of the `groups` its own mean. False pools them.
    level : float
        Jumps are looked for only if the p-value is at most this.
    independent : bool
        The rows have no serial dependence.

    Examples
    --------
    >>> import covtide as ct
    >>> rows, _ = ct.simulate.changing("jump", 20, 1000, phi=0.5, random_state=0)
    >>> result = ct.change_test(rows)
    >>> result.p_value < 0.01, [round(time, -1) for time in result.times]
    (True, [400])
    """
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1; got {level!r}.")
    table = ingest(X, None, groups, confounds, independent=independent, group_means=group_means, robust="auto")
    if len(table.order) < FEWEST_ROWS:
        raise ValueError(f"A change test needs at least {FEWEST_ROWS} rows, but X has {len(table.order)}.")
    found = find_changes(warn_if_nonstationary(table).series, level)
    rows = table.order[found.rows]
    times = table.index[found.rows] if table.index is not None and is_time(table.index) else pd.Index(rows)
    return ChangeTest(found.p_value, found.statistic, times.tolist(), rows)
