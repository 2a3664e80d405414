"""No regularisation at all."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.families.base import Estimate, Family, Restores
from covtide.families.policy import Policy
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank
from covtide.moments.base import Moments


@dataclass(frozen=True, eq=False, kw_only=True)
class Sample(Family):
    """S itself: dense, or as its rows where that is far smaller."""

    value: Any = 0
    standardize: bool = False

    name = "sample"
    restores = Restores.VARIANCES
    setting = "regularization"
    policy = Policy(loss="frobenius")

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        if moments.size > max(cutoffs.MOST_CUBIC_PER_FOLD, 2 * moments.n_rows):
            return Estimate(LowRank(moments.root.T, Diagonal(np.zeros(moments.size))))
        return Estimate(Explicit(moments.dense))

    def settings(self) -> dict[str, Any]:
        return {}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return 2 * 8.0 * size * min(size, 2 * n_rows)
