"""Local standardisation: moving means and variances are removed, so that correlations can use longer windows.

A row is modelled as mean + scale × z. The rows z are made nearly independent and Gaussian by the steps of `prepare`,
in an order that neither mistakes a drift for dependence or heavy tails nor, under `causal`, looks ahead.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.columns import mean_observed, read
from covtide.moments.series import Series
from covtide.preprocess.dependence import MeasuredSeries
from covtide.preprocess.horizons import scales_ahead
from covtide.preprocess.levels import LARGE_SQUARE, Smoother, moving_mean, moving_variances, persistence
from covtide.preprocess.outliers import Outliers, find_outliers, with_later_outliers
from covtide.preprocess.preparation import Prepared, Switch, prepare
from covtide.preprocess.tails import heavy_tails

_GAP_TIMES = 1.5  # autocorrelation times left out around a row, after which an AR(1) correlates by about 0.05
_GAIN_HALF_LIFE = 60  # independent rows over which the gain of the filter is measured (empirical)


@dataclass(frozen=True, eq=False)
class LocalDecomposition:
    """`series` holds the rows less their `means`. Where variances move, each row of z is one of those over `predicted`,
    and the estimate at a row is scaled back by `scales`. `known` is the preparation of the known rows.
    """

    series: Series
    known: Prepared
    outliers: Outliers | None = None
    means: Array | None = None
    predicted: Array | None = None
    scales: Array | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def head(series: Series, count: int) -> Series:
    """Return the first rows, as if there were no others."""
    values = read(series.values)[:count]
    gappy = bool(np.isnan(values).any())
    return replace(series, values=values, weights=series.weights[:count], runs=series.runs[:count], gappy=gappy)


def sequential_outliers(series: Series, known: int, robust: Switch) -> Outliers | None:
    """Return the outliers of the known rows, and those of each later row given the rows before it."""
    if not robust:
        return None
    found = find_outliers(head(series, known), fixed_cutoff=robust is True)
    return with_later_outliers(found, read(series.values), known, fixed_cutoff=robust is True)


def standardize_locally(
    series: Series,
    outliers: Outliers | None,
    smoother: Smoother,
    prewhiten: Switch,
    robust: Switch,
    fast_variances: bool,
    horizon: int = 1,
) -> LocalDecomposition:
    """Split a series into local means, local scales and standardised rows. Its runs are the smoother's segments.

    With a `horizon` above 1, the smoother is causal and the scales are those of that many later rows.
    """
    means = None
    values = read(series.values if outliers is None else outliers.removed_from(series.values))
    settings: dict[str, Any] = {"robust": outliers is not None and bool((outliers.rows < smoother.known).any())}
    if not series.centered:
        means, settings["mean_half_life"] = moving_mean(values, smoother)
        values = values - means
        if outliers is not None and settings["mean_half_life"] is not None:  # a median may be far from the local mean
            values[outliers.rows, outliers.columns] = 0
    known = prepare(head(replace(series, values=values), smoother.known), prewhiten, False, reduce=True)
    settings = known.settings | settings
    if known.whitener is not None:
        filtered = known.whitener.matrix(series.lags()) @ values
        values = _same_variance(filtered, values, smoother, known.raw.variance_inflation)

    # Rows that are still correlated would predict each other's size at a constant variance.
    timed = known.source if known.is_reduced else known.series
    gap = max(1 + timed.decorrelation_lag, int(_GAP_TIMES * persistence(values, smoother.known) - 1))
    predicted, scales, half_lives = (
        _scales(values, smoother, gap) if horizon == 1 else scales_ahead(values, smoother, gap, horizon)
    )
    scaled = replace(series, values=values if predicted is None else values / predicted)
    # Heavy tails are judged after scaling, since changing volatility would pass for them.
    weighs_rows = robust and not smoother.causal and not known.is_reduced
    if weighs_rows and (heavy := heavy_tails(MeasuredSeries(scaled))):
        values = values * heavy.factors[:, None]
        settings |= {"robust": True, "tail_freedom": heavy.freedom, "tail_weighting": heavy.share}
    paired = np.mean(~np.isnan(values[: smoother.known])) ** 2  # the share of the rows that a pair of variables has
    variance_inflation = known.source.n_rows / known.raw.n_rows if known.is_reduced else known.series.variance_inflation
    series = replace(series, values=values, variance_inflation=variance_inflation / paired, decorrelation_lag=gap - 1)
    settings["memory"] = max(variance_inflation * known.is_reduced, known.source.variance_inflation)
    if not fast_variances:
        return LocalDecomposition(series, known, outliers, means, settings=settings)
    return LocalDecomposition(series, known, outliers, means, predicted, scales, settings | half_lives)


def _same_variance(filtered: Array, values: Array, smoother: Smoother, variance_inflation: float) -> Array:
    """Rescale filtered rows so that they keep the variance of the raw `values`, even if the dynamics change."""
    variances = smoother.level(values**2)
    energies = np.column_stack(
        [mean_observed(np.where(np.isnan(filtered), np.nan, table) ** 2 / variances, 1) for table in (values, filtered)]
    )
    before, after = smoother(energies, _GAIN_HALF_LIFE * variance_inflation, 0, np.ones(1), 1e-6).T
    return filtered * np.sqrt(before / after)[:, None]


def _scales(values: Array, smoother: Smoother, gap: int) -> tuple[Array | None, Array | None, dict[str, float]]:
    """Return standard deviations for each cell, without and with its own row: its column's, times one for all columns.

    The common one averages over many cells, and so can move far faster.
    """
    squares = values**2
    own = moving_variances(squares, smoother, gap)
    level = smoother.level(squares)
    predicted, with_row = (own.predicted, own.with_row) if own else (np.broadcast_to(level, values.shape),) * 2
    half_lives = {"variance_half_life": own.half_life} if own else {}
    relative = np.minimum(squares / predicted, LARGE_SQUARE) if own else squares / predicted
    energy = np.where(np.isnan(squares).all(axis=1), np.nan, mean_observed(relative, 1))
    if common := moving_variances(energy[:, None], smoother, gap):
        predicted, with_row = predicted * common.predicted, with_row * common.with_row
        half_lives["common_variance_half_life"] = common.half_life
    return (np.sqrt(predicted), np.sqrt(with_row), half_lives) if half_lives else (None, None, {})
