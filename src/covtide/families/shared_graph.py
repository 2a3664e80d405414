"""A graph that is learnt from a whole segment of time, with weights that are fitted to each window."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from covtide.compute.arrays import Array
from covtide.families.base import Estimate, Family
from covtide.families.glasso import TOL, Glasso
from covtide.moments.base import Moments
from covtide.moments.running import WindowMoments

_ENTRY = 3.5  # standard errors by which a pair outside the graph must stand out in the window


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedGraph(Family):
    """The graphical lasso with the penalty `value` on the edges that `anchor` finds in the window's whole segment.

    Other pairs meet a high penalty, so an edge that comes and goes can still enter. `anchor` suits `anchor_rows` rows.
    """

    anchor: Glasso
    anchor_rows: float
    tol: float = TOL

    name = "glasso"
    setting = "alpha"
    rate = 0.5

    def grid(self, moments: Moments) -> list[float]:
        return (self.formula(moments) * np.array([0.05, 0.25, 0.6, 1.2])).tolist()

    def formula(self, moments: Moments) -> float:
        return float(0.5 / np.sqrt(moments.n_effective))

    def _graph(self, wider: Moments) -> Array:
        estimate = self.anchor.for_share(wider.n_rows / self.anchor_rows).estimate(wider)
        return estimate.matrix.dense("precision") != 0

    def estimate(self, moments: Moments, start: Estimate | None = None) -> Estimate:
        # Standardising would lose the link to the wider moments.
        return self._estimate(moments, start)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        wider = moments.wider if isinstance(moments, WindowMoments) else moments
        graph = wider.memo(self.anchor, lambda: self._graph(wider))
        penalty = np.where(graph, self.value, _ENTRY / np.sqrt(moments.n_effective))
        return Glasso(value=penalty, tol=self.tol).estimate(moments, start)

    def rough(self) -> Self:
        return replace(self, tol=Glasso().rough().tol)

    def settings(self) -> dict[str, Any]:
        return {"alpha": self.value, "refit": True, "shared_graph": True}
