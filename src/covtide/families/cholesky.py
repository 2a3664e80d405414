"""Precision matrices from regressing each variable on those before it: Θ = (I − A)ᵀD⁻¹(I − A)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.families.base import Estimate, Family, Restores
from covtide.families.levels import floored, universal_threshold
from covtide.families.policy import MIN_NATS, Policy, without_plateaus
from covtide.matrices.base import masked_csr
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.solvers.lasso.solver import neighborhoods

_EXACT_FIT = 1e-9  # a residual variance this small a share of the variance means that S is singular
_RIDGE = 1e-3  # the share of each variance that is then kept as noise
_BANDS = np.unique(np.round(np.r_[0, 1.4 ** np.arange(40)]).astype(int))  # so a path has O(log p) steps
# To bound the cost, gains are predicted for near lags on all variables, and for far lags on the first few hundred.
_NEAR_LAGS, _FAR_LAGS, _FAR_VARIABLES = 63, 400, 640
_ROWS_PER_LAG = 6  # for each regressor, in a band that is not cross-validated (empirical)
_STEP, _STEPS = 0.65, 25  # of the lasso's grid, which spans four decades
_LEAST_LEVEL = 1e-4  # of a variance; the penalty is proportional to the residual variance, and must not vanish with it
_MOST_DENSE = 150  # variables, up to which a sparse product costs more than a dense one
_MOST_ALTERNATIONS, _TOL = 200, 1e-6  # between coefficients and residual variances


def _precision(filters: sparse.csr_array, residuals: Array) -> Explicit:
    """Return Θ from I − A and the diagonal of D."""
    if filters.nnz > len(residuals) ** 2 / 12 or len(residuals) <= _MOST_DENSE:  # BLAS is quicker, even over the zeros
        dense = filters.toarray() / np.sqrt(residuals)[:, None]
        product = dense.T @ dense
        values = masked_csr(product, product != 0)
    else:
        root = sparse.csr_array(sparse.diags_array(residuals**-0.5) @ filters)
        values = root.T.tocsr() @ root
        values.sort_indices()
    return Explicit(values, "precision", float(np.log(residuals).sum()))


def _diagonals(moments: Moments, count: int, size: int) -> Array:
    """Return the array whose entry (lag, j) is S[j, j − lag], for lag < `count` and j < `size`, from tiles."""
    # Pairwise moments too large to repair are replaced by those of the zero-filled rows.
    tile = partial(Moments.tile, moments) if moments.indefinite else moments.tile
    step, lags = max(64, count), np.arange(count)[:, None]
    diagonals = np.empty((count, size))
    for start in range(0, size, step):
        own = slice(start, min(start + step, size))
        first = max(0, start - count + 1)
        block = tile(own, slice(first, own.stop))
        rows = np.arange(len(block))
        diagonals[:, own] = block[rows, np.maximum(rows + start - first - lags, 0)]
    diagonals[0] = moments.variances[:size]
    return diagonals


@kernel
def _log_residuals(forward: Array) -> Array:
    """Return the mean log residual variance at each band, less that at band 0, by Schur's recursion.

    Entry (j, lag) of `forward` is S[j, j − lag]. It is overwritten.
    """
    p, count = forward.shape
    forward[:, 0] *= 1 + 100 * _EXACT_FIT
    backward, totals = forward.copy(), np.zeros(count)
    for k in range(1, count):
        product, total = 1.0, 0.0
        for j in range(k, p):
            own, other = forward[j, k:], backward[j - k]
            to_own, to_other = own[0] / other[0], own[0] / forward[j, 0]
            for lag in range(1, min(count - k, j - k + 1)):
                own[lag], other[lag] = own[lag] - to_own * other[lag], other[lag] - to_other * own[lag]
            left = max(1 - to_own * to_other, _EXACT_FIT)
            forward[j, 0] *= left
            other[0] *= left
            product *= left
            if product < 1e-200:  # one logarithm serves many variables
                product, total = 1.0, total + np.log(product)
        totals[k] = totals[k - 1] + total + np.log(product)
    return totals / p


def _predicted_losses(moments: Moments, widest: int) -> Array:
    """Predict the held-out loss of each band from the fit to all rows, in O(p). It is infinite where unknown."""
    p, n = moments.size, moments.n_effective

    def on_first(size: int, lags: int) -> Array:
        bands = np.arange(lags + 1)
        fitted = _log_residuals(np.ascontiguousarray(_diagonals(moments, lags + 1, size).T))
        # Each regressor lowers the in-sample loss by chance, and raises the held-out loss as much (Akaike).
        costs = np.diff(-2 * np.log1p(-np.minimum(bands / n, 1 - _EXACT_FIT)), prepend=0)
        return (fitted + np.cumsum(costs * (1 - bands / size))) / 2

    losses = np.full(widest + 1, np.inf)
    far = on_first(min(p, _FAR_VARIABLES), min(widest, _FAR_LAGS))
    losses[: len(far)] = far
    if p > _FAR_VARIABLES:
        near = on_first(p, min(widest, _NEAR_LAGS))
        losses += near[-1] - far[len(near) - 1]
        losses[: len(near)] = near
    return losses


class _Lattice:
    """All the regressions at once, widened a lag at a time in O(p·band), as in Levinson's recursion.

    Column j of `forward` filters variables j, j − 1, ..., j − band into the residual of the first on the others,
    and column j of `backward` into that of the last. `ahead` and `behind` are the variances of those residuals.
    """

    def __init__(self, variances: Array, ridge: float) -> None:
        self.ridge, self.band, self._least = ridge, 0, _EXACT_FIT * variances
        self.forward = self.backward = np.ones((1, len(variances)))
        self.ahead, self.behind = variances * (1 + ridge), variances * (1 + ridge)

    def widen(self, diagonals: Array) -> bool:
        """Add one lag. Return False if some regression now fits exactly."""
        k, p = self.band + 1, len(self.ahead)
        shared = sum(self.forward[lag, k:] * diagonals[k - lag, k - lag : p - lag] for lag in range(k))
        ahead, behind = self.ahead[k:].copy(), self.behind[k - 1 : -1].copy()
        forward, backward = np.zeros((2, k + 1, p))
        forward[:k], backward[1:, k:] = self.forward, self.backward[:, k - 1 : -1]
        forward[1:, k:] -= shared / behind * self.backward[:, k - 1 : -1]
        backward[:k, k:] -= shared / ahead * self.forward[:, k:]
        self.ahead[k:], self.behind[k:] = ahead - shared**2 / behind, behind - shared**2 / ahead
        self.band, self.forward, self.backward = k, forward, backward
        return bool((self.ahead > self._least).all() and (self.behind[k:] > self._least[:-k]).all())

    def filters(self) -> sparse.csr_array:
        columns = np.arange(len(self.ahead))[:, None] - np.arange(self.band, -1, -1)
        kept = (columns >= 0) & ((values := self.forward[::-1].T) != 0)
        return masked_csr(values, kept, columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class BandedCholesky(Family):
    """Regress each variable on the `value` before it (Wu and Pourahmadi 2003). A path costs O(p·band·(n + band)).

    Where a regression would fit exactly, a small ridge is added to S and reported.
    """

    name = "cholesky"
    restores = Restores.VARIANCES
    setting = "band"
    policy = Policy(patience=3, uses_places=True)

    def grid(self, moments: Moments) -> list[int]:
        widest = int(min(moments.size - 1, max(0, moments.n_rows / 2 - 1)))
        predicted, min_gain = _predicted_losses(moments, widest), MIN_NATS / (moments.size * moments.n_effective)
        bands, best = np.r_[_BANDS[widest > _BANDS], widest], predicted.argmin()
        if predicted[best] < predicted[bands].min() - min_gain:
            bands = np.union1d(bands, best)
        return without_plateaus(bands.tolist(), predicted[bands], min_gain)

    def formula(self, moments: Moments) -> int:
        return int(min(moments.size - 1, moments.n_effective / _ROWS_PER_LAG))

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        band = min(self.value, moments.size - 1)
        need = self.bytes_needed(0, moments.size)
        require(need, f"A band of {band} on {moments.size:,} variables", "Narrow the band.")
        count = min(moments.size, 1 << max(3, band.bit_length()))  # doubling, so that a path reads few tiles
        diagonals = moments.memo(("diagonals", count), lambda: _diagonals(moments, count, moments.size))
        # The moments keep the widest lattice so far, and the next step of a path carries on from it.
        lattice: list[_Lattice] = moments.memo("lattice", list)
        current = lattice.pop() if lattice else None
        if current is None or current.band > band:
            current = _Lattice(moments.variances, 0.0)
        while current.band < band:
            if not current.widen(diagonals):
                current = _Lattice(moments.variances, max(_RIDGE, 10 * current.ridge))
        estimate = Estimate(_precision(current.filters(), current.ahead), {"ridge": current.ridge})
        lattice.append(current)
        return estimate

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return 16 * 8.0 * size * min(size, 1 + (8 if self.value is None else self.value))


@dataclass(frozen=True, eq=False, kw_only=True)
class LassoCholesky(Family):
    """Row j minimises ½ log d + (mean squared residual) / 2d + alpha·|a|₁ (Huang and others 2006, with λ = 2n·alpha).

    That has no minimum once a variable has as many predecessors as there are rows; those get a plain lasso.
    """

    name = "lasso cholesky"
    restores = Restores.GRAPH
    setting = "alpha"
    rate = 0.5

    def grid(self, moments: Moments) -> list[float]:
        top = np.abs(np.tril(moments.dense, -1) / moments.variances[:, None]).max()
        return list(max(top, 1e-3) * _STEP ** np.arange(_STEPS))

    def formula(self, moments: Moments) -> float:
        return 2**0.5 * universal_threshold(moments)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        gram, variances, p = moments.dense, moments.variances, moments.size
        bounded = np.arange(p) < moments.n_rows - 1.5
        coefficients, levels = start.state if start else None, variances
        # From the variances, alternation falls steadily to the sparsest local minimum, whatever the warm start.
        for _ in range(_MOST_ALTERNATIONS):
            checkpoint()
            penalty = np.broadcast_to(self.value * levels[:, None], (p, p))
            coefficients = neighborhoods(gram, penalty, start=coefficients, predecessors=True)
            filters = sparse.eye_array(p, format="csr") - coefficients
            residuals = floored(filters.multiply(filters @ gram).sum(axis=1), variances)
            previous, levels = levels, np.where(bounded, np.maximum(residuals, _LEAST_LEVEL * variances), variances)
            if np.allclose(levels, previous, rtol=_TOL, atol=0):
                break
        return Estimate(_precision(filters, residuals), state=coefficients)
