"""Checks on the sampler and on the model."""

from functools import partial
from typing import Any

import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes

from bayes_vs_mle.report.figures import marks, style
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.style import DATA, KEYS, Key
from bayes_vs_mle.results.details import DataView
from bayes_vs_mle.results.fit import Sampling
from bayes_vs_mle.results.record import Record

_SHADES = ("#08306b", "#0072b2", "#56b4e9", "#9aa5b1")
_BINS = 10


def diagnostics_chart(record: Record, labels: list[str] | None = None) -> Chart:
    """By default, for the three quantities with the smallest effective sample."""
    sampling = record.posterior.sampling
    if sampling is None:
        return Chart()
    checked = {k: d.ess_bulk for k, d in sampling.diagnostics.items() if np.isfinite(d.ess_bulk)}
    panels = []
    for label in labels or sorted(checked, key=checked.__getitem__)[:3]:
        panels.append(Panel(partial(_trace, sampling, label), f"Each chain's draws of {label}.", 2))
        panels.append(Panel(partial(_ranks, sampling, label), f"Ranks of {label} by chain.", 2))
    keys = [Key(f"chain {n + 1}", shade) for n, shade in enumerate(_SHADES[: len(sampling.values)])]
    caption = (
        "Healthy chains wander over the same range (thinned here), and each takes an even share of "
        "every rank among all the draws. R-hat and the effective sample size (ESS) are ArviZ's."
    )
    return Chart(panels, keys, caption, 2)


def _trace(sampling: Sampling, label: str, axes: Axes) -> None:
    chains = sampling.of(label)
    at = np.arange(0, chains.shape[1], max(chains.shape[1] // 120, 1))
    for chain, shade in zip(chains, _SHADES, strict=False):
        axes.plot(at, chain[at], color=shade, linewidth=0.6)
    axes.set(xlabel="draw", ylim=marks.bulk(chains.ravel()))
    style.title(axes, label)


def _ranks(sampling: Sampling, label: str, axes: Axes) -> None:
    chains, found = sampling.of(label), sampling.diagnostics[label]
    ranks = array_stats.compute_ranks(chains.ravel().astype(float), relative=True)
    edges = np.linspace(0, 1, _BINS + 1)
    for own, shade in zip(ranks.reshape(chains.shape), _SHADES, strict=False):
        axes.stairs(np.histogram(own, edges)[0] / len(own), edges, color=shade, baseline=None)
    axes.axhline(1 / _BINS, **style.REFERENCE.stroke(linewidth=0.8))
    axes.set(xlabel="rank", ylabel="share", ylim=(0, max(axes.get_ylim()[1], 2 / _BINS)))
    style.title(axes, f"R-hat {found.r_hat:.3f}, bulk ESS {found.ess_bulk:,.0f}")


def predictive_chart(record: Record) -> Chart:
    views = [view for view in record.data.value if view.replicates.size]
    panels = [
        Panel(partial(_predictive, view), f"{view.name} among data simulated from the posterior.")
        for view in views
    ]
    keys = (
        DATA.named("data", line="-", marker=""),
        KEYS["posterior"].named("simulated", marker=""),
    )
    caption = (
        "If the model fits, the data look like one more data set simulated from the posterior."
    )
    return Chart(panels, keys, caption)


def _predictive(view: DataView, axes: Axes) -> None:
    colour, pooled = KEYS["posterior"].colour, view.replicates.ravel()
    seen = view.observed if view.observed.size < 10 else marks.bulk(view.observed)
    window = marks.span_of([*marks.bulk(pooled), *seen], 0.01)
    if view.observed.size == 1:
        edges = np.linspace(*window, 30)
        if view.discrete and np.ptp(window) < 60:
            edges = np.arange(np.ceil(window[0]) - 0.5, window[1] + 1)
        shares = np.histogram(pooled, edges)[0] / pooled.size
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.35)
        axes.axvline(view.observed[0], color=DATA.colour)
        axes.set_ylabel("share of simulations")
    else:
        shares = np.linspace(0, 1, min(view.observed.size, 60) + 1)
        thin: dict[str, Any] = {"color": colour, "linewidth": 0.6, "alpha": 0.3}
        lines = [(row, thin) for row in view.replicates[:30]]
        for values, look in [*lines, (view.observed, {"color": DATA.colour})]:
            x = np.quantile(values, np.maximum(shares - 1e-9, 0), method="inverted_cdf")
            axes.step(x, shares, where="post", **look)
        axes.set(xlim=window, ylabel="share at or below")
    axes.set_xlabel(style.short(view.name))
