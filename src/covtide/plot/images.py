"""Heat maps."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from covtide.compute.arrays import Array
from covtide.estimators.parameters import one_of
from covtide.matrices.hermitian import refuse_complex
from covtide.plot.excerpts import cluster_order, correlation_among, heatmap_variables
from covtide.plot.style import DIVERGING, axes, label

_MOST_NAMED = 40


def colour_limit(correlation: Array) -> float:
    """Return the size of the largest entries off the diagonal, so that the diagonal does not set the colour scale."""
    return float(max(0.05, np.abs(correlation - np.eye(len(correlation))).max()))


def heatmap(fitted: Any, kind: str = "correlation", *, cluster: bool = True, ax: Axes | None = None) -> Axes:
    """Draw the correlation or partial-correlation matrix of a fit.

    Of more than 2,500 variables, the first 400 are drawn, and only as correlations.

    Parameters
    ----------
    fitted : estimator
        A fitted covariance estimator.
    kind : {"correlation", "partial-correlation"}, default="correlation"
        Which matrix to draw.
    cluster : bool, default=True
        Put correlated variables side by side, by average-linkage clustering.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on new pyplot axes.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    See Also
    --------
    network : The strongest edges as a graph.

    Examples
    --------
    >>> import covtide as ct
    >>> from matplotlib.figure import Figure
    >>> rows = ct.simulate.series(ct.simulate.design("chain", 8), 200, random_state=0)
    >>> ct.plot.heatmap(ct.SampleCovariance().fit(rows), ax=Figure().subplots()).get_title()
    'Correlation'
    """
    one_of("kind", kind, ("correlation", "partial-correlation"))
    layout, matrix = fitted.layout_, refuse_complex(fitted.matrix_)
    variables = heatmap_variables(matrix.size)
    values = correlation_among(matrix, variables)
    order = cluster_order(values) if cluster else variables
    if kind != "correlation":
        if len(variables) < matrix.size:
            raise ValueError(f"{matrix.size:,} variables are too many to draw partial correlations: use network.")
        values = fitted.to_frame(kind).to_numpy()[np.ix_(layout.kept, layout.kept)]
    ax, limit = axes(ax), colour_limit(values)
    ordered = values.astype(np.float32)[np.ix_(order, order)]
    image = ax.imshow(ordered, DIVERGING, vmin=-limit, vmax=limit, interpolation_stage="data")
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
    names = [label(name, 14) for name in layout.names(layout.kept[order])] if len(order) <= _MOST_NAMED else []
    ax.set_yticks(range(len(names)), names, fontsize=min(9, 230 / len(order)))
    ax.set_xticks([])
    ax.spines[:].set_visible(False)
    part = "" if len(variables) == matrix.size else f" of the first {len(variables)} variables"
    ax.set_title(kind.replace("-", " ").capitalize() + part)
    return ax
