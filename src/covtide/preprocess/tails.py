"""Weights for heavy-tailed rows, used only as far as they keep the covariance.

Where rows differ in nothing but their size, weighting the large ones down cuts the noise for free. Where the large
rows also point in other directions, as in a crash or a skewed column, it moves the target.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from covtide.compute.arrays import Array
from covtide.matrices.products import squared_norms
from covtide.moments.columns import blocks, quantiles, strips
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
from covtide.preprocess.components import components, variance_along
from covtide.preprocess.dependence import MeasuredSeries, lagged_correlations
from covtide.preprocess.outliers import TIED_SHARE

_STEIN_FACTOR = 1.5  # as for the James–Stein estimator, any factor up to 2 has less error than the unweighted rows
_LEAST_FREEDOM = 3.0  # the fewest whole degrees of freedom at which Student's t has a covariance
_SIGNIFICANT = 3.0  # standard errors beyond which a shared scale, or a skew, is taken as real
# The rest are empirical.
_MOST_MODE_CHANGE = 0.07  # of a dominant mode that nothing will restore: half of `targets.MODE_TOLERANCE`
_LEAST_SHARE = 0.1  # of full weighting; less is not worth its bias
_LEAST_RIDGE = 0.2  # of the mean variance, so that nearly exact relations do not dominate a distance
_STRONG, _FILLING_STEPS = 3.0, 3  # ridges above which a mode is filled in; a step leaves the missing share of its error
_LEAST_DISTANCE = 0.02  # of the median; a row of zeros would have an infinite log distance
_QUIET_DISTANCE = 0.7  # of the median; smaller rows (holidays) are mostly rounding, and get no more weight
_GAUSSIAN_MARGIN, _GAUSSIAN_ERRORS = 1.2, 6  # a factor and errors on var(log χ²), which only approximates that of d
_LEAST_EXCESS = 0.02  # variance of the log scale of a row; that of 100 degrees of freedom, which is as good as Gaussian
_NEARBY = 5  # rows on each side; a row is isolated if it is larger than all of them together
_LEAST_CAP, _CAP_SHARE = 40, 0.1  # no isolated row is capped below 40 median rows, or a tenth of all rows
# Lagged bias allowed, in units of 1/√(effective rows). It lies in a few persistent components, which dominate the
# entries but hardly affect the likelihood.
_ENTRYWISE_BIAS, _LIKELIHOOD_BIAS = 0.2, 0.7


@dataclass(frozen=True, eq=False)
class TailWeights:
    """The `factors` on the rows, the Student-t `freedom` behind them, and the `share` of full weighting that they do.

    `noise` is the mean square of what they take from the size of a row. The unweighted rows have `inflation` times the
    variance, which is 1 unless a single row would hold much of it.
    """

    factors: Array
    freedom: float
    share: float
    noise: float
    inflation: float


def _median(sizes: Array, weights: Array) -> float:
    """Return the weighted median, passing over gaps."""
    seen = ~np.isnan(sizes)
    below, above = np.quantile([sizes[seen], -sizes[seen]], 0.5, axis=1, weights=weights[seen], method="inverted_cdf")
    return float(below - above) / 2


def _ridge(moments: RowMoments) -> float:
    return float(moments.spectrum[0].sum() / moments.size * max(_LEAST_RIDGE, moments.size / moments.n_rows))


def _with_modes_filled(scores: Array, observed: Array, weights: Array) -> Array:
    """Return the rows with their strong modes continued into the gaps.

    A zero there would be an error in proportion to those modes, and rows that have much of them would seem far out.
    """
    rows = np.where(observed, scores, 0)
    moments = RowMoments(rows, weights)
    (values, vectors), ridge = moments.spectrum, _ridge(moments)
    strong = values > _STRONG * ridge
    modes = vectors[:, strong] * np.sqrt(values[strong] / (values[strong] + ridge))
    for _ in range(_FILLING_STEPS):
        for part in strips(rows.shape):
            np.copyto(rows[part], rows[part] @ modes @ modes.T, where=~observed[part])
    return rows


def _distances(scores: Array, observed: Array, weights: Array) -> tuple[Array, float, Array]:
    """Return each row's squared distance from the others, under a ridge; its degrees of freedom, were the rows
    Gaussian; and the rows in the coordinates in which that distance is a length. `scores` has no gaps."""
    moments = RowMoments(scores, weights)
    (values, vectors), ridge = moments.spectrum, _ridge(moments)
    whitened = moments.times(vectors / np.sqrt(values + ridge))
    whitened /= np.sqrt(moments.weights)[:, None]
    distances = np.einsum("ij,ij->i", whitened, whitened)
    distances /= 1 - moments.weights * distances  # as if the row had been left out
    shares = values / (values + ridge)
    # What each variable adds to a distance where it is observed. A rarely seen one has had its variance diluted.
    parts = np.square(vectors) @ shares
    expected = np.einsum("tj,j->t", observed, parts / np.maximum(observed.mean(axis=0), 1e-9)) / parts.sum()
    distances = np.where(expected > 0, distances / np.maximum(expected, 1e-9), np.nan)
    coverage = observed.mean(axis=1)
    freedom = shares.sum() ** 2 / (shares @ shares) / np.mean(1 / coverage[coverage > 0])
    return distances, float(freedom), whitened


def _capped(distances: Array, series: Series) -> Array:
    """Return the distances with up to two isolated rows capped, if each is far beyond all the rows near it.

    Such a row would set the size of the whole estimate. The cap grows with n, and so leaves no bias.
    """
    nearby = np.convolve(distances, np.r_[np.ones(_NEARBY), 0, np.ones(_NEARBY)], "same")
    least = max(_LEAST_CAP, _CAP_SHARE * series.n_rows, np.sort(distances)[-3])
    return np.minimum(distances, np.maximum(nearby, least))


def _leading_change(rows: Array, squares: Array, series: Series) -> float:
    """Return the relative change that the weights `squares` make to a dominant mode of the correlations."""
    raw, weighted = (RowMoments(each, series.weights) for each in (rows, rows * np.sqrt(squares)[:, None]))
    found = components(weighted)
    if not found.is_dominant():
        return 0.0
    return float(abs(found.values[0] / variance_along(raw, found.vectors[:, :1])[0] - 1))


def _lagged_bias(rows: Array, squares: Array, distances: Array, series: Series) -> float:
    """Return the relative bias in the variances, since a row's weight also scales what it inherits from the last."""
    inherited = np.average(lagged_correlations(rows) ** 2, weights=squared_norms(rows.T))
    return float(inherited * (series.weights @ (squares * np.roll(distances, 1)) / (series.weights @ distances) - 1))


