"""The slowly moving level of each column: its mean or its variance.

Settings are chosen on the first `known` rows. Under `causal`, a level then depends on no row after its own.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.signal import lfilter

from covtide.compute.arrays import Array
from covtide.moments.columns import mean_observed, over_root_mean_square, sample
from covtide.preprocess.dependence import LEAST_LAG, autocorrelation, lagged_correlations

LARGE_SQUARE = 9.0  # in variances: three standard deviations, at which squares are winsorized
# The rest are empirical.
_SHORTEST_GAP = 12  # rows; a mean that moves faster than this is left to count as autocorrelation
_GAP_TIMES = 2.5  # autocorrelation times left out around a row, after which an AR(1) correlates by under 0.01
_STRETCH = 64  # rows: enough to show a lag-1 autocorrelation, and too few for a trend to matter
_MOST_PHI = 0.99  # which keeps the autocorrelation time finite, at 199 rows
MOST_COLUMNS = 100  # on which a half-life is chosen
_SHORTEST_MEAN, SHORTEST_VARIANCE = 8, 3  # half-lives in rows, from which the grids double
_MEAN_GAIN, _VARIANCE_GAIN = 0.005, 0.0005  # in log loss, that a moving level must gain over a constant one
_CHANCE_GAIN = 4  # over the independent values, the further gain that the best of a grid may show by chance
_SLOW_FACTOR = 24  # the half-life of the slow variance, over that of the fast one
_SHRINKAGES = [0.05, 0.5, 2.0]  # the weights tried for the slow variance, in half-lives of the fast one


@dataclass(frozen=True, eq=False)
class Smoother:
    """Exponentially weighted means of columns, within segments and across gaps."""

    weights: Array
    segments: Array
    causal: bool
    known: int

    def head(self) -> "Smoother":
        """Return the smoother for the known rows alone."""
        return replace(self, weights=self.weights[: self.known], segments=self.segments[: self.known])

    def __call__(self, values: Array, half_life: float, gap: int, prior: Array, strength: float) -> Array:
        """Average the rows at least `gap` away from each, with `prior` counting as `strength` rows."""
        sums, totals = self.sums(values, half_life, gap)
        return (sums + strength * prior) / (totals + strength)

    def sums(self, values: Array, half_life: float, gap: int) -> tuple[Array, Array]:
        """Return the weighted sums, and the sums of the weights, of the rows at least `gap` away from each."""
        missing = np.isnan(values)
        weights = self.weights[:, None] / self.weights[: self.known].mean()
        if missing.any():
            values, weights = np.where(missing, 0, values), weights * ~missing
        keep = 0.5 ** (1 / half_life)
        return self._decayed(values * weights, keep, gap), self._decayed(weights, keep, gap)

    def _decayed(self, values: Array, keep: float, gap: int) -> Array:
        result = np.zeros(values.shape)
        sides = [(1, gap)] if self.causal else [(1, gap), (-1, max(gap, 1))]
        for start, stop in pairwise([0, *np.flatnonzero(np.diff(self.segments)) + 1, len(values)]):
            for step, lag in sides:
                if stop - start > lag:
                    earlier = values[start:stop][::step][: stop - start - lag]
                    result[start:stop][::step][lag:] += lfilter([keep**lag], [1, -keep], earlier, axis=0)
        return result

    def level(self, squares: Array) -> Array:
        """Return the mean of each column over the known rows, kept above zero."""
        return np.maximum(mean_observed(squares[: self.known]), np.finfo(float).tiny)

    def half_lives(self, shortest: float) -> list[float]:
        return [shortest * 2.0**k for k in range(int(np.log2(max(self.known / 4 / shortest, 0.5)) + 1))]


def _known_scores(values: Array, known: int) -> Array:
    """Return z-scores of the known rows, for a bounded sample of the columns."""
    scores = values[:known, sample((known, values.shape[1]), MOST_COLUMNS)]
    return over_root_mean_square(scores - mean_observed(scores))


def persistence(values: Array, known: int) -> float:
    """Return the autocorrelation time, in rows, of the columns or their leading components in a short stretch.

    Trends and rare jumps barely affect it, since each stretch is centred.
    """
    scores = _known_scores(values, known)
    filled = np.nan_to_num(scores)
    leading = filled @ np.linalg.eigh(filled.T @ filled)[1][:, -2:]

    def lag_one(rows: Array) -> float:
        rows = rows - mean_observed(rows)
        return float(np.average(lagged_correlations(rows), weights=mean_observed(rows**2) + 1e-300))

    stretches = (np.array_split(table, max(1, known // _STRETCH)) for table in (scores, leading))
    phi = np.clip(max(np.median([lag_one(rows) for rows in each]) for each in stretches), 0, _MOST_PHI)
    return float((1 + phi) / (1 - phi))  # as for an AR(1) series


def _without_seasonal_lag(scores: Array, runs: Array) -> Array:
    """Take out what rows repeat of a single far lag, such as a season's. It would pass for a moving mean.

    The lag is sought in the steps between rows, where a slow mean does not show.
    """
    steps = np.diff(scores, axis=0)
    if not np.nansum(steps**2) > 0:
        return scores
    found = np.r_[autocorrelation(steps, runs[1:]).significant, 0, 0, 0]
    heights = found[2:-1] - np.maximum(np.maximum(found[1:-2], found[3:]), 0)
    if heights.max() < 2 * LEAST_LAG:
        return scores
    lag = 2 + int(np.argmax(heights))
    rest = scores * np.sqrt(1 - found[lag] ** 2)
    rest[lag:] = scores[lag:] - found[lag] * np.nan_to_num(scores[:-lag])
    return rest


def moving_mean(values: Array, smoother: Smoother) -> tuple[Array, float | None]:
    """Return the mean at each row and its half-life, or one mean for all rows and None, whichever predicts better."""
    overall, scores = mean_observed(values[: smoother.known]), _known_scores(values, smoother.known)
    correlation_time, head = persistence(values, smoother.known), smoother.head()
    scores = _known_scores(_without_seasonal_lag(scores, head.segments), smoother.known)
    # Neighbours predict each other even where the mean is constant, so they are left out.
    gap = int(max(_SHORTEST_GAP, _GAP_TIMES * correlation_time))
    losses: dict[float | None, float] = {None: -_MEAN_GAIN - _CHANCE_GAIN * correlation_time / smoother.known}
    for half_life in [np.inf, *smoother.half_lives(_SHORTEST_MEAN)]:
        errors = scores - head(scores, half_life, gap, np.zeros(1), 1e-9)
        losses[half_life] = float(np.log(mean_observed(errors**2) + 1e-12).mean())
    best = min(losses, key=losses.__getitem__)
    if best is None:
        return np.broadcast_to(overall, values.shape), None
    return overall + smoother(values - overall, best, 0, np.zeros(1), 1e-9), best


@dataclass(frozen=True, eq=False)
class Variances:
    """Moving variances: as each row's neighbours `predict` it, and as they stand `with_row` itself counted."""

    predicted: Array
    with_row: Array
    half_life: float


