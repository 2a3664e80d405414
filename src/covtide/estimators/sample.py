"""The sample covariance."""

from dataclasses import dataclass
from typing import Any, ClassVar

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.families.sample import Sample


@dataclass(kw_only=True, repr=False, eq=False)
class SampleCovariance(CovarianceEstimator):
    """The weighted sample covariance of the rows, with divisor n.

    For complete Gaussian rows it is the maximum-likelihood estimate [1]_. With missing values, each entry uses the rows
    that have both its variables, and the matrix is then made positive definite with its variances kept. With more
    variables than rows it is singular, and ``precision_`` raises an error that says so.

    Parameters
    ----------
    assume_centered : bool, default=False
        Take the mean as zero, and do not estimate it.
    independent : bool, default=False
        Treat the rows as exchangeable samples, not as a time series: no prewhitening, no allowance for autocorrelation,
        and shuffled folds in any cross-validation.
    group_means : bool, default=True
        Give each of the ``groups`` passed to `fit` its own mean. False gives them all one mean.
    prewhiten : "auto" or bool, default=False
        Remove autocorrelation with one autoregressive filter for all series; the target is still the covariance of the
        rows. "auto" does so only if the series share their dynamics, and True skips that check.
    robust : "auto" or bool, default=False
        Replace outliers by the median of their column, and give heavy-tailed rows Student-t weights. "auto" replaces
        only isolated values beyond 32 robust standard deviations that the tail of their column does not explain; True
        cuts at six.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    location_ : ndarray of shape (p,)
        The mean of each variable.
    selection_ : DataFrame
        The cross-validation curve: each setting that was tried, with its held-out ``loss``.
    outliers_ : DataFrame
        The ``row``, ``time``, ``variable`` and ``value`` of each outlier that was replaced.
    rank_ : int
        The dimensions that the variables span: their number, less any exact linear relations among them.
    matrix_ : Matrix
        The estimate for the variables that were not excluded, in its dense, sparse or low-rank form.
    settings_ : dict
        Every choice that the fit made.
    effective_sample_size_ : float
        How many independent, complete rows the data are worth.
    excluded_ : list
        The variables left out: constant, never observed, or explained by groups and confounds.
    group_labels_ : Index of length g, or None
        The groups that were given their own means.
    group_means_ : ndarray of shape (g, p), or None
        The mean of each group, with any confounds at their own means.
    confound_names_ : Index of length c, or None
        The names of the confounds.
    confound_means_ : ndarray of shape (c,), or None
        The mean of each confound.
    confound_coef_ : ndarray of shape (c, p), or None
        The effect of one unit of each confound on each variable.
    layout_ : Layout
        The labels of the variables, their grid if they have one, and which of them were estimated.
    n_features_in_ : int
        The number of variables, p.
    feature_names_in_ : ndarray of shape (p,)
        The names of the variables. Present only if they are all strings.

    See Also
    --------
    ShrinkageCovariance : Ledoit–Wolf shrinkage, which assumes no structure.
    BestCovariance : Chooses among the methods by cross-validation.

    Notes
    -----
    ``prewhiten`` and ``robust`` are off unless set to True: "auto" means False here.

    References
    ----------
    .. [1] Anderson, T. W. (2003). An Introduction to Multivariate Statistical Analysis, 3rd edition. Wiley.

    Examples
    --------
    >>> import covtide as ct
    >>> ct.SampleCovariance().fit([[0.0, 1.0], [2.0, 5.0]]).covariance_.round(6)
    array([[1., 2.],
           [2., 4.]])
    """

    prewhiten: bool | str = False
    robust: bool | str = False
    # Nothing is chosen, so these are not parameters here.
    standardize: ClassVar[bool] = True  # type: ignore[misc]
    cv: ClassVar[Any] = "auto"  # type: ignore[misc]
    loss: ClassVar[Any] = "auto"  # type: ignore[misc]

    def _family(self, layout: Layout) -> Sample:
        return Sample()