def _noise_share(rows: Array, squares: Array, series: Series) -> float:
    """Return the share of the change that the weights `squares` make to the moments of `rows` which is noise removed.

    The rest is bias. Going about this share of the way gives the least squared error, and it falls to zero as n grows.
    """
    weights, factors = series.weights / series.weights.sum(), np.sqrt(squares)
    mean, parts = weights @ rows, strips(rows.shape)
    lengths = np.concatenate([squared_norms(rows[part] - mean) for part in parts])
    squares = squares * (weights @ lengths) / (weights @ (squares * lengths))
    changes, shift = weights * (squares - 1), weights * factors @ rows - weights @ factors * mean
    difference = -np.outer(shift, shift)
    for part in parts:
        centred = rows[part] - mean
        difference += (centred.T * changes[part]) @ centred
    noise = series.variance_inflation * np.square(changes * lengths).sum()
    return float(min(1.0, _STEIN_FACTOR * noise / max(np.vdot(difference, difference), 1e-300)))


def _differ_only_in_size(rows: Array, squares: Array, series: Series) -> bool:
    """Whether the columns are large together, and the large rows are no more often positive than negative.

    Otherwise a row's weight depends on single cells or on their signs, which makes independent columns correlate.
    """
    n, p = rows.shape
    if p < 2:
        return False
    sizes = (stats.rankdata(abs(half).sum(axis=1)) for half in np.array_split(rows, 2, axis=1))
    if not np.corrcoef(*sizes)[0, 1] > _SIGNIFICANT * np.sqrt(series.variance_inflation / n):
        return False
    shifts = rows - rows.mean(axis=0)
    shifts *= (squares - squares.mean())[:, None]
    scores = shifts.sum(axis=0) ** 2 / np.maximum(squared_norms(shifts.T), 1e-300)
    return bool(scores.mean() < series.variance_inflation * (1 + _SIGNIFICANT * np.sqrt(2 / p)))


