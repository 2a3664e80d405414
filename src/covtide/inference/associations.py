"""Correlations and partial correlations of all pairs, with the variance that each would have if it were zero."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, sparse, special

from covtide.compute.arrays import Array
from covtide.compute.tasks import run_here
from covtide.families.glasso import Glasso
from covtide.fitting.fit import Options, fit
from covtide.fitting.gaps import DenseCompletion
from covtide.inference.all_pairs import partial_correlation_table
from covtide.inference.null import Associations, Margins
from covtide.inference.sampling import SamplingModel, cokurtosis, normalized, row_blocks
from covtide.matrices.base import Matrix, NotDefiniteError
from covtide.matrices.factorizations import Cholesky
from covtide.moments.bands import Bands
from covtide.preprocess.components import DOMINANT_EIGENVALUE
from covtide.preprocess.preparation import Prepared
from covtide.selection.folds import blocked_splits
from covtide.solvers.lasso.solver import neighborhoods

_MOST_CONDITIONED = 0.6  # variables for each effective row, up to which a pair is conditioned on all the others
PENALTY = 0.9  # of the universal threshold, √(2 log p) standard errors
_FACTOR_GAP = 1.5  # the least ratio of the last factor's eigenvalue to the next; those of noise lie closer together
_DIMENSIONS_PER_FACTOR = 3  # at least, since the small eigenvalues of noise lie far apart too
# Factors are sums of the variables, so together with many neighbours they fix one end of a pair by the other.
_MOST_SPANNED = 0.5  # factors and neighbours of a pair for each variable, beyond which no factors are added
_GROWTH = 1.4  # of the number of factors from one try to the next
_MOST_DISPERSION = 1.08  # of the variance of absent edges, at which a test at 5% rejects 6%
_DISPERSION_VARIABLES = 600  # at most; their pairs give that variance to about half a percent
_MOST_MIXED = 0.999  # the largest correlation given to Fisher's z, which is infinite at 1
_FEWEST_PAIR_DOF, _FEWEST_PAIR_ROWS = 2.5, 4  # shared by a pair with missing values; with fewer, it is not tested
_LEAST_KEPT = 0.1  # of the share of complete rows, which a residual's own share should about reach
_BLOCKS = 4  # of time, of which one is held out to tune the graph that imputes
_EM_STEPS, _LASSO_ROUNDS = 3, 4  # empirical: for the imputed mean, and for the residual variances of the scaled lasso

_Table = Callable[[Array], Array]  # gives the partial correlations among some variables, to be read above the diagonal
_Tables = tuple[Array, Array, Array]  # the estimates, their Gaussian variances and their cokurtosis


@dataclass(frozen=True, eq=False)
class _Regressions:
    """Partial correlations, each column's residuals, and the leverage of its regressors in each frequency band."""

    estimates: _Table
    under: Callable[[Array], _Table]  # the estimates that the same regressors give under another correlation matrix
    residuals: Array  # over their standard deviations
    leverage: Array
    method: str
    n_factors: int = 0

    @property
    def n_conditioned(self) -> float:
        """The variables and factors that a pair is conditioned on, on average."""
        return float(2 * self.leverage.sum(axis=0).mean())

    def associations(self, sampling: SamplingModel) -> Associations:
        """Return the estimates with their variances, from residuals mixed to have the correlation being tested."""
        rows = normalized(self.residuals)
        estimate = self.estimates(np.arange(rows.shape[1]))
        mix = np.zeros(estimate.shape)

        def fill(part: slice) -> None:
            later = slice(part.start, None)
            both = estimate[part, later], rows[:, part].T @ rows[:, later]
            wanted, present = (_fisher(r, _MOST_MIXED) for r in both)
            mix[part, later] = np.tanh((wanted - present) / 2)

        run_here(fill, row_blocks(len(mix), len(mix)))
        variances = sampling.gaussian_variances(rows, mix, self.leverage), cokurtosis(rows, mix)
        columns = Margins.of(rows, len(rows)), sampling.is_exact(rows)
        return Associations(estimate, *variances, *columns, self.method, self.n_factors, self.n_conditioned)


