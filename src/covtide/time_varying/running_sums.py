"""The moments of a moving window, from sums that are updated as rows enter and leave it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from covtide.compute.arrays import Array
from covtide.matrices.base import symmetrized
from covtide.matrices.pairwise import pairwise_covariance
from covtide.time_varying.kernels import TimeKernel, Timeline, Window

_UNSEEN = 1e-10  # less than this share of the weight is rounding error
_FLAT = 1e-12  # and so is a variance this small beside the squared distance of the mean from the origin
_UPDATE_COST = 8  # of moving one row in one running sum, in rows of a fresh sum; empirical
_MOST_DRIFT = 6  # bandwidths moved before a restart, which keeps powers and exponentials of the offset small
_WEIGHT_ERROR, _LEAST_LEFT = 1e-11, 1e-5  # running sums must match the weights so well, and cancel no further


def _extended(block: Array, origin: Array, gappy: Array) -> Array:
    """Return the rows less `origin` and zero where missing, a column of ones, and a mask for each gappy column."""
    p = len(origin)
    extended = np.empty((len(block), p + 1 + len(gappy)))
    np.subtract(block, origin, out=extended[:, :p])
    extended[:, p] = 1
    if len(gappy):
        extended[:, p + 1 :] = ~np.isnan(block[:, gappy])
        extended[:, gappy] = np.where(extended[:, p + 1 :], extended[:, gappy], 0)
    return extended


def _origin(block: Array, weights: Array) -> Array:
    """Return a typical value of each column. It is one of the data, so that a constant column sums to exactly zero."""
    origin = block[np.argmax(weights)].copy()
    if len(missing := np.flatnonzero(np.isnan(origin))):
        origin[missing] = block[np.argmax(~np.isnan(block[:, missing]) * np.abs(weights)[:, None], axis=0), missing]
    return np.nan_to_num(origin)


def _gappy(block: Array) -> Array:
    return np.flatnonzero(np.isnan(block.sum(axis=0)))


@dataclass(frozen=True, eq=False)
class Sums:
    """The weighted products of rows extended by their masks, from which means and pairwise covariances follow."""

    gram: Array
    origin: Array
    gappy: Array  # the columns that have a mask of their own
    squares: float  # Σw²

    @classmethod
    def of(cls, block: Array, weights: Array, origin: Array | None = None) -> "Sums":
        origin, gappy = _origin(block, weights) if origin is None else origin, _gappy(block)
        rows = _extended(block, origin, gappy)
        rows *= np.sqrt(np.abs(weights))[:, None]
        gram = rows.T @ rows
        if len(negative := rows[weights < 0]):
            gram -= 2 * (negative.T @ negative)
        return cls(gram, origin, gappy, float(weights @ weights))

    @cached_property
    def _masks(self) -> Array:
        p = len(self.origin)
        masks = np.full(p, p)
        masks[self.gappy] = p + 1 + np.arange(len(self.gappy))
        return masks

    @property
    def total(self) -> float:
        """Σw."""
        return float(self.gram[len(self.origin), len(self.origin)])

    @property
    def n_rows(self) -> float:
        """The effective number of rows."""
        return self.total**2 / self.squares

    @cached_property
    def coverage(self) -> Array:
        """The share of the weight for which each variable was observed."""
        shares = self.gram.diagonal()[self._masks] / self.total
        return np.where(shares > _UNSEEN, shares, 0)

    def scaled(self, factor: float) -> "Sums":
        """Return the sums with every weight multiplied by `factor`."""
        return Sums(self.gram * factor, self.origin, self.gappy, self.squares * factor**2)

    def widened(self, count: int) -> "Sums":
        """Return the sums with `count` more variables at the end, missing in every row."""
        p, size = len(self.origin), len(self.gram)
        gram, places = np.zeros((size + 2 * count,) * 2), np.r_[:p, p + count : size + count]
        gram[np.ix_(places, places)] = self.gram
        return Sums(gram, np.pad(self.origin, (0, count)), np.r_[self.gappy, p : p + count], self.squares)

    def plus(self, other: "Sums") -> "Sums":
        """Return the sums over both sets of rows."""
        origin, gappy = np.where(self.coverage > 0, self.origin, other.origin), np.union1d(self.gappy, other.gappy)
        gram = self._restated(origin, gappy) + other._restated(origin, gappy)
        return Sums(gram, origin, gappy, self.squares + other.squares)

    def _restated(self, origin: Array, gappy: Array) -> Array:
        p, masks, shift = len(origin), self._masks, self.origin - origin
        gram = self.gram.copy()
        gram[:p] += shift[:, None] * gram[masks]
        gram[:, :p] += shift * gram[:, masks]
        order = np.r_[np.arange(p + 1), masks[gappy]]
        return gram[np.ix_(order, order)]

    def statistics(self, centered: bool) -> tuple[Array, Array]:
        """Return the means and the pairwise covariances. A variable that is constant or unseen has variance zero."""
        p, gram, masks = len(self.origin), self.gram, self._masks
        seen = np.where(self.coverage > 0, gram.diagonal()[masks], np.inf)
        means = -self.origin if centered else gram[np.arange(p), masks] / seen
        if centered or len(self.gappy):
            shared, least = gram[np.ix_(masks, masks)], _UNSEEN * self.total
            values = pairwise_covariance(gram[:p, :p], gram[:p, masks], shared, means[:, None], least)
        else:
            values = gram[:p, :p] * (1 / self.total)
            values -= np.einsum("j,k", means, means)
        if (flat := values.diagonal() <= _FLAT * means**2).any():
            values[flat] = values[:, flat] = 0
        return self.origin + means, values


class RunningSums:
    """Gives the `Sums` of one window after another, at a cost that does not grow with their length.

    Each weight is a combination of a few functions of the row's time. A sum is kept for each function, and only the
    combination changes as the window moves. The sums start afresh now and then, which bounds the rounding error.
    """

    def __init__(self, values: Array, timeline: Timeline, kernel: TimeKernel, degree: int) -> None:
        self.values, self.timeline, self.kernel = values, timeline, kernel
        self.terms = kernel.terms + degree
        self._last: Window | None = None
        self._anchor: Window | None = None  # where the sums were started; None if they are out of date

    def __call__(self, window: Window) -> Sums:
        last, self._last = self._last, window
        if last is not None and self._is_near(last, window):
            if not self._advance(last, window):
                self._restart(window)
            if sums := self._combined(window):
                return sums
        self._anchor = None
        return Sums.of(self.values[window.rows], window.weights)

    def _is_near(self, last: Window, window: Window) -> bool:
        """Whether updating every sum is cheaper than making one afresh."""
        shift = abs(window.rows.start - last.rows.start) + abs(window.rows.stop - last.rows.stop)
        if not self.kernel.even:
            shift += abs(self._middle(window) - self._middle(last))
        alike = self.kernel.terms > 0 and window.bandwidth == last.bandwidth
        return alike and _UPDATE_COST * self.terms * shift < len(window.weights)

    def _moved(self, last: Window, window: Window) -> Array:
        """Return the rows that entered, left, or changed sides."""
        ends = [(last.rows.start, window.rows.start), (last.rows.stop, window.rows.stop)]
        if not self.kernel.even:
            ends.append((self._middle(last), self._middle(window)))
        return np.unique(np.concatenate([np.arange(*sorted(pair)) for pair in ends]))

    def _middle(self, window: Window) -> int:
        return window.rows.start + int(self.timeline.times[window.rows].searchsorted(window.centre, "right"))

    def _basis(self, rows: Array, window: Window) -> Array:
        """Return each function (first axis) at some rows; zero outside the window."""
        assert self._anchor is not None
        weights = self.timeline.weights[rows] * ((rows >= window.rows.start) & (rows < window.rows.stop))
        if window.bandwidth == np.inf:
            return weights[None]
        offsets = (self.timeline.times[rows] - self._anchor.centre) / window.bandwidth
        powers = np.empty((self.terms, len(rows)))
        powers[0] = weights
        for power in range(1, self.terms):
            np.multiply(powers[power - 1], offsets, out=powers[power])
        if self.kernel.even:
            return powers
        before = rows < self._middle(window)
        powers *= np.exp(self.kernel.decay * np.where(before, offsets, -offsets))
        return np.concatenate([powers * before, powers * ~before])

    def _restart(self, window: Window) -> None:
        block = self.values[window.rows]
        self._anchor, self._origin, self._gappy = window, _origin(block, window.weights), _gappy(block)
        basis = self._basis(np.arange(window.rows.start, window.rows.stop), window)
        size = block.shape[1] + 1 + len(self._gappy)
        self._sums, self._magnitudes = np.zeros((len(basis), size, size)), np.zeros((len(basis), size))
        self._add(block, basis)

    def _advance(self, last: Window, window: Window) -> bool:
        """Move the sums on from the last window, unless they are due to start afresh."""
        if self._anchor is None:
            return False
        block = self.values[moved := self._moved(last, window)]
        if abs(window.centre - self._anchor.centre) > min(self.kernel.support, _MOST_DRIFT) * window.bandwidth:
            return False
        if len(gappy := _gappy(block)) and not np.isin(gappy, self._gappy).all():
            return False
        if len(moved):
            self._add(block, self._basis(moved, window) - self._basis(moved, last))
        return True

    def _add(self, block: Array, basis: Array) -> None:
        rows = _extended(block, self._origin, self._gappy)
        self._magnitudes += np.abs(basis) @ rows**2
        for total, weights in zip(self._sums, basis, strict=True):
            blas.dgemm(1.0, rows.T * weights, rows.T, 1.0, total.T, trans_b=True, overwrite_c=True)

    def _combined(self, window: Window) -> Sums | None:
        """Return the window's sums, unless cancellation has cost them their digits, as when an outlier has left."""
        basis = self._basis(np.arange(window.rows.start, window.rows.stop), window)
        step = max(1, len(window.weights) // 32)
        coefficients = np.linalg.lstsq(basis[:, ::step].T, window.weights[::step])[0]
        if np.abs(coefficients @ basis - window.weights).max() > _WEIGHT_ERROR * window.weights.max():
            return None
        gram = (coefficients @ self._sums.reshape(len(coefficients), -1)).reshape(self._sums.shape[1:])
        p = len(self._origin)
        variation = gram.diagonal()[:p] - gram[p, :p] ** 2 / gram[p, p]
        if (variation < _LEAST_LEFT * (np.abs(coefficients) @ self._magnitudes[:, :p])).any():
            return None
        return Sums(symmetrized(gram), self._origin, self._gappy, float(window.weights @ window.weights))
