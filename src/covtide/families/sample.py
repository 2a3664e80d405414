"""No regularisation at all."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covtide import cutoffs
from covtide.compute.device import to_host
from covtide.families.base import Estimate, Family, Restores
from covtide.families.policy import Policy
from covtide.matrices.explicit import Diagonal, Explicit
from covtide.matrices.low_rank import LowRank
from covtide.matrices.products import squared_norms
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

    def view(self, moments: Moments) -> Moments:
        is_kept = _is_wide(moments) and moments.weights is not None and not self.standardize
        return moments if is_kept else super().view(moments)

    def _estimate(self, moments: Moments, start: Estimate | None) -> Estimate:
        if _is_wide(moments):
            return Estimate(_as_rows(moments))
        return Estimate(Explicit(moments.dense))

    def settings(self) -> dict[str, Any]:
        return {}

    def bytes_needed(self, n_rows: int, size: int) -> float:
        return 2 * 8.0 * size * min(size, 2 * n_rows)


def _is_wide(moments: Moments) -> bool:
    return moments.size > max(cutoffs.MOST_CUBIC_PER_FOLD, 2 * moments.n_rows)


def _as_rows(moments: Moments) -> LowRank:
    """With missing values, a product is divided by the shares of rows that its two variables have.

    That is about the share that they have in common. The diagonal takes back the excess that it gives the variances.
    """
    if not moments.indefinite or moments.weights is None:
        return LowRank(moments.root.T, Diagonal(np.zeros(moments.size)))
    coverage = squared_norms(to_host(moments.vectors().masks)).clip(1e-300)
    factors = moments.rows.T / np.sqrt(coverage)[:, None]
    return LowRank(factors, Diagonal(moments.variances - squared_norms(factors)))
