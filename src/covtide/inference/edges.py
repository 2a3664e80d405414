"""Tests of single edges that hold their level on dependent, skewed and heavy-tailed rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.data.screening import warn_if_nonstationary, warn_of_outliers
from covtide.data.table import Table, ingest, without_empty_rows
from covtide.estimators.parameters import one_of, switch
from covtide.fitting.fit import Options
from covtide.inference.associations import (
    Associations,
    completed_partial_correlations,
    conditions_on_all,
    correlations,
    partial_correlations,
)
from covtide.inference.collinearity import refuse_constant_sum, refuse_relations
from covtide.inference.null import hidden_inflation, p_values
from covtide.inference.sampling import Sampling
from covtide.moments.bands import has_stop_band
from covtide.moments.columns import read
from covtide.moments.series import Series
from covtide.preprocess.dependence import MeasuredSeries
from covtide.preprocess.means import Design
from covtide.preprocess.nonstationarity import FEWEST_ROWS
from covtide.preprocess.preparation import Prepared, prepare
from covtide.preprocess.rank import RankSpectrum

_SHORTEST_RUNS = 15  # on average; shorter ones, less their means, are too far from any autoregression to filter


def edge_test(
    X: Any,
    kind: str = "partial-correlation",
    *,
    groups: Any = None,
    confounds: Any = None,
    group_means: bool = True,
    independent: bool = False,
    prewhiten: bool | str = "auto",
    robust: bool | str = "auto",
) -> pd.DataFrame:
    """Test every pair of variables for a zero correlation or partial correlation between the rows' own values.

    Parameters
    ----------
    X : array, data frame or DataArray of shape (n, p)
        Rows are times, and NaN is a gap.
    kind : "partial-correlation" or "correlation"
        Where p is near or above n, partial correlations are valid only if the graph is sparse, beyond any strong common
        factors. Those are found and regressed out, and counted in `attrs["n_factors"]`.
    groups : array of shape (n,), optional
        Marks separate runs. Rows are not neighbours across them.
    confounds : array or frame of shape (n, c), or names of columns of X, optional
        Regressed out of every variable first. A row in which one is missing is left out. Pass them even if they
        have been removed already, so that the degrees of freedom are right.
    group_means : bool
        Give each of the `groups` its own mean. False pools them.
    independent : bool
        The rows are exchangeable, so no allowance is made for serial dependence.
    prewhiten, robust : "auto" or bool
        Gain power by filtering out shared dynamics, and by damping outliers and rows that are large throughout. The
        tests allow for serial dependence, skew and heavy tails either way.

    Returns
    -------
    DataFrame
        One row for each pair, in the order of the columns: `source`, `target`, `estimate`, `se`, `p_value`, and the
        Benjamini–Hochberg `q_value`. Pairs that are never observed together get NaN. `attrs` says what was done.

    Raises
    ------
    ValueError
        For partial correlations, if the columns sum to a constant or are otherwise linearly dependent.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 5), 400, phi=0.8, random_state=0)
    >>> ct.edge_test(rows).query("q_value < 0.01")[["source", "target"]].to_numpy().tolist()
    [[0, 1], [1, 2], [2, 3], [3, 4]]
    """
    one_of("kind", kind, ("partial-correlation", "correlation"))
    robust = switch("robust", robust)
    table = ingest(X, None, groups, confounds, independent=independent, group_means=group_means, robust=robust)
    n, p = warn_if_nonstationary(table).series.shape
    require(130 * p**2 + 80 * n * p, f"Testing all pairs of {p:,} variables", "Test a subset of the variables.")
    table = without_empty_rows(table, split_runs=False)  # rows on both sides of an empty one are still dependent
    (series, design), tested = _testable(table), table.layout.kept
    names = table.layout.names(tested).to_flat_index()
    long_runs = len(series.runs) >= _SHORTEST_RUNS * len(np.unique(series.runs))
    options = Options(switch("prewhiten", prewhiten, automatic=long_runs), robust)
    found, prepared, done = _associations(kind, series, design, options, names)
    warn_of_outliers(table.outliers(prepared.outliers))

    pairs = np.triu_indices(len(tested), 1)
    frame = pd.DataFrame({"source": names[pairs[0]], "target": names[pairs[1]], **_statistics(found, pairs)})
    untested = np.setdiff1d(np.arange(table.layout.size), tested)
    frame.attrs = {"kind": kind, "method": found.method, "excluded": table.layout.names(untested).tolist()}
    frame.attrs |= prepared.settings | done
    return frame


def _associations(
    kind: str, series: Series, design: Design, options: Options, names: pd.Index
) -> tuple[Associations, Prepared, dict[str, Any]]:
    """Return the estimates, the prepared rows behind them, and what else was done."""
    done: dict[str, Any] = {}
    measured = MeasuredSeries(series)
    basis = RankSpectrum(measured).time_basis() if series.shape[0] >= FEWEST_ROWS else None
    if basis is not None:  # any change to single rows or cells would take them out of the filter's span
        options, done["filtered_rows"] = Options(False, False), basis.shape[1]
    prepared = prepare(series, options.prewhiten, options.robust, testing=True)
    if prepared.mixing is not None:
        design = replace(design, confounds=prepared.mixing @ design.confounds)
    if basis is None:
        left = measured.correlations if prepared.whitener is None else None
        seasonal = left is not None and not left.significant.all()  # the autocorrelation fades, and then comes back
        sampling = Sampling.of(series.runs, design, series.independent, prepared.tails is not None, seasonal)
        variance_inflation = prepared.series.variance_inflation
    else:
        sampling = Sampling.within(series.runs, basis)
        variance_inflation = max(1, series.variance_inflation * sampling.freedom / len(basis))

    if kind == "partial-correlation":
        refuse_constant_sum(read(series.values))
        if conditions_on_all(len(names), sampling, variance_inflation):
            refuse_relations(read(series.values), names)
    if kind == "partial-correlation" and series.gappy:
        found = completed_partial_correlations(prepared, options, sampling)
    else:
        # Filtering changes which fit to the confounds is best, so they are regressed out again.
        rows = design.residuals(read(prepared.series.values))
        found = (
            correlations(rows, sampling)
            if kind == "correlation"
            else partial_correlations(rows, sampling, variance_inflation)
        )
    if found.n_factors:
        done["n_factors"] = found.n_factors

    inflation = 1.0
    if prepared.tails is not None:
        # The weights of the rows depend on the correlations, and feed a little of their noise back, as Tyler's do.
        inflation += 2.5 / (len(names) + prepared.tails.freedom)
    found = replace(found, serial=found.serial * inflation)
    untold = basis is None and not design.confounds.size and not series.independent
    if untold and has_stop_band(np.nan_to_num(measured.scores), sampling.bands.starts):
        found, done["variance_inflation"] = _allow_for_hidden_confounds(found)
    return found, prepared, done


def _allow_for_hidden_confounds(found: Associations) -> tuple[Associations, float]:
    """Raise the variances to that of the bulk of the estimates, and return the factor too."""
    pairs = np.triu_indices(len(found.serial), 1)
    estimate, _, error = _tested(found, pairs)
    with np.errstate(divide="ignore", invalid="ignore"):
        squared = np.square(estimate * (1 - estimate**2) / error)
    if not (known := np.isfinite(squared)).any():
        return found, 1.0
    inflation, each = hidden_inflation(squared, 1 / np.median(found.serial[pairs][known]), found.n_conditioned)
    serial = found.serial.copy()
    serial[pairs] *= each
    return replace(found, serial=serial), inflation


def _testable(table: Table) -> tuple[Series, Design]:
    """Return the rows in memory and their design with orthonormal confounds, or raise if there are too few."""
    assert table.design is not None
    series, (n, p) = table.series, table.series.shape
    if n < (needed := series.n_regressors + 4):
        raise ValueError(
            f"An edge test needs at least {needed} rows here (3 beyond one for each group and each confound), "
            f"but X has {n}."
        )
    if p < 2:
        raise ValueError("An edge test needs at least 2 variables that vary within groups and beyond the confounds.")
    return replace(series, values=read(series.values)), replace(table.design, confounds=table.design.basis())


def _tested(found: Associations, pairs: tuple[Array, ...]) -> tuple[Array, Array, Array]:
    """Return each estimate, with the p-value and standard error of as many independent rows as it is worth."""
    estimate = found.estimate[pairs].clip(-1, 1)
    gaussian = found.gaussian[pairs[0]] | found.gaussian[pairs[1]]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        p_value, error = p_values(
            estimate, found.serial[pairs], found.coincidence[pairs], found.margins, pairs, gaussian
        )
    return estimate, p_value, error


def _statistics(found: Associations, pairs: tuple[Array, ...]) -> dict[str, Array]:
    estimate, p_value, error = _tested(found, pairs)
    known = ~np.isnan(p_value)
    q_value = np.full(len(p_value), np.nan)
    if known.any():
        q_value[known] = stats.false_discovery_control(p_value[known])
    return {"estimate": estimate, "se": error, "p_value": p_value, "q_value": q_value}
