"""The public test of a constant covariance."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from covtide.compute.arrays import Array
from covtide.data.containers import is_time
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import ingest
from covtide.moments.footprint import Footprint
from covtide.time_varying.changes.detection import FEWEST_ROWS, find_changes

_FOOTPRINT = Footprint(sampled=14, vectors=24, gap_vectors=24)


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
        A slow drift gives a small ``p_value`` and no times.
    rows : array of int
        The same changes as positions in X.

    See Also
    --------
    change_test : Makes this result.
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
    """Test whether the covariance is constant over time, and date its jumps.

    The test allows for autocorrelation, heavy tails and missing values. It removes a moving mean, prewhitens and clips
    the rows, and sums their products over up to 48 blocks of time. U-centred [1]_ contrasts between the blocks are
    calibrated by flipping the sign of each block at random. Jumps are then found by binary segmentation, and kept only
    where a step fits better than a slow ramp and than a stationary level, such as a GARCH variance.

    Parameters
    ----------
    X : array, data frame or DataArray of shape (n, p)
        Rows are times, and NaN is a missing value. At least 24 rows. Of more than 400 variables, a fixed sample of 400
        is used.
    groups : array of shape (n,), optional
        Marks separate runs, which are taken in order of first appearance.
    confounds : array or frame of shape (n, c), or names of columns of X, optional
        Regressed out of every variable first. A row in which one is missing is left out.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False pools them.
    level : float, default=0.05
        Jumps are looked for only if the p-value is at most this.
    independent : bool, default=False
        Assume that the rows have no autocorrelation.

    Returns
    -------
    ChangeTest
        The ``p_value`` and ``statistic``, and the ``times`` and ``rows`` at which the covariance jumps.

    See Also
    --------
    TimeVarying : Estimates a covariance that changes.
    diagnose : Describes the autocorrelation, tails and trends of the rows.

    Notes
    -----
    A change in the autocorrelation alone also counts as a change. The test has less power against a change of variance
    in skewed series that are autocorrelated or come in ``groups``; for positive variables, take logarithms first.

    References
    ----------
    .. [1] Székely, G. J. and Rizzo, M. L. (2014). Partial distance correlation with methods for dissimilarities. Annals
       of Statistics 42, 2382–2412.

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
    _FOOTPRINT.require("Testing for a change in", table.series)
    found = find_changes(warn_if_nonstationary(table).series, level)
    rows = table.order[found.rows]
    times = table.index[found.rows] if table.index is not None and is_time(table.index) else pd.Index(rows)
    return ChangeTest(found.p_value, found.statistic, times.tolist(), rows)
