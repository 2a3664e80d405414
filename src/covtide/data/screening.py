"""Warning of prices, trends and seasonal cycles, whose covariance is seldom the one that is wanted."""

import inspect
import warnings
from pathlib import Path

import numpy as np

from covtide.data.table import Table
from covtide.preprocess.symptoms import screen

_PACKAGE = str(Path(__file__).parents[1])


class NonstationaryWarning(UserWarning):
    """The rows look like prices or random walks, or hold a trend or a seasonal cycle, which will count as covariance.

    Where that is meant, silence it with `warnings.simplefilter("ignore", covtide.NonstationaryWarning)`.
    """


def warn_if_nonstationary(table: Table) -> Table:
    """Warn the caller of the library, and return the table. Only what a user calls directly should call this."""
    if (screened := screen(table.series)) is not None:
        found, columns = screened
        names = table.layout.names(table.layout.kept[columns]).to_flat_index()
        if sentences := found.named(names, sampled=np.size(columns) < table.series.shape[1]).sentences():
            warnings.warn(" ".join(sentences), NonstationaryWarning, stacklevel=_outside())
    return table


def _outside() -> int:
    """Return the stack level, from its caller, of the first frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level
