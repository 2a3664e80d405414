"""Peeling off what moves at its own pace, so that the correlations can be averaged over as long as they last.

A row is modelled as mean + scale × z. The rows z are made nearly independent and Gaussian, as in `prepare`, but by
steps that neither mistake a drift for dependence or heavy tails nor, under `causal`, look ahead.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.fitting.fit import Options
from covtide.moments.columns import mean_observed, read
from covtide.moments.series import Series
from covtide.preprocess.dependence import measured
from covtide.preprocess.levels import (
    LARGE_SQUARE,
    Smoother,
    moving_mean,
    moving_variances,
    persistence,
    tamed,
)
from covtide.preprocess.preparation import prepare
from covtide.preprocess.tails import heavy_tails


@dataclass(frozen=True, eq=False)
class Layers:
    """`series` holds the rows less their `means`. Where variances move, each row of z is one of those over `predicted`,
    and the estimate at a row is scaled back by `scales`.
    """

    series: Series
    means: Array | None = None
    predicted: Array | None = None
    scales: Array | None = None
    settings: dict[str, Any] = field(default_factory=dict)


def head(series: Series, count: int) -> Series:
    """Return the first rows, as if there were no others."""
    values = read(series.values)[:count]
    gappy = bool(np.isnan(values).any())
    return replace(series, values=values, weights=series.weights[:count], runs=series.runs[:count], gappy=gappy)


def peel(series: Series, smoother: Smoother, options: Options, fast_variances: bool) -> Layers:
    """Split a series into its layers. Its runs are the smoother's segments."""
    values, means = read(series.values), None
    settings: dict[str, Any] = {"prewhiten": False, "robust": False}
    if options.robust:
        values, raw = tamed(values, smoother), values
        settings["robust"] = not np.array_equal(values[: smoother.known], raw[: smoother.known], equal_nan=True)
    if not series.centered:
        means, settings["mean_half_life"] = moving_mean(values, smoother)
        values = values - means
    known = prepare(head(replace(series, values=values), smoother.known), options.prewhiten, False)
    if known.mixing is not None:
        values = _filtered(values, series.lags(), known.mixing, smoother, known.raw.memory)
        settings |= {key: known.settings[key] for key in ("prewhiten", "autoregression")}

    # Rows that are still correlated would predict each other's size at a constant variance.
    gap = max(1 + known.series.reach, int(1.5 * persistence(values, smoother.known) - 1))
    predicted, scales, half_lives = _scales(values, smoother, gap)
    scaled = replace(series, values=values if predicted is None else values / predicted)
    # Heavy tails are judged after scaling, since a calm spell and a stormy one would pass for them.
    if options.robust and not smoother.causal and (heavy := heavy_tails(measured(scaled), scaled.probe())):
        values = values * heavy.factors[:, None]
        settings |= {"robust": True, "tail_freedom": heavy.freedom}
    paired = np.mean(~np.isnan(values[: smoother.known])) ** 2  # the share of the rows that a pair of variables has
    series = replace(series, values=values, memory=known.series.memory / paired, reach=gap - 1)
    settings["memory"] = known.raw.memory
    if not fast_variances:
        return Layers(series, means, settings=settings)
    return Layers(series, means, predicted, scales, settings | half_lives)


def _filtered(values: Array, lags: Array, mixing: Any, smoother: Smoother, memory: float) -> Array:
    """Run the filter that was fitted to the known rows over all rows, and keep their variance if dynamics change."""
    taps = mixing[[np.argmax(np.diff(mixing.indptr))]].toarray()[0]
    taps = np.trim_zeros(taps)[::-1]
    filtered = values.copy()
    inner = np.flatnonzero(lags >= len(taps) - 1)
    filtered[inner] = sum(tap * values[inner - lag] for lag, tap in enumerate(taps))
    variances = np.maximum(mean_observed(values[: smoother.known] ** 2), np.finfo(float).tiny)
    energies = np.column_stack(
        [mean_observed(np.where(np.isnan(filtered), np.nan, table) ** 2 / variances, 1) for table in (values, filtered)]
    )
    before, after = smoother(energies, 60 * memory, 0, np.ones(1), 1e-6).T
    return filtered * np.sqrt(before / after)[:, None]


def _scales(values: Array, smoother: Smoother, gap: int) -> tuple[Array | None, Array | None, dict[str, float]]:
    """Return standard deviations for each cell, without and with its own row: its column's, times one for all columns.

    The common one averages over many cells, and so can move far faster.
    """
    squares = values**2
    own = moving_variances(squares, smoother, gap)
    level = np.maximum(mean_observed(squares[: smoother.known]), np.finfo(float).tiny)
    predicted, with_row = (own.predicted, own.with_row) if own else (np.broadcast_to(level, values.shape),) * 2
    half_lives = {"variance_half_life": own.half_life} if own else {}
    relative = np.minimum(squares / predicted, LARGE_SQUARE) if own else squares / predicted
    energy = np.where(np.isnan(squares).all(axis=1), np.nan, mean_observed(relative, 1))
    if common := moving_variances(energy[:, None], smoother, gap):
        predicted, with_row = predicted * common.predicted, with_row * common.with_row
        half_lives["common_variance_half_life"] = common.half_life
    return (np.sqrt(predicted), np.sqrt(with_row), half_lives) if half_lives else (None, None, {})
