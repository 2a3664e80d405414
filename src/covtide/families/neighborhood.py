"""Neighbourhood selection (Meinshausen and Bühlmann 2006): a lasso of each variable on all the others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from covtide.compute.arrays import Array
from covtide.compute.memory import budget
from covtide.families.base import Estimate, Family
from covtide.families.glasso import _largest_covariance
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.moments.rows import RowMoments
from covtide.solvers.lasso import neighborhoods
from covtide.solvers.wide_lasso import wide_neighborhoods

_MOST_DENSE = 6000  # variables
_DENSE_BYTES = 48  # for each entry of S
_LEAST_NOISE = 1e-6  # of a variance; a duplicated column has no residual at all


@dataclass(frozen=True, eq=False)
class Regressions(Explicit):
    """Row j of `values` is (e_j − β_j) / σ_j². That estimates the precision matrix, but is not symmetric."""

    rule: str = "and"

    def scaled(self, scale: Array) -> "Regressions":
        return replace(self, values=super().scaled(scale).values)

    def graph(self) -> sparse.coo_array:
        """Return the edges that the rule admits, weighted by the mean of their two partial correlations."""
        weights = -self.scaled(np.sqrt(self.values.diagonal())).values
        upper = sparse.triu((weights + weights.T).multiply(_joined(self.values, self.rule)), 1, format="coo")
        upper.data = (upper.data / 2).clip(-1, 1)
        return upper


def _joined(coefficients: sparse.csr_array, rule: str) -> sparse.csr_array:
    chosen = coefficients.astype(bool)
    return chosen.multiply(chosen.T) if rule == "and" else chosen + chosen.T


def pseudo_likelihood(matrix: Matrix, test: RowMoments, scale: Array) -> float:
    """The negative log-likelihood of each variable given the others, in nats, less a constant."""
    values = matrix.held_sparse("precision")
    assert values is not None
    precisions = values.diagonal()
    errors = (values * (values @ test.dense)).sum(axis=1) if test.indefinite else np.square(values @ test.rows.T).sum(1)
    return float(np.mean(errors / precisions - np.log(precisions * scale**2)) / 2)


def is_wide(size: int) -> bool:
    """Whether the regressions must work from the rows, since S is too large."""
    return size > _MOST_DENSE or _DENSE_BYTES * size**2 > budget()


@dataclass(frozen=True, eq=False, kw_only=True)
class Neighborhoods(Family):
    """Minimise |x_j − Xβ|² / 2n + alpha·|β|₁ for each variable j. `value` is alpha.

    With `refit`, the coefficients are then fitted by least squares on the graph. Validation needs that: the lasso's own
    predictions are best at a penalty that lets in several false edges for each true one. `by_level` takes alpha from
    the formula instead, where validation would cost too much.
    """

    rule: str = "and"
    refit: bool = False
    by_level: bool = False

    name = "neighborhood"
    setting = "alpha"
    loss = "pseudo-likelihood"
    rate = 0.5
    patience = 3

    @property
    def tuned(self) -> bool:
        return self.by_level or self.value is not None

    @property
    def given(self) -> bool:
        return self.value is not None

    def grid(self, moments: Moments) -> list[float]:
        top = _largest_covariance(moments)
        least = 1e-4 * min(top, np.median(moments.variances))
        return (top * 0.8 ** np.arange(np.log(least / top) / np.log(0.8))).tolist()

    def formula(self, moments: Moments) -> float:
        """The alpha at which unrelated groups of variables are joined with a chance of at most 5%."""
        threshold = -special.ndtri(0.05 / (2 * moments.size**2)) / np.sqrt(moments.n_effective)
        return float(np.median(moments.variances) * min(threshold, 1.0))

    def by_formula(self, moments: Moments) -> Family:
        return self if self.given else replace(self, value=self.formula(self.view(moments)))

    def view(self, moments: Moments) -> Moments:
        seen = super().view(moments)
        if not (seen.indefinite or (moments.indefinite and is_wide(seen.size))):
            return seen
        # Too many variables to repair pairwise moments, so the gaps are filled with the mean.
        rows = seen.rows
        return RowMoments(rows * np.sqrt(len(rows)), np.ones(len(rows)), np.zeros(seen.size), memory=seen.memory)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        if is_wide(moments.size) and moments.weights is not None:
            chosen, noise = wide_neighborhoods(moments, self.value)
            return Estimate(self._regressions(chosen, noise, moments))
        gram, alpha = moments.dense, self.value
        chosen = coefficients = neighborhoods(gram, alpha, start=start.state if start else None)
        if self.refit:
            graph, alpha = _joined(chosen, self.rule), 0.0
            coefficients = neighborhoods(gram, np.where(graph.toarray(), 0.0, np.inf), start=chosen)
        rows = np.repeat(np.arange(len(gram)), np.diff(coefficients.indptr))
        explained = coefficients.data * gram[rows, coefficients.indices] + alpha * abs(coefficients.data)
        noise = gram.diagonal() - np.bincount(rows, explained, len(gram))
        return Estimate(self._regressions(coefficients, noise, moments), state=chosen)

    def _regressions(self, coefficients: sparse.csr_array, noise: Array, moments: Moments) -> Regressions:
        values = sparse.eye_array(moments.size, format="csr") - coefficients
        values.data /= np.repeat(np.maximum(noise, _LEAST_NOISE * moments.variances), np.diff(values.indptr))
        return Regressions(values, "precision", rule=self.rule)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "rule": self.rule, "refit": self.refit}

    def memory(self, n_rows: int, size: int) -> float:
        return (16.0 * n_rows + 4000) * size if is_wide(size) else float(_DENSE_BYTES * size**2)
