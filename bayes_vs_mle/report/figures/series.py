"""Repeated experiments along an axis: the sample size, or the true value."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from bayes_vs_mle.report.figures import style
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.studies import coverage, estimators, interval_kinds
from bayes_vs_mle.report.figures.style import REFERENCE
from bayes_vs_mle.report.wording import percent
from bayes_vs_mle.results.replicates import Series


def error_curve_chart(series: Series, labels: list[str]) -> Chart:
    """The median miss, which exists even for heavy tails, against the sample size."""
    table, rates, first = series.table(), series.rates(), series.studies[0]
    keys = {name: key for label in labels for name, key in estimators(first, label).items()}

    def bound(label: str) -> np.ndarray:
        # The bound is a standard deviation; half of a normal's misses are below 0.674 of it.
        found = [study.information_bound[study.labels.index(label)] for study in series.studies]
        return ndtri(0.75) * np.array(found)

    def draw(label: str, axes: Axes) -> None:
        for name in reversed(estimators(first, label)):
            misses = table.xs((name, label), level=("method", "label"))["median_miss"]
            axes.plot(misses.index, misses.where(misses > 0), **keys[name].joined())
        axes.plot(series.values, bound(label), **REFERENCE.stroke(linewidth=1.2))
        axes.set(xlabel="sample size, N", ylabel=f"median error of {style.short(label, 20)}")
        style.logarithmic(axes, "x")
        if np.isfinite(axes.dataLim.intervaly).all():
            style.logarithmic(axes, "y")

    legend = list(keys.values())
    if len(labels) == 1:
        powers = {name: f"{rates[name, labels[0]]:z.2f}".replace("-", "−") for name in keys}
        legend = [key.named(f"{key.name}, slope {powers[name]}") for name, key in keys.items()]
    if any(np.isfinite(bound(label)).any() for label in labels):
        legend.append(REFERENCE.named("Cramér–Rao bound, as a median error"))
    caption = (
        f"{first.finished:,} experiments at each size. A slope of −0.5 is 1/√N, and −1 is 1/N."
    )
    panels = [Panel(partial(draw, k), f"Errors of {k} against sample size.", 3.3) for k in labels]
    return Chart(panels, legend, caption)


def coverage_curve_chart(series: Series, labels: list[str]) -> Chart:
    first = series.studies[0]
    kinds = {name: key for study in series.studies for name, key in interval_kinds(study).items()}

    def draw(label: str, axes: Axes) -> None:
        axes.axhline(100 * first.level, **REFERENCE.stroke(linewidth=1))
        for name, key in kinds.items():
            share, error = 100 * np.transpose([coverage(s, name, label) for s in series.studies])
            band = np.clip([share - 2 * error, share + 2 * error], 0, 100)
            axes.fill_between(series.values, *band, color=key.colour, alpha=0.1, linewidth=0)
            axes.plot(series.values, share, **key.joined(markersize=3, linewidth=1.3))
        axes.set_xlabel(f"true {style.short(series.axis)}")
        axes.set_ylabel("coverage, %" if label == series.axis else f"{style.short(label)}, % hit")

    caption = (
        f"{first.finished:,} experiments at each truth; shading is two Monte Carlo errors. A "
        "missing interval counts as a miss."
    )
    keys = [*kinds.values(), REFERENCE.named(f"promised: {percent(first.level)}")]
    panels = [Panel(partial(draw, k), f"Coverage of {k} against the truth.", 3.3) for k in labels]
    return Chart(panels, keys, caption)
