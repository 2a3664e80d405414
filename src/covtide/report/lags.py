"""The parts of the page of `covtide lags`."""

from typing import Any

import numpy as np
import pandas as pd

from covtide import plot
from covtide.data.rows import row_order
from covtide.data.table import align
from covtide.io.wording import counted
from covtide.plot import forecasts
from covtide.report.page import Page

_MOST_ARROWS, _MOST_FORECASTS, _RECENT_ROWS = 60, 4, 60


def describe_model(fitted: Any) -> list[str]:
    """Say how a vector autoregression predicts, and how well."""
    settings, skill = fitted.settings_, fitted.skill_
    how = f"Each series is predicted from its own last {counted(settings['lags'], 'row')}"
    if settings["structure"] != "separate":
        others = {"sparse": "a few", "shrunk": "all", "low-rank": "the leading components"}[settings["structure"]]
        how += f", and from the last {counted(settings['cross_lags'], 'row')} of {others} of the series"
    persistence, mean = (((skill["error"] / skill[plain]) ** 2).median() for plain in ("persistence", "mean"))
    return [
        f"{how}.",
        f"One row ahead, on held-out rows, the median series has {persistence:.0%} of the squared error of "
        f"persistence (repeating the last row), and {mean:.0%} of that of its mean.",
    ]


def add_links(page: Page, tests: pd.DataFrame, fdr: float) -> None:
    """Add the result of `lag_test`, sorted by p-value and with a `significant` column."""
    between = tests[tests["source"] != tests["target"]]
    found = between[between["significant"]]
    page.findings.append(
        f"{counted(len(found), 'link')} between different series passed the test, at a false discovery rate of {fdr:g}."
    )
    if len(found):
        caption = "Each arrow runs from a series to one that it helps to predict: red if positive, blue if negative."
        page.draw(caption, plot.network, found, _MOST_ARROWS)
    page.tabulate("Links", between, "Each estimate is a partial correlation. links.csv also has each series' own lags.")


def add_forecasts(page: Page, fitted: Any, X: Any, groups: Any, mean: Any, std: Any) -> None:
    """Add the skill of a model, and its forecast of the series that it predicts best."""
    layout, skill = fitted.layout_, fitted.skill_
    page.draw("Above zero, the model predicts held-out rows better than the plain forecast.", forecasts.skill, skill)
    (rows, index), ahead = align(X, layout), [align(each, layout)[0] for each in (mean, std)]
    order, runs = row_order(index, groups, len(rows), False)
    recent = rows[order[runs == runs[-1]][-max(_RECENT_ROWS, 3 * len(mean)) :]]
    for column in np.argsort((skill["error"] / skill["mean"]).to_numpy(), kind="stable")[:_MOST_FORECASTS]:
        caption = "One of the series that are best predicted, with the 95% interval of its forecast."
        page.draw(caption, forecasts.forecast, skill.index[column], *(each[:, column] for each in (recent, *ahead)))
    if layout.grid is not None and len(layout.grid.dims) > 1:
        page.draw("The forecast for the next row.", plot.field, mean[0], "Next row")
        saved = layout.to_map(layout.expand(skill["skill"].clip(-1).to_numpy()))
        page.draw("The share of the squared error of persistence that the model saves.", plot.field, saved, "Skill")
    caption = "Root mean squared errors one row ahead, of the model and of two plain forecasts."
    page.tabulate("Skill", skill.rename_axis("variable").reset_index(), caption)
