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
from covtide.preprocess.dependence import effective_rows, measured
from covtide.preprocess.outliers import Outliers, find_outliers
from covtide.preprocess.rank import Span, in_basis
from covtide.preprocess.tails import Tails, heavy_tails
from covtide.preprocess.targets import Bias
from covtide.preprocess.whitening import Filter, common_filter

Switch = bool | str  # True, False or "auto"
FEWEST_ROWS = 20  # below this, neither tails nor dynamics can be told from chance


@dataclass(frozen=True, eq=False)
class Prepared:
    """The fitted steps, and the rows before and after them.

    `source` is the input without its `outliers`. `raw` is that too, or the fewer rows that stand for filtered ones.
    `series` is `mixing @ (raw − its mean)`, or `raw` itself where `mixing` is None.
    """

    source: Series
    raw: Series
    series: Series
    rank: int  # the number of dimensions that the variables span
    outliers: Outliers | None = None
    whitener: Filter | None = None
    tails: Tails | None = None
    mixing: sparse.csr_array | None = None

    @cached_property
    def location(self) -> Array:
        return self.source.moments().location

    @property
    def n_effective(self) -> float:
        return min(effective_rows(self.source), self.raw.n_rows)

    @property
    def is_reduced(self) -> bool:
        return self.raw is not self.source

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

    def bias(self, moments: Moments) -> Bias | None:
        """Compare the `moments` of `series` with those of `raw`. None if they are the same."""
        if self.mixing is None:
            return None
        noise, inflation = (self.tails.noise, self.tails.inflation) if self.tails else (0.0, 1.0)
        # The prepared estimate is efficient, so the variance of the difference is that of the raw one less its own.
        excess = max(self.raw.memory - self.series.memory, 0) + self.raw.memory * noise
        error = np.sqrt(2 * max(excess, 1e-6) / moments.n_rows)
        return Bias(self.raw.moments(), moments, float(error), inflation)


def _mix(mixing: sparse.csr_array, location: Array, table: Columns, columns: Index) -> Array:
    return mixing @ (read(table, columns) - location[columns])


def _mixed(raw: Series, mixing: sparse.csr_array) -> tuple[Series, Array]:
    """Return the mixed rows, and their probe."""
    series = replace(raw, values=derive(raw.values, partial(_mix, mixing, raw.moments().location)))
    return measured(series, scores := series.probe()), scores


def _survives_gaps(raw: Series, filtered: Series) -> bool:
    """A filter spreads each gap to the next rows. Say whether it still leaves more information than it takes."""
    if not raw.gappy:
        return True
    before, after = (
        np.concatenate([np.isfinite(read(series.values, part)).sum(axis=0) for part in blocks(series.shape)])
        for series in (raw, filtered)
    )
    return bool((after >= np.maximum(2, before / 4)).all() and np.mean(after / before) * raw.memory > filtered.memory)


def prepare(
    series: Series, prewhiten: Switch, robust: Switch, *, entrywise: bool = False, reduce: bool = False
) -> Prepared:
    """Set outliers aside, filter out shared dynamics and even out heavy-tailed rows, where the data call for it.

    `entrywise` says that the entries of the estimate matter, and not its likelihood. `reduce` lets fewer, independent
    rows stand for filtered ones, for a caller that does not need to know the time of each.
    """
    enough = series.shape[0] >= FEWEST_ROWS
    outliers = find_outliers(series, eager=robust is True) if robust is True or (robust and enough) else None
    if outliers is not None:
        series = replace(series, values=outliers.removed_from(series.values))
    scores = series.probe()
    source = series = raw = measured(series, scores)
    span = Span(source, scores)
    rank, basis = span.rank(), span.time_basis() if reduce and enough else None
    if basis is not None:
        series = raw = in_basis(source, basis)
        scores = series.probe()

    mixing = whitener = tails = None
    if enough and prewhiten and not raw.independent and (found := common_filter(raw, scores, prewhiten is True)):
        filtered = _mixed(raw, matrix := found.matrix(raw.lags()))
        if _survives_gaps(raw, filtered[0]):
            (series, scores), mixing, whitener = filtered, matrix, found
    if robust and series.shape[0] >= FEWEST_ROWS and (tails := heavy_tails(series, scores, entrywise)):
        factors = sparse.diags_array(tails.factors, format="csr")
        mixing = factors if mixing is None else factors @ mixing
        series = _mixed(raw, mixing)[0]
    return Prepared(source, raw, series, rank, outliers, whitener, tails, mixing)
