"""Longer steps than plain coordinate ascent takes: over-relaxation, and momentum where that is too slow."""

import math

from covtide.compute.device import DeviceArray, namespace_of, to_host
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.factorizations import Cholesky


class Acceleration:
    """Follows the squared change of W from sweep to sweep, and sets the steps of the next.

    Over-relaxation is free, and enough for most problems. Tight clusters of variables must move together, which takes
    it thousands of sweeps; Nesterov's momentum then takes about a hundred, for a copy of W and a few passes over it.
    The relaxation stays below `ceiling`. Where that is 1, no step may be risked, and momentum is checked instead.
    """

    def __init__(self, ceiling: float) -> None:
        self.relaxation, self.ceiling = 1.0, ceiling
        self.changes: list[float] = []
        self.previous: DeviceArray | None = None  # W after the last sweep, once there is momentum

    def advance(self, change: float, dual: DeviceArray, S: DeviceArray, penalty: DeviceArray) -> None:
        """Prepare for the next sweep. This may move `dual`."""
        changes = self.changes
        changes.append(change)
        if self.previous is not None:
            self._extrapolate(dual, S, penalty)
        elif len(changes) > 14 and change > 0.03 * changes[-9]:
            self.relaxation, self.previous = min(1.25, self.ceiling), dual.copy()
            changes.clear()
        elif len(changes) == 1:
            self.relaxation = min(1.3, self.ceiling)
        elif len(changes) > 2 and (self.relaxation - 1) ** 2 * changes[-2] < change < changes[-2]:
            rate, omega = math.sqrt(change / changes[-2]), self.relaxation
            plain_rate = (rate + omega - 1) ** 2 / (rate * omega**2)  # Young's formula
            self.relaxation = min((omega + 2 / (1 + math.sqrt(max(1 - plain_rate, 0)))) / 2, self.ceiling)

    def _extrapolate(self, dual: DeviceArray, S: DeviceArray, penalty: DeviceArray) -> None:
        xp, changes = namespace_of(dual), self.changes
        if changes[-1] > 2 * min(changes):  # it has overshot
            changes.clear()
        ahead = dual - self.previous
        self.previous[...] = dual
        ahead *= len(changes) / (len(changes) + 3)
        ahead += dual
        ahead -= S
        xp.add(S, xp.clip(ahead, -penalty, penalty, out=ahead), out=dual)
        xp.fill_diagonal(dual, self.previous.diagonal())
        if self.ceiling == 1:
            try:
                Cholesky(to_host(dual))
            except NotDefiniteError:
                self.retreat(dual)

    def retreat(self, dual: DeviceArray) -> bool:
        """Undo the momentum that made W indefinite; False if there was none."""
        if self.previous is None or not self.changes:
            return False
        dual[...] = self.previous
        self.changes.clear()
        return True
