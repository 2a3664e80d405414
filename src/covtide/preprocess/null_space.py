"""The combinations of the variables that never vary, as after an average reference or the removal of components."""

import numpy as np
from scipy import linalg

from covtide.compute.arrays import Array
from covtide.moments.columns import read
from covtide.moments.series import Series

_MOST_VARIABLES = 1000  # more than an array of sensors has, and few enough to store


def null_space(series: Series, rank: int | None) -> Array | None:
    """Return the p − `rank` weightings of the variables with no variance, as columns; None if there are none.

    A fit keeps no rows, so it must find these at once for `to_mne`. At full rank that costs nothing.
    """
    p = series.shape[1]
    if rank is None or not 0 < rank < p <= _MOST_VARIABLES:
        return None
    if series.gappy:  # pairs of different rows would blur an exact relation
        rows = read(series.values)
        rows = rows[~np.isnan(rows).any(axis=1)]
        if len(rows) <= rank:
            return None
        covariance = np.cov(rows, rowvar=False)
    else:
        covariance = series.moments().dense
    scale = np.sqrt(covariance.diagonal())
    if not scale.all():
        return None
    return linalg.eigh(covariance / np.outer(scale, scale))[1][:, : p - rank] / scale[:, None]
