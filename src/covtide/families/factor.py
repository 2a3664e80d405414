"""A few common factors, with any other family on what they leave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family
from covtide.families.levels import floored
from covtide.families.policy import Policy, nearest_step
from covtide.matrices.explicit import Diagonal
from covtide.matrices.factorizations import orthonormal
from covtide.matrices.low_rank import LowRank
from covtide.matrices.products import squared_norms
from covtide.moments.base import GivenMoments, Mapped, Moments
from covtide.moments.rows import RowMoments

_ITERATIONS = 6  # of factor analysis; a fixed count keeps the cost at O(npk)
_INVERTIBLE, _AMPLE = 2, 10  # rows for each variable with which the inverse of S is usable, and S itself may be best
_NEAR_COPY = 0.1  # a uniqueness below this share of the median marks a near copy (empirical)
_STRONG = 50  # mean variances in the first component; a weaker one slows a graph no more than a smooth field does
_LEAST_SIGNAL = 1e-3  # the share of its variance that a factor keeps even at the noise level, so that F has full rank
_MOST_RANK = 0.6  # of the rank of S, where the grid ends unless rows are ample (empirical)
_MOST_COUNTED, _BULK = 20, 5  # the most factors that Onatski's rule may find, and the eigenvalues in his regression


def _most_factors(moments: Moments) -> int:
    return len(moments.spectrum[0]) - 1


def _reweighted_spectrum(moments: Moments) -> tuple[Array, Array] | None:
    """Return the components of the variables over their unique standard deviations (Jöreskog 1967), in the units of S.

    None unless some variable is nearly a copy of others. Principal components would miss that large gain.
    """
    values, vectors = moments.spectrum
    if moments.n_effective <= _INVERTIBLE * moments.size or len(values) < moments.size:
        return None
    unique = 1 / (vectors**2 @ (1 / values))
    shares, scale = unique / moments.variances, np.sqrt(unique)
    if shares.min() > _NEAR_COPY * np.median(shares):
        return None
    values, vectors = np.linalg.eigh(moments.dense / np.outer(scale, scale))
    return values[::-1], vectors[:, ::-1] * scale[:, None]


def factor_loadings(moments: Moments, count: int, diagonal: bool = True) -> Array:
    """Return the loadings F of a factor analysis, such that S − FFᵀ is positive semidefinite. O(npk).

    Principal components are the start. Each step weights the variables by their residual precision, which moves the
    loadings towards maximum likelihood, and takes from each factor the variance that noise alone would give it.
    """
    reweighted = moments.memo("reweighted", lambda: _reweighted_spectrum(moments)) if diagonal else None
    rows, noise = moments.root, 1 + moments.size / moments.n_effective
    values, vectors = reweighted or moments.spectrum
    # Start from the leading components, less the variance that the others have on average.
    loadings = vectors[:, :count] * np.sqrt(values[:count] - values[count:].sum() / (len(vectors) - count))
    for _ in range(_ITERATIONS):
        residual = _unique_variances(moments, loadings)[:, None]
        projected = rows.T @ orthonormal(rows @ (loadings / residual))
        strengths, rotation = np.linalg.eigh(projected.T @ (projected / residual))
        loadings = projected @ (rotation * np.sqrt(np.maximum(1 - noise / np.maximum(strengths, 1e-12), _LEAST_SIGNAL)))
    return loadings[:, ::-1]


def _unique_variances(moments: Moments, loadings: Array) -> Array:
    return floored(moments.variances - squared_norms(loadings), moments.variances)


def residual_moments(moments: Moments, loadings: Array) -> Moments:
    """Return the moments S − FFᵀ: as rows, where there are rows."""
    zeros, weights = np.zeros(moments.size), moments.weights
    floor = _unique_variances(moments, loadings)
    if weights is None:
        values = moments.dense - loadings @ loadings.T
        np.fill_diagonal(values, floor)
        return GivenMoments(values, zeros, moments.n_rows, moments.variance_inflation)
    # With F = ZᵀA, the rows (I − AAᵀ)^½ Z have the moments ZᵀZ − FFᵀ.
    values, vectors = moments.spectrum
    slopes = vectors @ (vectors.T @ loadings / values[:, None])  # A = Z @ slopes
    if moments.tall and not moments.indefinite:
        squares, turn = np.linalg.eigh(slopes.T @ moments.tile(slice(None), slice(None)) @ slopes)
        root = np.sqrt(np.maximum(1 - squares, 0))
        taken = (slopes @ turn / np.maximum(1 + root, squares)) @ (slopes @ turn).T
        return Mapped(moments, np.eye(moments.size) - taken @ moments.tile(slice(None), slice(None)), floor)
    scores, shares, _ = np.linalg.svd(moments.rows @ slopes, False)
    taken = 1 - np.sqrt(np.maximum(1 - shares**2, 0))
    rows = moments.rows - (scores * taken) @ (scores.T @ moments.rows)
    return RowMoments(rows / np.sqrt(weights)[:, None], weights, zeros, False, moments.variance_inflation, floor)


def count_factors(values: Array) -> int:
    """Count the eigenvalues that stand clear of the bulk, by the edge-distribution rule of Onatski (2010)."""
    most = count = min(_MOST_COUNTED, len(values) // 2, len(values) - _BULK - 1)
    if most < 1:
        return int(len(values) > 2 and values[0] > 2 * values[1])
    steps = np.diff(values[: most + 1])
    for _ in range(4):
        bulk = np.arange(count, count + _BULK)
        ranks = bulk ** (2 / 3)
        ranks -= ranks.sum() / _BULK
        clear = np.flatnonzero(steps < 2 * (ranks @ values[bulk]) / (ranks @ ranks))
        count = int(clear[-1]) + 1 if len(clear) else 0
        if count == bulk[0]:
            break
    return count


def has_strong_factor(moments: Moments) -> bool:
    """Whether a graph would be too slow to fit with the factors left in."""
    if moments.size <= cutoffs.MOST_CUBIC_PER_TRIAL:
        return False
    values = moments.spectrum[0]
    return bool(values[0] > _STRONG * moments.variances.mean() and count_factors(values))


@dataclass(frozen=True, eq=False, kw_only=True)
class Factor(Family):
    """Σ = FFᵀ + the estimate that `residual` makes of S − FFᵀ, or its diagonal. `value` is the number of factors.

    If both are automatic, the residual is tuned at the spectrum's count, which is then cross-validated.
    With many variables and a strong factor it can only rise, since a factor left in would slow the residual's fit.
    """

    residual: Family | None = None
    recount: bool = False  # the count came from the formula, and is cross-validated once the residual is tuned
    counted: bool = False  # the count was not given
    multiplicity: int = 1  # of every eigenvalue; a complex factor is two real ones, which must not be parted

    name = "factor"
    setting = "n_factors"
    spectral = True

    @property
    def policy(self) -> Policy:  # type: ignore[override]
        if self.residual is None:  # one large factor says nothing of how many smaller ones follow
            return Policy(patience=3, smooth=False)
        # With factors added, the estimate is neither sparse nor a graph, whatever the residual is.
        return replace(self.residual.policy, loss="likelihood", from_empty_graph=False)

    def grid(self, moments: Moments) -> list[int]:
        return sorted({count + -count % self.multiplicity for count in self._counts(moments)})

    def _counts(self, moments: Moments) -> list[int]:
        if self.recount:  # each count costs a fit of the residual, so try only a few around the suggested one
            count = self.formula(moments)
            fewer = count if has_strong_factor(moments) else (count + 1) // 2
            return sorted({min(k, _most_factors(moments)) for k in (fewer, count, 2 * count + 1, 4 * count + 3)})
        counts = [0]
        # With ample rows, the path goes on to the count that gives S itself.
        most = _most_factors(moments)
        while counts[-1] < most * (1 if moments.n_effective > _AMPLE * moments.size else _MOST_RANK):
            counts.append(min(most, counts[-1] + max(1, counts[-1] // (4 if counts[-1] < 20 else 2))))
        return counts

    def formula(self, moments: Moments) -> int:
        return self.multiplicity * count_factors(moments.spectrum[0][:: self.multiplicity])

    def _split(self, moments: Moments) -> tuple[Array, Moments]:
        """Return the loadings, and the moments for `residual`, if there is one."""
        count = min(self.value, _most_factors(moments) // self.multiplicity * self.multiplicity)
        if count == 0:
            return np.zeros((moments.size, 0)), moments
        diagonal = self.residual is None
        loadings = moments.memo(("loadings", count, diagonal), lambda: factor_loadings(moments, count, diagonal))
        if diagonal:
            return loadings, moments
        return loadings, moments.memo(("residual_moments", count), lambda: residual_moments(moments, loadings))

    def _residual_moments(self, moments: Moments) -> Moments:
        return self._split(self.view(moments))[1]

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        loadings, rest = self._split(moments)
        if self.residual is None:
            inner = Estimate(Diagonal(_unique_variances(moments, loadings)))
        else:
            inner = self.residual.estimate(rest, start.state if start else None)
        matrix = LowRank(loadings, inner.matrix) if loadings.shape[1] else inner.matrix
        return Estimate(matrix, {"n_factors": loadings.shape[1]}, inner)

    @property
    def is_fixed(self) -> bool:
        return self.value is not None and (self.residual is None or self.residual.is_fixed)

    @property
    def fixed_by_user(self) -> bool:
        return self.value is not None

    @property
    def is_low_rank(self) -> bool:
        return self.residual is None

    @property
    def is_pilot(self) -> bool:
        return self.residual is not None and self.residual.is_pilot

    def path(self, moments: Moments) -> list[Self]:
        if self.residual is None or (self.residual.is_fixed and not self.fixed_by_user):
            return [replace(recipe, recount=False) for recipe in super().path(moments)]
        counted = (
            self
            if self.fixed_by_user
            else replace(self, value=self.formula(self.view(moments)), recount=True, counted=True)
        )
        return [replace(counted, residual=recipe) for recipe in self.residual.path(counted._residual_moments(moments))]

    def likely_step(self, path: Sequence[Self], moments: Moments) -> int | None:
        if self.residual is None or self.residual.is_fixed:
            return nearest_step([recipe.value for recipe in path], self.formula(self.view(moments)))
        residuals: list[Any] = [recipe.residual for recipe in path]
        return self.residual.likely_step(residuals, path[0]._residual_moments(moments))

    def next_stages(self, moments: Moments) -> list[Family]:
        if self.residual is None:
            return []
        if self.recount:
            return [replace(self, value=None)]
        return [replace(self, residual=each) for each in self.residual.next_stages(self._residual_moments(moments))]

    def by_formula(self, moments: Moments) -> Family:
        counted = self if self.fixed_by_user else replace(self, value=self.formula(self.view(moments)))
        return replace(counted, residual=self.residual and self.residual.by_formula(counted._residual_moments(moments)))

    def for_share(self, share: float) -> Self:
        return replace(self, residual=self.residual and self.residual.for_share(share))

    def for_all(self, moments: Moments, sample: Moments) -> Self:
        # Weak factors stand out only among all the variables.
        counted = replace(self, value=max(self.value, self.formula(self.view(moments)))) if self.counted else self
        if self.residual is None:
            return counted
        residual = self.residual.for_all(counted._residual_moments(moments), self._residual_moments(sample))
        return replace(counted, residual=residual)

    def for_imputing(self) -> Self:
        return replace(self, residual=self.residual and self.residual.for_imputing())

    def rough(self) -> Self:
        return replace(self, residual=self.residual and self.residual.rough())

    def settings(self) -> dict[str, Any]:
        if self.residual is None:
            return {"n_factors": self.value, "residual": "diagonal"}
        return {"n_factors": self.value, "residual": self.residual.name, **self.residual.settings()}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return 9 * 8.0 * size * min(size, n_rows) + (self.residual.bytes_needed(n_rows, size) if self.residual else 0)
