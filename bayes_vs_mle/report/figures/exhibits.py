"""A lesson's figure, chosen by the kind of its content."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from bayes_vs_mle.report.figures import series, studies, style, sweeps
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.data import points
from bayes_vs_mle.report.figures.style import DATA, KEYS
from bayes_vs_mle.report.verdict import accuracy
from bayes_vs_mle.report.wording import chance
from bayes_vs_mle.results.details import Hypothesis
from bayes_vs_mle.results.digits import listed
from bayes_vs_mle.results.lesson import Exhibit, Traces
from bayes_vs_mle.results.replicates import Replicates, Series
from bayes_vs_mle.results.sweep import Sweep


def exhibit_chart(exhibit: Exhibit) -> Chart:
    label = exhibit.label
    match exhibit.content:
        case Series() as sizes:
            chart = series.error_curve_chart(sizes, [label])
        case Replicates() as study:
            spread, ladder = (
                studies.distributions_chart(study, [label]),
                studies.ladder_chart(study, label),
            )
            chart = Chart(
                [*spread.panels, *ladder.panels],
                list(dict.fromkeys([*spread.keys, *ladder.keys])),
                f"{accuracy(study, label)} {ladder.caption}",
            )
        case Sweep() as sweep:
            chart = sweeps.paths_chart(sweep)
        case Hypothesis() as hypothesis:
            chart = _claim(hypothesis)
        case Traces() as traces:
            chart = _traces(traces)
    return replace(chart, caption=f"{exhibit.remark} {chart.caption}".strip())


def _claim(hypothesis: Hypothesis) -> Chart:
    answers = hypothesis.answers

    def draw(axes: Axes) -> None:
        style.rows(axes, [answer.name for answer in answers])
        for row, answer in enumerate(answers):
            colour, size = KEYS["mle" if row else "posterior"].colour, np.nan_to_num(answer.value)
            axes.barh(row, size, 0.55, color=colour, alpha=0.8)
            axes.text(size, row, f"\N{EN SPACE}{chance(answer)}", size=style.SMALL, va="center")
        axes.set(xlim=(0, 1.35 * axes.get_xlim()[1]), xlabel=f"the claim {hypothesis.claim}")

    alt = listed(f"{answer.name} {chance(answer)}" for answer in answers)
    caption = "\n".join(f"{answer.name}. {answer.question}" for answer in answers)
    return Chart([Panel(draw, f"{alt}.", 2)], (), caption)


def _traces(traces: Traces) -> Chart:
    lines = [line for line in traces.lines if np.isfinite(line.y).any()]
    others = [line.name for line in lines if line.method is None]
    keys = []
    for line in lines:
        key = KEYS[line.method] if line.method else style.other("", others.index(line.name))
        key = style.REFERENCE if line.target else key
        keys.append(key.named(line.name or key.name, marker=key.marker if line.marked else ""))

    def draw(axes: Axes) -> None:
        if traces.data is not None and traces.data.x is not None:
            points(axes, traces.data, traces.data.x)
        for line, key in zip(lines, keys, strict=True):
            axes.plot(line.x, line.y, **key.joined())
        axes.set(xlabel=style.short(traces.x_name), ylabel=style.short(traces.y_name, 44))
        if traces.log_x:
            style.logarithmic(axes, "x")
        if traces.log_y:
            style.logarithmic(axes, "y")
        elif axes.get_ylim()[0] < 0 < axes.get_ylim()[1]:
            axes.axhline(0, color=style.FAINT, linewidth=1, zorder=0)

    absent = [
        f"The {KEYS[line.method].name} gives no finite value to draw."
        for line in traces.lines
        if line.method and not np.isfinite(line.y).any()
    ]
    alt = f"{traces.y_name} against {traces.x_name}, for {listed(key.name for key in keys)}."
    return Chart([Panel(draw, alt, 3.3)], [DATA] * bool(traces.data) + keys, " ".join(absent))
