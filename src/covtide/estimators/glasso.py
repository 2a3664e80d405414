"""The graphical lasso."""

from typing import Any

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number
from covtide.families.base import Family
from covtide.families.glasso import Glasso


class GraphicalLasso(CovarianceEstimator):
    """A sparse precision matrix."""

    def __init__(
        self,
        alpha: Any = "auto",
        *,
        standardize: bool = True,
        assume_centered: bool = False,
        independent: bool = False,
        prewhiten: bool | str = "auto",
        robust: bool | str = "auto",
        cv: Any = "auto",
        loss: Any = "auto",
    ) -> None:
        self.alpha = alpha
        self.standardize = standardize
        self.assume_centered = assume_centered
        self.independent = independent
        self.prewhiten = prewhiten
        self.robust = robust
        self.cv = cv
        self.loss = loss

    def family(self, layout: Layout) -> Family:
        return Glasso(value=auto_or_number("alpha", self.alpha), standardize=self.standardize, tol=1e-5)
