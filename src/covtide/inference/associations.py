"""Correlations and partial correlations of all pairs, with the variance that each would have if it were zero."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse, special

from covtide.compute.arrays import Array
from covtide.compute.tasks import run
from covtide.families.glasso import Glasso
from covtide.fitting.fit import Options, fit
from covtide.fitting.gaps import Completion
from covtide.inference.null import Margins
from covtide.inference.sampling import Sampling, coincidence, unit
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.factorizations import Cholesky
from covtide.matrices.pairwise import pairwise_covariance
from covtide.moments.bands import Bands
from covtide.preprocess.components import DOMINANT_EIGENVALUE
from covtide.preprocess.preparation import Prepared
from covtide.solvers.lasso.solver import neighborhoods
from covtide.solvers.pc.conditioning import given_neighbors

_MOST_CONDITIONED = 0.6  # variables for each effective row, up to which a pair is conditioned on all the others
_PENALTY = 0.9  # of the universal threshold, √(2 log p) standard errors
_FACTOR_GAP = 1.5  # the least ratio of the last factor's eigenvalue to the next; those of noise lie closer together
_DIMENSIONS_PER_FACTOR = 3  # at least, since the small eigenvalues of noise lie far apart too
_GROWTH = 1.4  # of the number of factors from one try to the next
_MOST_DISPERSION = 1.08  # of the variance of absent edges, at which a test at 5% rejects 6%


@dataclass(frozen=True, eq=False)
class Associations:
    """p × p tables, to be read above the diagonal, with NaN where nothing is known.

    The variance of an estimate is about `serial` times `coincidence`. `margins` and `gaussian` describe each column.
    """

    estimate: Array
    serial: Array
    coincidence: Array
    margins: Margins
    gaussian: Array
    method: str
    n_factors: int = 0
    n_conditioned: float = 0.0  # the variables and factors that a pair is conditioned on, on average


@dataclass(frozen=True, eq=False)
class _Regressions:
    """Partial correlations, the residuals that judge them, and the leverage of each one's regressors in each band."""

    estimate: Array
    residuals: Array  # over their standard deviations
    own: Array
    method: str
    n_factors: int = 0

    @property
    def counts(self) -> tuple[int, float]:
        """The number of factors, and the mean number of regressors of a pair."""
        return self.n_factors, float(2 * self.own.sum(axis=0).mean())

    def turn(self) -> Array:
        """Return the turn that gives each pair of residuals the correlation that is being tested."""
        rows = unit(self.residuals)
        wanted, present = (np.arctanh(values.clip(-0.999, 0.999)) for values in (self.estimate, rows.T @ rows))
        return np.tanh((wanted - present) / 2)


def correlations(rows: Array, sampling: Sampling) -> Associations:
    """For centred rows. With gaps, each pair uses the rows in which both are observed."""
    seen = (~np.isnan(rows)).astype(float)
    rows = unit(np.nan_to_num(rows))
    serial, margins = sampling.serial(rows), Margins.of(rows, seen.sum(axis=0))
    if seen.all():
        return Associations(rows.T @ rows, serial, coincidence(rows), margins, sampling.gaussian(rows), "pearson")

    n, squares = len(rows), np.square(rows)
    counts, sums, sizes = seen.T @ seen, rows.T @ seen, squares.T @ seen
    counts[counts * sampling.freedom < 2.5 * n] = np.nan
    spreads = sizes - sums**2 / counts
    spreads[spreads <= 1e-12 * sizes] = np.nan
    estimate = pairwise_covariance(rows.T @ rows, sums, counts, sums / counts) * counts / np.sqrt(spreads * spreads.T)
    serial = _across_gaps(serial, seen, sampling) * (n - 1) / (counts - 1)
    together = counts * (squares.T @ squares) / (sizes * sizes.T)
    return Associations(estimate, serial, together, margins, np.zeros(len(serial), dtype=bool), "pairwise")


def _across_gaps(serial: Array, seen: Array, sampling: Sampling) -> Array:
    """Zero filling weakens the dependence of each series by its own gaps, but gaps that two share count only once."""
    unbroken = seen[1:] * seen[:-1]
    together = unbroken.T @ unbroken / np.maximum(seen.T @ seen, 1)
    shared = together / np.maximum(np.outer(together.diagonal(), together.diagonal()), 1e-9)
    return serial + np.maximum(serial - 1 / sampling.freedom, 0) * (shared - 1)


