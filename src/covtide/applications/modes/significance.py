"""Which modes stand out from noise, and how well each variance is known."""

import numpy as np
from scipy import fft

from covtide.applications.modes.anomalies import Anomalies
from covtide.applications.modes.red_noise import RedNoise
from covtide.compute.arrays import Array
from covtide.moments.columns import sample, strips
from covtide.moments.series import Series
from covtide.preprocess.dependence import autocorrelation

MOST_AUTOMATIC = 30  # modes that are tested against the edge, where the user gives no number
FEWEST_TESTED = 10  # modes of a field, since the first may stand out only together with the next few
_TRACY_WIDOM = 2.4  # about the 99.5th percentile
_LEVELS = 200  # points of the grid on which the edge is minimised
_MISFIT = 2  # three parameters give the leading variance of red noise only within this factor, however many the rows
_PATTERN_MISFIT = 0.1  # and the variance along a given pattern within this share
_MINOR = 0.02  # of the leading variance; a least-squares fit says little of smaller modes, beyond the first of them
_CRITICAL_Z = 2.5  # standard errors, which a variance exceeds once in 100
_ROUNDING = 1e-12  # of the total variance; what is left below this is rounding error
_CRITICAL_CHI2 = 5.99  # the 95th percentile of χ² with 2 degrees of freedom


def effective_rows(scores: Array, series: Series) -> Array:
    """Return how many independent rows would estimate the variance of each column of scores as well."""
    n = len(scores)
    counts = np.full(scores.shape[1], float(n))
    if not series.independent:
        for mode in np.flatnonzero(scores.any(axis=0)):
            column = scores[:, [mode]]
            counts[mode] /= autocorrelation(column / column.std(), series.runs).variance_inflation
    return np.maximum(np.minimum(counts, n - series.n_regressors), 2)


def eigenvalue_gaps(variances: Array, rows: Array) -> Array:
    """Say whether each variance exceeds the next beyond chance, given their effective `rows`; the last has no next.

    This is Anderson's test of equal eigenvalues. North's rule of one standard error passes three equal pairs in four.
    """
    logs = np.log(np.maximum(variances, 1e-14 * variances.max()))
    return np.r_[logs[:-1] - logs[1:] > np.sqrt(2 * _CRITICAL_CHI2 * (1 / rows[:-1] + 1 / rows[1:])), True]


def noise_edge(variances: Array, spectrum: Array) -> float:
    """Return the largest sample eigenvalue that independent series would give, 99 times in 100.

    They have these `variances` and share a power `spectrum`, with one value for each row and a mean of 1. With
    ψ(u) = Σ su/(1 − su) / n over either set, the limit is the least m/(uv) for which ψ(u) = ψ(v) = m. For equal white
    series that is the Marchenko–Pastur edge.
    """
    n, p = len(spectrum), len(variances)
    levels = np.geomspace(1e-3 / n, 30 * np.sqrt(p / n), _LEVELS)
    limit = np.min(levels / (_inverse_transform(variances, levels, n) * _inverse_transform(spectrum, levels, n)))
    rows, columns = np.sqrt(n / np.mean(spectrum**2)), variances.sum() / np.linalg.norm(variances)
    return float(limit * (1 + _TRACY_WIDOM * (1 / rows + 1 / columns) ** (1 / 3) / (rows + columns)))


def _inverse_transform(values: Array, levels: Array, n: int) -> Array:
    """Solve ψ(u) = m for each level m, by interpolation. Close values are pooled, so the cost does not grow."""
    top = values.max()
    bins = (values / top * 1000).astype(int)
    counts = np.bincount(bins)
    shares = np.bincount(bins, values / top)[counts > 0] / counts[counts > 0]
    odds = np.geomspace(1e-10, 1e8, 2 * _LEVELS)
    products = np.outer(odds / (1 + odds), shares)
    transform = products / (1 - products) @ counts[counts > 0] / n
    odds = np.exp(np.interp(np.log(levels), np.log(transform), np.log(odds)))
    return odds / (1 + odds) / top


