"""Figures of a repeated experiment."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from bayes_vs_mle.report.figures import marks, style
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.style import KEYS, OVERHANGING, REFERENCE, Key
from bayes_vs_mle.report.wording import percent
from bayes_vs_mle.results.estimate import METHODS, Estimate
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.results.replicates import RANK_DRAWS, Replicates

TRUTH = REFERENCE.named("truth")
_MISS = Key("interval that misses", style.INK, "-", "x")
_RUNGS = 50
_RANK_BINS = 10


def estimators(study: Replicates, label: str) -> dict[str, Key]:
    """The methods that were run, then the rivals that estimate `label`."""
    column = study.labels.index(label)
    rivals = [
        name
        for name, array in study.estimates.items()
        if name not in KEYS and np.isfinite(array[:, column, 0]).any()
    ]
    own: dict[str, Key] = {method: KEYS[method] for method in METHODS if method in study.estimates}
    return own | {name: style.other(name, number) for number, name in enumerate(rivals)}


def interval_kinds(study: Replicates) -> dict[str, Key]:
    """Wald's interval counts as one more only where the MLE's own is another."""
    found = study.estimates
    same = "mle" in found and np.allclose(found["mle"], found["wald"], 1e-9, 0, equal_nan=True)
    return {n: key for n, key in KEYS.items() if n in found and not (n == "wald" and same)}


def coverage(study: Replicates, name: str, label: str) -> tuple[float, float]:
    """One kind of interval's coverage, and its Monte Carlo error."""
    method, prefix = ("mle", "wald_") if name == "wald" else (name, "")
    row = study.only(label).table().loc[method, label]
    return row[f"{prefix}coverage"], row[f"{prefix}coverage_error"]


def _centred(study: Replicates, name: str, label: str) -> tuple[np.ndarray, float, str]:
    """(value, low, high) by replicate, the truth and the axis's name; a varying truth becomes 0."""
    column = study.labels.index(label)
    numbers, truths = study.estimates[name][:, column][:, [0, 2, 3]], study.truths[:, column]
    if np.ptp(truths) == 0:
        return numbers, float(truths[0]), style.short(label)
    return numbers - truths[:, None], 0.0, f"{style.short(label, 24)} minus its truth"


def ladder_chart(study: Replicates, label: str) -> Chart:
    methods = [method for method in METHODS if method in study.estimates]
    shown = np.concatenate([_centred(study, m, label)[0][:_RUNGS] for m in methods])
    # A few enormous intervals must not squeeze the estimates and the truth together.
    near = marks.span_of([*marks.bulk(shown[:, 0]), _centred(study, methods[0], label)[1]], 0.02)
    ends = np.clip(marks.bulk(shown.ravel()), *marks.span_of(near, 1.0))
    window = marks.span_of([*near, *ends], 0)

    def draw(method: str, axes: Axes) -> None:
        numbers, truth, name = _centred(study, method, label)
        value, low, high = np.clip(numbers[:_RUNGS], *window).T
        hit = (numbers[:_RUNGS, 1] <= truth) & (truth <= numbers[:_RUNGS, 2])
        y, key = np.arange(1, len(hit) + 1), KEYS[method]
        colours = np.where(hit, key.colour, _MISS.colour).tolist()
        axes.hlines(y, low, high, colors=colours, linewidth=np.where(hit, 0.9, 1.6))
        seen = np.isfinite(numbers[:_RUNGS, 0]) & (value == numbers[:_RUNGS, 0])
        axes.plot(value[hit & seen], y[hit & seen], **key.dots(markersize=2))
        axes.plot(value[~hit & seen], y[~hit & seen], **_MISS.dots(markersize=3.5))
        for edge, ends, head in zip(window, (low, high), "<>", strict=True):
            cut = y[ends == edge]
            axes.plot([edge] * len(cut), cut, head, color=key.colour, markersize=2.5, **OVERHANGING)
        axes.axvline(truth, **TRUTH.stroke(linewidth=1))
        axes.set(xlim=window, ylim=(len(y) + 1, 0), xlabel=name)
        style.no_height(axes)
        if missing := int(np.isnan(low + value * 0).sum()):
            style.note(axes, f"{missing} with no interval")
        style.title(
            axes, f"{key.name}: {percent(coverage(study, method, label)[0])} hit", key.colour
        )

    panels = [
        Panel(partial(draw, m), f"Intervals of {label} by the {KEYS[m].name}, hit or miss.", 3.1)
        for m in methods
    ]
    caption = (
        f"Each rung is one experiment's {percent(study.level)} interval. The first "
        f"{min(_RUNGS, study.finished)} are drawn, and the titles count all {study.finished:,}."
    )
    return Chart(panels, [*(KEYS[method] for method in methods), _MISS, TRUTH], caption)


