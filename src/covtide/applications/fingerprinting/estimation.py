"""Generalised least squares, with intervals from held-out control rows."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from covtide.applications.estimates import narrowed
from covtide.applications.fingerprinting.errors import combination, held_out_variance
from covtide.applications.fingerprinting.fingerprints import candidates, has_full_rank, mostly_still
from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.data.containers import is_field
from covtide.data.layout import Layout
from covtide.data.recordings import groups_of
from covtide.data.screening import warn_if_nonstationary
from covtide.data.table import Table, ingest, without_empty_rows
from covtide.data.vectors import align_vectors, listed
from covtide.matrices.base import Matrix
from covtide.matrices.imputation import conditional_mean
from covtide.moments.columns import read
from covtide.moments.footprint import Footprint
from covtide.preprocess.dependence import with_dependence
from covtide.selection.folds import blocked_splits, membership

_FOOTPRINT = Footprint(copies=9, vectors=88, gap_copies=20)
_FOLDS = 8  # each then trains on nearly all rows, so its errors are hardly larger than those of the final weights
_FEWEST_ROWS = 2 * _FOLDS


def gls(
    y: Any,
    patterns: Any,
    noise: Any,
    covariance: Any = None,
    level: float = 0.9,
    *,
    groups: Any = None,
    group_means: bool = True,
    independent: bool = False,
) -> pd.DataFrame:
    """Regress one map on patterns by generalised least squares, as in optimal fingerprinting.

    The model is y = patterns @ β + ε, where ε varies as one row of ``noise`` does about its mean. The textbook interval
    takes the estimated covariance for the true one, and is far too narrow. Here the weights are fitted without each
    block of control rows in turn and applied to that block, where β is zero. Those errors give the standard error [1]_,
    and their autocorrelation gives the degrees of freedom of Student's t.

    Parameters
    ----------
    y : array-like of shape (p,) or (p, m), Series, DataFrame or DataArray
        The observed anomaly or trend. Labels are matched to the variables of ``noise``. One that is NaN is left out.
        Several maps, as columns or along one more dimension, share one set of weights, on the variables that all have.
    patterns : array-like of shape (p,) or (p, k), DataFrame, DataArray, or a dict or Dataset of maps
        The expected responses, taken as exact. A DataArray may have one dimension beyond the grid. There is no
        intercept unless a pattern is constant.
    noise : array-like, DataFrame or DataArray of shape (n, p)
        Control rows in time order, each processed as y was. They may overlap, and NaN is a missing value.
    covariance : estimator, optional
        Copies of it are fitted to the control rows. By default each pattern gets the mixture of weights with the least
        held-out variance: those of ordinary least squares, of ridge covariances [2]_ and of ``VecchiaPrecision``.
        It leaves out quiet variables that are nearly constant in most rows, such as cells under sea ice.
    level : float, default=0.9
        The coverage of the intervals.
    groups : array-like of shape (n,), optional
        Marks separate control runs.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False pools them.
    independent : bool, default=False
        The control rows are exchangeable, as ensemble members are.

    Returns
    -------
    DataFrame
        A row for each pattern, or for each map and pattern: the scaling factor ``estimate``, its standard error ``se``,
        and the interval from ``low`` to ``high``. ``attrs`` holds the ``level``, the ``excluded`` variables and, for
        each pattern, the degrees of freedom ``dof`` and the standard error ``ols_se`` of ordinary least squares.

    Raises
    ------
    ValueError
        If y or the patterns do not match the variables, the patterns are linearly dependent, or there are under 16
        control rows.

    See Also
    --------
    edge_test : With ``against``, the map of a series and its significance.

    References
    ----------
    .. [1] Allen, M. R. and Tett, S. F. B. (1999). Checking for model consistency in optimal fingerprinting. Climate
       Dynamics 15, 419–434.
    .. [2] Ribes, A., Planton, S. and Terray, L. (2013). Application of regularised optimal fingerprinting to
       attribution. Part I. Climate Dynamics 41, 2817–2836.

    Examples
    --------
    >>> import numpy as np, covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 40), 61, phi=0.5, random_state=0)
    >>> pattern = np.linspace(-3, 3, 40)
    >>> ct.gls(2 * pattern + rows[0], pattern, rows[1:])["estimate"].round().tolist()
    [2.0]
    """
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")
    groups, flags = groups_of(noise, groups), {"group_means": group_means, "independent": independent}
    whole = without_empty_rows(warn_if_nonstationary(ingest(noise, None, groups, **flags)))
    _FOOTPRINT.require("Estimating the noise from", whole.series)
    n, p = whole.series.shape
    if n < (needed := _FEWEST_ROWS + whole.series.n_regressors):
        raise ValueError(f"gls needs at least {needed} control rows to measure its error, but noise has {n}.")
    require(48 * n * p, f"Regression under {n:,} control rows of {p:,} variables", "Coarsen the field.")
    given, (design, names) = align_vectors(y, whole.layout, "y", missing=True), _patterns(patterns, whole.layout)
    observed = given.values.reshape(whole.layout.size, -1)
    used = np.intersect1d(whole.layout.kept, np.flatnonzero(~np.isnan(observed).any(axis=1)))
    _check_patterns(design, names, used, whole.layout)
    if covariance is None:
        lively = np.setdiff1d(used, whole.layout.kept[mostly_still(read(whole.series.values))])
        used = lively if has_full_rank(design[lively]) else used
    whole = _of_variables(whole, used)

    def of_rows(rows: Array) -> Table:
        weights = membership(whole.order[rows], whole.source.count)
        return _of_variables(ingest(noise, weights, groups, **flags), used)

    weights, error, dof, ordinary = _fingerprints(whole, of_rows, design, covariance)
    frame = _frame(observed[used].T @ weights, error, special.stdtrit(dof, (1 + level) / 2), names)
    if given.values.ndim > 1:
        maps = pd.RangeIndex(observed.shape[1]) if given.labels is None else given.labels.to_flat_index()
        frame.index = pd.MultiIndex.from_product([maps, names], names=[maps.name or "y", names.name])
    frame.attrs = {
        "level": level,
        "dof": dof.tolist(),
        "ols_se": ordinary.tolist(),
        "excluded": whole.layout.excluded(),
    }
    return frame


def _frame(estimates: Array, error: Array, quantile: Array, names: pd.Index) -> pd.DataFrame:
    """Tabulate maps × patterns of estimates."""
    reach = quantile * error
    columns = {"estimate": estimates, "se": error + 0 * estimates, "low": estimates - reach, "high": estimates + reach}
    return pd.DataFrame({key: each.ravel() for key, each in columns.items()}, names if len(estimates) == 1 else None)


def _fingerprints(whole: Table, of_rows: Callable[[Array], Table], design: Array, covariance: Any) -> tuple[Array, ...]:
    """Return weights as variables × patterns, their standard errors, the degrees of freedom, and the errors of OLS.

    `of_rows` gives the table of some rows of the `whole`, with its own means and varying columns.
    """
    series, used = with_dependence(whole.series), whole.layout.kept
    rows = read(series.values) - series.moments().location
    every = candidates(whole, design[used], covariance)[0]
    errors, folds = np.empty((len(every), len(rows), design.shape[1])), np.empty(len(rows), dtype=int)
    for fold, (train, test) in enumerate(blocked_splits(series, _FOLDS, for_graph=True)):
        table = of_rows(train)
        weights, matrix = candidates(table, design[table.layout.kept], covariance)
        errors[:, test] = _completed(rows[test][:, np.isin(used, table.layout.kept)], matrix) @ weights
        folds[test] = fold

    chosen, figures = [], []
    for weights, own in zip(every.T, errors.T, strict=True):
        shares, mixed = combination(own, folds) if covariance is None else (np.array([0, 1]), own[:, 1])
        variance, dof = held_out_variance(mixed, series)
        chosen.append(weights @ shares)
        figures.append((variance**0.5, dof, held_out_variance(own[:, 0], series)[0] ** 0.5))
    return np.column_stack(chosen), *np.transpose(figures)


def _patterns(patterns: Any, layout: Layout) -> tuple[Array, pd.Index]:
    """Return the patterns as columns over all variables, and their names."""
    if isinstance(patterns, list | tuple) and len(patterns) and all(map(is_field, patterns)):
        patterns = dict(enumerate(patterns))
    if isinstance(patterns, Mapping) and len(patterns) and all(np.ndim(each) for each in patterns.values()):
        parts = [align_vectors(each, layout, f"Pattern {key!r}", missing=True).values for key, each in patterns.items()]
        if any(part.ndim != 1 for part in parts):
            raise ValueError("Each of several named patterns must be one map.")
        return np.column_stack(parts), pd.Index(list(patterns), name="pattern")
    vectors = align_vectors(patterns, layout, "patterns", missing=True)
    values = vectors.values.reshape(layout.size, -1)
    names = pd.RangeIndex(values.shape[1]) if vectors.labels is None else vectors.labels
    return values, names.to_flat_index().rename("pattern")


def _check_patterns(design: Array, names: pd.Index, used: Array, layout: Layout) -> None:
    if not 0 < len(names) <= len(used):
        raise ValueError(
            f"There are {len(names)} pattern(s), and {len(used)} variable(s) that y observes and that vary in noise. "
            "It takes at least one pattern, and as many variables."
        )
    if (unknown := np.isnan(design[used]).any(axis=1)).any():
        raise ValueError(f"patterns are missing at {listed(layout.names(used[unknown]))}. Set y to NaN there too.")
    for count in range(1, len(names) + 1):
        if not has_full_rank(design[used, :count]):
            raise ValueError(f"Pattern {listed(names[[count - 1]])} is zero, or a combination of those before it.")


def _of_variables(table: Table, used: Array) -> Table:
    wanted = np.isin(table.layout.kept, used)
    return table if wanted.all() else narrowed(table, np.flatnonzero(wanted))


def _completed(rows: Array, matrix: Matrix) -> Array:
    """Fill gaps with draws given the rest of their row. Expectations would understate the errors."""
    if not (missing := np.isnan(rows)).any():
        return rows
    draws = matrix.draw(len(rows), np.random.default_rng(0)).T
    return np.where(missing, draws + conditional_mean(matrix, rows - draws), rows)
