"""A workbook's cells, in which a formula that was never calculated stays a formula."""

import re
from collections.abc import Container, Iterator
from io import BytesIO
from typing import Any, BinaryIO
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile

# Faster readers return an error cell such as #DIV/0! as empty, and its row would vanish.
import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple

_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[\s>/]")


def visible_sheets(file: BinaryIO) -> Iterator[tuple[str, list[tuple[Any, ...]]]]:
    """Each sheet's title and rows."""
    workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
    placeholders = (None, "0") if _awaits_calculation(file) else (None,)
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            continue
        sheet.reset_dimensions()  # Some writers declare a smaller sheet than they fill.
        rows = [tuple("" if cell is None else cell for cell in row) for row in sheet.values]
        with sheet._get_source() as source:
            for row, column, formula in _uncalculated(source.read(), placeholders):
                cells = rows[row - 1]
                rows[row - 1] = (*cells[: column - 1], f"={formula}", *cells[column:])
        yield sheet.title, rows


def _awaits_calculation(file: BinaryIO) -> bool:
    """A library that writes a workbook sets this flag, and may store 0 for every formula."""
    with ZipFile(file) as archive:
        parts = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        settings = (fromstring(archive.read(name)).find("{*}calcPr") for name in parts)
        return any(s is not None and s.get("fullCalcOnLoad") in ("1", "true") for s in settings)


def _uncalculated(
    xml: bytes, placeholders: Container[str | None]
) -> Iterator[tuple[int, int, str]]:
    """The row, column and text of each formula that has no value. To openpyxl it looks empty."""
    if not _FORMULA_TAG.search(xml):
        return
    row = 0
    for _, element in iterparse(BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 1)), 0
        for cell in element.iterfind("{*}c"):
            column = coordinate_to_tuple(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
            if (formula := cell.findtext("{*}f")) is None or cell.get("t") == "inlineStr":
                continue
            value = cell.findtext("{*}v")
            # Empty text is a value, as from =IF(A2="", "", A2).
            if (value if cell.get("t") == "str" else value or None) in placeholders:
                yield row, column, formula
        element.clear()
