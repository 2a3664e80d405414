"""Neighbourhood selection (Meinshausen and Bühlmann 2006): a lasso of each variable on all the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse, special

from covtide import cutoffs
from covtide.compute.arrays import Array
from covtide.compute.memory import budget, require
from covtide.compute.settings import current
from covtide.families.base import Estimate, Family, Restores
from covtide.families.glasso import Glasso, graph_under_factors
from covtide.families.levels import floored, largest_covariance, penalty_grid
from covtide.families.policy import PathScorer, Policy
from covtide.matrices.base import Matrix, entry_rows
from covtide.matrices.explicit import Explicit
from covtide.moments.base import Moments
from covtide.moments.filling import filled
from covtide.moments.rows import RowMoments
from covtide.solvers.lasso.path import neighborhood_path
from covtide.solvers.lasso.solver import neighborhoods
from covtide.solvers.lasso.wide import (
    as_variables,
    least_squares,
    some_neighborhoods,
    strongest_covariates,
    wide_neighborhoods,
)

_SAMPLED = 400  # regressions, whose mean loss tells neighbouring penalties apart
_COVARIATES = 4  # of a sampled variable: those most correlated with it, which may choose it without being chosen
_DENSE_BYTES = 48  # for each entry of S
_RISES = 2  # of the sampled loss above its least, after which a path ends
_STEP, _DEPTH = 0.8, 1e-4  # of the grid; a finer step costs more fits (empirical)
_LEVEL = 0.05  # the chance of joining unrelated groups (Meinshausen and Bühlmann 2006, eq. 9)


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
    by_rows = not (test.indefinite or test.tall)
    errors = np.square(values @ test.rows.T).sum(1) if by_rows else (values * (values @ test.dense)).sum(axis=1)
    return float(np.mean(errors / precisions - np.log(precisions * scale**2)) / 2)


def is_wide(size: int) -> bool:
    """Whether the regressions must work from the rows, since S is too large."""
    return size > cutoffs.MOST_DENSE or _DENSE_BYTES * size**2 > budget()


def _sample(size: int) -> Array:
    """Return the variables whose regressions are cross-validated."""
    count = min(size, _SAMPLED) if size > cutoffs.MOST_DENSE else size
    return np.sort(np.random.default_rng(0).choice(size, count, replace=False))


@dataclass(frozen=True, eq=False, kw_only=True)
class Neighborhoods(Family, PathScorer):
    """Minimise |x_j − Xβ|² / 2n + alpha·|β|₁ for each variable j. `value` is alpha.

    With `refit`, the coefficients are then fitted by least squares on the graph. Cross-validation needs that: the
    lasso's own predictions are best at a penalty that lets in several false edges for each true one.
    """

    rule: str = "and"
    refit: bool = False

    name = "neighborhood"
    setting = "alpha"
    restores = Restores.NOTHING
    rate = 0.5
    policy = Policy(loss="pseudo-likelihood", patience=3, from_empty_graph=True)

    def grid(self, moments: Moments) -> list[float]:
        found = None
        if is_wide(moments.size) and moments.weights is not None:
            found = strongest_covariates(as_variables(moments), _sample(moments.size), 1)[1]
            if moments.size > cutoffs.MOST_DENSE:  # a few clear edges that the sample misses must still be found
                found = max(found, self.formula(moments))
        return penalty_grid(moments, largest_covariance(moments, found), _STEP, _DEPTH)

    def formula(self, moments: Moments) -> float:
        """The alpha at which unrelated groups of variables are joined with a chance of at most `_LEVEL`."""
        threshold = -special.ndtri(_LEVEL / (2 * moments.size**2)) / np.sqrt(moments.n_effective)
        return float(np.median(moments.variances) * min(threshold, 1.0))

    def view(self, moments: Moments) -> Moments:
        return super().view(filled(moments) if moments.size > cutoffs.MOST_REPAIRED else moments)

    def uses_em(self, size: int) -> bool:
        """Pairwise moments of many variables are too dear to repair."""
        return size > cutoffs.MOST_PAIRWISE

    def imputer(self, moments: Moments) -> Family:
        """The regressions are no joint distribution, so a graph that is one stands in for them."""
        return graph_under_factors(moments) or Glasso(refit="support").by_formula(moments)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        if is_wide(moments.size) and moments.weights is not None:
            variables = as_variables(moments)
            chosen, noise = wide_neighborhoods(moments, variables, self.value)
            if self.refit:
                chosen, noise = least_squares(variables, self._graph(chosen))
            return Estimate(self._regressions(chosen, noise, moments))
        require(_DENSE_BYTES * moments.size**2, f"Regressing {moments.size:,} variables with gaps", "Fill the gaps.")
        gram, alpha = moments.dense, self.value
        if start is None and current().client is not None:
            (chosen,) = neighborhood_path(gram, [alpha])  # this one runs as tasks on the cluster
        else:
            chosen = neighborhoods(gram, alpha, start=start.state if start else None)
        coefficients = chosen
        if self.refit:
            graph, alpha = self._graph(chosen).toarray(), 0.0
            coefficients = neighborhoods(gram, np.where(graph, 0.0, np.inf), start=chosen)
        noise = _residual_variances(gram, coefficients, alpha)
        return Estimate(self._regressions(coefficients, noise, moments), state=chosen)

    def _graph(self, chosen: sparse.csr_array) -> sparse.csr_array:
        ends = chosen != 0
        return sparse.csr_array(ends.multiply(ends.T) if self.rule == "and" else ends + ends.T)

    def scorable_path(self, moments: Moments, loss: str) -> list[Self]:
        return self.path(moments) if moments.size > cutoffs.MOST_DENSE and moments.weights is not None else []

    def path_losses(self, path: Sequence[Self], train: Moments, test: Moments, scale: Array, loss: str) -> Array:
        """Score a sample of the regressions, each on all the variables. Penalties well past the best are left out."""
        view, p = self.view(train), train.size
        variables, targets, held_out = as_variables(view), _sample(p), as_variables(test)
        units = train.scale if self.standardize else np.ones(p)
        held_out /= units[:, None]
        near = strongest_covariates(variables, targets, _COVARIATES)[0].ravel() if self.rule == "or" else targets[:0]
        sampled = sparse.diags_array(np.isin(np.arange(p), targets), dtype=float)
        losses, chosen = np.full(len(path), np.inf), sparse.csr_array((p, p))
        for step, recipe in enumerate(path):
            own = some_neighborhoods(variables, recipe.value, targets, chosen)
            others = np.setdiff1d(np.r_[own.indices, near], targets)
            chosen = own + some_neighborhoods(variables, recipe.value, others, chosen)
            coefficients, noise = least_squares(variables, sparse.csr_array(sampled @ self._graph(chosen)))
            noise = floored(noise, view.variances)[targets]
            errors = np.square(held_out[targets] - coefficients[targets] @ held_out).sum(axis=1)
            # As a share of the loss of all the variables, so that a gain by chance is as large as it is there.
            losses[step] = np.sum(errors / noise + np.log(noise * (units / scale)[targets] ** 2)) / (2 * p)
            if np.sum(losses[losses.argmin() : step + 1] > losses.min()) >= _RISES:
                break
        return losses

    def along(self, moments: Moments, alphas: Sequence[float]) -> list[Estimate]:
        """Return the estimates for some falling penalties, where S is small enough to be formed."""
        view = self.view(moments)
        fits = zip(neighborhood_path(view.dense, alphas), alphas, strict=True)
        matrices = (self._regressions(each, _residual_variances(view.dense, each, alpha), view) for each, alpha in fits)
        return [self.in_units(Estimate(matrix), moments) for matrix in matrices]

    def _regressions(self, coefficients: sparse.csr_array, noise: Array, moments: Moments) -> Regressions:
        noise = floored(noise, moments.variances)
        # Each row of (I − B) / noise starts with its diagonal. Inserting that is quicker than sparse arithmetic.
        starts, own = coefficients.indptr, np.arange(moments.size + 1, dtype=coefficients.indptr.dtype)
        values = np.insert(-coefficients.data / np.repeat(noise, np.diff(starts)), starts[:-1], 1 / noise)
        parts = values, np.insert(coefficients.indices, starts[:-1], own[:-1]), starts + own
        return Regressions(sparse.csr_array(parts, coefficients.shape), "precision", rule=self.rule)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "rule": self.rule, "refit": self.refit}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return (16.0 * n_rows + 4000) * size if is_wide(size) else float(_DENSE_BYTES * size**2)


def _residual_variances(gram: Array, coefficients: sparse.csr_array, alpha: float) -> Array:
    """Return the residual variances, which at the lasso's optimum are S_jj − βᵀs − alpha·|β|₁."""
    rows = entry_rows(coefficients)
    explained = coefficients.data * gram.take(rows * len(gram) + coefficients.indices) + alpha * abs(coefficients.data)
    return gram.diagonal() - np.bincount(rows, explained, len(gram))
