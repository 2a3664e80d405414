"""Longer steps than plain coordinate ascent takes: over-relaxation, and momentum where that is too slow."""

import math

from covtide.compute.device import DeviceArray, to_host
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.factorizations import Cholesky
from covtide.solvers.glasso.dual import Dual

# All are empirical, and set only the number of sweeps.
_FIRST_RELAXATION, _MOMENTUM_RELAXATION = 1.3, 1.25  # until the rate of convergence is known; and beside momentum
_MOMENTUM_AFTER, _MOMENTUM_RATIO = 14, 0.03  # momentum starts after this many sweeps, if `is_slow` at this ratio


def is_slow(changes: list[float], ratio: float) -> bool:
    """Whether the last squared change is above `ratio` times that of eight sweeps before."""
    return len(changes) > 8 and changes[-1] > ratio * changes[-9]


class Acceleration:
    """Follows the squared change of W from sweep to sweep, and sets the steps of the next.

    Over-relaxation is free, and enough for most problems. Tight clusters of variables must move together, which takes
    it thousands of sweeps; Nesterov's momentum then takes about a hundred, for a copy of W and a pass over it.
    Where `max_relaxation` is 1, W must stay definite, so each momentum step is checked by a Cholesky factorisation.
    """

    def __init__(self, dual: Dual, max_relaxation: float) -> None:
        self.dual, self.relaxation, self.max_relaxation = dual, 1.0, max_relaxation
        self.changes: list[float] = []  # since the momentum was last reset
        self.previous: DeviceArray | None = None  # W after the last sweep, once there is momentum

    def advance(self, change: float) -> None:
        """Prepare for the next sweep."""
        changes = self.changes
        changes.append(change)
        if self.previous is not None:
            self._apply_momentum()
        elif len(changes) > _MOMENTUM_AFTER and is_slow(changes, _MOMENTUM_RATIO):
            self.relaxation, self.previous = (
                min(_MOMENTUM_RELAXATION, self.max_relaxation),
                self.dual.matrix.astype(float),
            )
            self.changes = [change]
        elif len(changes) == 1:
            self.relaxation = min(_FIRST_RELAXATION, self.max_relaxation)
        elif len(changes) > 2 and (self.relaxation - 1) ** 2 * changes[-2] < change < changes[-2]:
            rate, omega = math.sqrt(change / changes[-2]), self.relaxation
            plain_rate = (rate + omega - 1) ** 2 / (rate * omega**2)  # Young's formula
            self.relaxation = min((omega + 2 / (1 + math.sqrt(max(1 - plain_rate, 0)))) / 2, self.max_relaxation)

    def _apply_momentum(self) -> None:
        if self.changes[-1] > 2 * min(self.changes):  # adaptive restart
            del self.changes[:-1]
        self.dual.extrapolate(self.previous, (len(self.changes) - 1) / (len(self.changes) + 2))
        if self.max_relaxation == 1:
            try:
                Cholesky(to_host(self.dual.matrix))
            except NotDefiniteError:
                self.undo_momentum()

    def undo_momentum(self) -> bool:
        """Undo the momentum that made W indefinite; False if there was none."""
        if self.previous is None or len(self.changes) < 2:
            return False
        self.dual.extrapolate(self.previous, -1.0)
        self.changes.clear()
        return True
