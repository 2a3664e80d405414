"""Tests of which links differ between subjects."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from covtide.cohort.borrowing import completed, fitted_units
from covtide.cohort.population import Pool, correlations
from covtide.cohort.regression import Model
from covtide.cohort.subjects import naming, require_rows, split_subjects, tables_of
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.compute.tasks import run
from covtide.data.table import Table, ingest
from covtide.estimators.parameters import one_of
from covtide.families.shrinkage import NonlinearShrinkage
from covtide.inference.edges import q_values
from covtide.matrices.base import Matrix
from covtide.moments.footprint import Footprint
from covtide.preprocess.preparation import Prepared, prepare

_FOOTPRINT = Footprint(copies=8, vectors=16, gap_copies=4)
_LARGEST = 1 - 1e-12  # correlation, so that Fisher's z is finite


def group_test(
    subjects: Any,
    design: Any,
    covariates: Any = None,
    *,
    kind: str = "partial-correlation",
    groups: Any = None,
    confounds: Any = None,
    independent: bool = False,
) -> pd.DataFrame:
    """Test every link for a difference between groups of subjects, or for a trend with a number such as age.

    Shrunken estimates are not compared, since a group with shorter records would be shrunk further. Each subject's
    partial correlation is the population's plus one unshrunken step towards the subject's own rows. The population is
    fitted without the design. Subjects are the units of the test, with weights for their lengths, and with standard
    errors and degrees of freedom that allow for unequal variances [1]_.

    Parameters
    ----------
    subjects : list or dict of tables, array of shape (subjects, n, p), or one table with ``groups``
        As for `Cohort.fit`. Each must be a different individual.
    design : array-like, Series or dict
        A label or a number for each subject. A Series or dict is matched by name to subjects that have names.
    covariates : array-like or DataFrame of shape (subjects, c), optional
        Held fixed, such as age, site or mean motion. A column of labels gets a mean for each label.
    kind : {"partial-correlation", "correlation"}, default="partial-correlation"
        What is compared. Correlations are compared as Fisher's z.
    groups, confounds : optional
        The subjects or runs of the rows, and what to regress out within each subject, as for `Cohort.fit`.
    independent : bool, default=False
        The rows of each subject are exchangeable.

    Returns
    -------
    DataFrame
        One row for each pair, in the order of the columns: ``source``, ``target``, ``estimate``, its standard error
        ``se``, the two-sided ``p_value``, and the Benjamini–Hochberg ``q_value``. For a number, the estimate is the
        slope. For two labels it is the second less the first, in sorted order or that of a categorical. For more it is
        the largest difference between two, and the p-value is for any difference [2]_. ``attrs`` holds ``kind``, the
        ``levels``, the degrees of freedom ``dof``, and the ``excluded`` variables.

    Raises
    ------
    ValueError
        If the subjects differ in their variables, or the design lacks a subject, gives one a group of its own, or
        follows from the covariates.

    See Also
    --------
    Cohort : The estimate for each subject.
    edge_test : Which links exist in one record.

    References
    ----------
    .. [1] Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear regression with
       multi-stage samples. Survey Methodology 28, 169–181.
    .. [2] Tipton, E. and Pustejovsky, J. E. (2015). Small-sample adjustments for tests of moderators and model fit
       using robust variance estimation in meta-regression. Journal of Educational and Behavioral Statistics 40,
       604–634.

    Examples
    --------
    >>> import covtide as ct
    >>> scans = [ct.simulate.series(ct.simulate.design("chain", 6), 100, random_state=seed) for seed in range(20)]
    >>> for scan in scans[10:]:
    ...     scan[:, 5] += 0.4 * scan[:, 0]
    >>> tests = ct.group_test(scans, ["control"] * 10 + ["patient"] * 10)
    >>> tests.nsmallest(1, "p_value")[["source", "target"]].to_numpy().tolist()
    [[0, 5]]
    """
    one_of("kind", kind, ("partial-correlation", "correlation"))
    found, named = split_subjects(subjects, groups, confounds)
    names = [each.name for each in found]
    model = Model.of(design, covariates, names, named)
    tables = tables_of(found, partial(ingest, independent=independent, robust="auto"))
    layout, p = tables[0].layout, tables[0].series.shape[1]
    if p < 2:
        raise ValueError("A group test needs at least 2 variables that vary.")
    require_rows(_FOOTPRINT, "A group test with", tables)
    require(24.0 * p**2 * len(names), f"Testing {p:,} variables in {len(names):,} subjects", "Use fewer variables.")
    links, sizes = measured_links(names, tables, kind)
    estimate, error, p_value, dof = model.test(links, sizes)
    source, target = (layout.names(layout.kept[end]).to_flat_index() for end in np.triu_indices(p, 1))
    columns = {"estimate": estimate, "se": error, "p_value": p_value, "q_value": q_values(p_value)}
    frame = pd.DataFrame({"source": source, "target": target, **columns}, copy=False)
    frame.attrs = {"kind": kind, "levels": model.levels, "dof": dof, "excluded": layout.excluded()}
    return frame


def measured_links(names: list[Any], tables: list[Table], kind: str) -> tuple[Array, Array]:
    """Return each subject's unshrunken measure of every link, and the independent rows behind them."""
    pool = Pool(run(_prepare, zip(names, tables, strict=True), label="Preparing the subjects"))
    population = correlations(NonlinearShrinkage(value=1.0).estimate(pool.series.moments()).matrix)
    upper = ~np.tri(population.size, dtype=bool)
    shared = 0.0 if kind == "correlation" else 2 * _correlation(population.dense("precision"), upper)
    links = np.array(run(_links, pool.subjects, population, kind, upper, label="Measuring the links"))
    links -= shared
    return links, np.array([each.moments.n_effective for each in pool.subjects])


def _prepare(job: tuple[Any, Table]) -> Prepared:
    name, table = job
    with naming(name):
        return prepare(table.series, "auto", "auto", reduce=True, confounds=table.confound_basis(), testing=True)


def _links(prepared: Prepared, population: Matrix, kind: str, upper: Array) -> Array:
    moments = prepared.moments
    if kind == "correlation":
        return np.arctanh(moments.standardized.dense[upper].clip(-_LARGEST, _LARGEST))
    if prepared.raw.gappy:
        moments = completed(prepared, np.ones(prepared.raw.shape[0]), moments, population)
    precision, units = population.dense("precision"), fitted_units(moments.dense, population)
    # Under the population, the residuals of two variables on all others have minus their partial correlation. A change
    # in the partial correlation moves theirs by as much, and in the same direction.
    if prepared.raw.gappy or moments.n_rows > moments.size:
        slopes = precision * units
        return _correlation(slopes @ moments.dense @ slopes.T, upper)
    residuals = moments.block(slice(None)) * units @ precision
    return _correlation(residuals.T @ residuals, upper)


def _correlation(matrix: Array, upper: Array) -> Array:
    scale = matrix.diagonal() ** -0.5
    scaled = matrix * scale
    scaled *= scale[:, None]
    return scaled[upper]
