"""From raw rows to rows that are nearly Gaussian and independent, and have the same covariance.

Each step is taken only where a check says that it keeps that covariance. Run means and confounds are out already.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.moments.base import Moments
from covtide.moments.columns import Columns, Index, blocks, derive, read
from covtide.moments.series import Series
from covtide.preprocess.dependence import MeasuredSeries, effective_rows
from covtide.preprocess.nonstationarity import FEWEST_ROWS
from covtide.preprocess.outliers import Outliers, find_outliers
from covtide.preprocess.rank import RankSpectrum, reduced, uncorrelated_residuals
from covtide.preprocess.tails import TailWeights, heavy_tails
from covtide.preprocess.targets import Bias
from covtide.preprocess.whitening import Filter, common_filter

_LEAST_KEPT = 0.25  # the share of its values that each column must keep after filtering (empirical)

Switch = bool | str  # True, False or "auto"


@dataclass(frozen=True, eq=False)
class Prepared:
    """The fitted steps, and the rows before and after them.

    `source` is the input without its `outliers`. `raw` is that too, or the fewer rows that stand for filtered ones or
    for residuals.
    `series` is `mixing @ (raw − its mean)`, or `raw` itself where `mixing` is None.
    """

    source: Series
    raw: Series
    series: Series
    moments: Moments  # of `series`
    rank: int  # the number of dimensions that the variables span
    outliers: Outliers | None = None
    whitener: Filter | None = None
    tails: TailWeights | None = None
    mixing: sparse.csr_array | None = None
    bias: Bias | None = None
    is_reduced: bool = False  # `raw` stands for filtered rows, and has no order in time

    @cached_property
    def location(self) -> Array:
        return self.source.moments().location

    @cached_property
    def raw_location(self) -> Array:
        return self.raw.moments().location

    @property
    def n_effective(self) -> float:
        return min(effective_rows(self.source), self.raw.n_rows)

    @property
    def settings(self) -> dict[str, Any]:
        """What was done, under the names that users know."""
        replaced = self.outliers is not None and len(self.outliers.rows) > 0
        settings: dict[str, Any] = {"prewhiten": self.whitener is not None, "robust": replaced or bool(self.tails)}
        if self.is_reduced:
            settings["filtered_rows"] = self.raw.shape[0]
        if self.whitener is not None:
            settings["autoregression"] = self.whitener.coefficients.tolist()
        if self.tails is not None:
            settings |= {"tail_freedom": self.tails.freedom, "tail_weighting": self.tails.share}
        return settings


def _bias(raw: Moments, prepared: Moments, tails: TailWeights | None) -> Bias:
    noise, inflation = (tails.noise, tails.inflation) if tails else (0.0, 1.0)
    # The prepared estimate is efficient, so the variance of the difference is that of the raw one less its own.
    excess = max(raw.variance_inflation - prepared.variance_inflation, 0) + raw.variance_inflation * noise
    return Bias(raw, prepared, float(np.sqrt(2 * max(excess, 1e-6) / raw.n_rows)), inflation)


def _mix(mixing: sparse.csr_array, location: Array, table: Columns, columns: Index) -> Array:
    return mixing @ (read(table, columns) - location[columns])


def _mixed(raw: MeasuredSeries, mixing: sparse.csr_array) -> MeasuredSeries:
    values = derive(raw.series.values, partial(_mix, mixing, raw.moments.location))
    return MeasuredSeries(replace(raw.series, values=values))


def _gains_despite_gaps(raw: Series, filtered: Series) -> bool:
    """A filter spreads each gap to the next rows. Say whether it still leaves more information than it takes."""
    if not raw.gappy:
        return True
    before, after = (
        np.concatenate([np.isfinite(read(series.values, part)).sum(axis=0) for part in blocks(series.shape)])
        for series in (raw, filtered)
    )
    gains = np.mean(after / before) * raw.variance_inflation > filtered.variance_inflation
    return bool(gains and (after >= np.maximum(2, _LEAST_KEPT * before)).all())


def prepare(
    series: Series,
    prewhiten: Switch,
    robust: Switch,
    *,
    entrywise: bool = False,
    keep_mode: bool = False,
    reduce: bool = False,
    confounds: Array | None = None,
    testing: bool = False,
) -> Prepared:
    """Set outliers aside, filter out shared dynamics and even out heavy-tailed rows, where the data call for it.

    `entrywise` says that the entries of the estimate matter, and not its likelihood. `keep_mode` says that nothing will
    restore a dominant mode. `reduce` lets fewer, independent rows stand for filtered ones, for a caller that does not
    need to know the time of each. So it does for residuals on an orthonormal basis of `confounds`.
    `testing` says that the rows are for a test, which allows no bias.
    """
    enough = series.shape[0] >= FEWEST_ROWS
    outliers = None
    if robust is True or (robust and enough):
        outliers = find_outliers(series, fixed_cutoff=robust is True)
        if robust is not True:  # in residuals, rare events would look like outliers
            outliers = outliers.outside(series.event_columns)
        series = replace(series, values=outliers.removed_from(series.values))
    source = raw = MeasuredSeries(series)
    span = RankSpectrum(source)
    fewer, rank = reduced(source, span) if reduce and enough else None, span.rank()
    del span  # its rows
    if fewer is not None:
        raw = MeasuredSeries(fewer)
    elif reduce and enough and confounds is not None and confounds.size and not series.gappy:
        raw = MeasuredSeries(uncorrelated_residuals(source.series, confounds))

    latest, mixing, whitener, tails = raw, None, None, None
    if enough and prewhiten and (found := common_filter(raw, force=prewhiten is True)):
        filtered = _mixed(raw, matrix := found.matrix(raw.series.lags()))
        if _gains_despite_gaps(raw.series, filtered.series):
            latest, mixing, whitener = filtered, matrix, found
        del filtered, matrix
    if (
        robust
        and latest.series.shape[0] >= FEWEST_ROWS
        and (tails := heavy_tails(latest, entrywise, keep_mode, testing))
    ):
        factors = sparse.diags_array(tails.factors, format="csr")
        mixing = factors if mixing is None else factors @ mixing
        del latest  # its rows
        latest = _mixed(raw, mixing)
    bias = None if mixing is None else _bias(raw.moments, latest.moments, tails)
    steps = outliers, whitener, tails, mixing, bias
    return Prepared(source.series, raw.series, latest.series, latest.moments, rank, *steps, fewer is not None)
