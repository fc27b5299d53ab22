"""The figures that Python users ask for by name."""

from collections.abc import Callable, Mapping, Sequence

from matplotlib.figure import Figure

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.report.figures import checks, forest, marginals, series, studies, surface, sweeps
from bayes_vs_mle.report.figures.chart import Chart
from bayes_vs_mle.report.figures.data import data_chart
from bayes_vs_mle.report.figures.exhibits import exhibit_chart
from bayes_vs_mle.results.details import Contours, Curves
from bayes_vs_mle.results.pairs import telling_pair
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.results.replicates import Replicates, Series
from bayes_vs_mle.results.sweep import Sweep

type Labels = str | Sequence[str] | None

MOST_PANELS = 6


def comparison_figure(
    record: Record,
    kind: str,
    labels: Labels,
    curves: Callable[[str], Curves],
    contours: Callable[[str, str], Contours | None],
) -> Figure:
    """`curves` and `contours` supply those that the record does not hold."""
    chosen = _chosen(labels, list(record.posterior.estimates))

    def panels(most: int | None = None) -> list[Curves]:
        held = record.curves.value
        return [held.get(label) or curves(label) for label in chosen or list(held)[:most]]

    def pair() -> Chart:
        if not chosen:
            return default_surface(record)
        if len(chosen) != 2:
            raise InputError(f"a surface needs two labels; got {len(chosen)}")
        return surface.surface_chart(record, (chosen[0], chosen[1]), contours(*chosen))

    def rows() -> Chart:
        if not chosen:
            return forest.forest_chart(record)
        return Chart([forest.forest(record.fits, chosen)], forest.METHOD_KEYS)

    kinds: dict[str, Callable[[], Chart]] = {
        "marginals": lambda: marginals.answers_chart(record, panels()),
        "data": lambda: data_chart(record),
        "prior": lambda: marginals.ingredients_chart(record, panels()),
        "surface": pair,
        "corner": lambda: surface.corner_chart(record, panels(4), contours),
        "why": lambda: forest.steps_chart(record),
        "forest": rows,
        "diagnostics": lambda: checks.diagnostics_chart(record, chosen),
        "predictive": lambda: checks.predictive_chart(record),
    }
    return _figure(kinds, kind)


def default_surface(record: Record) -> Chart:
    contours = record.contours.value
    pair = (
        contours.labels if contours else telling_pair(list(record.curves.value), record.posterior)
    )
    return surface.surface_chart(record, pair, contours) if pair else Chart()


def lesson_figures(record: Record) -> dict[str, Figure]:
    return {each.title: exhibit_chart(each).figure() for each in record.lesson.value.exhibits}


def study_figure(study: Replicates, kind: str, labels: Labels) -> Figure:
    chosen = _chosen(labels, study.labels) or list(study.labels[:MOST_PANELS])
    kinds: dict[str, Callable[[], Chart]] = {
        "ladder": lambda: studies.ladder_chart(study, chosen[0]),
        "distributions": lambda: studies.distributions_chart(study, chosen),
        "coverage": lambda: studies.coverage_chart(study, chosen),
        "ranks": lambda: studies.ranks_chart(study, chosen),
    }
    return _figure(kinds, kind)


def series_figure(found: Series, labels: Labels) -> Figure:
    lasting = [k for k in found.studies[0].labels if all(k in s.labels for s in found.studies)]
    chosen = _chosen(labels, lasting)
    if found.axis == "size":
        return series.error_curve_chart(found, chosen or lasting[:MOST_PANELS]).figure()
    own = [found.axis] if found.axis in lasting else lasting[:MOST_PANELS]
    return series.coverage_curve_chart(found, chosen or own).figure()


def sweep_figure(sweep: Sweep, labels: Labels) -> Figure:
    return sweeps.paths_chart(sweep, _chosen(labels, sweep.labels)).figure()


def _chosen(labels: Labels, known: Sequence[str]) -> list[str]:
    """The labels asked for; an array's name stands for all its entries."""
    chosen = []
    for name in [labels] if isinstance(labels, str) else labels or ():
        found = [label for label in known if label == name or label.startswith(f"{name}[")]
        if not found:
            raise InputError(f"there is no {name!r} to plot; choose from {', '.join(known[:20])}")
        chosen += found
    return chosen


def _figure(kinds: Mapping[str, Callable[[], Chart]], kind: str) -> Figure:
    if kind not in kinds:
        raise InputError(f"kind must be one of {', '.join(kinds)}; got {kind!r}")
    if not (chart := kinds[kind]()):
        raise InputError(f"this result holds nothing for a figure of kind {kind!r}")
    return chart.figure()
