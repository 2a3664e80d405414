"""Networks."""

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import FancyArrowPatch

from covtide.compute.arrays import Array
from covtide.plot.excerpts import strongest_edges
from covtide.plot.style import NEGATIVE, POSITIVE, axes, label

_MOST_NAMED = 40
# Arrows bend, so that the two directions between a pair lie apart.
_ARROW: dict[str, Any] = {
    "arrowstyle": "-|>",
    "connectionstyle": "arc3,rad=0.12",
    "mutation_scale": 9,
    "shrinkB": 4,
    "alpha": 0.6,
}


def network(source: Any, count: int = 150, *, ax: Axes | None = None) -> Axes:
    """Draw the strongest edges of a graph.

    Positive edges are red and negative ones blue. The nodes of highest degree are named, as far as there is room.
    Lagged links are arrows, one for each ordered pair of different series.

    Parameters
    ----------
    source : estimator or DataFrame
        A fitted estimator, or a table of edges from ``edges()`` or `covtide.edge_test`, of which the first are drawn.
    count : int, default=150
        The most edges to draw.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    heatmap : The whole matrix.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=0)
    >>> ct.plot.network(ct.GraphicalLasso(0.1).fit(rows), 5, ax=Figure().subplots()).get_title()
    '5 strongest edges'
    """
    if hasattr(source, "transition_"):
        source = source.edges()
    if isinstance(source, pd.DataFrame) and "lag" in source:
        source = source[source["source"] != source["target"]].drop_duplicates(["source", "target"])
    edges = source.head(count) if isinstance(source, pd.DataFrame) else strongest_edges(source, count)
    if edges is None:
        raise ValueError("This estimate links too many pairs to draw. Fit a sparse method, such as GraphicalLasso.")
    ax = axes(ax)
    ax.set_axis_off()
    ax.set_title(f"{len(edges):,} strongest edges" if len(edges) == count else f"{len(edges):,} edges")
    if edges.empty:
        return ax
    codes, names = pd.factorize(pd.concat([edges["source"], edges["target"]]))
    ends = codes.reshape(2, -1).T
    positions, degrees = _layout(ends), np.bincount(codes)
    styles = line_styles(edges)
    if "lag" in edges:
        for (tail, head), width, colour in zip(positions[ends], styles["linewidths"], styles["colors"], strict=True):
            ax.add_patch(FancyArrowPatch(tail, head, linewidth=width, color=colour, **_ARROW))
    else:
        ax.add_collection(LineCollection(list(positions[ends]), **styles, alpha=0.55))
    x, y = positions.T
    ax.scatter(x, y, s=8 + 4 * np.minimum(degrees, 12), color="#34495e", linewidths=0, zorder=2)
    texts = [label(name) for name in names]
    label_size = np.ptp(positions, axis=0) * [0.012 * np.mean([len(text) for text in texts]), 0.035]
    named: list[int] = []
    for node in np.argsort(-degrees, kind="stable"):
        overlaps = (np.abs(positions[named] - positions[node]) < label_size).all(axis=1)
        if len(named) < _MOST_NAMED and not overlaps.any():
            named.append(node)
            ax.annotate(texts[node], positions[node], (0, 5), textcoords="offset points", ha="center", fontsize=7)
    ax.margins(0.07)
    return ax


def line_styles(edges: pd.DataFrame) -> dict[str, Any]:
    """Return the width and colour of each edge, from its size and sign."""
    weights = edges["weight" if "weight" in edges else "estimate"].to_numpy()
    widths = 0.4 + 2.4 * np.abs(weights) / max(np.abs(weights).max(), 1e-300)
    return {"linewidths": widths, "colors": np.where(weights > 0, POSITIVE, NEGATIVE).tolist()}


def _layout(ends: Array) -> Array:
    """Lay out each component by springs, in a box sized by its nodes, and pack the boxes in rows."""
    graph = nx.Graph(ends.tolist())
    components = sorted(nx.connected_components(graph), key=len, reverse=True)
    width = max(1.15 * np.sqrt(len(graph)), np.sqrt(len(components[0])))
    positions = np.zeros((len(graph), 2))
    left = top = height = 0.0
    for nodes in components:
        side = np.sqrt(len(nodes))
        if left + side > width:
            left, top, height = 0.0, top - height, 0.0
        part = graph.subgraph(nodes)
        # A spectral start untangles chains, which springs alone leave knotted.
        jitter = np.random.default_rng(0).normal(0, 0.05, (len(nodes), 2))
        start = {
            node: place + shift for (node, place), shift in zip(nx.spectral_layout(part).items(), jitter, strict=True)
        }
        centre = (left + side / 2, top - side / 2)
        for node, place in nx.spring_layout(part, pos=start, scale=0.5 * side - 0.25, center=centre, seed=0).items():
            positions[node] = place
        left, height = left + side, max(height, side)
    return positions
