"""The pictures of a gridded field."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.spatial.distance import pdist, squareform

from covtide import plot
from covtide.applications.modes.red_noise import places_of
from covtide.data.layout import Layout
from covtide.data.lookup import variable_position
from covtide.plot.excerpts import correlation_among
from covtide.plot.maps import cell_places, is_map
from covtide.report.page import Page

MOST_LINKS = 300  # on one map
_MOST_CELLS, _MOST_DISTANT = 400, 20  # among which distant links are looked for, and of those links
_DISTANT, _ALIKE = (
    0.3,
    0.1,
)  # of the field's extent: the shortest distant link, and the nearest that two links' ends lie
_SAME_REGION = 0.7  # the correlation above which two cells share half their variance


def blank_map(layout: Layout) -> Any:
    """Return a map of the field's mask, or None if the variables do not lie on a grid of two dimensions or more."""
    return None if layout.grid is None or not is_map(blank := layout.to_map(np.zeros(layout.size))) else blank


def add_maps(page: Page, fitted: Any, base_point: Any = None) -> None:
    """Draw the standard deviations, the correlations with one cell, and the strongest distant links."""
    layout, scale = fitted.layout_, np.sqrt(fitted.matrix_.diagonal())
    deviations = layout.in_units(layout.to_map(layout.expand(scale)))
    page.draw("How much each cell varies. Grey cells have no data.", plot.field, deviations, "Standard deviation")
    base = layout.kept[np.argmax(scale)] if base_point is None else variable_position(base_point, layout)
    name, which = layout.names(np.array([base]))[0], "most variable one" if base_point is None else "base point"
    correlations = fitted.correlation_with(name).assign_attrs(units="correlation")
    page.draw(f"How each cell moves with the {which}, which is marked.", _one_point, correlations, name)
    if len(distant := distant_links(fitted)):
        caption = "The strongest correlations between distant regions: red if positive, blue if negative."
        sizes = distant["weight"].abs()
        title = f"Distant correlations, of size {sizes.min():.2f} to {sizes.max():.2f}"
        page.draw(caption, plot.links, distant, deviations, title)


def _one_point(correlations: Any, name: str, *, ax: Axes) -> None:
    plot.field(correlations, f"Correlation with {name}", ax=ax)
    x, y = cell_places(correlations, [name]).T
    ax.scatter(x, y, s=30, facecolors="white", edgecolors="black", zorder=3)


def distant_links(fitted: Any) -> pd.DataFrame:
    """Return the strongest correlations between distant cells of a fixed sample, one for each pair of regions."""
    layout, places = fitted.layout_, places_of(fitted.layout_)
    assert places is not None
    cells = np.sort(np.random.default_rng(0).permutation(len(places))[:_MOST_CELLS])
    correlations, distances = correlation_among(fitted.matrix_, cells), squareform(pdist(places[cells]))
    near = (distances <= _ALIKE * distances.max()) | (correlations > _SAME_REGION)
    sizes = np.where(distances > _DISTANT * distances.max(), abs(correlations), 0)
    names = layout.names(layout.kept[cells])
    found: list[tuple[str, str, float]] = []
    while len(found) < _MOST_DISTANT and sizes.any():
        i, j = np.unravel_index(np.argmax(sizes), sizes.shape)
        found.append((names[i], names[j], correlations[i, j]))
        sizes[np.ix_(near[i], near[j])] = sizes[np.ix_(near[j], near[i])] = 0
    return pd.DataFrame(found, columns=["source", "target", "weight"])