def above_noise(data: Anomalies, weights: Array, scores: Array) -> tuple[int, float]:
    """Count the leading modes that exceed the noise edge of what they leave, and return that edge (divisor n)."""
    n, p = data.shape
    variances = scores.var(axis=0)
    basis = np.linalg.qr(scores)[0]
    loadings = data.transposed_times(basis) * weights[:, None]
    columns = sample(data.shape)
    # Cosines nearly diagonalise the covariance of a persistent series, whose ends a Fourier basis would join.
    cosines = fft.dct(data.block(columns), axis=0, norm="ortho", overwrite_x=True)
    cosines *= weights[columns]
    basis_cosines = fft.dct(basis, axis=0, norm="ortho", overwrite_x=True)
    total = data.variances * weights**2
    count = 0
    while True:
        residual = total - np.square(loadings[:, :count]).sum(axis=1) / n
        if count >= min(n - 1, p) or residual.sum() <= _ROUNDING * total.sum():
            return count, 0.0
        taken = loadings[columns, :count].T
        left = (cosines[part] - basis_cosines[part, :count] @ taken for part in strips(data.shape))
        power = np.concatenate([np.einsum("tj,tj->t", each, each) for each in left]) + 1e-300
        # The modes that were taken out took some of the noise with them.
        restored = (n - 1) / (n - 1 - count) * p / (p - count)
        edge = noise_edge(np.maximum(residual, 0) * restored, power / power.mean())
        passed = int(np.argmin(np.append(variances > edge, False)))
        if passed <= count:
            return count, edge
        count = passed


def _explains(red: RedNoise, cells: Array, patterns: Array, rows: Array) -> bool:
    """Whether red noise fitted to all the data has their variance along each pattern, given its effective `rows`.

    Noise that matches a real mode by reaching further misses the modes after it.
    """
    observed, expected = np.square(cells @ patterns).sum(axis=0), red.sums_of_squares(cells, patterns)
    misfits = abs(np.log(np.maximum(observed, 1e-300) / np.maximum(expected, 1e-300)))
    left = np.maximum(rows - np.arange(len(rows)), 1)  # each earlier mode takes a row, and some variance with it
    allowed = _PATTERN_MISFIT + _CRITICAL_Z * np.sqrt(2 / left) + np.log(rows / left)
    return bool((misfits < allowed).all())


def above_red_noise(data: Anomalies, weights: Array, scores: Array, red: RedNoise, rows: Array) -> tuple[int, float]:
    """Count the leading modes that exceed the edge of red noise, and return that edge (divisor n).

    Noise fitted to real modes would take on their variance, and noise fitted without them would lack its own large
    scales. So the modes under test are shrunk to the variance of the next. That would favour the modes of smooth
    noise too, so a test starts only at a gap, and only if noise fitted to all the data misses some leading mode.
    `rows` holds the effective rows of each mode.
    """
    n, variances = len(scores), scores.var(axis=0)
    basis = np.linalg.qr(scores)[0]
    loadings, total = data.transposed_times(basis) * weights[:, None], data.variances * weights**2
    cells = data.block(red.columns) * weights[red.columns]

    def edge_without(count: int) -> float:
        if variances[count] <= _ROUNDING * total.sum():
            return 0.0
        kept = np.minimum(variances[count] / variances[:count], 1)
        rest = cells - basis[:, :count] * (1 - np.sqrt(kept)) @ loadings[red.columns, :count].T
        left = np.maximum(total - np.square(loadings[:, :count]) @ (1 - kept) / n, 0)
        power = np.square(fft.dct(rest, axis=0, norm="ortho")).sum(axis=1) + 1e-300
        noise = red.eigenvalues(rest, left)
        return max(noise_edge(noise, power / power.mean()), _MISFIT * float(noise[0]))

    rank = int(np.count_nonzero(variances > _ROUNDING * total.sum()))
    gaps = eigenvalue_gaps(variances, rows) | np.r_[variances[:-1] > _MISFIT * variances[1:], True]
    tested = min(np.count_nonzero(variances > _MINOR * variances[0]) + 1, FEWEST_TESTED)
    gaps &= not _explains(red, cells, loadings[red.columns, :tested], rows[:tested])
    for count in [*(np.flatnonzero(gaps[: min(rank, len(variances) - 1)])[::-1] + 1).tolist(), 0]:
        edge = edge_without(count)
        if not count or variances[count - 1] > edge:
            break
    while count < rank and (passed := int(np.argmin(np.append(variances[:rank] > edge, False)))) > count:
        count = passed
        edge = edge_without(count) if count < len(variances) else edge
    return count, edge
