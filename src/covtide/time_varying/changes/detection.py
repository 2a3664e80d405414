"""Testing whether the covariance is constant, and finding where it jumps.

Products of the rows are summed over blocks of time. A contrast between blocks has a squared length whose terms from
distinct, non-adjacent blocks have mean zero if nothing changes. Flipping the sign of each block at random gives its
distribution, whatever the tails, the gaps and the dependence within a block. Dependence between
blocks is taken out first, since many variables amplify even a faint one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from scipy import fft

from covtide.compute.arrays import Array
from covtide.moments.columns import mean_observed
from covtide.moments.series import Series
from covtide.time_varying.changes.scores import Scores, scores_of
from covtide.time_varying.changes.steps import Step

_FEWEST_BLOCKS, _MOST_BLOCKS = 12, 48  # fewer have too few patterns of signs; the cost grows with their square
FEWEST_ROWS = 2 * _FEWEST_BLOCKS
_BLOCK_PER_LAG = 4  # a block's length in decorrelation lags, so that only adjacent blocks are dependent
_SIGN_FLIPS = 1999  # so that p-values are multiples of 1 / 2000
_SEGMENT_TESTS = 5  # binary segmentation divides the level by this, to allow for its repeated tests
_VOLATILITY_BLOCK = 16  # rows; shorter than a spell of volatility, and long enough to average out single squares
_CLUSTERING_Z = 2.0  # standard errors, for symmetric variables


@dataclass(frozen=True, eq=False)
class Changes:
    """The test of the whole series, and the first row after each jump."""

    p_value: float
    statistic: float
    rows: Array


def _contrasts(count: int) -> Array:
    """Return contrasts between blocks: each single split first, then intervals against the rest, then cosines."""
    block = np.arange(count)
    splits = [block >= first for first in range(3, count - 2)]
    lengths = [length for length in (count // 2, count // 4, count // 8) if length >= 4]
    intervals = [(block >= a) & (block < a + k) for k in lengths for a in range(k // 2, count - k, k // 2)]
    cosines = [np.cos(np.pi * k * (block + 0.5) / count) for k in range(1, count // 4)]
    contrasts = np.array([*splits, *intervals, *cosines], dtype=float)
    return contrasts - contrasts.mean(axis=1, keepdims=True)


class _BlockPairs:
    """The pairs of blocks that are at least so far `apart`. The last is next to the first, as after a Fourier filter.

    `weights` holds each pair's weight in the squared length of each contrast, and `signs` its sign in each resample.
    The first resample is the data.
    """

    def __init__(self, count: int, apart: int) -> None:
        pairs = np.array(np.triu_indices(count, apart))
        first, second = self._pairs = pairs[:, pairs[1] - pairs[0] <= count - apart]
        self._additive = np.linalg.qr(np.eye(count)[self._pairs].sum(axis=0))[0]
        self.contrasts = _contrasts(count)
        self.weights = self.u_centered(self.contrasts[:, :, None] * self.contrasts[:, None, :])
        signs = np.random.default_rng(0).choice(np.array([-1, 1], dtype=np.float32), (count, 1 + _SIGN_FLIPS))
        signs[:, 0] = 1
        self.signs = signs[first] * signs[second]
        self.signs[:, 1:] /= np.sqrt(1 - count / len(first))  # centring took a degree of freedom for each block

    def u_centered(self, matrices: Array) -> Array:
        """Return the pairs' entries, less the part that is a sum of one term per block (Székely and Rizzo 2014)."""
        values = matrices[..., self._pairs[0], self._pairs[1]]
        return values - values @ self._additive @ self._additive.T


_block_pairs = lru_cache(maxsize=2)(_BlockPairs)


