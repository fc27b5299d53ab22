"""Many quantities at once: their intervals, and the two steps between their answers."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayes_vs_mle.report.figures import marks, style
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.style import KEYS
from bayes_vs_mle.report.verdict import by_gap
from bayes_vs_mle.report.wording import percent
from bayes_vs_mle.results.details import Explanation
from bayes_vs_mle.results.digits import listed
from bayes_vs_mle.results.estimate import METHODS, Estimate, Method
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.results.variable import Variable

type Answers = Mapping[Method, Mapping[str, Estimate]]

METHOD_KEYS = tuple(KEYS[method] for method in METHODS)
_MOST_ROWS = 30
_MOST_STEPS = 12


def arrays(record: Record) -> list[Variable]:
    """The arrays with enough entries for a forest plot; parameters first."""
    found = [v for v in record.posterior.variables if v.size > 3 and not v.long]
    return sorted(found, key=lambda variable: variable.role != "parameter")


def forest(answers: Answers, labels: Sequence[str], window: marks.Span | None = None) -> Panel:
    """One row for each label; for many labels, one column, ordered by their estimates."""
    table = {m: [answers[m].get(label, Estimate()) for label in labels] for m in METHODS}
    limits = window or marks.span_of_estimates(e for row in table.values() for e in row)

    def draw_rows(axes: Axes) -> None:
        axes.set_xlim(limits)
        style.rows(axes, list(labels))
        axes.axvline(0, color=style.MUTED, linewidth=0.7, zorder=1)
        for row in range(0, len(labels), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f3f5f7", linewidth=0, zorder=0)
        for shift, method in zip((-0.27, 0, 0.27), METHODS, strict=True):
            for row, estimate in enumerate(table[method]):
                marks.interval(axes, row + shift, estimate, KEYS[method], 1.3)

    def draw_columns(axes: Axes) -> None:
        numbers = {m: np.array([(e.value, e.low, e.high) for e in table[m]]) for m in METHODS}
        order = np.lexsort([numbers[method][:, 0] for method in METHODS])
        x, crowded = np.arange(1, len(labels) + 1), len(labels) > 500
        _, low, high = numbers["posterior"][order].T
        shade: dict[str, Any] = {"color": KEYS["posterior"].colour, "alpha": 0.2, "linewidth": 0}
        axes.fill_between(x, low, high, step="mid", rasterized=crowded, **shade)
        for method in ("mle", "posterior", "map"):
            dots = KEYS[method].dots(markersize=1.8, rasterized=crowded)
            axes.plot(x, numbers[method][order, 0], **dots)
        name = style.short(labels[0].partition("[")[0])
        axes.set(xlabel="entries, in the order of their posterior medians", ylabel=name)

    alt = f"The three estimates and their intervals for {listed(labels, 4)}."
    if len(labels) > _MOST_ROWS:
        return Panel(draw_columns, alt, 3.2)
    return Panel(draw_rows, alt, 0.6 + len(labels) * (0.3 if len(labels) <= 15 else 0.24))


def forest_chart(record: Record) -> Chart:
    """One panel for each array; without arrays, all the quantities on one axis."""
    groups = [v.labels for v in arrays(record)[:4]] or [list(record.posterior.estimates)]
    caption = f"Estimates and {percent(record.level)} intervals."
    if any(len(labels) > _MOST_ROWS for labels in groups):
        caption += " Where there are many, only the posterior's intervals are shown, as a band."
    return Chart([forest(record.fits, labels) for labels in groups], METHOD_KEYS, caption, 2)


def steps_chart(record: Record) -> Chart:
    """From the MLE to the MAP to the posterior median, in posterior widths."""
    measured = [each for each in by_gap(record) if isfinite(each.shape_step)]
    apart = sum("agree" not in each.causes for each in measured)
    shown = measured[: min(max(apart + 2, 6), _MOST_STEPS)]
    if not shown:
        return Chart()

    def place(each: Explanation) -> tuple[float, float, float]:
        return -each.prior_step, 0.0, each.shape_step

    def draw(axes: Axes) -> None:
        axes.set_xlim(marks.span_of([-0.5, 0.5, *(x for each in shown for x in place(each))]))
        axes.set_xlabel("distance from the MAP, in posterior widths")
        style.rows(axes, [each.label for each in shown])
        axes.axvspan(-0.1, 0.1, color=style.FAINT, alpha=0.5, linewidth=0)
        for row, each in enumerate(shown):
            for shift, method, x in zip((-0.16, 0, 0.16), METHODS, place(each), strict=True):
                marks.interval(
                    axes, row + shift, Estimate(x, 0, min(x, 0), max(x, 0)), KEYS[method]
                )

    keys = (
        KEYS["mle"].named("MLE: the prior's pull"),
        KEYS["map"].named("MAP", line="none"),
        KEYS["posterior"].named("median: the posterior's shape"),
    )
    caption = (
        "A posterior width is half of the central 68% interval. Steps inside the grey band are "
        "too small to matter."
    )
    if len(measured) > len(shown):
        rest = "agree" if apart <= len(shown) else "have smaller gaps"
        caption += f" Left out: {len(measured) - len(shown):,} more, which {rest}."
    alt = f"Steps between the three answers. {shown[0].sentence}"
    return Chart([Panel(draw, alt, 0.9 + 0.26 * len(shown))], keys, caption)