def moving_variances(squares: Array, smoother: Smoother, gap: int) -> Variances | None:
    """Return the variances that best predict squared rows, or None if constant ones do as well.

    Each is a fast average shrunk towards a far slower one, as in a two-component GARCH model. A lone large square
    says little about its neighbours, so the fast average winsorizes it.
    """
    level = smoother.level(squares)

    def variances(table: Array, smooth: Smoother, half_life: float, grid: list[float], lag: int) -> list[Array]:
        slow = smooth(table, _SLOW_FACTOR * half_life, lag, np.ones(1), 1.0)
        sums, totals = smooth.sums(np.minimum(table, LARGE_SQUARE * slow), half_life, lag)
        return [(sums + (1 + each * half_life) * slow) / (totals + 1 + each * half_life) for each in grid]

    squares = squares / level
    known = squares[: smoother.known, sample(squares[: smoother.known].shape, MOST_COLUMNS)]
    seen, winsorized = ~np.isnan(known), np.minimum(known, 2 * LARGE_SQUARE)
    constant = np.log(winsorized[seen].mean() + 1e-12) - _VARIANCE_GAIN - _CHANCE_GAIN * gap / seen.sum()
    losses: dict[tuple[float, float] | None, float] = {None: constant}
    for half_life in smoother.half_lives(SHORTEST_VARIANCE):
        forecasts = variances(known, smoother.head(), half_life, _SHRINKAGES, gap)
        for shrinkage, forecast in zip(_SHRINKAGES, forecasts, strict=True):
            # The Gaussian loss, up to a common scale, which the correlations' own diagonal will take up.
            losses[half_life, shrinkage] = np.log(forecast[seen]).mean() + np.log((winsorized / forecast)[seen].mean())
    best = min(losses, key=losses.__getitem__)
    if best is None:
        return None
    predicted, with_row = (level * variances(squares, smoother, best[0], [best[1]], lag)[0] for lag in (gap, 0))
    return Variances(predicted, with_row, best[0])
