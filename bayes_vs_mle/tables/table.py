"""A table whose columns are read as numbers only when they are asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import itemgetter
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.tables.files import PREVIEW_ROWS, Sheet, check_length, read_sheets
from bayes_vs_mle.tables.layout import find_layout, header_key, is_empty
from bayes_vs_mle.tables.numbers import MARKS, evident_mark, is_number, run_together, to_numbers

type TableLike = pd.DataFrame | str | PathLike[str]


@dataclass(frozen=True)
class Table:
    """Cells by column. A file without a header has the headers "1", "2" and so on."""

    name: str
    headers: list[str]
    columns: Sequence[Any]
    row_names: Sequence[Any]
    marks: Sequence[str] = MARKS
    mark_elsewhere: str | None = None
    separator: str | None = None

    def find(self, header: object) -> int | None:
        """The position of a column: by its exact header, else ignoring case and spacing."""
        exact = [i for i, own in enumerate(self.headers) if own == str(header)]
        found = exact or [
            i for i, own in enumerate(self.headers) if header_key(own) == header_key(header)
        ]
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named {header!r}; rename one")
        return found[0] if found else None

    def place(self, column: int, row: int) -> str:
        """Where a cell is, in the terms of the user's own file or DataFrame."""
        return f"{self.name}, row {self.row_names[row]}, column {self.headers[column]!r}"

    def numbers(self, column: int) -> np.ndarray:
        """One column as floats, or an error that names the first cell at fault."""
        cells = self.columns[column]
        if isinstance(cells, np.ndarray):
            return cells
        likely = self.mark_elsewhere
        # Semicolons are the sign of a locale in which 1.234 may be a thousand and more.
        if likely is None and self.separator != ";" and "," not in run_together(cells):
            likely = "."
        values = to_numbers(cells, partial(self.place, column), self.marks, likely)
        if self._ends_in_total(values):
            raise InputError(
                f"{self.place(column, -1)}: this is the total of the rows above; delete the row"
            )
        return values

    def _ends_in_total(self, values: np.ndarray) -> bool:
        """Whether the last value sums the others, in a row that breaks the table's pattern."""
        if len(values) < 4 or not np.isclose(values[-1], values[:-1].sum(), rtol=1e-9, atol=0):
            return False

        def kind(cell: object) -> tuple[bool, bool]:
            return is_number(cell), bool(str(cell).strip())

        return values[-1] != 0 and any(
            kind(cells[-1]) not in map(kind, cells[-PREVIEW_ROWS:-1]) for cells in self.columns
        )


def read_table(
    source: TableLike, wanted: Collection[str] = (), decimal: str | None = None
) -> Table:
    """Open a DataFrame or a file. `wanted` names headers that help to find the header row."""
    if decimal not in (None, *MARKS):
        raise InputError(f"decimal must be '.' or ','; got {decimal!r}")
    marks = MARKS if decimal is None else (decimal,)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, marks)
    if not isinstance(source, str | PathLike):
        raise InputError(f"data must be a DataFrame or a file's path; got {type(source).__name__}")
    path = Path(source).expanduser()
    keys = {header_key(name) for name in wanted}
    sheet = _choose_sheet(path.name, read_sheets(path), keys)
    layout = find_layout(sheet, keys)
    width = len(layout.rows[0])
    return Table(
        sheet.name,
        layout.header or [str(number + 1) for number in range(width)],
        [list(map(itemgetter(index), layout.rows)) for index in range(width)],
        layout.row_numbers,
        marks,
        evident_mark(chain.from_iterable(layout.rows[:PREVIEW_ROWS])),
        sheet.separator,
    )


def _from_frame(frame: pd.DataFrame, marks: Sequence[str]) -> Table:
    name = "the DataFrame"
    check_length(name, len(frame))
    if frame.empty:
        raise InputError(f"{name} has no rows of data")
    columns = [
        column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "biuf" else column.tolist()
        for _, column in frame.items()
    ]
    return Table(name, [str(header) for header in frame.columns], columns, frame.index, marks)


def _choose_sheet(name: str, sheets: list[Sheet], wanted: Collection[str]) -> Sheet:
    used = [sheet for sheet in sheets if not all(map(is_empty, sheet.rows))]
    if not used:
        raise InputError(f"{name} is empty")
    matching = [
        sheet
        for sheet in used
        if any(header_key(cell) in wanted for row in sheet.rows[:PREVIEW_ROWS] for cell in row)
    ]
    candidates = matching or used
    if len(candidates) > 1:
        raise InputError(
            f"{name} has {len(candidates)} sheets that could hold the data; save one on its own"
        )
    return candidates[0]
