"""The rows of a `TimeVarying` less the means of their groups and the effects of confounds."""

from dataclasses import dataclass, replace

import numpy as np

from covtide.compute.arrays import Array
from covtide.data.layout import Layout
from covtide.data.rounding import resolution
from covtide.data.table import without_explained
from covtide.moments.columns import read
from covtide.moments.series import Series
from covtide.preprocess.means import Design, Means, recursive_residuals, regress_out


@dataclass(frozen=True, eq=False)
class Regression:
    """The regression of all rows on their groups and confounds; `means` is None where there are neither.

    Variables that it explains are constant in `layout`. `adjusted` holds the others' residuals plus their overall mean.
    """

    means: Means | None
    layout: Layout
    adjusted: Series


@dataclass(frozen=True, eq=False)
class Residuals:
    """A series of all variables, and for each cell the shift that takes a mean of it back to that of the raw rows."""

    series: Series
    shifts: Array | None = None

    def segments(self) -> Array:
        """Return the runs, with each row before a run's first residual set apart, so that no window rests on it."""
        runs = self.series.runs
        if self.shifts is None:
            return runs
        starts = np.diff(runs, prepend=-1) != 0
        seen = ~np.isnan(read(self.series.values)).all(axis=1)
        before: Array = np.cumsum(seen) - seen
        return np.cumsum(before == before[starts][np.cumsum(starts) - 1]) - 1

    def location(self, mean: Array, row: int, layout: Layout) -> Array:
        """Return the mean of the raw rows at a row, given that of the kept variables of the series."""
        return mean if self.shifts is None else mean + np.nan_to_num(self.shifts[row, layout.kept])


def regress(series: Series, design: Design, layout: Layout) -> Regression:
    """Regress a series of all variables on a design."""
    if design.is_trivial:
        return Regression(None, layout, series)
    rest, means, varies = regress_out(series, design, resolution(series.values))
    layout = without_explained(layout, varies[layout.kept], means.overall)
    return Regression(means, layout, rest.of_columns(np.cumsum(varies)[layout.kept] - 1))


def two_sided_residuals(series: Series, design: Design, regression: Regression) -> Residuals:
    """Return the residuals of the regression on all rows, with the variables that it explains at their mean."""
    means, rest, kept = regression.means, regression.adjusted, regression.layout.kept
    assert means is not None
    values = np.where(np.isnan(read(series.values)), np.nan, 0 if series.centered else means.overall)
    values[:, kept] = read(rest.values)
    series = replace(rest, values=values, gappy=series.gappy, event_columns=tuple(kept[list(rest.event_columns)]))
    return Residuals(series, means.groups[design.groups] - means.overall)


def causal_residuals(series: Series, design: Design, local_means: bool) -> Residuals:
    """Return recursive residuals. `local_means` says that each window lies in one group and removes its own mean."""
    values = read(series.values)
    result, shifts = recursive_residuals(values, design)
    if not design.confounds.size:
        # The first group stays as it is, since it cannot know of the others. They are moved to its mean.
        first = np.count_nonzero(design.groups == 0)
        if local_means:  # any constant will do for a window, and leaves it exact
            starts = np.where(np.isnan(result) & ~np.isnan(values), values, np.nan)
            shifts = design.group_means(starts)[design.groups]
            result = values - shifts
        level = np.nan_to_num(design.of_rows(slice(first)).group_means(values[:first]))
        result, shifts = result + level, shifts - level
        result[:first], shifts[:first] = values[:first], 0
    return Residuals(replace(series, values=result, gappy=bool(np.isnan(result).any())), shifts)
