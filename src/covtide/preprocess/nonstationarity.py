"""Finding random walks, trends and seasonal cycles. `scores` are z-scored columns, with missing values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import fft, special

from covtide.compute.arrays import Array
from covtide.moments.columns import mean_observed, over_root_mean_square, read
from covtide.moments.series import Series
from covtide.preprocess.means import Design
from covtide.preprocess.seasonality import LEAST_VARIANCE, season

FEWEST_ROWS = 20  # below this, neither tails nor dynamics can be told from chance
_SLOW_WAVES = 16  # the slowest cosines, whose variance is the noise of a slope, with as many degrees of freedom
_TREND_LEVEL = 0.01  # for all the columns together (Bonferroni)
_STATIONARY_PHI, _STATIONARY_RATE = 0.6, 40  # about a trend: φ below this, or n(1 − φ) above, as seldom in a walk
_WALK_WAVES = 4  # the slowest cosines, which hold over half the variance of 97 random walks in 100
_WALK_POWER = 0.75  # the share of its variance that a random walk usually has at as many of the slowest frequencies
_WALK_PHI = 0.96  # an AR(0.9) series shows this autocorrelation in under 1 record in 100, of any length
_WALK_SHARE, _PATTERN_SHARE = 0.2, 0.05  # of the variables, from which walks, and trends or cycles, are reported
_WALK_BIAS, _MOST_WALK_BIAS = 5, 8  # n(1 − φ) of random walks: its mean, and a bound on a table's mean (empirical)
_PRICE_PHI, _TRENDING_PRICE_PHI = 0.8, 0.93  # the least φ of prices: of any, and of those with a trend (empirical)
_SHARED = 2 / 3  # of the variables, which must move one way for a trend to be theirs in common
_SHARED_LEVELS = (0.05, 0.01)  # against an autoregression, which overstates slow noise in a smooth mean, and the waves
_SHARED_RATE = 20  # n(1 − φ) about its line, which one random walk in 20 exceeds
_SCREENED_CELLS, _SCREENED_COLUMNS, _SCREENED_ROWS = 2**12, (10, 15), 2**13  # few, since every fit is screened
_SCREENED_POWER = 0.15  # the share of a column's variance that one frequency must hold, for a closer look
_SLOW_PEAK, _LINE_PEAK = 2, 3  # times the power on both sides, for a trend and for a spectral line (empirical)
_CHANCE_POWER = 20  # over n, a share that one frequency of white noise seldom holds


@dataclass(frozen=True, eq=False)
class Nonstationarity:
    """The names of the variables of each kind, among `n_examined`, which may be a sample of all."""

    wandering: list[Any]
    trending: list[Any]
    seasonal: list[Any]
    period: float | None
    n_examined: int
    sampled: bool
    shared_trend: bool = False  # the `trending` variables move together, each too little to show by itself

    def some(self, names: list[Any]) -> str:
        if len(names) == 1:
            return f"variable {names[0]}"
        return f"{len(names):,} of {self.n_examined:,} {'sampled ' * self.sampled}variables"

    def sentences(self) -> list[str]:
        """Say what will count as covariance, and how to remove it."""
        sentences = []
        if len(self.wandering) >= _WALK_SHARE * self.n_examined:
            remedy = "try the log-returns or diff transform"
            sentences.append(f"Values wander like prices or random walks in {self.some(self.wandering)}: {remedy}.")
        elif len(self.trending) >= _PATTERN_SHARE * self.n_examined:
            trend = f"A trend {'shared by' if self.shared_trend else 'in'} {self.some(self.trending)}"
            sentences.append(f"{trend} will count as covariance: try the detrend transform.")
        if len(self.seasonal) >= _PATTERN_SHARE * self.n_examined:
            cycle = f"a seasonal cycle of about {self.period:.3g} rows in {self.some(self.seasonal)}"
            remedy = (
                f"try the anomalies transform, with a period of {self.period:.0f} unless the cycle is the calendar's"
            )
            sentences.append(f"There is {cycle}, which will count as covariance: {remedy}.")
        return sentences

    def like_prices(self, autocorrelation: float, n_rows: int, suspected: bool = False) -> bool:
        """Whether the table as a whole looks like prices, given its pooled lag-1 autocorrelation.

        Where prices are `suspected` on other grounds, a high autocorrelation is enough.
        """
        trends_count = autocorrelation > _TRENDING_PRICE_PHI and not self.shared_trend
        drifting = len(self.wandering) + len(self.trending) * trends_count
        too_short = 1 - _WALK_BIAS / n_rows < _WALK_PHI  # to judge the columns one by one
        as_a_whole = autocorrelation > max(_PRICE_PHI, 1 - _MOST_WALK_BIAS / n_rows) and (too_short or drifting > 0)
        return as_a_whole or 2 * drifting > self.n_examined or (suspected and autocorrelation > _PRICE_PHI)


@dataclass(frozen=True, eq=False)
class ColumnFlags:
    """For each column its lag-1 autocorrelation `phi` and three flags.

    `residuals` are what `phi` leaves unexplained, and `irregular` is what trends and cycles do.
    """

    phi: Array
    wandering: Array
    trending: Array
    seasonal: Array
    period: float | None
    residuals: Array
    irregular: Array
    lines: Array | float = 0.0  # the trends

    def named(self, names: Any, sampled: bool) -> Nonstationarity:
        wandering, trending, seasonal = (names[of].tolist() for of in (self.wandering, self.trending, self.seasonal))
        return Nonstationarity(wandering, trending, seasonal, self.period, len(names), sampled)


def flag_columns(scores: Array, runs: Array, timed: bool = True, cycles: bool = True) -> ColumnFlags:
    """Flag the columns within runs: none unless `timed`, and seasons only with `cycles`."""
    none = np.zeros(scores.shape[1], dtype=bool)
    if not timed:
        return ColumnFlags(np.zeros(len(none)), none, none, none, None, scores, scores)
    lags = np.arange(len(runs)) - np.searchsorted(runs, runs)
    if runs[0] != runs[-1]:  # a step between runs is no trend
        scores = over_root_mean_square(Design(runs, scores[:, :0], np.ones(len(runs))).residuals(scores))
    phi, residuals = innovations(scores, runs)
    trending, lines = _trends(scores, lags, phi)
    walks = _random_walks(scores, phi, lags) & ~trending
    period, seasonal, waves = season(scores - lines, residuals) if cycles else (None, none, 0.0)
    return ColumnFlags(phi, walks, trending, seasonal, period, residuals, scores - lines - waves, lines)


def are_prices(series: Series) -> bool:
    """Whether a series of positive values, which should hold returns, looks like prices."""
    flags = flag_columns(series.sampled_scores(), series.runs, cycles=False)
    found = flags.named(np.arange(len(flags.phi)), sampled=False)
    return found.like_prices(float(flags.phi.mean()), series.shape[0], suspected=True)


def screen(series: Series) -> tuple[ColumnFlags, Array] | None:
    """Examine a few columns and return them too, if one spectrum of the longest run shows any reason to."""
    n, p = series.shape
    longest = np.argmax(np.bincount(series.runs))
    start, stop = np.searchsorted(series.runs, [longest, longest + 1]).tolist()
    if series.independent or stop - start < FEWEST_ROWS:
        return None
    count = min(p, max(_SCREENED_COLUMNS[0], min(_SCREENED_CELLS // n, _SCREENED_COLUMNS[1])))
    columns = np.arange(p // 2, p * count, p) // count
    block = read(series.values, columns if count < p else slice(None))
    stride = 1
    if stop - start > _SCREENED_ROWS:  # a stride that shares a factor with the period would hide a calendar's cycle
        stride = -((start - stop) // _SCREENED_ROWS)
        stride = next(k for k in range(stride, stride + 12) if np.gcd(k, 2 * 3 * 5 * 7) == 1)
    slow, line = _strong_frequencies(block[start:stop:stride], series.gappy)
    if not (slow or line):
        return None
    scores = replace(series, values=block).sampled_scores()
    found = flag_columns(scores, series.runs, cycles=line)
    # In so few columns, one that is flagged may be chance.
    trending, seasonal = (flags & (flags.mean() >= _WALK_SHARE) for flags in (found.trending & slow, found.seasonal))
    return replace(found, trending=trending, seasonal=seasonal), columns


def _strong_frequencies(block: Array, gappy: bool) -> tuple[bool, bool]:
    """Say whether enough columns have much of their variance at the slowest frequencies, and in one sharp line."""
    n, p = block.shape
    if gappy:
        block = np.nan_to_num(block - mean_observed(block))
    length = min(n, fft.next_fast_len(n - n // 16, real=True))
    power = np.square(np.abs(fft.rfft(block[-length:].T)[:, 1:]))
    total = power.sum(axis=1)[:, None]
    threshold = max(_SCREENED_POWER, min(_CHANCE_POWER / n, _WALK_POWER / 2)) * total
    pairs = power[:, :-1] + power[:, 1:]  # a frequency may lie between two
    strong = pairs > threshold
    walks = power[:, : _slowest(n)].sum(axis=1) > _WALK_POWER * total[:, 0]
    if np.count_nonzero(strong) + np.count_nonzero(walks) < _WALK_SHARE * p:
        return False, False
    slow = walks | strong[:, 0] & (pairs[:, 0] > _SLOW_PEAK * (pairs[:, 2] + pairs[:, 4]))
    beside = np.concatenate([pairs[:, 4:], pairs[:, -4:-2]], axis=1) + pairs[:, :-2]
    line = strong[:, 2:] & (pairs[:, 2:] > _LINE_PEAK * beside)
    return bool(slow.sum() >= _WALK_SHARE * p), bool(line.sum(axis=0).max() >= _WALK_SHARE * p)


def innovations(scores: Array, runs: Array) -> tuple[Array, Array]:
    """Return each column's lag-1 autocorrelation, and what that leaves unexplained; NaN where a row follows none."""
    before = np.roll(scores, 1, axis=0)
    before[np.diff(runs, prepend=-1) != 0] = np.nan
    steps = scores - before
    seen = ~np.isnan(steps)
    steps[~seen] = 0
    pairs = seen.sum(axis=0)
    # From the size of the steps, which unlike a lagged product comes out near 1 for a trend or a random walk.
    phi = np.where(pairs >= 5, 1 - np.einsum("ij,ij->j", steps, steps) / (2 * np.maximum(pairs, 1)), 0).clip(-1, 1)
    return phi, scores - phi * before


