"""Finding the series that only look safe to a portfolio: those that have stopped, are frozen, or carry no risk."""

import numpy as np

from covtide.compute.arrays import Array
from covtide.data.table import Table
from covtide.moments.columns import read

STOPPED, FROZEN, RISKLESS = "no recent returns", "frozen price", "nearly riskless"
_STALE = 10  # rows without a new value, which is longer than an exchange closes for
_MOST_FROZEN = 0.2  # of the rows, and so of the variance that freezes may hide
_NO_RISK = 1e-3  # of the usual volatility; Treasury bills have ten times that beside shares
_ACCRUING = 1e-2  # likewise, for a series that never changes sign, as interest rounded to cents does not
_SAMPLED_ROWS = 32  # evenly spaced rows, which show the columns that need a closer look
_MOST_READ = 2**22  # cells that are read again, if the table is not in memory


def inactive(values: Array) -> dict[int, str]:
    """Return the reason for each inactive column of rows in time order. Every column must vary."""
    n = len(values)
    if n < 2 * _STALE:
        return {}
    at = (n - 1) - np.arange(min(_SAMPLED_ROWS, n - 1)) * (n - 1) // min(_SAMPLED_ROWS, n - 1)
    sampled, before = values[at], values[at - 1]
    spreads = np.fmax.reduce(sampled) - np.fmin.reduce(sampled)
    known = np.sort(spreads[spreads > 0])
    usual = known[3 * len(known) // 4] if len(known) else np.inf  # the upper quartile, as there may be many accounts
    repeats, recent = sampled == before, values[-_STALE:]
    stale = ~(np.fmax.reduce(recent) > np.fmin.reduce(recent))  # stopped, or frozen at the end
    frozen = stale | (repeats.sum(axis=0) > _MOST_FROZEN / 4 * np.isfinite(sampled).sum(axis=0))
    reasons = {}
    for column in np.flatnonzero(frozen | ~(spreads > _ACCRUING * usual)):
        if reason := _reason(values[:, column], usual):
            reasons[int(column)] = reason
    return reasons


def _reason(column: Array, usual: float) -> str | None:
    missing = np.isnan(column)
    if missing[-_STALE:].all():
        return STOPPED
    seen = column[~missing]
    runs = np.diff(np.flatnonzero(np.concatenate([[True], seen[1:] != seen[:-1], [True]])))
    low, high = seen.min(), seen.max()
    if usual < np.inf and high - low < usual * (_ACCRUING if low >= 0 or high <= 0 else _NO_RISK):
        return RISKLESS
    return FROZEN if runs[-1] >= _STALE or runs[runs >= _STALE].sum() > _MOST_FROZEN * len(seen) else None


def inactive_in(table: Table) -> dict[int, str]:
    """Return the inactive ones of the kept variables, for a table that could hold the returns of assets.

    A fit keeps no rows, so it must find these at once for portfolios. Most columns are cleared by a few rows.
    """
    values, grid = table.series.values, table.layout.grid
    if grid is not None and len(grid.dims) > 1:
        return {}
    if isinstance(values, np.ndarray):
        return inactive(values) if values.dtype.kind == "f" else {}  # returns are not whole numbers
    return inactive(read(values)) if np.prod(values.shape) <= _MOST_READ else {}
