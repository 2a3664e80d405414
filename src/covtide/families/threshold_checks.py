"""What a tuned threshold and its repair must keep of S, and the estimate that replaces them if they do not.

A sum of squared errors is insensitive to a lost mode or a weakened pair of near copies, so cross-validation alone does
not keep them. All moments here are standardised.
"""

import numpy as np
from scipy import linalg, sparse

from covtide.compute.arrays import Array
from covtide.compute.tasks import checkpoint
from covtide.matrices.base import Matrix, entry_rows
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank
from covtide.matrices.products import squared_norms
from covtide.matrices.repair import floor_limits, lower_confidence_bounds, model_near_copies
from covtide.moments.base import Moments
from covtide.moments.filling import filled
from covtide.moments.noise import noise_tile
from covtide.moments.pairs import is_dense

SAMPLED = 400  # variables, which show a strong mode to within a few percent
# A correlation whose lower confidence bound exceeds the first is restored if possible; above the second, it must be.
_NEAR_COPY, _NEARER_COPY = 0.9, 0.95
_SLACK = 0.005  # 1 − |r| may double, and grow by this besides
_STRONG_SHARE, _STRONG_RATIO = 0.1, 2.0  # of the total variance; and over the largest eigenvalue that noise gives
_MODE_TOLERANCE = 0.15  # the share of its variance that a strong mode may lose or gain (empirical)
_MOST_NUGGET = 0.1  # the leading mode loses up to this share
_STRIP_CELLS = 2**22  # entries of S in memory at once


def _sample(moments: Moments, count: int = SAMPLED) -> Array:
    return np.sort(np.random.default_rng(0).permutation(moments.size)[:count])


def _tile(moments: Moments, left: Array, right: Array) -> Array:
    return moments.dense[np.ix_(left, right)] if is_dense(moments) else moments.tile(left, right)


