"""The report's pictures of coherence and power."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from covtide.plot.style import DIVERGING, MUTED, POSITIVE, axes, label

_MOST_NAMED, _MOST_LINES = 64, 200


def matrix(values: pd.DataFrame, title: str, signed: bool, *, ax: Axes | None = None) -> Axes:
    """Draw a matrix of coherences, with a blank diagonal."""
    ax, shown = axes(ax), values.to_numpy(np.float32, copy=True)
    np.fill_diagonal(shown, np.nan)
    limit = max(float(np.nanmax(np.abs(shown), initial=0)), 0.01)
    image = ax.imshow(shown, DIVERGING if signed else "Reds", vmin=-limit * signed, vmax=limit)
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    names = [label(name, 8) for name in values.index] if len(values) <= _MOST_NAMED else []
    size = min(9, 210 / len(values))
    ax.set_yticks(range(len(names)), names, fontsize=size)
    ax.set_xticks(range(len(names)), names, fontsize=size, rotation=90)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_title(title)
    return ax


def power(densities: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the power of each variable (a row) in each band (a column), and its median."""
    ax, places = axes(ax), np.arange(densities.shape[1])
    ax.plot(places, densities.head(_MOST_LINES).to_numpy().T, color=MUTED, marker=".", linewidth=0.5, alpha=0.5)
    ax.plot(places, densities.median().to_numpy(), color=POSITIVE, marker="o")
    ax.set_xticks(places, [label(name, 12) for name in densities.columns])
    ax.set(title="Power in each band", yscale="log", ylabel="spectral density")
    return ax
