"""What the figures of the studies share."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

Results = list[pd.DataFrame | Figure]


def panels(rows: int, columns: int, height: float = 3.2, **options: Any) -> tuple[Figure, Any]:
    """Return a figure as wide as a page, and its axes."""
    figure = Figure(figsize=(10, height * rows), dpi=90, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for each in figure.axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes
