"""Turn a column of cells into numbers, whichever decimal mark it uses."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bayes_vs_mle.errors import InputError

_SPACES = "\u00a0\u202f\u2009"
_GROUPING = {".": f",'{_SPACES}", ",": f".'{_SPACES}"}
_PATTERN = {
    mark: re.compile(
        rf"\s*[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eE][-+−]?\d+)?\s*"
    )
    for mark, grouping in _GROUPING.items()
}
_TO_PYTHON = {
    mark: str.maketrans(f"{mark}−", ".-", grouping) for mark, grouping in _GROUPING.items()
}
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
MARKS = tuple(_GROUPING)


def is_number(cell: Any, marks: Iterable[str] = MARKS) -> bool:
    """Whether `cell` is a number under one of the decimal marks."""
    if isinstance(cell, str):
        return any(_PATTERN[mark].fullmatch(cell) for mark in marks)
    return isinstance(cell, int | float | np.number | np.bool_)


def evident_mark(cells: Iterable[Any]) -> str | None:
    """The decimal mark, if some cells can only be read with it and none only with the other."""
    fits = {tuple(mark for mark in MARKS if is_number(cell, mark)) for cell in cells}
    proven = [marks[0] for marks in fits if len(marks) == 1]
    return proven[0] if len(proven) == 1 else None


def run_together(cells: Sequence[Any]) -> str:
    """The cells as one string, in which a character is found far faster than cell by cell."""
    try:
        return "".join(cells)
    except TypeError:  # A workbook's cells need not be text.
        return "".join(map(str, cells))


def to_numbers(
    cells: Sequence[Any], place: Callable[[int], str], marks: Sequence[str], likely: str | None
) -> np.ndarray:
    """Read `cells` with the one of `marks` that fits them all.

    Where both fit and disagree, as on 1.234, `likely` decides; without it the column is refused.
    """
    if all(str(cell).strip().lower() in _TRUTH for cell in cells):
        return np.array([_TRUTH[str(cell).strip().lower()] for cell in cells])
    if (plain := _plain_numbers(cells, marks, likely)) is not None:
        return plain
    misfits = {mark: _first_misfit(cells, mark) for mark in marks}
    fitting = [mark for mark in marks if misfits[mark] is None]
    if not fitting:
        row = max(index or 0 for index in misfits.values())
        raise InputError(f"{place(row)}: {_complaint(cells[row])}")
    if len(fitting) > 1 and likely is None:
        for row, cell in enumerate(cells):
            if isinstance(cell, str) and ("." in cell or "," in cell):
                raise InputError(
                    f"{place(row)}: {cell!r} could hold a decimal mark or a thousands separator; "
                    "name the decimal mark with decimal='.' or decimal=','"
                )
    rule = _TO_PYTHON[likely if likely in fitting else fitting[0]]
    return np.array([float(c.translate(rule) if isinstance(c, str) else c) for c in cells])


def _plain_numbers(
    cells: Sequence[Any], marks: Sequence[str], likely: str | None
) -> np.ndarray | None:
    """The common case, several times faster: no grouping of digits, and no doubt about the mark."""
    text = run_together(cells)
    mark, other = (",", ".") if "," in text else (".", ",")
    if other in text or "_" in text:
        return None
    if mark in text and (
        mark not in marks
        or (other in marks and likely != mark and _first_misfit(cells, other) is None)
    ):
        return None
    try:
        pointed = cells if mark == "." else (str(cell).replace(",", ".") for cell in cells)
        values = np.fromiter(map(float, pointed), float, len(cells))
    except (TypeError, ValueError):
        return None
    return values if np.isfinite(values).all() else None


def _first_misfit(cells: Sequence[Any], mark: str) -> int | None:
    fits = _PATTERN[mark].fullmatch
    for index, cell in enumerate(cells):
        if not (fits(cell) if isinstance(cell, str) else is_number(cell)):
            return index
    return None


def _complaint(cell: Any) -> str:
    text = str(cell).strip()
    if not text:
        return "the cell is empty; fill it in or delete the row"
    if text.startswith("="):
        return (
            f"the formula {text[:40]!r} has no saved value; recalculate the file in a spreadsheet "
            "and save it"
        )
    if is_number(cell):
        return f"{text!r} does not use the same decimal mark as the rest"
    return f"{text[:40]!r} is not a number; correct it or delete the row"
