"""Canonical directions: from any estimate of the joint covariance, or from a validated screen and ridge."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, eigs

from covtide import cutoffs
from covtide.applications.modes.projection import subset_sizes
from covtide.compute.arrays import Array
from covtide.matrices.base import Matrix, symmetrized
from covtide.moments.columns import blocks
from covtide.moments.rows import RowMoments
from covtide.moments.series import Series
from covtide.selection.folds import FEWEST_ROWS, blocked_splits
from covtide.selection.search import grid_search

_RIDGES = (1e-6, 0.01, 0.1, 1.0, 10.0, 1000.0)  # added to each side's correlations: from classical CCA to nearly PLS
_MOST_PAIRS = 1e8  # of variables whose correlations the screening can afford on each fold; beyond, all are kept
_FOLDS = 5  # few, since each takes two SVDs for every number of variables
_SIZE_RATIO = 2.5  # between the numbers of variables tried; coarse for the same reason
_SIGNIFICANT = 4.2  # over √n: three standard errors of a held-out correlation, whose folds share their errors
_CLASSICAL_ROWS = 20  # effective rows for each variable, from which classical CCA needs no regularisation (empirical)
_NULL_ROWS = 6  # effective rows for each variable kept where no pair is significant, to limit overfitting (empirical)


def canonical_pairs(matrix: Matrix, split: int, count: int) -> tuple[Array, Array, Array]:
    """Return correlations r and directions a, b for the first `split` variables against the rest.

    With Ω the inverse of Σ, Ω_xx Σ_xx a = a / (1 − r²), and b lies along −Ω_yx Σ_xx a. So products and solves with the
    joint matrix are enough.
    """
    scale = np.sqrt(matrix.diagonal())
    matrix = matrix.scaled(1 / scale)
    sides = [slice(0, split), slice(split, None)]
    swapped = 2 * split > matrix.size
    smaller, larger = sides[::-1] if swapped else sides
    size = len(scale[smaller])

    def padded(values: Array) -> Array:
        full = np.zeros((matrix.size, *values.shape[1:]))
        full[smaller] = values
        return full

    def product(values: Array) -> Array:
        return matrix.solve(padded(matrix.dot(padded(values))[smaller]))

    if size <= max(cutoffs.MOST_ALWAYS_DECOMPOSED, 4 * count):
        within = symmetrized(matrix.dot(padded(np.eye(size)))[smaller])
        inverse = symmetrized(matrix.solve(padded(np.eye(size)))[smaller])
        values, vectors = linalg.eigh(inverse, within, type=2)
    else:
        operator = LinearOperator((size, size), lambda a: product(a)[smaller], dtype=float)
        values, vectors = eigs(operator, count, which="LR", v0=np.random.default_rng(0).standard_normal(size))
    order = np.argsort(-values.real)[:count]
    first = vectors.real[:, order]
    second = -product(first)[larger]
    # Where the estimate has no correlation between the sides, any direction will do.
    second = np.where(second.any(axis=0), second, np.eye(*second.shape))
    pair = [first / scale[smaller, None], second / scale[larger, None]]
    a, b = pair[::-1] if swapped else pair
    return np.sqrt(np.clip(1 - 1 / values.real[order], 0, 1)), a, b


def paired_correlations(left: Array, right: Array) -> Array:
    """Return the correlation of each column with its partner, about zero."""
    lengths = np.linalg.norm(left, axis=0) * np.linalg.norm(right, axis=0)
    return np.einsum("ij,ij->j", left, right) / (lengths + 1e-300)


@dataclass(frozen=True)
class CanonicalCorrelationLoss:
    """A loss: minus the mean held-out correlation of the leading canonical pairs."""

    split: int
    count: int
    __name__ = "agreement"

    def __call__(self, matrix: Matrix, test: RowMoments, scale: Array) -> float:
        _, a, b = canonical_pairs(matrix, self.split, self.count)
        return -float(paired_correlations(test.rows[:, : self.split] @ a, test.rows[:, self.split :] @ b).mean())


class _RidgeCCA:
    """Ridge CCA between the `size` variables of each side that correlate most with the other side."""

    def __init__(self, x: Array, y: Array) -> None:
        self.sides = [(side - side.mean(axis=0)) / np.sqrt(len(side)) for side in (x, y)]
        self.rankings = [np.argsort(-strength, kind="stable") for strength in _screening_scores(*self.sides)]

    def directions(self, size: int, ridges: tuple[float, ...], count: int) -> list[tuple[Array, Array]]:
        kept = [ranking[:size] for ranking in self.rankings]
        parts = [np.linalg.svd(side[:, own], full_matrices=False) for side, own in zip(self.sides, kept, strict=True)]
        cross = (parts[0].U * parts[0].S).T @ (parts[1].U * parts[1].S)
        pairs = []
        for ridge in ridges:
            whiteners = [(part.S**2 + ridge) ** -0.5 for part in parts]
            left, _, right = np.linalg.svd(cross * np.outer(*whiteners), full_matrices=False)
            a, b = (np.zeros((side.shape[1], count)) for side in self.sides)
            a[kept[0], : len(right)] = (parts[0].Vh.T * whiteners[0]) @ left[:, :count]
            b[kept[1], : len(right)] = (parts[1].Vh.T * whiteners[1]) @ right[:count].T
            pairs.append((a, b))
        return pairs


def _screening_scores(x: Array, y: Array) -> tuple[Array, Array]:
    """Score each variable by the sixth powers of its correlations with the other side, which chance hardly adds to."""
    strengths = np.zeros(x.shape[1]), np.zeros(y.shape[1])
    if x.shape[1] * y.shape[1] <= _MOST_PAIRS:
        x, y = (side / (np.linalg.norm(side, axis=0) + 1e-300) for side in (x, y))
        for part in blocks((y.shape[1], x.shape[1])):
            powers = np.square(x[:, part].T @ y)
            powers *= powers * powers
            strengths[0][part] = powers.sum(axis=1)
            strengths[1][:] += powers.sum(axis=0)
    return strengths


def validated_pairs(x: Array, y: Array, count: int, series: Series) -> tuple[Array, Array, Array, pd.DataFrame]:
    """Return held-out correlations, directions and the validation curve, for z-scores without gaps."""
    widest = max(x.shape[1], y.shape[1])
    sizes = subset_sizes(count, widest, _SIZE_RATIO) if x.shape[1] * y.shape[1] <= _MOST_PAIRS else [widest]
    curve: Any = pd.MultiIndex.from_product([sizes, _RIDGES], names=["n_variables", "ridge"]).to_frame(index=False)
    if len(x) < FEWEST_ROWS:
        return np.full(count, np.nan), *_RidgeCCA(x, y).directions(widest, _RIDGES[-1:], count)[0], curve.iloc[:0]

    def predict(train: Array, test: Array) -> Array:
        model = _RidgeCCA(x[train], y[train])
        x_test, y_test = (side[test] - side[train].mean(axis=0) for side in (x, y))
        pairs = (pair for size in sizes for pair in model.directions(size, _RIDGES, count))
        scores = np.array([np.hstack([x_test @ a, y_test @ b]) for a, b in pairs])
        # Each fold's scores are put on one scale, so that they can be pooled.
        return scores / (np.sqrt(np.mean(scores**2, axis=1, keepdims=True)) + 1e-300)

    splits = blocked_splits(series, _FOLDS)
    correlations = grid_search(predict, splits, lambda scores, _: paired_correlations(*np.hsplit(scores, 2)))
    curve["correlation"] = correlations[:, 0]
    variables = np.minimum(curve.n_variables, x.shape[1]) + np.minimum(curve.n_variables, y.shape[1])
    n_effective = min(len(x) / series.variance_inflation, len(x) - series.n_regressors)
    best = _select(correlations, variables.to_numpy(), n_effective)
    curve["chosen"] = curve.index == best
    a, b = _RidgeCCA(x, y).directions(curve.n_variables[best], (curve.ridge[best],), count)[0]
    return np.maximum(correlations[best], 0), a, b, curve


def _select(correlations: Array, variables: Array, n_effective: float) -> int:
    """Pick a candidate by its held-out correlations, given how many variables each one uses."""
    if n_effective >= _CLASSICAL_ROWS * variables[-1]:
        return len(variables) - len(_RIDGES)
    # Only significant pairs count, since the others would add noise to the choice.
    evidence = np.arctanh(np.clip(correlations, 0, 1 - 1e-9)) - _SIGNIFICANT / np.sqrt(n_effective)
    if evidence.max() > 0:
        return int(np.argmax(np.maximum(evidence, 0).sum(axis=1)))
    # No pair is significant, so keep too few variables to overfit.
    return int(np.argmax(correlations[variables <= max(variables[0], n_effective / _NULL_ROWS), 0]))
