"""Split a delimited text file or a workbook into rows of cells."""

import csv
import io
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from bayes_vs_mle.errors import InputError
from bayes_vs_mle.tables.numbers import is_number

MAX_ROWS = 5_000_000
MAX_BYTES = 500_000_000
# The separator and the header are recognised from this many rows at the top.
PREVIEW_ROWS = 200

Row = tuple[Any, ...]


@dataclass(frozen=True)
class Sheet:
    """Rows as a spreadsheet would number them, empty ones included."""

    name: str
    rows: list[Row]
    separator: str | None = None


def read_sheets(path: Path) -> list[Sheet]:
    """Return a workbook's visible sheets, or a text file as one sheet."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path.name}: {suffix} files cannot be read; save it as .xlsx or .csv")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path.name} is larger than the limit of {MAX_BYTES // 10**6} MB")
        if suffix in (".xlsx", ".xlsm"):
            return _workbook(path)
        return [_delimited(path.name, path.read_text(encoding="utf-8-sig"))]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text; save it as CSV UTF-8 or .xlsx") from None


def check_length(name: str, rows: int) -> None:
    """Refuse a table beyond the size limit."""
    if rows > MAX_ROWS:
        raise InputError(f"{name} has more than the limit of {MAX_ROWS:,} rows")


def _workbook(path: Path) -> list[Sheet]:
    from bayes_vs_mle.tables.workbook import visible_sheets  # openpyxl is slow to import.

    try:
        with path.open("rb") as file:
            sheets = list(visible_sheets(file))
    except (BadZipFile, EOFError, LookupError, SyntaxError, ValueError, zlib.error):
        raise InputError(f"{path.name} is damaged, or is not an .xlsx workbook") from None
    return [Sheet(f"{path.name}, sheet {title!r}", rows) for title, rows in sheets]


def _delimited(name: str, text: str) -> Sheet:
    check_length(name, text.count("\n") - 1)
    if declared := re.match(r"sep=(.)$", text, re.MULTILINE):
        separator, text = declared[1], text[declared.end() :]
    else:
        separator = _separator(text)
    # This is how pandas and others write a missing value in a single column. It is no empty row.
    if (missing := text.find('\n""\n')) >= 0:
        row = text.count("\n", 0, missing) + 2
        raise InputError(f"{name}, row {row}: the cell is empty; fill it in or delete the row")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    try:
        rows.extend(map(tuple, reader))
    except csv.Error as error:
        raise InputError(f"{name}, row {len(rows) + 1}: check the quotes ({error})") from None
    return Sheet(name, rows, separator)


def _separator(text: str) -> str:
    """The separator that splits most rows alike; a tab, splitting nothing, for one column."""
    lines = list(islice(filter(str.strip, text[:1_000_000].split("\n")), PREVIEW_ROWS))
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]

    def rows_split_alike(separator: str) -> int:
        counts = Counter(line.count(separator) for line in unquoted if separator in line)
        return max(counts.values(), default=0)

    # On a tie the comma loses, since it may be a decimal mark.
    separator = max("\t;,", key=rows_split_alike)
    return "\t" if separator == "," and _is_one_column(lines) else separator


def _is_one_column(lines: list[str]) -> bool:
    """Whether a single heading stands over single numbers, so that commas do not separate."""
    last_text = max((i for i, line in enumerate(lines) if not is_number(line)), default=None)
    if last_text is None or "," in lines[last_text]:
        return False
    return last_text < len(lines) - 1 and not any(map(is_number, lines[:last_text]))
