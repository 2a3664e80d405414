"""Testing whether the covariance is constant, and finding where it jumps.

Products of the rows are summed over blocks of time. A contrast between blocks has a squared length whose terms from
distinct, non-adjacent blocks have mean zero if nothing changes. Flipping the sign of each block at random gives its
distribution, whatever the tails, the gaps and the dependence within a block.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from covtide.compute.arrays import Array
from covtide.moments.columns import mean_observed, read, sample
from covtide.moments.series import Series
from covtide.preprocess.dependence import lagged_correlations, measured
from covtide.preprocess.levels import Smoother, moving_mean
from covtide.preprocess.outliers import find_outliers
from covtide.preprocess.preparation import prepare

FEWEST_ROWS = 24
_MOST_COLUMNS, _MOST_BLOCKS, _FLIPS = 400, 48, 1999
_ABRUPT = 2.0  # by how much, as a chi-square, a step must beat every slow ramp


@dataclass(frozen=True, eq=False)
class Changes:
    """The test of the whole series, and the first row after each jump."""

    p_value: float
    statistic: float
    rows: Array


@dataclass(frozen=True, eq=False)
class _Scores:
    """Rows made nearly white, uncorrelated and bounded, by steps that are the same at all times."""

    values: Array  # zero in the gaps
    observed: Array
    leading: Array  # the direction of greatest variance
    reach: int


def _standardized(values: Array) -> Array:
    return values / np.sqrt(np.maximum(mean_observed(values**2), np.finfo(float).tiny))


def _scores(series: Series) -> _Scores:
    n = series.shape[0]
    probe, smoother = series.probe(), Smoother(np.ones(n), series.runs, False, n)
    probe = probe[:, sample((1, probe.shape[1]), _MOST_COLUMNS)]
    # A test only scores the rows, so it may drop the rare large cells that an estimate must keep.
    values = read(find_outliers(replace(series, values=probe), eager=True).removed_from(probe))
    if not series.centered:
        values = values - moving_mean(values, smoother)[0]
    series = replace(series, values=_standardized(values), weights=np.ones(n))
    series = prepare(series, True, False).series
    values = _standardized(read(series.values))
    observed = ~np.isnan(values)
    values = np.where(observed, values, 0)
    variances, vectors = np.linalg.eigh(values.T @ values / n)
    if not observed.all():  # mixing the columns would turn the pattern of gaps into a change
        return _Scores(np.clip(values, -3, 3), observed, vectors[:, -1], series.reach)

    components = values @ vectors
    if not series.independent:  # some components may be more persistent than the rest
        earlier = np.roll(components, 1, axis=0) * (series.lags() > 0)[:, None]
        slopes = lagged_correlations(np.insert(components, np.flatnonzero(series.lags() == 0), np.nan, axis=0))
        components -= earlier * np.where(np.abs(slopes) > 4 / np.sqrt(n), slopes, 0)
    values = components / np.sqrt(components.var(axis=0) + max(0.05, len(variances) / n)) @ vectors.T
    lengths = (values**2).sum(axis=1)
    values /= np.sqrt(np.median(lengths[lengths > 0]) + lengths)[:, None]
    values = np.clip(_standardized(values), -4, 4)
    return _Scores(values, observed, vectors[:, -1], measured(replace(series, values=values)).reach)


def _contrasts(count: int) -> Array:
    """Return contrasts between blocks: first each single split, then stretches against the rest, then waves."""
    block = np.arange(count)
    splits = [block >= first for first in range(3, count - 2)]
    lengths = [length for length in (count // 2, count // 4, count // 8) if length >= 4]
    stretches = [(block >= a) & (block < a + k) for k in lengths for a in range(k // 2, count - k, k // 2)]
    waves = [np.cos(np.pi * k * (block + 0.5) / count) for k in range(1, count // 4)]
    contrasts = np.array([*splits, *stretches, *waves], dtype=float)
    return contrasts - contrasts.mean(axis=1, keepdims=True)


class _Stretch:
    """The test on some consecutive rows."""

    def __init__(self, scores: _Scores, start: int, stop: int) -> None:
        n, p = stop - start, scores.values.shape[1]
        self.start, self.values, self.observed = start, scores.values[start:stop], scores.observed[start:stop]
        count = int(np.clip(n / max(np.sqrt(n) / 2, 4 * scores.reach), 12, _MOST_BLOCKS))
        self.blocks = [slice(*ends) for ends in pairwise(np.linspace(0, n, count + 1).astype(int))]
        masks = self.observed.astype(float) if not self.observed.all() else np.ones((n, 1))
        products, counts = (np.array([rows[b].T @ rows[b] for b in self.blocks]) for rows in (self.values, masks))
        totals = counts.sum(axis=0)
        self.means = products.sum(axis=0) / np.maximum(totals, 1)
        products -= counts * self.means
        self.products = products

        # A change may lie in any entries, in the variances, in their sum, or along the leading component.
        direction = np.outer(scores.leading, scores.leading)
        self.views: list[Callable[[Array], Array]] = [
            lambda matrix: matrix,
            lambda matrix: np.diag(matrix.diagonal()),
            lambda matrix: np.eye(p) * matrix.trace(),
            lambda matrix: direction * np.vdot(direction, matrix),
        ]
        shares = counts / np.sqrt(np.maximum(totals**2 - (counts**2).sum(axis=0), 1))
        own_shares = np.einsum("bjj->bj", shares)
        variances = np.einsum("bjj->bj", products)
        pooled = own_shares.mean(axis=1, keepdims=True)
        self.grams = [
            _gram(products.reshape(count, -1), shares.reshape(count, -1)),
            _gram(variances, own_shares),
            _gram(variances.sum(axis=1, keepdims=True), pooled),
            _gram(products.reshape(count, -1) @ direction.reshape(-1, 1), pooled),
        ]
        self.contrasts = _contrasts(count)

    def _terms(self, gram: Array) -> Array:
        """Return what each pair of blocks (last axis) adds to each contrast's squared length, in standard errors."""
        first, second = np.triu_indices(len(gram), 2)
        weights, values = self.contrasts[:, first] * self.contrasts[:, second], gram[first, second]
        terms = weights * values
        # Dividing by the terms' own size rejects too seldom in simulations, and by their mean size too often.
        own, mean = np.linalg.norm(terms, axis=1), np.linalg.norm(weights, axis=1) * np.sqrt(np.mean(values**2))
        return (terms / np.maximum(np.sqrt(own * mean), 1e-300)[:, None]).astype(np.float32)

    def test(self) -> tuple[float, float]:
        """Return the p-value, and the largest standardised contrast."""
        largest = np.array([(self._terms(gram) @ _pair_signs(len(gram))).max(axis=0) for gram in self.grams])
        middle, high = np.quantile(largest, [0.5, 0.95], axis=1, keepdims=True)
        combined = ((largest - middle) / np.maximum(high - middle, 1e-9)).max(axis=0)
        return float(np.mean(combined >= combined[0])), float(largest[:, 0].max())

    def jump(self) -> tuple[int, float]:
        """Return the row that best splits the stretch, and by how much a step there fits better than a slow ramp."""
        count, n = len(self.blocks), len(self.values)
        sizes = np.array([self._terms(gram)[: count - 5].sum(axis=1) for gram in self.grams])
        candidates = [
            _step(self._along(view, self.contrasts[np.argmax(own)]))
            for view, own in zip(self.views, sizes, strict=True)
        ]
        gain, row, scores = max(candidates, key=lambda candidate: candidate[0])
        offsets = (np.arange(n) - row) / n
        ramps = [np.clip(offsets - shift, -half, half) for half in (0.2, 0.4, 1) for shift in (-0.1, 0, 0.1)]
        smooth = max((ramp @ scores) ** 2 / (n * ramp.var()) for ramp in ramps if ramp.var() > 0)
        return self.start + row, (gain - smooth) / max(1 - gain / n, 1e-9)

    def _along(self, view: Callable[[Array], Array], contrast: Array) -> Array:
        """Return each row's products along the change, whose direction is taken from the other blocks."""
        change = np.tensordot(contrast, self.products, 1)
        parts = []
        for block, weight, own in zip(self.blocks, contrast, self.products, strict=True):
            direction, rows, masks = view(change - weight * own), self.values[block], self.observed[block]
            parts.append((rows @ direction * rows).sum(axis=1) - (masks @ (direction * self.means) * masks).sum(axis=1))
        return np.concatenate(parts)


