"""The sampling variance of the correlation between two uncorrelated columns.

It is the product of two factors. The Gaussian variance follows from the two spectra, and allows for serial dependence.
The cokurtosis allows for heavy tails, changing volatility and shared missing values. For autoregressions with
innovations of any distribution, the product is the asymptotic variance.

Residuals that were each regressed on the other have lost their sample correlation, which biases both factors down.
`mix[j, k]` restores it: the pair is taken as x_j + mix·x_k and x_k + mix·x_j.
"""

from dataclasses import dataclass

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.tasks import run_here
from covtide.moments.bands import Bands
from covtide.preprocess.means import Design

_MOST_LEVERAGE = 0.8  # in one band, which bounds the correction 1 / (1 − h)² by 25
_LEAST_VARIANCE_SHARE = 0.1  # left after subtracting the leaked power, a noisy estimate that could exceed the whole
_KURTOSIS_SCORE = 3.0  # standard errors from which an excess kurtosis is significant
_LEAST_MEAN_SCORE = 0.5  # for the mean over columns, whose scores are correlated and so do not average to zero
BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 2**16, 64  # they change only the cost
_LEAST_BAND_DOF = 0.1  # for a band with only rounding error and leakage, which would otherwise divide by zero


@dataclass(frozen=True, eq=False)
class SamplingModel:
    """The degrees of freedom of a column in each frequency band."""

    bands: Bands
    band_dof: Array  # coefficients in each band, less one for each group's mean
    confound_leverage: Array  # the degrees of freedom that confounds take from each band
    exchangeable: bool  # rows are independent and unweighted

    @classmethod
    def of(cls, runs: Array, design: Design, independent: bool, reweighted: bool, seasonal: bool) -> "SamplingModel":
        """Account for the mean of each group, for the confounds, and for reweighted rows."""
        bands = Bands.single(len(runs)) if independent else Bands.of(runs, seasonal)
        firsts = np.flatnonzero(np.diff(design.groups, prepend=-1))
        means = np.bincount(np.searchsorted(bands.edges, firsts, "right") - 1, minlength=len(bands.widths))
        dof, leverage = np.maximum(bands.widths - means, _LEAST_BAND_DOF), bands.shares(design.basis()).sum(axis=1)
        return cls(bands, dof, leverage, independent and not reweighted)

    @classmethod
    def within(cls, runs: Array, basis: Array) -> "SamplingModel":
        """For filtered rows, which lie in the span of an orthonormal `basis` of time."""
        bands = Bands.of(runs)
        dof = np.maximum(bands.shares(basis).sum(axis=1), _LEAST_BAND_DOF)
        return cls(bands, dof, np.zeros(len(dof)), False)

    @property
    def dof(self) -> float:
        """The degrees of freedom of a column."""
        return float(self.band_dof.sum() - self.confound_leverage.sum())

    def is_exact(self, rows: Array) -> Array:
        """Say for which columns the t-test is exact, whatever the other column of the pair."""
        return ~heavy_tailed(rows) & self.exchangeable

    def unadjusted_variances(self, left: Array, right: Array, out: Array | None = None) -> Array:
        """Return the variances between two sets of columns, with no allowance for what was regressed out."""
        variances = np.matmul(self.bands.shares(left).T, self.bands.shares(right) / self.band_dof[:, None], out=out)
        sources, targets = np.flatnonzero(heavy_tailed(left)), heavy_tailed(right)
        squares = len(left) * np.square(normalized(left)), np.square(normalized(right))
        for part in row_blocks(len(sources), len(targets)) if targets.any() else ():
            variances[sources[part]] *= np.where(targets, squares[0][:, sources[part]].T @ squares[1], 1)
        return variances

    def gaussian_variances(
        self, rows: Array, mix: Array | None = None, own: Array | float = 0.0, sources: int | None = None
    ) -> Array:
        """Return the variances if the columns were Gaussian, above the diagonal.

        `own` is the leverage in each band of the regressors that each column has to itself, as bands × columns.
        With `sources`, the table has rows for only so many of the first columns.
        """
        p = rows.shape[1]
        count = sources or p
        cosines = np.ascontiguousarray(self.bands.coefficients(normalized(rows)))
        power = np.add.reduceat(np.square(cosines), self.bands.edges[:-1])
        leverage = self.confound_leverage[:, None] / 2 + np.broadcast_to(own, power.shape)
        variances = np.zeros((count, p)) if mix is None else mix.copy()
        shared = cosines, self.bands.edges, power, self.band_dof, leverage.copy(), variances
        run_here(_variances, np.array_split(np.arange(count), 1 + count // 64), *shared)
        return variances


@kernel
def _variances(
    part: Array, cosines: Array, edges: Array, power: Array, dof: Array, leverage: Array, table: Array
) -> None:
    """Replace the values of `mix` to the right of the diagonal, in some rows of `table`, by variances.

    A regression with leverage h at some frequency leaves (1 − h)² of the power there, and adds h(1 − h) times the
    mean power at the frequencies that it uses. Solving for the power before it gives the two terms of the variance.
    """
    for j in part:
        mix = table[j, j + 1 :]
        cross, both, left, right, left_used, right_used, used = np.zeros((7, len(mix)))
        for band in range(len(dof)):
            cross[:] = 0.0
            for t in range(edges[band], edges[band + 1]):
                cosine, others = cosines[t, j], cosines[t, j + 1 :]
                for k in range(len(mix)):
                    cross[k] += cosine * others[k]
            own, powers, per_row = power[band, j], power[band, j + 1 :], 1.0 / dof[band]
            taken, others_taken = leverage[band, j], leverage[band, j + 1 :]
            for k in range(len(mix)):
                a = own + mix[k] * (2.0 * cross[k] + mix[k] * powers[k])
                b = powers[k] + mix[k] * (2.0 * cross[k] + mix[k] * own)
                h = (taken + others_taken[k]) * per_row
                h = 0.0 if h < 0.0 else _MOST_LEVERAGE if h > _MOST_LEVERAGE and len(dof) > 1 else h
                gain = 1.0 / (1.0 - h)
                both[k] += a * b * gain * gain * per_row
                left[k] += a
                right[k] += b
                left_used[k] += a * h * gain
                right_used[k] += b * h * gain
                used[k] += h * dof[band]
        for k in range(len(mix)):
            leaked = left_used[k] * right_used[k] / (used[k] + 1e-300)
            mix[k] = max(both[k] - leaked, _LEAST_VARIANCE_SHARE * both[k]) / (left[k] * right[k])


def row_blocks(height: int, width: int) -> list[slice]:
    """Cut the rows of a table into blocks whose temporary arrays stay in the cache."""
    step = max(_FEWEST_BLOCK_ROWS, BLOCK_CELLS // width)
    return [slice(top, top + step) for top in range(0, height, step)]


def normalized(rows: Array) -> Array:
    """Scale each column to a length of one."""
    return rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300)


def cokurtosis(rows: Array, mix: Array | float = 0.0) -> Array:
    """Return mean(x²y²) / (mean x² · mean y²) above the diagonal, which is 1 for independent columns."""
    rows = normalized(rows)
    squares = np.square(rows)
    if not isinstance(mix, np.ndarray):
        return len(rows) * (squares.T @ squares)
    cubes, fourths, table = squares * rows, np.square(squares).sum(axis=0), np.ones(mix.shape)

    def fill(part: slice) -> None:
        later = slice(part.start, None)
        own, both = mix[part, later], squares[:, part].T @ squares[:, later]
        odd = cubes[:, part].T @ rows[:, later] + rows[:, part].T @ cubes[:, later]
        # The product of a mixed pair is mix·(x² + y²) + (1 + mix²)·xy.
        plain = 1 + own**2
        total = own**2 * (np.add.outer(fourths[part], fourths[later]) + 2 * both) + 2 * own * plain * odd
        size = np.maximum(plain + 2 * own * (rows[:, part].T @ rows[:, later]), 1e-9)
        table[part, later] = len(rows) * (total + plain**2 * both) / size**2

    run_here(fill, row_blocks(*mix.shape))
    return table


def heavy_tailed(rows: Array) -> Array:
    """Say which centred columns have tails that are not Gaussian. If they do on average, all of them do."""
    n, p = rows.shape
    kurtosis = n * np.square(np.square(normalized(rows))).sum(axis=0)
    excess = (kurtosis - 3 * (n - 1) / (n + 1)) / np.sqrt(24 / n)
    return (excess > _KURTOSIS_SCORE) | (abs(excess.mean()) > max(_KURTOSIS_SCORE / np.sqrt(p), _LEAST_MEAN_SCORE))
