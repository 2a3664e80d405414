"""The report's pictures of forecasts and of their skill."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from covtide.compute.arrays import Array
from covtide.plot.style import MUTED, NEGATIVE, POSITIVE, axes, label

_INTERVAL = 1.96  # standard deviations, for 95%


def forecast(name: Any, recent: Array, mean: Array, std: Array, *, ax: Axes | None = None) -> Axes:
    """Draw the last rows of one series, and its forecast with a 95% interval."""
    ax, ahead = axes(ax), np.arange(1, len(mean) + 1)
    ax.plot(np.arange(1 - len(recent), 1), recent, color="#34495e", linewidth=1.1)
    ax.fill_between(ahead, mean - _INTERVAL * std, mean + _INTERVAL * std, color=POSITIVE, alpha=0.15, linewidth=0)
    ax.errorbar(ahead[0], mean[0], _INTERVAL * std[0], color=POSITIVE, alpha=0.3)
    ax.plot(ahead, mean, color=POSITIVE, marker=".", markersize=4, linewidth=1.1)
    ax.axvline(0, color=MUTED, linewidth=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(title=f"Forecast of {label(name, 36)}", xlabel="rows after the last")
    return ax


def skill(errors: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the squared error that each series' forecast saves, from the `skill_` of an autoregression."""
    ax = axes(ax)
    for plain, colour, words in (("persistence", POSITIVE, "repeating the last row"), ("mean", NEGATIVE, "the mean")):
        saved = (1 - (errors["error"] / errors[plain]) ** 2).dropna().clip(-1).sort_values(ascending=False)
        marker = "." if len(saved) <= 100 else ""
        ax.plot(np.arange(1, len(saved) + 1), saved.to_numpy(), color=colour, marker=marker, label=f"against {words}")
    ax.axhline(0, color=MUTED, linewidth=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(edgecolor="none", fontsize=8)
    ax.set(title="Skill one row ahead", xlabel="series, best first", ylabel="squared error saved")
    return ax
