"""The page of each command. `summary` is what goes into summary.json, and `notes` is what the command remarked on."""

from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps

from covtide import plot
from covtide.data.layout import Layout
from covtide.data.table import Table
from covtide.inference.against import maps_of_tests
from covtide.io.results.writing import by_mode
from covtide.io.wording import brief, counted, format_time
from covtide.matrices.base import NotDefiniteError
from covtide.plot.curves import draw_spectrum
from covtide.plot.excerpts import cluster_order, correlation_among, strongest_edges
from covtide.plot.images import colour_limit
from covtide.plot.style import DIVERGING
from covtide.report import coherence, cohorts, lags, sentences
from covtide.report.gains import Gains, held_out_gains
from covtide.report.maps import MOST_LINKS, add_maps, blank_map
from covtide.report.page import MOST_ROWS, Page

Summary = dict[str, Any]
_FRAMES, _FRAME_VARIABLES, _MOST_MAPS = 24, 200, 6
_MOST_REREAD = 2**26  # values; the spectrum would take another pass over a large file


def _page(subject: str, summary: Summary, notes: list[str], findings: list[str], cautions: list[str]) -> Page:
    opening = [sentences.describe_input(summary), *findings]
    source = summary["read"]
    return Page(f"{subject} of {source['file']}", opening, [summary["diagnosis"], *cautions, *source["notes"], *notes])


def _add_edges(page: Page, edges: pd.DataFrame, drawn: pd.DataFrame, meaning: str, blank: Any = None) -> None:
    """Draw edges on the `blank` map of a field, or else as a network, and list them."""
    caption = f"Each line is a {meaning}: red if positive, blue if negative."
    if blank is not None:
        drawn = drawn.head(MOST_LINKS)
        page.draw(caption, plot.links, drawn, blank, counted(len(drawn), "strongest link"))
    else:  # more than two edges a node would be unreadable
        count = min(150, 2 * pd.concat([drawn["source"], drawn["target"]]).nunique())
        page.draw(caption, plot.network, drawn, max(1, count))
    part = f"The first {MOST_ROWS:,} are here, and more in edges.csv. " * (len(edges) > MOST_ROWS)
    page.tabulate("Edges", edges, f"{part}Each is a {meaning}. Click a heading to sort.")


def _add_estimate(page: Page, fitted: Any, base_point: Any = None) -> None:
    has_matrix, blank = hasattr(fitted, "solve"), blank_map(fitted.layout_)
    if has_matrix:
        page.draw("Estimated correlations, with similar variables placed side by side.", plot.heatmap, fitted)
    with suppress(NotDefiniteError):  # the notes say that it has no partial correlations
        if (edges := strongest_edges(fitted, MOST_ROWS + 1)) is not None:
            marginal = has_matrix and fitted.matrix_.held_sparse("covariance") is not None
            _add_edges(page, edges, edges, "correlation" if marginal else "partial correlation", blank)
    if has_matrix and blank is not None:
        add_maps(page, fitted, base_point)


def _add_settings(page: Page, settings: dict[str, Any]) -> None:
    rows = [(name.replace("_", " "), brief(value)) for name, value in settings.items() if name != "members"]
    page.tabulate("Settings", pd.DataFrame(rows, columns=["setting", "value"]))


def fit_page(summary: Summary, notes: list[str], fitted: Any, table: Table, gains: Gains | None = None) -> Page:
    """Report on any fitted estimator and the table that it was fitted to, with any `gains` on its own folds."""
    has_matrix = hasattr(fitted, "solve")
    if has_matrix and (gains is None or "filtered_rows" in fitted.settings_):
        gains = held_out_gains(fitted, table)
    findings = [sentences.describe_method(fitted), *[sentences.describe_gains(gains, fitted.settings_)] * has_matrix]
    findings += sentences.describe_preprocessing(fitted.settings_)
    cautions = sentences.fit_cautions(fitted, gains)
    page = _page("Covariance" if has_matrix else "Graph", summary, notes, findings, cautions)
    _add_estimate(page, fitted, summary.get("base_point"))
    if has_matrix and np.prod(table.series.shape) <= _MOST_REREAD:
        page.draw("Sample eigenvalues under the noise edge could be chance alone.", draw_spectrum, fitted, table.series)
    if hasattr(fitted, "selection_") and np.isfinite(fitted.selection_["loss"].to_numpy(dtype=float)).any():
        page.draw("The cross-validation loss of each setting. Lower is better.", plot.validation, fitted)
    if len(ranking := getattr(fitted, "ranking_", ())):
        caption = "Behind is the excess over the lowest cross-validation loss."
        page.tabulate("Methods compared", pd.DataFrame(ranking).drop(columns="loss"), caption)
    if len(outliers := pd.DataFrame(getattr(fitted, "outliers_", ())).head(MOST_ROWS)):
        page.tabulate("Outliers", outliers.assign(time=outliers["time"].map(format_time)))
    _add_settings(page, fitted.settings_)
    return page