@dataclass(frozen=True, eq=False)
class _Imputed:
    """The correlations of the fit under which gaps were filled, and a 1 for each cell that was `seen`."""

    correlations: Array
    seen: Array

    def corrected(self, tables: _Tables, found: _Regressions, some: Array, sampling: SamplingModel) -> _Tables:
        """Allow for the gaps in the `tables` among `some` variables, which took the filled rows as complete.

        Imputing shrinks each estimate, by the share of its information that is missing, towards what the same
        regressors give under the fit. Dividing the difference by the share that is left undoes this. On Fisher's
        scale, noise cannot take the result to ±1, which would pass for certainty.
        """
        (estimate, variance, joint), seen = tables, self.seen[:, some]
        counts = seen.T @ seen
        counts[counts < _FEWEST_PAIR_ROWS] = np.nan
        overlap = len(seen) * counts / np.outer(counts.diagonal(), counts.diagonal())
        kept, complete = np.square(found.residuals[:, some]).sum(axis=0), self.seen.all(axis=1).mean()
        kept[kept < _LEAST_KEPT * complete] = complete  # a copied column has no residual to measure it on
        share, joint = np.outer(kept, kept) * overlap, np.maximum(joint / overlap, 1)  # imputed residuals lower it
        fitted, filled = _fisher(found.under(self.correlations)(some)), _fisher(estimate)
        return np.tanh(fitted + (filled - fitted) / share), _across_gaps(variance, seen, sampling) / share, joint


def _fisher(correlations: Array, most: float = 1 - 1e-15) -> Array:
    return np.arctanh(correlations.clip(-most, most))


def correlations(rows: Array, sampling: SamplingModel, sources: int | None = None) -> Associations:
    """For centred rows. With missing values, each pair uses the rows in which both are observed.

    With `sources`, the tables have rows for only so many of the first columns.
    """
    seen = (~np.isnan(rows)).astype(float)
    rows = normalized(np.nan_to_num(rows))
    variance, margins = sampling.gaussian_variances(rows, sources=sources), Margins.of(rows, seen.sum(axis=0))
    n, squares = len(rows), np.square(rows)

    def summed(left: Array, right: Array) -> Array:
        return left[:, :sources].T @ right

    products, both = summed(rows, rows), summed(squares, squares)
    if seen.all():
        return Associations(products, variance, n * both, margins, sampling.is_exact(rows), "pearson")

    counts = summed(seen, seen)
    counts[counts * sampling.dof < _FEWEST_PAIR_DOF * n] = np.nan
    sums, sizes = ((summed(each, seen), summed(seen, each)) for each in (rows, squares))  # of a source, of a target
    spreads = np.ones(counts.shape)
    for total, size in zip(sums, sizes, strict=True):
        spread = size - total**2 / counts
        spreads *= np.where(spread > 1e-12 * size, spread, np.nan)
    estimate = (products - sums[0] * sums[1] / counts) / np.sqrt(spreads)
    variance = _across_gaps(variance, seen, sampling) * (n - 1) / (counts - 1)
    joint = counts * both / (sizes[0] * sizes[1])
    return Associations(estimate, variance, joint, margins, np.zeros(rows.shape[1], dtype=bool), "pairwise")


def _across_gaps(variance: Array, seen: Array, sampling: SamplingModel) -> Array:
    """Correct the variances for shared gaps: zero filling weakens each autocorrelation, but those count only once."""
    unbroken, sources = seen[1:] * seen[:-1], slice(len(variance))
    joint = unbroken[:, sources].T @ unbroken / np.maximum(seen[:, sources].T @ seen, 1)
    own = unbroken.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    shared = joint / np.maximum(np.outer(own[sources], own), 1e-9)
    return variance + np.maximum(variance - 1 / sampling.dof, 0) * (shared - 1)


def partial_correlations(rows: Array, sampling: SamplingModel, variance_inflation: float) -> Associations:
    """For centred, complete rows, of which `variance_inflation` are worth one independent row."""
    rows = normalized(rows)
    return _regress(rows.T @ rows, rows, sampling, variance_inflation).associations(sampling)


