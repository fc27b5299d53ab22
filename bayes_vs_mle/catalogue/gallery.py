"""Write every catalogue problem's report, and an index ordered as a course."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import joblib

from bayes_vs_mle.catalogue.problem import CHAPTERS
from bayes_vs_mle.comparison import compare
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.models import get_problem, list_problems
from bayes_vs_mle.report.figures.marginals import ANSWER_KEYS, answers_chart
from bayes_vs_mle.report.files import check_destination
from bayes_vs_mle.report.page import image_source, render, write_page
from bayes_vs_mle.report.progress import progress_bar
from bayes_vs_mle.report.verdict import leading_labels
from bayes_vs_mle.results.lesson import Texts
from bayes_vs_mle.runtime import shared_out


@dataclass(frozen=True)
class _Entry:
    name: str
    texts: Texts
    picture: str
    alt: str


def build_gallery(
    out: str | PathLike[str], names: Sequence[str] | None = None, progress: bool | None = None
) -> Path:
    """Fill the folder `out` with the reports of `names`, by default all; return its index page."""
    wanted = {get_problem(name).name for name in names or list_problems()}
    course, folder = [name for name in list_problems() if name in wanted], Path(out).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {out}: {error.strerror}") from error
    check_destination(folder / "index.html")
    written = {}
    with progress_bar(progress, "Writing the gallery", len(course)) as update:
        write = partial(_write, folder=folder.resolve())
        # The end of the course takes longest, so it starts first.
        for entry in shared_out(write, course[::-1], joblib.cpu_count(), ordered=False):
            written[entry.name] = entry
            update(len(written))
    chapters = {
        chapter: entries
        for chapter in CHAPTERS
        if (entries := [written[n] for n in course if written[n].texts.chapter == chapter])
    }
    values = {"chapters": chapters, "count": len(course), "keys": ANSWER_KEYS}
    write_page(folder / "README.md", render("index.md", **values))
    return write_page(folder / "index.html", render("index.html", **values))


def _write(name: str, folder: Path) -> _Entry:
    result = compare(get_problem(name), progress=False)
    result.report(folder / f"{name}.html", progress=False)
    record = result.record
    chart = answers_chart(record, [record.curves.value[leading_labels(record)[0]]])
    panel = chart.panels[0]
    assert panel is not None
    return _Entry(name, record.texts, image_source(panel, 3.0), panel.alt)
