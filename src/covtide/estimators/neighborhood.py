"""Neighbourhood selection."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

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


class NeighborhoodSelection(PenaltyPath):
    """A graph of conditional dependence, from a lasso of each variable on the others (Meinshausen and Bühlmann 2006).

    Beyond 6,000 variables it works from the rows, and never forms a p × p matrix.

    Parameters
    ----------
    alpha : "auto" or a number
        The penalty, on scikit-learn's lasso scale. "auto" validates the graph by least squares on it; beyond 6,000
        variables, on a sample of the regressions.
    rule : "and" or "or"
        Whether an edge needs both of its ends to choose each other, or just one.
    standardize, assume_centered, independent, group_means, prewhiten, robust, cv
        As for every estimator; see the manual.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 20), 400, phi=0.5, random_state=0)
    >>> edges = ct.NeighborhoodSelection().fit(rows).edges()
    >>> len(edges), bool((edges.target - edges.source == 1).all())
    (19, True)
    """

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        rule: str = "and",
        standardize: bool = True,
        assume_centered: bool = False,
        independent: bool = False,
        group_means: bool = True,
        prewhiten: bool | str = "auto",
        robust: bool | str = "auto",
        cv: Any = "auto",
    ) -> None:
        self.alpha = alpha
        self.rule = rule
        self.standardize = standardize
        self.assume_centered = assume_centered
        self.independent = independent
        self.group_means = group_means
        self.prewhiten = prewhiten
        self.robust = robust
        self.cv = cv

    def _family(self, layout: Layout) -> Family:
        alpha = auto_or_number("alpha", self.alpha)
        return Neighborhoods(
            value=alpha,
            rule=one_of("rule", self.rule, ("and", "or")),
            refit=alpha is None,
            standardize=self.standardize,
        )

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
