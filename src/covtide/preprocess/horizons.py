"""Forecasts of each column's mean variance over several later rows.

A variance is a factor common to all columns, which moves fast, times the column's own. Each of the two is a weighted
mean of a recent and a long-run average. The further ahead, the less weight the recent one earns.
"""

from dataclasses import dataclass

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.columns import mean_observed, sample
from covtide.preprocess.levels import LARGE_SQUARE, MOST_COLUMNS, SHORTEST_VARIANCE, Smoother

# The weights tried for the recent average. Below 1, a run of zeros cannot seem riskless. A column's own variance also
# scales its covariances, where noise spoils hedges; a lasting change in it is left to the window.
_COMMON_WEIGHTS, _OWN_WEIGHTS = (0.25, 0.5, 0.75, 0.95), (0.25, 0.5)
_PRIOR_ROWS = 5  # that the overall level counts for in the long-run average, which steadies its first values
_UNSCORED = 0.2  # the share of the rows at the start, where the two averages still hold the same rows
_CHANCE_GAIN = 2  # in log loss, over the independent values, that the best of the grid may show by chance


@dataclass(frozen=True)
class _Blend:
    """The `weight` of an exponential average of squares, against their average over all earlier rows."""

    half_life: float = np.inf
    weight: float = 0.0

    def __call__(self, squares: Array, smoother: Smoother, gap: int) -> Array:
        slow = _long_run(squares, smoother, gap)
        return self.of(slow, _recent(squares, smoother, self.half_life, gap, slow))

    def of(self, slow: Array, recent: Array) -> Array:
        return slow + self.weight * (recent - slow)


def _long_run(squares: Array, smoother: Smoother, gap: int) -> Array:
    return smoother(squares, np.inf, gap, np.ones(1), _PRIOR_ROWS)


def _recent(squares: Array, smoother: Smoother, half_life: float, gap: int, slow: Array) -> Array:
    return smoother(squares, half_life, gap, slow, 1.0)


def _mean_ahead(values: Array, segments: Array, horizon: int) -> Array:
    """Return the mean of the observed cells in `horizon` rows from each, or to the end of its segment."""
    stops = np.minimum(np.arange(len(values)) + horizon, np.searchsorted(segments, segments, "right"))
    totals = (np.cumsum(np.pad(each, ((1, 0), (0, 0))), axis=0) for each in (np.nan_to_num(values), ~np.isnan(values)))
    sums, counts = (each[stops] - each[:-1] for each in totals)
    return sums / np.maximum(counts, 1)


def _best_blend(squares: Array, smoother: Smoother, gap: int, horizon: int, weights: tuple[float, ...]) -> _Blend:
    """Return the blend with the least Gaussian loss on the next `horizon` of the known rows, up to a common scale."""
    head, known = smoother.head(), squares[: smoother.known]
    known = known[:, sample(known.shape, MOST_COLUMNS)]
    scored = ~np.isnan(known)
    scored[: int(_UNSCORED * len(known))] = False
    if not scored.any():
        return _Blend()
    slow, ahead = _long_run(known, head, gap), _mean_ahead(known, head.segments, horizon)[scored]

    def loss(forecast: Array) -> float:
        return float(np.log(forecast[scored]).mean() + np.log((ahead / forecast[scored]).mean() + 1e-12))

    losses = {_Blend(): loss(slow) - _CHANCE_GAIN * gap / scored.sum()}
    for half_life in smoother.half_lives(SHORTEST_VARIANCE):
        recent = _recent(known, head, half_life, gap, slow)
        losses |= {(blend := _Blend(half_life, weight)): loss(blend.of(slow, recent)) for weight in weights}
    return min(losses, key=losses.__getitem__)


def scales_ahead(values: Array, smoother: Smoother, gap: int, horizon: int) -> tuple[Array, Array, dict[str, float]]:
    """Return standard deviations for each cell: as predicted from earlier rows, and for the `horizon` rows after it.

    The last result names the half-lives. The smoother must be causal.
    """
    level = smoother.level(values**2)
    squares = values**2 / level
    energy = np.where(np.isnan(squares).all(axis=1), np.nan, mean_observed(squares, 1))[:, None]
    near, far = (_best_blend(energy, smoother, gap, rows, _COMMON_WEIGHTS) for rows in (1, horizon))
    common = near(energy, smoother, gap)
    relative = squares / common
    # A lone large square says little about its neighbours.
    relative = np.minimum(relative, 2 * LARGE_SQUARE * _long_run(relative, smoother, gap))
    own = _best_blend(relative, smoother, gap, horizon, _OWN_WEIGHTS)
    predicted = level * common * own(relative, smoother, gap)
    ahead = level * far(energy, smoother, 0) * own(relative, smoother, 0)
    blends = {"variance_half_life": own, "common_variance_half_life": far}
    return np.sqrt(predicted), np.sqrt(ahead), {name: each.half_life for name, each in blends.items() if each.weight}
