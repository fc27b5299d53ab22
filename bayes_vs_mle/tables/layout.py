"""Tell a sheet's header and data from its titles, empty rows and totals."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress, count

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.tables.files import PREVIEW_ROWS, Row, Sheet
from bayes_vs_mle.tables.numbers import is_number

_SUMMARY = re.compile(r"\s*(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|mean|average)\b\W*", re.I)
_NO_VALUE = re.compile(r"\d|^\W|^(?:n/?a|nan|inf|null|none|missing|unknown)\b", re.I)
# A formula, a spreadsheet's error or a program's word for a missing number.
_FAILED_NUMBER = re.compile(r"=(?!=).*|#[A-Z/0]+[!?]|#N/?[AV]|Err:\d+|NA|(?i:n/a|nan|[-+]?inf)")


@dataclass(frozen=True)
class Layout:
    """The data rows and their numbers in the file. `header` is None if the file has none."""

    header: list[str] | None
    rows: list[Row]
    row_numbers: list[int]


def header_key(header: object) -> str:
    """A header without the case, spaces and punctuation that people vary."""
    return re.sub(r"[\s_#.\-]+", "", str(header).casefold())


def is_empty(row: Row) -> bool:
    """Whether no cell of `row` holds anything."""
    return not (row and str(row[0]).strip()) and not _filled(row)


def find_layout(sheet: Sheet, wanted: Collection[str]) -> Layout:
    """Locate the table in `sheet`; `wanted` holds the keys of the headers being looked for."""
    used = [not is_empty(row) for row in sheet.rows]
    numbers, rows = list(compress(count(1), used)), list(compress(sheet.rows, used))
    top = rows[:PREVIEW_ROWS]
    position = _header_position(top, numbers, wanted)
    if position is None:
        header = None
        start = next((i for i, row in enumerate(top) if not _is_title(row)), len(rows))
    else:
        header = [str(cell).strip() for cell in rows[position]]
        start = position + 1
    if start == len(rows):
        raise InputError(f"{sheet.name} has no rows of data")
    width = _extent(rows[start if position is None else position])
    layout = Layout(header and header[:width], rows[start:], numbers[start:])
    for index, row in enumerate(layout.rows):
        if len(row) != width:
            layout.rows[index] = _fit(row, width, sheet, layout.row_numbers[index])
    _refuse_summaries(sheet.name, layout)
    if header is None:
        _refuse_numbered_header(sheet.name, layout)
    return layout


def _filled(row: Row) -> list[object]:
    return [cell for cell in row if str(cell).strip()]


def _extent(row: Row) -> int:
    return max(index for index, cell in enumerate(row, 1) if str(cell).strip())


def _is_title(row: Row) -> bool:
    cells = _filled(row)
    return len(cells) == 1 and bool(_words(cells, ()))


def _words(cells: list[object], wanted: Collection[str]) -> list[object]:
    """The cells that could be headings. Failed numbers alone make no header: their row is data."""
    words = [cell for cell in cells if not is_number(cell)]
    failed = (
        _FAILED_NUMBER.fullmatch(str(w).strip()) and header_key(w) not in wanted for w in words
    )
    return [] if all(failed) else words


def _header_position(rows: list[Row], numbers: list[int], wanted: Collection[str]) -> int | None:
    """The row above the data that names most wanted columns, else the first full row of text."""
    widths = Counter(len(_filled(row)) for row in rows if any(map(is_number, row)))
    width = max(widths, key=lambda w: (widths[w], w), default=1)
    scores = {}
    among_data = False
    for position, row in enumerate(rows):
        cells = _filled(row)
        words = _words(cells, wanted)
        if not words and len(cells) >= width:
            break
        named = sum(header_key(word) in wanted for word in words)
        # An index column has no header, so one short of the data's width is still full.
        full = len(cells) >= max(width - 1, min(width, 2)) or (named > 0 and not row[0])
        if full and (len(words) == len(cells) or (named and not among_data)):
            # An empty row sets a header apart from a title of the same width.
            set_apart = numbers[position] > position + 1 and not _NO_VALUE.search(str(cells[0]))
            scores[position] = (named, len(cells), set_apart)
        among_data = among_data or (len(cells) >= width and len(words) < len(cells))
    return max(scores, key=scores.__getitem__, default=None)


def _fit(row: Row, width: int, sheet: Sheet, number: int) -> Row:
    # A short line of text may have lost any of its cells; a workbook's cells keep their places.
    short = len(row) < width and sheet.separator is not None
    if short or _extent(row) > width:
        found = len(row) if short else _extent(row)
        hint = "; are commas also used inside numbers?" * (sheet.separator == "," and not short)
        raise InputError(
            f"{sheet.name}, row {number}: {found} cell(s) in a table of {width} column(s){hint}"
        )
    return (row + ("",) * width)[:width]


def _refuse_summaries(name: str, layout: Layout) -> None:
    """A total's label may sit in a column that is never read, and it would pass as data."""
    last = len(layout.rows) - 1
    labels = [(index, row[0]) for index, row in enumerate(layout.rows) if str(row[0])[:1] > "9"]
    for index, label in [*labels, *((last, cell) for cell in layout.rows[last])]:
        if _SUMMARY.fullmatch(str(label)):
            raise InputError(
                f"{name}, row {layout.row_numbers[index]}: {label!r} marks a summary, not an "
                "observation; delete the row or change its label"
            )


def _refuse_numbered_header(name: str, layout: Layout) -> None:
    """pandas heads unnamed columns 0, 1, 2 and so on, which would pass as a first observation."""
    first, *rest = ([str(cell).strip() for cell in row] for row in layout.rows[:PREVIEW_ROWS])
    counts_follow = all(cell.isdigit() for row in rest for cell in row)
    if first == list(map(str, range(len(first)))) and (len(first) > 2 or not counts_follow):
        raise InputError(
            f"{name}, row {layout.row_numbers[0]}: {', '.join(first[:3])} could be a header or "
            "data; start the table with a header made of words"
        )
