"""The graphical lasso."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from covtide.data.layout import Layout
from covtide.estimators.base import CovarianceEstimator
from covtide.estimators.parameters import auto_or_number, switch
from covtide.estimators.paths import PenaltyPath
from covtide.families.base import Family
from covtide.families.glasso import Glasso, SizedGlasso
from covtide.solvers.checks import checked_penalty


@dataclass(repr=False, eq=False)
class GraphicalLasso(PenaltyPath, CovarianceEstimator):
    """A sparse precision matrix, whose nonzeros are a graph of conditional dependence.

    The graphical lasso [1]_ minimises tr(SΘ) − log det Θ + alpha·‖Θ‖₁, where S is the sample covariance and the norm is
    over the entries off the diagonal.

    Parameters
    ----------
    alpha : "auto", float or array-like of shape (p, p), default="auto"
        The penalty, on the scale of correlations unless ``standardize=False``. "auto" chooses it by cross-validation.
        In a matrix, ``inf`` forces a zero.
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
    penalize_diagonal : bool, default=False
        Penalise the diagonal too, as R's glasso does.
    refit : "auto" or bool, default="auto"
        Undo the shrinkage of real edges. With ``alpha="auto"`` the penalty is reweighted by a first fit, as in the
        adaptive lasso [2]_, where cross-validation favours that. With a given ``alpha``, True fits again on the same
        graph.
    n_edges : int, optional
        Choose ``alpha`` to give a graph of this size.

    Attributes
    ----------
    covariance_ : ndarray of shape (p, p)
        The covariance matrix, built on first use.
    precision_ : ndarray of shape (p, p)
        Its inverse, built on first use.
    sparse_precision_ : scipy.sparse.csr_array of shape (p, p)
        The precision matrix, without forming a dense one.
    alpha_ : float or ndarray
        The penalty that was used.
    n_edges_ : int
        The size of the graph. Present only if ``n_edges`` was given.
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
    graphical_lasso : The solver, for a given covariance matrix.
    Clime : A sparse precision matrix by constrained ℓ₁ minimisation.
    NeighborhoodSelection : A graph alone, by one lasso for each variable.
    edge_test : A p-value for each edge.
    stability : How often each edge is selected in subsamples.

    Notes
    -----
    Giving a value for ``alpha`` turns the automatic steps off: "auto" then means False for ``prewhiten``, ``refit`` and
    ``robust``, and the variances and leading modes are not restored after regularising. With ``standardize=False`` as
    well, the result is the textbook one.

    References
    ----------
    .. [1] Friedman, J., Hastie, T. and Tibshirani, R. (2008). Sparse inverse covariance estimation with the graphical
       lasso. Biostatistics 9, 432–441.
    .. [2] Fan, J., Feng, Y. and Wu, Y. (2009). Network exploration via the adaptive LASSO and SCAD penalties. Annals of
       Applied Statistics 3, 521–541.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, phi=0.5, random_state=0)
    >>> edges = ct.GraphicalLasso(n_edges=19).fit(rows).edges()
    >>> bool((edges.target - edges.source == 1).all())
    True
    """

    alpha: Any = "auto"
    _: KW_ONLY
    penalize_diagonal: bool = False
    refit: bool | str = "auto"
    n_edges: int | None = None

    def _family(self, layout: Layout) -> Family:
        alpha = self._penalty_matrix(layout) if np.ndim(self.alpha) else auto_or_number("alpha", self.alpha)
        given = alpha is not None or self.n_edges is not None
        refit = switch("refit", self.refit, automatic=not given)
        plain = Glasso(
            value=alpha,
            penalize_diagonal=self.penalize_diagonal,
            standardize=self.standardize,
            refit=refit and ("support" if given else "try" if refit == "auto" else "insist"),
        )
        if self.n_edges is None:
            return plain
        if alpha is not None:
            raise ValueError("Give alpha or n_edges, not both.")
        pairs = len(layout.kept) * (len(layout.kept) - 1) // 2
        count = auto_or_number("n_edges", self.n_edges, whole=True, most=pairs)
        return SizedGlasso(value=count, plain=plain, standardize=self.standardize)

    def _penalty_matrix(self, layout: Layout) -> Any:
        alpha = self.alpha
        if isinstance(alpha, pd.DataFrame) and layout.columns is not None and set(alpha) == set(layout.columns):
            alpha = alpha.loc[layout.columns, layout.columns]
        return np.asarray(checked_penalty(alpha, layout.size))[np.ix_(layout.kept, layout.kept)]
