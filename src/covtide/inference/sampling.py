"""The sampling variance of the correlation between any two unrelated columns.

It is the product of two factors: one from the spectra of the two columns, for serial dependence, and one from how
their large values coincide, for heavy tails, changing volatility and shared gaps. For autoregressions with
innovations of any distribution, that product is the asymptotic variance.

Residuals that were each fitted on the other have lost just what a chance correlation rests on, which would make it
look more certain. `turn[j, k]` gives it back: the pair is taken as x_j + turn·x_k and x_k + turn·x_j.
"""

from dataclasses import dataclass

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel
from covtide.compute.tasks import run_here
from covtide.moments.bands import Bands
from covtide.preprocess.means import Design

_MOST_LEVERAGE = 0.8
_LEAST_ROOM = 0.1  # of a band that holds no more than rounding and leakage


@dataclass(frozen=True, eq=False)
class Sampling:
    """Each band has `room` coefficients beyond the means of the runs, of which common regressors have `spent` some.

    `exchangeable` rows are independent, and were not weighted.
    """

    bands: Bands
    room: Array
    spent: Array
    exchangeable: bool

    @classmethod
    def of(cls, runs: Array, design: Design, independent: bool, reweighted: bool, seasonal: bool) -> "Sampling":
        """Account for the mean of each group, for the confounds, and for rows that were evened out."""
        bands = Bands.single(len(runs)) if independent else Bands.of(runs, seasonal)
        firsts = np.flatnonzero(np.diff(design.groups, prepend=-1))
        means = np.bincount(np.searchsorted(bands.edges, firsts, "right") - 1, minlength=len(bands.widths))
        room, spent = np.maximum(bands.widths - means, _LEAST_ROOM), bands.shares(design.basis()).sum(axis=1)
        return cls(bands, room, spent, independent and not reweighted)

    @classmethod
    def within(cls, runs: Array, basis: Array) -> "Sampling":
        """For filtered rows, which lie in the span of an orthonormal `basis` of time."""
        bands = Bands.of(runs)
        room = np.maximum(bands.shares(basis).sum(axis=1), _LEAST_ROOM)
        return cls(bands, room, np.zeros(len(room)), False)

    @property
    def freedom(self) -> float:
        """The degrees of freedom of a column."""
        return float(self.room.sum() - self.spent.sum())

    def gaussian(self, rows: Array) -> Array:
        """Say for which columns the t-test is exact, whatever the other column of the pair."""
        return ~heavy_tailed(rows) & self.exchangeable

    def rough(self, left: Array, right: Array) -> Array:
        """Return the variances between two sets of columns, with no allowance for what was regressed out."""
        serial = self.bands.shares(left).T @ (self.bands.shares(right) / self.room[:, None])
        heavy = np.outer(heavy_tailed(left), heavy_tailed(right))
        if not heavy.any():
            return serial
        return serial * np.where(heavy, len(left) * np.square(unit(left)).T @ np.square(unit(right)), 1)

    def serial(self, rows: Array, turn: Array | None = None, own: Array | None = None) -> Array:
        """Return the variances if the columns were Gaussian, above the diagonal.

        `own` is the leverage in each band of the regressors that each column has to itself, as bands × columns.
        """
        p = rows.shape[1]
        waves = np.ascontiguousarray(self.bands.coefficients(unit(rows)))
        power = np.add.reduceat(np.square(waves), self.bands.edges[:-1])
        leverage = self.spent[:, None] / 2 + (np.zeros(power.shape) if own is None else own)
        variances = np.zeros((p, p)) if turn is None else turn.copy()
        shared = waves, self.bands.edges, power, self.room, np.ascontiguousarray(leverage), variances
        run_here(_serial, np.array_split(np.arange(p), 1 + p // 64), *shared)
        return variances


@kernel
def _serial(part: Array, waves: Array, edges: Array, power: Array, room: Array, leverage: Array, table: Array) -> None:
    """Replace the turns to the right of the diagonal, in some rows of `table`, by variances.

    A regression with leverage h at some frequency leaves (1 − h)² of the power there, and adds h(1 − h) times the
    mean power at the frequencies that it uses. Solving for the power before it gives the two terms of the variance.
    """
    for j in part:
        turn = table[j, j + 1 :]
        cross, both, left, right, left_used, right_used, used = np.zeros((7, len(turn)))
        for band in range(len(room)):
            cross[:] = 0.0
            for t in range(edges[band], edges[band + 1]):
                wave, others = waves[t, j], waves[t, j + 1 :]
                for k in range(len(turn)):
                    cross[k] += wave * others[k]
            own, powers, per_row = power[band, j], power[band, j + 1 :], 1.0 / room[band]
            spent, spends = leverage[band, j], leverage[band, j + 1 :]
            for k in range(len(turn)):
                a = own + turn[k] * (2.0 * cross[k] + turn[k] * powers[k])
                b = powers[k] + turn[k] * (2.0 * cross[k] + turn[k] * own)
                h = (spent + spends[k]) * per_row
                h = 0.0 if h < 0.0 else _MOST_LEVERAGE if h > _MOST_LEVERAGE and len(room) > 1 else h
                gain = 1.0 / (1.0 - h)
                both[k] += a * b * gain * gain * per_row
                left[k] += a
                right[k] += b
                left_used[k] += a * h * gain
                right_used[k] += b * h * gain
                used[k] += h * room[band]
        for k in range(len(turn)):
            leaked = left_used[k] * right_used[k] / (used[k] + 1e-300)
            turn[k] = max(both[k] - leaked, 0.1 * both[k]) / (left[k] * right[k])


def unit(rows: Array) -> Array:
    """Scale each column to a length of one."""
    return rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300)


def coincidence(rows: Array, turn: Array | float = 0.0) -> Array:
    """Return mean(x²y²) / (mean x² · mean y²) for each pair of columns, which is 1 if they are independent."""
    rows = unit(rows)
    squares = np.square(rows)
    both = squares.T @ squares
    if not np.ndim(turn):
        return len(rows) * both
    # The product of a turned pair is turn·(x² + y²) + (1 + turn²)·xy.
    cubes, fourths, plain = (squares * rows).T @ rows, both.diagonal(), 1 + turn**2
    total = turn**2 * (np.add.outer(fourths, fourths) + 2 * both) + 2 * turn * plain * (cubes + cubes.T)
    return len(rows) * (total + plain**2 * both) / np.maximum(plain + 2 * turn * (rows.T @ rows), 1e-9) ** 2


def heavy_tailed(rows: Array) -> Array:
    """Say which centred columns have tails that are not Gaussian. If they do on average, all of them do."""
    n, p = rows.shape
    kurtosis = n * np.square(np.square(unit(rows))).sum(axis=0)
    excess = (kurtosis - 3 * (n - 1) / (n + 1)) / np.sqrt(24 / n)
    return (excess > 3) | (abs(excess.mean()) > max(3 / np.sqrt(p), 0.5))