def completed_partial_correlations(prepared: Prepared, options: Options, sampling: SamplingModel) -> Associations:
    """For missing values: one Newton step on the likelihood of the observed cells, from a sparse fit."""
    model = _imputer(prepared, options)
    completion = DenseCompletion(prepared, np.ones(prepared.raw.shape[0]), prepared.moments)
    for _ in range(_EM_STEPS):
        moments = completion.moments(model)
    rows = completion.mixing @ completion.rows * (completion.pairwise.scale / moments.scale)
    imputed = _Imputed(model.scaled(model.diagonal() ** -0.5).dense(), 1.0 - completion.gaps.missing)
    variance_inflation = prepared.series.variance_inflation / imputed.seen.mean()
    regressions = _regress(moments.standardized.dense, rows, sampling, variance_inflation, imputed)
    found, p = regressions.associations(sampling), rows.shape[1]
    tables = found.estimate, found.gaussian_variance, found.cokurtosis
    estimate, variance, joint = imputed.corrected(tables, regressions, np.arange(p), sampling)
    return replace(
        found,
        estimate=estimate,
        gaussian_variance=variance,
        cokurtosis=joint,
        margins=Margins.of(regressions.residuals, imputed.seen.sum(axis=0)),
        exact=np.zeros(p, dtype=bool),
        method=f"{found.method}, gaps completed",
    )


def _imputer(prepared: Prepared, options: Options) -> Matrix:
    """Return the sparse fit under which the gaps are filled."""
    # An untuned graph breaks the level where neighbours are close. One inner block is enough to tune it.
    inner = replace(options, cv=blocked_splits(prepared.series, _BLOCKS, for_graph=True)[1:2] or "auto")
    return fit(Glasso(refit="try").rough(), prepared.raw, inner, prepared).matrix


def conditions_on_all(p: int, sampling: SamplingModel, variance_inflation: float) -> bool:
    """Whether the rows are enough to condition each pair on all the other variables."""
    return p <= max(2, _MOST_CONDITIONED * sampling.dof / variance_inflation)


def _regress(
    gram: Array, rows: Array, sampling: SamplingModel, variance_inflation: float, imputed: _Imputed | None = None
) -> _Regressions:
    if conditions_on_all(len(gram), sampling, variance_inflation):
        with suppress(NotDefiniteError):
            return _on_all(gram, rows, sampling.bands)
        return _on_neighbors(gram, rows, sampling)
    weights, separated = _factors(rows, sampling.dof)
    found = _on_factors(gram, rows, sampling, weights[:, :separated])
    if weights.shape[1] == separated:
        return found
    # The spectrum may have no gap. Each factor costs power, so add only as many as make the graph sparse.
    count, least = separated, _dispersion(found, sampling, imputed)
    while least > _MOST_DISPERSION and count < weights.shape[1]:
        count = min(int(_GROWTH * count) + 2, weights.shape[1])
        candidate = _on_factors(gram, rows, sampling, weights[:, :count])
        if candidate.n_conditioned > _MOST_SPANNED * len(gram):
            break
        if (dispersion := _dispersion(candidate, sampling, imputed)) < least:
            found, least = candidate, dispersion
    return found


def _dispersion(found: _Regressions, sampling: SamplingModel, imputed: _Imputed | None) -> float:
    """Return the variance of the bulk of the estimates, over what it would be in a sparse graph."""
    some = np.sort(np.random.default_rng(0).permutation(found.residuals.shape[1])[:_DISPERSION_VARIABLES])
    residuals, own = found.residuals[:, some], found.leverage[:, some]
    tables = found.estimates(some), sampling.gaussian_variances(residuals, own=own), cokurtosis(residuals)
    if imputed is not None:
        tables = imputed.corrected(tables, found, some, sampling)
    if not (pairs := np.triu(~np.isnan(tables[1]), 1)).any():
        return 1.0
    estimates, variances, joint = (table[pairs] for table in tables)
    dof = max(1 / np.median(variances), 2)
    expected = dof * special.betaincinv(0.5, (dof - 1) / 2, 0.5)
    return float(np.median(estimates**2 / variances) / joint.mean() / expected)


def _on_factors(gram: Array, rows: Array, sampling: SamplingModel, weights: Array) -> _Regressions:
    """Condition each pair on the factors with these `weights`, and on its neighbours."""
    if not weights.size:
        return _on_neighbors(gram, rows, sampling)
    # Conditioning on all variables would remove the common factors. A few neighbours do not.
    factors, (left, loadings, scale) = rows @ weights, _without_factors(gram, weights)
    found = _on_neighbors(left, (rows - factors @ loadings) / scale, sampling)
    leverage = found.leverage + sampling.bands.shares(factors).sum(axis=1, keepdims=True) / 2

    def under(other: Array) -> _Table:
        return found.under(_without_factors(other, weights)[0])

    return replace(found, under=under, leverage=leverage, n_factors=weights.shape[1])


