"""What the command adds to a comparison's page and saved file."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from bayes_vs_mle.cli.options import Solving, Source
from bayes_vs_mle.cli.targets import model_file
from bayes_vs_mle.comparison import Comparison
from bayes_vs_mle.results.estimate import METHODS
from bayes_vs_mle.results.fit import Later
from bayes_vs_mle.results.lesson import Exhibit, Trace, Traces
from bayes_vs_mle.results.replicates import Series

_MOST_FIGURES = 3


def command_line(subcommand: str, source: Source, solving: Solving, **own: object) -> str:
    """The command with the options that shape its result, and files by their names alone."""
    file = model_file(source.target)
    target = ":".join(filter(None, [file[0].name, file[1]])) if file else source.target
    words = ["bayes-vs-mle", subcommand, target]
    for name, given in {**vars(source), **vars(solving), **own}.items():
        is_default = given == getattr(Solving, name, None) and name != "seed"
        if name != "target" and not is_default:
            for each in given if isinstance(given, list | tuple) else [given]:
                text = each.name if isinstance(each, PurePath) else str(each)
                words += [f"--{name}"] if each is True else [f"--{name}", text]
    return shlex.join(words)


def series_exhibits(series: Series) -> list[Exhibit]:
    """Error against the sample size, or coverage against the true value."""
    labels = series.studies[0].labels
    shown = [series.axis] if series.axis in labels else labels[:_MOST_FIGURES]
    if series.axis == "size":
        return [Exhibit(f"Error of {at} against sample size", "", at, series) for at in shown]
    table, truths, exhibits = series.table().sort_index(), np.sort(series.values), []
    for label in shown:
        rows = {method: table.xs((method, label), level=["method", "label"]) for method in METHODS}
        lines = [Trace("", truths, rows[m]["coverage"].to_numpy(), m) for m in METHODS]
        lines.append(Trace("MLE, Wald", truths, rows["mle"]["wald_coverage"].to_numpy()))
        lines.append(Trace("nominal", truths, 0 * truths + series.studies[0].level, marked=False))
        traces = Traces(f"true {series.axis}", "coverage", tuple(lines))
        exhibits.append(Exhibit(f"Coverage of {label} against the true value", "", label, traces))
    return exhibits


def annotated(comparison: Comparison, command: str, exhibits: Sequence[Exhibit]) -> Comparison:
    """`comparison` with the command that made it, and more figures ahead of its lesson's."""
    record = comparison.record
    lesson = Later(
        lambda: replace(record.lesson.value, exhibits=(*exhibits, *record.lesson.value.exhibits))
    )
    return Comparison(
        replace(record, lesson=lesson, origin=replace(record.origin, command=command))
    )
