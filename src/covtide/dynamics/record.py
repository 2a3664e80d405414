"""Rows in evenly spaced runs, and the filling of their missing values from what came before."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.data.table import Table
from covtide.dynamics.kernels import fill_forward
from covtide.dynamics.spacing import row_positions
from covtide.dynamics.transition import Transition
from covtide.matrices.base import Matrix, NotDefiniteError
from covtide.moments.columns import read
from covtide.moments.series import ages_in
from covtide.preprocess.nonstationarity import FEWEST_ROWS
from covtide.preprocess.outliers import find_outliers

FEWEST_TARGETS = 10  # rows with all their lags; fewer leave nothing to hold out
_FILLED_AT_ONCE = 2**16  # cells; Ctrl-C is seen between calls


@dataclass(frozen=True, eq=False)
class Record:
    """Evenly spaced `values`, with NaN where one is missing. The rows that were given lie at `positions`."""

    values: Array
    runs: Array
    positions: Array
    shifts: Array | None = None  # what was added to the rows of each run, if anything

    @classmethod
    def of(cls, rows: Array, index: pd.Index | None, runs: Array) -> "Record":
        """For rows in order of run and time."""
        positions = row_positions(index, runs)
        values = np.full((positions[-1] + 1, rows.shape[1]), np.nan)
        values[positions] = rows
        return cls(values, runs[np.searchsorted(positions, np.arange(len(values)))], positions)

    @cached_property
    def earlier(self) -> Array:
        """How many earlier rows each row has in its run."""
        return ages_in(self.runs)

    @cached_property
    def observed(self) -> Array:
        return ~np.isnan(self.values)

    def targets(self, lags: int) -> Array:
        """Return the rows that have a value and so many earlier rows."""
        return np.flatnonzero((self.earlier >= lags) & self.observed.any(axis=1))

    def require_targets(self, lags: int) -> None:
        if (count := len(self.targets(lags))) < (needed := FEWEST_TARGETS + 2 * lags):
            raise ValueError(
                f"X has too few rows for lags={lags}: that needs {needed} rows with {lags} earlier one(s) in their "
                f"run, and there are {count} (n_samples={len(self.positions)})." + " Use fewer lags." * (lags > 1)
            )
        rows = self.targets(1)
        if (pairs := int(self.observed[rows - 1].any(axis=1).sum())) < FEWEST_TARGETS:
            raise ValueError(
                f"X has too few consecutive rows with values: lags need {FEWEST_TARGETS} pairs of them, and there are "
                f"{pairs}. Resample the rows to the step at which they were observed."
            )

    def jackknifed(self) -> "Record":
        """Undo the bias from each run's own mean (Nickell 1981), which takes its variance out of every autocovariance.

        Half the difference between the means of a run's halves has about that variance, and is added to the run in its
        place. This is the half-panel jackknife of Dhaene and Jochmans (2015), applied to the rows.
        """
        halves = 2 * self.runs + (2 * self.earlier >= np.bincount(self.runs)[self.runs])
        means = pd.DataFrame(self.values).groupby(halves).mean().reindex(range(2 * self.runs[-1] + 2)).to_numpy()
        shifts = np.nan_to_num(means[::2] - means[1::2]) / 2
        shifts[1::2] *= -1  # so that a trend within the runs moves no mean
        return replace(self, values=self.values + shifts[self.runs], shifts=shifts)

    def filled(self, transition: Transition, precision: Array | None = None) -> Array:
        """Replace each missing value by its expectation given the earlier rows, for a centred record.

        With the `precision` of the innovations, it is also given the rest of its own row.
        """
        transition.require_size(self.values.shape[1])
        values = np.nan_to_num(self.values)
        links, gappy = transition.links.tocsr(), np.flatnonzero(~self.observed.all(axis=1))
        sparse_parts = links.indptr.astype(np.int64), links.indices.astype(np.int64), links.data
        given = transition.own, *sparse_parts, transition.loadings, transition.filters
        parts = tuple(np.array(each, order="C") for each in given)  # one type for each, and so one compilation
        precision = np.zeros((0, 0)) if precision is None else np.array(precision, order="C")
        for rows in np.array_split(gappy, 1 + len(gappy) * transition.size // _FILLED_AT_ONCE):
            checkpoint()
            fill_forward(values, self.observed, rows, self.earlier, parts, precision)
        return values


def precision_for_filling(innovations: Matrix) -> Array | None:
    """Return the precision matrix, if there is one and it is small enough to use in every row."""
    with suppress(NotDefiniteError):
        return innovations.dense("precision") if innovations.size <= cutoffs.MOST_CUBIC_PER_FOLD else None
    return None


def standardized_record(table: Table, robust: bool | str) -> tuple[Record, Array, Array, Any]:
    """Return the rows as z-scores with their outliers missing, the means, the scales, and the labelled outliers."""
    series, (n, p) = table.series, table.series.shape
    require(80 * n * p, f"Lagging {n:,} rows of {p:,} variables", "Use fewer rows or variables.")
    rows, outliers = np.array(read(series.values), dtype=float), None
    if robust is True or (robust and n >= FEWEST_ROWS):
        outliers = find_outliers(replace(series, values=rows), fixed_cutoff=robust is True)
        outliers = outliers if robust is True else outliers.outside(series.event_columns)
        rows[outliers.rows, outliers.columns] = np.nan
    location, scale = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
    scale[scale == 0] = 1
    rows -= location
    rows /= scale
    record = Record.of(rows, table.index, series.runs)
    has_own_means = table.source.groups is not None and len(table.source.groups) > 1
    return record.jackknifed() if has_own_means else record, location, scale, table.outliers(outliers)
