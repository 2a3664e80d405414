"""CLIME."""

from typing import Any

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, one_of, switch
from covtide.estimators.paths import PenaltyPath
from covtide.families.base import Family
from covtide.families.clime import ClimeFamily
from covtide.matrices.repair import REPAIRS


class Clime(PenaltyPath, CovarianceEstimator):
    """A sparse precision matrix by constrained ℓ₁ minimisation (Cai, Liu and Luo 2011).

    Parameters
    ----------
    alpha : "auto" or a number from 0 to 1
        The bound on the entries of SΘ − I.
    refit : "auto" or bool
        Undo the shrinkage by fitting the likelihood on the graph that CLIME finds. "auto" does so
        unless alpha is given.
    ridge : "auto" or a number
        Added to the diagonal of S, which is a correlation matrix unless `standardize=False`. "auto" adds 0.05 of the
        median variance if S is singular, or if alpha is being chosen and p exceeds 0.6 n.
    repair : "auto", "floor" or None
        How an indefinite estimate is made definite. "auto" keeps its zeros.
    standardize, assume_centered, independent, prewhiten, robust, cv, loss
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, phi=0.5, random_state=0)
    >>> edges = ct.Clime().fit(rows).edges().head(19)
    >>> bool((edges.target - edges.source == 1).all())
    True
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        refit: bool | str = "auto",
        ridge: float | str = "auto",
        repair: str | None = "auto",
        standardize: bool = True,
        assume_centered: bool = False,
        independent: bool = False,
        prewhiten: bool | str = "auto",
        robust: bool | str = "auto",
        cv: Any = "auto",
        loss: Any = "auto",
    ) -> None:
        self.alpha = alpha
        self.refit = refit
        self.ridge = ridge
        self.repair = repair
        self.standardize = standardize
        self.assume_centered = assume_centered
        self.independent = independent
        self.prewhiten = prewhiten
        self.robust = robust
        self.cv = cv
        self.loss = loss

    def family(self, layout: Layout) -> Family:
        alpha = auto_or_number("alpha", self.alpha, most=1)
        return ClimeFamily(
            value=alpha,
            ridge=auto_or_number("ridge", self.ridge),
            refit=bool(switch("refit", self.refit, automatic=alpha is None)),
            repair=one_of("repair", self.repair, REPAIRS),
            standardize=self.standardize,
        )
