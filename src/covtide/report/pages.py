"""The page of each command. `summary` is what goes into summary.json, and `notes` is what the command remarked on."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps

from covtide import plot
from covtide.matrices.base import NotDefiniteError
from covtide.plot.excerpts import clustered, correlation_among, strongest_edges
from covtide.plot.images import colour_limit
from covtide.plot.style import DIVERGING
from covtide.report import sentences
from covtide.report.gains import held_out_gains
from covtide.report.page import MOST_ROWS, Page, text

Summary = dict[str, Any]
_FRAMES, _FRAME_VARIABLES, _MOST_MAPS = 24, 200, 6


def _page(subject: str, summary: Summary, notes: list[str], findings: list[str], cautions: list[str]) -> Page:
    opening = [sentences.what_was_read(summary), *findings]
    return Page(
        f"{subject} of {summary['read']['file']}",
        opening,
        [summary["diagnosis"], *cautions, *summary["read"]["notes"], *notes],
    )


def _add_edges(page: Page, edges: pd.DataFrame, drawn: pd.DataFrame, meaning: str) -> None:
    # More than two edges a node would be a tangle.
    count = min(150, 2 * pd.concat([drawn["source"], drawn["target"]]).nunique())
    page.draw(f"Each line is a {meaning}: red if positive, blue if negative.", plot.network, drawn, max(1, count))
    part = f"The first {MOST_ROWS:,} are here, and more in edges.csv. " * (len(edges) >= MOST_ROWS)
    page.tabulate("Edges", edges, f"{part}Each is a {meaning}. Click a heading to sort.")


def _add_estimate(page: Page, fitted: Any) -> None:
    has_matrix = hasattr(fitted, "solve")
    if has_matrix:
        page.draw("Estimated correlations, with similar variables placed side by side.", plot.heatmap, fitted)
    with suppress(NotDefiniteError):  # the notes say that it has no partial correlations
        if (edges := strongest_edges(fitted, MOST_ROWS)) is not None:
            marginal = has_matrix and fitted.matrix_.held_sparse("covariance") is not None
            _add_edges(page, edges, edges, "correlation" if marginal else "partial correlation")
    layout = fitted.layout_
    if has_matrix and layout.grid is not None and len(layout.grid.dims) > 1:
        scale = np.sqrt(fitted.matrix_.diagonal())
        base = int(np.argmax(scale))
        correlations = fitted.matrix_.dot(np.eye(1, len(scale), base)[0]) / (scale * scale[base])
        name = layout.names(layout.kept[[base]])[0]
        for values, title, caption in (
            (scale, "Standard deviation", "How much each cell varies. Grey cells have no data."),
            (correlations, f"Correlation with {name}", "How each cell moves with the most variable one."),
        ):
            page.draw(caption, plot.field, layout.to_map(layout.expand(values)), title)


def _add_settings(page: Page, settings: dict[str, Any]) -> None:
    rows = [(name.replace("_", " "), text(value)) for name, value in settings.items() if name != "members"]
    page.tabulate("Settings", pd.DataFrame(rows, columns=["setting", "value"]))


def fit_page(summary: Summary, notes: list[str], fitted: Any, X: Any, groups: Any = None) -> Page:
    """Report on any fitted estimator and the rows that it was fitted to."""
    has_matrix = hasattr(fitted, "solve")
    gains = held_out_gains(fitted, X, groups) if has_matrix else None
    findings = [sentences.what_was_chosen(fitted), *[sentences.what_was_gained(gains)] * has_matrix]
    findings += sentences.what_was_done(fitted.settings_)
    page = _page(
        "Covariance" if has_matrix else "Graph", summary, notes, findings, sentences.fit_cautions(fitted, gains)
    )
    _add_estimate(page, fitted)
    if has_matrix:
        page.draw("Sample eigenvalues under the noise edge could be chance alone.", plot.spectrum, fitted, X)
    if hasattr(fitted, "selection_") and np.isfinite(fitted.selection_["loss"].to_numpy(dtype=float)).any():
        page.draw("How each setting fared on held-out rows. Lower is better.", plot.validation, fitted)
    if len(ranking := getattr(fitted, "ranking_", ())):
        page.tabulate(
            "Methods compared", pd.DataFrame(ranking).drop(columns="loss"), "Behind is the gap to the best loss."
        )
    if len(outliers := getattr(fitted, "outliers_", ())):
        page.tabulate("Wild cells", pd.DataFrame(outliers))
    _add_settings(page, fitted.settings_)
    return page


def track_page(summary: Summary, notes: list[str], fitted: Any, history: Any, latest: Any) -> Page:
    """Report on a `TimeVarying` fit, its `history()` and its `forecast()`."""
    steady = isinstance(fitted.bandwidth_, float) and np.isinf(fitted.bandwidth_)
    window = "all rows, with no drift" if steady else f"a window with a bandwidth of {text(fitted.bandwidth_)}"
    findings = [f"Each estimate rests on {window}."]
    if len(fitted.changes_):
        findings.append(f"The covariance changes abruptly at {text(fitted.changes_.tolist())}.")
    page = _page("Changing covariance", summary, notes, findings, ["Estimates near either end rest on fewer rows."])

    # One order and one colour scale for all frames, so that only the data move.
    variables = latest.layout_.kept[:_FRAME_VARIABLES]
    last = len(fitted.times_) - 1
    rows = np.unique(np.linspace(last // _FRAMES * fitted.causal, last, _FRAMES).astype(int)).tolist()
    frames = []
    for estimate in fitted.path(rows):
        known = np.isin(variables, estimate.layout_.kept)
        frames.append(np.eye(len(variables)))
        frames[-1][np.ix_(known, known)] = correlation_among(
            estimate.matrix_, np.searchsorted(estimate.layout_.kept, variables[known])
        )
    order, limit = clustered(np.mean(frames, axis=0)), max(map(colour_limit, frames))
    for time, frame in zip(fitted.times_[rows], frames, strict=True):
        page.add_frame(colormaps[DIVERGING](0.5 + frame[np.ix_(order, order)] / (2 * limit), bytes=True), text(time))
    page.frames_caption = (
        f"Correlations of {len(variables)} variables, from −{limit:.2f} (blue) to {limit:.2f} (red)."
    )

    page.draw("The strongest edges over time.", plot.history, history.edges, "Edges")
    page.draw("The variance along the leading components.", plot.history, history.eigenvalues, "Eigenvalues")
    page.findings.append(f"The network and the table are of the forecast. {sentences.what_was_chosen(latest)}")
    _add_estimate(page, latest)
    _add_settings(page, fitted.settings_)
    return page


def edges_page(summary: Summary, notes: list[str], tests: pd.DataFrame) -> Page:
    """Report on the result of `edge_test`, sorted by p-value and with a `significant` column."""
    settings, found = summary["settings"], tests[tests["significant"]]
    meaning = settings["kind"].replace("-", " ")
    findings = [
        f"{len(found):,} of {len(tests):,} pairs have a {meaning} that is significant at a false discovery rate of "
        f"{settings['fdr']:g}, allowing for autocorrelation."
    ]
    cautions = [
        f"About {settings['fdr']:.0%} of the significant edges may be false, and a weak true one may be missed.",
        "A link is not a cause: a driver that was not measured can make one.",
    ]
    page = _page("Edge tests", summary, notes, findings, cautions)
    _add_edges(page, tests, found, meaning)
    _add_settings(page, settings)
    return page


def eof_page(summary: Summary, notes: list[str], fitted: Any) -> Page:
    """Report on a fitted `EOF`."""
    table = fitted.summary()
    shares = table["ratio"]
    findings = [
        f"{len(table)} mode(s) hold {shares.sum():.0%} of the variance, and the first {shares.iloc[0]:.0%}. "
        f"{fitted.n_significant_} stand above the noise edge.",
        f"They are the leading eigenvectors of {sentences.method_name(summary['method'])}.",
    ]
    cautions = ["Modes are orthogonal by construction, so they need not be separate physical processes."]
    if len(mixed := table.index[~table["separated"]]):
        cautions.append(
            f"Mode(s) {text(mixed[:8].tolist())}{' and more' * (len(mixed) > 8)} may be mixed with a neighbour."
        )
    page = _page("Leading modes", summary, notes, findings, cautions)
    page.draw("The share of each mode, with North's sampling error.", plot.modes, fitted)
    scores = fitted.scores_.transpose(..., "mode").to_pandas().add_prefix("mode ")
    page.draw("How strongly each pattern is present over time.", plot.history, scores, "Scores", 3)
    fields = fitted.maps_ if isinstance(fitted.maps_, dict) else {"": fitted.maps_}
    for mode in table.index[: max(1, _MOST_MAPS // len(fields))]:
        for name, maps in list(fields.items())[:_MOST_MAPS]:
            caption = f"Mode {mode} holds {shares[mode]:.1%} of the variance."
            page.draw(caption, plot.field, maps.sel(mode=mode), f"Mode {mode} {name}".strip())
    page.tabulate("Modes", table.reset_index())
    _add_settings(page, summary["settings"])
    return page


def backtest_page(summary: Summary, notes: list[str], results: dict[str, Any], comparison: pd.DataFrame) -> Page:
    """Report on backtests given by name, and their comparison, calmest first."""
    settings, calmest = summary["settings"], comparison.iloc[0]
    findings = [
        f"Each portfolio was estimated from the last {settings['window']} rows and held for the next {settings['step']}.",
        f"The lowest annual volatility, {calmest['annual_volatility']:.3g}, came from the method {calmest['method']}.",
    ]
    cautions = ["Trading costs are not counted, and a list of assets drawn up today leaves out those that failed."]
    page = _page("Minimum-variance backtest", summary, notes, findings, cautions)
    page.draw("Realised volatility of each portfolio. Lower is better.", plot.returns, results)
    totals = pd.DataFrame({name: result.returns for name, result in results.items()}).cumsum()
    page.draw("The running sum of out-of-sample returns.", plot.history, totals, "Returns", len(results))
    page.tabulate("Methods compared", comparison, "Turnover is the share of the portfolio traded at each step.")
    _add_settings(page, settings)
    return page
