"""What sampling does to eigenvalues and eigenvectors. `ratio` is the limit of p/n."""

from dataclasses import dataclass
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from covtide.simulate.noise import square


@dataclass(frozen=True)
class MarchenkoPastur:
    """The limiting law of the sample eigenvalues when every true eigenvalue is 1.

    >>> MarchenkoPastur(0.25).edges
    (0.25, 2.25)
    """

    ratio: float

    def __post_init__(self) -> None:
        if not 0 < self.ratio < np.inf:
            raise ValueError(f"ratio is p/n, so it must be positive; got {self.ratio}")

    @property
    def edges(self) -> tuple[float, float]:
        """The ends of the bulk."""
        return (1 - sqrt(self.ratio)) ** 2, (1 + sqrt(self.ratio)) ** 2

    @property
    def atom(self) -> float:
        """The share of eigenvalues that are exactly 0."""
        return max(0.0, 1 - 1 / self.ratio)

    def density(self, t: ArrayLike) -> Any:
        """Return the density of the bulk, which integrates to 1 − atom."""
        (low, high), x = self.edges, np.asarray(t, dtype=float)
        return np.sqrt(np.maximum((high - x) * (x - low), 0)) / (2 * np.pi * self.ratio * np.where(x > 0, x, 1))

    def cdf(self, t: ArrayLike) -> Any:
        """Return the share of eigenvalues that are at most t."""
        x, root = np.asarray(t, dtype=float), sqrt(self.ratio)
        angle = np.arccos(np.clip((1 + self.ratio - x) / (2 * root), -1, 1))  # the density is elementary in this angle
        turn = np.arctan2((1 + root) * np.sin(angle / 2), abs(1 - root) * np.cos(angle / 2))
        bulk = 2 * root * np.sin(angle) + (1 + self.ratio) * angle - 2 * abs(1 - self.ratio) * turn
        return np.clip(bulk / (2 * np.pi * self.ratio) + self.atom * (x >= 0), 0, 1)


class Spike(NamedTuple):
    """The limit of the top sample eigenvalue, and of the squared cosine between its eigenvector and the true one."""

    eigenvalue: float
    squared_cosine: float


def spike_limits(spike: float, ratio: float) -> Spike:
    """Return the limits for Σ = diag(spike, 1, ..., 1). Up to 1 + √ratio the spike is lost in the bulk.

    >>> spike_limits(1.4, 0.25)
    Spike(eigenvalue=2.25, squared_cosine=0.0)
    """
    edge = MarchenkoPastur(ratio).edges[1]
    if spike <= 1 + sqrt(ratio):
        return Spike(edge, 0.0)
    pull = ratio / (spike - 1)
    return Spike(spike * (1 + pull), (1 - pull / (spike - 1)) / (1 + pull))


class Perturbation(NamedTuple):
    """Bounds on any eigenvalue's shift, and on each eigenvector's sine and sign-aligned distance, largest first."""

    eigenvalue: float
    sine: np.ndarray
    distance: np.ndarray


def perturbation_bounds(sigma: ArrayLike, error: float) -> Perturbation:
    """Return how far the eigenpairs can move under a symmetric error whose spectral norm is `error`.

    These bounds (Weyl; Davis and Kahan) are exact inequalities, not rates.

    >>> perturbation_bounds(np.diag([3.0, 1.0, 1.0]), 0.1).sine.tolist()
    [0.1, 1.0, 1.0]
    """
    if not error >= 0:
        raise ValueError(f"error is a norm, so it must not be negative; got {error}")
    steps = np.r_[np.inf, np.diff(np.linalg.eigvalsh(square(sigma, "sigma")))[::-1], np.inf]
    gaps = np.minimum(steps[:-1], steps[1:])
    sine = np.divide(2 * error, gaps, out=np.ones(len(gaps)), where=gaps > 2 * error)
    return Perturbation(error, sine, sqrt(2) * sine)