def heavy_tails(
    measured: MeasuredSeries, entrywise: bool = False, keep_mode: bool = False, testing: bool = False
) -> TailWeights | None:
    """Return the factors that make Student-t rows nearly Gaussian at the same covariance.

    None means that the rows are no more unequal in size than Gaussian ones, or that weights would bias the result:
    its entries if `entrywise`, and otherwise its likelihood. `keep_mode` holds a dominant mode near the sample's.
    For `testing`, the rows must differ in nothing but their size.
    """
    series, all_scores, n = measured.series, measured.scores, measured.series.n_rows
    # In a column of rare events, the large rows carry all the variance.
    medians = np.concatenate([quantiles(all_scores[:, part], 0.5)[0] for part in blocks(all_scores.shape)])
    tied = (all_scores == medians).sum(axis=0) > TIED_SHARE * np.isfinite(all_scores).sum(axis=0)
    if tied.all():
        return None
    scores, weights = all_scores[:, ~tied] if tied.any() else all_scores, np.ones(len(all_scores))
    if not (observed := ~np.isnan(scores)).all():
        scores = _with_modes_filled(scores, observed, series.weights)
    for _ in range(2):
        whitened = None  # frees that of the first pass
        distances, freedom, whitened = _distances(scores, observed, series.weights * weights)
        typical = _median(distances, series.weights)
        if not typical > 0:
            return None
        distances = np.nan_to_num(distances / typical, nan=1.0)
        # The variance of a log distance is that of a chi-square plus that of the row's own scale.
        gaussian = special.polygamma(1, freedom / 2)
        spread = np.cov(np.log(np.maximum(distances, _LEAST_DISTANCE)), aweights=series.weights, bias=True)
        margin = _GAUSSIAN_MARGIN + _GAUSSIAN_ERRORS * np.sqrt(series.variance_inflation / n)
        excess = float(spread) - gaussian * margin
        if excess < _LEAST_EXCESS:
            return None
        half = optimize.brentq(lambda x, target: special.polygamma(1, x) - target, 1e-3, 1e3, args=(excess,))
        df = max(_LEAST_FREEDOM, 2 * half)
        weights = (df + freedom) / (df + freedom * np.maximum(distances, _QUIET_DISTANCE))

    # From a scatter matrix back to the covariance.
    total = series.weights @ distances
    capped = series.weights @ _capped(distances, series) if df > _LEAST_FREEDOM else total  # else extremes are usual
    squares = weights * capped / (series.weights @ (weights * distances))
    filled = np.nan_to_num(all_scores) if series.gappy else all_scores
    assert whitened is not None
    compared = filled if entrywise else np.c_[whitened, filled[:, tied]] if tied.any() else whitened
    share = _noise_share(compared, squares, series)
    if not series.independent:
        allowed = (_ENTRYWISE_BIAS if entrywise else _LIKELIHOOD_BIAS) * np.sqrt(series.variance_inflation / n)
        share = min(share, allowed / max(_lagged_bias(whitened, squares, distances, series), allowed))
    del whitened, compared
    if testing and not (_differ_only_in_size(filled, squares, series) and _noise_share(filled, squares, series) == 1):
        return None
    if keep_mode:
        share = min(share, _MOST_MODE_CHANGE / max(_leading_change(filled, squares, series), _MOST_MODE_CHANGE))
    if share < _LEAST_SHARE:
        return None
    noise = np.average(np.square(share * (1 / squares - 1)), weights=series.weights)
    inflation = total / (total + share * (capped - total))
    return TailWeights(np.sqrt(1 + share * (squares - 1)), float(df), share, float(noise), float(inflation))