def partial_correlations(rows: Array, sampling: Sampling, variance_inflation: float) -> Associations:
    """For centred, complete rows, of which `variance_inflation` are worth one independent row."""
    rows = unit(rows)
    found = _regress(rows.T @ rows, rows, sampling, variance_inflation)
    turn = found.turn()
    serial = sampling.serial(found.residuals, turn, found.own)
    columns = Margins.of(found.residuals, len(rows)), sampling.gaussian(found.residuals)
    return Associations(
        found.estimate, serial, coincidence(found.residuals, turn), *columns, found.method, *found.counts
    )


def completed_partial_correlations(prepared: Prepared, options: Options, sampling: Sampling) -> Associations:
    """For rows with gaps: one Newton step on the likelihood of the observed cells, from a sparse fit.

    Completing the rows under the fit draws every estimate towards the fit, by the share of its information that is
    missing. Dividing the difference by the share that is left undoes this.
    """
    n = prepared.raw.shape[0]
    model = fit(Glasso(refit="try", tol=1e-5), prepared.raw, options).matrix
    completion = Completion(prepared, np.ones(n), prepared.moments)
    for _ in range(3):  # the mean and the neighbours in time settle together
        moments = completion.moments(model)
    rows = completion.mixing @ completion.rows * (completion.pairwise.scale / moments.scale)
    precision = model.dense("precision")
    fitted = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    coverage = 1 - completion.gaps.missing.mean()
    found = _regress(moments.standardized.dense, rows, sampling, prepared.series.variance_inflation / coverage)
    turn = found.turn()

    seen = 1.0 - completion.gaps.missing
    counts = seen.T @ seen
    counts[counts < 4] = np.nan
    overlap = n * counts / np.outer(counts.diagonal(), counts.diagonal())
    kept = np.square(found.residuals).sum(axis=0)
    share = np.outer(kept, kept) * overlap
    return Associations(
        fitted + (found.estimate - fitted) / share,
        _across_gaps(sampling.serial(found.residuals, turn, found.own), seen, sampling) / share,
        np.maximum(coincidence(found.residuals, turn) / overlap, 1),  # residuals leak into the gaps, which lowers it
        Margins.of(found.residuals, seen.sum(axis=0)),
        np.zeros(len(share), dtype=bool),
        f"{found.method}, gaps completed",
        *found.counts,
    )


def conditions_on_all(p: int, sampling: Sampling, variance_inflation: float) -> bool:
    """Whether the rows are enough to condition each pair on all the other variables."""
    return p <= max(2, _MOST_CONDITIONED * sampling.freedom / variance_inflation)


def _regress(gram: Array, rows: Array, sampling: Sampling, variance_inflation: float) -> _Regressions:
    if conditions_on_all(len(gram), sampling, variance_inflation):
        with suppress(NotDefiniteError):
            return _on_all(gram, rows, sampling.bands)
        return _on_neighbors(gram, rows, sampling)
    weights, clear = _factors(rows, sampling.freedom)
    found = _on_factors(gram, rows, sampling, weights[:, :clear])
    if weights.shape[1] == clear:
        return found
    # Factors may fade into the noise without a gap. Each costs power, so take only as many as make the graph sparse.
    count, least = clear, _dispersion(found, sampling)
    while least > _MOST_DISPERSION and count < weights.shape[1]:
        count = min(int(_GROWTH * count) + 2, weights.shape[1])
        deeper = _on_factors(gram, rows, sampling, weights[:, :count])
        if (dispersion := _dispersion(deeper, sampling)) < least:
            found, least = deeper, dispersion
    return found


def _dispersion(found: _Regressions, sampling: Sampling) -> float:
    """Return the variance of the bulk of the estimates, over what it would be in a sparse graph."""
    pairs = np.triu_indices(len(found.estimate), 1)
    variances = sampling.serial(found.residuals, own=found.own)[pairs]
    together = np.mean(coincidence(found.residuals)[pairs])
    freedom = max(1 / np.median(variances), 2)
    expected = freedom * special.betaincinv(0.5, (freedom - 1) / 2, 0.5)
    return float(np.median(found.estimate[pairs] ** 2 / variances) / together / expected)


