"""The shapes of a taper. Each function turns a flat array of distances within its reach into weights, in place."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covtide.compute.arrays import Array
from covtide.compute.jit import kernel

_ROUNDING = 1e-9  # a pair this near the edge of the support is taken to lie on it


def _band(distances: Array, width: float) -> None:
    distances[:] = 1


def _triangular(distances: Array, width: float) -> None:
    distances /= -(width + 1)
    distances += 1


def _exponential(distances: Array, width: float) -> None:
    distances /= -(width or 1)
    np.exp(distances, out=distances)


@kernel
def _gaspari_cohn(distances: Array, width: float) -> None:
    unit = 2 / width if width > 0 else 0.0
    for k in range(len(distances)):
        x = distances[k] * unit
        near = 1 + x * x * (-5 / 3 + x * (5 / 8 + x * (1 / 2 - x / 4)))
        # The outer piece is factored, since its usual form cancels to noise as it nears zero.
        far = (2 - x) ** 4 * (2 * x * x + 4 * x - 1) / (24 * x)
        distances[k] = near if x <= 1 else far


@dataclass(frozen=True)
class TaperKernel:
    """A weight that falls with distance, and is zero beyond `stretch * width + offset`."""

    weigh: Callable[[Array, float], None]
    dimensions: float  # it is positive semidefinite in a Euclidean space of up to this many
    stretch: float
    grid_range: tuple[float, float]  # the narrowest width to try, in spacings, and the widest, in diameters
    width_per_band: float  # the width at which the weight has about halved at a distance of 1
    offset: float = 0.0

    def reach(self, width: float) -> float:
        """Return the largest distance that has a weight."""
        return self.stretch * (width + self.offset)

    def weights(self, distances: Array, width: float) -> Array:
        """Return the weight at each distance."""
        within = distances <= self.reach(width)
        near = distances[within]
        self.weigh(near, float(width))
        weights = np.zeros(distances.shape)
        weights[within] = near
        return weights


KERNELS = {
    "gaspari-cohn": TaperKernel(_gaspari_cohn, 3, 1 - _ROUNDING, (1.4, 50), 3),
    "band": TaperKernel(_band, 0, 1 + _ROUNDING, (1, 1), 1),
    "triangular": TaperKernel(_triangular, 1, 1 - _ROUNDING, (1.1, 200), 2, offset=1),
    "exponential": TaperKernel(_exponential, np.inf, 36, (0.3, 200), 1.5),  # exp(−36) is below rounding error
}
