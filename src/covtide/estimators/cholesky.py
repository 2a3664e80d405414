"""Precision matrices for variables that have an order."""

from dataclasses import KW_ONLY, dataclass

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number
from covtide.families.base import Family
from covtide.families.cholesky import BandedCholesky, LassoCholesky


@dataclass(repr=False, eq=False)
class CholeskyPrecision(CovarianceEstimator):
    """A precision matrix from regressing each variable on those before it. The order of the columns matters.

    It is positive definite for any setting. The banded form takes time and memory linear in p.

    Parameters
    ----------
    band : "auto" or a whole number
        How many predecessors each regression uses. The one used is `band_`. "auto" also finds a gain that lies
        beyond lags that add nothing, such as a seasonal lag or a near copy.
    alpha : None, "auto" or a number
        Use all predecessors under a lasso penalty instead: each regression minimises
        ½ log d + (mean squared residual) / 2d + alpha·|a|₁ over its coefficients a and variance d.
        The one used is `alpha_`.
    standardize, assume_centered, independent, group_means, prewhiten, robust, cv, loss
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> X = ct.simulate.series(ct.simulate.design("chain", 30), 300, random_state=0)
    >>> ct.CholeskyPrecision().fit(X).band_
    1
    """

    band: int | str = "auto"
    _: KW_ONLY
    alpha: float | str | None = None

    def _family(self, layout: Layout) -> Family:
        band = auto_or_number("band", self.band, whole=True)
        if self.alpha is None:
            return BandedCholesky(value=band, standardize=self.standardize)
        if band is not None:
            raise ValueError("band and alpha choose different forms of the estimator: give only one of them.")
        return LassoCholesky(value=auto_or_number("alpha", self.alpha), standardize=self.standardize)
