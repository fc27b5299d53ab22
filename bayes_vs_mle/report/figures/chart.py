"""Panels, and the two ways to show them: as one Matplotlib figure, or as one SVG each."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.text import Text

from bayes_vs_mle.report.figures.style import FONT_SIZE, Key, prepare

_WIDTHS = {1: 5.2, 2: 4.3, 3: 3.2}  # inches for each panel, by the number of columns
_FONTS = "system-ui,'Segoe UI',Roboto,Helvetica,Arial,sans-serif"


@dataclass(frozen=True)
class Panel:
    """`alt` tells a reader who cannot see the panel what it shows. `height` is in inches."""

    draw: Callable[[Axes], None]
    alt: str
    height: float = 2.7

    def paint(self, axes: Axes) -> None:
        prepare(axes)
        with np.errstate(all="ignore"):
            self.draw(axes)

    def svg(self, width: float) -> str:
        """The panel alone, so that a page can stack its panels on a narrow screen."""
        figure = Figure((width, self.height), layout="constrained")
        self.paint(figure.add_subplot())
        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "0", "svg.image_inline": True}
        buffer, blank = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
        with rc_context(settings), warnings.catch_warnings():
            # The browser sets the text, with its own fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            _literal(figure).savefig(buffer, format="svg", dpi=130, metadata=blank)
        return _compact(buffer.getvalue())


@dataclass(frozen=True)
class Chart:
    """Panels that share a legend and a caption. None leaves a gap in the grid."""

    panels: Sequence[Panel | None] = ()
    keys: Sequence[Key] = ()
    caption: str = ""
    most_columns: int = 3
    aligned: bool = False  # whether the panels of a column share one horizontal range

    def __bool__(self) -> bool:
        return any(self.panels)

    @property
    def columns(self) -> int:
        square = len(self.panels) == 4 and self.most_columns == 3
        return 2 if square else min(len(self.panels), self.most_columns)

    @property
    def width(self) -> float:
        return _WIDTHS.get(self.columns, 2.4)

    def figure(self) -> Figure:
        """All the panels in a grid, under their legend."""
        columns, lines = self.columns, ceil(len(self.panels) / self.columns)
        height = lines * max(panel.height for panel in self.panels if panel) + 0.4
        figure = _NotebookFigure((columns * self.width, height), layout="constrained")
        for place, panel in enumerate(self.panels, 1):
            if panel:
                panel.paint(figure.add_subplot(lines, columns, place))
        for column in range(columns if self.aligned else 0):
            stack = [
                a for a in figure.axes if (at := a.get_subplotspec()) and at.colspan[0] == column
            ]
            limits = np.array([axes.get_xlim() for axes in stack])
            for axes in stack:
                axes.set_xlim(limits.min(), limits.max())
        if self.keys:
            longest = max(len(key.name) for key in self.keys)
            figure.legend(
                [_handle(key) for key in self.keys],
                [key.name for key in self.keys],
                loc="outside upper center",
                ncols=max(int(columns * self.width / (0.7 + 0.075 * longest)), 1),
                frameon=False,
                fontsize=FONT_SIZE - 1,
            )
        return _literal(figure)


class _NotebookFigure(Figure):
    """A notebook shows a figure made without pyplot only if the figure offers a picture."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def _handle(key: Key) -> Line2D | Patch:
    if key.filled:
        return Patch(facecolor=(key.colour, 0.25), edgecolor=key.colour)
    return Line2D([], [], **key.joined())


def _literal(figure: Figure) -> Figure:
    """A dollar sign in a user's name is a dollar sign."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure


def _compact(svg: str) -> str:
    svg = re.sub(r"[\x00-\x08\x0b-\x1f]", "", svg[svg.index("<svg") :])
    svg = re.sub(r'(<g) id="[^"]*"', r"\1", svg)
    svg = re.sub(r'(<text[^>]*?)font-family: [^;"]*;? ?', r"\1", svg)
    svg = svg.replace("<svg ", f'<svg font-family="{_FONTS}" ', 1)
    # Only inside tags that place things: the text between tags is the user's.
    svg = re.sub(r"<(path|use) [^>]*>", lambda tag: re.sub(r"(\.\d\d)\d+", r"\1", tag[0]), svg)
    return re.sub(r"[ \n]+", " ", svg).replace("> <", "><")
