"""The parts of a page, and the page as HTML."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from covtide.compute.arrays import Array
from covtide.io.wording import brief

MOST_ROWS = 2000  # in a table of the page, so that a browser sorts it at once


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str


@dataclass(frozen=True)
class Listing:
    """A table that can be sorted and searched. Each cell is its text, and its number if it has one."""

    title: str
    caption: str
    header: list[str]
    rows: list[list[tuple[str, float | None]]]


@dataclass
class Page:
    """`findings` and `cautions` are plain sentences; `frames` are the stops of the time slider."""

    title: str
    findings: list[str]
    cautions: list[str]
    pictures: list[Picture] = field(default_factory=list)
    frames: list[Picture] = field(default_factory=list)
    frames_caption: str = ""
    listings: list[Listing] = field(default_factory=list)

    def draw(self, caption: str, plot: Callable[..., Any], *arguments: Any) -> None:
        """Add the picture that a function of `covtide.plot` draws."""
        figure = Figure((5.6, 4.2), dpi=130)
        # Fixed margins: working them out would draw everything twice.
        ax = figure.add_axes((0.15, 0.12, 0.81, 0.79))
        plot(*arguments, ax=ax)
        if not ax.axison:
            ax.set_position((0.02, 0.02, 0.96, 0.89))
        pixels = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables show such names in full
            figure.savefig(pixels, format="rgba")
        image = Image.frombytes("RGBA", figure.canvas.get_width_height(), pixels.getvalue())
        self.pictures.append(_picture(image, caption))

    def add_frame(self, pixels: Array, caption: str) -> None:
        self.frames.append(_picture(Image.fromarray(pixels), caption))

    def tabulate(self, title: str, frame: pd.DataFrame, caption: str = "") -> None:
        rows = [[_cell(value) for value in row] for row in frame.head(MOST_ROWS).itertuples(index=False)]
        self.listings.append(Listing(title, caption, [str(name).replace("_", " ") for name in frame.columns], rows))

    def write(self, folder: Path) -> None:
        """Write report.html."""
        environment = Environment(loader=PackageLoader("covtide.report", "."), autoescape=True, trim_blocks=True)
        (folder / "report.html").write_text(environment.get_template("page.html").render(page=self), encoding="utf-8")


def _picture(image: Image.Image, caption: str) -> Picture:
    """Return an image as a data URL."""
    content = io.BytesIO()
    image.convert("RGB").save(content, "png", compress_level=2)
    return Picture("data:image/png;base64," + base64.b64encode(content.getbuffer()).decode(), caption)


def _cell(value: Any) -> tuple[str, float | None]:
    if isinstance(value, bool):
        return "yes" if value else "no", None
    if isinstance(value, Real):
        return ("", None) if pd.isna(value) else (brief(value), float(value))
    return brief(value)[:200], None
