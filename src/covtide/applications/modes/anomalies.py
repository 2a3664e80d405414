"""Centred, imputed rows, multiplied a block of columns at a time so that a large field is never copied."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigsh

from covtide.compute import blas
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import checkpoint
from covtide.moments.columns import Columns, Index, blocks, read
from covtide.moments.footprint import Footprint
from covtide.moments.series import Series

_LARGEST_GRAM = 3000  # beyond this side, Lanczos steps cost less than the Gram matrix
_MOST_STEPS, _TOLERANCE = 300, 1e-3  # of imputation; it stops once z-scores change by far less than their noise
_POWER_STEPS = 3  # for the first subspace, which later steps refine
_EXTRA_MODES = 5  # imputed beyond twice those wanted, so that the wanted ones are far from the truncation


@dataclass(frozen=True, eq=False)
class Anomalies:
    """The n × p matrix Z = `values` − `location`.

    `variances` are those of the observed cells, with divisor n. `unfilled` is the part of each that imputing
    expected values has left out.
    """

    values: Columns
    location: Array
    variances: Array
    unfilled: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def subset(self, part: Index) -> "Anomalies":
        return Anomalies(read(self.values, part), self.location[part], self.variances[part], self.unfilled[part])

    def block(self, columns: Index = slice(None)) -> Array:
        """Return some columns of Z."""
        return read(self.values, columns) - self.location[columns]

    def times(self, vectors: Array) -> Array:
        """Return Z @ vectors."""
        return sum(read(self.values, part) @ vectors[part] for part in blocks(self.shape)) - self.location @ vectors

    def transposed_times(self, scores: Array) -> Array:
        """Return Zᵀ @ scores."""
        raw = np.concatenate([(scores.T @ read(self.values, part)).T for part in blocks(self.shape)])
        return raw - np.multiply.outer(self.location, scores.sum(axis=0))

    def slopes(self, scores: Array) -> Array:
        """Return the change in each column of Z for one standard deviation (divisor n) of each centred score."""
        sizes = scores.std(axis=0)
        return self.transposed_times(scores / np.where(sizes == 0, 1, sizes)) / len(scores)

    def gram(self, weights: Array) -> Array:
        """Return the n × n inner products of the rows of Z·diag(weights)."""
        gram = np.zeros((self.shape[0],) * 2)
        for part in blocks(self.shape):
            weighted = self.block(part)
            weighted *= weights[part]
            gram += weighted @ weighted.T
        return gram

    def axes(self, count: int, weights: Array) -> Array:
        """Return the leading right singular vectors of Z·diag(weights), as columns. O(np·min(n, p)) at most."""
        n, p = self.shape
        side = min(n, p)
        if side > max(_LARGEST_GRAM, 20 * count):
            operator = LinearOperator((n, n), lambda u: self.times(weights**2 * self.transposed_times(u)), dtype=float)
            left = eigsh(operator, count, which="LA", v0=np.random.default_rng(0).standard_normal(n))[1]
        elif p <= n:
            weighted = self.block()
            weighted *= weights
            return leading_vectors(weighted.T @ weighted, count)
        else:
            left = leading_vectors(self.gram(weights), count)
        return np.linalg.svd(self.transposed_times(left) * weights[:, None], full_matrices=False).U


def leading_vectors(gram: Array, count: int) -> Array:
    """Return the eigenvectors of the `count` largest eigenvalues, as columns."""
    size = len(gram)
    # SciPy's BLAS threads would compete with NumPy's, which are still spinning; only a large matrix repays that.
    with blas.capped(1) if size <= 1000 else nullcontext():
        return linalg.eigh(gram, subset_by_index=(size - count, size - 1))[1][:, ::-1]


def footprint(shape: tuple[int, ...], count: int) -> Footprint:
    """Return what finding and testing so many modes holds: Z for its Gram matrix, and a few tables of scores."""
    imputed = min(2 * count + _EXTRA_MODES, shape[1])
    copies = float(shape[1] <= max(_LARGEST_GRAM, 20 * count))
    return Footprint(copies, vectors=16 + 5 * count, sampled=1, gap_copies=2, gap_vectors=5 * imputed)


def anomalies(series: Series, rank: int) -> Anomalies:
    """Centre a series, and impute missing values in a way that keeps its `rank` leading modes."""
    moments = series.moments()
    if not series.gappy:
        return Anomalies(series.values, moments.location, moments.variances, np.zeros(moments.size))
    n, p = series.shape
    require(4 * 8.0 * n * p, f"Imputing a table of {n:,} × {p:,}", "Impute it beforehand, or coarsen the data.")
    values = np.ascontiguousarray(moments.deviations())
    values /= moments.scale
    _impute(values, min(2 * rank + _EXTRA_MODES, min(n, p) - 1))
    kept = np.minimum(values.var(axis=0), 1)
    values *= moments.scale
    values += moments.location
    return Anomalies(values, values.mean(axis=0), moments.variances, (1 - kept) * moments.variances)


def _impute(scores: Array, rank: int) -> None:
    """Impute missing z-scores by iterated PCA, shrinking each mode by its share of noise (Josse and Husson)."""
    cells = scores.reshape(-1)
    missing = np.flatnonzero(np.isnan(cells))
    cells[missing] = 0
    if rank == 0 or not len(missing):
        return
    n, p = scores.shape
    observed = 1 - len(missing) / scores.size
    left = np.random.default_rng(0).standard_normal((n, rank))
    for _ in range(_POWER_STEPS):
        left = np.linalg.qr(scores @ (left.T @ scores).T).Q
    fitted = np.empty_like(scores)
    for _ in range(_MOST_STEPS):
        checkpoint()
        mean = scores.mean(axis=0)
        loadings = left.T @ scores - np.outer(left.sum(axis=0), mean)
        values, rotation = np.linalg.eigh(loadings @ loadings.T)
        left, loadings = left @ rotation, rotation.T @ loadings
        # Filled cells have no residual, so the observed ones carry all of the noise.
        noise = max(cells @ cells - n * mean @ mean - values.sum(), 0) / (min(n, p) - rank) / observed
        shares = np.clip(1 - noise / np.maximum(values, 1e-300), 0, 1)
        np.matmul(np.c_[left * shares, np.ones(n)], np.vstack([loadings, mean]), out=fitted)
        change = fitted.take(missing) - cells[missing]
        cells[missing] += change
        if np.sqrt(np.mean(change**2)) < _TOLERANCE * observed:
            return
        left = np.linalg.qr(scores @ loadings.T - mean @ loadings.T).Q
