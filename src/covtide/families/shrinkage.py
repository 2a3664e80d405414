"""Ledoit–Wolf shrinkage, linear and nonlinear, for rows that may be weighted and dependent."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family, Restores
from covtide.matrices.base import Matrix
from covtide.matrices.eigenvalues import shrunk_eigenvalues
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank
from covtide.matrices.matching import project_to_variances, rescaling_loss
from covtide.matrices.products import squared_norms
from covtide.moments.base import GivenMoments, Moments

TARGETS = ("identity", "diagonal", "constant-correlation")
_RESCALING_LOSS = 0.04  # the most allowed, in units of p² / n: about twice the Stein loss of the sample covariance
_STEP = 1.5  # of the grid of inflations; a finer step costs more fits (empirical)
_LOW_RANK_BYTES = 9 * 8.0  # for each cell of the factors; `fitting.gaps` counts what missing values take
_NEAR = 2  # rows for each variable, below which the least sample eigenvalues are a small part of the true ones
_FEWEST_ROWS = 6  # with fewer, there are too few eigenvalues to estimate their density
_LEAST_INTENSITY = 1e-6  # keeps the estimate definite when two rows leave no spread to measure


def _is_wide(moments: Moments) -> bool:
    return moments.size > 2 * moments.n_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearShrinkage(Family):
    """(1 − δ)S + δT. `value` is δ, or "formula" for the noise in S over its distance from T. O(np·min(n, p))."""

    value: Any = "formula"
    target: str = "identity"

    name = "linear shrinkage"
    setting = "shrinkage"
    spectral = True

    @property
    def restores(self) -> Restores:  # type: ignore[override]
        """Unstandardised, this is Ledoit and Wolf's own estimator, whose very purpose is to shrink the variances."""
        return Restores.MODES if self.standardize else Restores.NOTHING

    @property
    def fixed_by_user(self) -> bool:
        return not isinstance(self.value, str)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        variances, scale = moments.variances, moments.scale
        correlation = _mean_correlation(moments) if self.target == "constant-correlation" else 0.0
        intensity = self.value if self.fixed_by_user else self._intensity(moments, correlation)
        level = np.full(moments.size, variances.mean()) if self.target == "identity" else variances
        base = intensity * (1 - correlation) * level
        matrix: Matrix
        if _is_wide(moments) and correlation >= 0:
            factors = np.c_[np.sqrt(1 - intensity) * moments.root.T, np.sqrt(intensity * correlation) * scale]
            if moments.floored:
                base = base + (1 - intensity) * np.maximum(variances - squared_norms(moments.root.T), 0)
            matrix = LowRank(factors, Diagonal(base))
        else:
            values = (1 - intensity) * moments.dense
            if correlation:
                values += intensity * correlation * np.outer(scale, scale)
            values.flat[:: moments.size + 1] += base
            matrix = Explicit(values)
        return Estimate(matrix, {"shrinkage": intensity})

    def _intensity(self, moments: Moments, correlation: float) -> float:
        variances, scale = moments.variances, moments.scale
        gram = moments.root @ moments.root.T if _is_wide(moments) else moments.dense
        total, diagonal = np.vdot(gram, gram), variances @ variances
        distance = total - (variances.sum() ** 2 / moments.size if self.target == "identity" else diagonal)
        if correlation:
            aligned = np.square(moments.times(scale)).sum() - diagonal
            distance += correlation**2 * (variances.sum() ** 2 - diagonal) - 2 * correlation * aligned
        noise = self._noise(moments, total, correlation) * moments.variance_inflation
        if moments.n_rows < 3 or distance <= 1e-12 * total:
            return 1.0
        return float(np.clip(noise / distance, _LEAST_INTENSITY, 1))

    def _noise(self, moments: Moments, total: float, correlation: float) -> float:
        """Σ var(s_jk) for independent rows, less the part of it that the target shares."""
        variances, scale, weights = moments.variances, moments.scale, moments.weights
        off_diagonal = self.target != "identity"
        if weights is None:  # no rows are left, so take their fourth moments as Gaussian
            return (total + variances.sum() ** 2 - off_diagonal * 2 * variances @ variances) / moments.n_rows
        noise, own, shared = -total / moments.n_rows, -off_diagonal * variances @ variances / moments.n_rows, 0.0
        for rows in moments.strips():
            lengths = squared_norms(rows)
            noise += lengths @ lengths
            if off_diagonal:
                squares = rows**2
                own += np.einsum("ij,ij->", squares, squares)
                if correlation:
                    along = rows @ scale
                    shared += along @ (squares * rows) @ (1 / scale) - along @ along / moments.n_rows
        return float(noise - own - correlation * (shared - own))

    def settings(self) -> dict[str, Any]:
        return {"target": self.target, "shrinkage": self.value}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return _LOW_RANK_BYTES * size * min(size, n_rows)


