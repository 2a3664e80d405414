"""Low-rank imputation of missing values, where there are too many variables to repair pairwise moments."""

import numpy as np
from scipy.linalg import eigh

from covtide.compute.arrays import Array
from covtide.compute.device import to_host
from covtide.matrices.products import squared_norms
from covtide.moments.base import Moments
from covtide.moments.rows import RowMoments

_STAGES = (1, 5, 20)  # the most modes after each; fitted at once, one mode splits in two where many series start late
_LEAST_NOISE = 1e-6  # of a variance, which keeps the regressions regular on exact copies
_ALTERNATIONS = 3  # of alternating least squares: empirical, for a start from the eigenvectors
_EDGE_RATIO = 1.5  # times the Marchenko–Pastur edge; imputing from a weaker mode would amplify its error
_STRIP = 2048  # regressions that are solved together


def filled(moments: Moments) -> Moments:
    """Return the moments of rows imputed from their leading modes. Variances are kept. O(np·min(n, p)).

    Imputing zeros would attenuate every mode by the share that is missing. Here only the residuals are attenuated.
    """
    if not moments.indefinite or moments.weights is None:
        return moments
    return moments.memo("filled", lambda: _filled(moments))


def _filled(moments: Moments) -> Moments:
    assert moments.weights is not None
    vectors, roots = moments.vectors(), np.sqrt(moments.weights)
    columns, seen = to_host(vectors.rows), to_host(vectors.masks) > 0
    del vectors
    columns /= moments.scale[:, None]
    centred = np.abs(columns @ roots).max() < 1e-8
    coverage = np.maximum(np.einsum("jt,t->j", seen, moments.weights), 1e-300)
    common = _common_part(columns, seen, float(coverage.mean()), moments.n_effective)
    columns -= common
    columns *= seen
    columns /= np.sqrt(coverage)[:, None]
    columns += common
    if centred:
        columns -= np.outer(columns @ roots, roots, out=common)
    columns *= (moments.scale / np.sqrt(squared_norms(columns).clip(1e-300)))[:, None]
    columns /= roots
    columns += moments.location[:, None]
    floor = moments.variances if moments.floored else 0.0
    return RowMoments(columns.T, moments.weights, moments.location, False, moments.variance_inflation, floor)


def _common_part(columns: Array, seen: Array, coverage: float, n_effective: float) -> Array:
    """Fit the modes that stand above the noise to the cells that are seen, by alternating ridge regressions."""
    p, n = columns.shape
    common, scores, strengths = np.zeros_like(columns), np.zeros((n, 0)), np.zeros(0)
    for most in _STAGES:
        rest = np.subtract(columns, common, out=common)
        rest *= seen
        found, values, noise = _modes(rest, min(most, max(1, min(n, p) // 4)) - len(strengths), n_effective)
        if len(values):
            scores, strengths = np.c_[scores, found], np.r_[strengths, values / coverage**2]
            ridge = noise / coverage * p / n / strengths
            loadings = _regressions(columns, seen, scores, ridge)
            for _ in range(_ALTERNATIONS):
                scores = _regressions(columns.T, seen.T, loadings, np.full(len(ridge), noise / coverage))
                scores = np.linalg.qr(scores).Q
                loadings = _regressions(columns, seen, scores, ridge)
        elif not len(strengths):
            return np.zeros_like(columns)
        np.matmul(loadings, scores.T, out=common)
        if len(strengths) < most:
            break
    return common


def _modes(columns: Array, most: int, n_effective: float) -> tuple[Array, Array, float]:
    """Return the scores and eigenvalues of the components above the noise, and the noise variance."""
    p, n = columns.shape
    if most < 1:
        return np.zeros((n, 0)), np.zeros(0), 0.0
    gram = columns.T @ columns if n <= p else columns @ columns.T
    total = gram.trace()
    values, vectors = eigh(gram, subset_by_index=(len(gram) - most, len(gram) - 1), overwrite_a=True)
    values, vectors = values[::-1], vectors[:, ::-1]
    # Each mode that is found lowers the noise, and with it the edge of Marchenko and Pastur for the next.
    noise = np.maximum((total - np.r_[0, np.cumsum(values)]) / p, _LEAST_NOISE)
    count = int(np.cumprod(values > _EDGE_RATIO * noise[:-1] * (1 + np.sqrt(p / n_effective)) ** 2).sum())
    values, vectors = values[:count], vectors[:, :count]
    return vectors if n <= p else columns.T @ vectors / np.sqrt(values), values, float(noise[count])


def _regressions(targets: Array, seen: Array, design: Array, ridge: Array) -> Array:
    """Regress each row of `targets`, which is zero where it is not `seen`, on the columns of `design`."""
    count, slopes = design.shape[1], targets @ design
    for start in range(0, len(targets), _STRIP):
        some, grams = slice(start, start + _STRIP), np.diag(ridge).ravel()
        for first in range(0, len(design), _STRIP):
            part = design[first : first + _STRIP]
            products = (part[:, :, None] * part[:, None, :]).reshape(len(part), -1)
            grams = grams + seen[some, first : first + _STRIP] @ products
        slopes[some] = np.linalg.solve(grams.reshape(-1, count, count), slopes[some, :, None])[..., 0]
    return slopes
