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

    It is positive definite for any setting. The banded form [1]_ takes time and memory linear in p. The lasso form [2]_
    lets any predecessor enter.

    Parameters
    ----------
    band : "auto" or int, default="auto"
        How many predecessors each regression uses. "auto" cross-validates it, and also finds a gain that lies beyond
        lags that add nothing, such as a seasonal lag or a near copy.
    standardize : bool, default=True
        Regularise the correlation matrix and scale it back, so that the units of the variables never change a graph.
    assume_centered : bool, default=False
        Take the mean as zero, and do not estimate it.
    independent : bool, default=False
        Treat the rows as exchangeable samples, not as a time series: no prewhitening, no allowance for autocorrelation,
        and shuffled folds in any cross-validation.
    group_means : bool, default=True
        Give each of the ``groups`` passed to `fit` its own mean. False gives them all one mean.
    prewhiten : "auto" or bool, default="auto"
        Remove autocorrelation with one autoregressive filter for all series; the target is still the covariance of the
        rows. "auto" does so only if the series share their dynamics, and True skips that check.
    robust : "auto" or bool, default="auto"
        Replace outliers by the median of their column, and give heavy-tailed rows Student-t weights. "auto" replaces
        only isolated values beyond 32 robust standard deviations that the tail of their column does not explain; True
        cuts at six.
    cv : "auto", "random-split", int, splitter or iterable, default="auto"
        The cross-validation scheme. "auto" holds out contiguous blocks of time, with a buffer of rows beside each. Also
        accepted: a number of folds, a scikit-learn splitter, (train, test) pairs of row positions, or "random-split",
        the repeated random splits of Bickel and Levina for independent rows.
    loss : {"auto", "likelihood", "frobenius", "spectral", "l1", "portfolio"}, default="auto"
        What cross-validation minimises: the negative Gaussian log-likelihood, a norm of the difference from the
        held-out covariance, or the held-out variance of the minimum-variance portfolio. "auto" is "frobenius" for
        thresholding and tapering, "l1" with ``cv="random-split"``, and otherwise "likelihood".
    alpha : None, "auto" or float, default=None
        Use all predecessors under a lasso penalty instead: each regression minimises ½ log d + (mean squared residual)
        / 2d + alpha·‖a‖₁ over its coefficients a and variance d.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    sparse_precision_ : scipy.sparse.csr_array of shape (p, p)
        The precision matrix, without forming a dense one.
    band_ : int
        The band that was used. Present only in the banded form.
    alpha_ : float
        The penalty that was used. Present only in the lasso form.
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
    TaperedCovariance : A sparse covariance, for variables with places or an order.
    GraphicalLasso : A sparse precision matrix by penalised likelihood.

    Notes
    -----
    Giving a number for ``band`` or ``alpha`` turns the automatic steps off: "auto" then means False for ``prewhiten``
    and ``robust``, and the variances and leading modes are not restored after regularising. With ``standardize=False``
    as well, the result is the textbook one.

    References
    ----------
    .. [1] Bickel, P. J. and Levina, E. (2008). Regularized estimation of large covariance matrices. Annals of
       Statistics 36, 199–227.
    .. [2] Huang, J. Z., Liu, N., Pourahmadi, M. and Liu, L. (2006). Covariance matrix selection and estimation via
       penalised normal likelihood. Biometrika 93, 85–98.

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