def track_page(summary: Summary, notes: list[str], fitted: Any, history: Any, latest: Any, times: pd.Index) -> Page:
    """Report on a `TimeVarying` fit, its `history()`, its `forecast()`, and the time of each row."""
    steady = isinstance(fitted.bandwidth_, float) and np.isinf(fitted.bandwidth_)
    whole = "all rows up to its time" if fitted.causal else "all rows"
    if fitted.settings_["windows_within"] == "jumps":
        whole += " between abrupt changes"
    elif fitted.settings_["windows_within"] == "runs" and "groups" in summary["read"]:
        whole += " in its group"
    unit = " rows" * isinstance(fitted.bandwidth_, Real)
    window = whole if steady else f"a window with a bandwidth of {brief(fitted.bandwidth_)}{unit}"
    findings = [f"Each estimate rests on {window}."]
    if fitted.settings_["fast_variances"]:
        findings.append("The variances change quickly, and are followed separately from the correlations.")
    if summary["changes"]:
        findings.append(f"The covariance changes abruptly at {brief(summary['changes'])}.")
    truncated = "Early estimates" if fitted.causal else "" if steady else "Estimates near either end"
    cautions = [f"{truncated} rest on fewer rows."] * bool(truncated)
    page = _page("Changing covariance", summary, notes, findings, cautions)

    # One order and one colour scale for all frames, so that only the data move.
    variables = latest.layout_.kept[:_FRAME_VARIABLES]
    last = len(fitted.times_) - 1
    rows = np.unique(np.linspace(max(1, last // _FRAMES) * fitted.causal, last, _FRAMES).astype(int)).tolist()
    frames = []
    for estimate in fitted.path(rows):
        known = np.isin(variables, estimate.layout_.kept)
        frames.append(np.eye(len(variables)))
        positions = np.searchsorted(estimate.layout_.kept, variables[known])
        frames[-1][np.ix_(known, known)] = correlation_among(estimate.matrix_, positions)
    order, limit = cluster_order(np.mean(frames, axis=0)), max(map(colour_limit, frames))
    for time, frame in zip(map(format_time, times[rows]), frames, strict=True):
        page.add_frame(colormaps[DIVERGING](0.5 + frame[np.ix_(order, order)] / (2 * limit), bytes=True), time)
    page.frames_caption = (
        f"Correlations of {counted(len(variables), 'variable')}, from −{limit:.2f} (blue) to {limit:.2f} (red)."
    )

    page.draw("The strongest edges over time.", plot.history, history.edges, "Edges")
    page.draw("The variance along the leading components.", plot.history, history.eigenvalues, "Eigenvalues")
    chosen = sentences.describe_method(latest, "That")
    page.findings.append(f"The other pictures and the edges show the forecast for the next row. {chosen}")
    _add_estimate(page, latest)
    _add_settings(page, fitted.settings_)
    return page


def edges_page(summary: Summary, notes: list[str], tests: pd.DataFrame, layout: Layout | None = None) -> Page:
    """Report on the result of `edge_test`, sorted by p-value and with a `significant` column.

    `layout` is that of a field, whose results are then drawn on its map.
    """
    settings, found = summary["settings"], tests[tests["significant"]]
    meaning = settings["kind"].replace("-", " ")
    premise = "taking the rows as independent" if settings["independent"] else "allowing for autocorrelation"
    findings = [
        f"{len(found):,} of {summary['n_pairs']:,} pairs have a {meaning} that is significant at a false discovery "
        f"rate of {settings['fdr']:g}, {premise}."
    ]
    cautions = [
        f"About {100 * settings['fdr']:g}% of the significant edges may be false, and a weak true one may be missed.",
        "A link is not a cause: a driver that was not measured can make one.",
    ]
    page = _page("Edge tests", summary, notes, findings, cautions)
    if layout is not None and "against" in settings:
        maps = maps_of_tests(tests, layout)
        caption = "The correlation of each cell with the series, where it is significant. Other cells are white."
        shown = maps["estimate"].where(maps["q_value"] <= settings["fdr"], 0 * maps["estimate"])
        page.draw(caption, plot.field, shown.assign_attrs(units="correlation"), "Significant correlations")
        caption = "The change in each cell for one unit of the series, significant or not."
        page.draw(caption, plot.field, maps["slope"], f"Regression on {settings['against']}")
        page.tabulate("Tests", tests, f"Up to {MOST_ROWS:,} are here, and all are in edges.csv.")
    else:
        _add_edges(page, tests, found, meaning, layout and blank_map(layout))
    _add_settings(page, settings)
    return page


def lags_page(summary: Summary, notes: list[str], fitted: Any, tests: pd.DataFrame | None, *forecast: Any) -> Page:
    """Report on a `VectorAutoregression`, any result of `lag_test`, and the rows, groups, forecast and its errors."""
    cautions = [
        "A lagged link shows prediction, and not cause. A driver that was not measured, a series that is a late or "
        "noisy record of another, or rows too far apart can each make one."
    ]
    if "damping" in fitted.settings_:
        cautions.append("The estimate was not stable, and was damped. The series may need --transform diff.")
    page = _page("Lagged links", summary, notes, lags.describe_model(fitted), cautions)
    if tests is not None:
        lags.add_links(page, tests, summary["settings"]["fdr"])
    lags.add_forecasts(page, fitted, *forecast)
    _add_settings(page, summary["settings"])
    return page


def coherence_page(summary: Summary, notes: list[str], fitted: Any, pairs: pd.DataFrame) -> Page:
    """Report on a `CrossSpectrum` and its `pair_table`."""
    cautions = [
        "Sensors that pick up one source, or share a reference, are coherent without any interaction. Imaginary "
        "coherence is free of that, and also blind to any true link without a delay."
    ]
    page = _page("Coherence", summary, notes, [f"The sampling rate is {fitted.rate_:g}."], cautions)
    coherence.add_bands(page, fitted, pairs)
    return page


def cohort_page(
    summary: Summary, notes: list[str], study: Any, subjects: pd.DataFrame, tests: pd.DataFrame | None
) -> Page:
    """Report on a `Cohort`, a row for each of its subjects, and any result of `group_test`."""
    page = _page("Cohort", summary, notes, cohorts.describe_study(study), [])
    page.title = f"Cohort of {counted(len(subjects), 'subject')}"
    if tests is not None:
        cohorts.add_tests(page, tests, summary["test"])
    count = len(page.pictures)
    _add_estimate(page, study.population_)
    page.pictures[count:] = [replace(each, caption=f"The population. {each.caption}") for each in page.pictures[count:]]
    cohorts.add_subjects(page, study, subjects)
    _add_settings(page, study.settings_)
    return page


def eof_page(summary: Summary, notes: list[str], fitted: Any) -> Page:
    """Report on a fitted `EOF`."""
    table = fitted.summary()
    shares = table["ratio"]
    together = f", and the first {len(table)} together {shares.sum():.0%}" * (len(table) > 1)
    findings = [
        f"The first mode holds {shares.iloc[0]:.0%} of the variance{together}. "
        f"Significant: {counted(fitted.n_significant_, 'mode')}, against {fitted.null_hypothesis_}.",
        "The modes are the leading eigenvectors of the sample covariance."
        if summary["method"] == "sample"
        else sentences.describe_method(fitted.estimator_, "The covariance behind the modes"),
    ]
    cautions = ["Modes are orthogonal by construction, so they need not be separate physical processes."]
    if fitted.rotation is not None:
        findings.append("They were then rotated by varimax. Significance is that of the modes before rotation.")
        cautions = ["Rotated modes depend on how many were rotated. Trust those that stay when the number changes."]
    elif len(mixed := table.index[~table["separated"]]):
        named = brief(mixed[:8].tolist()) + " and more" * (len(mixed) > 8)
        cautions.append(f"Mode{'s' * (len(mixed) > 1)} {named} may be mixed with a neighbour.")
    page = _page("Leading modes", summary, notes, findings, cautions)
    page.draw("The share of each mode, with North's sampling error.", plot.modes, fitted)
    page.draw("How strongly each pattern is present over time.", plot.history, by_mode(fitted.scores_), "Scores", 3)
    # A table's columns may have any units, which its orthonormal patterns leave out.
    on_grid = fitted.layout_.grid is not None
    shown = fitted.regression_maps_ if on_grid else fitted.maps_
    fields = shown if isinstance(shown, dict) else {"": shown}
    for mode in table.index[: max(1, _MOST_MAPS // len(fields))]:
        for name, maps in list(fields.items())[:_MOST_MAPS]:
            caption = f"Mode {mode} holds {shares[mode]:.1%} of the variance."
            caption += " This is the change for one standard deviation of its score." * on_grid
            page.draw(caption, plot.field, maps.sel(mode=mode), f"Mode {mode} {name}".strip())
    page.tabulate("Modes", table.reset_index())
    _add_settings(page, summary["settings"])
    return page


def backtest_page(summary: Summary, notes: list[str], results: dict[str, Any], comparison: pd.DataFrame) -> Page:
    """Report on backtests given by name, and their comparison, least volatile first."""
    settings, lowest = summary["settings"], comparison.iloc[0]
    findings = [
        f"Each portfolio came from the last {settings['window']} rows and held for the next {settings['step']}.",
        f"The lowest annual volatility, {lowest['annual_volatility']:.3g}, came from the method {lowest['method']}.",
    ]
    findings.append(
        f"Its realised volatility was {lowest['bias']:.2f} times what it predicted, and its 99% loss limit was "
        f"breached in {lowest['breaches']:.1%} of the rows."
    )
    cautions = ["A list of assets drawn up today leaves out those that failed."]
    cautions += ["Trading costs are not counted. Give them with --cost."] * (not settings["cost"])
    page = _page("Minimum-variance backtest", summary, notes, findings, cautions)
    page.draw("Realised volatility of each portfolio. Lower is better.", plot.returns, results)
    totals = pd.DataFrame({name: result.returns for name, result in results.items()}).cumsum()
    page.draw("The running sum of out-of-sample returns.", plot.history, totals, "Returns", len(results))
    key = "Turnover is the share of the portfolio traded at each step. Bias should be near 1, and breaches near 0.01."
    page.tabulate("Methods compared", comparison, key)
    _add_settings(page, settings)
    return page