class _SegmentTest:
    """The test on some consecutive rows."""

    def __init__(self, scores: Scores, start: int, stop: int) -> None:
        n, p = stop - start, scores.values.shape[1]
        self.start, self.values, self.observed = start, scores.values[start:stop], scores.observed[start:stop]
        shortest = _BLOCK_PER_LAG * scores.decorrelation_lag
        count = int(np.clip(n / max(np.sqrt(n) / 2, shortest), _FEWEST_BLOCKS, _MOST_BLOCKS))
        # Where the rows are too few for long blocks, dependence reaches past the next one.
        self.pairs = _block_pairs(count, 2 if n / count >= shortest else 3)
        self.blocks = [slice(*ends) for ends in pairwise(np.linspace(0, n, count + 1).astype(int))]
        masks = self.observed.astype(float) if not self.observed.all() else np.ones((n, 1))
        products, counts = (np.array([rows[b].T @ rows[b] for b in self.blocks]) for rows in (self.values, masks))
        self.offsets = scores.offsets[start:stop]
        np.einsum("bjj->bj", products)[:] -= np.array([self.offsets[b].sum(axis=0) for b in self.blocks])
        totals = counts.sum(axis=0)
        self.means = products.sum(axis=0) / np.maximum(totals, 1)
        products -= counts * self.means
        self.products = products

        # A change may lie in any entries, in the variances, in their sum, or along the leading component.
        direction = np.outer(scores.leading, scores.leading)
        self.projections: list[Callable[[Array], Array]] = [
            lambda matrix: matrix,
            lambda matrix: np.diag(matrix.diagonal()),
            lambda matrix: np.eye(p) * matrix.trace(),
            lambda matrix: direction * np.vdot(direction, matrix),
        ]
        shares = counts / np.sqrt(np.maximum(totals**2 - (counts**2).sum(axis=0), 1))
        own_shares = np.einsum("bjj->bj", shares)
        variances = np.einsum("bjj->bj", products)
        pooled = own_shares.mean(axis=1, keepdims=True)
        bias = _autocovariance_bias(self.values, scores.runs[start:stop], self.blocks)
        self.grams = [
            _gram(products.reshape(count, -1), shares.reshape(count, -1)) - bias,
            _gram(variances, own_shares),
            _gram(variances.sum(axis=1, keepdims=True), pooled),
            _gram(products.reshape(count, -1) @ direction.reshape(-1, 1), pooled),
        ]

    def _terms(self, gram: Array) -> Array:
        """Return what each pair of blocks (last axis) adds to each contrast's squared length, in standard errors."""
        weights, values = self.pairs.weights, self.pairs.u_centered(gram)
        terms = weights * values
        # Dividing by the terms' own size rejects too seldom in simulations, and by their mean size too often.
        own, mean = np.linalg.norm(terms, axis=1), np.linalg.norm(weights, axis=1) * np.sqrt(np.mean(values**2))
        return (terms / np.maximum(np.sqrt(own * mean), 1e-300)[:, None]).astype(np.float32)

    def test(self) -> tuple[float, float]:
        """Return the p-value, and the largest standardised contrast."""
        largest = np.array([(self._terms(gram) @ self.pairs.signs).max(axis=0) for gram in self.grams])
        middle, high = np.quantile(largest, [0.5, 0.95], axis=1, keepdims=True)
        combined = ((largest - middle) / np.maximum(high - middle, 1e-9)).max(axis=0)
        return float(np.mean(combined >= combined[0])), float(largest[:, 0].max())

    def step(self) -> Step:
        """Return the step that best splits the segment."""
        n_splits = len(self.blocks) - 5  # the first contrasts, which leave three blocks on each side
        sizes = np.array([self._terms(gram)[:n_splits].sum(axis=1) for gram in self.grams])
        contrasts = self.pairs.contrasts[sizes.argmax(axis=1)]
        steps = map(Step.best, map(self._projected_products, self.projections, contrasts))
        return max(steps, key=lambda each: each.gain)

    def _projected_products(self, projection: Callable[[Array], Array], contrast: Array) -> Array:
        """Return each row's products along the change, whose direction is taken from the other blocks."""
        change = np.tensordot(contrast, self.products, 1)
        # A block also lies in the mean that centred the others. Left there, it would draw the contrast in its own rows.
        shares = contrast * len(contrast) / (len(contrast) - 1)
        parts = []
        for block, weight, own in zip(self.blocks, shares, self.products, strict=True):
            direction, rows, masks = projection(change - weight * own), self.values[block], self.observed[block]
            parts.append((rows @ direction * rows).sum(axis=1) - (masks @ (direction * self.means) * masks).sum(axis=1))
            parts[-1] -= self.offsets[block] @ direction.diagonal()
        return np.concatenate(parts)


def _gram(features: Array, shares: Array) -> Array:
    """Return the inner products of centred blocks, less the bias that centring gave them."""
    squares = np.einsum("bf,bf->f", features, features)
    return features @ features.T + shares * (squares.sum() if shares.shape[1] == 1 else squares) @ shares.T