def _without_factors(gram: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the correlations of the residuals on some factors, the loadings, and the scale of each residual."""
    covariances = gram @ weights
    loadings = np.linalg.solve(weights.T @ covariances, covariances.T)
    left = covariances @ loadings
    np.subtract(gram, left, out=left)
    scale = np.sqrt(np.maximum(left.diagonal(), 1e-12))
    for part in row_blocks(*left.shape):
        left[part] /= np.outer(scale[part], scale)
    return left, loadings, scale


def _factors(rows: Array, dof: float) -> tuple[Array, int]:
    """Return the principal components above the noise, as columns, and how many precede a wide eigenvalue gap."""
    n, p = rows.shape
    values, vectors = np.linalg.eigh(rows @ rows.T if n < p else rows.T @ rows)
    values, vectors = values[::-1], vectors[:, ::-1]
    leading = values[: int(min(dof, p)) // _DIMENSIONS_PER_FACTOR + 1]
    gaps = (leading[:-1] > _FACTOR_GAP * leading[1:]) & (leading[:-1] > DOMINANT_EIGENVALUE * values.sum() / p)
    separated = int(np.flatnonzero(gaps).max(initial=-1) + 1)
    # The Marchenko–Pastur edge of what the earlier components leave.
    before = np.arange(len(leading) - 1)
    left = values.sum() - np.cumsum(leading)[:-1] + leading[:-1]
    edges = left * ((p - before) ** -0.5 + (dof - before) ** -0.5) ** 2
    count = max(separated, np.argmin(np.append(leading[:-1] > edges, False)))
    return rows.T @ vectors[:, :count] if n < p else vectors[:, :count], separated


def _on_all(gram: Array, rows: Array, bands: Bands) -> _Regressions:
    factor = Cholesky(gram)
    scale = factor.inverse.diagonal() ** -0.5
    residuals = rows @ (factor.inverse * scale)
    everything = bands.shares(linalg.solve_triangular(factor.lower, rows.T, lower=True).T).sum(axis=1, keepdims=True)
    leverage = everything / 2 - bands.shares(residuals)  # a pair's regressors are all but the two themselves

    def under(other: Array) -> _Table:
        return _given_all(np.linalg.inv(other))

    return _Regressions(_given_all(factor.inverse), under, residuals, leverage, "all others")


def _given_all(precision: Array) -> _Table:
    scale = precision.diagonal() ** -0.5
    estimate = -precision * np.outer(scale, scale)
    return lambda some: estimate[np.ix_(some, some)]


def _on_neighbors(gram: Array, rows: Array, sampling: SamplingModel) -> _Regressions:
    """Condition each pair on the lasso neighbours of both its ends (Belloni, Chernozhukov and Hansen 2014).

    Unlike a lasso coefficient the result is not shrunk, and it is zero for an absent edge as long as either end has
    found all of its neighbours.
    """
    chosen, penalty = _neighbors(gram, rows, sampling), np.full(gram.shape, np.inf)
    penalty[chosen.nonzero()] = 0
    coefficients = neighborhoods(gram, penalty, start=chosen)
    noise = np.maximum(1 - (coefficients * gram).sum(axis=1), 1e-12)
    residuals = (rows - rows @ coefficients.T) / np.sqrt(noise)
    leverage = sampling.bands.shares(rows) @ (chosen != 0).T

    def under(other: Array) -> _Table:
        return partial(partial_correlation_table, other, chosen)

    return _Regressions(under(gram), under, residuals, leverage, "double selection")


def _neighbors(gram: Array, rows: Array, sampling: SamplingModel) -> sparse.csr_array:
    """Return lasso coefficients under penalties that follow the noise of each regression and predictor."""
    residuals, coefficients, noise, penalty = rows, None, np.ones(len(gram)), np.empty(gram.shape)
    for _ in range(_LASSO_ROUNDS):
        penalty = sampling.unadjusted_variances(residuals, rows, out=penalty)
        penalty *= PENALTY**2 * 2 * np.log(len(gram)) * noise[:, None]
        np.sqrt(penalty, out=penalty)
        coefficients = neighborhoods(gram, penalty, start=coefficients)
        residuals = rows - rows @ coefficients.T
        noise = np.maximum(1 - (coefficients * gram + abs(coefficients) * penalty).sum(axis=1), 1e-4)
    assert coefficients is not None
    return coefficients
