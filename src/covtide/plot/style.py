"""What the plots share: colours, axes, and names that stay text."""

import re
from typing import Any

from matplotlib.axes import Axes

from covtide.io.wording import flat

POSITIVE, NEGATIVE, MUTED = "#c0392b", "#2166ac", "#8a939c"
DIVERGING = "RdBu_r"
_CELL = re.compile(r"\b\w+=\S+( \w+=\S+)+")


def axes(ax: Axes | None) -> Axes:
    """Return `ax`, or new axes, without the box around them."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots()[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(name: Any, most: int = 22) -> str:
    """Return a name cut to length, which matplotlib will not take for a formula."""
    text = str(flat(name))
    if len(text) > most:  # "latitude=5.0 longitude=90.0" would be cut to almost nothing
        text = _CELL.sub(lambda cell: ", ".join(re.findall(r"=(\S+)", cell[0])), text)
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")