def distributions_chart(study: Replicates, labels: list[str]) -> Chart:
    def draw(label: str, axes: Axes) -> None:
        keys = estimators(study, label)
        values = {name: _centred(study, name, label)[0][:, 0] for name in keys}
        _, truth, axis = _centred(study, next(iter(keys)), label)
        window = marks.span_of([*marks.bulk(np.concatenate(list(values.values()))), truth], 0.01)
        # An edge at the truth keeps estimates that all fall short on their own side of it.
        width, lost = np.ptp(window) / (30 if study.finished > 300 else 16), []
        first, last = (np.array(window) - truth) / width
        edges = truth + width * np.arange(np.floor(first), np.ceil(last) + 1)
        for name, key in sorted(keys.items(), key=lambda item: item[0] != "posterior"):
            found, counts = np.unique(values[name][np.isfinite(values[name])], return_counts=True)
            # A value that comes up again and again, such as zero, is a spike and not a bin.
            weights, spike = counts / study.finished, counts > max(0.03 * study.finished, 2)
            for at, share in zip(found[spike], weights[spike], strict=True):
                axes.plot([at, at], [0, share], **key.joined(), markevery=[1])
            shares = np.histogram(found[~spike], edges, weights=weights[~spike])[0]
            if name == "posterior":
                axes.stairs(shares, edges, fill=True, color=key.colour, alpha=0.2)
            axes.stairs(shares, edges, **key.stroke(linewidth=1.3))
            if (outside := 1 - shares.sum() - weights[spike].sum()) > 0.01:
                lost.append(f"{key.name}: {percent(outside)}")
        if lost:
            style.note(axes, "\n".join(["out of view or missing", *lost]))
        axes.axvline(truth, **TRUTH.stroke(linewidth=1))
        axes.set(xlim=window, xlabel=axis, ylabel="share of experiments")

    keys = {key.name: key for label in labels for key in estimators(study, label).values()}
    panels = [Panel(partial(draw, k), f"Histograms of the estimates of {k}.", 3.1) for k in labels]
    caption = f"The histograms show where the estimates fell in {study.finished:,} experiments."
    return Chart(panels, [*keys.values(), TRUTH], caption)


def coverage_chart(study: Replicates, labels: list[str]) -> Chart:
    kinds = interval_kinds(study)

    def draw(axes: Axes) -> None:
        found = {name: [coverage(study, name, label) for label in labels] for name in kinds}
        least = min(share - 2 * error for row in found.values() for share, error in row)
        axes.set(xlim=(100 * max(min(least, study.level - 0.1), 0) - 2, 101), xlabel="coverage, %")
        style.rows(axes, labels)
        axes.axvline(100 * study.level, **REFERENCE.stroke(linewidth=1))
        for shift, name in zip(np.linspace(-0.27, 0.27, len(kinds)), kinds, strict=True):
            for row, (share, error) in enumerate(found[name]):
                ends = 100 * np.clip([share - 2 * error, share + 2 * error], 0, 1)
                marks.interval(axes, row + shift, Estimate(100 * share, error, *ends), kinds[name])

    keys = [*(key.named(key.name, line="-") for key in kinds.values()), REFERENCE.named("promised")]
    caption = "How often each interval held the truth, give or take two Monte Carlo errors."
    return Chart([Panel(draw, caption, 1 + 0.5 * len(labels))], keys, caption)


def ranks_chart(study: Replicates, labels: list[str]) -> Chart:
    labels = [k for k in labels if np.isfinite(study.ranks[:, study.labels.index(k)]).any()]
    tests = study.calibration(_RANK_BINS)

    def draw(label: str, axes: Axes) -> None:
        ranks = study.ranks[:, study.labels.index(label)]
        counts, edges = np.histogram(ranks[~np.isnan(ranks)], _RANK_BINS, (0, RANK_DRAWS + 1))
        low, high = stats.binom.interval(0.99, counts.sum(), 1 / _RANK_BINS)
        axes.axhspan(low, high, color=style.FAINT, alpha=0.7, linewidth=0)
        axes.stairs(counts, edges, **KEYS["posterior"].stroke())
        axes.set(xlabel=f"rank of the true {style.short(label, 20)}", ylabel="experiments")
        if study.design == "prior":
            verdict = "passes" if tests.loc[label, "passed"] else "fails"
            style.title(axes, f"{verdict}: p = {tests.loc[label, 'p_value']:.2g}")

    caption = (
        f"The truth's rank among {RANK_DRAWS} posterior draws. With truths drawn from the prior, "
        "a correct posterior keeps each bar within the grey band 99% of the time."
    )
    panels = [Panel(partial(draw, k), f"Calibration ranks of {k}.", 2.3) for k in labels]
    return Chart(panels, (), caption)


def errors_chart(record: Record, tables: Mapping[str, pd.DataFrame]) -> Chart:
    """Resampled errors of the MLE beside the Hessian's and the posterior's."""
    keys = [KEYS["mle"].named("Hessian"), *(style.other(k, n) for n, k in enumerate(tables))]
    keys.append(KEYS["posterior"])

    def draw(label: str, axes: Axes) -> None:
        found = [
            (record.mle[label].error, 0),
            *(table.loc[label, ["error", "error_error"]] for table in tables.values()),
            (record.posterior[label].error, 0),
        ]
        errors = [
            Estimate(size, noise, size - 2 * noise, size + 2 * noise) for size, noise in found
        ]
        axes.set_xlim(0, 1.1 * marks.span_of([0, *(e.high for e in errors)])[1])
        axes.set_xlabel(f"error of {style.short(label, 24)}")
        style.rows(axes, [key.name for key in keys])
        for row, (error, key) in enumerate(zip(errors, keys, strict=True)):
            axes.barh(row, np.nan_to_num(error.value, posinf=0), 0.6, color=key.colour, alpha=0.2)
            marks.interval(axes, row, error, key)
            if np.isnan(error.value):
                axes.text(0, row, " none", color=key.colour, size=style.SMALL, va="center")

    labels, height = list(next(iter(tables.values())).index[:12]), 0.8 + 0.3 * len(keys)
    return Chart([Panel(partial(draw, k), f"Errors of {k}.", height) for k in labels])
