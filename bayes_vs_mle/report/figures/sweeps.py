"""The three answers along one input: their paths, and the frames of a slider."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from bayes_vs_mle.report.figures import marks, style
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.forest import METHOD_KEYS, forest
from bayes_vs_mle.report.figures.marginals import Marginal, answer_keys
from bayes_vs_mle.report.figures.style import KEYS, OVERHANGING
from bayes_vs_mle.report.wording import percent, setting, three_answers, zeros
from bayes_vs_mle.results.estimate import METHODS, Estimate, Method
from bayes_vs_mle.results.sweep import Sweep

_CV = style.Key("chosen by cross-validation", style.INK, "--")
_LOO = style.Key("chosen by LOO", style.INK, ":")
_MOST_NAMED = 12


def coefficients(sweep: Sweep) -> list[str]:
    """The labels of the largest array, if it has more than three entries at every step."""
    lasting = sweep.labels
    names = Counter(label.partition("[")[0] for label in lasting if "[" in label).most_common(1)
    entries = [label for label in lasting if names and label.startswith(f"{names[0][0]}[")]
    same = len(lasting) == max(len(step.estimates["map"]) for step in sweep.steps)
    return entries if len(entries) > 3 and same else []


class _Axis:
    """Where each step lies: at its value, or in order if the values are words."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep, values = sweep, [step.value for step in sweep.steps]
        self.words = any(isinstance(value, str) for value in values)
        self.x: np.ndarray = np.array(range(len(values)) if self.words else values, float)
        self.place = dict(zip(values, self.x, strict=True))

    def numbers(self, method: Method, label: str) -> np.ndarray:
        found = [step.estimates[method].get(label, Estimate()) for step in self.sweep.steps]
        return np.transpose([(e.value, e.low, e.high) for e in found])

    def finish(self, axes: Axes) -> None:
        axes.set_xlabel(style.short(self.sweep.name))
        if self.words:
            axes.set_xticks(self.x, [style.short(str(value), 14) for value in self.place])
        elif self.x.min() > 0 and self.x.max() >= 15 * self.x.min():
            style.logarithmic(axes, "x")

    def choices(self, axes: Axes) -> None:
        sweep = self.sweep
        for value, key in ((sweep.chosen_by_cross_validation, _CV), (sweep.chosen_by_loo, _LOO)):
            if value is not None:
                axes.axvline(self.place[value], **key.stroke(linewidth=1))


def path(sweep: Sweep, label: str, marked: float | str | None = None) -> Panel:
    """One quantity's three answers and intervals at every step."""
    axis = _Axis(sweep)

    def draw(axes: Axes) -> None:
        numbers = {method: axis.numbers(method, label) for method in METHODS}
        window = marks.bulk(np.concatenate(list(numbers.values()), axis=None))
        window = marks.span_of([*window, *(v for n in numbers.values() for v in n[0])], 0.02)
        if marked is not None:
            axes.axvline(axis.place[marked], color=style.FAINT, linewidth=9, zorder=0)
        for method in ("posterior", "mle", "map"):
            (value, low, high), key = numbers[method], KEYS[method]
            if method == "posterior":
                axes.fill_between(axis.x, low, high, color=key.colour, alpha=0.14, linewidth=0)
            else:
                axes.plot(axis.x, np.c_[low, high], **key.stroke(linewidth=0.6))
            axes.plot(axis.x, value, **key.joined(markersize=3.5))
            for edge, head, gone in zip(window, "v^", (-np.inf, np.inf), strict=True):
                at = axis.x[value == gone]
                axes.plot(at, [edge] * len(at), head, color=key.colour, mfc="white", **OVERHANGING)
        axis.choices(axes)
        axes.set(ylim=window, ylabel=style.short(label, 28))
        axis.finish(axes)

    return Panel(draw, f"The three answers for {label} against {sweep.name}.", 2.4)


def paths_chart(sweep: Sweep, labels: Sequence[str] | None = None) -> Chart:
    """An array's entries share a panel for each method; other quantities get one each."""
    axis, entries = _Axis(sweep), [] if labels else coefficients(sweep)
    if entries:
        panels = [_bundle(axis, entries, method) for method in ("map", "posterior")]
        keys = [KEYS["map"], KEYS["posterior"]]
    else:
        panels = [path(sweep, label) for label in labels or sweep.labels[:6]]
        keys = list(METHOD_KEYS)
    caption = ""
    for value, key, judged in (
        (sweep.chosen_by_cross_validation, _CV, "ten-fold cross-validation of the MAP"),
        (sweep.chosen_by_loo, _LOO, "ArviZ's leave-one-out estimate (LOO) for the posterior"),
    ):
        if value is not None:
            keys.append(key)
            caption += f" By {judged}, {setting(sweep.name, value)} predicts best of these values."
    if caption:
        panels.append(Panel(partial(_scores, axis), f"Predictive scores.{caption}", 2.2))
        caption += " Scores within a point or two of the best are as good as tied."
    return Chart(panels, keys, caption.strip(), 2 if entries else 3)


