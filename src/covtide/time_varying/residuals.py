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
class Residuals:
    """A series of all variables, and for each cell the `shift` that takes a mean of it back to that of the raw rows."""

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


def regression(series: Series, design: Design, layout: Layout) -> tuple[Means | None, Layout]:
    """Return the regression of all variables on a design, and a layout in which those it explains are constant."""
    if design.is_trivial:
        return None, layout
    _, means, varies = regress_out(series, design, resolution(series.values))
    return means, without_explained(layout, varies[layout.kept], means.overall)


def residuals(series: Series, design: Design, causal: bool, local_means: bool) -> Residuals:
    """Take a design out of a series. `local_means`: each window lies in one group and removes its own mean."""
    if design.is_trivial:
        return Residuals(series)
    values = read(series.values)
    if not causal:
        rest, means, varies = regress_out(series, design, resolution(values))
        result = np.where(np.isnan(values), np.nan, means.overall)
        result[:, varies] = read(rest.values)
        return Residuals(replace(rest, values=result, gappy=series.gappy), means.groups[design.groups] - means.overall)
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
