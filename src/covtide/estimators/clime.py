"""CLIME."""

from dataclasses import KW_ONLY, dataclass

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, one_of, switch
from covtide.estimators.paths import PenaltyPath
from covtide.families.base import Family
from covtide.families.clime import ClimeFamily
from covtide.matrices.repair import REPAIRS


@dataclass(repr=False, eq=False)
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
    standardize, assume_centered, independent, group_means, prewhiten, robust, cv, loss
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, phi=0.5, random_state=0)
    >>> edges = ct.Clime().fit(rows).edges().head(19)
    >>> bool((edges.target - edges.source == 1).all())
    True
    """

    alpha: float | str = "auto"
    _: KW_ONLY
    refit: bool | str = "auto"
    ridge: float | str = "auto"
    repair: str | None = "auto"

    def _family(self, layout: Layout) -> Family:
        alpha = auto_or_number("alpha", self.alpha, most=1)
        return ClimeFamily(
            value=alpha,
            ridge=auto_or_number("ridge", self.ridge),
            refit=bool(switch("refit", self.refit, automatic=alpha is None)),
            repair=one_of("repair", self.repair, REPAIRS),
            standardize=self.standardize,
        )