def _on_factors(gram: Array, rows: Array, sampling: Sampling, weights: Array) -> _Regressions:
    """Condition each pair on the factors with these `weights`, and on its neighbours."""
    if not weights.size:
        return _on_neighbors(gram, rows, sampling)
    # All the other variables together would reveal the common factors, which a few neighbours cannot.
    factors, covariances = rows @ weights, gram @ weights
    loadings = np.linalg.solve(weights.T @ covariances, covariances.T)
    gram, rows = gram - covariances @ loadings, rows - factors @ loadings
    scale = np.sqrt(np.maximum(gram.diagonal(), 1e-12))
    found = _on_neighbors(gram / np.outer(scale, scale), rows / scale, sampling)
    own = found.own + sampling.bands.shares(factors).sum(axis=1, keepdims=True) / 2
    return replace(found, own=own, n_factors=weights.shape[1])


def _factors(rows: Array, freedom: float) -> tuple[Array, int]:
    """Return the weights of the principal components above the noise, as columns, and how many precede a wide gap."""
    n, p = rows.shape
    values, vectors = np.linalg.eigh(rows @ rows.T if n < p else rows.T @ rows)
    values, vectors = values[::-1], vectors[:, ::-1]
    leading = values[: int(min(freedom, p)) // _DIMENSIONS_PER_FACTOR + 1]
    gaps = (leading[:-1] > _FACTOR_GAP * leading[1:]) & (leading[:-1] > DOMINANT_EIGENVALUE * values.sum() / p)
    clear = int(np.flatnonzero(gaps).max(initial=-1) + 1)
    # The Marchenko–Pastur edge of what the earlier components leave.
    before = np.arange(len(leading) - 1)
    left = values.sum() - np.cumsum(leading)[:-1] + leading[:-1]
    edges = left * ((p - before) ** -0.5 + (freedom - before) ** -0.5) ** 2
    count = max(clear, np.argmin(np.append(leading[:-1] > edges, False)))
    return rows.T @ vectors[:, :count] if n < p else vectors[:, :count], clear


def _on_all(gram: Array, rows: Array, bands: Bands) -> _Regressions:
    factor = Cholesky(gram)
    scale = factor.inverse.diagonal() ** -0.5
    residuals = rows @ (factor.inverse * scale)
    everything = bands.shares(linalg.solve_triangular(factor.lower, rows.T, lower=True).T).sum(axis=1, keepdims=True)
    own = everything / 2 - bands.shares(residuals)  # a pair's regressors are all but the two themselves
    return _Regressions(-factor.inverse * np.outer(scale, scale), residuals, own, "all others")


def _on_neighbors(gram: Array, rows: Array, sampling: Sampling) -> _Regressions:
    """Condition each pair on the lasso neighbours of both its ends (Belloni, Chernozhukov and Hansen 2014).

    Unlike a lasso coefficient the result is not shrunk, and it is zero for an absent edge as long as either end has
    found all of its neighbours.
    """
    p, chosen = len(gram), _neighbors(gram, rows, sampling)
    later = run(_given_neighbors, np.array_split(np.arange(p), 1 + p // 64), gram, chosen, label="Testing edges")
    estimate = np.zeros((p, p))
    estimate[np.triu_indices(p, 1)] = np.nan_to_num(np.concatenate(later))
    coefficients = neighborhoods(gram, np.where(chosen.toarray() != 0, 0.0, np.inf), start=chosen)
    noise = np.maximum(1 - (coefficients * gram).sum(axis=1), 1e-12)
    residuals = (rows - rows @ coefficients.T) / np.sqrt(noise)
    own = sampling.bands.shares(rows) @ (chosen != 0).T
    return _Regressions(estimate + estimate.T, residuals, own, "double selection")


def _given_neighbors(variables: Array, gram: Array, chosen: sparse.csr_array) -> Array:
    return np.concatenate([given_neighbors(gram, chosen.indptr, chosen.indices, j) for j in variables])


def _neighbors(gram: Array, rows: Array, sampling: Sampling) -> sparse.csr_array:
    """Return lasso coefficients under penalties that follow the noise of each regression and predictor."""
    residuals, coefficients, noise = rows, None, np.ones(len(gram))
    for _ in range(4):
        penalty = _PENALTY * np.sqrt(2 * np.log(len(gram)) * sampling.rough(residuals, rows) * noise[:, None])
        coefficients = neighborhoods(gram, penalty, start=coefficients)
        residuals = rows - rows @ coefficients.T
        noise = np.maximum(1 - (coefficients * gram + abs(coefficients) * penalty).sum(axis=1), 1e-4)
    assert coefficients is not None
    return coefficients
