"""Neighbourhood selection."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, cast

from scipy import sparse

from covtide.compute.device import on_gpu
from covtide.data.layout import Layout
from covtide.data.table import Table
from covtide.estimators.parameters import auto_or_number, one_of
from covtide.estimators.paths import PenaltyPath
from covtide.families.base import Estimate, Family
from covtide.families.neighborhood import Neighborhoods, Regressions, is_wide, pseudo_likelihood
from covtide.fitting.fit import Options
from covtide.moments.base import Moments


@dataclass(repr=False, eq=False)
class NeighborhoodSelection(PenaltyPath):
    """A graph of conditional dependence, from a lasso of each variable on the others.

    This is the method of Meinshausen and Bühlmann [1]_. It gives no covariance matrix. With many thousands of variables
    it works from the rows, and never forms a p × p matrix.

    Parameters
    ----------
    alpha : "auto" or float, default="auto"
        The penalty, on scikit-learn's lasso scale. "auto" cross-validates the graph by least squares on it; with many
        thousands of variables, on a sample of the regressions.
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
    rule : {"and", "or"}, default="and"
        Whether an edge needs both of its ends to select each other, or just one.

    Attributes
    ----------
    adjacency_ : scipy.sparse.csr_array of shape (p, p)
        The graph, as a symmetric boolean array.
    coef_ : scipy.sparse.csr_array of shape (p, p)
        Row j holds the coefficients for variable j, in the units of X: the lasso's, if ``alpha`` was given.
    alpha_ : float
        The penalty that was used.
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
    GraphicalLasso : A sparse precision matrix by penalised likelihood.
    PCAlgorithm : A partly directed graph, by tests of conditional independence.
    edge_test : A p-value for each edge.
    stability : How often each edge is selected in subsamples.

    Notes
    -----
    Giving a number for ``alpha`` turns the automatic steps off: "auto" then means False for ``prewhiten`` and
    ``robust``.

    References
    ----------
    .. [1] Meinshausen, N. and Bühlmann, P. (2006). High-dimensional graphs and variable selection with the lasso.
       Annals of Statistics 34, 1436–1462.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, phi=0.5, random_state=0)
    >>> edges = ct.NeighborhoodSelection().fit(rows).edges()
    >>> len(edges), bool((edges.target - edges.source == 1).all())
    (19, True)
    """

    alpha: float | str = "auto"
    _: KW_ONLY
    rule: str = "and"
    loss: ClassVar[Any] = "auto"  # type: ignore[misc]  # not a parameter here

    def _family(self, layout: Layout) -> Family:
        alpha = auto_or_number("alpha", self.alpha)
        rule = one_of("rule", self.rule, ("and", "or"))
        return Neighborhoods(value=alpha, rule=rule, refit=alpha is None, standardize=self.standardize)

    def _options(self, family: Family, table: Table) -> Options:
        return replace(super()._options(family, table), loss=pseudo_likelihood)

    def _estimates(self, families: Sequence[Any], moments: Moments) -> Iterator[Estimate]:
        if is_wide(moments.size) or on_gpu():
            return super()._estimates(families, moments)
        return iter(families[0].along(moments, [family.value for family in families]))

    @property
    def adjacency_(self) -> sparse.csr_array:
        """The graph, as a symmetric boolean CSR array of shape (p, p)."""
        links = cast(Regressions, self._fitted_matrix()).links()
        links.data = links.data.astype(bool)
        return self.layout_.expand_sparse(links)

    @property
    def coef_(self) -> sparse.csr_array:
        """Row j holds the coefficients for variable j, in the units of X: the lasso's, if alpha was given."""
        values = cast(Regressions, self._fitted_matrix()).values
        own = values.diagonal()
        return self.layout_.expand_sparse(sparse.diags_array(1 / own) @ (sparse.diags_array(own) - values))
