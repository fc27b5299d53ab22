"""A printout in each of its formats, and the methods that offer them on a result."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from math import isinf, isnan
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.report.files import write_atomically
from bayes_vs_mle.report.latex import as_latex
from bayes_vs_mle.report.markup import as_markdown
from bayes_vs_mle.report.plain_text import as_text
from bayes_vs_mle.report.printout import Printout
from bayes_vs_mle.report.tables import as_html
from bayes_vs_mle.results.streams import for_stdout

_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(printout: Printout) -> str:
    table = printout.frame.reset_index(allow_duplicates=True)
    return table.map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\n")[:-1]


def as_json(printout: Printout) -> str:
    """Strict JSON: NaN is null, and the infinities are the strings "Infinity" and "-Infinity"."""
    content = _plain({**printout.facts, "table": printout.frame})
    return json.dumps(content, indent=2, allow_nan=False)


FORMATS: Mapping[str, Callable[[Printout], str]] = {
    "table": lambda printout: as_text(printout.sections),
    "csv": as_csv,
    "json": as_json,
    "markdown": lambda printout: as_markdown(printout.sections),
    "latex": lambda printout: as_latex(printout.sections),
}


class Printable(ABC):
    """Gives a result its printed forms, all from its `printout`."""

    @abstractmethod
    def printout(self) -> Printout:
        """What the result says, in no particular format."""

    def export(self, format: str, path: str | PathLike[str] | None = None) -> str:
        """The table as "csv", "json", "markdown", "latex" or "table"; also written to `path`."""
        if format not in FORMATS:
            raise InputError(f"format must be one of {', '.join(FORMATS)}; got {format!r}")
        text = FORMATS[format](self.printout()) + "\n"
        if path is not None:
            write_atomically(path, text)
        return text

    def __repr__(self) -> str:
        return as_text(for_stdout(self.printout().sections))

    def _repr_html_(self) -> str:
        return str(as_html(self.printout().sections))


def _inert(cell: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe precedes it."""
    if not isinstance(cell, str):
        return cell
    # A bare carriage return would start a new row, and that row could be a formula.
    text = cell.replace("\r", " ")
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _plain(value: Any) -> Any:
    if isinstance(value, Printout):
        return _plain({**value.facts, "table": value.frame})
    if isinstance(value, pd.DataFrame):
        return _plain(value.reset_index(allow_duplicates=True).to_dict("records"))
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, np.generic):
        return _plain(value.item())
    if isinstance(value, float) and (isnan(value) or isinf(value)):
        return None if isnan(value) else json.dumps(value)
    return value
