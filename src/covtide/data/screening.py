"""Warning of outliers, and of prices, trends and cycles, whose covariance is seldom the one wanted."""

import inspect
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from covtide.data.table import Table
from covtide.preprocess.nonstationarity import screen

_PACKAGE = str(Path(__file__).parents[1])


class NonstationaryWarning(UserWarning):
    """The rows look like prices or random walks, or hold a trend or a seasonal cycle.

    The fit goes on, and counts these as covariance, which is seldom what is wanted. The message names the transform
    that removes them. Only a few evenly spaced columns are screened; `diagnose` examines more.

    See Also
    --------
    transform : Take returns or differences, or remove a trend or a cycle.
    diagnose : Name the variables that are affected.

    Examples
    --------
    Where the levels are meant, silence it:

    >>> import warnings
    >>> import numpy as np
    >>> import covtide as ct
    >>> walks = np.random.default_rng(0).standard_normal((500, 5)).cumsum(axis=0)
    >>> with warnings.catch_warnings(action="ignore", category=ct.NonstationaryWarning):
    ...     fitted = ct.SampleCovariance().fit(walks)
    """


class OutlierWarning(UserWarning):
    """Outliers were replaced by the median of their column before the fit.

    An outlier is an isolated cell, far beyond what the tail of its column explains, such as a code for a missing
    value. The fit lists them in ``outliers_``. Pass ``robust=False`` to keep them.

    See Also
    --------
    diagnose : List the outliers without fitting.

    Examples
    --------
    >>> import warnings
    >>> import numpy as np
    >>> import covtide as ct
    >>> rows = np.random.default_rng(0).standard_normal((200, 5))
    >>> rows[17, 2] = -9999
    >>> with warnings.catch_warnings(action="ignore", category=ct.OutlierWarning):
    ...     fitted = ct.ShrinkageCovariance().fit(rows)
    >>> fitted.outliers_["value"].tolist()
    [-9999.0]
    """


def warn_if_nonstationary(table: Table) -> Table:
    """Warn the caller of the library, and return the table. Only what a user calls directly should call this."""
    if (screened := screen(table.series)) is not None:
        found, columns = screened
        names = table.layout.names(table.layout.kept[columns]).to_flat_index()
        if sentences := found.named(names, sampled=np.size(columns) < table.series.shape[1]).sentences():
            warnings.warn(" ".join(sentences), NonstationaryWarning, stacklevel=_outside())
    return table


def warn_of_outliers(cells: Any) -> None:
    """Say which cells, as `Table.outliers` labels them, were replaced by their column's median."""
    if len(cells):
        time, variable, value = (cells[name][0] for name in ("time", "variable", "value"))
        warnings.warn(
            f"{len(cells['value']):,} outlier(s) that no tail of the data explains were set aside, such as "
            f"{value:.6g} in variable {variable} at {time}. If they are real, pass robust=False.",
            OutlierWarning,
            stacklevel=_outside(),
        )


def _outside() -> int:
    """Return the stack level, from its caller, of the first frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