def _bundle(axis: _Axis, labels: list[str], method: Method) -> Panel:
    def draw(axes: Axes) -> None:
        values = {m: np.array([axis.numbers(m, k)[0] for k in labels]) for m in METHODS}
        window = marks.span_of([0, *values["map"].flat, *values["posterior"].flat], 0.08)
        colour, own = KEYS[method].colour, values[method]
        axes.axhline(0, color=style.FAINT, linewidth=1)
        axes.plot(axis.x, own.T, color=colour, linewidth=1.2 if len(labels) < 30 else 0.5)
        zero = np.broadcast_to(axis.x, own.shape)[own == 0]
        axes.plot(zero, 0 * zero, **KEYS[method].dots(markersize=3))
        axis.choices(axes)
        axis.finish(axes)
        axes.set_ylim(window)
        if len(labels) <= _MOST_NAMED:
            _name_lines(axes, labels, own[:, axis.x.argmin()], axis.x.min())
        style.title(axes, "MAP" if method == "map" else "posterior median", colour)

    return Panel(draw, f"Each coefficient's {KEYS[method].name} against {axis.sweep.name}.", 3.5)


def _name_lines(axes: Axes, labels: list[str], heights: np.ndarray, x: float) -> None:
    """Names left of the lines' starts, nudged apart until they can be read."""
    order = [at for at in np.argsort(heights) if np.isfinite(heights[at])]
    gap, places = np.ptp(axes.get_ylim()) / 21, heights[order]
    for _ in range(60):
        push = np.maximum(gap - np.diff(places), 0) / 2
        places = places + np.r_[0, push] - np.r_[push, 0]
    left, right = axes.transLimits.inverted().transform([(-0.12, 0), (1, 0)])[:, 0]
    axes.set_xlim(*axes.xaxis.get_transform().inverted().transform([left, right]))
    for at, y in zip(order, places, strict=True):
        name = style.short(labels[at].partition("[")[2][:-1], 8)
        axes.text(
            x, y, f"{name}\N{NO-BREAK SPACE}", size=8, color=style.INK, ha="right", va="center"
        )


def _scores(axis: _Axis, axes: Axes) -> None:
    for field, key in (("cross_validation", KEYS["map"]), ("loo", KEYS["posterior"])):
        scores = np.array([getattr(step, field) for step in axis.sweep.steps])
        if np.isfinite(scores).any():
            axes.plot(axis.x, scores - np.nanmax(scores), **key.joined(markersize=3.5))
    axis.choices(axes)
    axis.finish(axes)
    # The choice is made near the top, which a steep fall elsewhere would flatten.
    axes.set(ylim=(max(axes.get_ylim()[0], -12), 0.6), ylabel="log score, below the best")
    style.title(axes, "how well each predicts")


def frames(sweep: Sweep, label: str, whole: bool) -> list[Chart]:
    """One chart for each position of the slider, on shared axes where that stays legible."""
    entries, charts = coefficients(sweep) if label in coefficients(sweep) else [], []
    marginals = [
        Marginal(
            step.curves[label],
            {method: step.estimates[method][label] for method in METHODS},
            step.draws.get(label, np.zeros(0)),
            whole,
        )
        for step in sweep.steps
    ]
    windows = np.array([marginal.window for marginal in marginals])
    steady = np.ptp(windows) < 5 * np.ptp(windows, axis=1).min()
    shared = marks.span_of_estimates(
        step.estimates[m][k] for step in sweep.steps for m in METHODS for k in entries
    )
    for step, marginal in zip(sweep.steps, marginals, strict=True):
        beside = (
            forest(step.estimates, entries, shared) if entries else path(sweep, label, step.value)
        )
        own = marginal.answers((windows.min(), windows.max()) if steady else None)
        caption = " ".join(
            [
                three_answers(label, marginal.estimates),
                zeros(step.estimates, entries),
                f"Intervals are {percent(sweep.level)}.",
                "" if steady else "The first panel zooms to fit.",
            ]
        )
        panels = [Panel(own.draw, own.alt, max(beside.height, 2.7)), beside]
        panels[1] = Panel(beside.draw, beside.alt, panels[0].height)
        charts.append(Chart(panels, answer_keys(marginals), " ".join(caption.split())))
    return charts
