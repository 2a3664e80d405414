"""Filling the gaps of band-passed rows along time.

Such rows lie in a few directions of time, so a column's observed cells nearly determine the others. EM finds the
covariance between rows, with the columns as its sample. Unlike `moments.filling`, it lets that become singular.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.matrices.conditioning import Conditional, Gaps
from covtide.moments.columns import Columns, Index, derive, read
from covtide.moments.series import Series
from covtide.preprocess.dependence import MeasuredSeries

_HIDDEN = 0.02  # the share of the observed cells on which the error of a prediction is measured
_FIRST_RIDGE, _RIDGE = 0.01, 0.1  # added to the variance of each row: at first, then as a share of that error
_MOST_STEPS, _LEAST_GAIN, _EXACT = 60, 0.02, 1e-5  # EM ends at a lesser share of gain, or a lesser error
_MOST_WORK = 2**37  # operations in all steps together: about ten seconds
_STRIP_CELLS = 2**22  # of the conditional covariances that are held at once
_SQUARES = 8  # n × n matrices that are held at once


def _strips(missing: Array) -> list[tuple[slice, Gaps]]:
    """Split a mask of columns × rows into strips of columns, and return each with its gaps."""
    step = max(1, _STRIP_CELLS // max(1, int(missing.sum(axis=1).max())) ** 2)
    return [(part := slice(start, start + step), Gaps(missing[part])) for start in range(0, len(missing), step)]


def _row_precision(scores: Array, start: Array, steps: int) -> Array:
    """Return the precision between the rows of some z-scores, at the step of EM that predicts hidden cells best."""
    (n, p), columns, missing = scores.shape, np.nan_to_num(scores.T), np.isnan(scores.T)
    seen = np.flatnonzero(~missing)
    hidden = np.random.default_rng(0).choice(seen, int(np.ceil(_HIDDEN * len(seen))), replace=False)
    truth = columns.flat[hidden]
    missing.flat[hidden] = True
    strips, covariance, ridge, least, best = _strips(missing), start, _FIRST_RIDGE, np.inf, np.eye(n)
    for _ in range(steps):
        # The constant term leaves each column's mean free: that of its observed cells is not the true one.
        root = linalg.solve_triangular(
            np.linalg.cholesky(covariance + ridge * np.eye(n) + 1 / n), np.eye(n), lower=True
        )
        precision, spread = root.T @ root, np.zeros((n, n))
        for part, gaps in strips:
            checkpoint()
            conditional = Conditional(gaps, precision)
            columns[part] = conditional.mean(columns[part])
            spread += conditional.total(np.ones(len(gaps.missing)))
        error = float(np.mean(np.square(columns.flat[hidden] - truth)))
        best = precision if error < least else best
        if not _EXACT < error < (1 - _LEAST_GAIN) * least:
            break
        covariance, ridge, least = (columns.T @ columns + spread) / p, _RIDGE * error, error
    return best


def _interpolate(precision: Array, location: Array, table: Columns, columns: Index) -> Array:
    block = (read(table, columns) - location[columns]).T
    for part, gaps in _strips(np.isnan(block)):
        block[part] = Conditional(gaps, precision).mean(block[part])
    return block.T + location[columns]


def interpolated(measured: MeasuredSeries, band: Array) -> Series | None:
    """Return the series with each gap predicted from the rest of its column; None if that costs too much.

    EM starts from `band`, the autocorrelation at every lag.
    """
    series, (n, p) = measured.series, measured.series.shape
    if n > cutoffs.MOST_CUBIC_PER_FOLD:
        return None
    scores = measured.scores
    cubes = np.isnan(scores).sum(axis=0, dtype=float) ** 3
    if p * cubes.mean() > _MOST_WORK:
        return None
    need = 8 * (_SQUARES * n**2 + 3 * scores.size + min(2 * _STRIP_CELLS, scores.shape[1] * n**2))
    require(need, f"Filling the gaps in {n:,} filtered rows", "Raise the limit, or use fewer rows.")
    steps = int(np.clip(_MOST_WORK / (cubes.sum() + n**3), 1, _MOST_STEPS))
    precision = _row_precision(scores, linalg.toeplitz(band) * np.equal.outer(series.runs, series.runs), steps)
    values = derive(series.values, partial(_interpolate, precision, measured.moments.location))
    return replace(series, values=values, gappy=False)