def _autocovariance_bias(values: Array, runs: Array, blocks: list[slice]) -> Array:
    """Return what the rows' autocovariance alone adds to the inner products of the blocks' sums of products.

    Two rows with a mean inner product c add c², which grows as p², while the noise grows as p.
    """
    ends = np.array([0, *(block.stop for block in blocks)])
    shared = np.unique(runs[ends[1:-1]])  # no other run lies in two blocks
    spans = list(zip(np.searchsorted(runs, shared), np.searchsorted(runs, shared, "right"), strict=True))
    sums, pairs = np.zeros((2, len(values)))
    for start, stop in spans:
        rows, length = stop - start, fft.next_fast_len(2 * int(stop - start), real=True)
        power = np.square(np.abs(fft.rfft(values[start:stop], length, axis=0))).sum(axis=1)
        sums[1:rows] += fft.irfft(power, length)[1:rows]
        pairs[:rows] += np.arange(rows, 0, -1)
    twice_summed = np.r_[0, np.square(sums / np.maximum(pairs, 1)).cumsum().cumsum()]
    corners = sum(twice_summed[np.abs(own[:, None] - own)] for own in (ends.clip(*span) for span in spans))
    centering = np.eye(len(blocks)) - np.diff(ends)[:, None] / len(values)
    return -centering @ np.diff(np.diff(corners, axis=0), axis=1) @ centering.T


def find_changes(series: Series, level: float = 0.05) -> Changes:
    """Test the series, find change points by binary segmentation, and keep those that are jumps."""
    scores, n = scores_of(series), series.shape[0]
    whole = _SegmentTest(scores, 0, n)
    (p_value, statistic), strict = whole.test(), level / _SEGMENT_TESTS
    change_points, waiting = [0, n], [whole] if p_value <= level else []
    while waiting:
        segment = waiting.pop()
        change_points.append(row := segment.start + segment.step().row)
        for start, stop in pairwise([segment.start, row, segment.start + len(segment.values)]):
            if stop - start >= 2 * FEWEST_ROWS and (part := _SegmentTest(scores, start, stop)).test()[0] <= strict:
                waiting.append(part)
    return Changes(p_value, statistic, _jumps(scores, sorted(change_points)))


def _jumps(scores: Scores, change_points: list[int]) -> Array:
    """Place each change point afresh between its neighbours, and drop the weakest until all that remain are jumps."""
    steps: dict[tuple[int, int], Step] = {}
    volatile = False
    while len(change_points) > 2:
        evidence = np.full(len(change_points) - 2, -np.inf)
        for k in range(1, len(change_points) - 1):
            start, stop = around = change_points[k - 1], change_points[k + 1]
            if stop - start >= FEWEST_ROWS:
                step = steps[around] = steps.get(around) or _SegmentTest(scores, start, stop).step()
                change_points[k], evidence[k - 1] = start + step.row, step.evidence(volatile)
        if evidence.min() < 1:
            del change_points[1 + int(np.argmin(evidence))]
        elif volatile or not (volatile := _has_volatility_clustering(scores, change_points)):
            break
    return np.array(change_points[1:-1], dtype=int)


def _has_volatility_clustering(scores: Scores, change_points: list[int]) -> bool:
    """Whether large squares cluster between the change points, by an analysis of variance pooled over the columns."""
    total, degrees_of_freedom = 0.0, 0
    for start, stop in pairwise(change_points):
        if (count := (stop - start) // _VOLATILITY_BLOCK) > 1:
            squares = np.where(scores.observed[start:stop], scores.values[start:stop] ** 2, np.nan)
            squares = np.nan_to_num(squares - mean_observed(squares))
            block_sums = np.array([rows.sum(axis=0) for rows in np.array_split(squares, count)])
            sums_of_squares = np.square(squares).sum(axis=0)
            total += count * (np.square(block_sums).sum(axis=0) / np.maximum(sums_of_squares, 1e-300)).sum()
            degrees_of_freedom += (count - 1) * int(np.count_nonzero(sums_of_squares))
    # The squares of a skewed variable show only one side of a spell, so less counts. A false alarm costs little.
    skewness = np.abs(np.mean(scores.values**3, axis=0)).mean()
    return bool(total >= degrees_of_freedom + _CLUSTERING_Z / (1 + skewness) * np.sqrt(2 * degrees_of_freedom))