def _gram(features: Array, shares: Array) -> Array:
    """Return the inner products of centred blocks, less the bias that centring gave them."""
    energies = np.einsum("bf,bf->f", features, features)
    return features @ features.T + shares * (energies.sum() if shares.shape[1] == 1 else energies) @ shares.T


@lru_cache(maxsize=2)
def _pair_signs(count: int) -> Array:
    """Return the sign of each pair of non-adjacent blocks in each resample. The first resample is the data."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], dtype=np.float32), (count, 1 + _FLIPS))
    signs[:, 0] = 1
    first, second = np.triu_indices(count, 2)
    return signs[first] * signs[second]


def _step(scores: Array) -> tuple[float, int, Array]:
    """Return the sum of squares that the best step explains, the first row after it, and the standardised scores."""
    n = len(scores)
    scores = _standardized(scores - scores.mean())
    rows = np.arange(FEWEST_ROWS // 3, n - FEWEST_ROWS // 3 + 1)
    gains = np.cumsum(scores)[rows - 1] ** 2 * n / (rows * (n - rows))
    return float(gains.max()), int(rows[np.argmax(gains)]), scores


def find_changes(series: Series, level: float = 0.05) -> Changes:
    """Test the series; then split it for as long as its parts change, and keep the splits that are abrupt."""
    scores, n = _scores(series), series.shape[0]
    whole = _Stretch(scores, 0, n)
    p_value, statistic = whole.test()
    cuts, waiting = [0, n], [whole] if p_value <= level else []
    while waiting:
        stretch = waiting.pop()
        cuts.append(row := stretch.jump()[0])
        for start, stop in pairwise([stretch.start, row, stretch.start + len(stretch.values)]):
            if stop - start >= 2 * FEWEST_ROWS and (part := _Stretch(scores, start, stop)).test()[0] <= level / 5:
                waiting.append(part)
    return Changes(p_value, statistic, _abrupt(scores, sorted(cuts)))


def _abrupt(scores: _Scores, cuts: list[int]) -> Array:
    """Place each cut afresh between its neighbours, and drop the least abrupt until all that remain are jumps."""
    judged: dict[tuple[int, int], tuple[int, float]] = {}
    while len(cuts) > 2:
        margins = []
        for k in range(1, len(cuts) - 1):
            around = cuts[k - 1], cuts[k + 1]
            if around not in judged:
                long_enough = around[1] - around[0] >= FEWEST_ROWS
                judged[around] = _Stretch(scores, *around).jump() if long_enough else (cuts[k], -np.inf)
            cuts[k], margin = judged[around]
            margins.append(margin)
        if min(margins) >= _ABRUPT:
            break
        del cuts[1 + int(np.argmin(margins))]
    return np.array(cuts[1:-1], dtype=int)
