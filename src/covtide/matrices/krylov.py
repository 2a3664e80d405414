"""What can be learnt about a large symmetric matrix from products with it alone. It may lie on either device."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import linalg

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, namespace_of, to_host
from covtide.compute.tasks import checkpoint

_RISK = 1e-9  # the chance that a bound from `Lanczos` is wrong


class Lanczos:
    """The ends of a spectrum, approached from within."""

    def __init__(self, matrix: Any) -> None:
        self._size = matrix.shape[0]
        self._xp = namespace_of(matrix)
        self._steps = self._iterate(matrix)
        self._taken: list[Any] = []

    def _iterate(self, matrix: Any) -> Any:
        xp = self._xp
        vector = xp.asarray(np.random.default_rng(0).standard_normal(self._size))
        vector /= xp.sqrt(vector @ vector)
        previous, coupling = vector, 0.0
        while True:
            checkpoint()
            following = matrix @ vector
            following -= coupling * previous
            own = following @ vector
            following -= own * vector
            coupling = xp.sqrt(following @ following)
            # Numbers stay on the device, so that no step waits for the one before.
            yield own, coupling
            following /= coupling + 1e-150
            previous, vector = vector, following

    def ends(self, steps: int) -> tuple[float, float]:
        """Return the extreme Ritz values after at least `steps` steps in all."""
        self._taken += islice(self._steps, max(0, steps - len(self._taken)))
        own, couplings = (to_host(self._xp.stack(part)) for part in zip(*self._taken, strict=True))
        values = linalg.eigvalsh_tridiagonal(own, couplings[:-1])
        return float(values[0]), float(values[-1])

    def lower_bound(self, slack: float, most_steps: int) -> float:
        """Return a bound below every eigenvalue, within `slack` of the least if `most_steps` suffice.

        After k steps from a random start, the error exceeds ε times the spread of the spectrum with a probability
        below 1.648 √p exp(−√ε (2k − 1)), whatever the matrix (Kuczyński and Woźniakowski 1992).
        """
        low, high = self.ends(30)
        surprise = np.log(1.648 * self._size**0.5 / _RISK)
        low, high = self.ends(int(min(surprise * np.sqrt(1.1 * (high - low) / slack) / 2 + 2, most_steps)))
        share = (surprise / (2 * len(self._taken) - 1)) ** 2
        return float(low - share * (high - low) / (1 - 2 * share))


def filtered(
    matrix: Any, function: Callable[[Array], Array], span: tuple[float, float], degree: int, vectors: DeviceArray
) -> DeviceArray:
    """Return about function(matrix) @ vectors, by a damped Chebyshev series on a `span` that holds the spectrum."""
    middle, half = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    terms = chebyshev.chebinterpolate(lambda x: function(middle + half * x), 8 * degree)[: degree + 1]
    terms = (terms * np.sinc(np.arange(degree + 1) / (degree + 1))).tolist()
    earlier, latest = vectors, (matrix @ vectors - middle * vectors) / half
    result = terms[0] * earlier + terms[1] * latest
    for term in terms[2:]:
        checkpoint()
        following = matrix @ latest
        following -= middle * latest
        following *= 2 / half
        following -= earlier
        result += term * following
        earlier, latest = latest, following
    return result
