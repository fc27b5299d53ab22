"""One quantity at a time: the three answers, and the likelihood and prior behind them."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from math import isfinite, isnan

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayes_vs_mle.report.figures import marks, style
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.style import KEYS, PRIOR, Key
from bayes_vs_mle.report.wording import percent, three_answers
from bayes_vs_mle.results.details import Curves
from bayes_vs_mle.results.estimate import METHODS, Estimate, Method
from bayes_vs_mle.results.record import Record

LIKELIHOOD = KEYS["mle"].named("profile likelihood")
POSTERIOR = KEYS["posterior"].named("posterior", filled=True)
ANSWER_KEYS = (LIKELIHOOD, KEYS["map"].named("MAP's normal approximation"), POSTERIOR)


@dataclass(frozen=True)
class Marginal:
    """All that is known of one quantity. `draws` is empty without a posterior."""

    curves: Curves
    estimates: Mapping[Method, Estimate]
    draws: np.ndarray
    whole: bool = False

    @classmethod
    def of(cls, record: Record, curves: Curves) -> "Marginal":
        label, sampling = curves.label, record.posterior.sampling
        return cls(
            curves,
            {method: fit[label] for method, fit in record.fits.items()},
            sampling.of(label).ravel() if sampling else np.zeros(0),
            record.is_integer(label),
        )

    @property
    def window(self) -> marks.Span:
        return marks.span_of(self.curves.grid[[0, -1]], 0.03)

    def answers(self, window: marks.Span | None = None) -> Panel:
        """The three curves, over the three intervals."""

        def draw(axes: Axes) -> None:
            self._frame(axes, window or self.window, -0.42)
            self._posterior(axes)
            self._curve(axes, np.exp(self.curves.profile), LIKELIHOOD)
            self._normal(axes)
            for y, method in zip((-0.11, -0.22, -0.33), METHODS, strict=True):
                estimate, key = self.estimates[method], KEYS[method]
                marks.interval(axes, y, estimate, key)
                if np.isnan([estimate.value, estimate.low, estimate.high]).all():
                    at = np.mean(axes.get_xlim())
                    text = f"no {key.name}"
                    axes.text(at, y, text, color=key.colour, size=7.5, ha="center", va="center")

        return Panel(draw, three_answers(self.curves.label, self.estimates), 2.4)

    def ingredients(self) -> Panel:
        """The likelihood and the prior, and the posterior that they make."""

        def draw(axes: Axes) -> None:
            self._frame(axes, self.window, 0)
            self._posterior(axes)
            self._curve(axes, np.exp(self.curves.profile), LIKELIHOOD)
            if (prior := np.exp(self.curves.prior)).size:
                # A prior that is infinite at a bound leaves the frame rather than flatten the rest.
                at_edge = not 1 < prior.argmax() < len(prior) - 2
                top = min(2 * np.quantile(prior, 0.8) or 1, 1) if at_edge else 1
                self._curve(axes, np.minimum(0.6 * prior / top, 9), PRIOR)

        return Panel(draw, f"Likelihood, prior and posterior of {self.curves.label}.", 2.2)

    def _frame(self, axes: Axes, window: marks.Span, bottom: float) -> None:
        axes.set(xlim=window, ylim=(bottom, 1.14), xlabel=style.short(self.curves.label))
        style.no_height(axes)
        axes.axhline(0, color=style.FAINT, linewidth=0.8, zorder=0)
        if self.whole:
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        floor, ceiling = self.curves.support
        for start, end in ((window[0], floor), (ceiling, window[1])):
            if start < end and not self.whole:
                axes.axvspan(start, end, color=style.FAINT, alpha=0.6, linewidth=0, zorder=0)

    def _curve(self, axes: Axes, heights: np.ndarray, key: Key) -> None:
        if heights.size and self.whole and len(heights) <= 60:
            axes.plot(self.curves.grid, heights, **key.dots(marker=key.marker or "."))
        elif heights.size:
            axes.plot(self.curves.grid, heights, **key.stroke())

    def _normal(self, axes: Axes) -> None:
        peak, key = self.estimates["map"], KEYS["map"]
        if isfinite(peak.value) and 0 < peak.error < np.inf:
            grid = peak.value + peak.error * np.linspace(-4, 4, 97)
            grid = np.clip(grid, *self.curves.support)
            axes.plot(grid, np.exp(-(((grid - peak.value) / peak.error) ** 2) / 2), **key.stroke())
        elif isfinite(peak.value):
            # On a corner or an edge the peak has no curvature, and so no bell.
            axes.plot([peak.value] * 2, [0, 1], **key.joined(), markevery=[1])

    def _posterior(self, axes: Axes) -> None:
        window, colour = axes.get_xlim(), POSTERIOR.colour
        values, counts = np.unique(self.draws, return_counts=True)
        if values.size == 1 or (self.whole and values.size and np.ptp(window) <= 100):
            width = 0.8 if self.whole else np.ptp(window) / 100
            axes.bar(values, counts / counts.max(), width, color=colour, alpha=0.3)
        elif values.size:
            grid, heights = marks.smoothed(self.draws, window)
            axes.fill(grid, heights, facecolor=(colour, 0.2), edgecolor=colour, linewidth=1.2)
        if (share := marks.beyond(self.draws, window)) > 0.02 and not isnan(share):
            style.note(axes, f"{percent(share)} of the posterior\nis out of view", colour=colour)


def answer_keys(marginals: list[Marginal]) -> list[Key]:
    """The legend of those curves that exist."""
    found = [
        (each.curves.profile.size, isfinite(each.estimates["map"].value), each.draws.size)
        for each in marginals
    ]
    return list(compress(ANSWER_KEYS, np.any(found, axis=0))) if found else []


def answers_chart(record: Record, curves: list[Curves]) -> Chart:
    marginals = [Marginal.of(record, each) for each in curves]
    caption = (
        f"Each curve is scaled to its own peak. The bars are the {percent(record.level)} intervals "
        "around the MLE, the MAP and the posterior median."
    )
    peaks = [marginal.estimates["map"] for marginal in marginals]
    if any(isfinite(peak.value) and not 0 < peak.error < np.inf for peak in peaks):
        caption += " An upright line is a MAP that has no normal approximation."
    if any(
        np.isinf([e.value, e.low, e.high]).any() for m in marginals for e in m.estimates.values()
    ):
        caption += " An arrowhead marks a bar that goes on; an open one, an estimate that does."
    return Chart([marginal.answers() for marginal in marginals], answer_keys(marginals), caption)


def ingredients_chart(record: Record, curves: list[Curves]) -> Chart:
    caption = "The posterior is the likelihood times the prior. Heights are relative."
    if len(record.posterior.estimates) > 1:
        caption += (
            " Of the other parameters, the likelihood takes the best values, the prior takes the "
            "MAP's, and the posterior takes the average."
        )
    found = [any(each.profile.size for each in curves), any(each.prior.size for each in curves)]
    looks = (LIKELIHOOD.named("likelihood", marker=""), PRIOR, POSTERIOR)
    keys = list(compress(looks, [*found, record.posterior.sampling]))
    return Chart([Marginal.of(record, each).ingredients() for each in curves], keys, caption)
