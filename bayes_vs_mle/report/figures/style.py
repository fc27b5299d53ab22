"""One look for each method, used by every figure and by the page."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

INK, MUTED, FAINT = "#1f2933", "#66727f", "#d5dae0"
FONT_SIZE = 10
SMALL = 8.5

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Key:
    """How one thing is drawn, and its name in a legend."""

    name: str
    colour: str
    line: Literal["-", "--", ":", "-.", "none"] = "-"
    marker: str = ""
    filled: bool = False

    def named(self, name: str, **changes: Any) -> "Key":
        return replace(self, name=name, **changes)

    def stroke(self, **changes: Any) -> dict[str, Any]:
        """Keywords for a plain line."""
        return {"color": self.colour, "linestyle": self.line, "linewidth": 1.7, **changes}

    def dots(self, **changes: Any) -> dict[str, Any]:
        """Keywords for markers alone."""
        return self.joined(linestyle="none", **changes)

    def joined(self, **changes: Any) -> dict[str, Any]:
        """Keywords for markers on a line."""
        return self.stroke() | {"marker": self.marker, "markersize": 4.5, **changes}


# Okabe and Ito's colours. Dashes and markers differ too, for print in grey.
KEYS = {
    "mle": Key("MLE", "#d55e00", "-", "s"),
    "wald": Key("MLE, Wald interval", "#d55e00", ":", "x"),
    "map": Key("MAP", "#009e73", "--", "D"),
    "posterior": Key("posterior", "#0072b2", "-", "o"),
}
DATA = Key("data", INK, "none", "o")
PRIOR = Key("prior", MUTED, ":")
REFERENCE = Key("", INK, ":")
# For arrowheads that sit on the edge of the axes.
OVERHANGING: dict[str, Any] = {"clip_on": False, "in_layout": False}
_OTHERS = (
    Key("", "#cc79a7", "-", "^"),
    Key("", "#4d4d4d", "-.", "v"),
    Key("", "#c99700", "--", "P"),
    Key("", "#6a51a3", "-", "*"),
)


def other(name: str, number: int) -> Key:
    """The look of a line that is none of the three methods."""
    return _OTHERS[number % len(_OTHERS)].named(name)


def prepare(axes: Axes) -> None:
    """Style one pair of axes directly, so that Matplotlib's global settings stay as they are."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(MUTED)
    axes.tick_params(color=MUTED, labelcolor=INK, labelsize=SMALL, length=3)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.label.set(color=INK, fontsize=FONT_SIZE)
        axis.get_offset_text().set_fontsize(SMALL)


def title(axes: Axes, text: str, colour: str = INK) -> None:
    axes.set_title(short(text, 52), loc="left", fontsize=FONT_SIZE, color=colour)


def note(axes: Axes, text: str, x: float = 0.98, y: float = 0.98, colour: str = MUTED) -> None:
    """Small text inside the axes, aligned away from the nearest edge."""
    side = "right" if x > 0.5 else "left" if x < 0.5 else "center"
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 1}
    style: dict[str, Any] = {"fontsize": SMALL, "color": colour, "ha": side, "va": "top"}
    axes.text(x, y, text, transform=axes.transAxes, bbox=box, **style)


def no_height(axes: Axes) -> None:
    """For curves whose height has no unit."""
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)


def rows(axes: Axes, names: list[str]) -> None:
    """Name the rows 0, 1, ... from the top."""
    axes.set_yticks(range(len(names)), [short(name, 26) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def logarithmic(axes: Axes, which: Literal["x", "y"]) -> None:
    """A log scale with plain-text ticks. Call it after drawing."""
    (axes.set_xscale if which == "x" else axes.set_yscale)("log")
    axis = axes.xaxis if which == "x" else axes.yaxis
    axes.autoscale_view()
    low, high = axis.get_view_interval()
    steps = (1, 2, 5) if high < 40 * low else (1, 3) if high < 500 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps, numticks=8))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(_power))


def _power(value: float, _: int) -> str:
    if 1e-4 <= value < 1e5:
        return f"{value:g}"
    front, exponent = f"{value:.0e}".split("e")
    return f"{'' if front == '1' else front + '×'}10{str(int(exponent)).translate(_SUPERSCRIPTS)}"


def short(text: str, most: int = 36) -> str:
    """A long name with its middle cut out, since the end often holds the index."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
