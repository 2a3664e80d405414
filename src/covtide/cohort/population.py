"""The rows of all subjects as one table in common units, and the population's estimate from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from covtide.compute.arrays import Array
from covtide.families.base import Family
from covtide.fitting.fit import Fit, Options, fit
from covtide.matrices.base import Matrix
from covtide.matrices.explicit import Explicit
from covtide.matrices.factorizations import is_definite
from covtide.moments.columns import read
from covtide.moments.series import Series
from covtide.preprocess.preparation import Prepared
from covtide.time_varying.shared_graph import shared_graph

_FOLDS = 5  # of subjects; each costs as much as a fit to all of them
_LEAST_EIGENVALUE = 1e-10  # of the population's correlations, below which their inverse is rounding error


def scores(prepared: Prepared) -> Series:
    """Return a subject's prepared rows as z-scores."""
    moments = prepared.moments
    return replace(prepared.series, values=(read(prepared.series.values) - moments.location) / moments.scale)


def correlations(matrix: Matrix) -> Matrix:
    """Return a population's estimate with unit variances, in the form that borrowing reads."""
    values = matrix.scaled(matrix.diagonal() ** -0.5).dense()
    if not is_definite(values, _LEAST_EIGENVALUE):
        raise ValueError(
            "The population's estimate is singular, so no subject can borrow from it. Use an estimator that "
            "regularises, such as the default."
        )
    return Explicit(values)


@dataclass(frozen=True, eq=False)
class Pool:
    """The prepared rows of every subject."""

    subjects: list[Prepared]

    @cached_property
    def series(self) -> Series:
        """All rows, each subject a run, at the geometric means of the subjects' standard deviations."""
        parts = [scores(each) for each in self.subjects]
        sizes = np.array([each.moments.n_effective for each in self.subjects])
        shares = sizes / (sizes + np.median(sizes))  # a long record counts for more, but is still one subject
        weights = np.concatenate([part.weights * w / part.weights.sum() for part, w in zip(parts, shares, strict=True)])
        units = np.exp(np.mean([np.log(each.moments.scale) for each in self.subjects], axis=0))
        rows = np.vstack([read(part.values) for part in parts]) * units
        runs = np.repeat(np.arange(len(parts)), [part.shape[0] for part in parts])
        return Series(rows, weights / weights.max(), runs, True, True, any(part.gappy for part in parts))

    def fit(self, family: Family, options: Options) -> Fit:
        """Fit a family, with the settings that best predict held-out subjects."""
        folds = self.series.runs % _FOLDS
        splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
        result = fit(family, self.series, Options(False, False, splits, options.loss, options.common_units))
        location = np.mean([each.location for each in self.subjects], axis=0)
        return replace(result, location=location, n_effective=sum(each.n_effective for each in self.subjects))

    def graph(self, family: Family, population: Matrix) -> Array | None:
        """Return the graph that subjects share, if the family is one that finds a graph.

        A mixture of sparse models is dense, so a tuned graph keeps only the edges that the subjects, one by one, show.
        """
        links = population.held_sparse("precision")
        if links is None or not family.policy.from_empty_graph:
            return None
        graph = links.toarray() != 0
        if family.fixed_by_user or population.size == 1:
            return graph
        each = [(m.definite if m.indefinite else m).standardized for m in (one.moments for one in self.subjects)]
        return graph & (shared_graph(each, each, 1)[0].graph | np.eye(len(graph), dtype=bool))

    def without(self, family: Family, kept: dict[int, Array]) -> Matrix:
        """Return a family's correlations, where some subjects give only the rows that are `kept`."""
        series = self.series
        weights = (~np.isin(series.runs, list(kept))).astype(float)
        for subject, rows in kept.items():
            weights[np.searchsorted(series.runs, subject) + rows] = 1
        moments = series.moments(weights)
        return correlations(family.for_share(moments.n_rows / series.n_rows).rough().estimate(moments).matrix)
