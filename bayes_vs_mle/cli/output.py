"""Where a subcommand's results go."""

import io
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path

from bayes_vs_mle.cli.messages import in_command_terms
from bayes_vs_mle.errors import InputError
from bayes_vs_mle.report.exports import FORMATS
from bayes_vs_mle.report.files import check_destination
from bayes_vs_mle.report.plain_text import as_text
from bayes_vs_mle.report.printout import Printout, Section
from bayes_vs_mle.results.streams import for_stdout

# Not what a slip of the fingers should be able to replace with a page.
_SOURCE_SUFFIXES = (".py", ".csv", ".tsv", ".xlsx", ".xlsm")


def check_paths(written: Mapping[str, Path | None], read: Iterable[Path | None]) -> None:
    """Refuse, before the long work, a file that cannot be written or that must not be."""
    sources = [path.expanduser() for path in read if path and path.expanduser().exists()]
    claimed: dict[Path, str] = {}
    for option, path in written.items():
        if path is None:
            continue
        target = check_destination(path)
        if target.exists() and (
            any(map(target.samefile, sources)) or target.suffix.lower() in _SOURCE_SUFFIXES
        ):
            raise InputError(f"{option} would overwrite the input {path}; choose another name")
        if (other := claimed.setdefault(target, option)) != option:
            raise InputError(f"{other} and {option} both name {path}; give each its own file")


@contextmanager
def quiet_stdout() -> Iterator[None]:
    """Whatever a user's file or a library prints goes to standard error, not among the results."""
    with redirect_stdout(sys.stderr):
        yield


def print_sections(sections: Sequence[Section]) -> None:
    print(as_text(for_stdout(sections), min(shutil.get_terminal_size().columns, 100)))


def print_result(
    format: str, main: Printout, extras: Mapping[str, Printout | list[Printout]] | None = None
) -> None:
    """`extras` follow the main result; in JSON each goes under its key."""
    extras = extras or {}
    parts = [main]
    for each in extras.values():
        parts += each if isinstance(each, list) else [each]
    sections = [_reworded(section) for part in parts for section in part.sections]
    if format == "table":
        print_sections(sections)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        # These formats are for other programs, and are UTF-8 as in the files of `export`.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    print(FORMATS[format](Printout(sections, main.frame, {**main.facts, **extras})))
    if format == "csv":
        # A CSV file holds one table, so the rest goes beside it.
        rest = [s for s in sections[1 : len(main.sections)] if s.grid or s.title == "Findings"]
        if rest := rest + sections[len(main.sections) :]:
            print(as_text(rest), file=sys.stderr)


def _reworded(section: Section) -> Section:
    items = [replace(item, text=in_command_terms(item.text)) for item in section.items]
    return replace(section, items=items)
