"""Tests of single edges that hold their level on dependent, skewed and heavy-tailed rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covtide.compute.arrays import Array
from covtide.compute.memory import require
from covtide.data.recordings import groups_of
from covtide.data.screening import warn_if_nonstationary, warn_of_outliers
from covtide.data.table import Table, ingest, without_empty_rows
from covtide.estimators.parameters import one_of, switch
from covtide.fitting.fit import Options
from covtide.inference import associations
from covtide.inference.against import by_variable, filter_distorts_first, split_series, with_series_first
from covtide.inference.collinearity import refuse_constant_sum, refuse_relations
from covtide.inference.null import Associations, empirical_null, pair_statistics
from covtide.inference.sampling import SamplingModel
from covtide.moments.bands import has_stop_band
from covtide.moments.columns import read
from covtide.moments.footprint import Footprint
from covtide.moments.series import Series
from covtide.preprocess.dependence import MeasuredSeries
from covtide.preprocess.means import Design
from covtide.preprocess.nonstationarity import FEWEST_ROWS
from covtide.preprocess.preparation import Prepared, prepare
from covtide.preprocess.rank import RankSpectrum

_FOOTPRINT = Footprint(copies=12, vectors=24, gap_copies=1, gap_vectors=48)
_SHORTEST_RUNS = 15  # on average; shorter ones, less their means, are too far from any autoregression to filter
_REWEIGHTING_COST = 2.5  # over p + ν: the variance added by estimated row weights; empirical, and 2 / p for Tyler's


def edge_test(
    X: Any,
    kind: str | None = None,
    *,
    against: Any = None,
    groups: Any = None,
    confounds: Any = None,
    group_means: bool = True,
    independent: bool = False,
    prewhiten: bool | str = "auto",
    robust: bool | str = "auto",
) -> pd.DataFrame:
    """Test every pair of variables, or each against one series, for a zero correlation or partial correlation.

    The tests are at lag 0. The variance of each estimate follows from the spectra of the two series, as in Bartlett's
    formula, and from their skewness, kurtosis and cokurtosis. So they allow for autocorrelated, skewed and heavy-tailed
    rows.

    Parameters
    ----------
    X : array, data frame or DataArray of shape (n, p)
        Rows are times. NaN is a missing value.
    kind : {"partial-correlation", "correlation"}, optional
        What is tested. Where p is near or above n, each pair is conditioned on its lasso neighbours [1]_, which is
        valid only if the graph is sparse beyond any strong common factors. Those are found and regressed out.
        The default is the partial correlation, or with ``against`` the correlation.
    against : array, Series or DataArray of shape (n,), or the name of a column of X, optional
        Test each variable against this series alone, such as a climate index, in time and memory linear in p. Its
        labels are matched to the rows of X, and NaN is a missing value. For a lagged map, shift it.
    groups : array of shape (n,), optional
        Marks separate runs. Rows are not neighbours across them.
    confounds : array or frame of shape (n, c), or names of columns of X, optional
        Regressed out of every variable first. A row in which one is missing is left out. Pass them even if they
        have been removed already, so that the degrees of freedom are right.
    group_means : bool, default=True
        Give each of the ``groups`` its own mean. False pools them.
    independent : bool, default=False
        The rows are exchangeable, so no allowance is made for serial dependence.
    prewhiten : "auto" or bool, default="auto"
        Gain power by filtering out the autoregression that the variables share. "auto" does so where there is one,
        unless the runs average under 15 rows. The tests allow for serial dependence either way.
    robust : "auto" or bool, default="auto"
        Gain power by setting outliers aside and down-weighting rows that are large throughout. "auto" does so where
        they are found. The tests allow for skewness and heavy tails either way.

    Returns
    -------
    DataFrame
        One row for each pair, in the order of the columns: ``source``, ``target``, ``estimate``, its standard error
        ``se``, the two-sided ``p_value``, and the Benjamini–Hochberg ``q_value`` [2]_. Pairs that are hardly ever
        observed together get NaN. ``attrs`` holds ``kind``, ``method``, the ``excluded`` variables, and whether
        ``prewhiten`` and ``robust`` were applied. Where they apply, it also holds ``n_factors`` (common factors
        regressed out), ``filtered_rows`` (independent rows left by a band-pass filter) and ``variance_inflation``
        (from an empirical null [3]_, for band-passed rows whose confounds were not passed).

        With ``against`` there is one row for each variable, as ``target``, with NaN for an excluded one. ``slope`` is
        its change, in its own units, for one unit of the series. A field adds a column for each of its dimensions, so
        that ``set_index(["lat", "lon"]).to_xarray()`` gives maps.

    Raises
    ------
    ValueError
        If there are too few rows or variables. For partial correlations, also if the columns sum to a constant or
        are otherwise linearly dependent.

    See Also
    --------
    stability : How often each edge is selected in subsamples.
    GraphicalLasso : A sparse estimate of the graph, without p-values.

    References
    ----------
    .. [1] Belloni, A., Chernozhukov, V. and Hansen, C. (2014). Inference on treatment effects after selection among
       high-dimensional controls. Review of Economic Studies 81, 608–650.
    .. [2] Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate: a practical and powerful
       approach to multiple testing. Journal of the Royal Statistical Society B 57, 289–300.
    .. [3] Efron, B. (2004). Large-scale simultaneous hypothesis testing: the choice of a null hypothesis. Journal of
       the American Statistical Association 99, 96–104.

    Examples
    --------
    >>> import covtide as ct
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 5), 400, phi=0.8, random_state=0)
    >>> ct.edge_test(rows).query("q_value < 0.01")[["source", "target"]].to_numpy().tolist()
    [[0, 1], [1, 2], [2, 3], [3, 4]]
    """
    if kind is None:
        kind = "partial-correlation" if against is None else "correlation"
    one_of("kind", kind, ("partial-correlation", "correlation"))
    if against is not None and kind != "correlation":
        raise ValueError("against tests correlations. To hold other series fixed, pass them as confounds.")
    groups = groups_of(X, groups)
    X, against = split_series(X, against)
    robust = switch("robust", robust)
    table = ingest(X, None, groups, confounds, independent=independent, group_means=group_means, robust=robust)
    _FOOTPRINT.require("Testing the links in", table.series)
    n, p = warn_if_nonstationary(table).series.shape
    layout, sources = table.layout, None if against is None else 1
    if against is None:
        remedy = "Test a subset of the variables, or each against one series."
        require(130 * p**2 + 80 * n * p, f"Testing all pairs of {p:,} variables", remedy)
    else:
        require(80 * n * p, f"Testing {p:,} variables of {n:,} rows", "Test a subset of the variables.")
        table = with_series_first(table, against)
    table = without_empty_rows(table, split_runs=False)  # rows on both sides of an empty one are still dependent
    (series, design), tested = _testable(table), table.layout.kept
    names = table.layout.names(tested).to_flat_index()
    long_runs = len(series.runs) >= _SHORTEST_RUNS * len(np.unique(series.runs))
    options = Options(switch("prewhiten", prewhiten, automatic=long_runs), robust)
    found, prepared, attrs = _associations(kind, series, design, options, names, sources)
    warn_of_outliers(table.outliers(prepared.outliers))

    pairs = found.pairs
    columns, method = statistics(found, pairs), found.method
    del found  # frees three p × p tables
    frame = pd.DataFrame({"source": names[pairs[0]], "target": names[pairs[1]], **columns}, copy=False)
    if against is not None:
        frame = by_variable(frame, layout, series)
    untested = np.setdiff1d(np.arange(table.layout.size), tested)
    frame.attrs = {"kind": kind, "method": method, "excluded": table.layout.names(untested).tolist()}
    frame.attrs |= prepared.settings | attrs
    return frame


def _associations(
    kind: str, series: Series, design: Design, options: Options, names: pd.Index, sources: int | None
) -> tuple[Associations, Prepared, dict[str, Any]]:
    """Return the estimates, the prepared rows behind them, and the entries for `attrs`."""
    attrs: dict[str, Any] = {}
    measured = MeasuredSeries(series)
    basis = RankSpectrum(measured).time_basis() if series.shape[0] >= FEWEST_ROWS else None
    if basis is not None:  # any change to single rows or cells would take them out of the filter's span
        options, attrs["filtered_rows"] = Options(False, False), basis.shape[1]
    prepared = prepare(series, options.prewhiten, options.robust, testing=True)
    if sources and options.prewhiten == "auto" and prepared.whitener is not None and filter_distorts_first(prepared):
        prepared = prepare(series, False, options.robust, testing=True)
    if prepared.mixing is not None:
        design = replace(design, confounds=prepared.mixing @ design.confounds)
    if basis is None:
        left = measured.correlations if prepared.whitener is None else None
        seasonal = left is not None and not left.significant.all()  # the autocorrelation vanishes and recurs
        sampling = SamplingModel.of(series.runs, design, series.independent, prepared.tails is not None, seasonal)
        variance_inflation = prepared.series.variance_inflation
    else:
        sampling = SamplingModel.within(series.runs, basis)
        variance_inflation = max(1, series.variance_inflation * sampling.dof / len(basis))

    if kind == "partial-correlation":
        refuse_constant_sum(read(series.values))
        if associations.conditions_on_all(len(names), sampling, variance_inflation):
            refuse_relations(read(series.values), names)
    if kind == "partial-correlation" and series.gappy:
        found = associations.completed_partial_correlations(prepared, options, sampling)
    else:
        # Filtering changes which fit to the confounds is best, so they are regressed out again.
        rows = design.residuals(read(prepared.series.values))
        if kind == "correlation":
            found = associations.correlations(rows, sampling, sources)
        else:
            found = associations.partial_correlations(rows, sampling, variance_inflation)
    if found.n_factors:
        attrs["n_factors"] = found.n_factors

    if prepared.tails is not None:
        inflation = 1 + _REWEIGHTING_COST / (len(names) + prepared.tails.freedom)
        found = replace(found, gaussian_variance=found.gaussian_variance * inflation)
    may_hide_confounds = basis is None and not design.confounds.size and not series.independent
    if may_hide_confounds and has_stop_band(np.nan_to_num(measured.scores), sampling.bands.starts):
        found, attrs["variance_inflation"] = _allow_for_hidden_confounds(found)
    return found, prepared, attrs


def _allow_for_hidden_confounds(found: Associations) -> tuple[Associations, float]:
    """Scale the variances to an empirical null, and return the factor too."""
    pairs = found.pairs
    estimate, _, error = pair_statistics(found, pairs)
    with np.errstate(divide="ignore", invalid="ignore"):
        squared = np.square(estimate * (1 - estimate**2) / error)
    if not (known := np.isfinite(squared)).any():
        return found, 1.0
    inflation, each = empirical_null(squared, 1 / np.median(found.gaussian_variance[pairs][known]), found.n_conditioned)
    variances = found.gaussian_variance.copy()
    variances[pairs] *= each
    return replace(found, gaussian_variance=variances), inflation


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


def statistics(found: Associations, pairs: tuple[Array, ...]) -> dict[str, Array]:
    estimate, p_value, error = pair_statistics(found, pairs)
    return {"estimate": estimate, "se": error, "p_value": p_value, "q_value": q_values(p_value)}


def q_values(p_values: Array) -> Array:
    """Adjust p-values by Benjamini and Hochberg's rule, and keep NaN.

    The result has few distinct values, so they are looked up: ranking millions of p-values takes several times longer.
    """
    ordered = np.sort(p_values)[: len(p_values) - np.count_nonzero(np.isnan(p_values))]
    adjusted = ordered * len(ordered) / np.arange(1, len(ordered) + 1)
    steps = adjusted == np.minimum.accumulate(adjusted[::-1])[::-1]
    return np.append(np.minimum(adjusted[steps], 1), np.nan)[np.searchsorted(ordered[steps], p_values)]
