"""Gather a result's charts and sentences, and fill in a page's template."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup

from bayes_vs_mle.report import tables, verdict, wording
from bayes_vs_mle.report.figures import checks, forest, marginals, studies, sweeps
from bayes_vs_mle.report.figures.chart import Chart, Panel
from bayes_vs_mle.report.figures.data import data_chart
from bayes_vs_mle.report.figures.exhibits import exhibit_chart
from bayes_vs_mle.report.figures.kinds import MOST_PANELS, default_surface
from bayes_vs_mle.report.figures.style import KEYS
from bayes_vs_mle.report.files import write_atomically
from bayes_vs_mle.report.side_by_side import estimate_cells, reasons
from bayes_vs_mle.results.digits import MISSING, number, resolution
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.results.replicates import Replicates
from bayes_vs_mle.runtime import shared_out, workers_for

_MOST_UNFOLDED = 14  # quantities in a table
_FEW = 3


@dataclass(frozen=True)
class _Slider:
    name: str
    settings: list[str]
    frames: list[Chart]
    start: int


def write_page(path: str | PathLike[str], text: str) -> Path:
    return write_atomically(path, text)


def render(template: str, **values: Any) -> str:
    """A first pass only lists the panels, so that all cores can draw them."""
    page, wanted = _environment().get_template(template), []
    page.render(values, source=lambda *request: wanted.append(request))
    workers = workers_for(0.1 * len(wanted))
    images = iter(list(shared_out(lambda request: image_source(*request), wanted, workers)))
    return page.render(values, source=lambda *_: next(images))


def comparison_page(record: Record, study: Replicates | None = None) -> str:
    leading, curves, why = verdict.leading_labels(record), record.curves.value, record.why.value
    sensitive = sorted(why.sensitivity.items(), key=lambda item: -item[1].prior)
    return render(
        "comparison.html",
        record=record,
        texts=record.texts,
        level=wording.percent(record.level),
        verdict=verdict.verdict(record),
        agree=verdict.all_agree(record),
        focus=leading[0] if leading else None,
        cards=_cards(record, leading[0]) if leading else {},
        data=data_chart(record),
        # The equations are MathML that this package wrote, with the user's names escaped.
        equations=[Markup(equation) for equation in record.equations.value],
        table=tables.html_table(record),
        long_table=len(record.posterior.estimates) > _MOST_UNFOLDED,
        findings=tables.html_findings(record),
        answers=_answers(record, leading),
        ingredients=marginals.ingredients_chart(record, [curves[k] for k in leading[:_FEW]]),
        surface=default_surface(record),
        steps=forest.steps_chart(record),
        reasons=[item.text for item in reasons(why)],
        promises=why.promises,
        slider=_slider(record, leading),
        exhibits=[(each, exhibit_chart(each)) for each in record.lesson.value.exhibits],
        study=study and _study(study, leading),
        diagnostics=checks.diagnostics_chart(record),
        sensitivity=sensitive[: 2 * MOST_PANELS],
        predictive=checks.predictive_chart(record),
    )


def study_page(study: Replicates) -> str:
    return render("study.html", study=_study(study, []), seed=study.seed)


def _answers(record: Record, leading: list[str]) -> list[Chart]:
    """The marginals and any forest plot; first, the one that holds the leading label's story."""
    curves = record.curves.value
    in_forest = {label for variable in forest.arrays(record) for label in variable.labels}
    rows = forest.forest_chart(record) if in_forest else Chart()
    if in_forest.intersection(leading[:1]):
        return [rows, marginals.answers_chart(record, [curves[k] for k in leading[:_FEW]])]
    shown = [label for label in leading if label not in in_forest][:MOST_PANELS]
    return [marginals.answers_chart(record, [curves[k] for k in curves if k in shown]), rows]


def _cards(record: Record, label: str) -> Mapping[str, tuple[str, str]]:
    """Each method's estimate of `label` and its interval, as text."""
    finest, cards = resolution(fit[label] for fit in record.fits.values()), {}
    for method, fit in record.fits.items():
        value, _, interval, _ = estimate_cells(
            fit[label], finest, record.is_integer(label), noise=fit.noise(label)
        )
        limits = wording.typeset(interval.strip("[]").replace(", ", " to "))
        cards[str(method)] = (
            "none" if value == MISSING else wording.typeset(value),
            "no interval" if interval == MISSING else limits,
        )
    return cards


def _slider(record: Record, leading: list[str]) -> _Slider | None:
    lesson = record.lesson.value
    if (sweep := lesson.slider) is None:
        return None
    label = next((k for k in leading if all(k in step.curves for step in sweep.steps)), None)
    if label is None:
        return None
    values = [step.value for step in sweep.steps]
    return _Slider(
        sweep.name,
        [wording.setting(sweep.name, value) for value in values],
        sweeps.frames(sweep, label, record.is_integer(label)),
        values.index(lesson.current) if lesson.current in values else 0,
    )


def _study(study: Replicates, leading: list[str]) -> dict[str, Any]:
    labels = [label for label in dict.fromkeys([*leading, *study.labels]) if label in study.labels]
    charts = [
        studies.ladder_chart(study, labels[0]),
        studies.distributions_chart(study, labels[:_FEW]),
        studies.coverage_chart(study, labels[:MOST_PANELS]),
        studies.ranks_chart(study, labels[:MOST_PANELS] if study.design == "prior" else []),
    ]
    return {
        "verdict": [*verdict.study_verdict(study), verdict.accuracy(study, labels[0])],
        "table": tables.html_study_table(study),
        "long_table": len(labels) > _MOST_UNFOLDED,
        "charts": charts,
    }


def image_source(panel: Panel, width: float) -> Markup:
    """A panel as an image's address. Percent-encoding only what must be is smaller than base64."""
    return Markup("data:image/svg+xml," + quote(panel.svg(width), safe=" =:/;,()+'"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("bayes_vs_mle.report"),
        autoescape=select_autoescape(["html"]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {
        "KEYS": KEYS,
        "POINT_NAMES": wording.POINT_NAMES,
    }
    environment.filters["number"] = number
    return environment