def _random_walks(scores: Array, phi: Array, lags: Array) -> Array:
    """Flag the columns that cannot be told from a random walk. `lags` is each row's place in its run.

    A filtered series can be as smooth, but its variance does not lie at the slowest frequencies.
    """
    seen, flagged, starts = ~np.isnan(scores), phi > _WALK_PHI, np.flatnonzero(lags == 0)
    for column in np.flatnonzero(flagged):
        rows = np.flatnonzero(seen[:, column])  # a series that starts late is judged over its own span
        ends = np.searchsorted(rows, starts[1:])
        runs = (scores[part, column] for part in np.split(rows, ends) if len(part))
        waves = [fft.dct(values, norm="ortho")[1:] ** 2 for values in runs]
        slow = sum(each[: _slowest(len(each))].sum() for each in waves)
        flagged[column] = 2 * slow > sum(each.sum() for each in waves)
    return flagged


def _slowest(n: int) -> int:
    """Return how many waves count as slow in n rows. Over a long record, prices compound into narrower peaks."""
    return max(_WALK_WAVES, int(n**0.5) // 8)


def _trends(scores: Array, times: Array, phi: Array) -> tuple[Array, Array]:
    """Flag the columns with a significant linear trend and stationary residuals, and return those trends."""
    lines, p_values, left = _lines(scores, times, phi)
    stationary = left < np.maximum(_STATIONARY_PHI, 1 - _STATIONARY_RATE / np.isfinite(scores).sum(axis=0))
    flagged = (p_values.max(axis=0) < _TREND_LEVEL / len(left)) & stationary
    return flagged, lines * flagged


def shared_trend(irregular: Array, runs: Array) -> Array:
    """Flag the columns that follow a trend of their mean, if most do. Each may be too noisy to show it alone."""
    lags, seen = np.arange(len(runs)) - np.searchsorted(runs, runs), ~np.isnan(irregular)
    scores, p = np.nan_to_num(over_root_mean_square(irregular)), irregular.shape[1]
    mean = np.where(seen.any(axis=1), scores.sum(axis=1) / np.maximum(seen.sum(axis=1), 1), np.nan)[:, None]
    mean = over_root_mean_square(mean - np.nanmean(mean))
    line, p_values, left = _lines(mean, lags, innovations(mean, runs)[0])
    following = line[:, 0] @ scores > 0
    most = following.mean() >= _SHARED and special.bdtrc(following.sum() - 1, p, 0.5) < _SHARED_LEVELS[0]
    significant = (p_values[:, 0] < _SHARED_LEVELS).all() and (1 - left[0]) * len(runs) > _SHARED_RATE
    return following & (most and significant)


def _lines(scores: Array, times: Array, phi: Array) -> tuple[Array, Array, Array]:
    """Return each column's line, two p-values (1 below 5% of the variance) and the autocorrelation left."""
    seen = ~np.isnan(scores)
    counts = seen.sum(axis=0)
    clock = (times[:, None] - times @ seen / counts) * seen
    spread = np.maximum(np.einsum("ij,ij->j", clock, clock), 1e-300)
    slopes = np.einsum("ij,ij->j", clock, np.where(seen, scores, 0)) / spread
    share = np.minimum(slopes**2 * spread / counts, 1 - 1e-9)
    # Autocorrelation mimics a trend. Judge the slope against the slow variation that remains, measured in two ways.
    left = np.clip((phi - share) / (1 - share), 0, 1 - 1e-9)
    slowest = fft.dct(np.where(seen, scores, 0) - clock * slopes, axis=0, norm="ortho")[2 : 2 + _SLOW_WAVES]
    noise = np.array([(1 - share) * (1 + left) / (1 - left), np.mean(slowest**2, axis=0) * len(scores) / counts])
    p_values = 2 * special.stdtr(_SLOW_WAVES, -np.sqrt(counts * share / np.maximum(noise, 1e-280)))
    return clock * slopes, np.where(share > LEAST_VARIANCE, p_values, 1), left
