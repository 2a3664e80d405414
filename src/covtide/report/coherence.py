"""The parts of the page of `covtide coherence`."""

from typing import Any

import pandas as pd

from covtide import plot
from covtide.io.wording import brief, counted
from covtide.plot import coherences
from covtide.plot.style import label
from covtide.report import sentences
from covtide.report.page import MOST_ROWS, Page

_MOST_DRAWN_BANDS, _MOST_DRAWN_VARIABLES = 8, 500
_MOST_EDGES, _EDGES_PER_NODE = 150, 2  # more would be unreadable
_CAPTIONS = {
    "ordinary": "The share of one variable's power in the band that the other explains.",
    "partial": "The same, given all the other variables.",
    "imaginary": "Red where the column's variable leads the row's. Instantaneous mixing alone gives zero.",
}


def add_bands(page: Page, fitted: Any, pairs: pd.DataFrame) -> None:
    """Add what a `CrossSpectrum` found in each band. `pairs` is its `pair_table`."""
    kept = fitted.layout_.kept
    drawn = kept[:_MOST_DRAWN_VARIABLES]
    for place, (name, (low, high)) in enumerate(fitted.bands_.items()):
        own, estimate = pairs[pairs["band"] == name], fitted.at(name)
        finding = f"The band {name}, from {low:g} to {high:g}, has {counted(fitted.n_rows_[name], 'Fourier row')}."
        if len(own):
            top = own.iloc[0]
            finding += (
                f" Its median coherence is {own['ordinary'].median():.2f}, and its highest {top['ordinary']:.2f}, "
                f"between {brief(top['source'])} and {brief(top['target'])}."
            )
        page.findings.append(f"{finding} {sentences.describe_method(estimate)}")
        if place >= _MOST_DRAWN_BANDS or not len(own):
            continue
        for kind, caption in _CAPTIONS.items():
            if own[kind].notna().any():
                values, title = fitted.coherence(name, kind).iloc[drawn, drawn], f"{kind.capitalize()} coherence"
                page.draw(caption, coherences.matrix, values, f"{title}, {label(name)}", kind == "imaginary")
        if own["partial"].notna().any():
            page.draw(f"The graph of the band {name}.", _graph, fitted.edges(name), name, len(kept))
    if len(fitted.bands_) > 1:
        caption = "The mean spectral density of each variable, and its median in red."
        page.draw(caption, coherences.power, fitted.power().iloc[kept])
    strongest = pairs.groupby("band", sort=False).head(MOST_ROWS // len(fitted.bands_))
    page.tabulate("Pairs", strongest, "The phase, in radians, is positive where the target leads. See coherence.csv.")


def _graph(edges: pd.DataFrame, name: Any, size: int, *, ax: Any) -> None:
    plot.network(edges, min(_MOST_EDGES, _EDGES_PER_NODE * size), ax=ax)
    ax.set_title(f"{ax.get_title()}, {label(name)}")
