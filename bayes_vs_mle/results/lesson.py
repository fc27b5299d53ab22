"""What a problem adds to its page: its texts, its slider and the figures that carry its lesson."""

from dataclasses import dataclass

import numpy as np

from bayes_vs_mle.results.details import DataView, Hypothesis
from bayes_vs_mle.results.estimate import Method
from bayes_vs_mle.results.replicates import Replicates, Series
from bayes_vs_mle.results.sweep import Sweep


@dataclass(frozen=True)
class Texts:
    """A problem's words. Those that describe inputs which have since been replaced are empty."""

    title: str = ""
    question: str = ""
    story: str = ""
    lesson: str = ""
    credit: str = ""
    chapter: str = ""
    priors: str = ""
    focus: str = ""
    changed: tuple[str, ...] = ()
    exercises: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Trace:
    """One line. It takes the colour of its `method`, if it has one; a `target` is dotted."""

    name: str
    x: np.ndarray
    y: np.ndarray
    method: Method | None = None
    marked: bool = True
    target: bool = False


@dataclass(frozen=True)
class Traces:
    """Lines on one pair of axes, over the points of `data` if there are any."""

    x_name: str
    y_name: str
    lines: tuple[Trace, ...]
    log_x: bool = False
    log_y: bool = False
    data: DataView | None = None


@dataclass(frozen=True)
class Exhibit:
    """A lesson's figure. `label` is the quantity that it follows; `remark` states its numbers."""

    title: str
    note: str
    label: str
    content: Series | Replicates | Hypothesis | Sweep | Traces
    remark: str = ""


@dataclass(frozen=True)
class Lesson:
    """`current` is the slider's input in the comparison itself; `omitted` says what was skipped."""

    slider: Sweep | None = None
    current: float | None = None
    exhibits: tuple[Exhibit, ...] = ()
    omitted: tuple[str, ...] = ()
