"""Factor models."""

from dataclasses import KW_ONLY, dataclass

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator, family_of
from covtide.estimators.parameters import auto_or_number
from covtide.families.base import Family
from covtide.families.factor import Factor


@dataclass(repr=False, eq=False)
class FactorCovariance(CovarianceEstimator):
    """A few common factors, plus a regularised estimate of the residual covariance.

    With a thresholded residual covariance, this is POET [1]_.

    Parameters
    ----------
    n_factors : "auto" or int, default="auto"
        The number of factors. "auto" chooses it by cross-validation.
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
    residual : estimator, optional
        How to estimate the residual covariance: a diagonal by default, ``ThresholdedCovariance()`` for POET,
        ``GraphicalLasso()`` for a graph given the factors. Its own ``prewhiten``, ``robust``, ``cv`` and ``loss`` are
        not used.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    n_factors_ : int
        The number of factors that was used: at most one less than the rank of the data.
    sparse_covariance_ : scipy.sparse.csr_array of shape (p, p)
        Present only if the chosen estimate has a sparse covariance.
    sparse_precision_ : scipy.sparse.csr_array of shape (p, p)
        Present only if the chosen estimate has a sparse precision.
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
    ThresholdedCovariance : A sparse covariance, for variables without an order.
    BestCovariance : Chooses among the methods by cross-validation.

    Notes
    -----
    Giving a number for ``n_factors`` turns the automatic steps off: "auto" then means False for ``prewhiten`` and
    ``robust``.

    References
    ----------
    .. [1] Fan, J., Liao, Y. and Mincheva, M. (2013). Large covariance estimation by thresholding principal orthogonal
       complements. Journal of the Royal Statistical Society B 75, 603–680.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("factor", 100, random_state=0), 400, random_state=1)
    >>> ct.FactorCovariance().fit(rows).n_factors_
    5
    """

    n_factors: int | str = "auto"
    _: KW_ONLY
    residual: CovarianceEstimator | None = None

    def _family(self, layout: Layout) -> Family:
        return Factor(
            value=auto_or_number("n_factors", self.n_factors, whole=True),
            residual=None if self.residual is None else family_of(self.residual, layout, "residual"),
            standardize=self.standardize,
        )
