"""Moments for series with a short history.

A regulariser is tuned to the rows that most series have. On a series seen in far fewer, it either overfits or, inside
EM, shrinks again at every step. So such a series gets its moments from a regression on the better observed ones.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.families.shrinkage import NonlinearShrinkage
from covtide.fitting.regression import Population, regress
from covtide.matrices.conditioning import Conditional, Gaps
from covtide.moments.base import GivenMoments, Moments
from covtide.moments.columns import blocks
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
from covtide.selection.folds import Fold

_SHORT_SHARE = 0.5  # of the longest history; with more, EM converges in a few steps
_AMPLE_ROWS, _AMPLE_PER_VARIABLE = 200, 4  # with this many independent rows, pairwise moments cannot overfit much
_GROWTH = 1.25  # the components are found again when the predictors have grown by this factor
_FEWEST_ROWS = 3  # two rows give one difference, which tells nothing but a rough scale
_BLEND_RATE = 3  # the regression replaces pairwise moments fully from a third of the way down to no rows


@dataclass(frozen=True, eq=False)
class Regressions:
    """The regression of each short series on all that are better observed, in the units of the data.

    `columns` has the shortest first. `shortfall` runs from 0, for a history just long enough, to 1 for none.
    """

    columns: Array
    slopes: Array
    variances: Array
    shortfall: Array

    def imposed_on(self, precision: Array) -> Array:
        """Return a precision matrix whose regressions for these series are drawn towards these, by their shortfall."""
        own = np.arange(len(self.columns)), self.columns
        scale = np.sqrt(precision.diagonal()[self.columns])
        block = precision[np.ix_(self.columns, self.columns)] / np.outer(scale, scale)
        # Row j is (1, −slopes) over the residual deviation, so these rows share all that concerns the short series.
        rows = linalg.solve_triangular(np.linalg.cholesky(block), precision[self.columns] / scale[:, None], lower=True)
        share, held = self.shortfall, -self.slopes
        held[own] = 1
        variances = share * self.variances + (1 - share) / rows[own] ** 2
        mixed = (share[:, None] * held + ((1 - share) / rows[own])[:, None] * rows) / np.sqrt(variances)[:, None]
        return precision - rows.T @ rows + mixed.T @ mixed


class RegressedMoments(GivenMoments):
    """Moments in which short histories follow their `regressions`."""

    def __init__(
        self, values: Array, location: Array, like: Moments, regressions: Regressions, indefinite: bool = False
    ) -> None:
        super().__init__(values, location, like.n_rows, like.variance_inflation, indefinite)
        self.regressions = regressions


def _counts(pairwise: RowMoments) -> Array:
    """Return the number of equally weighted rows that the history of each series is worth."""
    powers = np.array([pairwise.weights, pairwise.weights**2])
    sums, squares = np.hstack([powers @ ~np.isnan(pairwise.deviations(part)) for part in blocks(pairwise.values.shape)])
    return sums**2 / np.maximum(squares, 1e-300)


def _filled(scores: Array, moments: Moments) -> Array:
    """Return z-scores with each gap at its conditional mean, since noise in a predictor would bias the slopes."""
    missing = np.isnan(scores)
    if not missing.any():
        return scores
    precision = NonlinearShrinkage(value=1.0).estimate(moments).matrix.dense("precision")
    return Conditional(Gaps(missing), precision).mean(scores)


def _extended(
    known: Moments, scores: Array, weights: Array, counts: Array, places: Array, centered: bool
) -> tuple[Array, Array, Array, Array]:
    """Extend the `known` correlations of the first z-scores by regressing each further one on all before it.

    Return the covariance of them all, and the slopes, residual variance and mean of each. Gaps are filled on the way.
    """
    long, size = known.size, len(counts)
    values, slopes, variances, means = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size), np.zeros(size)
    values[:long, :long] = known.dense
    population = Population.of(known, places[:long], size)
    for j in range(long, size):
        if j > _GROWTH * len(population.weights):
            known = GivenMoments(values[:j, :j], np.zeros(j), known.n_rows, known.variance_inflation)
            population = Population.of(known, places[:j], size)
        rows = ~np.isnan(scores[:, j])
        window, shares = scores[rows, : j + 1], weights[rows] / max(weights[rows].sum(), 1e-300)
        center = np.zeros(j + 1) if centered else shares @ window
        free = max(counts[j] - (not centered), 1e-9)
        freedom = max(free / known.variance_inflation, min(free, _FEWEST_ROWS)) * bool(rows.any())
        window = (window - center) * np.sqrt(shares * freedom * counts[j] / free)[:, None]
        offsets = np.abs(places[:j] - places[j])
        slope, variances[j] = regress(window[:, :j], window[:, j], freedom, values[:j, :j], population, offsets)
        slopes[j, :j], means[j] = slope, center[j] - slope @ center[:j]
        values[j, :j] = values[:j, j] = values[:j, :j] @ slope
        values[j, j] = slope @ values[j, :j] + variances[j]
        scores[:, j] = np.where(rows, scores[:, j] - means[j], scores[:, :j] @ slope)
    return values, slopes, variances, means


def with_short_histories(pairwise: Moments, centered: bool, whole: Moments | None = None) -> Moments:
    """Return pairwise moments with those of short histories taken from regressions; the same object if there is none.

    For a part of the rows, the moments of the `whole` give the mean and scale of a series that the part hardly sees.
    """
    if not (isinstance(pairwise, RowMoments) and pairwise.indefinite and pairwise.size <= cutoffs.MOST_REPAIRED):
        return pairwise
    counts = _counts(pairwise)
    enough = min(
        _SHORT_SHARE * counts.max(), pairwise.variance_inflation * (_AMPLE_ROWS + _AMPLE_PER_VARIABLE * pairwise.size)
    )
    if counts.min() >= enough:
        return pairwise

    # From here on the columns are z-scores, with the best observed first.
    order, long = np.argsort(-counts, kind="stable"), np.count_nonzero(counts >= enough)
    counts, fallback = counts[order], whole or pairwise
    shortfall = np.maximum(1 - counts / enough, 0)
    unseen = (counts.round() < _FEWEST_ROWS) & (shortfall > 0) & (whole is not None)
    scale = np.where(unseen, fallback.scale[order], pairwise.scale[order])
    scores = np.where(unseen, np.nan, pairwise.deviations()[:, order] / scale)
    before = pairwise.dense[np.ix_(order, order)] / np.outer(scale, scale)
    gappy, needed = bool(np.isnan(scores[:, :long]).any()), ~np.isnan(scores[:, long:]).all(axis=1)
    known = GivenMoments(before[:long, :long], np.zeros(long), pairwise.n_rows, pairwise.variance_inflation)
    definite, scores = known.definite if gappy else known, scores[needed]
    scores[:, :long] = _filled(scores[:, :long], definite)
    after, slopes, variances, means = _extended(definite, scores, pairwise.weights[needed], counts, order, centered)

    weight = np.minimum(_BLEND_RATE * shortfall, 1)
    values = (before + np.maximum.outer(weight, weight) * (after - before)) * np.outer(scale, scale)
    location = np.where(unseen, fallback.location[order], pairwise.location[order] + weight * means * scale)
    back, short = np.argsort(order), np.arange(long, pairwise.size)[::-1]
    slopes = (slopes[short] * scale[short, None] / scale)[:, back]
    regressions = Regressions(order[short], slopes, (variances * scale**2)[short], shortfall[short])
    indefinite = gappy or bool((weight[long:] < 1).any())
    return RegressedMoments(values[np.ix_(back, back)], location[back], pairwise, regressions, indefinite)


def fold_with_short_histories(fold: Fold, series: Series, test_weights: Array, whole: Moments) -> Fold:
    """Return a fold whose training moments are treated likewise, with the held-out rows centred to match."""
    train = with_short_histories(fold.train, series.centered, whole)
    if train is fold.train:
        return fold
    return replace(fold, train=train, test=series.moments(test_weights, location=train.location))
