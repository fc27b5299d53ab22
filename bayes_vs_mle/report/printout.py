"""What a result says, before it is set as text, HTML, Markdown or LaTeX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

METHOD_NAMES = {"mle": "MLE", "map": "MAP", "posterior": "Posterior"}


@dataclass(frozen=True)
class Row:
    """Neighbouring rows with one `label` form a group. `method` picks the row's colour."""

    label: str
    name: str
    cells: Sequence[str]
    method: str = ""
    exact: bool = False


@dataclass(frozen=True)
class Grid:
    """`headers` name the rows' cells. `words` are set flush left; `spare` may yield to width."""

    headers: Sequence[str]
    rows: Sequence[Row]
    words: Sequence[str] = ()
    spare: Sequence[str] = ()
    corner: tuple[str, str] = ("quantity", "method")

    def groups(self) -> list[list[Row]]:
        groups: dict[str, list[Row]] = {}
        for row in self.rows:
            groups.setdefault(row.label, []).append(row)
        return list(groups.values())

    def lines(self) -> list[list[str]]:
        """The heading and every row as cells, with each label on its group's first row only."""
        body = [
            [row.label if row is group[0] else "", row.name, *row.cells]
            for group in self.groups()
            for row in group
        ]
        return [[*self.corner, *self.headers], *body]

    def flush_left(self) -> list[bool]:
        """For each column of `lines`, whether it holds words."""
        return [True, True, *(header in self.words for header in self.headers)]


@dataclass(frozen=True)
class Item:
    """A paragraph, which may open with a few words in bold."""

    text: str
    lead: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    grid: Grid | None = None
    items: Sequence[Item] = ()


@dataclass(frozen=True, eq=False)
class Printout:
    """`sections` are for people; `frame` and `facts` hold the unrounded numbers for programs."""

    sections: Sequence[Section]
    frame: pd.DataFrame
    facts: Mapping[str, Any] = field(default_factory=dict)


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"
