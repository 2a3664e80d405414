"""The rows on which a change of covariance is tested. Every step is the same at all times, so none makes a change."""

from dataclasses import dataclass, replace

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.columns import blocks, mean_observed, over_root_mean_square, quantiles, read, sample
from covtide.moments.series import Series
from covtide.preprocess.dependence import lagged_correlations, with_dependence
from covtide.preprocess.levels import LARGE_SQUARE, Smoother, moving_mean
from covtide.preprocess.outliers import find_outliers
from covtide.preprocess.preparation import prepare
from covtide.time_varying.changes.steps import Step

_MOST_COLUMNS = 400  # the test holds a p × p matrix for each block
_BAND_PASSED = 1.5  # a variance inflation; no prewhitening brings band-passed rows below it
_OWN_LAG_ERRORS = 3  # standard errors, beyond which a column is prewhitened by its own autocorrelation
_WINSORIZED = 0.2  # the share on each side; rarer events then leave a run's level where it is
_ROUNDING = 1e-9  # standard deviations
_LEAST_RIDGE = 0.05  # added to the eigenvalues in decorrelating, so that near-null directions are not amplified
_LEVEL_SLOPE = 2.0  # times its skewness: the most that a variance follows its level, as in a scale family
_LEVEL_NOISE = 1.5  # the scale of `_level_noise`; empirical: with less, the test rejects too often on rare events
_LEVEL_NOISE_PER_SD = 0.6  # the same for each unit of `_long_run_sd_ratio`, which long memory makes large
_BATCHES = 12  # whose means estimate the long-run variance
_PARTS = 4  # within which squares are regressed on earlier rows, so that a change of variance barely moves the slopes


@dataclass(frozen=True, eq=False)
class Scores:
    """Rows made nearly white, uncorrelated and bounded."""

    values: Array  # zero where missing
    observed: Array
    runs: Array
    offsets: Array  # to be taken from the squares of the values
    leading: Array  # the direction of greatest variance
    decorrelation_lag: int


def scores_of(series: Series) -> Scores:
    """Return the scores of a bounded sample of the columns."""
    n, centered = series.shape[0], series.centered
    rows, smoother = series.sampled_scores(), Smoother(np.ones(n), series.runs, False, n)
    rows = rows[:, sample((1, rows.shape[1]), _MOST_COLUMNS)]
    run_means = not centered and 0 < np.count_nonzero(np.diff(series.runs)) <= series.n_regressors
    if run_means:
        rows = _center_runs(rows, series.runs)
    rows = read(find_outliers(replace(series, values=rows)).removed_from(rows))
    means, half_life = (np.zeros(1), None) if centered else moving_mean(rows, smoother)
    deviations = _clipped_z_scores(rows - means, centered)
    prepared = prepare(replace(series, values=deviations, weights=np.ones(n)), True, False)
    # On band-passed rows a filter only amplifies the stop band, and its own start.
    band_passed = prepared.series.variance_inflation > _BAND_PASSED
    series = prepared.raw if band_passed else prepared.series
    values, leading = _decorrelated(series, own_lags=not (series.independent or band_passed))
    values = _clipped_z_scores(values, centered)
    if run_means or half_life:  # bounding a skewed variable has moved its mean
        values = over_root_mean_square(values - smoother(values, half_life or np.inf, 0, np.zeros(1), 1e-12))

    # A skewed variable's square follows its level, so it inherits that level's dependence and errors.
    offsets = np.zeros(values.shape)
    if run_means:
        offsets = _LEVEL_NOISE * _level_noise(values, smoother)
    elif prepared.raw.variance_inflation > 1:
        lags = np.ones(1, dtype=int) if prepared.whitener is None else prepared.whitener.lags
        predicted = _squares_from_lags(values, deviations, lags, series)
        levels = _without_jump(_clipped_z_scores(rows, False), values)
        noise_scale = max(_LEVEL_NOISE, _LEVEL_NOISE_PER_SD * _long_run_sd_ratio(levels))
        offsets = predicted + _squares_from_level(values, predicted, levels)
        offsets += noise_scale * _level_noise(values, smoother)
    # A filter can leave the squares dependent, as where a spike rings. At lags beyond the rows' own, that is a change.
    own, squared = (with_dependence(replace(series, values=x)).decorrelation_lag for x in (values, values**2 - 1))
    lag = max(own, min(squared, prepared.raw.decorrelation_lag))
    return Scores(np.nan_to_num(values), ~np.isnan(values), series.runs, offsets, leading, lag)


def _clipped_z_scores(values: Array, centered: bool) -> Array:
    """Return z-scores with their large cells clipped."""

    def z_scores(table: Array) -> Array:
        table = table if centered else table - mean_observed(table)
        return over_root_mean_square(np.where(np.abs(table) < _ROUNDING, 0, table))

    return z_scores(np.clip(z_scores(values), -np.sqrt(LARGE_SQUARE), np.sqrt(LARGE_SQUARE)))


def _center_runs(rows: Array, runs: Array) -> Array:
    """Give the runs one winsorised mean. A plain mean follows a run's large cells, and shifts them against the cap."""
    parts = np.split(rows, np.flatnonzero(np.diff(runs)) + 1)
    levels = [mean_observed(np.clip(part, *quantiles(part, _WINSORIZED, 1 - _WINSORIZED))) for part in parts]
    rows = rows - np.repeat(levels, [len(part) for part in parts], axis=0)
    return np.where(np.abs(rows) < _ROUNDING, 0, rows)


