"""Neighbourhood selection (Meinshausen and Bühlmann 2006): a lasso of each variable on all the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse, special

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.memory import budget
from covtide.compute.settings import current
from covtide.families.base import Estimate, Family
from covtide.families.glasso import largest_covariance
from covtide.matrices.base import Matrix, entry_rows
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.moments.rows import RowMoments
from covtide.solvers.lasso import neighborhoods
from covtide.solvers.lasso_path import neighborhood_path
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

    def links(self) -> sparse.csr_array:
        """Return the edges that the rule admits, both ways, weighted by the mean of their two partial correlations."""
        values, scale = self.values, self.values.diagonal() ** -0.5
        rows = entry_rows(values)
        # The real part counts the ends that chose an edge, so that one sum finds both the graph and its weights.
        votes = (rows != values.indices) - 0.5j * values.data * scale[rows] * scale[values.indices]
        votes = sparse.csr_array((votes, values.indices, values.indptr), values.shape)
        votes = votes + votes.T
        weights = votes.data.imag.clip(-1, 1) * (votes.data.real >= (2 if self.rule == "and" else 1))
        links = sparse.csr_array((weights, votes.indices, votes.indptr), values.shape)
        links.eliminate_zeros()
        return links

    def graph(self) -> sparse.coo_array:
        return sparse.triu(self.links(), 1, format="coo")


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
    restores = "nothing"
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
        top = largest_covariance(moments)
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
        if start is None and current().client is not None:
            (chosen,) = neighborhood_path(gram, [alpha])  # its tasks can travel
        else:
            chosen = neighborhoods(gram, alpha, start=start.state if start else None)
        coefficients = chosen
        if self.refit:
            ends, alpha = chosen.toarray() != 0, 0.0
            graph = ends & ends.T if self.rule == "and" else ends | ends.T
            coefficients = neighborhoods(gram, np.where(graph, 0.0, np.inf), start=chosen)
        return Estimate(self._regressions(coefficients, _noise(gram, coefficients, alpha), moments), state=chosen)

    def along(self, moments: Moments, alphas: Sequence[float]) -> list[Estimate]:
        """Return the estimates for some falling penalties, where S is small enough to be formed."""
        view = self.view(moments)
        estimates = []
        for alpha, coefficients in zip(alphas, neighborhood_path(view.dense, alphas), strict=True):
            matrix = self._regressions(coefficients, _noise(view.dense, coefficients, alpha), view)
            estimates.append(Estimate(matrix.scaled(moments.scale) if self.standardize else matrix))
        return estimates

    def _regressions(self, coefficients: sparse.csr_array, noise: Array, moments: Moments) -> Regressions:
        noise = np.maximum(noise, _LEAST_NOISE * moments.variances)
        parts = _precision_rows(coefficients.data, coefficients.indices, coefficients.indptr, noise)
        return Regressions(sparse.csr_array(parts, coefficients.shape), "precision", rule=self.rule)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "rule": self.rule, "refit": self.refit}

    def memory(self, n_rows: int, size: int) -> float:
        return (16.0 * n_rows + 4000) * size if is_wide(size) else float(_DENSE_BYTES * size**2)


def _noise(gram: Array, coefficients: sparse.csr_array, alpha: float) -> Array:
    """Return the residual variances, which at the lasso's optimum are S_jj − βᵀs − alpha·|β|₁."""
    rows = entry_rows(coefficients)
    explained = coefficients.data * gram.take(rows * len(gram) + coefficients.indices) + alpha * abs(coefficients.data)
    return gram.diagonal() - np.bincount(rows, explained, len(gram))


@kernel
def _precision_rows(data: Array, indices: Array, starts: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Return (I − B) / noise, by rows, in CSR form."""
    p = len(noise)
    values, columns = np.empty(len(data) + p), np.empty(len(data) + p, np.int32)
    for j in range(p):
        values[starts[j] + j], columns[starts[j] + j] = 1.0 / noise[j], j
        for m in range(starts[j], starts[j + 1]):
            values[m + j + 1], columns[m + j + 1] = -data[m] / noise[j], indices[m]
    return values, columns, (starts + np.arange(p + 1)).astype(np.int32)
