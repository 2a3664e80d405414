"""Longer steps than plain coordinate ascent takes: over-relaxation, and momentum where that is too slow."""

import math
from typing import TYPE_CHECKING

from covtide.compute.device import DeviceArray, to_host
from covtide.matrices.base import NotDefiniteError
from covtide.matrices.factorizations import Cholesky

if TYPE_CHECKING:
    from covtide.solvers.glasso.ascent import Dual


class Acceleration:
    """Follows the squared change of W from sweep to sweep, and sets the steps of the next.

    Over-relaxation is free, and enough for most problems. Tight clusters of variables must move together, which takes
    it thousands of sweeps; Nesterov's momentum then takes about a hundred, for a copy of W and a pass over it.
    The relaxation stays below `ceiling`. Where that is 1, no step may be risked, and momentum is checked instead.
    """

    def __init__(self, dual: "Dual", ceiling: float) -> None:
        self.dual, self.relaxation, self.ceiling = dual, 1.0, ceiling
        self.changes: list[float] = []  # since the momentum was last at rest
        self.previous: DeviceArray | None = None  # W after the last sweep, once there is momentum

    def advance(self, change: float) -> None:
        """Prepare for the next sweep."""
        changes = self.changes
        changes.append(change)
        if self.previous is not None:
            self._push()
        elif len(changes) > 14 and change > 0.03 * changes[-9]:
            self.relaxation, self.previous = min(1.25, self.ceiling), self.dual.matrix.astype(float)
            self.changes = [change]
        elif len(changes) == 1:
            self.relaxation = min(1.3, self.ceiling)
        elif len(changes) > 2 and (self.relaxation - 1) ** 2 * changes[-2] < change < changes[-2]:
            rate, omega = math.sqrt(change / changes[-2]), self.relaxation
            plain_rate = (rate + omega - 1) ** 2 / (rate * omega**2)  # Young's formula
            self.relaxation = min((omega + 2 / (1 + math.sqrt(max(1 - plain_rate, 0)))) / 2, self.ceiling)

    def _push(self) -> None:
        if self.changes[-1] > 2 * min(self.changes):  # it has overshot
            del self.changes[:-1]
        self.dual.extrapolate(self.previous, (len(self.changes) - 1) / (len(self.changes) + 2))
        if self.ceiling == 1:
            try:
                Cholesky(to_host(self.dual.matrix))
            except NotDefiniteError:
                self.retreat()

    def retreat(self) -> bool:
        """Undo the momentum that made W indefinite; False if there was none."""
        if self.previous is None or len(self.changes) < 2:
            return False
        self.dual.extrapolate(self.previous, -1.0)
        self.changes.clear()
        return True