def _lagged(values: Array, lag: int, series: Series) -> Array:
    """Return the earlier rows of the same run, with zero where there are none."""
    return np.nan_to_num(np.roll(values, lag, axis=0)) * (series.lags() >= lag)[:, None]


def _prewhiten_columns(values: Array, series: Series) -> Array:
    """Filter the columns that are plainly more or less persistent than the rest."""
    slopes = lagged_correlations(np.insert(values, np.flatnonzero(series.lags() == 0), np.nan, axis=0))
    return values - _lagged(values, 1, series) * slopes * (np.abs(slopes) > _OWN_LAG_ERRORS / np.sqrt(len(values)))


def _decorrelated(series: Series, own_lags: bool) -> tuple[Array, Array]:
    """Return the rows with nearly uncorrelated columns and bounded lengths, and the direction of greatest variance."""
    values, (n, p) = read(series.values), series.shape
    values = over_root_mean_square(_prewhiten_columns(values, series) if own_lags else values)
    filled = np.nan_to_num(values)
    variances, vectors = np.linalg.eigh(filled.T @ filled / n)
    if np.isnan(values).any() or not variances[-1] > 0:  # mixing would turn the pattern of gaps into a change
        return values, vectors[:, -1]
    components = _prewhiten_columns(values @ vectors, series) if own_lags else values @ vectors
    ridge = max(_LEAST_RIDGE, p * series.variance_inflation / n)
    values = components / np.sqrt(components.var(axis=0) + ridge) @ vectors.T
    return values / _common_scale(values)[:, None], vectors[:, -1]


def _common_scale(values: Array) -> Array:
    """Return a damped scale for each row, from the part of its length that the columns share.

    The whole length would tie independent columns together: each would shrink while another's level is high.
    """
    squares = values**2
    lengths = squares.sum(axis=1)
    shared = max(0, 1 - squares.var(axis=0).sum() / max(lengths.var(), 1e-300))
    return np.sqrt((2 - shared) * lengths.mean() + shared * lengths)


def _level_noise(values: Array, smoother: Smoother) -> Array:
    """Return the part of each square that is linear in its value, with a fixed, random sign for each row.

    That part is predicted only roughly, so this noise makes it count for less. Symmetric variables have none.
    """
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(values), 1))
    noise = signs * values * mean_observed(values**3)
    return np.nan_to_num(noise - smoother(noise, np.inf, 0, np.zeros(1), 1e-12))


def _squares_from_lags(values: Array, deviations: Array, lags: Array, series: Series) -> Array:
    """Regress each column's squares on its earlier deviations and their sizes.

    Earlier sizes also predict a real change of variance, so the result counts only as far as the columns are skewed.
    """
    predicted = np.empty(values.shape)
    for columns in blocks((2 * len(lags) * len(values), values.shape[1]), least=1):
        earlier, later = deviations[:, columns], values[:, columns]
        sizes = np.abs(earlier) - mean_observed(np.abs(earlier))
        design = np.stack([_lagged(each, lag, series).T for lag in lags for each in (earlier, sizes)], axis=1)
        design *= ~np.isnan(later.T[:, None])
        local = np.dstack([part - part.mean(axis=2, keepdims=True) for part in np.array_split(design, _PARTS, axis=2)])
        gram = local @ local.transpose(0, 2, 1) + np.eye(2 * len(lags))
        slopes = np.linalg.solve(gram, local @ np.nan_to_num(later**2 - 1).T[:, :, None])
        predicted[:, columns] = np.einsum("jk,jkt->tj", slopes[:, :, 0], design)
    return predicted * min(1, np.abs(mean_observed(deviations * deviations * deviations)).mean())


def _without_jump(levels: Array, values: Array) -> Array:
    """Take a jump out of the levels. It is no dependence, so the variance that jumps with it is left to be found."""
    levels = np.where(np.isnan(values), np.nan, levels)
    step = Step.best(np.nan_to_num(levels) @ mean_observed(values**3))
    parts = np.split(levels, [step.row] * (step.evidence(long_memory=True) >= 1))
    return np.nan_to_num(np.concatenate([part - mean_observed(part) for part in parts]))


def _long_run_sd_ratio(levels: Array) -> float:
    """Return the long-run standard deviation over that of white noise, by batch means; bounded against trends."""
    sums = np.array([rows.sum(axis=0) for rows in np.array_split(levels, _BATCHES)])
    return float(np.sqrt(min(np.square(sums).sum() / levels.size, np.sqrt(len(levels)))))


def _squares_from_level(values: Array, predicted: Array, levels: Array) -> Array:
    """Regress what is left of the squares on the `levels`, over long stretches and as far as skewness explains it."""
    n, skewness = len(values), mean_observed(values**3)
    # The slope depends on the time scale, so it is measured on one as long as the test's blocks.
    starts = np.arange(0, n, int(max(np.sqrt(n), n / (2 * _BATCHES))))
    rest, slow = (np.add.reduceat(each, starts) for each in (np.nan_to_num(values**2 - 1) - predicted, levels))
    slopes = (rest * slow).sum(axis=0) / np.maximum((slow**2).sum(axis=0), 1e-300)
    bounds = _LEVEL_SLOPE * np.abs(skewness)
    return levels * np.clip(slopes, -bounds, bounds)