def screening_sample(moments: Moments) -> Moments:
    """Return the moments of a few variables and of the strongest partner of each. What fails on them fails on all."""

    def choose() -> Moments:
        some = _sample(moments, SAMPLED // 4)
        best, partners = np.zeros(len(some)), some.copy()
        for strip in np.array_split(np.arange(moments.size), 1 + moments.size * SAMPLED // _STRIP_CELLS):
            sizes = np.abs(_tile(moments, some, strip)) * (some[:, None] != strip)
            partners = np.where(sizes.max(axis=1) > best, strip[sizes.argmax(axis=1)], partners)
            best = np.maximum(best, sizes.max(axis=1))
        return moments.part(np.union1d(some, partners))

    return moments.memo("screening sample", choose)


def with_near_copies(before: sparse.csr_array, after: sparse.csr_array, n_rows: float) -> sparse.csr_array | None:
    """Return repaired correlations in which near copies are still near copies, or None if that is impossible."""
    sizes = np.abs(before.data)
    if after is before or np.count_nonzero(sizes > _NEAR_COPY) <= before.shape[0]:
        return after
    rows = entry_rows(before)
    near = np.flatnonzero((sizes > _NEAR_COPY) & (rows != before.indices))
    bounds = lower_confidence_bounds(sizes[near], n_rows)
    near, bounds = near[bounds > _NEAR_COPY], bounds[bounds > _NEAR_COPY]
    if not len(near):
        return after
    i, j = rows[near], before.indices[near]

    def lost(values: sparse.csr_array) -> Array:
        return bounds[1 - np.abs(values[i, j]) > 2 * (1 - bounds) + _SLACK]

    if not len(lost(after)):
        return after
    modelled = model_near_copies(after, sparse.csr_array((before.data[near], (i, j)), shape=before.shape))
    return None if (lost(modelled) > _NEARER_COPY).any() else modelled


class Reference:
    """The correlations of S among a sample of the variables, against which an estimate is checked."""

    def __init__(self, moments: Moments) -> None:
        self.some = _sample(moments)
        self.values = _tile(moments, self.some, self.some)
        self.directions = _strong_directions(self.values, moments.n_effective)
        self.variances = self._along(self.values)

    def _along(self, values: Array) -> Array:
        return np.einsum("jk,jk->k", self.directions, values @ self.directions)

    def accepts(self, values: sparse.csr_array, moments: Moments) -> bool:
        """Whether correlations keep the strong directions, and could be nearer the truth than S is."""
        p = len(self.some)
        errors = (values if p == moments.size else values[self.some][:, self.some]).toarray() - self.values
        if (np.abs(self._along(errors)) > _MODE_TOLERANCE * self.variances).any():
            return False
        # By Stein's estimate of risk, an estimate is worse than S once its squared distance is twice S's squared error.
        entries = max(2, p * (p - 1))
        distance = np.vdot(errors, errors) / (2 + 8 / entries**0.5)  # with two standard errors for chance
        return bool(distance <= entries / moments.n_effective or distance <= self._squared_error(moments))

    def _squared_error(self, moments: Moments) -> float:
        noise = moments.memo("sampled noise", lambda: noise_tile(moments, self.some, self.some, self.values))
        return 2 * np.triu(np.maximum(noise**2, moments.variance_inflation), 1).sum() / moments.n_rows


def _strong_directions(values: Array, n_rows: float) -> Array:
    """Return the leading mode and the mean as columns, if that mode is strong; and otherwise no column."""
    p = len(values)
    least = max(_STRONG_SHARE * p, _STRONG_RATIO * (1 + np.sqrt(p / n_rows)) ** 2)
    if min(np.linalg.norm(values), np.linalg.norm(values, 1)) >= least:  # both bound every eigenvalue
        strength, mode = linalg.eigh(values, subset_by_index=(p - 1, p - 1))
        if strength[0] >= least:
            return np.c_[mode, np.ones(p)]
    return np.zeros((p, 0))


def unthresholded(moments: Moments, nugget: float) -> Matrix:
    """Return S with at least `nugget` of each variance made noise, or less for a variable that has a near copy."""
    p, nugget = moments.size, min(nugget, _MOST_NUGGET)
    if moments.weights is not None and len(moments.weights) < p:
        rows = filled(moments).standardized.rows if moments.indefinite else moments.rows
        limits = floor_limits(_largest_products(rows), moments.n_effective)
        factors = _without_noise(rows.T @ np.linalg.eigh(rows @ rows.T)[1], limits, nugget, moments.n_rows)
        if not is_dense(moments):
            return LowRank(factors, Diagonal(1 - squared_norms(factors)))
        values = factors @ factors.T
    else:
        source = moments.definite if moments.indefinite else moments
        if nugget:
            limits = floor_limits(np.abs(source.dense - np.eye(p)).max(axis=1), moments.n_effective)
            factors = _without_noise(source.root.T, limits, nugget, moments.n_rows)
            values = factors @ factors.T
        else:
            values = source.dense.copy()
    np.fill_diagonal(values, 1)
    return Explicit(sparse.csr_array(values))


def _without_noise(components: Array, limits: Array, nugget: float, n_rows: float) -> Array:
    """Lower every eigenvalue of the correlations alike, as a repair would. `components` are their orthogonal factors.

    With few rows, the variance of the directions that they miss is spread over those they span, and the median
    eigenvalue measures it. A variable gives up no more than its limit, so near copies stay near copies.
    """
    values = np.einsum("jk,jk->k", components, components)
    spanned = values > 1e-10 * values.max()
    values, factors = values[spanned], components[:, spanned]
    limits = limits * np.clip(limits / (1 - _NEAR_COPY), 0.5, 1)  # near copies give up half of it
    aspect_ratio = min(1, len(factors) / n_rows)
    shares = np.minimum(1, min(aspect_ratio * np.median(values), _MOST_NUGGET * values.max()) / values)
    noise = np.einsum("jk,jk,k->j", factors, factors, shares)
    factors *= np.sqrt(1 - np.outer(limits / np.maximum(noise, limits), shares))
    return factors * np.sqrt(1 - np.minimum(nugget, (limits - noise).clip(0)))[:, None]


def _largest_products(rows: Array) -> Array:
    """Return the size of each column's largest product with another."""
    columns, p = np.ascontiguousarray(rows.T, np.float32), rows.shape[1]
    strongest, step = np.zeros(p), max(64, _STRIP_CELLS // p)
    for start in range(0, p, step):
        checkpoint()
        sizes = np.abs(columns[start : start + step] @ columns[start:].T)
        np.fill_diagonal(sizes, 0)
        strongest[start : start + step] = np.maximum(strongest[start : start + step], sizes.max(axis=1))
        strongest[start:] = np.maximum(strongest[start:], sizes.max(axis=0))
    return strongest
