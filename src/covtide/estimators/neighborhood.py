"""Neighbourhood selection."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from covtide.data.layout import Layout
from covtide.data.table import Table
from covtide.estimators.parameters import auto_or_number, one_of
from covtide.estimators.paths import PenaltyPath
from covtide.families.base import Family
from covtide.families.neighborhood import Neighborhoods, is_wide, pseudo_likelihood
from covtide.fitting.fit import Options


class NeighborhoodSelection(PenaltyPath):
    """A graph of conditional dependence, from a lasso of each variable on the others (Meinshausen and Bühlmann 2006).

    Beyond 6,000 variables it works from the rows, and never forms a p × p matrix.

    Parameters
    ----------
    alpha : "auto" or a number
        The penalty, on scikit-learn's lasso scale. "auto" validates the graph by least squares on it; beyond 6,000
        variables it is the penalty that keeps the chance of joining unrelated variables below 5%.
    rule : "and" or "or"
        Whether an edge needs both of its ends to choose each other, or just one.
    standardize, assume_centered, independent, prewhiten, robust, cv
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
        prewhiten: bool | str = "auto",
        robust: bool | str = "auto",
        cv: Any = "auto",
    ) -> None:
        self.alpha = alpha
        self.rule = rule
        self.standardize = standardize
        self.assume_centered = assume_centered
        self.independent = independent
        self.prewhiten = prewhiten
        self.robust = robust
        self.cv = cv

    def family(self, layout: Layout) -> Family:
        alpha, wide = auto_or_number("alpha", self.alpha), is_wide(len(layout.kept))
        return Neighborhoods(
            value=alpha,
            rule=one_of("rule", self.rule, ("and", "or")),
            refit=alpha is None and not wide,
            by_level=alpha is None and wide,
            standardize=self.standardize,
        )

    def options(self, family: Family, table: Table) -> Options:
        return replace(super().options(family, table), loss=pseudo_likelihood)

    def _on_all_variables(self, rows: Any, columns: Any, values: Any) -> sparse.csr_array:
        kept = self.layout_.kept
        return sparse.csr_array((values, (kept[rows], kept[columns])), shape=(self.layout_.size,) * 2)

    @property
    def adjacency_(self) -> sparse.csr_array:
        """The graph, as a symmetric boolean CSR array of shape (p, p)."""
        graph = self._fitted_matrix().graph()
        return self._on_all_variables(np.r_[graph.row, graph.col], np.r_[graph.col, graph.row], [True] * 2 * graph.nnz)

    @property
    def coef_(self) -> sparse.csr_array:
        """Row j holds the coefficients for variable j, in the units of X: the lasso's, if alpha was given."""
        held = self._fitted_matrix().held_sparse("precision")
        assert held is not None
        entries = held.tocoo()
        rows, columns, values = (part[entries.row != entries.col] for part in (entries.row, entries.col, entries.data))
        return self._on_all_variables(rows, columns, -values / held.diagonal()[rows])