def _spectrum_of_rows(moments: Moments) -> tuple[Array, Array]:
    """Leave out the variance of imputed cells where p is near n: it would hide that the least eigenvalues are noise."""
    if moments.floored and moments.weights is not None and moments.size <= len(moments.weights) < _NEAR * moments.size:
        rows = moments.rows
        if np.vdot(rows, rows) < (1 - 1e-9) * moments.variances.sum():
            return GivenMoments(rows.T @ rows, moments.location, moments.n_rows).spectrum
    return moments.spectrum


def _partly_shrunk(values: Array, spikes: Array, rest: float, rescaling: float) -> Array:
    """Move the `spikes` above the level `rest` towards the sample's `values`, which need no rescaling afterwards.

    Rescaling turns the modes out of their span, at the Stein loss `rescaling`. That is large where they dwarf the rest.
    Both losses are about quadratic along the way, which gives the best share.
    """
    linear = values * spikes.sum() / values.sum()
    ratios = (spikes + rest) / (linear + rest)
    gain = np.sum(ratios - 1 - np.log(ratios))
    return spikes + (linear - spikes) * rescaling / (rescaling + gain)


def _mean_correlation(moments: Moments) -> float:
    p = moments.size
    mean = (np.square(moments.times(1 / moments.scale)).sum() - p) / max(1, p * (p - 1))
    return float(np.clip(mean, -0.999 / max(1, p - 1), 0.999))


@dataclass(frozen=True, eq=False, kw_only=True)
class NonlinearShrinkage(Family):
    """Correct each eigenvalue of S, then restore the variances of S. O(np·min(n, p)).

    `value` multiplies the measured variance inflation, which drift and unequal autocorrelations make too small.
    """

    name = "shrinkage"
    setting = "inflation"
    spectral = True

    @property
    def fixed_by_user(self) -> bool:
        return False  # users never set the inflation

    def grid(self, moments: Moments) -> list[float]:
        least = 1 / moments.variance_inflation
        return [least * _STEP**k for k in range(30) if least * _STEP**k < moments.n_effective / 2 or not k]

    def formula(self, moments: Moments) -> float:
        return 1.0

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        values, vectors = moments.memo("spectrum of rows", lambda: _spectrum_of_rows(moments))
        p, total = moments.size, moments.variances.sum()
        if moments.n_rows < _FEWEST_ROWS:
            return LinearShrinkage(standardize=False).estimate(moments)
        if moments.weights is None:  # imputing missing values adds small eigenvalues that no row has measured
            values, vectors = values[: round(moments.n_rows) - 1], vectors[:, : round(moments.n_rows) - 1]
        variance_inflation = max(1.0, self.value * moments.variance_inflation)
        shrunk, rest = shrunk_eigenvalues(values, p, moments.n_rows - 1, variance_inflation)
        if moments.floored and moments.weights is not None:  # the variance that imputed rows lack has no direction
            unit, lacking = values.sum() / (shrunk.sum() + rest * (p - len(values))), max(total - values.sum(), 0) / p
            shrunk, rest = unit * shrunk + lacking, unit * rest + lacking
        level = total / (shrunk.sum() + rest * (p - len(values)))
        rest = max(rest if len(values) < p else shrunk[-1], 1e-10 * total / p / level)
        spikes, rest, squares = np.maximum(shrunk - rest, 0) * level, rest * level, np.square(vectors)
        precisions = (1 / rest + squares @ (1 / (spikes + rest) - 1 / rest)) * moments.variances
        tolerance = _RESCALING_LOSS * p**2 / moments.n_effective
        excess = rescaling_loss(moments.variances / (squares @ spikes + rest), precisions) - tolerance
        if excess > 0 and p >= moments.n_rows:
            spikes = _partly_shrunk(values, spikes, rest, excess)
        matrix = LowRank(vectors * np.sqrt(spikes), Diagonal(np.full(p, rest)))
        if excess > 0 and p < moments.n_rows:
            return Estimate(project_to_variances(matrix, moments.variances, tolerance))
        matrix = matrix.scaled(np.sqrt(moments.variances / matrix.diagonal()))
        return Estimate(matrix if _is_wide(moments) else Explicit(matrix.dense()))

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return _LOW_RANK_BYTES * size * min(size, n_rows)
