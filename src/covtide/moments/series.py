"""Rows in time order, without labels."""

from dataclasses import dataclass, replace

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.base import Moments
from covtide.moments.columns import Columns, Index, read, sample
from covtide.moments.rows import RowMoments

_VARIANCE_FLOOR = 0.02  # of the whole table's, so that a variable that is constant in a fold keeps a finite loss


def ages_in(runs: Array) -> Array:
    """Return how many earlier rows each row has in its run. The codes of the runs must not decrease."""
    return np.arange(len(runs)) - np.searchsorted(runs, runs)


@dataclass(frozen=True, eq=False)
class Series:
    """What every fit starts from. No column is constant or empty, and NaN is a missing value."""

    values: Columns
    weights: Array  # one for each row, positive
    runs: Array  # one rising integer for each row; rows are neighbours only within a run
    independent: bool = False  # rows are exchangeable
    centered: bool = False  # the mean is known to be zero
    gappy: bool = False
    variance_inflation: float = 1.0  # rows that are worth one independent row, for second moments
    decorrelation_lag: int = 0  # the lag beyond which rows are nearly independent
    n_regressors: int = 0  # degrees of freedom lost to the means of groups and to confounds, beyond one overall mean
    event_columns: tuple[int, ...] = ()  # those with many ties before that regression, which their residuals hide

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def n_rows(self) -> float:
        """The number of equally weighted rows that these are worth."""
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights))

    @property
    def residual_scale(self) -> float:
        """The factor by which residuals are too small, for the degrees of freedom that regressors took."""
        n = self.shape[0]
        return float(np.sqrt((n - 1) / max(n - 1 - self.n_regressors, 1)))

    def of_columns(self, columns: Index) -> "Series":
        """Return some of the columns, in memory."""
        values = read(self.values, columns)
        events = np.flatnonzero(np.isin(np.arange(self.shape[1])[columns], self.event_columns))
        return replace(self, values=values, gappy=bool(np.isnan(values).any()), event_columns=tuple(events))

    def moments(
        self, weights: Array | float = 1.0, *, location: Array | None = None, whole: Moments | None = None
    ) -> RowMoments:
        """Return the moments under further row weights (a fold, a kernel), about their own mean unless given one.

        A variable can be constant or missing in a part of the rows; the moments of the `whole` then set its scale.
        """
        if location is None and self.centered:
            location = np.zeros(self.shape[1])
        floor = 0.0 if whole is None else _VARIANCE_FLOOR * whole.variances
        return RowMoments(self.values, self.weights * weights, location, self.gappy, self.variance_inflation, floor)

    def lags(self) -> Array:
        """Return how many earlier rows each row has in its run."""
        return ages_in(self.runs)

    def frequencies(self) -> Array:
        """Return the frequency of each of the runs' cosine coefficients, from 0 up to 1 at the fastest."""
        return self.lags() / np.bincount(self.runs)[self.runs]

    def sampled_scores(self) -> Array:
        """Return a bounded sample of the columns as z-scores, with their missing values."""
        block = read(self.values, sample(self.shape))
        moments = RowMoments(block, self.weights, np.zeros(block.shape[1]) if self.centered else None, self.gappy)
        scale, scores = moments.scale, block - moments.location
        scores /= scale
        return scores
