"""Bayesian regression of a series seen in few rows on those seen in many.

The prior says that the series is like the others: its loadings on their principal components have the mean and
spread of theirs. Its neighbours in the order of the columns, and single other series, are added to the predictors
for as long as the evidence grows. The result is averaged over those models, and over a grid of the series' scale, its
residual share, and how far it follows the prior.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from covtide.compute.arrays import Array
from covtide.moments.base import Moments

# Each grid, and the prior probability of its points. The priors are empirical.
_FOLLOWS, _FOLLOWS_ODDS = np.array([1, 0.5, 0, -0.5, -1]), np.array([0.75, 0.1, 0.1, 0.03, 0.02])  # the mean loadings
_SPREADS, _SPREADS_ODDS = np.array([0.01, 1, 4]), np.array([0.2, 0.6, 0.2])  # times the variance of the loadings
_RESIDUALS = np.geomspace(1e-4, 1.5, 18)  # shares of the variance
_SCALE_POINTS = np.linspace(-1, 1, 31)  # about the observed log deviation, times the reach below
_NARROWEST_SCALE, _WIDEST_SCALE, _SCALE_REACH = 0.5, 1.5, 4  # its bounds, and its size times √(degrees of freedom)
_SLOPE_VARIANCE = 0.3  # of the prior for a single series, in z-scores
_FEWEST_COMPONENTS, _MOST_COMPONENTS, _MOST_SINGLES = 10, 25, 8  # predictors; each model costs their number cubed
_NEIGHBOUR_ODDS = 2.0  # log units; where the others follow their neighbours, this series is expected to
_SKIP_MARGIN = 2.0  # log units; a model expected to fall this far behind would get little weight, and is not tried
_SIGNIFICANT = 4.0  # standard errors, for one mean slope among those of all offsets
_LEAST_SIGNAL = 0.1  # the share of a loading that predicts, so that enough rows can find it on any component


@dataclass(frozen=True, eq=False)
class Population:
    """What the better observed series say about one more.

    `weights` turn their z-scores into component scores of unit variance, on which their loadings have a `mean` and a
    `spread`. `residual` is the typical share left unexplained. `by_offset` holds the usual slope of a series on the
    one so many columns away: zero, unless the order of the columns means something.
    """

    weights: Array
    mean: Array
    spread: Array
    residual: float
    by_offset: Array

    @classmethod
    def of(cls, moments: Moments, places: Array, size: int) -> "Population":
        """Describe standardised moments whose variables are the columns `places` of `size`."""
        values, vectors = moments.spectrum
        noise = np.median(values)
        ridge = noise * moments.size / moments.n_effective
        precision = np.eye(moments.size) - (vectors * (values / (values + ridge))) @ vectors.T
        values, vectors = values[:_MOST_COMPONENTS], vectors[:, :_MOST_COMPONENTS]
        # A series that helped to make a component loads on it by chance too, and a new series does not.
        loadings = vectors * np.sqrt(values) * np.maximum(1 - noise / values, _LEAST_SIGNAL)
        # Few series say little about the next one, so their mean counts as that of one series more, which is zero.
        mean = loadings.sum(axis=0) / (len(vectors) + 1)
        spread = np.sqrt((np.square(loadings - mean).sum(axis=0) + values / len(vectors)) / (len(vectors) + 1))
        residual = max(1 - np.median(np.square(loadings).sum(axis=1)), _RESIDUALS.min())
        return cls(vectors / np.sqrt(values), mean, spread, float(residual), _by_offset(precision, places, size))


def _by_offset(precision: Array, places: Array, size: int) -> Array:
    """Return the mean regression slope at each distance between columns, or zero where it could be chance."""
    left, right = np.triu_indices(len(places), 1)
    if not len(left):
        return np.zeros(size)
    diagonal = precision.diagonal()
    slopes = -precision[left, right] / np.sqrt(diagonal[left] * diagonal[right])
    offsets = abs(places[left] - places[right])
    counts = np.maximum(np.bincount(offsets, minlength=size), 1)
    means = np.bincount(offsets, slopes - slopes.mean(), size) / counts
    return np.where(np.abs(means) * np.sqrt(counts) > _SIGNIFICANT * slopes.std(), means, 0)


@dataclass(frozen=True, eq=False)
class Posterior:
    """Mean `slopes` on the features, the `variance` of a new row about its prediction, and the log `evidence`.

    `whitener` is W with I − XWWᵀXᵀ proportional to the inverse covariance of the response, at the likeliest point.
    """

    slopes: Array
    variance: float
    evidence: float
    whitener: Array


class _Model(NamedTuple):
    """Features that are `weights` of the predictors, with their `products` with those over all rows.

    The prior slopes are N(follow × `mean`, spread²), with one row of `spreads` for each point of that grid.
    """

    weights: Array
    products: Array
    features: Array
    mean: Array
    spreads: Array


def _posterior(model: _Model, response: Array, freedom: float, residual: float) -> Posterior:
    """Average response = scale × (features @ slopes + noise) over the grid (spread, residual, follow, scale)."""
    features, mean, spreads, covariance = model.features, model.mean, model.spreads, model.weights.T @ model.products
    gram, pair = features.T @ features, np.c_[response, features @ mean]
    strengths, basis = np.linalg.eigh(spreads[:, :, None] * gram * spreads[:, None])
    strengths, basis = np.maximum(strengths, 0)[:, None], basis * spreads[:, :, None]
    along = basis.mT @ (features.T @ pair)
    gains = 1 / (strengths + _RESIDUALS[:, None])
    squares = (pair.T @ pair - np.einsum("ark,aki,akj->arij", gains, along, along)) / _RESIDUALS[:, None, None]

    # With no rows, the scale is that which the caller gave.
    reach = min(_WIDEST_SCALE, max(_NARROWEST_SCALE, _SCALE_REACH / np.sqrt(freedom))) if freedom else 0.0
    scales, follows = np.exp(reach * _SCALE_POINTS), _FOLLOWS[:, None]
    own, cross, prior = (squares[:, :, i, j, None, None] for i, j in ((0, 0), (0, 1), (1, 1)))
    logs = (cross * follows - own / (2 * scales)) / scales - prior * follows**2 / 2 - freedom * np.log(scales)
    volumes = freedom * np.log(_RESIDUALS) + np.log1p(strengths / _RESIDUALS[:, None]).sum(axis=2)
    odds = _SPREADS_ODDS[:, None] / (1 + np.square(2 * np.log(_RESIDUALS / residual)))  # Cauchy, in log units
    logs += (np.log(odds) - volumes / 2)[:, :, None, None] + np.log(_FOLLOWS_ODDS)[:, None]
    posterior = np.exp(logs - logs.max())
    evidence = logs.max() + np.log(posterior.sum())
    posterior /= posterior.sum()

    # At each (spread, residual), the slopes are `fitted` + scale × follow × `left`.
    share, first, second, noise = (
        np.tensordot(posterior, np.broadcast_to(value, posterior.shape[2:]))
        for value in (1.0, scales * follows, (scales * follows) ** 2, scales**2)
    )
    fitted, taken = ((gains * along[:, None, :, i]) @ basis.mT for i in (0, 1))
    left = mean - taken
    slopes = np.tensordot(share, fitted) + np.tensordot(first, left)
    explained = share * np.vecdot(fitted @ covariance, fitted)
    explained += np.vecdot(left @ covariance, 2 * first[..., None] * fitted + second[..., None] * left)
    uncertain = np.vecdot(gains, np.vecdot(basis.mT, basis.mT @ covariance)[:, None])
    unexplained = np.sum(noise * _RESIDUALS * (1 + np.maximum(uncertain, 0)))
    variance = unexplained + max(0.0, explained.sum() - slopes @ covariance @ slopes)
    spread, level = np.unravel_index(share.argmax(), share.shape)
    return Posterior(slopes, float(variance), float(evidence), basis[spread] * np.sqrt(gains[spread, level]))


def regress(
    predictors: Array, response: Array, freedom: float, correlations: Array, population: Population, offsets: Array
) -> tuple[Array, float]:
    """Return the slopes of a response on the predictors, and the variance of a new row about that prediction.

    Both are z-scores, centred and weighted so that their sums of squares have `freedom` degrees of freedom. The
    `population` describes the first predictors, and `correlations` is that of them all over all rows. Each lies
    `offsets` columns from the response.
    """
    size, (known, count) = predictors.shape[1], population.weights.shape
    count = min(count, max(_FEWEST_COMPONENTS, int(freedom)))  # few rows could not move the slopes on more
    weights = np.zeros((size, count))
    weights[:known] = population.weights[:, :count]
    mean, spreads = population.mean[:count], np.outer(np.sqrt(_SPREADS), population.spread[:count])
    model = _Model(np.zeros((size, 0)), np.zeros((size, 0)), np.zeros((len(response), 0)), np.zeros(0), spreads[:, :0])

    def widened(model: _Model, weights: Array, mean: Array | float, spreads: Array) -> _Model:
        parts = weights, correlations @ weights, predictors @ weights, mean, spreads
        return _Model(*(np.hstack(pair) for pair in zip(model, parts, strict=True)))

    model, one = widened(model, weights, mean, spreads), np.full((len(_SPREADS), 1), _SLOPE_VARIANCE**0.5)
    best, odds = _posterior(model, response, freedom, population.residual), 0.0
    tried = [(best.evidence, model.weights @ best.slopes, best.variance)]

    def try_model(wider: _Model, change: float) -> bool:
        """Try a model whose log prior odds differ by `change`, and go on from it if it is the likeliest so far."""
        nonlocal model, best, odds
        trial = _posterior(wider, response, freedom, population.residual)
        tried.append((trial.evidence + odds + change, wider.weights @ trial.slopes, trial.variance))
        if better := trial.evidence + change > best.evidence:
            model, best, odds = wider, trial, odds + change
        return better

    if (near := population.by_offset[offsets, None]).any():
        # The neighbours carry much of what the components do, so the prior mean moves from those to them.
        try_model(widened(model._replace(mean=0 * model.mean), near, 1.0, one), _NEIGHBOUR_ODDS)
    lengths, unused = np.square(predictors).sum(axis=0), np.ones(size, dtype=bool)
    penalty = np.log(size + 1)  # of having picked one series among so many
    for _ in range(min(_MOST_SINGLES, size, int(freedom) - 1)):
        overlaps = best.whitener.T @ model.features.T @ predictors
        errors = response - model.features @ best.slopes
        scores = (errors @ predictors) ** 2 / np.maximum(lengths - np.square(overlaps).sum(axis=0), 1e-12)
        single = int(np.argmax(scores * unused))
        unused[single] = False
        explained = min(scores[single] / max(errors @ errors, 1e-300), 1 - 1e-12)
        expected = -(freedom * np.log1p(-explained) + np.log1p(freedom * _SLOPE_VARIANCE)) / 2
        if expected < penalty - _SKIP_MARGIN or not try_model(
            widened(model, np.eye(size, 1, -single), 0.0, one), -penalty
        ):
            break

    logs, slopes, variances = map(np.array, zip(*tried, strict=True))
    posterior = special.softmax(logs)
    apart = slopes - posterior @ slopes
    return posterior @ slopes, float(posterior @ (variances + np.maximum(np.vecdot(apart @ correlations, apart), 0)))
