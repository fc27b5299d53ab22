"""What the command adds to a comparison's page and saved file."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from bayes_vs_mle.cli.options import Solving, Source
from bayes_vs_mle.cli.targets import model_file
from bayes_vs_mle.comparison import Comparison
from bayes_vs_mle.results.fit import Later
from bayes_vs_mle.results.lesson import Exhibit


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


def annotated(comparison: Comparison, command: str, exhibits: Sequence[Exhibit]) -> Comparison:
    """`comparison` with the command that made it, and more figures ahead of its lesson's."""
    record = comparison.record
    lesson = Later(
        lambda: replace(record.lesson.value, exhibits=(*exhibits, *record.lesson.value.exhibits))
    )
    return Comparison(
        replace(record, lesson=lesson, origin=replace(record.origin, command=command))
    )
