"""Shrinkage of the eigenvalues."""

from dataclasses import KW_ONLY, dataclass

from covtide import cutoffs
from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, one_of
from covtide.families.base import Family
from covtide.families.shrinkage import TARGETS, LinearShrinkage, NonlinearShrinkage


@dataclass(repr=False, eq=False)
class ShrinkageCovariance(CovarianceEstimator):
    """Ledoit–Wolf shrinkage that allows for weighted and autocorrelated rows. It assumes no structure.

    With many more variables than rows the estimate is held as low rank plus a diagonal, in O(np) memory.

    Parameters
    ----------
    method : {"nonlinear", "linear"}, default="nonlinear"
        Correct each eigenvalue separately [2]_, or mix the sample covariance with a target [1]_.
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
    target : {"identity", "diagonal", "constant-correlation"}, default="identity"
        What the linear method shrinks towards.
    shrinkage : "auto" or float, default="auto"
        The weight of the target in the linear method, from 0 to 1. "auto" takes it from a formula.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    shrinkage_ : float
        The weight of the target that was used. Present only for the linear method.
    inflation_ : float
        The factor applied to the measured variance inflation of the rows. Present only for the nonlinear method.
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
    FactorCovariance : Common factors plus a regularised residual covariance.
    BestCovariance : Chooses among the methods by cross-validation.

    Notes
    -----
    Giving a number for ``shrinkage`` turns the automatic steps off: "auto" then means False for ``prewhiten`` and
    ``robust``, and the variances and leading modes are not restored after regularising. With ``standardize=False`` as
    well, the result is the textbook one.

    References
    ----------
    .. [1] Ledoit, O. and Wolf, M. (2004). A well-conditioned estimator for large-dimensional covariance matrices.
       Journal of Multivariate Analysis 88, 365–411.
    .. [2] Ledoit, O. and Wolf, M. (2022). Quadratic shrinkage for large covariance matrices. Bernoulli 28, 1519–1547.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = [[1, 6, 0], [-1, 0, 1], [2, 3, -1], [0, -9, 1], [-2, 0, -1]]
    >>> round(ct.ShrinkageCovariance("linear", standardize=False, independent=True).fit(rows).shrinkage_, 4)
    0.4986
    """

    method: str = "nonlinear"
    _: KW_ONLY
    target: str = "identity"
    shrinkage: float | str = "auto"

    def _family(self, layout: Layout) -> Family:
        intensity = auto_or_number("shrinkage", self.shrinkage, most=1)
        target = one_of("target", self.target, TARGETS)
        if one_of("method", self.method, ("nonlinear", "linear")) == "linear":
            value = "formula" if intensity is None else intensity
            return LinearShrinkage(value=value, target=target, standardize=self.standardize)
        if intensity is not None or target != "identity":
            raise ValueError('target and shrinkage belong to the linear method: pass method="linear".')
        inflation = 1.0 if len(layout.kept) > cutoffs.MOST_DENSE else None
        return NonlinearShrinkage(value=inflation, standardize=self.standardize)
