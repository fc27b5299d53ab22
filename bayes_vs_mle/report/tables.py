"""Tables and findings as HTML, for the page and for notebooks."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from bayes_vs_mle.report.findings import finding_items
from bayes_vs_mle.report.printout import Section
from bayes_vs_mle.report.side_by_side import frame, table_section
from bayes_vs_mle.report.study_tables import study_printout
from bayes_vs_mle.results.record import Record
from bayes_vs_mle.results.replicates import Replicates

__all__ = ["as_html", "frame", "html_findings", "html_study_table", "html_table"]


def as_html(sections: Sequence[Section]) -> Markup:
    return _macros().sections(sections)


def html_table(record: Record) -> Markup:
    """The three answers side by side, with notes on the sampling."""
    return as_html([table_section(record)])


def html_findings(record: Record) -> Markup:
    """The findings as a list; empty if there are none."""
    return _macros().bullets(finding_items(record.findings)).strip()


def html_study_table(replicates: Replicates) -> Markup:
    """A repeated experiment's table, with its calibration and findings."""
    return as_html(study_printout(replicates).sections)


@cache
def _macros() -> Any:
    loader = PackageLoader("bayes_vs_mle.report")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template("printout.html").module
