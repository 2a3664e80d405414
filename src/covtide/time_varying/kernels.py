"""Kernel weights on a window of rows (Chen, Xu and Wu 2013, eq. 69 and remark 5)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covtide.compute.arrays import Array

_WIDENING = 1.5  # the factor by which a window with too few rows grows at each try


@dataclass(frozen=True)
class TimeKernel:
    """A `profile` of the distance in bandwidths, negligible beyond `support`.

    On each side it is a polynomial with `terms` coefficients times exp(−decay·distance), which is what running sums
    need; 0 terms means that it is not. It is `even` if one polynomial serves both sides.
    """

    profile: Callable[[Array], Array]
    terms: int
    even: bool = True
    support: float = 1.0
    decay: float = 0.0

    @property
    def width(self) -> float:
        """The effective number of rows on one side, for each row of bandwidth."""
        heights = self.profile((np.arange(1000) + 0.5) * self.support / 1000)
        return float(heights.sum() ** 2 / (heights @ heights) * self.support / 1000)


# The Gaussian and exponential kernels end where their weight falls below 1e-12.
KERNELS = {
    "epanechnikov": TimeKernel(lambda x: 1 - x**2, 3),
    "uniform": TimeKernel(np.ones_like, 1),
    "triangular": TimeKernel(lambda x: 1 - x, 2, even=False),
    "biweight": TimeKernel(lambda x: (1 - x**2) ** 2, 5),
    "tricube": TimeKernel(lambda x: (1 - x**3) ** 3, 0),
    "gaussian": TimeKernel(lambda x: np.exp(-(x**2) / 2), 0, support=7.5),
    "exponential": TimeKernel(lambda x: 0.5**x, 1, even=False, support=40, decay=np.log(2)),
}


@dataclass(frozen=True)
class Smoothing:
    """How rows are weighted around a time. An infinite bandwidth gives equal weights, whatever the rest."""

    bandwidth: float
    kernel: str = "epanechnikov"
    degree: int = 0
    causal: bool = False
    horizon: int = 1  # the later rows that a causal estimate is for

    @property
    def rows_ahead(self) -> int:
        """The horizon to tune for. A two-sided estimate describes its own time, whatever the horizon."""
        return self.horizon if self.causal else 1

    @property
    def memoryless(self) -> bool:
        """Whether all earlier weights decay at one rate, so that one sum can stand for them."""
        return self.bandwidth == np.inf or (KERNELS[self.kernel].decay > 0 and self.degree == 0)


@dataclass(frozen=True, eq=False)
class Window:
    """Some rows and their weights, which may be negative. `bandwidth` is the one used."""

    rows: slice
    weights: Array
    centre: float
    bandwidth: float


@dataclass(frozen=True, eq=False)
class Timeline:
    """For each row: its time, its own weight, and its segment, which no window leaves."""

    times: Array
    weights: Array
    segments: Array

    def segment(self, row: int) -> slice:
        """Return the rows of the segment that holds `row`."""
        return slice(*np.searchsorted(self.segments, self.segments[row] + np.arange(2)).tolist())

    def window(
        self,
        smoothing: Smoothing,
        row: int,
        centre: float | None = None,
        held_out: slice = slice(0, 0),
        fewest: int = 2,
    ) -> Window:
        """Return the window at `row`, or at a `centre` just after it, without the rows of `held_out`.

        One with under `fewest` rows is widened, and if its whole segment is too short, it takes every row it may.
        """
        centre = self.times[row] if centre is None else centre
        segment, bandwidth = self.segment(row), smoothing.bandwidth
        start, stop = segment.start, row + 1 if smoothing.causal else segment.stop
        if stop - start - len(range(max(start, held_out.start), min(stop, held_out.stop))) < fewest:
            start, stop, bandwidth = 0, stop if smoothing.causal else len(self.times), np.inf
        while True:
            rows, weights = self._kernel_weights(KERNELS[smoothing.kernel], start, stop, centre, bandwidth)
            weights[max(0, held_out.start - rows.start) : max(0, held_out.stop - rows.start)] = 0
            if bandwidth == np.inf or np.count_nonzero(weights) >= fewest:
                break
            bandwidth *= _WIDENING
        if smoothing.degree and bandwidth < np.inf:
            weights = _local_linear(weights, (self.times[rows] - centre) / bandwidth)
        return Window(rows, weights, centre, bandwidth)

    def _kernel_weights(
        self, kernel: TimeKernel, start: int, stop: int, centre: float, bandwidth: float
    ) -> tuple[slice, Array]:
        if bandwidth == np.inf:
            return slice(start, stop), self.weights[start:stop].copy()
        times, half = self.times[start:stop], kernel.support * bandwidth
        rows = slice(start + times.searchsorted(centre - half), start + times.searchsorted(centre + half, "right"))
        return rows, np.maximum(kernel.profile(np.abs(self.times[rows] - centre) / bandwidth), 0) * self.weights[rows]


def _local_linear(weights: Array, offsets: Array) -> Array:
    """Return local-linear weights. Their mean offset is zero, which removes the bias at the ends of the series."""
    mean = weights @ offsets / weights.sum()
    spread = weights @ (offsets - mean) ** 2 / weights.sum()
    return weights * (1 - mean * (offsets - mean) / spread) if spread > 0 else weights
