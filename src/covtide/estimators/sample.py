"""The sample covariance."""

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.families.sample import Sample


class SampleCovariance(CovarianceEstimator):
    """The plain weighted covariance of the rows, with divisor n.

    With gaps, each entry uses the rows that have both its variables, and the matrix is then made positive definite
    with its variances kept. With more variables than rows it is singular, and `precision_` says so.

    Parameters
    ----------
    assume_centered, independent, group_means, prewhiten, robust
        As for every estimator (see the manual), except that the last two are off unless set to True.

    Examples
    --------
    >>> import covtide as ct
    >>> ct.SampleCovariance().fit([[0.0, 1.0], [2.0, 5.0]]).covariance_.round(6)
    array([[1., 2.],
           [2., 4.]])
    """

    def __init__(
        self,
        *,
        assume_centered: bool = False,
        independent: bool = False,
        group_means: bool = True,
        prewhiten: bool | str = False,
        robust: bool | str = False,
    ) -> None:
        self.assume_centered = assume_centered
        self.independent = independent
        self.group_means = group_means
        self.prewhiten = prewhiten
        self.robust = robust

    def _family(self, layout: Layout) -> Sample:
        return Sample()
