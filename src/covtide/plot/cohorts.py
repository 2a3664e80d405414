"""Pictures of a study of many subjects."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from covtide.plot.style import axes, label

_BINS = 20


def distances(subjects: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw each subject's distance from the population against its effective rows, and name the farthest."""
    ax = axes(ax)
    ax.scatter(subjects["effective_rows"], subjects["distance"], s=16)
    ax.margins(0.1)
    middle = np.mean(ax.get_xlim())
    name, x, y = subjects.loc[subjects["distance"].idxmax(), ["subject", "effective_rows", "distance"]]
    ax.annotate(label(name), (x, y), (0, 5), textcoords="offset points", ha="right" if x > middle else "left", size=8)
    ax.set(xlabel="Effective rows", ylabel="Distance from the population", title="Subjects")
    return ax


def borrowing(selection: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the least held-out loss at each weight of the borrowed estimate."""
    ax, losses = axes(ax), selection.groupby("borrowed")["loss"].min()
    ax.plot(losses.index, losses - losses.min(), marker="o")
    ax.set(xlabel="Weight of the borrowed estimate", ylabel="Excess held-out loss (nats a value)", title="Borrowing")
    return ax


def p_values(tests: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the histogram of some p-values, and its height if nothing differed."""
    ax, values = axes(ax), tests["p_value"].dropna()
    ax.hist(values, bins=_BINS, range=(0, 1), edgecolor="white")
    ax.axhline(len(values) / _BINS, color="black", linestyle="--", linewidth=1)
    ax.set(xlabel="p-value", ylabel="Links", title="All tests")
    return ax
