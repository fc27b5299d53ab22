"""Set a printout as plain text of a given width, without ever cutting a number."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from bayes_vs_mle.report.printout import Grid, Item, Row, Section

_GAP = "  "
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    """`text` without the characters that would start a line or drive a terminal."""
    return _CONTROL.sub(" ", text)


def runs_within(sizes: Sequence[float], room: float) -> Iterator[range]:
    """The places of `sizes` in runs that each fit `room`; one that never fits stands alone."""
    start, total = 0, 0.0
    for at, size in enumerate(sizes):
        if at > start and total + size > room:
            yield range(start, at)
            start, total = at, 0
        total += size
    if sizes:
        yield range(start, len(sizes))


def as_text(sections: Sequence[Section], width: int = 80) -> str:
    blocks: list[list[str]] = []
    for section in sections:
        title = _wrapped(section.title, width)
        items = [line for item in section.items for line in _item(item, width, not section.grid)]
        if section.grid:
            blocks += [title, *_grid(section.grid, width), items]
        else:
            blocks.append(title + items)
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _wrapped(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(
        one_line(text),
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _item(item: Item, width: int, bullet: bool) -> list[str]:
    text = f"{item.lead}: {item.text}" if item.lead else item.text
    return _wrapped(text, width, *(("- ", "  ") if bullet else ()))


def _grid(grid: Grid, width: int) -> Iterator[list[str]]:
    """Short of room, labels move to their own lines, spare columns go, and then the rest stack."""
    sizes = [
        max(map(cell_len, [header, *(one_line(row.cells[index]) for row in grid.rows)]))
        for index, header in enumerate(grid.headers)
    ]
    labels = max((cell_len(one_line(row.label)) for row in grid.rows), default=0)
    names = max((cell_len(_name(row)) for row in grid.rows), default=0)

    def fits(columns: Sequence[int], indent: int) -> bool:
        return indent + len(_GAP) + names + sum(sizes[c] + len(_GAP) for c in columns) <= width

    def block(columns: Sequence[int], indent: int) -> list[str]:
        def line(label: str, name: str, cells: Sequence[str]) -> str:
            padded = [_padded(cells[c], sizes[c], grid.headers[c] in grid.words) for c in columns]
            return _GAP.join([_padded(label, indent), _padded(name, names), *padded]).rstrip()

        heading = line("", "", grid.headers)
        lines = [heading, "-" * cell_len(heading)]
        for group in grid.groups():
            if not indent:
                lines += textwrap.wrap(one_line(group[0].label), width)
            for row in group:
                label = row.label if indent and row is group[0] else ""
                if label or any(row.cells[c] for c in columns):
                    lines.append(line(label, _name(row), row.cells))
        return lines

    columns = list(range(len(sizes)))
    if not fits(columns, 0):
        columns = [c for c in columns if grid.headers[c] not in grid.spare]
    indent = labels if fits(columns, labels) else 0
    room = width - indent - len(_GAP) - names
    for run in runs_within([sizes[c] + len(_GAP) for c in columns], room):
        yield block([columns[at] for at in run], indent)


def _name(row: Row) -> str:
    return one_line(_GAP * row.exact + row.name)


def _padded(text: str, size: int, left: bool = True) -> str:
    text = one_line(text)
    padding = " " * (size - cell_len(text))
    return text + padding if left else padding + text
